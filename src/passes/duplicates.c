// A node that repeats an earlier one becomes a view of its result. Converters repeat small things, such as a
// mask for each layer or x - mean for each of its uses.
#include "passes/rewrite.h"
#include "passes/strides.h"

static bool same_operation(const Node *a, const Node *b) {
    if (a->op != b->op || a->low != b->low || a->high != b->high) return false;
    switch (a->op) {
    case OP_COPY: return copies_match(&a->copy, &b->copy);
    case OP_ELEMENTWISE: return a->function == b->function && a->alpha == b->alpha;
    default: return a->reduction == b->reduction && a->axes == b->axes;
    }
}

static bool same_inputs(const Node *a, const Node *b) {
    if (a->input_count != b->input_count) return false;
    for (int i = 0; i < a->input_count; i++)
        if (a->inputs[i] != b->inputs[i]) return false;
    return true;
}

void merge_duplicates(Rewriter *rewriter, Node *node) {
    if ((node->op != OP_COPY && node->op != OP_ELEMENTWISE && node->op != OP_REDUCE) ||
        node_reads_variable(node))
        return;
    uint64_t hash = node->op == OP_COPY ? (uint64_t)node->copy.offset : node->function + node->reduction;
    for (int i = 0; i < node->input_count; i++)
        hash = (hash * 31 + (uint64_t)node->inputs[i]->id) * UINT64_C(0x9e3779b97f4a7c15);

    // A collision only forgets the older node.
    Node **slot = &rewriter->seen[(hash >> 32) % rewriter->seen_count];
    const Node *earlier = *slot;
    if (earlier && same_operation(earlier, node) && same_inputs(earlier, node) &&
        same_encoding(earlier->outputs[0], node->outputs[0]))
        rewrite_as_view(rewriter, node, earlier->outputs[0]);
    else
        *slot = node;
}
