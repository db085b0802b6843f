#include "tflite/tensors.h"

#include "base/maths.h"
#include "graph/constant.h"
#include "graph/shape/common.h"

#include <float.h>
#include <string.h>

Type type_of_code(int code) {
    static const Type TYPES[] = {
        [0] = TYPE_F32,  [1] = TYPE_F16,  [2] = TYPE_I32, [3] = TYPE_U8,  [4] = TYPE_I64,
        [6] = TYPE_BOOL, [7] = TYPE_I16,  [8] = TYPE_C64, [9] = TYPE_I8,  [12] = TYPE_U64,
        [15] = TYPE_U32, [16] = TYPE_U16, [17] = TYPE_I4, [19] = TYPE_I2,
    };
    return code >= 0 && code < COUNT_OF(TYPES) ? TYPES[code] : TYPE_NONE;
}

static const char *foreign_type_name(int code) {
    static const char *const NAMES[] = {
        [5] = "string",    [10] = "float64", [11] = "complex128",    [13] = "resource",    [14] = "variant",
        [18] = "bfloat16", [20] = "uint4",   [21] = "float8_e4m3fn", [22] = "float8_e5m2",
    };
    return code >= 0 && code < COUNT_OF(NAMES) && NAMES[code] ? NAMES[code] : "unknown";
}

static int64_t zero_point_at(const TensorView *view, int index) {
    if (view->zero_point_count == 0) return 0;
    if (view->zero_point_count == 1) index = 0; // some hosts store only one when all channels share it
    const char *stored = (const char *)view->zero_points + (size_t)index * (size_t)view->zero_point_width;
    int32_t narrow;
    int64_t wide;
    if (view->zero_point_width == sizeof narrow) return memcpy(&narrow, stored, sizeof narrow), narrow;
    return memcpy(&wide, stored, sizeof wide), wide;
}

static bool holds(Type type, int64_t value) {
    if (type == TYPE_U8) return value >= 0 && value <= UINT8_MAX;
    const int64_t highest = type >= TYPE_I2 && type <= TYPE_I8 ? INT8_MAX : INT16_MAX;
    return value >= -highest - 1 && value <= highest;
}

bool import_quantisation(Arena *arena, const TensorView *view, Quantisation *quant, Error *error) {
    const int channels = view->scale_count;
    *quant = (Quantisation){0};
    if (channels <= 0) return true;
    if (view->zero_point_count > 1 && view->zero_point_count != channels)
        return FAIL(error, "it has %d scales but %d zero points", channels, view->zero_point_count);
    float *scales = arena_copy(arena, view->scales, (size_t)channels * sizeof *scales);
    int32_t *zero_points = ARENA_NEW(arena, int32_t, (size_t)channels);
    if (!scales || !zero_points) return OUT_OF_MEMORY(error);
    for (int i = 0; i < channels; i++) {
        const int64_t zero_point = zero_point_at(view, i);
        if (!(scales[i] >= 0 && scales[i] <= FLT_MAX)) return FAIL(error, "it has a scale of %g", scales[i]);
        if (!holds(view->type, zero_point))
            return FAIL(error, "it has a zero point of %lld", (long long)zero_point);
        zero_points[i] = (int32_t)zero_point;
    }
    // One channel's scale of 0 must not make the whole tensor look plain.
    const float first = channels > 1 ? MAX(scales[0], FLT_MIN) : scales[0];
    if (first > 0)
        *quant = (Quantisation){
            first, zero_points[0], channels, view->quantised_axis, scales, .zero_points = zero_points};
    return true;
}

static bool import_values(Graph *graph, Tensor *tensor, const TensorView *view, Error *error) {
    if (!expect_scales(tensor, error)) return false;
    const size_t bytes = (size_t)divide_up(tensor_count(tensor) * type_bits(view->type), 8);
    const void *values = view->data;
    if (view->sparsity.levels) {
        void *dense = arena_alloc(&graph->arena, bytes, 1);
        if (dense && !expand_sparse(view, dense, error)) return false;
        values = dense;
    } else if (view->bytes < bytes || (bytes && !values)) {
        return FAIL(error, "it has %zu bytes, but its shape needs %zu", view->bytes, bytes);
    } else if (bytes == 0) {
        values = tensor; // never read
    } else if ((uintptr_t)values % type_size(tensor->type)) {
        values = arena_copy(&graph->arena, values, bytes);
    }
    if (!values || !graph_set_constant(graph, tensor, values)) return OUT_OF_MEMORY(error);
    tensor->constant->stored_type = view->type;
    return true;
}

static bool describe(Graph *graph, Tensor *tensor, const TensorView *view, Error *error) {
    if (view->type == TYPE_NONE)
        return FAIL(error, "its type is %s, which is not supported", foreign_type_name(view->type_code));
    if (!shape_is_valid(&view->shape)) return FAIL(error, "its shape is negative or too large");
    tensor->shape = view->shape;
    tensor->is_variable = view->is_variable;
    if (view->name) tensor->name = arena_copy(&graph->arena, view->name, strlen(view->name) + 1);
    if (!tensor->name) return OUT_OF_MEMORY(error);

    // Wider tensors may carry scales too, as biases do, but no kernel reads them.
    const bool narrow = tensor->type >= TYPE_I4 && tensor->type <= TYPE_I16;
    if (narrow && !import_quantisation(&graph->arena, view, &tensor->quant, error)) return false;
    if (view->block_size && tensor->type != TYPE_I4)
        return FAIL(error, "it is quantised by blocks, but not int4 or int2");
    if (view->is_constant && !view->is_variable) return import_values(graph, tensor, view, error);
    if (view->type == TYPE_I2) return FAIL(error, "it is int2, but not constant");
    if (view->type == TYPE_I4 && view->is_variable) return FAIL(error, "it is an int4 variable");
    return !view->sparsity.levels || FAIL(error, "it is sparse but not constant");
}

// int2 values are int4 values, which are stored in less room.
Tensor *import_tensor(Graph *graph, const TensorView *view, Error *error) {
    Tensor *tensor = graph_add_tensor(graph, view->type == TYPE_I2 ? TYPE_I4 : view->type);
    return (tensor ? describe(graph, tensor, view, error) : OUT_OF_MEMORY(error)) ? tensor : NULL;
}
