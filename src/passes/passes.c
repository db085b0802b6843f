#include "base/maths.h"
#include "graph/shape/rules.h"
#include "passes/rewrite.h"

#include <stdlib.h>

static Pass *const PASSES[] = {
    restore_dilation,           // before its copies are merged with their neighbours
    convolve_before_upsampling, // before a resize of one pixel becomes a copy
    pool_before_convolving,
    simplify_moves,
    merge_duplicates,
    recognise_activation,
    recognise_norm,
    recognise_attention, // while its products still have their plain layouts
    find_live_rows,      // before a layout's offset blurs where the positions are
    simplify_moves,
    recognise_rotary, // likewise after the positions have been followed
    absorb_layouts,
    absorb_padding, // before it is parted from its convolution
    hoist_slice,
    sink_transpose, // those that no product has taken
    pool_to_reduce,
    split_reduction,
    sink_view,
    simplify_moves,
    merge_clamp,
    absorb_padding, // a second padding, and one that only a clamp makes harmless
    groups_to_depthwise,
    flatten_volume,
};

// Passes leave views that change nothing; their readers are pointed past them.
static void skip_idle_views(Graph *graph, Node *node) {
    for (int i = 0; i < node->input_count; i++) {
        Node *view = written_by(node->inputs[i], OP_VIEW);
        if (!view) continue;
        Tensor *input = view->inputs[0];
        const Tensor *output = view->outputs[0];
        if (input->is_variable || !same_encoding(input, output) ||
            !shape_equal(&input->shape, &output->shape))
            continue;
        node_set_input(node, i, input);
        if (node_is_dead(view)) graph_remove_node(graph, view);
    }
}

static bool has_empty_tensors(const Graph *graph) {
    for (int i = 0; i < graph->tensor_count; i++)
        if (graph->tensors[i]->readers + (graph->tensors[i]->writer != NULL) &&
            !tensor_count(graph->tensors[i]))
            return true;
    return false;
}

// Nothing is gained on empty tensors, and no pass has to think about them.
static bool touches_empty(const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && tensor_count(node->inputs[i]) == 0) return true;
    return tensor_count(node->outputs[0]) == 0;
}

bool passes_run(Graph *graph, NodeRank rank, const void *context, LiveRows *live, Error *error) {
    Rewriter rewriter = {.graph = graph, .rank = rank, .context = context, .live = live};
    rewriter.seen_count = 4 * (size_t)graph->node_count + 1;
    rewriter.seen = calloc(rewriter.seen_count, sizeof(Node *));
    if (!rewriter.seen) return OUT_OF_MEMORY(error);
    const bool has_empty = has_empty_tensors(graph);
    for (int i = 0; i < COUNT_OF(PASSES); i++)
        for (Node *node = graph->first; node && !rewriter.out_of_memory; node = node->next) {
            // A pass that rewrites a later node may have removed this one.
            const Tensor *output = node->output_count == 1 ? node->outputs[0] : NULL;
            if (!(output && output->readers) && node_is_dead(node)) continue;
            skip_idle_views(graph, node);
            if (output && !(has_empty && touches_empty(node))) PASSES[i](&rewriter, node);
        }
    free(rewriter.seen);
    if (rewriter.out_of_memory) return OUT_OF_MEMORY(error);
    graph_remove_dead_nodes(graph);
    return true;
}

// Inlining leaves a view wherever a value passes from one subgraph to another.
static void skip_identities(Graph *graph) {
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->input_count; i++) {
            const Node *view = written_by(node->inputs[i], OP_VIEW);
            if (view && view->infer == shape_same && !node_reads_variable(view) &&
                same_encoding(view->inputs[0], view->outputs[0]))
                node_set_input(node, i, view->inputs[0]);
        }
}

bool passes_run_once(Graph *graph, Error *error) {
    skip_identities(graph);
    if (!update_rows_in_place(graph)) return OUT_OF_MEMORY(error);
    graph_remove_dead_nodes(graph);
    return hoist_invariants(graph) || OUT_OF_MEMORY(error);
}
