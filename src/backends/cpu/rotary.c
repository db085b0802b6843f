// Rotary position embedding, in one pass that reads the heads where their projection left them.
#include "backends/cpu/elements.h"

enum { INPUTS = 3 };

typedef struct {
    const Node *node;
    const ElementKernels *kernels;
    Walk walk;
} Rotator;

// Only a pass makes the node, and only of floats.
static bool supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    (void)node;
    (void)reason;
    return true;
}

static void run_share(const void *context, const Share *share) {
    const Rotator *state = context;
    const Node *node = state->node;
    const Walk *walk = &state->walk;
    const Range rows = share_of(share, walk->rows);
    Rotation rotation = {.half = (int)walk_length(walk)};
    Cursor at = walk_seek(walk, rows.first);
    for (int64_t left = rows.count; left > 0; left -= rotation.rows) {
        rotation.rows = walk_run(walk, &at, left);
        rotation.to = (float *)node->outputs[0]->data + at.offset[0];
        for (int i = 0; i < INPUTS; i++) {
            const float *row = (const float *)node->inputs[i]->data + at.offset[i + 1];
            const int64_t *halves = node->rotary.operands[i].halves;
            rotation.in[i] = (RotationInput){{row + halves[0], row + halves[1]}, walk->stride[1][i + 1]};
        }
        state->kernels->rotate(&rotation);
        walk_skip_run(walk, &at, rotation.rows);
    }
}

static bool build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    Rotator *state = PLANNER_NEW(planner, Rotator, 1);
    if (!state) return false;
    for (int i = 0; i < INPUTS; i++)
        if (!planner_keep(planner, node->inputs[i])) return false;
    *state = (Rotator){node, element_kernels(planner), walk_rotary(node)};
    step->kernel = "rotary";
    return step_share(planner, step, run_share, state, state->walk.rows,
                      planner_tuning(planner)->element_cycles.map * (double)tensor_count(node->outputs[0]));
}

const CpuOp CPU_ROTARY = {.supports = supports, .build = build};
