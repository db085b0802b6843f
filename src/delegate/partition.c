#include "delegate/partition.h"

#include "tflite/import.h"

#include <stdlib.h>
#include <string.h>

// The host's tensors are known by index, since they move; their addresses are read afresh for each run.
typedef struct {
    int count;
    int32_t *tensors;
    void **data;
} Bindings;

struct Partition {
    Delegate *delegate;
    Arena arena;
    Program *program;
    Execution *execution;
    Bindings inputs, outputs;
    Shape *input_shapes;
};

typedef struct {
    const Claim *claim;
    SubgraphView view;
    Importer *importer;
    bool *imported; // by tensor index
    Error *error;
} Build;

// Imports the node, after any sources of its inputs that the host has put elsewhere.
static bool import_node(Build *build, int index) {
    NodeView node;
    if (!build->view.node(&build->view, index, &node, build->error)) return false;
    for (int i = 0; i < node.input_count; i++) {
        const int input = node.inputs[i];
        if (input < 0 || build->claim->source[input] < 0 || build->imported[input]) continue;
        if (!import_node(build, build->claim->source[input])) return false;
    }
    for (int i = 0; i < node.output_count; i++) build->imported[node.outputs[i]] = true;
    if (importer_add(build->importer, index, build->error)) return true;
    error_prefix(build->error, "%s (node %d)", operator_name(&node), index);
    return false;
}

static bool allocate_bindings(Arena *arena, Bindings *bindings, int capacity) {
    *bindings = (Bindings){0, ARENA_NEW(arena, int32_t, capacity), ARENA_NEW(arena, void *, capacity)};
    return bindings->tensors && bindings->data;
}

// Leaves out what comes from a source, unless `needed` marks it.
static bool list_tensors(Partition *partition, const TfLiteIntArray *all, const bool *needed,
                         Bindings *list) {
    if (!allocate_bindings(&partition->arena, list, all->size)) return false;
    for (int i = 0; i < all->size; i++) {
        const int tensor = all->data[i];
        if (partition->delegate->claim->source[tensor] < 0 || (needed && needed[tensor]))
            list->tensors[list->count++] = tensor;
    }
    return true;
}

static Graph *import_graph(const Partition *partition, const TfLiteIntArray *nodes, Error *error) {
    const Delegate *delegate = partition->delegate;
    Build build = {.claim = delegate->claim, .view = *delegate->claim->view, .error = error};
    build.importer = importer_create(&build.view, budget_of(delegate->options.max_memory_mb), engine_supports,
                                     delegate->engine, error);
    if (!build.importer) return NULL;
    importer_trust_inputs(build.importer);
    build.imported = calloc((size_t)build.view.tensor_count, sizeof(bool));
    bool ok = build.imported || OUT_OF_MEMORY(error);
    for (int i = 0; ok && i < nodes->size; i++) ok = import_node(&build, nodes->data[i]);
    const Bindings *inputs = &partition->inputs, *outputs = &partition->outputs;
    Graph *graph = ok ? importer_finish(build.importer, inputs->tensors, inputs->count, outputs->tensors,
                                        outputs->count, error)
                      : NULL;
    free(build.imported);
    importer_destroy(build.importer);
    return graph;
}

// The graph's inputs are fewer than the host's list, which includes the constants.
static bool bind_inputs(Partition *partition, const Graph *graph) {
    partition->input_shapes = ARENA_NEW(&partition->arena, Shape, graph->input_count);
    Bindings *inputs = &partition->inputs;
    if (!partition->input_shapes || !allocate_bindings(&partition->arena, inputs, graph->input_count))
        return false;
    for (; inputs->count < graph->input_count; inputs->count++)
        inputs->tensors[inputs->count] = graph->inputs[inputs->count]->source;
    return true;
}

static bool build_partition(Partition *partition, const TfLiteIntArray *nodes, const TfLiteIntArray *inputs,
                            const TfLiteIntArray *outputs, Error *error) {
    const Delegate *delegate = partition->delegate;
    if (!list_tensors(partition, inputs, NULL, &partition->inputs) ||
        !list_tensors(partition, outputs, delegate->claim->host_reads, &partition->outputs))
        return OUT_OF_MEMORY(error);
    Graph *graph = import_graph(partition, nodes, error);
    if (!graph) return false;
    partition->program = program_create(delegate->engine, graph, error);
    if (!partition->program) return false;
    if (!bind_inputs(partition, program_graph(partition->program))) return OUT_OF_MEMORY(error);
    partition->execution = execution_create(partition->program, error);
    return partition->execution != NULL;
}

Partition *partition_create(Delegate *delegate, Host host, const TfLiteIntArray *nodes,
                            const TfLiteIntArray *inputs, const TfLiteIntArray *outputs) {
    Error error = {.text = "out of memory"};
    Partition *partition = calloc(1, sizeof *partition);
    if (partition) {
        partition->delegate = delegate;
        delegate_retain(delegate);
        if (build_partition(partition, nodes, inputs, outputs, &error)) return partition;
    }
    host_report(&host, &error);
    partition_destroy(partition);
    return NULL;
}

void partition_destroy(Partition *partition) {
    if (!partition) return;
    execution_destroy(partition->execution);
    program_destroy(partition->program);
    arena_free(&partition->arena);
    delegate_release(partition->delegate);
    free(partition);
}

static bool plan(Partition *partition, const Host *host, Error *error) {
    const Bindings *inputs = &partition->inputs;
    for (int i = 0; i < inputs->count; i++) {
        HostBuffer buffer = {0};
        host->calls->buffer(host->context, inputs->tensors[i], &buffer);
        if (buffer.shape.rank > MAX_RANK)
            return FAIL(error, "tensor %d has rank %d, above %d", inputs->tensors[i], buffer.shape.rank,
                        MAX_RANK);
        partition->input_shapes[i] = buffer.shape;
        inputs->data[i] = buffer.data;
    }
    const int threads = host->calls->threads(host->context);
    return execution_plan(partition->execution, partition->input_shapes, inputs->data, threads, error);
}

// Whether a shape depends on values that the host will have only when it runs.
static bool must_wait_for_values(const Partition *partition, const Host *host) {
    for (int i = 0; i < partition->inputs.count; i++) {
        if (!program_needs_values(partition->program, i)) continue;
        HostBuffer buffer;
        host->calls->buffer(host->context, partition->inputs.tensors[i], &buffer);
        if (buffer.allocation != ALLOCATION_SET_IN_PREPARE || !buffer.data) return true;
    }
    return false;
}

// A model stores each open dimension as 1, and programs often allocate for that before they resize.
static bool may_be_placeholder(const Partition *partition, const Host *host) {
    for (int i = 0; i < partition->inputs.count; i++) {
        HostTensor tensor;
        host->calls->tensor(host->context, partition->inputs.tensors[i], &tensor);
        const Shape *shape = &partition->input_shapes[i];
        for (int axis = 0; axis < shape->rank; axis++)
            if (tensor.open_axes >> axis & 1 && shape->dim[axis] <= 1) return true;
    }
    return false;
}

// Leaves the planning to the run. The host then prepares the nodes after ours during the run too.
static bool postpone(const Partition *partition, const Host *host) {
    for (int i = 0; i < partition->outputs.count; i++)
        host->calls->make_dynamic(host->context, partition->outputs.tensors[i]);
    return true;
}

// Values that are known already, such as a SHAPE's, are handed over now, as the host's own kernels do. Then
// the shapes that follow from them are known before the first run too, and the user's outputs stay where they
// are.
static bool prepare_output(const Host *host, int index, const Tensor *planned, Error *error) {
    const HostCalls *calls = host->calls;
    HostBuffer buffer;
    calls->buffer(host->context, index, &buffer);
    const bool was_known = buffer.allocation == ALLOCATION_SET_IN_PREPARE;
    const bool known = planned->constant && calls->make_set_in_prepare &&
                       (was_known || buffer.allocation == ALLOCATION_ARENA);
    if (known) calls->make_set_in_prepare(host->context, index);
    if (was_known && !known) calls->make_dynamic(host->context, index);
    if (!host_resize(host, index, &planned->shape, error)) return false;
    if (!known || !tensor_count(planned)) return true;
    calls->buffer(host->context, index, &buffer);
    if (!buffer.data) return OUT_OF_MEMORY(error);
    memcpy(buffer.data, planned->data, tensor_bytes(planned));
    return true;
}

static bool prepare(Partition *partition, const Host *host, Error *error) {
    if (must_wait_for_values(partition, host)) return postpone(partition, host);
    // The host checks many shapes only when it runs, so placeholders that do not fit are no error yet.
    if (!plan(partition, host, error))
        return may_be_placeholder(partition, host) && postpone(partition, host);
    const Bindings *outputs = &partition->outputs;
    const Graph *graph = execution_graph(partition->execution);
    for (int i = 0; i < outputs->count; i++)
        if (!prepare_output(host, outputs->tensors[i], graph->outputs[i], error)) return false;
    return true;
}

// Only a dynamic tensor can be given memory during a run.
static bool bind_output(const Host *host, int index, const Tensor *planned, void **data, Error *error) {
    HostBuffer buffer;
    host->calls->buffer(host->context, index, &buffer);
    if (!shape_equal(&buffer.shape, &planned->shape) || (!buffer.data && tensor_count(planned))) {
        host->calls->make_dynamic(host->context, index);
        if (!host_resize(host, index, &planned->shape, error)) return false;
        host->calls->buffer(host->context, index, &buffer);
        if (!buffer.data && tensor_count(planned)) return OUT_OF_MEMORY(error);
    }
    *data = buffer.data;
    return true;
}

// Planning again is nearly free, and it notices what changes without a prepare: values and the thread count.
static bool invoke(Partition *partition, const Host *host, Error *error) {
    if (!plan(partition, host, error)) return false;
    const Bindings *outputs = &partition->outputs;
    const Graph *graph = execution_graph(partition->execution);
    for (int i = 0; i < outputs->count; i++)
        if (!bind_output(host, outputs->tensors[i], graph->outputs[i], &outputs->data[i], error))
            return false;
    return execution_run(partition->execution, partition->inputs.data, outputs->data, error);
}

static Status attempt(bool (*action)(Partition *, const Host *, Error *), Partition *partition,
                      const Host *host) {
    if (!partition) return STATUS_ERROR;
    Error error;
    if (action(partition, host, &error)) return STATUS_OK;
    host_report(host, &error);
    return STATUS_ERROR;
}

Status partition_prepare(Partition *partition, Host host) {
    return attempt(prepare, partition, &host);
}

Status partition_invoke(Partition *partition, Host host) {
    return attempt(invoke, partition, &host);
}
