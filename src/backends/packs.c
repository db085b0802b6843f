// The forms in which backends read constants, from the weight store.
#include "backends/backend.h"
#include "base/digest.h"
#include "graph/derive.h"
#include "weights/file.h"

_Static_assert((int)WEIGHT_SLACK >= (int)SCRATCH_SLACK, "kernels overrun weights no further than scratch");

enum { LAYOUT_EXPANDED = 0, EXPANDED_PART = 1 << 18 };

typedef struct {
    WeightSet *set;
    const Constant *constant;
    const Packing *packing;
} Job;

static bool fill_parts(const void *context, void *packed) {
    const Job *job = context;
    const Packing *packing = job->packing;
    for (int part = 0; part < packing->parts; part++) {
        if (packing->reads_in_order || !part)
            constant_will_read(job->set, job->constant, packing->reads_in_order ? packing->parts : 1);
        packing->fill(packing->context, part, packed);
    }
    return true;
}

const void *planner_pack(Planner *planner, const Tensor *weights, const Packing *packing) {
    const void *packed = NULL;
    if (budget_charge(planner->arena->budget, packing->bytes)) {
        const uint64_t key = digest_number(constant_key(planner->weights, weights), (int64_t)packing->layout);
        const Job job = {planner->weights, weights->constant, packing};
        packed = weight_set_get(planner->weights, key, packing->bytes, fill_parts, &job);
    }
    if (!packed) error_out_of_memory(planner->error);
    return packed;
}

static void expand_part(const void *context, int part, void *values) {
    const Tensor *tensor = context;
    const int64_t first = (int64_t)part * EXPANDED_PART, left = tensor->constant->count - first;
    constant_expand(tensor, first, left < EXPANDED_PART ? left : EXPANDED_PART,
                    (char *)values + first * (int64_t)type_size(tensor->type));
}

bool planner_keep(Planner *planner, Tensor *tensor) {
    if (!tensor || !tensor->constant) return true;
    const bool expands = !constant_is_plain(tensor);
    if (expands && planner->weights) {
        if (tensor->data) return true;
        const int parts = (int)((tensor->constant->count + EXPANDED_PART - 1) / EXPANDED_PART);
        const Packing packing = {LAYOUT_EXPANDED, tensor_bytes(tensor), parts, true, expand_part, tensor};
        tensor->data = (void *)planner_pack(planner, tensor, &packing);
    } else {
        const bool fits =
            !expands || tensor->data || budget_charge(planner->arena->budget, tensor_bytes(tensor));
        tensor->data = fits ? (void *)constant_data(tensor) : NULL;
    }
    return tensor->data || OUT_OF_MEMORY(planner->error);
}
