// softmax(scale * q k + bias + mask) v becomes one node, so that the scores never leave the cache. Reshapes
// between the parts may group the batch differently. A scale on q or k is left to absorb_layouts. The scaled
// product may pass through a soft cap, cap * tanh(x), as in Gemma 2.
#include "base/maths.h"
#include "graph/constant.h"
#include "passes/rewrite.h"
#include "passes/strides.h"

#include <math.h>
#include <string.h>

enum {
    LONGEST_PATH = 9,    // from the first product to the softmax
    BACK_TO_MASK = 1024, // nodes, which covers the few layers between two with the same kind of mask
};

typedef struct {
    const Node *node; // adds the values, or selects by them; or NULL
    Tensor *values;
    bool before_transpose;
} Masking;

enum { MASK, BIAS, MASKINGS }; // from the softmax backwards

typedef struct {
    Node *product;         // q k
    const Node *transpose; // a copy, if the product is k' q', as in Keras 2
    Masking masks[MASKINGS];
    double scale, cap; // before the tanh and after it; without one, `cap` is 0
} Scores;

// With a single head, converters make a fully connected layer of a product.
static bool is_product(const Node *node) {
    const bool dense = node->op == OP_FULLY_CONNECTED && !node->inputs[1]->constant && !node_input(node, 2);
    return (node->op == OP_MATMUL || dense) && is_float(node) && !node_clamps(node);
}

static bool is_selection(const Node *node) {
    return node && node->op == OP_ELEMENTWISE && node->function == FN_SELECT;
}

// Whether the value can stand in a mask that selects, where it must differ from the 0 of a kept score.
static bool hides_scores(const Tensor *tensor) {
    float value = 0;
    return read_scalar(tensor, &value) && value <= -1 && tensor->constant->stored_quant.scale == 0;
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded
static bool find_scores(Tensor *tensor, Scores *scores, int depth) {
    tensor = behind_views(tensor);
    if (!tensor_is_private(tensor) || depth == LONGEST_PATH) return false;
    Node *node = tensor->writer;
    if (is_product(node)) {
        scores->product = node;
        return tensor_count(node->inputs[1]) > 0;
    }
    if (node->op == OP_COPY && !scores->transpose) {
        scores->transpose = node;
        return find_scores(node->inputs[0], scores, depth + 1);
    }
    Tensor *unscaled = scaled_operand(node, &scores->scale);
    if (unscaled) return find_scores(unscaled, scores, depth + 1);

    if (scores->cap != 0) return false;
    if (computes(node, FN_TANH) && isnormal((float)scores->scale)) {
        scores->cap = scores->scale;
        scores->scale = 1;
        return find_scores(node->inputs[0], scores, depth + 1);
    }

    const bool selects = is_selection(node);
    const int which = scores->masks[MASK].node ? BIAS : MASK;
    if (!(selects ? which == MASK : computes(node, FN_ADD)) || scores->masks[which].node ||
        scores->scale != 1)
        return false;
    const Scores unmasked = *scores;
    for (int i = 0; i < 2; i++) {
        Tensor *masked = node->inputs[selects + i], *other = node->inputs[selects + 1 - i];
        *scores = unmasked;
        scores->masks[which] = (Masking){node, selects ? node->inputs[0] : other, scores->transpose != NULL};
        if ((!selects || hides_scores(other)) && tensor_count(masked) == tensor_count(tensor) &&
            find_scores(masked, scores, depth + 1))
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

static bool same_scalar(const Tensor *a, const Tensor *b) {
    float first = 0, second = 0;
    return read_scalar(a, &first) && read_scalar(b, &second) && first == second;
}

// What an earlier layer has made of the same selection, or NULL.
static Tensor *earlier_mask(const Node *node, Tensor *const inputs[3], const Shape *shape) {
    for (int back = 0; back < BACK_TO_MASK && (node = node->previous); back++)
        if (is_selection(node) && !node_reads_variable(node) &&
            behind_shared_views(node->inputs[0]) == behind_shared_views(inputs[0]) &&
            same_scalar(node->inputs[1], inputs[1]) && same_scalar(node->inputs[2], inputs[2]) &&
            shape_equal(&node->outputs[0]->shape, shape))
            return node->outputs[0];
    return NULL;
}

// The selection, with zeros in place of the scores: see Attention.mask_selects.
static Tensor *mask_of_selection(Rewriter *rewriter, Node *before, const Node *select) {
    const int kept = select->inputs[1]->constant ? 2 : 1;
    Tensor *inputs[] = {without_repeats(rewriter, before, select->inputs[0]), select->inputs[1],
                        select->inputs[2]};
    char *zero = NULL;
    inputs[kept] = add_constant(rewriter, inputs[3 - kept], &(Shape){0}, &zero);
    if (!inputs[0] || !inputs[kept]) return NULL;
    Node draft = *select;
    draft.inputs = inputs;
    const Shape shape = shape_with_rank(&inputs[0]->shape, select->outputs[0]->shape.rank);
    Tensor *earlier = earlier_mask(before, inputs, &shape);
    return earlier ? earlier : add_result_like(rewriter, before, draft, select->outputs[0], &shape);
}

static Shape transposed_shape(const Shape *given) {
    Shape shape = shape_with_rank(given, MAX(given->rank, 2));
    const int32_t rows = shape.dim[shape.rank - 2];
    shape.dim[shape.rank - 2] = shape.dim[shape.rank - 1];
    shape.dim[shape.rank - 1] = rows;
    return shape;
}

static Tensor *add_transposed(Rewriter *rewriter, Node *before, Tensor *tensor) {
    const Shape shape = transposed_shape(&tensor->shape);
    const int last = shape.rank - 1;
    Node draft = draft_node(before, OP_COPY, &tensor, 1);
    draft.name = "TRANSPOSE";
    draft.copy = transposition(shape_span(&shape, 0, last - 1), shape.dim[last], shape.dim[last - 1]);
    return add_result(rewriter, before, draft, &shape);
}

// Whether the copy transposes each of a stack of matrices of this size.
static bool transposes(const Node *copy, int64_t rows, int64_t columns) {
    const StridedCopy wanted = transposition(tensor_count(copy->inputs[0]) / (rows * columns), rows, columns);
    return copies_match(&copy->copy, &wanted) &&
           tensor_count(copy->inputs[0]) == tensor_count(copy->outputs[0]);
}

static MatrixLayout transposed(MatrixLayout layout) {
    const int64_t row = layout.row;
    layout.row = layout.column;
    layout.column = row;
    return layout;
}

// b' a', which is (a b)'.
static Product swapped(const Product *product) {
    Product result = *product;
    result.m = product->n;
    result.c.row = result.n = product->m;
    result.a = transposed(product->b);
    result.b = transposed(product->a);
    return result;
}

// The mask, as the addition broadcasts it.
static bool lay_out_mask(const Masking *masking, const Product *product, Shape *batch, MatrixLayout *layout) {
    const Shape *given = &masking->node->outputs[0]->shape, *mask = &masking->values->shape;
    const Shape whole = masking->before_transpose ? transposed_shape(given) : *given, *sum = &whole;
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

static int long_axes(const Shape *shape) {
    int count = 0;
    for (int d = 0; d < shape->rank; d++) count += shape->dim[d] > 1;
    return count;
}

static bool describe(const Scores *scores, const Product *first, const Product *second,
                     Attention *attention) {
    if ((scores->transpose && first->a.column != 1) || second->m != first->m || second->k != first->n ||
        second->a.column != 1 || (second->m > 1 && second->a.row != second->k) ||
        shape_count(&first->batch) != shape_count(&second->batch))
        return false;
    *attention = (Attention){.batch = long_axes(&first->batch) > long_axes(&second->batch) ? first->batch
                                                                                           : second->batch,
                             .queries = first->m,
                             .keys = first->n,
                             .depth = first->k,
                             .width = second->n,
                             .q = first->a,
                             .k = first->b,
                             .v = second->b,
                             .out = second->c,
                             .cap = (float)scores->cap};
    Shape *batch = &attention->batch, mask_batches[MASKINGS] = {{0}};
    MatrixLayout *masks[MASKINGS] = {&attention->mask, &attention->bias};
    for (int i = 0; i < MASKINGS && scores->masks[i].node; i++) {
        if (!lay_out_mask(&scores->masks[i], first, &mask_batches[i], masks[i])) return false;
        if (long_axes(&mask_batches[i]) > long_axes(batch)) *batch = mask_batches[i];
    }
    for (int i = 0; i < MASKINGS && scores->masks[i].node; i++)
        if (!regroup(masks[i], &mask_batches[i], batch)) return false;
    return regroup(&attention->q, &first->batch, batch) && regroup(&attention->k, &first->batch, batch) &&
           regroup(&attention->v, &second->batch, batch) && regroup(&attention->out, &second->batch, batch);
}

// Cuts each matrix of the result into a stack of shorter ones, which share their right side.
static Product with_rows(Product product, int32_t rows) {
    const int axis = product.batch.rank++;
    product.batch.dim[axis] = product.m / rows;
    product.a.batch[axis] = rows * product.a.row;
    product.b.batch[axis] = 0;
    product.c.batch[axis] = rows * product.c.row;
    product.m = rows;
    return product;
}

// Products may have a group of heads folded into their rows, which a reshape takes apart for the mask.
static void unfold_heads(const Scores *scores, Product *first, Product *second) {
    if (!scores->masks[MASK].node || scores->transpose) return;
    const Shape *masked = &scores->masks[MASK].node->outputs[0]->shape;
    const int32_t rows = masked->rank > 1 ? masked->dim[masked->rank - 2] : first->m;
    if (rows >= first->m || first->m % rows || second->m != first->m ||
        MAX(first->batch.rank, second->batch.rank) == MAX_RANK || second->a.row != second->k)
        return;
    *first = with_rows(*first, rows);
    *second = with_rows(*second, rows);
}

static void try_attention(Rewriter *rewriter, Node *node) {
    Product second = node_product(node);
    const Tensor *weights = behind_views(node->inputs[0]);
    const Node *softmax = privately_written_by(weights, OP_SOFTMAX);
    if (!softmax || !is_float(softmax) || tensor_columns(weights) != second.k ||
        tensor_rows(weights) != shape_count(&second.batch) * second.m)
        return;
    Scores scores = {.scale = softmax->alpha};
    if (!find_scores(softmax->inputs[0], &scores, 0)) return;
    Product first = node_product(scores.product);
    const bool reversed = scores.transpose;
    if (reversed && !transposes(scores.transpose, first.m, first.n)) return;
    if (reversed) {
        absorb_layouts(rewriter, scores.product); // which may make the columns of q adjacent
        first = node_product(scores.product);
        first = swapped(&first);
    }

    unfold_heads(&scores, &first, &second);

    const bool selects = is_selection(scores.masks[MASK].node);
    if (selects) scores.masks[MASK].values = mask_of_selection(rewriter, node, scores.masks[MASK].node);
    for (Masking *mask = scores.masks; mask < scores.masks + MASKINGS && mask->node; mask++) {
        if (mask->values && mask->before_transpose)
            mask->values = add_transposed(rewriter, node, mask->values);
        if (!mask->values) return;
    }

    Tensor *const *operands = scores.product->inputs;
    Tensor *inputs[] = {operands[reversed], operands[!reversed], node->inputs[1], scores.masks[MASK].values,
                        scores.masks[BIAS].values};
    Node draft = draft_node(node, OP_ATTENTION, inputs, scores.masks[BIAS].node ? 5 : 4);
    draft.name = "ATTENTION";
    draft.alpha = (float)scores.scale;
    if (!describe(&scores, &first, &second, &draft.attention)) return;
    draft.attention.mask_selects = selects;
    rewrite(rewriter, node, draft);
}

// JAX multiplies the other way round, and gets the transpose: v' softmax' = (softmax v)'. Returns the product
// in the usual order, of which the node has become a copy; or NULL.
static Node *swap_operands(Rewriter *rewriter, Node *node) {
    const Product *old = &node->product;
    const int64_t matrices = shape_count(&old->batch);
    Tensor *inputs[] = {behind_views(node->inputs[1]), node->inputs[0]};
    Node draft = *node;
    draft.inputs = inputs;
    draft.product = swapped(old);
    MatrixLayout *shares = &draft.product.a;
    const Node *copy = privately_written_by(inputs[0], OP_COPY);
    if (copy && old->b.column == 1 && transposes(copy, old->n, old->k)) {
        inputs[0] = behind_views(copy->inputs[0]);
        shares->row = old->k;
        shares->column = 1;
    }
    if (!privately_written_by(inputs[0], OP_SOFTMAX) || shares->column != 1 || node_reads_variable(node))
        return NULL;
    Tensor *result = add_result(rewriter, node, draft, &(Shape){3, {(int32_t)matrices, old->n, old->m}});
    Node back = draft_node(node, OP_COPY, &result, 1);
    back.name = "TRANSPOSE";
    back.copy = transposition(matrices, old->n, old->m);
    return result && rewrite(rewriter, node, back) ? result->writer : NULL;
}

void recognise_attention(Rewriter *rewriter, Node *node) {
    if (!is_product(node)) return;
    Node *reordered = node->op == OP_MATMUL ? swap_operands(rewriter, node) : NULL;
    try_attention(rewriter, reordered ? reordered : node);
}
