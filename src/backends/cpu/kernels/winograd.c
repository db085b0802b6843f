// The transforms of Winograd's F(m x m, 3 x 3): Y = At [(G g Gt) . (Bt d B)] A. Each is a one-dimensional
// transform applied to the columns, unless the tile is one row, and then to the rows.
//
// On integers the result is exact. G is scaled to whole numbers, which for each axis multiplies Y by 2 (m =
// 2) or by 24 = 3 * 8 (m = 4). Sums wrap modulo 2^32, where 3 has an inverse, so only the power of two costs
// range. Bt magnifies 9-bit inputs at most 100 times and G the weights 144 times, so both can stay in int16.
#include "backends/cpu/kernels/epilogue_integer.h"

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
DEFINE_OUTPUT_TRANSFORM(output_integers, VecBits, INTEGER_MULADD, 4)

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

INLINE int span(int m) {
    return m == 1 ? 1 : m + 2;
}

// Transforms a grid of vectors, and runs STORE for each row y of the `result`. LOAD reads the vector at
// (y, x) of the columns from `first` to `last`; the others are zero. The columns go through `middle`, which
// is too large for the registers; unless made to store it at once, GCC spills it and copies it there.
#define TRANSFORM_GRID(Vector, transform, in_rows, in_columns, out_rows, first, last, LOAD, STORE)           \
    do {                                                                                                     \
        Vector middle[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], result[MAX_SPAN];                                 \
        EACH (x, in_columns) {                                                                               \
            if (x < (first) || x >= (last)) {                                                                \
                EACH (y, out_rows) middle[y][x] = (Vector){0};                                               \
                continue;                                                                                    \
            }                                                                                                \
            EACH (y, in_rows) line[y] = (Vector)(LOAD);                                                      \
            result[0] = line[0];                                                                             \
            if (down > 1) transform(down, line, result);                                                     \
            EACH (y, out_rows) middle[y][x] = result[y];                                                     \
            EACH (y, out_rows)                                                                               \
                if (down > 1) __asm__ volatile("" : "+m"(middle[y][x]));                                     \
        }                                                                                                    \
        for (int64_t y = 0; y < (out_rows); y++) {                                                           \
            transform(across, middle[y], result);                                                            \
            STORE;                                                                                           \
        }                                                                                                    \
    } while (0)

#define STORE_POSITIONS                                                                                      \
    EACH (x, span(across)) vec_store((float *)(run + positions[y * span(across) + x]), (Vec)result[x])

// The last vector overlaps the one before.
INLINE void transform_input(int down, int across, bool exact, const WinogradInput *given) {
    const WinogradInput tile = *given;
    const int32_t *positions = tile.positions;
    const int16_t mask = tile.type == TYPE_U8 ? 0xff : -1, zero_point = (int16_t)tile.zero_point;
    const int step = exact ? 2 * LANES : LANES;
    for (int64_t next = 0; next < tile.channels; next += step) {
        const int64_t channel = MIN(next, MAX(tile.channels - step, 0));
        const int64_t start = channel * (exact ? 1 : (int64_t)sizeof(float)) - tile.first * tile.pixel_stride;
        char *run = tile.to + channel * (int64_t)sizeof(Vec) / step;
#define PIXEL (tile.rows[y] + (start + x * tile.pixel_stride))
        if (exact)
            TRANSFORM_GRID(VecShort, input_shorts, span(down), span(across), span(down), tile.first,
                           tile.last, (vec_widen_i8((const int8_t *)PIXEL) & mask) - zero_point,
                           STORE_POSITIONS);
        else
            TRANSFORM_GRID(Vec, input_floats, span(down), span(across), span(down), tile.first, tile.last,
                           vec_load((const float *)PIXEL), STORE_POSITIONS);
    }
}

#define TAP vec_load((const float *)(taps[y][x] + at))
#define STORE_USED_POSITIONS                                                                                 \
    EACH (x, span(across))                                                                                   \
        if (positions[y * span(across) + x] >= 0)                                                            \
    vec_store((float *)(to + at + positions[y * span(across) + x] * bytes), (Vec)result[x])

INLINE void transform_weights(int down, int across, bool exact, const char *taps[3][3], int64_t bytes,
                              char *to, const int32_t *positions) {
    const int rows = down == 1 ? 1 : 3;
    for (int64_t at = 0; at < bytes; at += sizeof(Vec)) {
        if (exact)
            TRANSFORM_GRID(VecShort, weight_shorts, rows, 3, span(down), 0, 3, TAP, STORE_USED_POSITIONS);
        else
            TRANSFORM_GRID(Vec, weight_floats, rows, 3, span(down), 0, 3, TAP, STORE_USED_POSITIONS);
    }
}

// One row of a tile's results: `width` pixels from `pixel` on, `lanes` channels from `column` on.
typedef struct {
    int64_t pixel, column;
    int width, lanes;
} ResultRow;

INLINE void store_floats(const WinogradOutput *band, int m, Vec row[MAX_SPAN], ResultRow at) {
    const Epilogue *epilogue = &band->epilogue;
    EACH (x, m) row[x] += vec_load((const float *)band->bias + at.column);
    if (epilogue->addend) {
        const float *addend = epilogue->addend + at.pixel * epilogue->addend_pitch + at.column;
        const int64_t stride = band->pixel_step * epilogue->addend_pitch;
        EACH (x, m)
            if (x < at.width) row[x] += vec_load_some(addend + x * stride, at.lanes);
    }
    if (epilogue->slope)
        EACH (x, m) row[x] = vec_prelu(row[x], vec_load(epilogue->slope + at.column));
    if (epilogue->clamps)
        EACH (x, m) row[x] = vec_clamp(row[x], vec_splat(epilogue->low), vec_splat(epilogue->high));
    if (epilogue->hard_swish)
        EACH (x, m) row[x] = vec_hard_swish(row[x]);
    char *to = band->to + at.pixel * band->pitch + at.column * sizeof(float);
    const int64_t stride = band->pixel_step * band->pitch;
    EACH (x, m)
        if (x < at.width) vec_store_some((float *)(to + x * stride), row[x], at.lanes);
}

INLINE VecInt exact_sum(int down, int across, VecBits scaled) {
    const uint32_t third = 0xaaaaaaab;
    if (across == 2) return (VecInt)scaled >> 2;
    return down == 1 ? (VecInt)(scaled * third) >> 3 : (VecInt)(scaled * (third * third)) >> 6;
}

INLINE void store_dequantised(const WinogradOutput *band, int down, int m, const VecBits row[MAX_SPAN],
                              ResultRow at) {
    const Vec scale = vec_load(band->epilogue.multipliers + at.column) * *band->scale;
    Vec values[MAX_SPAN];
    EACH (x, m) values[x] = vec_from_int(exact_sum(down, m, row[x])) * scale;
    store_floats(band, m, values, at);
}

INLINE void store_integers(const WinogradOutput *band, int down, int m, const VecBits row[MAX_SPAN],
                           ResultRow at) {
    const VecInt bias = vec_load_i32((const int32_t *)band->bias + at.column);
    const Vec multiplier = vec_load(band->epilogue.multipliers + at.column);
    const Rounding rounding = band->epilogue.rounding;
    char *to = band->to + at.pixel * band->pitch + at.column;
    const int64_t stride = band->pixel_step * band->pitch;
    EACH (x, m) {
        if (x >= at.width) continue;
        const VecInt sum = exact_sum(down, m, row[x]);
        const Vec scaled = scale_into(vec_from_int(vec_add_wrapping(sum, bias)), multiplier, rounding);
        store_some_bytes(to + x * stride, scaled, rounding.zero_point, at.lanes);
    }
}

#define PRODUCT vec_load((const float *)(rows[y] + x * band->position_stride))
#define RESULT_ROW                                                                                           \
    (ResultRow) {                                                                                            \
        place.pixel + y * band->row_step, column, place.width, lanes                                         \
    }

INLINE void transform_vector(int down, int across, bool exact, const WinogradOutput *band,
                             const char *products, TilePlace place, int column, int lanes, bool dequantises) {
    const char *rows[MAX_SPAN];
    EACH (y, span(down)) rows[y] = products + y * span(across) * band->position_stride;
    EACH (y, span(down)) __asm__("" : "+r"(rows[y])); // or GCC keeps an offset for each position on the stack

    if (exact)
        TRANSFORM_GRID(VecBits, output_integers, span(down), span(across), down, 0, MAX_SPAN, PRODUCT,
                       if (y >= place.height) break;
                       if (dequantises) store_dequantised(band, down, across, result, RESULT_ROW);
                       else store_integers(band, down, across, result, RESULT_ROW));
    else
        TRANSFORM_GRID(Vec, output_floats, span(down), span(across), down, 0, MAX_SPAN, PRODUCT,
                       if (y < place.height) store_floats(band, across, result, RESULT_ROW));
}

INLINE void transform_output(int down, int across, bool exact, const WinogradOutput *given) {
    const WinogradOutput band = *given;
    const int bytes = exact && !band.scale ? 1 : band.columns * (int)sizeof(float);
    for (int i = 0; i < band.tiles; i++) {
        const TilePlace place = band.places[i];
        if (i + 1 < band.tiles) {
            const char *next = band.to + band.places[i + 1].pixel * band.pitch;
            EACH (y, down)
                EACH (x, across)
                    prefetch_for_writing(next, (y * band.row_step + x * band.pixel_step) * band.pitch, bytes);
        }
        for (int column = 0; column < band.columns; column += LANES) {
            const char *products = band.products + band.product_rows[i] + column * sizeof(float);
            const int lanes = band.columns - column;
            if (place.height == down && place.width == across && lanes >= LANES && !(exact && band.scale))
                transform_vector(down, across, exact, &band, products, (TilePlace){place.pixel, down, across},
                                 column, LANES, false);
            else
                transform_vector(down, across, exact, &band, products, place, column, lanes, band.scale);
        }
    }
}

#define DEFINE_KERNELS(name, down, across, exact)                                                            \
    static void name##_input(const WinogradInput *tile) {                                                    \
        transform_input(down, across, exact, tile);                                                          \
    }                                                                                                        \
    static void name##_output(const WinogradOutput *band) {                                                  \
        transform_output(down, across, exact, band);                                                         \
    }                                                                                                        \
    static void name##_weights(const char *taps[3][3], int64_t bytes, char *to, const int32_t *positions) {  \
        transform_weights(down, across, exact, taps, bytes, to, positions);                                  \
    }                                                                                                        \
    static const WinogradKernels name = {(exact) ? 2 * LANES : LANES, name##_input, name##_output,           \
                                         name##_weights};

DEFINE_KERNELS(FLOAT_1X4, 1, 4, false)
DEFINE_KERNELS(FLOAT_2X2, 2, 2, false)
DEFINE_KERNELS(FLOAT_4X4, 4, 4, false)
DEFINE_KERNELS(EXACT_1X4, 1, 4, true)
DEFINE_KERNELS(EXACT_2X2, 2, 2, true)
DEFINE_KERNELS(EXACT_4X4, 4, 4, true)

void PER_ISA(add_winograd)(Kernels *kernels) {
    const WinogradKernels all[2][TILE_SHAPES] = {{FLOAT_1X4, FLOAT_2X2, FLOAT_4X4},
                                                 {EXACT_1X4, EXACT_2X2, EXACT_4X4}};
    memcpy(kernels->products.winograd, all, sizeof all);
}
