// PyTorch's converter transposes an image to channels-first for whatever it cannot run channels-last, and
// back for the next convolution. Each such transpose moves below the nodes that read it, until it meets its
// inverse:
//
//     f(transpose(x), other) = transpose(f(x, other transposed back))
#include "passes/rewrite.h"
#include "passes/strides.h"

// Dimensions [first, middle) have changed places with [middle, rank).
typedef struct {
    int first, middle, rank;
} Transpose;

// The dimension that is in place `d` once the transpose is undone.
static int source_axis(Transpose transpose, int d) {
    return d < transpose.first ? d
                               : transpose.first + (d + transpose.middle - 2 * transpose.first) %
                                                       (transpose.rank - transpose.first);
}

static Shape source_shape(const Shape *shape, Transpose transpose) {
    Shape restored = *shape;
    for (int d = 0; d < transpose.rank; d++) restored.dim[d] = shape->dim[source_axis(transpose, d)];
    return restored;
}

// The copy whose result has this shape.
static StridedCopy transposing_copy(const Shape *shape, Transpose transpose) {
    return transposition(shape_span(shape, 0, transpose.first),
                         shape_span(shape, transpose.middle, transpose.rank),
                         shape_span(shape, transpose.first, transpose.middle));
}

static bool moves_elements(const StridedCopy *transpose) {
    return transpose->extent[1] > 1 && transpose->extent[2] > 1;
}

// What the tensor was before this transpose, or NULL.
static Tensor *before_transpose(Tensor *tensor, Transpose transpose) {
    const Node *copy = written_by(behind_shared_views(tensor), OP_COPY);
    if (!copy || node_reads_variable(copy)) return NULL;
    const Shape shape = shape_with_rank(&tensor->shape, transpose.rank);
    const StridedCopy wanted = transposing_copy(&shape, transpose);
    Tensor *source = copy->inputs[0];
    return moves_elements(&wanted) && copies_match(&copy->copy, &wanted) && same_encoding(source, tensor) &&
                   tensor_count(source) == tensor_count(tensor)
               ? source
               : NULL;
}

static bool find_transpose(Tensor *tensor, int rank, Transpose *transpose) {
    if (!written_by(behind_shared_views(tensor), OP_COPY)) return false;
    for (int first = 0; first < rank; first++)
        for (int middle = first + 1; middle < rank; middle++)
            if (before_transpose(tensor, *transpose = (Transpose){first, middle, rank})) return true;
    return false;
}

// Whether that takes no work when running.
static bool undoes_freely(Tensor *operand, Transpose transpose) {
    const Shape shape = shape_with_rank(&operand->shape, transpose.rank);
    const StridedCopy copy = transposing_copy(&shape, transpose);
    return operand->quant.channels <= 1 &&
           (!moves_elements(&copy) || operand->constant || before_transpose(operand, transpose));
}

static Tensor *undo_transpose(Rewriter *rewriter, Node *node, Tensor *operand, Transpose transpose) {
    const Shape shape = shape_with_rank(&operand->shape, transpose.rank),
                restored = source_shape(&shape, transpose);
    const StridedCopy forth = transposing_copy(&shape, transpose);
    Tensor *source = moves_elements(&forth) ? before_transpose(operand, transpose) : operand;
    if (source) return add_view(rewriter, node, source, 0, &restored);
    Node back = draft_node(node, OP_COPY, &operand, 1);
    copy_invert(&forth, tensor_count(operand), &back.copy);
    return add_result(rewriter, node, back, &restored);
}

static void sink_below(Rewriter *rewriter, Node *node, int operands, Transpose transpose) {
    for (int i = 0; i < operands; i++)
        if (!undoes_freely(node->inputs[i], transpose)) return;
    Tensor *inputs[] = {NULL, node_input(node, 1), NULL};
    for (int i = 0; i < operands; i++)
        if (!(inputs[i] = undo_transpose(rewriter, node, node->inputs[i], transpose))) return;

    Node draft = *node;
    draft.inputs = inputs;
    const bool reduces = node->op == OP_REDUCE;
    const Shape shape =
        reduces ? reduced_shape(&node->inputs[0]->shape, node->axes) : node->outputs[0]->shape;
    if (reduces) draft.axes = 0;
    for (int d = 0; d < transpose.rank; d++) {
        if (reduces) draft.axes |= (node->axes >> source_axis(transpose, d) & 1) << d;
        if (node->op == OP_PAD) draft.pad.before[d] = node->pad.before[source_axis(transpose, d)];
    }
    const Shape restored = source_shape(&shape, transpose);
    Tensor *result = add_result_like(rewriter, node, draft, node->outputs[0], &restored);
    Node copy = draft_node(node, OP_COPY, &result, 1);
    copy.name = "TRANSPOSE";
    copy.copy = transposing_copy(&shape, transpose);
    if (result) rewrite(rewriter, node, copy);
}

void sink_transpose(Rewriter *rewriter, Node *node) {
    const bool elementwise = node->op == OP_ELEMENTWISE;
    const int operands = elementwise ? node->input_count : node->op == OP_REDUCE || node->op == OP_PAD;
    for (int i = 0; i < operands && node->outputs[0]->quant.channels <= 1; i++) {
        const Tensor *whole = elementwise ? node->outputs[0] : node->inputs[0];
        Transpose transpose;
        if (tensor_count(node->inputs[i]) != tensor_count(whole) ||
            !find_transpose(node->inputs[i], whole->shape.rank, &transpose))
            continue;
        sink_below(rewriter, node, operands, transpose);
        break;
    }
    simplify_moves(rewriter, node); // at once, or the inverse would start to sink as well
}
