// Resizing images.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

#include <string.h>

// The taps along x, then two rows of the input.
size_t ref_resize_scratch(const Node *node) {
    const Volume in = volume_of(node->inputs[0]), out = volume_of(node->outputs[0]);
    return (size_t)out.x * sizeof(ResizeTap) + 2 * (size_t)in.x * (size_t)in.channels * sizeof(float);
}

static void nearest_row(const Call *call, const ResizeTap *taps, int64_t in_row, int64_t out_row) {
    const Volume in = volume_of(call->x), out = volume_of(call->out);
    const size_t bytes = (size_t)in.channels * type_size(call->x->type);
    const char *from = element(call->x, in_row * in.x * in.channels);
    char *to = element(call->out, out_row * out.x * out.channels);
    for (int32_t x = 0; x < out.x; x++)
        memcpy(to + (size_t)x * bytes, from + (size_t)taps[x].first * bytes, bytes);
}

static void bilinear_row(const Call *call, ResizeTap *taps, int64_t image_row, ResizeTap y, int64_t out_row) {
    const Volume in = volume_of(call->x), out = volume_of(call->out);
    const int64_t length = (int64_t)in.x * in.channels;
    float *buffer = (float *)(taps + out.x);
    const float *top = read_levels(call->x, 0, run_of((image_row + y.first) * length, length), buffer);
    const float *bottom =
        read_levels(call->x, 0, run_of((image_row + y.second) * length, length), buffer + length);
    int64_t index = out_row * out.x * out.channels;
    for (int32_t x = 0; x < out.x; x++)
        for (int64_t c = 0; c < in.channels; c++, index++) {
            const int64_t left = (int64_t)taps[x].first * in.channels + c;
            const int64_t right = (int64_t)taps[x].second * in.channels + c;
            const float value = blend(blend(top[left], top[right], taps[x].weight),
                                      blend(bottom[left], bottom[right], taps[x].weight), y.weight);
            if (call->out->type == TYPE_F32)
                ((float *)call->out->data)[index] = value;
            else
                set_integer(call->out, index, lrintf(value));
        }
}

bool ref_resize(const Call *call) {
    const Volume in = volume_of(call->x), out = volume_of(call->out);
    ResizeTap *taps = call->scratch;
    for (int32_t x = 0; x < out.x; x++) taps[x] = resize_tap(call->node, 2, x);
    for (int64_t batch = 0; batch < out.batches; batch++)
        for (int32_t y = 0; y < out.y; y++) {
            const ResizeTap tap = resize_tap(call->node, 1, y);
            if (call->node->resize.bilinear)
                bilinear_row(call, taps, batch * in.y, tap, batch * out.y + y);
            else
                nearest_row(call, taps, batch * in.y + tap.first, batch * out.y + y);
        }
    return true;
}
