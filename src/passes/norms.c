// Layer norm and RMS norm, which arrive as six to a dozen small nodes:
//
//     (x - mean) / sqrt(variance + epsilon) * gain + shift
//     x / sqrt(mean square + epsilon) * gain + shift
//
// The search starts at the square root. It looks back for x, and ahead for the last node with such a formula.
//
// Keras's fused layer norm transposes x, normalises the columns as a batch norm would, and transposes back.
#include "passes/formula.h"
#include "passes/rewrite.h"
#include "passes/strides.h"

enum { BACK_TO_REDUCTION = 10, BACK_TO_X = 5, AHEAD = 48 };

// The power of the reciprocal root that the node computes, or 0.
static int root_power(const Node *node) {
    float exponent = 0;
    if (computes(node, FN_RSQRT)) return 1;
    if (computes(node, FN_SQRT)) return -1;
    if (!computes(node, FN_POW) || !read_scalar(node->inputs[1], &exponent)) return 0;
    return (exponent == -0.5f) - (exponent == 0.5f);
}

// The writer's first input that is computed and no smaller than the tensor, or NULL.
static Tensor *main_input(const Tensor *tensor) {
    const Node *node = tensor->writer;
    if (!node || (node->op != OP_ELEMENTWISE && node->op != OP_VIEW && node->op != OP_REDUCE)) return NULL;
    for (int i = 0; i < node->input_count; i++)
        if (!node->inputs[i]->constant && tensor_count(node->inputs[i]) >= tensor_count(tensor))
            return node->inputs[i];
    return NULL;
}

// What a reduction before the tensor reads, and what that was made from.
static int list_candidates(Tensor *tensor, Tensor **candidates) {
    for (int back = 0; tensor && !written_by(tensor, OP_REDUCE); back++)
        tensor = back < BACK_TO_REDUCTION ? main_input(tensor) : NULL;
    int count = 0;
    while (tensor && count < BACK_TO_X && (tensor = main_input(tensor))) candidates[count++] = tensor;
    return count;
}

typedef struct {
    Node *last;
    Tensor *gain, *shift;
} Match;

static bool is_normalised(const Symbols *symbols, Norm norm, Node *node, Match *match) {
    if (node->op != OP_ELEMENTWISE || tensor_count(node->outputs[0]) != tensor_count(symbols->x))
        return false;
    Formula formula = formula_of(symbols, node->outputs[0]);
    const Term scaled = formula_take(&formula, (Term){.power = {[SYMBOL_X] = 1, [SYMBOL_INVERSE_ROOT] = 1}});
    if (!nearly(scaled.coefficient, 1)) return false;
    if (norm == NORM_LAYER) {
        const Term mean =
            formula_take(&formula, (Term){.power = {[SYMBOL_MEAN] = 1, [SYMBOL_INVERSE_ROOT] = 1}});
        if (!nearly(mean.coefficient, -1) || mean.vector != scaled.vector) return false;
    }
    const Term shift = formula_take(&formula, (Term){0});
    if (formula.count != 0 || shift.coefficient != (shift.vector ? 1 : 0)) return false;
    *match = (Match){node, scaled.vector, shift.vector};
    return true;
}

static bool reads(const Node *node, const Tensor *tensor) {
    return node_input(node, 0) == tensor || node_input(node, 1) == tensor;
}

// A match is extended, by a gain or a shift, only if nothing else needs it as it is.
static Match find_last_node(const Symbols *symbols, Norm norm) {
    Match match = {0};
    Node *node = symbols->root->writer->next;
    for (int ahead = 0; node && ahead < AHEAD; ahead++, node = node->next) {
        if (match.last && !tensor_is_private(match.last->outputs[0])) break;
        if (!match.last || reads(node, match.last->outputs[0])) is_normalised(symbols, norm, node, &match);
    }
    return match;
}

// The tensor of which x is the transpose, or NULL.
static Tensor *before_transposing(Tensor *x) {
    if (tensor_columns(x) == 1) return x;
    const Node *copy = written_by(x, OP_COPY);
    const StridedCopy wanted = transposition(1, tensor_columns(x), tensor_rows(x));
    return copy && !node_reads_variable(copy) && copies_match(&copy->copy, &wanted) ? copy->inputs[0] : NULL;
}

// Normalises the rows that x was made from, and transposes the result, which a later copy usually undoes.
static bool rewrite_transposed(Rewriter *rewriter, Node *last, Node draft, Tensor *x) {
    const Shape shape = {2, {tensor_columns(x), (int32_t)tensor_rows(x)}};
    draft.inputs[0] = add_view(rewriter, last, before_transposing(x), 0, &shape);
    Tensor *result = draft.inputs[0] ? add_result(rewriter, last, draft, &shape) : NULL;
    Node copy = draft_node(last, OP_COPY, &result, 1);
    copy.copy = transposition(1, shape.dim[0], shape.dim[1]);
    return result && rewrite(rewriter, last, copy);
}

static bool try_candidate(Rewriter *rewriter, const Node *root, Tensor *x, bool transposed) {
    const Symbols symbols = {x, root->outputs[0], root_power(root), transposed};
    Norm norm;
    double epsilon = 0;
    if (!formula_is_spread(formula_of(&symbols, root->inputs[0]), &norm, &epsilon)) return false;
    const Match match = find_last_node(&symbols, norm);
    if (!match.last) return false;

    const Shape row = {1, {tensor_columns(x)}};
    Tensor *inputs[] = {x, match.gain, match.shift};
    for (int i = 1; i < 3; i++)
        if (inputs[i] && !(inputs[i] = add_view(rewriter, match.last, inputs[i], 0, &row))) return false;
    Node draft = draft_node(match.last, OP_NORMALISE, inputs, 3);
    draft.name = norm == NORM_LAYER ? "LAYER_NORM" : "RMS_NORM";
    draft.norm = norm;
    draft.alpha = (float)epsilon;
    if (transposed) return !x->is_variable && rewrite_transposed(rewriter, match.last, draft, x);
    return rewrite_reshaped(rewriter, match.last, draft, &x->shape);
}

// The earliest candidate is tried first, since a layer norm is also an RMS norm of x - mean.
void recognise_norm(Rewriter *rewriter, Node *node) {
    if (!root_power(node)) return;
    Tensor *candidates[BACK_TO_X];
    for (int i = list_candidates(node->inputs[0], candidates) - 1; i >= 0; i--)
        if (try_candidate(rewriter, node, candidates[i], false) ||
            (before_transposing(candidates[i]) && try_candidate(rewriter, node, candidates[i], true)))
            return;
}
