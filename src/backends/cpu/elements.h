// What the steps without weights share.
#pragma once

#include "backends/cpu/cpu.h"
#include "backends/walk.h"

static inline const ElementKernels *element_kernels(const Planner *planner) {
    return &planner_machine(planner)->kernels.elements;
}

// For a kernel that goes along the tensor's rows with several vectors, which short rows would leave idle.
static inline const Kernels *row_kernels(const Planner *planner, const Tensor *tensor) {
    const Machine *machine = planner_machine(planner);
    const int longest = machine->tuning.vectors.narrow_row_vectors * machine->narrow.products.lanes;
    return longest && tensor_columns(tensor) <= longest ? &machine->narrow : &machine->kernels;
}

// Whether Params can describe the tensor's values.
static inline bool has_real_values(const Tensor *tensor) {
    const bool integer = type_is_8_bit(tensor->type) || tensor->type == TYPE_I16;
    return tensor->type == TYPE_F32 ||
           (integer && tensor_is_quantised(tensor) && tensor->quant.channels <= 1);
}

static inline bool takes_any_pitch(const Step *step, const Tensor *tensor) {
    (void)step;
    (void)tensor;
    return true;
}

// The numbers of an elementwise node.
static inline Params node_params(const Node *node) {
    Params params = {
        .scale = {1, 1}, .alpha = node->alpha, .multiplier = 1, .rounding = {node->low, node->high, 0}};
    const Scaling scaling = node_scaling(node);
    for (int i = 0; i < MIN(node->input_count, 2) && node->function != FN_CAST; i++) {
        params.scale[i] = scaling.scale[i];
        params.zero_point[i] = node->inputs[i]->quant.zero_point;
    }
    if (node->outputs[0]->type != TYPE_F32 && has_real_values(node->outputs[0])) {
        params.multiplier = scaling.multiplier;
        params.rounding = output_rounding(node);
    }
    return params;
}

// One thread's part of a step: the `index`-th of `count` equal shares.
typedef struct {
    int index, count;
    void *scratch;
    Buffers *buffers;
} Share;

typedef struct {
    int64_t first, count;
} Range;

static inline Range share_of(const Share *share, int64_t total) {
    if (share->count == 1) return (Range){0, total};
    const int64_t first = total * share->index / share->count;
    return (Range){first, total * (share->index + 1) / share->count - first};
}

typedef void (*ShareTask)(const void *state, const Share *share);

// Makes the step run `task` on as many shares, `most` at most, as suit work that takes one core `cycles`.
bool step_share(Planner *planner, Step *step, ShareTask task, const void *state, int64_t most, double cycles);
