// Blockwise quantisation: int4 constants in which every run of values along a row has a scale of its own.
// They are imported as plain numbers, and get their meaning here, from the operators that read them.
#include "base/maths.h"
#include "graph/constant.h"
#include "tflite/operation.h"
#include "tflite/tensors.h"

#include <math.h>

// In a row of int8 weights, one step of the coarsest block. Every int4 value times this fits a byte.
enum { COARSEST_STEP = 15 };

// A constant of this type over the same stored values, whose channels are the blocks. Returns their scales.
static float *relabel_blocks(Operation *operation, const TensorView *view, Type type, Tensor **tensor) {
    const Tensor *stored = *tensor;
    TensorView scale_view;
    if (!view_tensor_at(operation, view->block_scales, &scale_view)) return NULL;
    const Tensor *halves = import_tensor(operation->graph, &scale_view, operation->error);
    if (!halves) return NULL;
    const int count = (int)(tensor_count(stored) / view->block_size);
    if (halves->type != TYPE_F16 || !halves->constant || tensor_count(halves) != count || count == 0 ||
        stored->shape.rank != 2 || tensor_columns(stored) % view->block_size ||
        (halves->shape.rank > 1 && halves->shape.dim[0] != stored->shape.dim[0]))
        return REFUSE(operation, "tensor %d lacks a constant float16 scale for each block", stored->source);

    Arena *arena = &operation->graph->arena;
    float *scales = ARENA_NEW(arena, float, (size_t)count);
    const int32_t *zero_points = ARENA_NEW(arena, int32_t, (size_t)count);
    *tensor = add_tensor_like(operation, &(Tensor){.type = type});
    if (!scales || !zero_points || !*tensor) return REFUSE(operation, "out of memory");
    if (!share_values(operation, *tensor, stored)) return NULL;
    widen_halves(halves->constant->stored, count, scales);
    Constant *constant = (*tensor)->constant;
    constant->stored_quant =
        (Quantisation){scales[0], 0, count, .scales = scales, .zero_points = zero_points};
    constant->channel_stride = view->block_size;
    return scales;
}

// Gives each row one scale, and leaves each block the multiplier that brings it to that scale.
static bool regrade_rows(Operation *operation, Tensor *weights, float *scales) {
    Constant *constant = weights->constant;
    const int rows = weights->shape.dim[0], blocks = constant->stored_quant.channels / rows;
    float *row_scales = ARENA_NEW(&operation->graph->arena, float, (size_t)rows);
    if (!row_scales) return OUT_OF_MEMORY(operation->error);
    for (int row = 0; row < rows; row++, scales += blocks) {
        float coarsest = 0x1p-24f; // the least float16
        for (int i = 0; i < blocks; i++) {
            if (!isfinite(scales[i])) return FAIL(operation->error, "a block has a scale of %g", scales[i]);
            coarsest = MAX(coarsest, fabsf(scales[i]));
        }
        row_scales[row] = coarsest / COARSEST_STEP;
        for (int i = 0; i < blocks; i++) scales[i] /= row_scales[row];
    }
    constant->regraded = true;
    constant->stored_quant.scale = constant->stored_quant.scales[0];
    weights->quant =
        (Quantisation){row_scales[0], 0, rows, 0, row_scales, constant->stored_quant.zero_points};
    return true;
}

// Index 0 is what a writer leaves that does not know of the field.
static bool is_symmetric(const Operation *operation, const TensorView *view) {
    TensorView zero_points;
    if (view->block_zero_points <= 0) return true;
    if (!view_tensor_at(operation, view->block_zero_points, &zero_points)) return false;
    bool zeros = zero_points.is_constant;
    for (size_t i = 0; zeros && i < zero_points.bytes; i++) zeros = !((const char *)zero_points.data)[i];
    return zeros || FAIL(operation->error, "its blocks have zero points");
}

bool read_blocks(Operation *operation, Type type, Tensor **tensor) {
    TensorView view;
    if ((*tensor)->type != TYPE_I4) return true;
    if (!view_tensor_at(operation, (*tensor)->source, &view)) return false;
    if (!view.block_size) return true;
    if (!is_symmetric(operation, &view)) return false;
    float *scales = relabel_blocks(operation, &view, type, tensor);
    return scales && (type == TYPE_F32 || regrade_rows(operation, *tensor, scales));
}
