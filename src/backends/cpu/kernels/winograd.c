// The transforms of Winograd's F(m x m, 3 x 3), for m of 2 and 4: Y = At [(G g Gt) . (Bt d B)] A. Each is a
// one-dimensional transform applied to the columns and then to the rows.
//
// On integers the result is exact. G is scaled to whole numbers, which multiplies Y by 4 (m = 2) or by
// 576 = 9 * 64 (m = 4). Sums wrap modulo 2^32, where 9 has an inverse, so only the power of two costs range.
// Bt magnifies 9-bit inputs at most 100 times and G the weights 144 times, so both can stay in int16.
#include "backends/cpu/kernels/tiles.h"

enum { MAX_SPAN = 6 };
#define EACH(i, count) UNROLL for (int i = 0; i < MAX_SPAN; i++) if (i < (count))

// k * a + b
#define FLOAT_MULADD(k, a, b) vec_fma(vec_splat(k), a, b)
#define INTEGER_MULADD(k, a, b) ((k) < 0 ? (b) - (a) * (-(k)) : (b) + (a) * (k))

#define DEFINE_INPUT_TRANSFORM(name, Vector, MULADD)                                                         \
    INLINE void name(int m, const Vector d[MAX_SPAN], Vector t[MAX_SPAN]) {                                  \
        if (m == 2) {                                                                                        \
            t[0] = d[0] - d[2], t[1] = d[1] + d[2], t[2] = d[2] - d[1], t[3] = d[1] - d[3];                  \
            return;                                                                                          \
        }                                                                                                    \
        const Vector even = d[4] - d[2], odd = d[3] - d[1];                                                  \
        const Vector even4 = MULADD(-4, d[2], d[4]), odd4 = MULADD(-4, d[1], d[3]);                          \
        t[0] = MULADD(4, d[0] - d[2], even), t[1] = even4 + odd4, t[2] = even4 - odd4;                       \
        t[3] = MULADD(2, odd, even), t[4] = MULADD(-2, odd, even), t[5] = MULADD(-4, odd, d[5] - d[3]);      \
    }

// The last position is weighted by `last`, a factor that the integer G leaves out to stay within int16.
#define DEFINE_OUTPUT_TRANSFORM(name, Vector, MULADD, last)                                                  \
    INLINE void name(int m, const Vector p[MAX_SPAN], Vector y[MAX_SPAN]) {                                  \
        const Vector sum = p[1] + p[2], difference = p[1] - p[2];                                            \
        if (m == 2) {                                                                                        \
            y[0] = p[0] + sum, y[1] = difference - p[3];                                                     \
            return;                                                                                          \
        }                                                                                                    \
        const Vector sum2 = p[3] + p[4], difference2 = p[3] - p[4];                                          \
        y[0] = p[0] + sum + sum2, y[1] = MULADD(2, difference2, difference);                                 \
        y[2] = MULADD(4, sum2, sum), y[3] = MULADD(8, difference2, difference) + p[5] * (last);              \
    }

DEFINE_INPUT_TRANSFORM(input_floats, Vec, FLOAT_MULADD)
DEFINE_INPUT_TRANSFORM(input_shorts, VecShort, INTEGER_MULADD)
DEFINE_OUTPUT_TRANSFORM(output_floats, Vec, FLOAT_MULADD, 1.0F)
DEFINE_OUTPUT_TRANSFORM(output_integers, VecWrapping, INTEGER_MULADD, 4)

INLINE void weight_floats(int m, const Vec g[MAX_SPAN], Vec u[MAX_SPAN]) {
    const float half = m == 2 ? 0.5F : -1.0F / 6;
    u[0] = m == 2 ? g[0] : g[0] * 0.25F;
    u[1] = (g[0] + g[2] + g[1]) * half, u[2] = (g[0] + g[2] - g[1]) * half;
    const Vec even = FLOAT_MULADD(4, g[2], g[0]);
    u[3] = FLOAT_MULADD(2, g[1], even) * (1.0F / 24), u[4] = FLOAT_MULADD(-2, g[1], even) * (1.0F / 24);
    u[m + 1] = g[2];
}

INLINE void weight_shorts(int m, const VecShort g[MAX_SPAN], VecShort u[MAX_SPAN]) {
    const int16_t outer = m == 2 ? 2 : 6, inner = m == 2 ? 1 : -4;
    u[0] = g[0] * outer, u[1] = (g[0] + g[2] + g[1]) * inner, u[2] = (g[0] + g[2] - g[1]) * inner;
    u[3] = g[0] + g[1] * 2 + g[2] * 4, u[4] = g[0] - g[1] * 2 + g[2] * 4;
    u[m + 1] = g[2] * outer;
}

// Transforms an `in` x `in` grid of vectors in memory, and runs STORE for each `value` of the `out` x `out`
// result, at (y, x). The columns go through `middle`, which is too large for the registers.
#define TRANSFORM_GRID(Vector, transform, m, in, out, from, row_stride, column_stride, STORE)                \
    do {                                                                                                     \
        Vector middle[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], result[MAX_SPAN];                                 \
        for (int x = 0; x < (in); x++) {                                                                     \
            EACH (y, in) memcpy(&line[y], (from) + y * (row_stride) + x * (column_stride), sizeof *line);    \
            transform(m, line, result);                                                                      \
            EACH (y, out) middle[y][x] = result[y];                                                          \
        }                                                                                                    \
        for (int y = 0; y < (out); y++) {                                                                    \
            transform(m, middle[y], result);                                                                 \
            STORE;                                                                                           \
        }                                                                                                    \
    } while (0)

#define STORE_POSITIONS                                                                                      \
    EACH (x, m + 2) memcpy(to + at + (y * (m + 2) + x) * position_stride, &result[x], sizeof(Vec))

INLINE void transform_input(int m, bool exact, const char *pixels, int64_t row_stride, int64_t pixel_stride,
                            int64_t bytes, char *to, int64_t position_stride) {
    for (int64_t at = 0; at < bytes; at += sizeof(Vec)) {
        if (exact)
            TRANSFORM_GRID(VecShort, input_shorts, m, m + 2, m + 2, pixels + at, row_stride, pixel_stride,
                           STORE_POSITIONS);
        else
            TRANSFORM_GRID(Vec, input_floats, m, m + 2, m + 2, pixels + at, row_stride, pixel_stride,
                           STORE_POSITIONS);
    }
}

INLINE void transform_weights(int m, bool exact, const char *taps, int64_t bytes, char *to,
                              int64_t position_stride) {
    for (int64_t at = 0; at < bytes; at += sizeof(Vec)) {
        if (exact)
            TRANSFORM_GRID(VecShort, weight_shorts, m, 3, m + 2, taps + at, 3 * bytes, bytes,
                           STORE_POSITIONS);
        else
            TRANSFORM_GRID(Vec, weight_floats, m, 3, m + 2, taps + at, 3 * bytes, bytes, STORE_POSITIONS);
    }
}

// `width` pixels of row y, `lanes` channels from `column` on.
INLINE void store_floats(const WinogradOutput *tile, int m, Vec row[MAX_SPAN], int y, int column, int width,
                         int lanes) {
    const Finish *finish = &tile->finish;
    EACH (x, m) row[x] += vec_load((const float *)tile->bias + column);
    if (finish->addend) {
        const float *addend = finish->addend + y * tile->addend_row_pitch + column;
        EACH (x, m)
            if (x < width) row[x] += vec_load_some(addend + x * finish->addend_pitch, lanes);
    }
    if (finish->slope)
        EACH (x, m) row[x] = vec_prelu(row[x], vec_load(finish->slope + column));
    if (finish->clamps)
        EACH (x, m) row[x] = vec_clamp(row[x], vec_splat(finish->low), vec_splat(finish->high));
    if (finish->hard_swish)
        EACH (x, m) row[x] = vec_hard_swish(row[x]);
    char *to = tile->to + y * tile->row_stride + column * sizeof(float);
    const int64_t pixel_stride = tile->pixel_stride;
    EACH (x, m)
        if (x < width) vec_store_some((float *)(to + x * pixel_stride), row[x], lanes);
}

INLINE void store_integers(const WinogradOutput *tile, int m, const VecWrapping row[MAX_SPAN], int y,
                           int column, int width, int lanes) {
    const uint32_t inverse_of_9 = 0x38e38e39;
    const VecInt bias = vec_load_i32((const int32_t *)tile->bias + column);
    const Vec multiplier = vec_load(tile->finish.multipliers + column);
    const Rounding rounding = tile->finish.rounding;
    char *to = tile->to + y * tile->row_stride + column;
    const int64_t pixel_stride = tile->pixel_stride;
    EACH (x, m) {
        if (x >= width) continue;
        const VecInt sum = m == 2 ? (VecInt)row[x] >> 2 : (VecInt)(row[x] * inverse_of_9) >> 6;
        const Vec scaled = scale_into(vec_from_int(vec_add_wrapping(sum, bias)), multiplier, rounding);
        store_some_bytes(to + x * pixel_stride, scaled, rounding.zero_point, lanes);
    }
}

INLINE void transform_vector(int m, bool exact, const WinogradOutput *tile, int column, int height, int width,
                             int lanes) {
    const int64_t stride = tile->position_stride;
    const char *from = tile->products + column * sizeof(float);
    if (exact)
        TRANSFORM_GRID(VecWrapping, output_integers, m, m + 2, m, from, (m + 2) * stride, stride,
                       if (y < height) store_integers(tile, m, result, y, column, width, lanes));
    else
        TRANSFORM_GRID(Vec, output_floats, m, m + 2, m, from, (m + 2) * stride, stride,
                       if (y < height) store_floats(tile, m, result, y, column, width, lanes));
}

INLINE void transform_output(int m, bool exact, const WinogradOutput *tile) {
    for (int column = 0; column < tile->columns; column += LANES) {
        const int lanes = tile->columns - column;
        if (tile->height == m && tile->width == m && lanes >= LANES)
            transform_vector(m, exact, tile, column, m, m, LANES);
        else
            transform_vector(m, exact, tile, column, tile->height, tile->width, lanes);
    }
}

#define DEFINE_KERNELS(name, m, exact)                                                                       \
    static void name##_input(const char *pixels, int64_t row_stride, int64_t pixel_stride, int64_t bytes,    \
                             char *to, int64_t position_stride) {                                            \
        transform_input(m, exact, pixels, row_stride, pixel_stride, bytes, to, position_stride);             \
    }                                                                                                        \
    static void name##_output(const WinogradOutput *tile) {                                                  \
        transform_output(m, exact, tile);                                                                    \
    }                                                                                                        \
    static void name##_weights(const char *taps, int64_t bytes, char *to, int64_t position_stride) {         \
        transform_weights(m, exact, taps, bytes, to, position_stride);                                       \
    }                                                                                                        \
    static const WinogradKernels name = {name##_input, name##_output, name##_weights};

DEFINE_KERNELS(FLOAT_2, 2, false)
DEFINE_KERNELS(FLOAT_4, 4, false)
DEFINE_KERNELS(EXACT_2, 2, true)
DEFINE_KERNELS(EXACT_4, 4, true)

void PER_ISA(add_winograd)(Kernels *kernels) {
    const WinogradKernels all[2][2] = {{FLOAT_2, FLOAT_4}, {EXACT_2, EXACT_4}};
    memcpy(kernels->products.winograd, all, sizeof all);
}
