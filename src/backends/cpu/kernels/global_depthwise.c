// The sums of a depthwise window that covers its whole image. Each value and each weight is used once, so
// both are read where they lie.
#include "backends/cpu/kernels/epilogue_integer.h"

enum { WINDOW_VECTORS = 4 };

INLINE VecInt load_levels(Type type, const char *from, int32_t zero_point) {
    return (type == TYPE_I8 ? vec_load_i8((const int8_t *)from) : vec_load_u8((const uint8_t *)from)) -
           zero_point;
}

// Vectors that would pass the last channel end at it, and overlap the ones before.
INLINE void sum_window(Type type, WholeWindow window) {
    for (int64_t first = 0; first < window.channels; first += (int64_t)WINDOW_VECTORS * LANES) {
        int64_t at[WINDOW_VECTORS];
        VecInt sums[WINDOW_VECTORS];
        UNROLL for (int64_t v = 0; v < WINDOW_VECTORS; v++) {
            at[v] = MIN(first + v * LANES, window.channels - LANES);
            sums[v] = vec_load_i32(window.bias + at[v]);
        }
        for (int64_t tap = 0; tap < window.taps; tap++) {
            const char *pixel = window.input + tap * window.pitch,
                       *weights = window.weights + tap * window.channels;
            UNROLL for (int v = 0; v < WINDOW_VECTORS; v++) sums[v] =
                vec_add_wrapping(sums[v], load_levels(type, pixel + at[v], window.input_zero_point) *
                                              load_levels(type, weights + at[v], window.weight_zero_point));
        }
        UNROLL for (int v = 0; v < WINDOW_VECTORS; v++) {
            const Vec scaled =
                scale_into(vec_from_int(sums[v]), vec_load(window.multipliers + at[v]), window.rounding);
            store_some_bytes(window.output + at[v], scaled, window.rounding.zero_point, LANES);
        }
    }
}

static void global_depthwise(const WholeWindow *window) {
    if (window->type == TYPE_I8)
        sum_window(TYPE_I8, *window);
    else
        sum_window(TYPE_U8, *window);
}

void PER_ISA(add_global_depthwise)(Kernels *kernels) {
    kernels->products.global_depthwise = global_depthwise;
}
