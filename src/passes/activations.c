// Activations that converters spell out. Each is a constant times x times a gate that is a function of x:
//
//     SiLU        x * sigmoid(x)
//     hard swish  x * clamp(x / 6 + 1 / 2, 0, 1)
//     GELU        x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2
//
// The arguments are compared as polynomials, so it does not matter how they are bracketed.
#include "graph/quantise.h"
#include "passes/rewrite.h"

#include <math.h>

enum { TERMS = 4, DEEPEST = 6 };

typedef struct {
    double of[TERMS]; // the coefficient of each power of x; NaN if the value is no such polynomial
} Cubic;

static const Cubic NO_CUBIC = {{NAN}};

static Cubic sum(Cubic a, Cubic b, double sign) {
    for (int i = 0; i < TERMS; i++) a.of[i] += sign * b.of[i];
    return a;
}

static Cubic product(Cubic a, Cubic b) {
    Cubic result = {{0}};
    for (int i = 0; i < TERMS; i++)
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS)
                result.of[i + j] += a.of[i] * b.of[j];
            else if (a.of[i] * b.of[j] != 0)
                return NO_CUBIC;
        }
    return result;
}

static Cubic cubic_of(const Tensor *tensor, const Tensor *x, int depth);

// NOLINTBEGIN(misc-no-recursion): the depth is bounded
static Cubic cubic_before_clamp(const Node *node, const Tensor *x, int depth) {
    if (!is_float(node)) return NO_CUBIC;
    const Cubic a = cubic_of(node->inputs[0], x, depth + 1);
    if (isnan(a.of[0])) return NO_CUBIC;
    float number = 0;
    const bool by_number = read_scalar(node_input(node, 1), &number);
    switch (node->function) {
    case FN_CLAMP: return a;
    case FN_SQUARE: return product(a, a);
    case FN_ADD: return sum(a, cubic_of(node->inputs[1], x, depth + 1), 1);
    case FN_SUB: return sum(a, cubic_of(node->inputs[1], x, depth + 1), -1);
    case FN_MUL: return product(a, cubic_of(node->inputs[1], x, depth + 1));
    case FN_DIV: return by_number ? product(a, (Cubic){{1.0 / number}}) : NO_CUBIC;
    case FN_POW: return number == 2 ? product(a, a) : number == 3 ? product(a, product(a, a)) : NO_CUBIC;
    default: return NO_CUBIC;
    }
}

static Cubic cubic_of(const Tensor *tensor, const Tensor *x, int depth) {
    float number = 0;
    if (tensor == x) return (Cubic){{0, 1}};
    if (read_scalar(tensor, &number)) return (Cubic){{number}};
    const Node *node = written_by(tensor, OP_ELEMENTWISE);
    return node && depth < DEEPEST && !node_clamps(node) ? cubic_before_clamp(node, x, depth) : NO_CUBIC;
}
// NOLINTEND(misc-no-recursion)

static bool cubics_match(Cubic actual, Cubic wanted) {
    for (int i = 0; i < TERMS; i++)
        if (!nearly(actual.of[i], wanted.of[i])) return false;
    return true;
}

static bool is_silu(const Tensor *x, const Node *gate, double factor) {
    return computes(gate, FN_SIGMOID) && gate->inputs[0] == x && nearly(factor, 1);
}

static bool is_hard_swish(const Tensor *x, const Node *gate, double factor) {
    return gate->low == 0 && nearly(gate->high * factor, 1) &&
           cubics_match(cubic_before_clamp(gate, x, 0), (Cubic){{0.5 / factor, 1 / (6 * factor)}});
}

static bool is_gelu(const Tensor *x, const Node *gate, double factor) {
    if (!computes(gate, FN_ADD)) return false;
    const Tensor *curve = gate->inputs[gate->inputs[0]->constant != NULL];
    const Cubic argument = {{0, sqrt(2 / M_PI), 0, 0.044715 * sqrt(2 / M_PI)}};
    return computes(curve->writer, FN_TANH) &&
           cubics_match(cubic_before_clamp(gate, curve, 0), (Cubic){{0.5 / factor, 0.5 / factor}}) &&
           cubics_match(cubic_of(curve->writer->inputs[0], x, 0), argument);
}

static Tensor *unscaled(Tensor *tensor, double *factor) {
    for (int depth = 0; depth < DEEPEST && tensor_is_private(tensor); depth++) {
        Tensor *operand = scaled_operand(tensor->writer, factor);
        if (!operand) break;
        tensor = operand;
    }
    return tensor;
}

static bool try_gate(Rewriter *rewriter, Node *node, Tensor *x, const Tensor *gated, double factor) {
    const Node *gate = privately_written_by(gated, OP_ELEMENTWISE);
    if (!gate || !shape_equal(&x->shape, &node->outputs[0]->shape)) return false;
    Node draft = draft_node(node, OP_ELEMENTWISE, &x, 1);
    if (is_silu(x, gate, factor)) {
        draft.name = "SILU";
        draft.function = FN_SILU;
    } else if (is_hard_swish(x, gate, factor)) {
        draft.name = "HARD_SWISH";
        draft.function = FN_HARD_SWISH;
    } else if (is_gelu(x, gate, factor)) {
        draft.name = "GELU";
        draft.function = FN_GELU_TANH;
    } else {
        return false;
    }
    return rewrite(rewriter, node, draft);
}

static bool is_byte(const Tensor *tensor) {
    return type_is_8_bit(tensor->type) && tensor_is_quantised(tensor);
}

// As one node, with both its roundings, an 8-bit SiLU is a table that can follow a convolution.
static bool try_quantised_silu(Rewriter *rewriter, Node *node, Tensor *x, const Tensor *gate) {
    const Node *sigmoid = privately_written_by(gate, OP_ELEMENTWISE);
    if (!sigmoid || sigmoid->function != FN_SIGMOID || sigmoid->inputs[0] != x) return false;
    if (!is_byte(x) || !is_byte(gate) || !is_byte(node->outputs[0]) || node_clamps(node)) return false;
    const Rounding rounding = output_rounding(sigmoid);
    Node draft = draft_node(node, OP_ELEMENTWISE, &x, 1);
    draft.name = "SILU";
    draft.function = FN_SILU;
    draft.gate = (SiluGate){gate->quant.scale, rounding.low, rounding.high};
    return rewrite(rewriter, node, draft);
}

static bool rectifies(const Node *node, const Tensor *x, double sign) {
    return node && node->low == 0 && node->high == INFINITY &&
           cubics_match(cubic_before_clamp(node, x, 0), (Cubic){{0, sign}});
}

// PyTorch's PReLU is relu(x) - slope * relu(-x).
static void try_prelu(Rewriter *rewriter, Node *node) {
    const Node *above = privately_written_by(node->inputs[0], OP_ELEMENTWISE);
    const Node *scaled = privately_written_by(node->inputs[1], OP_ELEMENTWISE);
    if (!above || !computes(scaled, FN_MUL)) return;
    const int slope = !scaled->inputs[0]->constant;
    Tensor *inputs[] = {above->inputs[0], scaled->inputs[slope]};
    if (!inputs[1]->constant || !shape_equal(&inputs[0]->shape, &node->outputs[0]->shape) ||
        !rectifies(above, inputs[0], 1) ||
        !rectifies(written_by(scaled->inputs[1 - slope], OP_ELEMENTWISE), inputs[0], -1))
        return;
    Node draft = draft_node(node, OP_ELEMENTWISE, inputs, 2);
    draft.name = "PRELU";
    draft.function = FN_PRELU;
    rewrite(rewriter, node, draft);
}

// With x named only once, it can stay inside the step that makes it.
static void try_square(Rewriter *rewriter, Node *node) {
    Tensor *x = node->inputs[0];
    Node draft = draft_node(node, OP_ELEMENTWISE, &x, 1);
    draft.name = "SQUARE";
    draft.function = FN_SQUARE;
    if (node->inputs[1] == x) rewrite(rewriter, node, draft);
}

void recognise_activation(Rewriter *rewriter, Node *node) {
    if (computes(node, FN_SUB)) try_prelu(rewriter, node);
    if (computes(node, FN_MUL)) try_square(rewriter, node);
    for (int i = 0; i < 2 && node->op == OP_ELEMENTWISE && node->function == FN_MUL; i++)
        if (try_quantised_silu(rewriter, node, node->inputs[i], node->inputs[1 - i])) return;
    double factor = 1;
    Tensor *scaled = scaled_operand(node, &factor);
    const Node *multiply = scaled ? privately_written_by(unscaled(scaled, &factor), OP_ELEMENTWISE) : node;
    if (!computes(multiply, FN_MUL)) return;
    Tensor *a = unscaled(multiply->inputs[0], &factor), *b = unscaled(multiply->inputs[1], &factor);
    if (!try_gate(rewriter, node, a, b, factor)) try_gate(rewriter, node, b, a, factor);
}
