#include "base/float_mode.h"
#include "runtime/plan.h"

#include <stdlib.h>

static bool has_bit(uint32_t bits, int index) {
    return index < 32 && bits >> index & 1;
}

// A tensor decides a shape if a shape rule reads it, or if it goes into one that does.
static void find_shape_deciders(Program *program) {
    bool *decides = program->decides_shape;
    for (const Node *node = program->graph->last; node; node = node->previous) {
        bool result_decides = false;
        for (int i = 0; i < node->output_count; i++)
            result_decides |= node->outputs[i] && decides[node->outputs[i]->id];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && (has_bit(node->shape_operands, i) ||
                                    (result_decides && !has_bit(node->measured_operands, i))))
                decides[node->inputs[i]->id] = true;
    }
}

static bool charge_for_state(Graph *graph) {
    for (int i = 0; i < graph->input_count; i++)
        if (graph->inputs[i]->is_variable && !budget_charge(&graph->budget, tensor_bytes(graph->inputs[i])))
            return false;
    return true;
}

static bool prepare(Program *program, Error *error) {
    Graph *graph = program->graph;
    program->decides_shape = ARENA_NEW(&graph->arena, bool, (size_t)graph->tensor_count);
    program->packs = pack_cache_create();
    if (!program->decides_shape || !program->packs || !charge_for_state(graph)) return OUT_OF_MEMORY(error);
    graph_remove_dead_nodes(graph);
    find_shape_deciders(program);

    const FloatMode mode = float_mode_enter(false);
    const bool folded = fold_constants(program, error);
    float_mode_set(mode);
    graph_release_constants(graph); // what folding expanded; a plan expands again only what it keeps
    return folded;
}

Program *program_create(Engine *engine, Graph *graph, Error *error) {
    Program *program = calloc(1, sizeof *program);
    if (!program) {
        graph_destroy(graph);
        error_out_of_memory(error);
        return NULL;
    }
    program->engine = engine;
    program->graph = graph;
    if (prepare(program, error)) return program;
    budget_explain(&graph->budget, error);
    program_destroy(program);
    return NULL;
}

void program_destroy(Program *program) {
    if (!program) return;
    pack_cache_destroy(program->packs);
    graph_destroy(program->graph);
    free(program);
}

const Graph *program_graph(const Program *program) {
    return program->graph;
}

bool program_needs_values(const Program *program, int input) {
    return program->decides_shape[program->graph->inputs[input]->id];
}
