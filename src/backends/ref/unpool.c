// Windows that lead from a small image to a large one, and the pool whose places they take.
//
// A place counts down the columns of its window, and is an integer even in a tensor typed float32. Both are
// as in XNNPACK.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

#include <string.h>

// With masks, since compilers turn a choice between a new value and the old one into a branch.
static void keep_larger(const float *restrict x, int32_t place, int64_t count, float *restrict best,
                        int32_t *restrict places) {
    for (int64_t c = 0; c < count; c++) {
        const float old = best[c];
        const int32_t larger = -(int32_t)(x[c] > old);
        int32_t kept, met;
        memcpy(&kept, &old, sizeof kept);
        memcpy(&met, &x[c], sizeof met);
        kept ^= (kept ^ met) & larger;
        memcpy(&best[c], &kept, sizeof kept);
        places[c] ^= (places[c] ^ place) & larger;
    }
}

static void start_window(const float *restrict x, int32_t place, int64_t count, float *restrict best,
                         int32_t *restrict places) {
    for (int64_t c = 0; c < count; c++) {
        best[c] = x[c];
        places[c] = place;
    }
}

bool ref_arg_pool(const Call *call) {
    const Window *window = &call->node->window;
    const Volume in = volume_of(call->x), out = volume_of(call->out);
    float *best = call->out->data;
    int32_t *places = call->node->outputs[1]->data;
    for (int64_t row = 0; row < (int64_t)out.batches * out.y; row++) {
        const float *image = element(call->x, row / out.y * in.y * in.x * in.channels);
        const int64_t top = row % out.y * window->y.stride - window->y.pad, first_y = MAX(top, 0);
        for (int64_t column = 0; column < out.x; column++, best += in.channels, places += in.channels) {
            const int64_t left = column * window->x.stride - window->x.pad, first_x = MAX(left, 0);
            for (int64_t x = first_x; x < MIN(left + window->x.size, in.x); x++)
                for (int64_t y = first_y; y < MIN(top + window->y.size, in.y); y++) {
                    const float *values = image + (y * in.x + x) * in.channels;
                    const int32_t place = (int32_t)((x - left) * window->y.size + y - top);
                    if (x == first_x && y == first_y)
                        start_window(values, place, in.channels, best, places);
                    else
                        keep_larger(values, place, in.channels, best, places);
                }
        }
    }
    return true;
}

bool ref_unpool(const Call *call) {
    const int64_t height = call->node->window.y.size, width = call->node->window.x.size;
    const Volume in = volume_of(call->x);
    uint32_t *restrict out = call->out->data; // the bits of floats
    for (int64_t row = 0; row < (int64_t)in.batches * in.y * height; row++) {
        const uint32_t *values = element(call->x, row / height * in.x * in.channels);
        const uint32_t *places = element(call->node->inputs[1], row / height * in.x * in.channels);
        const int64_t y = row % height;
        for (int64_t column = 0; column < in.x; column++, values += in.channels, places += in.channels)
            for (int64_t x = 0; x < width; x++, out += in.channels) {
                const uint32_t place = (uint32_t)(x * height + y);
                for (int64_t c = 0; c < in.channels; c++)
                    out[c] = values[c] & -(uint32_t)(places[c] == place);
            }
    }
    return true;
}

// Where a tap of the window at `position` lies in the output; outside [0, size) if in the padding.
static int64_t target_of(const WindowAxis *axis, int64_t position, int64_t tap) {
    return position * axis->stride - axis->pad + tap * axis->dilation;
}

// Adds the blocks of one row of the input, for the taps of one row of the window, to a row of the output.
static void add_row(const WindowAxis *axis, const float *blocks, Volume in, float *row, Volume out) {
    for (int64_t x = 0; x < in.x; x++)
        for (int64_t tap = 0; tap < axis->size; tap++) {
            const int64_t target = target_of(axis, x, tap);
            if (target < 0 || target >= out.x) continue;
            const float *restrict terms = blocks + x * in.channels + tap * out.channels;
            float *restrict sums = row + target * out.channels;
            for (int64_t c = 0; c < out.channels; c++) sums[c] += terms[c];
        }
}

bool ref_col2im(const Call *call) {
    const Window *window = &call->node->window;
    const Tensor *bias = node_input(call->node, 1);
    const Volume in = volume_of(call->x), out = volume_of(call->out);
    float *sums = call->out->data;
    if (!bias) memset(sums, 0, tensor_bytes(call->out));
    for (int64_t pixel = 0, pixels = tensor_rows(call->out); bias && pixel < pixels; pixel++)
        memcpy(sums + pixel * out.channels, bias->data, (size_t)out.channels * sizeof *sums);
    for (int64_t row = 0; row < (int64_t)in.batches * in.z * in.y; row++) {
        const float *blocks = element(call->x, row * in.x * in.channels);
        for (int64_t tap = 0; tap < (int64_t)window->z.size * window->y.size; tap++) {
            const int64_t z = target_of(&window->z, row / in.y % in.z, tap / window->y.size);
            const int64_t y = target_of(&window->y, row % in.y, tap % window->y.size);
            if (z < 0 || z >= out.z || y < 0 || y >= out.y) continue;
            add_row(&window->x, blocks + tap * window->x.size * out.channels, in,
                    sums + ((row / in.y / in.z * out.z + z) * out.y + y) * out.x * out.channels, out);
        }
    }
    if (has_bounds(call->node)) write_reals(call->node, call->out, 0, tensor_count(call->out), sums);
    return true;
}
