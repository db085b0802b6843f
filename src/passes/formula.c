#include "passes/formula.h"

#include "graph/constant.h"
#include "passes/rewrite.h"
#include "passes/strides.h"

#include <math.h>
#include <string.h>

enum { MOST_VISITS = 96 };

typedef struct {
    const Symbols *symbols;
    int visits;
} Reading;

static const Formula NONE = {.count = -1};

static Formula number(double value) {
    return (Formula){value != 0, {{.coefficient = value}}};
}

static Formula symbol(Symbol which, int power) {
    Formula formula = number(1);
    formula.terms[0].power[which] = power;
    return formula;
}

static bool same_powers(const Term *a, const Term *b) {
    return !memcmp(a->power, b->power, sizeof a->power);
}

static void add_term(Formula *formula, Term term) {
    for (int i = 0; i < formula->count; i++) {
        Term *like = &formula->terms[i];
        if (!same_powers(like, &term) || like->vector != term.vector) continue;
        like->coefficient += term.coefficient;
        return;
    }
    if (formula->count < 0 || formula->count == MAX_TERMS)
        *formula = NONE;
    else
        formula->terms[formula->count++] = term;
}

static Formula sum(Formula a, Formula b) {
    if (b.count < 0) return NONE;
    for (int i = 0; i < b.count; i++) add_term(&a, b.terms[i]);
    return a;
}

static Formula product(Formula a, Formula b) {
    if (a.count < 0 || b.count < 0) return NONE;
    Formula result = {0};
    for (int i = 0; i < a.count; i++)
        for (int j = 0; j < b.count; j++) {
            Term term = b.terms[j];
            if (term.vector && a.terms[i].vector) return NONE;
            if (!term.vector) term.vector = a.terms[i].vector;
            term.coefficient *= a.terms[i].coefficient;
            for (int s = 0; s < SYMBOL_COUNT; s++)
                if ((term.power[s] += a.terms[i].power[s]) > 2) return NONE;
            add_term(&result, term);
        }
    return result;
}

static Formula difference(Formula a, Formula b) {
    return sum(a, product(b, number(-1)));
}

static Formula square(Formula a) {
    return product(a, a);
}

// Of a number, or of the square root.
static Formula reciprocal(Formula a) {
    if (a.count != 1 || a.terms[0].vector) return NONE;
    const Formula root = symbol(SYMBOL_INVERSE_ROOT, -1), one = number(1);
    const bool is_root = same_powers(a.terms, root.terms);
    if (!is_root && !same_powers(a.terms, one.terms)) return NONE;
    return product(number(1 / a.terms[0].coefficient), symbol(SYMBOL_INVERSE_ROOT, is_root));
}

// Only x varies within a group, so only its power changes.
static Formula group_mean(Formula a) {
    Formula result = a.count < 0 ? NONE : number(0);
    for (int i = 0; i < a.count; i++) {
        Term term = a.terms[i];
        if (term.vector) return NONE;
        term.power[SYMBOL_MEAN] += term.power[SYMBOL_X] == 1;
        term.power[SYMBOL_MEAN_SQUARE] += term.power[SYMBOL_X] == 2;
        term.power[SYMBOL_X] = 0;
        add_term(&result, term);
    }
    return result;
}

Term formula_take(Formula *formula, Term like) {
    for (int i = 0; i < formula->count; i++) {
        const Term term = formula->terms[i];
        if (!same_powers(&term, &like)) continue;
        formula->terms[i] = formula->terms[--formula->count];
        return term;
    }
    return (Term){0};
}

bool formula_is_spread(Formula formula, Norm *norm, double *constant) {
    const Term squares = formula_take(&formula, (Term){.power[SYMBOL_MEAN_SQUARE] = 1});
    const Term mean = formula_take(&formula, (Term){.power[SYMBOL_MEAN] = 2});
    const Term rest = formula_take(&formula, (Term){0});
    *norm = mean.coefficient == 0 ? NORM_RMS : NORM_LAYER;
    *constant = rest.coefficient;
    return formula.count == 0 && !squares.vector && !mean.vector && !rest.vector && rest.coefficient >= 0 &&
           nearly(squares.coefficient, 1) && (*norm == NORM_RMS || nearly(mean.coefficient, -1));
}

// Converters guard a variance against rounding below zero, which changes nothing in exact arithmetic.
static Formula at_least_zero(Formula a) {
    Norm norm;
    double constant = 0;
    return formula_is_spread(a, &norm, &constant) ? a : NONE;
}

// ---- Places

Places dense_places(const Symbols *symbols, unsigned axes) {
    Places places = {0};
    int64_t stride = 1;
    for (int d = NORM_AXES - 1; d >= 0; d--) {
        if (!(axes >> d & 1) || symbols->size[d] == 1) continue;
        places.stride[d] = stride;
        stride *= symbols->size[d];
    }
    return places;
}

static bool same_places(Places a, Places b) {
    return !memcmp(a.stride, b.stride, sizeof a.stride);
}

static bool are_dense(const Symbols *symbols, Places places, unsigned axes) {
    return same_places(places, dense_places(symbols, axes));
}

bool trace_places(const Symbols *symbols, Places *places, const StridedCopy *copy) {
    StridedCopy box = {0};
    for (int d = 0; d < NORM_AXES; d++) box_push(&box, symbols->size[d], places->stride[d]);
    if (!trace_back(&box, copy) || box.offset) return false;
    memcpy(places->stride, box.stride, sizeof places->stride);
    return true;
}

// The same for the broadcast of a part to the whole.
static bool trace_broadcast(const Symbols *symbols, Places *places, const Shape *part, const Shape *whole) {
    const Shape padded = shape_with_rank(part, whole->rank);
    StridedCopy copy = {0};
    for (int d = 0; d < whole->rank; d++)
        box_push(&copy, whole->dim[d], padded.dim[d] == 1 ? 0 : shape_span(&padded, d + 1, padded.rank));
    return trace_places(symbols, places, &copy);
}

// Whether the node reduces each group of x to one value, and nothing else.
static bool reduces_groups(const Symbols *symbols, const Node *node) {
    const Shape *whole = &node->inputs[0]->shape, kept = reduced_shape(whole, node->axes);
    Places places = symbols->reduced;
    return shape_count(whole) == tensor_count(symbols->x) &&
           trace_broadcast(symbols, &places, &kept, whole) && are_dense(symbols, places, EACH_GROUP);
}

// ---- Reading the graph, from a tensor back to x

// Whether the constant holds one float, repeated.
static bool read_uniform(const Tensor *tensor, float *value) {
    if (tensor->type != TYPE_F32 || !tensor_count(tensor)) return false;
    constant_read_floats(tensor, 0, 1, value);
    for (int64_t i = 1; i < tensor_count(tensor); i++) {
        float other = 0;
        constant_read_floats(tensor, i, 1, &other);
        if (other != *value) return false;
    }
    return true;
}

static Formula read_constant(const Symbols *symbols, Tensor *tensor, Places places) {
    const int64_t channels = symbols->size[GROUPS] * symbols->size[MEMBERS];
    if (tensor_count(tensor) == channels && are_dense(symbols, places, EACH_CHANNEL))
        return (Formula){1, {{.vector = tensor, .coefficient = 1}}};
    float value = 0;
    return read_uniform(tensor, &value) ? number(value) : NONE;
}

static Formula read_tensor(Reading *reading, Tensor *tensor, Places places);

// NOLINTBEGIN(misc-no-recursion): the number of visits is bounded

static Formula read_operand(Reading *reading, const Node *node, int index, Places places) {
    Tensor *operand = node->inputs[index];
    const Tensor *output = node->outputs[0];
    float value = 0;
    if (read_scalar(operand, &value)) return number(value);
    if (tensor_count(operand) != tensor_count(output) &&
        !trace_broadcast(reading->symbols, &places, &operand->shape, &output->shape))
        return NONE;
    return read_tensor(reading, operand, places);
}

static Formula read_function(Reading *reading, const Node *node, Places places) {
    const Formula a = read_operand(reading, node, 0, places);
    if (a.count < 0) return NONE;
    const bool binary = node->input_count == 2;
    const Formula b =
        binary && node->inputs[1] != node->inputs[0] ? read_operand(reading, node, 1, places) : a;
    float exponent = 0;
    switch (node->function) {
    case FN_CLAMP: return a;
    case FN_NEG: return product(a, number(-1));
    case FN_SQUARE: return square(a);
    case FN_ADD: return sum(a, b);
    case FN_SUB: return difference(a, b);
    case FN_MUL: return product(a, b);
    case FN_DIV: return product(a, reciprocal(b));
    case FN_SQUARED_DIFFERENCE: return square(difference(a, b));
    case FN_POW: return read_scalar(node->inputs[1], &exponent) && exponent == 2 ? square(a) : NONE;
    case FN_MAX: return a.count == 0 || b.count == 0 ? at_least_zero(sum(a, b)) : NONE;
    default: return NONE;
    }
}

static Formula read_reduction(Reading *reading, const Node *node, Places places) {
    const Symbols *symbols = reading->symbols;
    if ((node->reduction != REDUCE_MEAN && node->reduction != REDUCE_SUM) ||
        !are_dense(symbols, places, EACH_GROUP) || !reduces_groups(symbols, node))
        return NONE;
    const int64_t scale = node->reduction == REDUCE_SUM ? symbols->size[PIXELS] * symbols->size[MEMBERS] : 1;
    return product(group_mean(read_tensor(reading, node->inputs[0], symbols->reduced)),
                   number((double)scale));
}

static Formula read_node(Reading *reading, const Node *node, Places places) {
    switch (node->op) {
    case OP_ELEMENTWISE: return read_function(reading, node, places);
    case OP_REDUCE: return read_reduction(reading, node, places);
    case OP_VIEW: return read_tensor(reading, node->inputs[0], places);
    case OP_COPY:
        if (!trace_places(reading->symbols, &places, &node->copy)) return NONE;
        return read_tensor(reading, node->inputs[0], places);
    default: return NONE;
    }
}

static Formula read_tensor(Reading *reading, Tensor *tensor, Places places) {
    const Symbols *symbols = reading->symbols;
    if (tensor == symbols->x) return are_dense(symbols, places, EACH_ELEMENT) ? symbol(SYMBOL_X, 1) : NONE;
    if (tensor == symbols->root)
        return same_places(places, symbols->in_root) ? symbol(SYMBOL_INVERSE_ROOT, symbols->root_power)
                                                     : NONE;
    if (tensor->constant) return read_constant(symbols, tensor, places);
    const Node *node = tensor->writer;
    if (!node || !is_float(node) || ++reading->visits > MOST_VISITS) return NONE;
    if (!node_clamps(node)) return read_node(reading, node, places);
    return node->low == 0 && node->high == INFINITY ? at_least_zero(read_node(reading, node, places)) : NONE;
}
// NOLINTEND(misc-no-recursion)

Formula formula_of(const Symbols *symbols, Tensor *tensor, Places places) {
    return read_tensor(&(Reading){symbols, 0}, tensor, places);
}
