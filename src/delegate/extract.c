#include "delegate/extract.h"

#include <stdlib.h>

typedef struct {
    const Claim *claim;
    Arena arena;
    int32_t *nodes;
    int node_count;
    // By tensor:
    bool *is_written;
    int32_t *readers;
    Error *error;
} Extraction;

static bool view_listed(const Extraction *extraction, int position, NodeView *node) {
    const SubgraphView *view = extraction->claim->view;
    return view->node(view, extraction->nodes[position], node, extraction->error);
}

static bool list_node(Extraction *extraction, int index) {
    NodeView node;
    extraction->nodes[extraction->node_count] = index;
    if (!view_listed(extraction, extraction->node_count++, &node)) return false;
    for (int i = 0; i < node.output_count; i++) extraction->is_written[node.outputs[i]] = true;
    return true;
}

// The partition's nodes, and the constant nodes behind their inputs that the host has put elsewhere. They are
// sorted into the model's order, in which a writer comes before its readers.
static bool list_nodes(Extraction *extraction, const TfLiteIntArray *own) {
    for (int i = 0; i < own->size; i++)
        if (!list_node(extraction, own->data[i])) return false;
    for (int n = 0; n < extraction->node_count; n++) {
        NodeView node;
        if (!view_listed(extraction, n, &node)) return false;
        for (int i = 0; i < node.input_count; i++) {
            const int input = node.inputs[i];
            if (input < 0) continue;
            extraction->readers[input]++;
            const int writer = extraction->claim->constant_writer[input];
            if (writer >= 0 && !extraction->is_written[input] && !list_node(extraction, writer)) return false;
        }
    }
    qsort(extraction->nodes, (size_t)extraction->node_count, sizeof(int32_t), compare_indices);
    return true;
}

static bool import_nodes(const Extraction *extraction, Importer *importer) {
    for (int n = 0; n < extraction->node_count; n++) {
        NodeView node;
        if (importer_add(importer, extraction->nodes[n], extraction->error)) continue;
        if (view_listed(extraction, n, &node))
            error_prefix(extraction->error, "%s (node %d)", operator_name(&node), extraction->nodes[n]);
        return false;
    }
    return true;
}

// Leaves out handles, and what a constant node writes unless `needed` marks it.
static int32_t *list_tensors(Extraction *extraction, const TfLiteIntArray *all, const bool *needed,
                             int *count) {
    const Claim *claim = extraction->claim;
    int32_t *list = ARENA_NEW(&extraction->arena, int32_t, all->size);
    for (int i = 0; list && i < all->size; i++) {
        const int tensor = all->data[i];
        if (tensor >= 0 && !claim->rules.facts[tensor].handle &&
            (claim->constant_writer[tensor] < 0 || (needed && needed[tensor])))
            list[(*count)++] = tensor;
    }
    return list;
}

static Graph *import(Extraction *extraction, const TfLiteIntArray *inputs, const TfLiteIntArray *outputs) {
    const Claim *claim = extraction->claim;
    int input_count = 0, output_count = 0;
    const int32_t *read = list_tensors(extraction, inputs, NULL, &input_count);
    const int32_t *written = list_tensors(extraction, outputs, claim->host_reads, &output_count);
    ImportRules rules = claim->rules;
    rules.defers_to_host = false;
    Importer *importer = read && written ? importer_create(claim->view, &rules, extraction->error) : NULL;
    Graph *graph = NULL;
    if (importer && import_nodes(extraction, importer))
        graph = importer_finish(importer, read, input_count, written, output_count, extraction->error);
    importer_destroy(importer);
    for (int i = 0; graph && i < output_count; i++)
        graph->outputs[i]->has_unseen_reader = claim->readers[written[i]] > extraction->readers[written[i]];
    return graph;
}

Graph *extract_partition(const Claim *claim, const TfLiteIntArray *nodes, const TfLiteIntArray *inputs,
                         const TfLiteIntArray *outputs, Error *error) {
    const int tensors = claim->view->tensor_count;
    Extraction extraction = {claim, .error = error};
    // Each constant node has an output of its own, so there are no more of them than tensors.
    extraction.nodes = ARENA_NEW(&extraction.arena, int32_t, (size_t)nodes->size + (size_t)tensors);
    extraction.is_written = ARENA_NEW(&extraction.arena, bool, tensors);
    extraction.readers = ARENA_NEW(&extraction.arena, int32_t, tensors);
    error_out_of_memory(error); // unless the importer has a reason of its own
    const bool listed =
        extraction.nodes && extraction.is_written && extraction.readers && list_nodes(&extraction, nodes);
    Graph *graph = listed ? import(&extraction, inputs, outputs) : NULL;
    arena_free(&extraction.arena);
    return graph;
}
