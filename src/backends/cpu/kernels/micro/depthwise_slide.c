// Float depthwise convolution over a tensor in place: all the channels of a few pixels, then the next pixels.
// It reads depthwise_f32.c's panels.
#ifndef EXTENDS
#include "backends/cpu/kernels/epilogue.h"

enum { LINE_FLOATS = CACHE_LINE / sizeof(float) };

// `weights` are at `column`, in a panel that is `width` wide.
INLINE void slide_tile(const Slide *slide, const char *const *a, int64_t first, int64_t column,
                       const float *weights, int64_t width, int rows, int vectors, int tail) {
    Sums sums;
    const float *bias = slide->bias + column;
    EACH_ROW (r) {
        LOAD_AGAIN();
        EACH_VECTOR (v) sums[r][v] = vec_load(bias + v * LANES);
    }
    for (const SlideTap *tap = slide->taps, *end = tap + slide->tap_count; tap != end; tap++) {
        const int64_t at = tap->offset + column * (int64_t)sizeof(float);
        if (tap->prefetch)
            EACH_ROW (r)
                UNROLL for (int i = 0; i < NR; i += LINE_FLOATS) if (i < vectors * LANES)
                    __builtin_prefetch((const float *)(a[r] + (at + tap->prefetch)) + i, 0, 2);
        EACH_VECTOR (v) {
            const Vec w = vec_load(weights + tap->number * width + v * LANES);
            EACH_ROW (r)
                sums[r][v] =
                    vec_fma(vec_load_some((const float *)(a[r] + at) + v * LANES, tail), w, sums[r][v]);
        }
    }
    apply_epilogue(&slide->epilogue, sums, first, column, rows, vectors, tail);
    const int64_t stride = slide->c_stride;
    char *to = slide->c + first * stride + column * sizeof(float);
    EACH_ROW (r) {
        EACH_VECTOR (v) vec_store_some((float *)to + v * LANES, sums[r][v], tail);
        to += stride;
    }
}

// Takes as many tiles of `rows` pixels as are left, and gives the pixel after them.
INLINE int64_t slide_tiles(const Slide *slide, int64_t first, int rows) {
    for (; first + rows <= slide->pixels; first += rows) {
        const char *a[MAX_MR];
        EACH_ROW (r) a[r] = slide->a + (first + r) * slide->a_stride;
        const float *weights = slide->weights;
        int64_t column = 0;
        for (; column + NR <= slide->columns; column += NR, weights += slide->window * (int64_t)NR)
            slide_tile(slide, a, first, column, weights, NR, rows, NR_VECTORS, LANES);
        const int64_t width = round_up(slide->columns - column, LANES);
        const int left = (int)(slide->columns - column) / LANES;
        WITH_CONSTANT(vectors, NR_VECTORS - 1, left,
                      slide_tile(slide, a, first, column, weights, width, rows, vectors, LANES));
        column += (int64_t)left * LANES;
        weights += (int64_t)left * LANES;
        if (column < slide->columns)
            slide_tile(slide, a, first, column, weights, width, rows, 1,
                       (int)(slide->columns - column) & (LANES - 1));
    }
    return first;
}

// A small window waits for memory. Pixels that lie far apart are each a stream of their own, and a tall tile
// has more of those than a cache follows.
void PER_ISA(slide_f32)(const Slide *line) {
    const int height = MR_FOR(NR_VECTORS);
    const bool streams = line->window <= 9 && line->a_stride >= 8L * CACHE_LINE;
    const int64_t first = streams ? 0 : slide_tiles(line, 0, height);
    slide_tiles(line, slide_tiles(line, first, height / 2), 1);
}
#endif
