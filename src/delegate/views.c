#include "delegate/views.h"

#include "base/maths.h"

#include <stdlib.h>
#include <string.h>

// The host numbers "no type" 0 and float16 10, where the file format has float16 as 1. So the two agree from
// int32 to int8, and the host's numbers for float32 and for the types after float16 are one higher.
static int file_type_code(int type) {
    enum { HOST_FLOAT32 = 1, HOST_FLOAT16 = 10, FILE_FLOAT16 = 1 };
    if (type == HOST_FLOAT16) return FILE_FLOAT16;
    return type <= HOST_FLOAT32 || type > HOST_FLOAT16 ? type - 1 : type;
}

static bool view_quantisation(TfLiteQuantization quantization, TensorView *view, Error *error) {
    if (quantization.type == QUANTIZATION_NONE) return true;
    const TfLiteBlockwiseQuantization *blocks = quantization.parameters;
    if (quantization.type == QUANTIZATION_BLOCKWISE && blocks && blocks->block_size > 0) {
        view->block_size = blocks->block_size;
        view->block_scales = blocks->scales;
        view->block_zero_points = blocks->zero_points;
        return true;
    }
    if (quantization.type != QUANTIZATION_AFFINE)
        return FAIL(error, "the quantisation of tensor '%s' is not supported", view->name);
    const TfLiteAffineQuantization *affine = quantization.parameters;
    if (!affine || !affine->scales || !affine->zero_points)
        return FAIL(error, "tensor '%s' lacks scales or zero points", view->name);
    view->scales = affine->scales->data;
    view->scale_count = affine->scales->size;
    view->zero_points = affine->zero_points->data;
    view->zero_point_count = affine->zero_points->size;
    view->zero_point_width = sizeof(int32_t);
    view->quantised_axis = affine->axis;
    return true;
}

static IndexList index_list(const TfLiteIntArray *array) {
    return (IndexList){array ? array->data : NULL, array ? array->size : 0, sizeof(int32_t)};
}

static bool view_sparsity(const TfLiteSparsity *sparsity, TensorView *view, Error *error) {
    if (!sparsity) return true;
    if (sparsity->level_count < 1 || sparsity->level_count > MAX_SPARSE_LEVELS)
        return FAIL(error, "tensor '%s' has %d sparse dimensions", view->name, sparsity->level_count);
    SparsityView *out = &view->sparsity;
    out->levels = sparsity->level_count;
    out->traversal_order = index_list(sparsity->traversal_order);
    out->block_map = index_list(sparsity->block_map);
    for (int i = 0; i < out->levels; i++) {
        const TfLiteDimensionMetadata *level = &sparsity->levels[i];
        out->level[i].compressed = level->compressed;
        out->level[i].dense_size = level->dense_size;
        if (!level->compressed) continue;
        out->level[i].segments = index_list(level->segments);
        out->level[i].indices = index_list(level->indices);
    }
    return true;
}

static bool view_tensor(const SubgraphView *subgraph, int index, TensorView *view, Error *error) {
    if (index < 0 || index >= subgraph->tensor_count) return FAIL(error, "there is no tensor %d", index);
    const Host *host = &((const HostSubgraph *)subgraph->context)->host;
    HostTensor tensor;
    HostBuffer buffer;
    host->calls->tensor(host->context, index, &tensor);
    host->calls->buffer(host->context, index, &buffer);
    const bool is_constant = buffer.allocation == ALLOCATION_CONSTANT;
    *view = (TensorView){
        .name = tensor.name ? tensor.name : "",
        .type = type_of_code(file_type_code(tensor.type)),
        .type_code = file_type_code(tensor.type),
        .data = is_constant ? buffer.data : NULL,
        .bytes = buffer.bytes,
        .is_constant = is_constant,
        .is_variable = tensor.is_variable,
    };
    if (buffer.shape.rank > MAX_RANK)
        return FAIL(error, "tensor '%s' has rank %d, above %d", view->name, buffer.shape.rank, MAX_RANK);
    const bool is_bytes =
        buffer.allocation <= ALLOCATION_CUSTOM || buffer.allocation == ALLOCATION_BOUND_LATE;
    if (!is_bytes || (is_constant && buffer.bytes && !buffer.data))
        return FAIL(error, "tensor '%s' is not in ordinary memory", view->name);
    view->shape.rank = buffer.shape.rank;
    memcpy(view->shape.dim, buffer.shape.dim, sizeof(int32_t) * (size_t)buffer.shape.rank);
    return view_quantisation(tensor.quantization, view, error) && view_sparsity(tensor.sparsity, view, error);
}

static bool view_node(const SubgraphView *subgraph, int index, NodeView *node, Error *error) {
    const Host *host = &((const HostSubgraph *)subgraph->context)->host;
    return host->calls->node(host->context, index, node) ||
           FAIL(error, "the interpreter has no node %d", index);
}

static const SubgraphView *view_subgraph(const SubgraphView *view, int index, Error *error);
static const SubgraphView *view_nodes(const SubgraphView *view, int index, Error *error);

static void start_view(HostSubgraph *subgraph, HostModel *model, Host host) {
    subgraph->model = model;
    subgraph->host = host;
    subgraph->view = (SubgraphView){.context = subgraph,
                                    .tensor_count = host.calls->tensor_count(host.context),
                                    .open_subgraph = view_subgraph,
                                    .open_nodes = view_nodes,
                                    .node = view_node,
                                    .tensor = view_tensor};
}

HostModel *host_model_open(Host host, Error *error) {
    HostModel *model = calloc(1, sizeof *model);
    if (model)
        start_view(&model->offered, model, host);
    else
        error_out_of_memory(error);
    return model;
}

void host_model_close(HostModel *model) {
    if (!model) return;
    const Host *host = &model->offered.host;
    for (const HostSubgraph *subgraph = model->opened; subgraph; subgraph = subgraph->next)
        host->calls->release(host->context, subgraph->index);
    file_close(&model->file);
    arena_free(&model->arena);
    free(model);
}

// A delegate's partitions come after the model's own nodes, which stay where they are.
static bool count_nodes(const Host *host, int *count) {
    const TfLiteIntArray *plan;
    if (!host->calls->plan(host->context, &plan)) return false;
    int last = -1;
    for (int i = 0; i < plan->size; i++) last = MAX(last, plan->data[i]);
    NodeView node;
    for (*count = 0; *count <= last; ++*count) {
        if (!host->calls->node(host->context, *count, &node)) return false;
        if (node.builtin_code == BUILTIN_DELEGATE) break;
    }
    return true;
}

// The classic interface does not list a subgraph's inputs and outputs, but the model's file does.
static bool find_ports(HostModel *model, HostSubgraph *subgraph, Error *error) {
    const Host *host = &subgraph->host;
    SubgraphView *view = &subgraph->view;
    if (host->calls->ports) return host->calls->ports(host->context, &view->ports);
    if (!model->has_file) {
        size_t size = 0;
        const void *bytes = host->calls->model_bytes(host->context, &size);
        model->has_file = bytes && file_borrow(&model->file, bytes, size, error);
    }
    const FileSubgraph *stored =
        model->has_file ? file_subgraph(&model->file, (uint32_t)subgraph->index, error) : NULL;
    if (!stored) return false;
    view->ports = stored->view.ports;
    return stored->view.node_count == view->node_count && stored->view.tensor_count <= view->tensor_count;
}

// NULL if the model has no such subgraph, or the host cannot show as much of it as is needed.
static const SubgraphView *acquire(const SubgraphView *caller, int index, bool needs_ports, Error *error) {
    HostModel *model = ((const HostSubgraph *)caller->context)->model;
    HostSubgraph *subgraph = model->opened;
    while (subgraph && subgraph->index != index) subgraph = subgraph->next;
    Host host = model->offered.host;
    if (!subgraph && !(subgraph = ARENA_NEW(&model->arena, HostSubgraph, 1))) {
        error_out_of_memory(error);
        return NULL;
    }
    if (!subgraph->model && host.calls->acquire(host.context, index, &host.context)) {
        *subgraph = (HostSubgraph){.index = index, .next = model->opened};
        model->opened = subgraph;
        start_view(subgraph, model, host);
        subgraph->has_nodes = count_nodes(&host, &subgraph->view.node_count);
        subgraph->is_whole = subgraph->has_nodes && find_ports(model, subgraph, NULL);
    }
    if (needs_ports ? subgraph->is_whole : subgraph->has_nodes) return &subgraph->view;
    error_set(error, "the interpreter does not show subgraph %d", index);
    return NULL;
}

static const SubgraphView *view_subgraph(const SubgraphView *view, int index, Error *error) {
    return acquire(view, index, true, error);
}

static const SubgraphView *view_nodes(const SubgraphView *view, int index, Error *error) {
    return acquire(view, index, false, error);
}
