// Elementwise steps: a chain that fetches its own first operands.
#include "backends/cpu/chain.h"
#include "backends/cpu/elements.h"

typedef struct {
    const Chain *chain;
    const Tensor *out;
    Patch whole;
    int64_t size;
} Elementwise;

static bool supports(const Machine *machine, const Node *node, Error *reason) {
    return chain_supports(&machine->kernels.elements, node) ||
           FAIL(reason, "no vector kernel for this function of %s", type_name(node->inputs[0]->type));
}

static bool joins(const Planner *planner, const Step *step, const Node *next) {
    (void)planner;
    return !is_scalar_arithmetic(step->nodes[0]) && chain_continues(step_output(step), next);
}

static void run_share(const void *context, const Share *share) {
    const Elementwise *state = context;
    Patch patch = state->whole;
    if (patch.rows >= share->count) {
        const Range rows = share_of(share, patch.rows);
        patch.first_row = rows.first;
        patch.rows = rows.count;
    } else {
        const Range columns = share_of(share, patch.columns);
        patch.first_column = (int)columns.first;
        patch.columns = (int)columns.count;
    }
    patch.data =
        (char *)state->out->data + (patch.first_row * patch.pitch + patch.first_column) * state->size;
    chain_apply(state->chain, &patch, share->buffers);
}

static bool run_short(const Step *step, const Run *run) {
    (void)run;
    const Elementwise *state = step->state;
    chain_apply_short(state->chain, state->out->data);
    return true;
}

// Only a chain's last link writes the output, so any input that lies just as the output does may give way.
static const Tensor *overwritable(const Step *step) {
    const Tensor *out = step_output(step);
    for (int n = 0; n < step->node_count; n++)
        for (int i = 0; i < step->nodes[n]->input_count; i++) {
            const Tensor *x = step->nodes[n]->inputs[i];
            const bool inner = n > 0 && x == step->nodes[n - 1]->outputs[0];
            if (!inner && !x->constant && tensor_count(x) == tensor_count(out) &&
                type_size(x->type) == type_size(out->type) && x->pitch == out->pitch)
                return x;
        }
    return NULL;
}

static bool build(Planner *planner, Step *step) {
    if (step->node_count == 1 && is_scalar_arithmetic(step->nodes[0]))
        return hand_to_reference(planner, step);
    const Tensor *out = step_output(step);
    Elementwise *state = PLANNER_NEW(planner, Elementwise, 1);
    const Chain *chain = state ? chain_build(planner, NULL, step->nodes, step->node_count) : NULL;
    if (!chain) return false;
    const Patch whole = {.pitch = out->pitch, .rows = tensor_rows(out), .columns = tensor_columns(out)};
    const double cycles =
        planner_tuning(planner)->element_cycles.map * (double)tensor_count(out) * step->node_count;
    *state = (Elementwise){chain, out, whole, (int64_t)type_size(out->type)};
    step->kernel = "elementwise";
    step->overwrites = overwritable(step);
    step->state = state;
    step->run = run_short;
    return chain_is_short(chain) ||
           step_share(planner, step, run_share, state, MAX(whole.rows, whole.columns), cycles);
}

const CpuOp CPU_ELEMENTWISE = {supports, joins, takes_any_pitch, build};
