#include "delegate/host.h"

#include "base/maths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// By the host's numbers, which are not the file format's.
static const Type TYPES[] = {
    [1] = TYPE_F32, [2] = TYPE_I32, [3] = TYPE_U8,   [4] = TYPE_I64, [6] = TYPE_BOOL,
    [7] = TYPE_I16, [9] = TYPE_I8,  [10] = TYPE_F16, [18] = TYPE_I4,
};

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
    const Host *host = subgraph->context;
    HostTensor tensor;
    HostBuffer buffer;
    host->calls->tensor(host->context, index, &tensor);
    host->calls->buffer(host->context, index, &buffer);
    const bool is_constant = buffer.allocation == ALLOCATION_CONSTANT;
    *view = (TensorView){
        .name = tensor.name ? tensor.name : "",
        .type = tensor.type >= 0 && tensor.type < COUNT_OF(TYPES) ? TYPES[tensor.type] : TYPE_NONE,
        .data = is_constant ? buffer.data : NULL,
        .bytes = buffer.bytes,
        .is_constant = is_constant,
        .is_variable = tensor.is_variable,
    };
    if (buffer.shape.rank > MAX_RANK)
        return FAIL(error, "tensor '%s' has rank %d, above %d", view->name, buffer.shape.rank, MAX_RANK);
    if (buffer.allocation > ALLOCATION_CUSTOM || (is_constant && buffer.bytes && !buffer.data))
        return FAIL(error, "tensor '%s' is not in ordinary memory", view->name);
    view->shape.rank = buffer.shape.rank;
    memcpy(view->shape.dim, buffer.shape.dim, sizeof(int32_t) * (size_t)buffer.shape.rank);
    return view_quantisation(tensor.quantization, view, error) && view_sparsity(tensor.sparsity, view, error);
}

static bool view_node(const SubgraphView *subgraph, int index, NodeView *node, Error *error) {
    const Host *host = subgraph->context;
    return host->calls->node(host->context, index, node) ||
           FAIL(error, "the interpreter has no node %d", index);
}

SubgraphView host_view(Host *host) {
    return (SubgraphView){.context = host,
                          .tensor_count = host->calls->tensor_count(host->context),
                          .node = view_node,
                          .tensor = view_tensor};
}

bool host_resize(const Host *host, int tensor, const Shape *shape, Error *error) {
    const size_t bytes = sizeof(int32_t) * (size_t)shape->rank;
    TfLiteIntArray *dims = malloc(sizeof *dims + bytes);
    if (!dims) return OUT_OF_MEMORY(error);
    dims->size = shape->rank;
    memcpy(dims->data, shape->dim, bytes);
    return host->calls->resize(host->context, tensor, dims) ||
           FAIL(error, "tensor %d cannot be resized to %s", tensor, shape_text(shape).text);
}

// Python joins the reports with nothing between them, hence the newline.
void host_report(const Host *host, const Error *error) {
    char line[sizeof error->text + sizeof "ablegate: \n"];
    snprintf(line, sizeof line, "ablegate: %s\n", error->text);
    host->calls->report(host->context, line);
}
