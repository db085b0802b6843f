// The stable interface does not show sparsity, a node's intermediate tensors or the interpreter's thread
// count. The importer declines the nodes that need the first two, and threads come from the options alone.
#include "delegate/adapters.h"
#include "delegate/opaque_api.h"
#include "delegate/partition.h"

#include "base/maths.h"

static const HostCalls CALLS;

static bool get_plan(void *context, const TfLiteIntArray **nodes) {
    return tflite.ContextGetExecutionPlan(context, nodes) == STATUS_OK;
}

static bool get_node(void *context, int index, NodeView *view) {
    OpaqueNode *node;
    Operator *op;
    if (tflite.ContextGetNodeAndRegistration(context, index, &node, &op) != STATUS_OK) return false;
    *view = (NodeView){.builtin_code = tflite.OperatorGetBuiltInCode(op),
                       .version = tflite.OperatorGetVersion(op),
                       .options = tflite.NodeGetBuiltinData(node)};
    if (view->builtin_code == BUILTIN_CUSTOM) {
        int size;
        if (tflite.NodeGetCustomInitialData(node, &view->custom_options, &size) != STATUS_OK) return false;
        view->custom_options_size = (size_t)size;
        view->custom_name = tflite.OperatorGetCustomName(op);
    }
    return tflite.NodeInputs(node, &view->inputs, &view->input_count) == STATUS_OK &&
           tflite.NodeOutputs(node, &view->outputs, &view->output_count) == STATUS_OK;
}

static bool mark_outputs(void *context, bool *is_output) {
    const int32_t *outputs;
    int count;
    if (tflite.ContextGetOutputs(context, &outputs, &count) != STATUS_OK) return false;
    for (int i = 0; i < count; i++)
        if (outputs[i] >= 0) is_output[outputs[i]] = true;
    return true;
}

static bool acquire(void *context, int subgraph, void **acquired) {
    return tflite.ContextAcquireSubgraphContext &&
           tflite.ContextAcquireSubgraphContext(context, subgraph, acquired) == STATUS_OK;
}

static void release(void *context, int subgraph) {
    tflite.ContextReleaseSubgraphContext(context, subgraph);
}

static bool get_ports(void *context, Ports *ports) {
    return tflite.ContextGetInputs(context, &ports->inputs, &ports->input_count) == STATUS_OK &&
           tflite.ContextGetOutputs(context, &ports->outputs, &ports->output_count) == STATUS_OK;
}

static void *kernel_init(void *context, const char *parameters, size_t length) {
    (void)length;
    const OpaqueDelegateParams *partition = (const void *)parameters;
    return partition_create(partition->data, (Host){&CALLS, context}, partition->nodes, partition->inputs,
                            partition->outputs);
}

static void kernel_free(void *context, void *partition) {
    (void)context;
    partition_destroy(partition);
}

static Status kernel_prepare(void *context, OpaqueNode *node) {
    return partition_prepare(tflite.NodeGetUserData(node), (Host){&CALLS, context});
}

static Status kernel_invoke(void *context, OpaqueNode *node) {
    return partition_invoke(tflite.NodeGetUserData(node), (Host){&CALLS, context});
}

// The host takes ownership of the operator.
static bool replace(void *context, const TfLiteIntArray *nodes, Delegate *delegate) {
    Operator *op = tflite.OperatorCreate(BUILTIN_DELEGATE, DELEGATE_NAME, 1, NULL);
    if (!op) return false;
    tflite.OperatorSetInit(op, kernel_init);
    tflite.OperatorSetFree(op, kernel_free);
    tflite.OperatorSetPrepare(op, kernel_prepare);
    tflite.OperatorSetInvoke(op, kernel_invoke);
    return tflite.ContextReplaceNodeSubsetsWithDelegateKernels(context, op, nodes, delegate->handle) ==
           STATUS_OK;
}

static int count_tensors(void *context) {
    return (int)tflite.ContextGetNumTensors(context);
}

static void get_tensor(void *context, int index, HostTensor *out) {
    const OpaqueTensor *tensor = tflite.ContextGetOpaqueTensor(context, index);
    *out = (HostTensor){.name = tflite.TensorName(tensor),
                        .type = tflite.TensorType(tensor),
                        .is_variable = tflite.TensorIsVariable(tensor),
                        .quantization = tflite.TensorGetQuantization(tensor)};
    int32_t rank = 0, declared = 0;
    tflite.TensorGetNumDimsSignature(tensor, &rank);
    for (int d = 0; d < rank && d < MAX_RANK; d++)
        if (tflite.TensorGetDimSignature(tensor, d, &declared) == STATUS_OK && declared < 0)
            out->open_axes |= 1U << d;
}

static void get_buffer(void *context, int index, HostBuffer *buffer) {
    const OpaqueTensor *tensor = tflite.ContextGetOpaqueTensor(context, index);
    const int rank = tflite.TensorNumDims(tensor); // -1 without a shape
    buffer->data = tflite.TensorData(tensor);
    buffer->bytes = tflite.TensorByteSize(tensor);
    buffer->allocation = tflite.TensorGetAllocationType(tensor);
    buffer->shape.rank = MAX(rank, 0);
    for (int d = 0; d < rank && d < MAX_RANK; d++) buffer->shape.dim[d] = tflite.TensorDim(tensor, d);
}

static bool resize(void *context, int index, TfLiteIntArray *dims) {
    return tflite.ContextResizeTensor(context, tflite.ContextGetOpaqueTensor(context, index), dims) ==
           STATUS_OK;
}

static void make_dynamic(void *context, int index) {
    tflite.TensorSetAllocationTypeToDynamic(tflite.ContextGetOpaqueTensor(context, index));
}

static int get_threads(void *context) {
    (void)context;
    return 0;
}

static void report(void *context, const char *message) {
    tflite.ContextReportError(context, "%s", message);
}

static const HostCalls CALLS = {
    .plan = get_plan,
    .node = get_node,
    .mark_outputs = mark_outputs,
    .replace = replace,
    .acquire = acquire,
    .release = release,
    .ports = get_ports,
    .tensor_count = count_tensors,
    .tensor = get_tensor,
    .buffer = get_buffer,
    .resize = resize,
    .make_dynamic = make_dynamic,
    .threads = get_threads,
    .report = report,
};

static Status apply(void *context, TfLiteDelegate *handle, void *delegate) {
    (void)handle;
    return delegate_apply(delegate, (Host){&CALLS, context});
}

static TfLiteDelegate *new_handle(Delegate *delegate) {
    return tflite.DelegateCreate(&(OpaqueDelegateBuilder){
        .data = delegate, .prepare = apply, .flags = DELEGATE_ALLOWS_DYNAMIC_TENSORS});
}

TfLiteDelegate *opaque_create(const Options *options, Error *error) {
    if (opaque_find_host()) return delegate_create(options, new_handle, tflite.DelegateDelete, error);
    error_set(error, "no library in this process exports the TfLiteOpaque functions");
    return NULL;
}

Delegate *opaque_delegate(const TfLiteDelegate *handle) {
    return tflite.DelegateGetData(handle);
}
