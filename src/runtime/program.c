#include "runtime/program.h"

#include "base/float_mode.h"
#include "passes/passes.h"
#include "runtime/fold.h"

#include <stdlib.h>

static bool charge_for_state(Graph *graph) {
    for (int i = 0; i < graph->input_count; i++)
        if (graph->inputs[i]->is_variable && !budget_charge(&graph->budget, tensor_bytes(graph->inputs[i])))
            return false;
    return true;
}

static bool fold_whole(const Program *program, Error *error) {
    Graph *graph = program->graph;
    const Folding folding = {graph, &program->engine->options, find_shape_deciders(graph),
                             graph->tensor_count, error};
    if (!folding.decides_shape) return OUT_OF_MEMORY(error);
    const FloatMode mode = float_mode_enter(false);
    const bool folded = fold_constants(&folding);
    float_mode_set(mode);
    weight_set_finish(graph->weights);
    graph_release_constants(graph); // what folding expanded; a plan expands again only what it keeps
    return folded;
}

static bool prepare(Program *program, Error *error) {
    Graph *graph = program->graph;
    if (!graph->weights) graph->weights = weight_set_create(program->engine->weights);
    if (!graph->weights || !charge_for_state(graph)) return OUT_OF_MEMORY(error);
    graph_remove_dead_nodes(graph);
    return fold_whole(program, error) &&
           (!program->engine->options.optimise || passes_run_once(graph, error)) &&
           cut_into_regions(program, error);
}

Program *program_create(Engine *engine, Graph *graph, Error *error) {
    Program *program = calloc(1, sizeof *program);
    if (!program) {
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
    weight_store_save(program->engine->weights, SAVE_IF_CHANGED);
    for (int i = 0; i < program->region_count; i++) {
        weight_set_release(program->regions[i].weights);
        graph_destroy(program->regions[i].graph);
    }
    free(program);
}

const Graph *program_graph(const Program *program) {
    return program->graph;
}
