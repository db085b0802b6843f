// Finds the float tensors whose readers would magnify the rounding of a fast convolution.
//
// The direct algorithm turns a window of zeros into an exact zero, and positive terms into a positive sum.
// Winograd's does neither: it spreads a small error, of either sign, over a whole tile. Most readers keep a
// small error small. A root, a logarithm or a divisor does not, near zero, and a comparison or a rounding
// does not at its step. So sqrt(conv(x * x)) would be NaN beside a patch of zeros, and conv(mask) > 0 would
// flip.
//
// A forward sweep finds the values that stay clear of zero however they are rounded, such as a variance plus
// an epsilon. A backward sweep then starts at each reader that magnifies, and marks what its operand is made
// of, up to the layers that mix it with other values.
#include "base/maths.h"
#include "graph/constant.h"
#include "passes/rewrite.h"

#include <math.h>
#include <stdlib.h>

// What is known of a tensor's values, whatever the rounding before it. Each implies those before.
typedef enum {
    SIGN_ANY,
    SIGN_NOT_NEGATIVE,
    SIGN_SQUARES, // an error that stands in for a zero has been squared, and so is tiny
    SIGN_CLEAR,   // positive, and far larger than such an error
} Sign;

// The least constants that lift each kind of value clear of zero.
static const float CLEARS_SQUARES = 2e-7F, CLEARS_NOT_NEGATIVE = 0.1F;

// Which layers must compute a tensor by the direct algorithm.
typedef enum {
    CARE_NONE,
    CARE_ZEROS, // those that keep zeros or signs: see `keeps_zeros` and `keeps_signs`
    CARE_ALL,
} Care;

typedef struct {
    Sign sign;
    Care care;
    bool may_be_huge; // it holds the reciprocal of what may be nearly zero, and so magnifies what it
                      // multiplies
    bool picks_piece; // it is a comparison by which a function such as ELU picks one of its pieces
} Facts;

// The signs that occur in a constant. It stops early once it has seen both.
typedef struct {
    bool negative, zero, positive;
} Signs;

static Signs signs_of(const Tensor *tensor, bool to_the_end) {
    enum { RUN = 64 };
    Signs signs = {0};
    const int64_t count = tensor_count(tensor);
    for (int64_t first = 0; first < count && (to_the_end || !signs.negative || !signs.positive);
         first += RUN) {
        float values[RUN];
        const int64_t length = MIN(RUN, count - first);
        constant_read_floats(tensor, first, length, values);
        for (int64_t i = 0; i < length; i++) {
            signs.negative |= values[i] < 0;
            signs.zero |= values[i] == 0;
            signs.positive |= values[i] > 0;
        }
    }
    return signs;
}

static bool is_float_constant(const Tensor *tensor) {
    return tensor && tensor->constant && tensor->type == TYPE_F32;
}

// ---- Forward

static Sign lifted(Sign sign, float constant) {
    if (sign == SIGN_ANY || !(constant >= 0)) return SIGN_ANY;
    return constant >= (sign == SIGN_SQUARES ? CLEARS_SQUARES : CLEARS_NOT_NEGATIVE) ? SIGN_CLEAR : sign;
}

static Sign at_least(Sign sign, float constant) {
    return constant >= 0 ? lifted(MAX(sign, SIGN_NOT_NEGATIVE), constant) : sign;
}

static Sign sign_of_binary(const Node *node, Sign a, Sign b) {
    float constant = 0;
    const bool second = read_scalar(node->inputs[1], &constant),
               has_constant = second || read_scalar(node->inputs[0], &constant);
    const Sign other = second ? a : b, both = MIN(a, b);
    switch (node->function) {
    case FN_SQUARED_DIFFERENCE: return SIGN_SQUARES;
    case FN_ADD:
        if (has_constant) return lifted(other, constant);
        return both != SIGN_ANY && MAX(a, b) == SIGN_CLEAR ? SIGN_CLEAR : both;
    // A variance, spelled as the mean of the squares less the square of the mean.
    case FN_SUB: return a == SIGN_SQUARES && b == SIGN_SQUARES ? SIGN_SQUARES : SIGN_ANY;
    case FN_MUL:
        if (node->inputs[0] == node->inputs[1]) return MAX(a, SIGN_SQUARES);
        return has_constant && constant > 0 ? other : both;
    case FN_DIV: return second && constant > 0 ? a : both;
    case FN_MAX: return has_constant ? at_least(other, constant) : MAX(a, b);
    case FN_MIN: return has_constant && constant > 0 ? other : both;
    case FN_POW: return second && constant == 2 ? MAX(a, SIGN_SQUARES) : a == SIGN_CLEAR ? a : SIGN_ANY;
    default: return SIGN_ANY;
    }
}

static Sign sign_of_function(const Node *node, const Facts *facts) {
    const Sign a = facts[node->inputs[0]->id].sign;
    if (node->input_count == 2) return sign_of_binary(node, a, facts[node->inputs[1]->id].sign);
    switch (node->function) {
    case FN_CONVERT:
    case FN_CLAMP: return a;
    case FN_ABS: return MAX(a, SIGN_NOT_NEGATIVE);
    case FN_SQUARE: return MAX(a, SIGN_SQUARES);
    case FN_SQRT:
    case FN_RSQRT: return a == SIGN_CLEAR ? a : SIGN_NOT_NEGATIVE;
    case FN_EXP:
    case FN_SIGMOID: return SIGN_CLEAR; // their error is relative
    default: return SIGN_ANY;
    }
}

static Sign sign_of_result(const Node *node, const Facts *facts) {
    switch (node->op) {
    case OP_ELEMENTWISE: return sign_of_function(node, facts);
    case OP_SOFTMAX: return SIGN_CLEAR;
    case OP_VIEW:
    case OP_COPY:
    case OP_POOL:
    case OP_REDUCE:
    case OP_RESIZE:
    case OP_GATHER: return facts[node->inputs[0]->id].sign;
    default: return SIGN_ANY;
    }
}

static bool may_vanish(const Tensor *tensor, const Facts *facts) {
    return !tensor->constant && facts[tensor->id].sign != SIGN_CLEAR;
}

static bool is_whole_power(const Node *node) {
    float exponent = 0;
    return read_scalar(node->inputs[1], &exponent) && exponent >= 1 && exponent == floorf(exponent);
}

// Whether the elementwise node is unbounded, or has an unbounded slope, at a zero that its operand may reach.
static bool meets_singularity(const Node *node, const Facts *facts) {
    switch (node->function) {
    case FN_SQRT:
    case FN_RSQRT:
    case FN_LOG: return may_vanish(node->inputs[0], facts);
    case FN_POW: return may_vanish(node->inputs[0], facts) && !is_whole_power(node);
    case FN_DIV: return may_vanish(node->inputs[1], facts);
    default: return false;
    }
}

static bool reads_huge(const Node *node, const Facts *facts) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && facts[node->inputs[i]->id].may_be_huge) return true;
    return false;
}

static bool gives_huge(const Node *node, const Facts *facts) {
    if (node->op == OP_VIEW || node->op == OP_COPY) return reads_huge(node, facts);
    if (node->op != OP_ELEMENTWISE) return false;
    switch (node->function) {
    case FN_RSQRT:
    case FN_POW: return meets_singularity(node, facts);
    case FN_DIV: return node->inputs[0]->constant && meets_singularity(node, facts);
    case FN_CLAMP:
    case FN_MUL:
    case FN_SELECT: return reads_huge(node, facts);
    default: return false;
    }
}

// ---- Backward

static bool has_steps(const Node *node) {
    switch (node->function) {
    case FN_FLOOR:
    case FN_CEIL:
    case FN_ROUND:
    case FN_SIGN:
    case FN_ATAN2:
    case FN_FLOOR_DIV:
    case FN_FLOOR_MOD: return true;
    case FN_CAST: return node->outputs[0]->type != TYPE_F32 && node->outputs[0]->type != TYPE_F16;
    default: return node->function >= FN_EQUAL && node->function <= FN_GREATER_EQUAL;
    }
}

// A trained layer has a bias and weights of both signs, so none of its results is special. A hand-made filter
// lacks one or the other.
static bool keeps_zeros(const Node *product) {
    const Tensor *bias = node_input(product, 2);
    return !is_float_constant(bias) || signs_of(bias, true).zero;
}

static bool keeps_signs(const Node *product) {
    if (!is_float_constant(product->inputs[1])) return false;
    const Signs signs = signs_of(product->inputs[1], false);
    return !signs.negative || !signs.positive;
}

static Care care_before_product(const Node *node, Care care) {
    if (care == CARE_NONE || keeps_signs(node)) return care;
    return keeps_zeros(node) ? CARE_ZEROS : CARE_NONE;
}

static Care care_before_function(const Node *node, const Facts *facts, Care care) {
    if (has_steps(node)) return facts[node->outputs[0]->id].picks_piece ? CARE_ZEROS : CARE_ALL;
    if (meets_singularity(node, facts) || (node->function == FN_MUL && reads_huge(node, facts)))
        return CARE_ALL;
    // A residual connection would otherwise carry the care through the whole network.
    const bool residual =
        node->function == FN_ADD && !node->inputs[0]->constant && !node->inputs[1]->constant;
    return residual ? MIN(care, CARE_ZEROS) : care;
}

// What a node asks of its inputs, given what is asked of its result.
static Care care_before(const Node *node, const Facts *facts, Care care) {
    switch (node->op) {
    case OP_ELEMENTWISE: return care_before_function(node, facts, care);
    case OP_ARG:
    case OP_ARG_POOL:
    case OP_TOP_K:
    case OP_WHERE:
    case OP_UNIQUE:
    case OP_BITCAST:
    case OP_ASSIGN: return CARE_ALL;
    case OP_SUPPRESS:
    case OP_DETECT: return CARE_ZEROS; // their scores come from a trained layer
    case OP_NORMALISE:
    case OP_GROUP_NORM:
        // An L2 norm's epsilon bounds the length, and the others' its square.
        if (node->alpha < (node->norm == NORM_L2 ? sqrtf(CLEARS_SQUARES) : CLEARS_SQUARES)) return CARE_ALL;
        return MIN(care, CARE_ZEROS);
    case OP_LOCAL_NORM: return node->local_norm.bias < CLEARS_SQUARES ? CARE_ALL : care;
    case OP_CONV:
    case OP_CONV_3D:
    case OP_DEPTHWISE:
    case OP_TRANSPOSE_CONV:
    case OP_FULLY_CONNECTED:
    case OP_MATMUL: return care_before_product(node, care);
    case OP_ATTENTION:
    case OP_LSTM: return CARE_NONE;
    default: return care;
    }
}

// select(x > c, x, f(x)), in any order. An activation that is spelled so has no step at c.
static void note_pieces(const Node *select, Facts *facts) {
    const Node *comparison = privately_written_by(select->inputs[0], OP_ELEMENTWISE);
    if (!comparison || comparison->input_count != 2 || select->inputs[1]->constant ||
        select->inputs[2]->constant)
        return;
    const Tensor *x = comparison->inputs[comparison->inputs[0]->constant != NULL];
    facts[select->inputs[0]->id].picks_piece = x == select->inputs[1] || x == select->inputs[2];
}

static void mark_inputs(Node *node, Facts *facts) {
    Care care = CARE_NONE;
    for (int i = 0; i < node->output_count; i++) {
        const Tensor *output = node->outputs[i];
        // Quantising keeps a zero, as it rounds the error away.
        if (!output || (output->type != TYPE_F32 && output->type != TYPE_F16 && output->type != TYPE_C64))
            continue;
        care = MAX(care, output->has_unseen_reader ? CARE_ALL : facts[output->id].care);
    }
    if (node->op == OP_ELEMENTWISE && node->function == FN_SELECT) note_pieces(node, facts);
    const Care wanted = care_before(node, facts, care);
    // Other products have no Winograd, but may have rounded operands, which keep their zeros and signs.
    node->needs_direct_sums = care == CARE_ALL || (node->op == OP_CONV && wanted != CARE_NONE);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) facts[node->inputs[i]->id].care = MAX(facts[node->inputs[i]->id].care, wanted);
}

bool mark_fragile_convolutions(Graph *graph, Error *error) {
    Facts *facts = calloc((size_t)graph->tensor_count + 1, sizeof *facts);
    if (!facts) return OUT_OF_MEMORY(error);
    FOR_EACH_NODE (node, graph) {
        if (node->output_count != 1 || !node->outputs[0]) continue;
        Facts *result = &facts[node->outputs[0]->id];
        result->sign = at_least(sign_of_result(node, facts), node->low);
        result->may_be_huge = gives_huge(node, facts);
    }
    for (Node *node = graph->last; node; node = node->previous) mark_inputs(node, facts);
    free(facts);
    return true;
}
