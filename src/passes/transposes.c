// PyTorch's converter turns an image to channels-first for whatever it cannot run channels-last, and back for
// the next convolution. Each such transpose moves below the nodes that read it, until it meets its inverse:
//
//     f(transpose(x), other) = transpose(f(x, other turned back))
#include "passes/rewrite.h"
#include "passes/strides.h"

// Dimensions [first, middle) have changed places with [middle, rank).
typedef struct {
    int first, middle, rank;
} Turn;

// The dimension that is in place `d` once the turn is undone.
static int turned_axis(Turn turn, int d) {
    return d < turn.first ? d : turn.first + (d + turn.middle - 2 * turn.first) % (turn.rank - turn.first);
}

static Shape turned_back(const Shape *shape, Turn turn) {
    Shape turned = *shape;
    for (int d = 0; d < turn.rank; d++) turned.dim[d] = shape->dim[turned_axis(turn, d)];
    return turned;
}

// The copy whose result has this shape.
static StridedCopy turning(const Shape *shape, Turn turn) {
    return transposition(shape_span(shape, 0, turn.first), shape_span(shape, turn.middle, turn.rank),
                         shape_span(shape, turn.first, turn.middle));
}

static bool moves_elements(const StridedCopy *turn) {
    return turn->extent[1] > 1 && turn->extent[2] > 1;
}

// What the tensor was before this turn, or NULL.
static Tensor *before_turn(Tensor *tensor, Turn turn) {
    const Node *copy = written_by(behind_shared_views(tensor), OP_COPY);
    if (!copy || node_reads_variable(copy)) return NULL;
    const Shape shape = shape_with_rank(&tensor->shape, turn.rank);
    const StridedCopy wanted = turning(&shape, turn);
    Tensor *source = copy->inputs[0];
    return moves_elements(&wanted) && copies_match(&copy->copy, &wanted) && same_encoding(source, tensor) &&
                   tensor_count(source) == tensor_count(tensor)
               ? source
               : NULL;
}

static bool find_turn(Tensor *tensor, int rank, Turn *turn) {
    if (!written_by(behind_shared_views(tensor), OP_COPY)) return false;
    for (int first = 0; first < rank; first++)
        for (int middle = first + 1; middle < rank; middle++)
            if (before_turn(tensor, *turn = (Turn){first, middle, rank})) return true;
    return false;
}

// Whether that takes no work when running.
static bool turns_back_freely(Tensor *operand, Turn turn) {
    const Shape shape = shape_with_rank(&operand->shape, turn.rank);
    const StridedCopy copy = turning(&shape, turn);
    return operand->quant.channels <= 1 &&
           (!moves_elements(&copy) || operand->constant || before_turn(operand, turn));
}

static Tensor *turn_back(Rewriter *rewriter, Node *node, Tensor *operand, Turn turn) {
    const Shape shape = shape_with_rank(&operand->shape, turn.rank), turned = turned_back(&shape, turn);
    const StridedCopy forth = turning(&shape, turn);
    Tensor *source = moves_elements(&forth) ? before_turn(operand, turn) : operand;
    if (source) return add_view(rewriter, node, source, 0, &turned);
    Node back = draft_node(node, OP_COPY, &operand, 1);
    copy_invert(&forth, tensor_count(operand), &back.copy);
    return add_result(rewriter, node, back, &turned);
}

static void sink_turn(Rewriter *rewriter, Node *node, int operands, Turn turn) {
    for (int i = 0; i < operands; i++)
        if (!turns_back_freely(node->inputs[i], turn)) return;
    Tensor *inputs[] = {NULL, node_input(node, 1), NULL};
    for (int i = 0; i < operands; i++)
        if (!(inputs[i] = turn_back(rewriter, node, node->inputs[i], turn))) return;

    Node draft = *node;
    draft.inputs = inputs;
    const bool reduces = node->op == OP_REDUCE;
    const Shape shape =
        reduces ? reduced_shape(&node->inputs[0]->shape, node->axes) : node->outputs[0]->shape;
    if (reduces) draft.axes = 0;
    for (int d = 0; d < turn.rank; d++) {
        if (reduces) draft.axes |= (node->axes >> turned_axis(turn, d) & 1) << d;
        if (node->op == OP_PAD) draft.pad.before[d] = node->pad.before[turned_axis(turn, d)];
    }
    const Shape turned = turned_back(&shape, turn);
    Tensor *result = add_result_like(rewriter, node, draft, node->outputs[0], &turned);
    Node copy = draft_node(node, OP_COPY, &result, 1);
    copy.name = "TRANSPOSE";
    copy.copy = turning(&shape, turn);
    if (result) rewrite(rewriter, node, copy);
}

void sink_transpose(Rewriter *rewriter, Node *node) {
    const bool elementwise = node->op == OP_ELEMENTWISE;
    const int operands = elementwise ? node->input_count : node->op == OP_REDUCE || node->op == OP_PAD;
    for (int i = 0; i < operands && node->outputs[0]->quant.channels <= 1; i++) {
        const Tensor *whole = elementwise ? node->outputs[0] : node->inputs[0];
        Turn turn;
        if (tensor_count(node->inputs[i]) != tensor_count(whole) ||
            !find_turn(node->inputs[i], whole->shape.rank, &turn))
            continue;
        sink_turn(rewriter, node, operands, turn);
        break;
    }
    simplify_moves(rewriter, node); // at once, or the inverse would start to sink in its turn
}
