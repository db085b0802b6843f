// A program from the inside.
//
// Its graph is cut into regions, as a compiler cuts code into basic blocks. A region has no control flow, and
// the shapes of its inputs decide all its shapes, so it can be planned as a whole. Most models are one
// region. Tensors pass between regions in slots, each of which holds one of any shape.
#pragma once

#include "runtime/engine.h"
#include "weights/store.h"

// Where a run goes after a region, if not to the next.
typedef enum { JUMP_NEVER, JUMP_ALWAYS, JUMP_IF_TRUE, JUMP_IF_FALSE, JUMP_IF_SET } Jump;

typedef struct {
    Graph *graph;               // NULL if it only jumps
    int *inputs, *outputs;      // the slots of the graph's
    int *replaces;              // by output: the input that has the same slot, or -1
    bool *decides_shape;        // by tensor id: planning needs its values
    bool is_conditional;        // a run may pass it by
    WeightSet *_Atomic weights; // of its latest plan, which so outlive the execution that made it

    Jump jump;
    int tested, target; // a slot and a region
    const Node *marker; // that the jump comes from
} Region;

struct Program {
    Engine *engine;
    Graph *graph;
    Region *regions;
    int region_count;
    // The slots are the variables, the inputs, the outputs, the other holders, and then the rest.
    int first_input, first_output, first_holder, slot_count;
    int *last_readers; // by input: the last region that reads it, or -1
};

// regions.c
bool cut_into_regions(Program *program, Error *error);

static inline bool region_needs_values(const Region *region, int input) {
    return region->decides_shape[region->graph->inputs[input]->id];
}

static inline bool slot_is_output(const Program *program, int slot) {
    return slot >= program->first_output && slot < program->first_holder;
}
