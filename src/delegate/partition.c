#include "delegate/partition.h"

#include "delegate/extract.h"

#include <stdlib.h>
#include <string.h>

// The host's tensors move, so they are known by the `source` of the graph's, and read afresh for each run.
struct Partition {
    Delegate *delegate;
    Module *module;
    Graph *graph;
    Program *program; // made at the first prepare, which never comes if the subgraph is inlined
    Execution *execution;
    Calling calling;
    bool has_dynamic_outputs;
};

Partition *partition_create(Delegate *delegate, Host host, const TfLiteIntArray *nodes,
                            const TfLiteIntArray *inputs, const TfLiteIntArray *outputs) {
    const Claim *claim = current_claim();
    Error error;
    Graph *graph = extract_partition(claim, nodes, inputs, outputs, &error);
    Partition *partition = graph ? malloc(sizeof *partition) : NULL;
    if (!partition) {
        if (graph) error_out_of_memory(&error);
        graph_destroy(graph);
        host_report(&host, &error);
        return NULL;
    }
    *partition = (Partition){delegate, claim->module, .graph = graph};
    delegate_retain(delegate);
    module_retain(claim->module);
    // A handle has no bytes. If it stayed dynamic, the host would size nothing after it before the run.
    for (int i = 0; i < outputs->size; i++)
        if (claim->rules.facts[outputs->data[i]].handle)
            host.calls->make_set_in_prepare(host.context, outputs->data[i]);
    return partition;
}

void partition_destroy(Partition *partition) {
    if (!partition) return;
    execution_destroy(partition->execution);
    program_destroy(partition->program);
    graph_destroy(partition->graph);
    module_release(&partition->delegate->modules, partition->module, false);
    delegate_release(partition->delegate);
    free(partition);
}

static uint32_t open_axes(const Host *host, const Tensor *input) {
    HostTensor tensor;
    host->calls->tensor(host->context, input->source, &tensor);
    return tensor.open_axes;
}

// If a branch's outputs are static, the host's IF points them at the memory of its own outputs. It does not
// undo that if a branch turns dynamic later. So a branch that could ever turn dynamic is so from the start.
static bool could_turn_dynamic(const Graph *graph, const Host *host) {
    for (int i = 0; i < graph->input_count; i++)
        if (open_axes(host, graph->inputs[i])) return true;
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->input_count; i++)
            if (node_shaped_by(node, i) && !node->inputs[i]->constant) return true;
    return !host->calls->clear_data;
}

static bool start(Partition *partition, const Host *host, Error *error) {
    if (partition->execution) return true;
    Graph *graph = partition->graph;
    if (!partition->program) {
        partition->calling = module_calling(partition->module, host->context);
        partition->has_dynamic_outputs = partition->calling == BRANCH && could_turn_dynamic(graph, host);
        for (int i = 0; i < graph->output_count; i++)
            graph->outputs[i]->has_unseen_reader |= partition->calling != ENTRY;
        partition->program = program_create(partition->delegate->engine, graph, error);
    }
    if (partition->program)
        partition->execution = execution_create(partition->program, partition->module->variables, error);
    return partition->execution;
}

// Before a run, only the values that the host has set in its own prepare are there.
static bool gather_inputs(const Partition *partition, const Host *host, bool is_running, Error *error) {
    const Graph *graph = partition->graph;
    for (int i = 0; i < graph->input_count; i++) {
        const int index = graph->inputs[i]->source;
        HostBuffer buffer;
        host->calls->buffer(host->context, index, &buffer);
        if (buffer.shape.rank > MAX_RANK)
            return FAIL(error, "tensor %d has rank %d, above %d", index, buffer.shape.rank, MAX_RANK);
        if (is_running && !buffer.data && buffer.bytes) return FAIL(error, "tensor %d has no memory", index);
        const bool has_values = is_running || buffer.allocation == ALLOCATION_SET_IN_PREPARE;
        Value *input = execution_input(partition->execution, i);
        input->data = has_values ? buffer.data : NULL;
        // Copying would wait for the narrow stores that have just written the shape.
        if (!shape_equal(&input->shape, &buffer.shape)) input->shape = buffer.shape;
    }
    return true;
}

// A model stores each open dimension as 1, and programs often allocate for that before they resize.
static bool may_be_placeholder(const Partition *partition, const Host *host) {
    for (int i = 0; i < partition->graph->input_count; i++) {
        const uint32_t open = open_axes(host, partition->graph->inputs[i]);
        const Shape *shape = &execution_input(partition->execution, i)->shape;
        for (int axis = 0; axis < shape->rank; axis++)
            if (open >> axis & 1 && shape->dim[axis] <= 1) return true;
    }
    return false;
}

// Values that are known already, such as a SHAPE's, are handed over now, as the host's own kernels do. Then
// the shapes that follow from them are known before the first run too, and the user's outputs stay where they
// are.
static bool prepare_output(const Partition *partition, const Host *host, const Tensor *output,
                           const Value *planned, Error *error) {
    const HostCalls *calls = host->calls;
    const int index = output->source;
    HostBuffer buffer;
    calls->buffer(host->context, index, &buffer);
    const bool was_known = buffer.allocation == ALLOCATION_SET_IN_PREPARE;
    const bool known = planned->data && calls->make_set_in_prepare && partition->calling != BRANCH &&
                       (was_known || buffer.allocation == ALLOCATION_ARENA);
    if (known) calls->make_set_in_prepare(host->context, index);
    if (was_known && !known) calls->make_dynamic(host->context, index);
    if (!host_resize(host, index, &planned->shape, error)) return false;
    // What IF has lent may be gone. If it still counts on a static output, it lends anew before the run.
    if (partition->calling == BRANCH && buffer.allocation == ALLOCATION_CUSTOM)
        calls->clear_data(host->context, index);
    const size_t bytes = (size_t)shape_count(&planned->shape) * type_size(output->type);
    if (!known || !bytes) return true;
    calls->buffer(host->context, index, &buffer);
    if (!buffer.data) return OUT_OF_MEMORY(error);
    memcpy(buffer.data, planned->data, bytes);
    return true;
}

// A dynamic output is sized by the run. The host then prepares the nodes after ours during the run too.
static bool prepare(Partition *partition, const Host *host, Error *error) {
    if (!start(partition, host, error) || !gather_inputs(partition, host, false, error)) return false;
    const bool is_planned = execution_plan(partition->execution, host->calls->threads(host->context), error);
    // The host checks many shapes only when it runs. So those that do not fit are no error yet if they are
    // placeholders, or if this code may never run.
    if (!is_planned && partition->calling == ENTRY && !may_be_placeholder(partition, host)) return false;
    for (int i = 0; i < partition->graph->output_count; i++) {
        const Tensor *output = partition->graph->outputs[i];
        const Value *planned = is_planned && !partition->has_dynamic_outputs
                                   ? execution_forecast(partition->execution, i)
                                   : NULL;
        if (!planned) host->calls->make_dynamic(host->context, output->source);
        if (planned && !prepare_output(partition, host, output, planned, error)) return false;
    }
    return true;
}

typedef struct {
    const Host *host;
    const Graph *graph;
} Invocation;

// Only a dynamic tensor can be given memory during a run.
static void *output_address(void *context, int output, const Tensor *planned, Error *error) {
    const Invocation *invocation = context;
    const Host *host = invocation->host;
    const int index = invocation->graph->outputs[output]->source;
    HostBuffer buffer;
    host->calls->buffer(host->context, index, &buffer);
    if (!shape_equal(&buffer.shape, &planned->shape) || (!buffer.data && tensor_count(planned))) {
        host->calls->make_dynamic(host->context, index);
        if (!host_resize(host, index, &planned->shape, error)) return NULL;
        host->calls->buffer(host->context, index, &buffer);
    }
    if (buffer.data) return buffer.data;
    if (tensor_count(planned)) error_out_of_memory(error);
    return tensor_count(planned) ? NULL : context; // an empty tensor needs an address too
}

static bool invoke(Partition *partition, const Host *host, Error *error) {
    Invocation invocation = {host, partition->graph};
    return start(partition, host, error) && gather_inputs(partition, host, true, error) &&
           execution_run(partition->execution, host->calls->threads(host->context), output_address,
                         &invocation, error);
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
