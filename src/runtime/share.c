// Where a device shares the host's memory, a tensor that passes between their steps is not copied. It lies in
// the device's buffer alone, and each host step that touches it works on a mapping.
//
// The model's inputs and outputs are still copied, to and from a mapping: their buffers are the caller's.
#include "base/maths.h"
#include "runtime/plan.h"

// By the id of a root on the host.
typedef struct {
    int transfers;   // that read or write its alias set
    bool is_port;    // its alias set has an input or an output of the model
    Place on_device; // where it goes, if it has a root
} AliasSet;

static AliasSet *alias_set(AliasSet *sets, const Plan *plan, const Tensor *tensor) {
    return &sets[plan->places[tensor->id].root->id];
}

// The end of a transfer that is on the given side, or NULL if the step is something else.
static const Tensor *end_of(const Step *step, bool on_device) {
    const Node *node = step->nodes[0];
    if (!node_is_transfer(node)) return NULL;
    return node->inputs[0]->on_device == on_device ? node->inputs[0] : node->outputs[0];
}

static void share_transfer(AliasSet *sets, const Plan *plan, PlannedStep *planned) {
    Step *step = &planned->step;
    const Tensor *tensor = end_of(step, false);
    if (!tensor || !step->backend->offload->shares_memory(planned->device)) return;
    const Tensor *root = plan->places[tensor->id].root;
    AliasSet *set = &sets[root->id];
    step->is_free = set->transfers == 1 && !set->is_port && tensor_count(tensor) == tensor_count(root);
    if (step->is_free) set->on_device = plan->places[end_of(step, true)->id];
}

bool plan_sharing(Plan *plan, Error *error) {
    const Graph *graph = plan->graph;
    AliasSet *sets = ARENA_NEW(&plan->arena, AliasSet, (size_t)graph->tensor_count);
    if (!sets) return OUT_OF_MEMORY(error);
    for (int i = 0; i < graph->input_count; i++) alias_set(sets, plan, graph->inputs[i])->is_port = true;
    for (int i = 0; i < graph->output_count; i++) alias_set(sets, plan, graph->outputs[i])->is_port = true;
    for (int i = 0; i < plan->step_count; i++) {
        const Tensor *tensor = end_of(&plan->steps[i].step, false);
        if (tensor) alias_set(sets, plan, tensor)->transfers++;
    }
    for (int i = 0; i < plan->step_count; i++) share_transfer(sets, plan, &plan->steps[i]);
    for (Place *place = plan->places; place < plan->places + graph->tensor_count; place++) {
        const Place *target = &sets[place->root->id].on_device;
        if (target->root) *place = (Place){target->root, target->offset + place->offset};
    }
    return true;
}

static bool needs_mapping(const Plan *plan, const Tensor *tensor) {
    return plan->places[tensor->id].root->on_device && tensor_count(tensor);
}

// One mapping spans all the step's tensors, since two that overlap may not be written.
bool hand_to_host(const Plan *plan, const PlannedStep *planned, Error *error) {
    size_t first = SIZE_MAX, end = 0;
    bool writes = false;
    for (int i = 0; i < planned->tensor_count; i++) {
        const Tensor *tensor = planned->tensors[i];
        if (!needs_mapping(plan, tensor)) continue;
        const int64_t extent = (tensor_rows(tensor) - 1) * tensor->pitch + tensor_columns(tensor);
        first = MIN(first, tensor->device_offset);
        end = MAX(end, tensor->device_offset + (size_t)extent * type_size(tensor->type));
        writes |= i >= planned->input_count;
    }
    if (!end) return plan->offload->wait(plan->loaded, NULL, error);
    char *mapped = plan->offload->map(plan->loaded, first, end - first, writes, error);
    for (int i = 0; mapped && i < planned->tensor_count; i++) {
        Tensor *tensor = planned->tensors[i];
        if (needs_mapping(plan, tensor)) tensor->data = mapped + (tensor->device_offset - first);
    }
    return mapped;
}
