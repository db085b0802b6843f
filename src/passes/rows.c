// A classifier reads one position of its transformer's last layer, and a decoder only the last. Nodes that
// work row by row then need to compute just those rows, so the slice moves above them.
#include "passes/rewrite.h"
#include "passes/strides.h"

enum { MOST_TENSORS = 64, LOOK_BACK = 128 };

typedef struct {
    Tensor *tensor, *slice;
    int readers; // that need only the slice
} Need;

// The nodes above the slice that nothing else needs whole. Each of their tensors has `rows` rows, of which
// `pick` takes `picked`.
typedef struct {
    StridedCopy pick;
    int64_t rows;
    int32_t picked;
    int need_count, node_count;
    Need needs[MOST_TENSORS];
    Node *nodes[MOST_TENSORS]; // the last first
} Cone;

// Restates the copy in rows. Fails unless it takes whole ones.
static bool in_rows(StridedCopy *copy, int64_t columns) {
    const int last = copy->rank - 1;
    if (last < 0 || last >= MAX_RANK || copy->stride[last] != 1) return false;
    for (int d = 0; d < last; d++) {
        if (copy->stride[d] % columns) return false;
        copy->stride[d] /= columns;
    }
    if (copy->offset % columns || copy->extent[last] % columns) return false;
    copy->offset /= columns;
    copy->extent[last] /= columns;
    return true;
}

// How many of its first inputs the node reads row by row; 0 if it mixes rows.
static int count_row_inputs(const Node *node, int64_t rows) {
    if (node_reads_variable(node)) return 0;
    const Tensor *x = node_input(node, 0);
    switch (node->op) {
    case OP_ELEMENTWISE:
        for (int i = 0; i < node->input_count; i++) {
            const Tensor *operand = node->inputs[i];
            if (operand->quant.channels > 1 || (tensor_rows(operand) != rows && tensor_rows(operand) != 1))
                return 0;
        }
        return node->input_count;
    case OP_FULLY_CONNECTED:
        return tensor_rows(x) == rows && tensor_columns(x) == tensor_columns(node->inputs[1]);
    case OP_REDUCE:
        return tensor_rows(x) == rows && tensor_count(node->outputs[0]) == rows &&
               node->axes >> (x->shape.rank - 1);
    case OP_VIEW:
    case OP_NORMALISE:
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX: return tensor_rows(x) == rows && x->quant.channels <= 1;
    default: return 0;
    }
}

// The tensor's entry, or the free one after the last.
static Need *find_need(Cone *cone, const Tensor *tensor) {
    Need *need = cone->needs;
    while (need < cone->needs + cone->need_count && need->tensor != tensor) need++;
    return need;
}

static void add_need(Cone *cone, Tensor *tensor) {
    Need *need = find_need(cone, tensor);
    cone->need_count += !need->tensor;
    need->tensor = tensor;
    need->readers++;
}

// Going backwards meets all of a tensor's readers before its writer.
static void grow(Cone *cone, const Node *slice) {
    add_need(cone, slice->inputs[0]);
    Node *node = slice->previous;
    for (int i = 0; node && i < LOOK_BACK && cone->need_count < MOST_TENSORS - 3;
         i++, node = node->previous) {
        const Tensor *output = node->outputs[0];
        const Need *need = find_need(cone, output);
        if (!need->tensor || need->readers != output->readers || output->is_output ||
            output->quant.channels > 1)
            continue;
        const int count = count_row_inputs(node, cone->rows);
        if (count) cone->nodes[cone->node_count++] = node;
        for (int k = 0; k < count; k++)
            if (tensor_rows(node->inputs[k]) == cone->rows) add_need(cone, node->inputs[k]);
    }
}

static Tensor *slice_of(Rewriter *rewriter, Node *before, Cone *cone, Tensor *tensor) {
    const int32_t columns = tensor_columns(tensor);
    if (tensor_rows(tensor) == 1) return add_view(rewriter, before, tensor, 0, &(Shape){1, {columns}});
    Need *need = find_need(cone, tensor);
    if (need->slice) return need->slice;
    Node draft = draft_node(before, OP_COPY, &tensor, 1);
    draft.copy = cone->pick;
    draft.copy.offset *= columns;
    for (int d = 0; d < draft.copy.rank; d++) draft.copy.stride[d] *= columns;
    box_push(&draft.copy, columns, 1);
    return need->slice = add_result(rewriter, before, draft, &(Shape){2, {cone->picked, columns}});
}

// Repeats the node on the slices of its inputs. Inlined, its drafts and the cone would make too large a
// frame.
__attribute__((noinline)) static bool add_sliced(Rewriter *rewriter, Node *before, Cone *cone,
                                                 const Node *node) {
    Tensor *inputs[] = {node->inputs[0], node_input(node, 1), node_input(node, 2)};
    for (int i = count_row_inputs(node, cone->rows) - 1; i >= 0; i--)
        if (!(inputs[i] = slice_of(rewriter, before, cone, inputs[i]))) return false;
    Node draft = *node;
    draft.inputs = inputs;
    if (node->op == OP_REDUCE) draft.axes = 1U << 1;
    const Tensor *output = node->outputs[0];
    const Shape shape = {2, {cone->picked, tensor_columns(output)}};
    return (find_need(cone, output)->slice = add_result_like(rewriter, before, draft, output, &shape));
}

void hoist_slice(Rewriter *rewriter, Node *node) {
    if (node->op != OP_COPY) return;
    const Tensor *input = node->inputs[0], *output = node->outputs[0];
    StridedCopy pick = copy_simplified(&node->copy);
    if (!tensor_is_private(input) || tensor_count(output) > tensor_count(input) / 2 ||
        !in_rows(&pick, tensor_columns(input)))
        return;
    Cone cone = {.pick = pick,
                 .rows = tensor_rows(input),
                 .picked = (int32_t)(tensor_count(output) / tensor_columns(input))};
    grow(&cone, node);
    for (int i = cone.node_count - 1; i >= 0; i--)
        if (!add_sliced(rewriter, node, &cone, cone.nodes[i])) return;
    if (cone.node_count) rewrite_as_view(rewriter, node, cone.needs[0].slice);
}
