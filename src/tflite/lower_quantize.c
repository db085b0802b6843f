// QUANTIZE and FAKE_QUANT. In the graph an int32 is always a plain number, so one with a scale is spelt out
// in float arithmetic.
#include "base/maths.h"
#include "tflite/lower.h"

#include <math.h>

static Tensor *with_number(Operation *operation, Function function, Tensor *x, float number) {
    return emit_function(operation, function, x, add_number(operation, number), &FLOATS);
}

static bool read_scale(const Operation *operation, const Tensor *tensor, Quantisation *quant) {
    return stated_quantisation(operation, tensor->source, quant) &&
           (quant->channels == 1 || FAIL(operation->error, "its int32 tensor is not quantised per tensor"));
}

bool lower_quantize(Operation *operation) {
    Tensor *x = operation->inputs[0], *output = operation->outputs[0];
    Quantisation quant;
    if (x->type == TYPE_I32) {
        if (!read_scale(operation, x, &quant)) return false;
        x = emit_function(operation, FN_CAST, x, NULL, &FLOATS);
        x = with_number(operation, FN_SUB, x, (float)quant.zero_point);
        x = with_number(operation, FN_MUL, x, quant.scale);
    }
    if (output->type != TYPE_I32) return emit_result(operation, x, output);

    if (!read_scale(operation, output, &quant)) return false;
    x = with_number(operation, FN_DIV, emit_floats(operation, x), quant.scale);
    x = emit_function(operation, FN_ROUND, x, NULL, &FLOATS);
    operation->inputs[0] = with_number(operation, FN_ADD, x, (float)quant.zero_point);
    Node *cast = operation->inputs[0] ? emit(operation) : NULL;
    if (cast) cast->function = FN_CAST;
    return cast;
}

// Rounds to the nearest of 2^bits even levels over the range, which is first moved so that zero is one of
// them.
bool lower_fake_quant(Operation *operation) {
    const Settings *settings = operation->settings;
    if (settings->narrow_range) return FAIL(operation->error, "it has narrow_range");
    if (settings->bits < 1 || settings->bits > 16 || !(settings->range_low < settings->range_high))
        return FAIL(operation->error, "its range is empty, or its bits are not 1 to 16");
    const float steps = (float)((1 << settings->bits) - 1),
                scale = (settings->range_high - settings->range_low) / steps;
    const float zero_point = roundf(CLAMP(-settings->range_low / scale, 0, steps)),
                lowest = -zero_point * scale;
    Tensor *x = with_number(operation, FN_MAX, operation->inputs[0], lowest);
    x = with_number(operation, FN_MIN, x, (steps - zero_point) * scale);
    x = with_number(operation, FN_MUL, with_number(operation, FN_SUB, x, lowest), 1 / scale);
    x = emit_function(operation, FN_FLOOR, with_number(operation, FN_ADD, x, 0.5f), NULL, &FLOATS);
    x = with_number(operation, FN_ADD, with_number(operation, FN_MUL, x, scale), lowest);
    return emit_result(operation, x, operation->outputs[0]);
}
