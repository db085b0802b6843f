#include "delegate/adapters.h"
#include "delegate/partition.h"
#include "delegate/segments.h"
#include "tflite/file.h"

#include <stdlib.h>

static const HostCalls CALLS;

static TfLiteTensor *tensor_at(void *context, int index) {
    return &((TfLiteContext *)context)->tensors[index];
}

static bool get_plan(void *context, const TfLiteIntArray **nodes) {
    return ((TfLiteContext *)context)->get_execution_plan(context, nodes) == STATUS_OK;
}

static bool get_node(void *context, int index, NodeView *view) {
    TfLiteNode *node;
    TfLiteRegistration *registration;
    if (((TfLiteContext *)context)->get_node(context, index, &node, &registration) != STATUS_OK) return false;
    const bool is_custom = registration->builtin_code == BUILTIN_CUSTOM;
    *view = (NodeView){
        .builtin_code = registration->builtin_code,
        .version = registration->version,
        .custom_name = is_custom ? registration->custom_name : NULL,
        .inputs = node->inputs->data,
        .input_count = node->inputs->size,
        .outputs = node->outputs->data,
        .output_count = node->outputs->size,
        .intermediates = node->intermediates ? node->intermediates->data : NULL,
        .intermediate_count = node->intermediates ? node->intermediates->size : 0,
        .options = node->builtin_data,
        .custom_options = is_custom ? node->custom_data : NULL,
        .custom_options_size = is_custom ? (size_t)node->custom_data_size : 0,
    };
    return true;
}

// The context does not list them, but they are the outputs of a partition made of every node.
static bool mark_outputs(void *context, bool *is_output) {
    const TfLiteIntArray *plan;
    TfLiteDelegateParams *partitions;
    int count;
    if (!get_plan(context, &plan) ||
        ((TfLiteContext *)context)->preview_partitions(context, plan, &partitions, &count) != STATUS_OK)
        return false;
    for (int p = 0; p < count; p++)
        for (int i = 0; i < partitions[p].outputs->size; i++)
            is_output[partitions[p].outputs->data[i]] = true;
    return true;
}

static void keep_silent(TfLiteContext *context, const char *format, ...) {
    (void)context, (void)format;
}

// Asking is the only way to learn how many subgraphs there are, and the host would report the refusal.
static bool acquire(void *opaque, int subgraph, void **acquired) {
    TfLiteContext *context = opaque, *other = NULL;
    if (!is_code((uintptr_t)context->acquire_subgraph) || !is_code((uintptr_t)context->release_subgraph))
        return false;
    void (*const report_error)(TfLiteContext *, const char *, ...) = context->report_error;
    context->report_error = keep_silent;
    const bool exists = context->acquire_subgraph(context, subgraph, &other) == STATUS_OK;
    context->report_error = report_error;
    if (exists) *acquired = other;
    return exists;
}

static void release(void *context, int subgraph) {
    ((TfLiteContext *)context)->release_subgraph(context, subgraph);
}

static const void *file_of_constants(const TfLiteContext *context, size_t *size) {
    const HostAllocation *tried = NULL;
    for (size_t i = 0; i < context->tensor_count; i++) {
        const HostAllocation *file = context->tensors[i].allocation;
        if (context->tensors[i].allocation_type != ALLOCATION_CONSTANT || !file || file == tried) continue;
        tried = file;
        if (!is_loaded((uintptr_t)file->methods) || !is_code((uintptr_t)file->methods->base) ||
            !is_code((uintptr_t)file->methods->bytes))
            continue;
        *size = file->methods->bytes(file);
        if (file_identify(file->methods->base(file), *size, NULL)) return file->methods->base(file);
    }
    return NULL;
}

static const void *model_bytes(void *context, size_t *size) {
    const void *bytes = NULL;
    void *other = NULL;
    for (int subgraph = 0; !bytes && acquire(context, subgraph, &other); subgraph++) {
        bytes = file_of_constants(other, size);
        release(context, subgraph);
    }
    return bytes;
}

static void *kernel_init(TfLiteContext *context, const char *parameters, size_t length) {
    (void)length;
    const TfLiteDelegateParams *partition = (const void *)parameters;
    return partition_create(partition->delegate->data, (Host){&CALLS, context}, partition->nodes,
                            partition->inputs, partition->outputs);
}

static void kernel_free(TfLiteContext *context, void *partition) {
    (void)context;
    partition_destroy(partition);
}

static Status kernel_prepare(TfLiteContext *context, TfLiteNode *node) {
    return partition_prepare(node->user_data, (Host){&CALLS, context});
}

static Status kernel_invoke(TfLiteContext *context, TfLiteNode *node) {
    return partition_invoke(node->user_data, (Host){&CALLS, context});
}

static bool replace(void *context, const TfLiteIntArray *nodes, Delegate *delegate) {
    const TfLiteRegistration kernel = {.init = kernel_init,
                                       .free = kernel_free,
                                       .prepare = kernel_prepare,
                                       .invoke = kernel_invoke,
                                       .builtin_code = BUILTIN_DELEGATE,
                                       .custom_name = DELEGATE_NAME,
                                       .version = 1};
    return ((TfLiteContext *)context)->replace_nodes(context, kernel, nodes, delegate->handle) == STATUS_OK;
}

static void keep_order(void *context) {
    const TfLiteIntArray *plan;
    if (!get_plan(context, &plan)) return;
    for (int i = 0; i < plan->size; i++) {
        TfLiteNode *node;
        TfLiteRegistration *kernel;
        if (((TfLiteContext *)context)->get_node(context, plan->data[i], &node, &kernel) == STATUS_OK &&
            node->delegate)
            node->might_have_side_effect = true;
    }
}

static int count_tensors(void *context) {
    return (int)((TfLiteContext *)context)->tensor_count;
}

static void get_tensor(void *context, int index, HostTensor *out) {
    const TfLiteTensor *tensor = tensor_at(context, index);
    *out = (HostTensor){.name = tensor->name,
                        .type = tensor->type,
                        .is_variable = tensor->is_variable,
                        .quantization = tensor->quantization,
                        .sparsity = tensor->sparsity};
    const TfLiteIntArray *declared = tensor->dims_signature;
    for (int d = 0; declared && d < declared->size && d < MAX_RANK; d++)
        if (declared->data[d] < 0) out->open_axes |= 1U << d;
}

static void get_buffer(void *context, int index, HostBuffer *buffer) {
    const TfLiteTensor *tensor = tensor_at(context, index);
    buffer->data = tensor->data;
    buffer->bytes = tensor->bytes;
    buffer->allocation = tensor->allocation_type;
    buffer->shape.rank = tensor->dims ? tensor->dims->size : 0;
    for (int d = 0; d < buffer->shape.rank && d < MAX_RANK; d++) buffer->shape.dim[d] = tensor->dims->data[d];
}

static bool resize(void *context, int index, TfLiteIntArray *dims) {
    return ((TfLiteContext *)context)->resize_tensor(context, tensor_at(context, index), dims) == STATUS_OK;
}

// A tensor of these two kinds owns its memory, which the next resize allocates.
static void move_to_heap(TfLiteTensor *tensor, int allocation) {
    if (tensor->allocation_type != ALLOCATION_DYNAMIC && tensor->allocation_type != ALLOCATION_SET_IN_PREPARE)
        tensor->data = NULL;
    tensor->allocation_type = allocation;
}

static void make_dynamic(void *context, int index) {
    move_to_heap(tensor_at(context, index), ALLOCATION_DYNAMIC);
}

static void make_set_in_prepare(void *context, int index) {
    move_to_heap(tensor_at(context, index), ALLOCATION_SET_IN_PREPARE);
}

static void clear_data(void *context, int index) {
    tensor_at(context, index)->data = NULL;
}

static int get_threads(void *context) {
    return ((TfLiteContext *)context)->recommended_threads;
}

static void report(void *context, const char *message) {
    ((TfLiteContext *)context)->report_error(context, "%s", message);
}

static const HostCalls CALLS = {
    .plan = get_plan,
    .node = get_node,
    .mark_outputs = mark_outputs,
    .replace = replace,
    .acquire = acquire,
    .release = release,
    .model_bytes = model_bytes,
    .keep_order = keep_order,
    .tensor_count = count_tensors,
    .tensor = get_tensor,
    .buffer = get_buffer,
    .resize = resize,
    .make_dynamic = make_dynamic,
    .make_set_in_prepare = make_set_in_prepare,
    .clear_data = clear_data,
    .threads = get_threads,
    .report = report,
};

static Status apply(TfLiteContext *context, TfLiteDelegate *handle) {
    return delegate_apply(handle->data, (Host){&CALLS, context});
}

static TfLiteDelegate *new_handle(Delegate *delegate) {
    TfLiteDelegate *handle = malloc(sizeof *handle);
    if (handle)
        *handle =
            (TfLiteDelegate){.data = delegate, .prepare = apply, .flags = DELEGATE_ALLOWS_DYNAMIC_TENSORS};
    return handle;
}

static void free_handle(TfLiteDelegate *handle) {
    free(handle);
}

TfLiteDelegate *classic_create(const Options *options, Error *error) {
    return delegate_create(options, new_handle, free_handle, error);
}

Delegate *classic_delegate(const TfLiteDelegate *handle) {
    return handle->prepare == apply ? handle->data : NULL;
}
