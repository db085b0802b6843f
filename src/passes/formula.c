#include "passes/formula.h"

#include "graph/constant.h"
#include "passes/rewrite.h"
#include "passes/strides.h"

#include <math.h>
#include <string.h>

enum { MOST_VISITS = 96 };

typedef struct {
    const Symbols *symbols;
    int64_t rows, columns; // of x, or of its transpose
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

// Only x varies along a row, so only its power changes.
static Formula row_mean(Formula a) {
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

static bool has_rows_of_x(const Reading *reading, const Tensor *tensor) {
    const Tensor *x = reading->symbols->x;
    return tensor_columns(tensor) == tensor_columns(x) && tensor_rows(tensor) == tensor_rows(x);
}

// Whether the tensor is a float constant whose values are all the same.
static bool read_uniform(const Tensor *tensor, float *value) {
    if (!tensor->constant || tensor->type != TYPE_F32) return false;
    constant_read_floats(tensor, 0, 1, value);
    for (int64_t i = 1; i < tensor_count(tensor); i++) {
        float other = 0;
        constant_read_floats(tensor, i, 1, &other);
        if (other != *value) return false;
    }
    return true;
}

static Formula read_tensor(Reading *reading, Tensor *tensor);

// NOLINTBEGIN(misc-no-recursion): the number of visits is bounded

// Any tensor in a formula has a value for each element of x or for each row, in order. This checks that
// broadcasting keeps it so.
static Formula read_operand(Reading *reading, const Node *node, int index) {
    Tensor *operand = node->inputs[index];
    const Tensor *output = node->outputs[0];
    float value = 0;
    const bool transposed = reading->symbols->transposed;
    if ((transposed ? read_uniform : read_scalar)(operand, &value)) return number(value);
    if (!operand->constant && tensor_count(operand) == tensor_count(output))
        return read_tensor(reading, operand);
    if (!has_rows_of_x(reading, output)) return NONE;
    const int64_t along_row = transposed ? tensor_rows(operand) : tensor_columns(operand);
    if (!operand->constant) return along_row == 1 ? read_tensor(reading, operand) : NONE;
    const bool is_vector =
        !transposed && tensor_rows(operand) == 1 && tensor_columns(operand) == reading->columns;
    return is_vector ? (Formula){1, {{.vector = operand, .coefficient = 1}}} : NONE;
}

static Formula read_function(Reading *reading, const Node *node) {
    const Formula a = read_operand(reading, node, 0);
    if (a.count < 0) return NONE;
    const bool binary = node->input_count == 2;
    const Formula b = binary && node->inputs[1] != node->inputs[0] ? read_operand(reading, node, 1) : a;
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

static Formula read_reduction(Reading *reading, const Node *node) {
    Tensor *input = node->inputs[0];
    if (!has_rows_of_x(reading, input)) return NONE;
    const int last = input->shape.rank - 1;
    for (int d = 0; d <= last; d++) {
        const bool wanted = (d == last) != reading->symbols->transposed;
        if (input->shape.dim[d] > 1 && (node->axes >> d & 1) != wanted) return NONE;
    }
    if (node->reduction != REDUCE_MEAN && node->reduction != REDUCE_SUM) return NONE;
    const double scale = node->reduction == REDUCE_SUM ? (double)reading->columns : 1;
    return product(row_mean(read_tensor(reading, input)), number(scale));
}

static Formula read_node(Reading *reading, const Node *node) {
    const StridedCopy broadcast = {2, 0, {reading->rows, reading->columns}, {1, 0}};
    switch (node->op) {
    case OP_ELEMENTWISE: return read_function(reading, node);
    case OP_REDUCE: return read_reduction(reading, node);
    case OP_VIEW: return read_tensor(reading, node->inputs[0]);
    case OP_COPY:
        if (reading->symbols->transposed || tensor_count(node->inputs[0]) != reading->rows ||
            !copies_match(&node->copy, &broadcast))
            return NONE;
        return read_tensor(reading, node->inputs[0]);
    default: return NONE;
    }
}

static Formula read_tensor(Reading *reading, Tensor *tensor) {
    const int64_t count = tensor_count(tensor);
    if (count != reading->rows && count != reading->rows * reading->columns) return NONE;
    if (tensor == reading->symbols->x) return symbol(SYMBOL_X, 1);
    if (tensor == reading->symbols->root) return symbol(SYMBOL_INVERSE_ROOT, reading->symbols->root_power);
    const Node *node = tensor->writer;
    if (!node || !is_float(node) || ++reading->visits > MOST_VISITS) return NONE;
    if (!node_clamps(node)) return read_node(reading, node);
    return node->low == 0 && node->high == INFINITY ? at_least_zero(read_node(reading, node)) : NONE;
}
// NOLINTEND(misc-no-recursion)

Formula formula_of(const Symbols *symbols, Tensor *tensor) {
    const int64_t rows = tensor_rows(symbols->x), columns = tensor_columns(symbols->x);
    Reading reading =
        symbols->transposed ? (Reading){symbols, columns, rows, 0} : (Reading){symbols, rows, columns, 0};
    return reading.columns > 1 ? read_tensor(&reading, tensor) : NONE;
}
