// softmax(scale * q k + mask) v becomes one node, so that the scores never leave the cache. Reshapes between
// the parts may group the batch differently. A scale on q or k is left to fold_layouts.
#include "graph/constant.h"
#include "passes/rewrite.h"
#include "passes/strides.h"

#include <string.h>

enum { MOST_SCALES = 3 };

typedef struct {
    const Node *product; // q k
    const Node *masking; // adds the mask, or selects by it; or NULL
    Tensor *mask;
    double scale;
} Scores;

static bool find_product(Tensor *tensor, Scores *scores) {
    for (int i = 0; i <= MOST_SCALES && tensor; i++) {
        tensor = behind_views(tensor);
        if (!tensor_is_private(tensor)) break;
        scores->product = written_by(tensor, OP_MATMUL);
        if (scores->product) return is_float(scores->product) && !node_clamps(scores->product);
        tensor = scaled_operand(tensor->writer, &scores->scale);
    }
    return false;
}

// Whether adding the value to any score gives the value, so that it may as well be added as selected.
static bool swamps_scores(const Tensor *tensor) {
    float value = 0;
    return read_scalar(tensor, &value) && value < -1e20f && tensor->constant->stored_quant.scale == 0;
}

static bool find_scores(const Node *softmax, Scores *scores) {
    *scores = (Scores){.scale = softmax->alpha};
    if (find_product(softmax->inputs[0], scores)) return true;
    const Node *node = privately_written_by(behind_views(softmax->inputs[0]), OP_ELEMENTWISE);
    const bool selects = node && node->function == FN_SELECT;
    if ((!selects && !computes(node, FN_ADD)) || softmax->alpha != 1) return false;
    for (int i = 0; i < 2; i++) {
        Tensor *masked = node->inputs[selects + i], *other = node->inputs[selects + 1 - i];
        *scores = (Scores){.masking = node, .mask = selects ? node->inputs[0] : other, .scale = 1};
        if ((!selects || swamps_scores(other)) && tensor_count(masked) == tensor_count(node->outputs[0]) &&
            find_product(masked, scores))
            return true;
    }
    return false;
}

// Keras repeats a constant mask for every head. One matrix of it is enough.
static Tensor *without_repeats(Rewriter *rewriter, Node *before, Tensor *flags) {
    Shape shape = flags->shape;
    for (int d = 0; d < shape.rank - 2; d++) shape.dim[d] = 1;
    const int64_t matrix = shape_count(&shape), rest = tensor_count(flags) - matrix;
    const char *stored = flags->constant ? flags->constant->stored : NULL;
    if (!stored || !rest || memcmp(stored, stored + matrix, (size_t)rest) != 0) return flags;
    Node first = draft_node(before, OP_COPY, &flags, 1);
    first.copy = dense_box(&shape);
    return add_result(rewriter, before, first, &shape);
}

// The selection, with zeros in place of the scores.
static Tensor *mask_to_add(Rewriter *rewriter, Node *before, const Node *select) {
    const int kept = select->inputs[1]->constant ? 2 : 1;
    Tensor *inputs[] = {without_repeats(rewriter, before, select->inputs[0]), select->inputs[1],
                        select->inputs[2]};
    char *zero = NULL;
    inputs[kept] = add_constant(rewriter, inputs[3 - kept], &(Shape){0}, &zero);
    if (!inputs[0] || !inputs[kept]) return NULL;
    Node draft = *select;
    draft.inputs = inputs;
    const Shape shape = shape_with_rank(&inputs[0]->shape, select->outputs[0]->shape.rank);
    return add_result_like(rewriter, before, draft, select->outputs[0], &shape);
}

// The mask, as the addition broadcasts it.
static bool lay_out_mask(const Scores *scores, Shape *batch, MatrixLayout *layout) {
    const Shape *sum = &scores->masking->outputs[0]->shape, *mask = &scores->mask->shape;
    const Product *product = &scores->product->product;
    const int rank = sum->rank;
    if (rank < 2 || sum->dim[rank - 2] != product->m || sum->dim[rank - 1] != product->n) return false;
    int64_t strides[MAX_RANK] = {0};
    for (int d = 0; d < mask->rank; d++)
        if (mask->dim[d] != 1) strides[rank - mask->rank + d] = shape_span(mask, d + 1, mask->rank);
    *batch = *sum;
    batch->rank -= 2;
    *layout = (MatrixLayout){.row = strides[rank - 2], .column = strides[rank - 1]};
    memcpy(layout->batch, strides, (size_t)batch->rank * sizeof *strides);
    return true;
}

// Expresses a layout over another grouping of the same batch.
static bool regroup(MatrixLayout *layout, const Shape *from, const Shape *to) {
    StridedCopy old = {0}, box = dense_box(to);
    for (int d = 0; d < from->rank; d++) box_push(&old, from->dim[d], layout->batch[d]);
    if (!trace_back(&box, &old)) return false;
    memcpy(layout->batch, box.stride, sizeof layout->batch);
    return true;
}

static bool describe(const Scores *scores, const Product *second, Attention *attention) {
    const Product *first = &scores->product->product;
    if (second->m != first->m || second->k != first->n || second->a.column != 1 ||
        (second->m > 1 && second->a.row != second->k) ||
        shape_count(&first->batch) != shape_count(&second->batch))
        return false;
    *attention = (Attention){.batch = first->batch.rank > second->batch.rank ? first->batch : second->batch,
                             .queries = first->m,
                             .keys = first->n,
                             .depth = first->k,
                             .width = second->n,
                             .q = first->a,
                             .k = first->b,
                             .v = second->b,
                             .out = second->c};
    Shape *batch = &attention->batch, mask_batch = {0};
    if (scores->mask) {
        if (!lay_out_mask(scores, &mask_batch, &attention->mask)) return false;
        if (mask_batch.rank > batch->rank) *batch = mask_batch;
        if (!regroup(&attention->mask, &mask_batch, batch)) return false;
    }
    return regroup(&attention->q, &first->batch, batch) && regroup(&attention->k, &first->batch, batch) &&
           regroup(&attention->v, &second->batch, batch) && regroup(&attention->out, &second->batch, batch);
}

static void try_attention(Rewriter *rewriter, Node *node) {
    const Product *product = &node->product;
    const Tensor *weights = behind_views(node->inputs[0]);
    const Node *softmax = privately_written_by(weights, OP_SOFTMAX);
    if (!softmax || !is_float(softmax) || tensor_columns(weights) != product->k ||
        tensor_rows(weights) != shape_count(&product->batch) * product->m)
        return;
    Scores scores;
    if (!find_scores(softmax, &scores) || scores.product->product.k == 0) return;
    if (scores.mask && scores.masking->function == FN_SELECT &&
        !(scores.mask = mask_to_add(rewriter, node, scores.masking)))
        return;

    Tensor *inputs[] = {scores.product->inputs[0], scores.product->inputs[1], node->inputs[1], scores.mask};
    Node draft = draft_node(node, OP_ATTENTION, inputs, 4);
    draft.name = "ATTENTION";
    draft.alpha = (float)scores.scale;
    if (describe(&scores, product, &draft.attention)) rewrite(rewriter, node, draft);
}

static MatrixLayout transposed(MatrixLayout layout) {
    const int64_t row = layout.row;
    layout.row = layout.column;
    layout.column = row;
    return layout;
}

// JAX multiplies the other way round, and gets the transpose: v' softmax' = (softmax v)'. Returns the product
// in the usual order, of which the node has become a copy; or NULL.
static Node *swap_operands(Rewriter *rewriter, Node *node) {
    const Product *old = &node->product;
    const int64_t matrices = shape_count(&old->batch);
    Tensor *inputs[] = {behind_views(node->inputs[1]), node->inputs[0]};
    Node draft = *node;
    draft.inputs = inputs;
    Product *swapped = &draft.product;
    *swapped = (Product){old->batch, old->n, old->m, old->k, transposed(old->b), transposed(old->a), old->c};
    swapped->c.row = old->m;

    const Node *copy = privately_written_by(inputs[0], OP_COPY);
    const StridedCopy turn = transposition(matrices, old->n, old->k);
    if (copy && old->b.column == 1 && copies_match(&copy->copy, &turn) &&
        tensor_count(copy->inputs[0]) == tensor_count(inputs[0])) {
        inputs[0] = behind_views(copy->inputs[0]);
        swapped->a.row = old->k;
        swapped->a.column = 1;
    }
    if (!privately_written_by(inputs[0], OP_SOFTMAX) || swapped->a.column != 1 || node_reads_variable(node))
        return NULL;
    Tensor *result = add_result(rewriter, node, draft, &(Shape){3, {(int32_t)matrices, old->n, old->m}});
    Node back = draft_node(node, OP_COPY, &result, 1);
    back.name = "TRANSPOSE";
    back.copy = transposition(matrices, old->n, old->m);
    return result && rewrite(rewriter, node, back) ? result->writer : NULL;
}

void recognise_attention(Rewriter *rewriter, Node *node) {
    if (node->op != OP_MATMUL || !is_float(node) || node_clamps(node)) return;
    Node *swapped = swap_operands(rewriter, node);
    try_attention(rewriter, swapped ? swapped : node);
}
