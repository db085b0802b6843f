// Blockwise quantisation: int4 or int2 constants in which every run of values along a row has a scale of its
// own. They are imported as plain numbers, and get their meaning here, from the operators that can read them.
#include "graph/constant.h"
#include "tflite/operation.h"
#include "tflite/tensors.h"

// The scales stay where the model has them.
static const uint16_t *find_scales(Operation *operation, const TensorView *view, const Tensor *blocks) {
    TensorView scale_view;
    if (!view_tensor_at(operation, view->block_scales, &scale_view)) return NULL;
    const Tensor *halves = import_tensor(operation->graph, &scale_view, operation->error);
    if (!halves) return NULL;
    const int64_t count = tensor_count(blocks) / view->block_size;
    if (halves->type != TYPE_F16 || !halves->constant || tensor_count(halves) != count || count == 0 ||
        blocks->shape.rank != 2 || tensor_columns(blocks) % view->block_size ||
        (halves->shape.rank > 1 && halves->shape.dim[0] != blocks->shape.dim[0]))
        return REFUSE(operation, "tensor %d lacks a constant float16 scale for each block", blocks->source);
    return halves->constant->stored;
}

// A converter that does not know of the field for zero points leaves it 0, so that index means none.
static bool is_symmetric(const Operation *operation, const TensorView *view) {
    TensorView zero_points;
    if (view->block_zero_points <= 0) return true;
    if (!view_tensor_at(operation, view->block_zero_points, &zero_points)) return false;
    bool zeros = zero_points.is_constant;
    for (size_t i = 0; zeros && i < zero_points.bytes; i++) zeros = !((const char *)zero_points.data)[i];
    return zeros || FAIL(operation->error, "its blocks have zero points");
}

bool read_blocks(Operation *operation, Tensor **tensor) {
    const Tensor *plain = *tensor;
    TensorView view;
    if (plain->type != TYPE_I4) return true;
    if (!view_tensor_at(operation, plain->source, &view)) return false;
    if (!view.block_size) return true;
    if (!is_symmetric(operation, &view)) return false;
    const Quantisation quant = {.scale = 1,
                                .channels = 1,
                                .block = view.block_size,
                                .block_scales = find_scales(operation, &view, plain)};
    if (!quant.block_scales) return false;
    *tensor = add_tensor_like(operation, &(Tensor){.type = TYPE_I4, .quant = quant});
    if (!*tensor || !share_values(operation, *tensor, plain)) return false;
    (*tensor)->constant->stored_quant = quant;
    return true;
}
