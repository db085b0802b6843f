// Products and attention read and write matrices with any strides, so the transposes, slices and reshapes
// around them become part of their layouts.
#include "base/maths.h"
#include "passes/rewrite.h"
#include "passes/strides.h"

#include <string.h>

enum { LONGEST_TRACE = 8 };

// One of a node's stacks of matrices.
typedef struct {
    MatrixLayout *layout;
    const Shape *batch;
    int32_t rows, columns;
} Stack;

static Stack input_stack(Node *node, int index) {
    Product *p = &node->product;
    Attention *a = &node->attention;
    if (node->op == OP_MATMUL)
        return index == 0 ? (Stack){&p->a, &p->batch, p->m, p->k} : (Stack){&p->b, &p->batch, p->k, p->n};
    if (index == 0) return (Stack){&a->q, &a->batch, a->queries, a->depth};
    return index == 1 ? (Stack){&a->k, &a->batch, a->depth, a->keys}
                      : (Stack){&a->v, &a->batch, a->keys, a->width};
}

static Stack output_stack(Node *node) {
    Product *p = &node->product;
    Attention *a = &node->attention;
    return node->op == OP_MATMUL ? (Stack){&p->c, &p->batch, p->m, p->n}
                                 : (Stack){&a->out, &a->batch, a->queries, a->width};
}

static StridedCopy stack_box(Stack stack) {
    StridedCopy box = {0};
    for (int d = 0; d < stack.batch->rank; d++) box_push(&box, stack.batch->dim[d], stack.layout->batch[d]);
    box_push(&box, stack.rows, stack.layout->row);
    box_push(&box, stack.columns, stack.layout->column);
    return box;
}

// Kernels need adjacent elements along the columns or, where `transposed` is allowed, along the rows.
static bool box_layout(const StridedCopy *box, bool transposed, MatrixLayout *layout) {
    const int rows = box->rank - 2, columns = box->rank - 1;
    for (int d = 0; d < box->rank; d++)
        if (box->stride[d] < 0) return false;
    MatrixLayout found = {.row = box->stride[rows],
                          .column = box->extent[columns] == 1 ? 1 : box->stride[columns]};
    if (box->extent[rows] == 1) found.row = found.column == 1 ? box->extent[columns] : 1;
    memcpy(found.batch, box->stride, (size_t)rows * sizeof *found.batch);
    const bool plain = found.column == 1 && found.row >= box->extent[columns];
    if (!plain && !(transposed && found.row == 1 && found.column >= box->extent[rows])) return false;
    *layout = found;
    return true;
}

// What the writer of the tensor reads, with the box and the scale adjusted to match; or NULL.
static Tensor *step_back(const Tensor *tensor, StridedCopy *box, double *scale) {
    const Node *writer = tensor->writer;
    if (!writer) return NULL;
    if (writer->op == OP_VIEW || writer->op == OP_COPY) {
        Tensor *input = writer->inputs[0];
        if (!same_encoding(input, tensor) || input->constant) return NULL;
        return writer->op == OP_VIEW || trace_back(box, &writer->copy) ? input : NULL;
    }
    return scale && tensor_is_private(tensor) ? scaled_operand(writer, scale) : NULL;
}

// Makes two axes of one, the second with `inner` of its indices.
static void split_axis(Attention *attention, StridedCopy *box, int axis, int32_t inner) {
    Shape *batch = &attention->batch;
    MatrixLayout *layouts[] = {&attention->q,    &attention->k,    &attention->v,
                               &attention->mask, &attention->bias, &attention->out};
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        int64_t *strides = layouts[i]->batch;
        for (int d = batch->rank; d > axis; d--) strides[d] = strides[d - 1];
        strides[axis] *= inner;
    }
    for (int d = batch->rank++; d > axis; d--) batch->dim[d] = batch->dim[d - 1];
    for (int d = box->rank++; d > axis; d--) {
        box->extent[d] = box->extent[d - 1];
        box->stride[d] = box->stride[d - 1];
    }
    box->extent[axis] = batch->dim[axis] /= inner;
    box->extent[axis + 1] = batch->dim[axis + 1] = inner;
    box->stride[axis] *= inner;
}

// Keys that are repeated for a group of heads have no one stride from head to head. So the batch is cut
// wherever one of its axes runs across two of the copy's.
static void split_heads(Attention *attention, StridedCopy *box, const Node *copy) {
    if (!copy) return;
    const StridedCopy simple = copy_simplified(&copy->copy);
    int64_t unit = 1;
    for (int digit = simple.rank - 1; digit > 0; digit--) {
        unit *= simple.extent[digit];
        for (int d = 0; d < attention->batch.rank && attention->batch.rank < MAX_RANK; d++) {
            const int64_t stride = box->stride[d],
                          inner = stride > 0 && unit % stride == 0 ? unit / stride : 1;
            if (inner > 1 && inner < box->extent[d] && box->extent[d] % inner == 0)
                split_axis(attention, box, d, (int32_t)inner);
        }
    }
}

static void absorb_input(Rewriter *rewriter, Node *node, int index) {
    Tensor *inputs[5] = {NULL};
    memcpy(inputs, node->inputs, (size_t)node->input_count * sizeof(Tensor *));
    Node draft = *node;
    draft.inputs = inputs;
    const Stack stack = input_stack(&draft, index);
    const bool attends = node->op == OP_ATTENTION;

    StridedCopy box = stack_box(stack);
    Tensor *tensor = inputs[index];
    double scale = node->alpha;
    int64_t offset = 0;
    for (int i = 0; i < LONGEST_TRACE; i++) {
        if (attends) split_heads(&draft.attention, &box, written_by(tensor, OP_COPY));
        if (!(tensor = step_back(tensor, &box, attends && index < 2 ? &scale : NULL))) break;
        if (!box_layout(&box, !attends || index > 0, stack.layout)) continue;
        inputs[index] = tensor;
        draft.alpha = (float)scale;
        offset = box.offset;
    }
    if (inputs[index] == node->inputs[index]) return;

    // A layout has no offset, but the rest of a tensor from an offset on is a view.
    const int64_t rest = tensor_count(inputs[index]) - offset;
    if (offset && rest > INT32_MAX) return;
    if (offset) inputs[index] = add_view(rewriter, node, inputs[index], offset, &(Shape){1, {(int32_t)rest}});
    if (inputs[index]) rewrite(rewriter, node, draft);
}

static bool has_layouts(const Node *node) {
    return node->op == OP_MATMUL || node->op == OP_ATTENTION;
}

static void absorb_output(Rewriter *rewriter, Node *node) {
    const Tensor *result = node->inputs[0];
    if (!tensor_is_private(result) || !has_layouts(result->writer) ||
        !same_encoding(result, node->outputs[0]))
        return;
    Node draft = *result->writer;
    const Stack stack = output_stack(&draft);
    StridedCopy box = stack_box(stack), inverse;
    if (copy_invert(&node->copy, tensor_count(result), &inverse) && trace_back(&box, &inverse) &&
        box_layout(&box, false, stack.layout))
        rewrite(rewriter, node, draft);
}

void absorb_layouts(Rewriter *rewriter, Node *node) {
    if (node->op == OP_COPY) {
        absorb_output(rewriter, node);
    } else if (has_layouts(node)) {
        for (int i = 0; i < (node->op == OP_MATMUL ? 2 : 3); i++) absorb_input(rewriter, node, i);
    }
}
