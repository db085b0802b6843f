// Float GEMM and depthwise convolution, which differ only in their inner loops.
#include "backends/cpu/kernels/finish_integer.h"
#include "backends/cpu/kernels/lanes.h"

// The processor streams weights that are used once faster than a prefetch of each line does. It gets only a
// hint of the next page.
enum { LINE_FLOATS = 16, PAGE_FLOATS = 1024 };

INLINE void start_tile(const Gemm *gemm, Sums sums, const char **a, int first_row, int rows, int vectors) {
    find_rows(gemm, a, first_row, rows);
    EACH_ACCUMULATOR (r, v) sums[r][v] = vec_load((const float *)gemm->bias + v * LANES);
}

// One turn of the inner loop: an element of each row times a row of weights.
INLINE void add_products(Vec (*sums)[WIDE_VECTORS], const char *const *a, int64_t at, const float *weights,
                         int rows, int vectors) {
    START_TURN();
    Vec w[WIDE_VECTORS];
    EACH_VECTOR (v) w[v] = vec_load(weights + v * LANES);

    EACH_ROW (r) {
        const Vec x = vec_splat(*(const float *)(a[r] + at));
        EACH_VECTOR (v) sums[r][v] = vec_fma(x, w[v], sums[r][v]);
        if (vectors < WIDE_VECTORS) continue;
        // GCC copies or spills the widest tile's sums, unless each multiply-add has to write over its own.
        STILL_NEEDED(x);
        EACH_VECTOR (v) STILL_NEEDED(w[v]);
        EACH_VECTOR (v) STILL_NEEDED(sums[r][v]);
    }
}

// LANES turns, for a processor that can multiply by one lane of a register: a load serves them all.
INLINE void add_products_by_lane(Sums sums, const char *const *a, int64_t at, const float *weights, int rows,
                                 int vectors) {
    Vec x[MAX_TILE_ROWS];
    EACH_ROW (r) x[r] = vec_load((const float *)(a[r] + at));
    EACH_ROW (r) KEEP_WHOLE(x[r]);
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        START_TURN();
        Vec w[WIDE_VECTORS];
        EACH_VECTOR (v) w[v] = vec_load(weights + (lane * vectors + v) * LANES);
        EACH_VECTOR (v)
            EACH_ROW (r) sums[r][v] = vec_fma(vec_splat(x[r][lane]), w[v], sums[r][v]);
    }
}

INLINE void merge_ways(Sums sums, int rows, int vectors) {
    UNROLL for (int i = 1; i < 4; i++) if (i >= rows && rows <= 2) EACH_VECTOR (v) {
        sums[i % rows][v] += sums[i][v];
        sums[i][v] = vec_splat(0);
    }
}

// Leaves the sums at zero for the next segment.
INLINE void store_segment(const Gemm *gemm, Sums sums, int64_t segment, int first_row, int rows,
                          int vectors) {
    char *c = gemm->c + gemm->c_segments[segment];
    const int32_t *c_rows = rows_from(gemm->c_rows, first_row);
    merge_ways(sums, rows, vectors);
    EACH_ROW (r) {
        float *to = (float *)(c + c_rows[r]);
        EACH_VECTOR (v) vec_store(to + v * LANES, sums[r][v]);
        EACH_VECTOR (v) sums[r][v] = vec_splat(0);
    }
}

INLINE void gemm_tile(const Gemm *gemm, Prefetch *prefetch, int first_row, int rows, int vectors,
                      int variant) {
    (void)variant;
    Sums sums;
    const char *a[MAX_TILE_ROWS];
    start_tile(gemm, sums, a, first_row, rows, vectors);
    // One or two rows would wait for each FMA in turn, so they keep several sums over alternate k. The end
    // of a taller product does not, so that a row's result never depends on how the threads shared the rows.
    const int ways = rows <= 2 ? 4 / rows : 1;
    UNROLL for (int i = 1; i < 4; i++) if (i >= rows && ways > 1) EACH_VECTOR (v) sums[i][v] = vec_splat(0);

    const float *weights = gemm->weights;
    const int32_t *segment = gemm->a_segments, *last_segment = segment + gemm->segments;
    do {
        int64_t at = *segment;
        const int64_t end = at + gemm->length * (int64_t)sizeof(float);
        const int turns = ways > 1 && gemm->rows == rows ? (gemm->length - 1) / ways : 0;
        for (int turn = 0; turn < turns; turn++) {
            UNROLL for (int64_t way = 0; way < 4; way++) if (way < ways)
                add_products(sums + way * rows, a, at + way * (int64_t)sizeof(float),
                             weights + way * vectors * LANES, rows, vectors);
            if (rows == 1) __builtin_prefetch(weights + PAGE_FLOATS, 0, 2);
            at += ways * (int64_t)sizeof(float);
            weights += ways * vectors * LANES;
        }
        const bool unrolled = is_unrolled(rows, vectors) && ways == 1;
        for (; unrolled && at <= end - TURNS_BYTES; at += TURNS_BYTES) {
            if (BY_LANE) add_products_by_lane(sums, a, at, weights, rows, vectors);
            UNROLL for (int64_t turn = 0; turn < TURNS; turn++) if (!BY_LANE) add_products(
                sums, a, at + turn * (int64_t)sizeof(float), weights + turn * vectors * LANES, rows, vectors);
            prefetch_turns(prefetch, TURNS, TURNS * vectors * sizeof(Vec));
            weights += TURNS * vectors * LANES;
        }
        if (!unrolled || (vectors <= PANEL_VECTORS && at != end)) do {
                add_products(sums, a, at, weights, rows, vectors);
                if (ways == 1 && !unrolled) prefetch_turns(prefetch, 1, vectors * sizeof(Vec));
                weights += vectors * LANES;
            } while ((at += sizeof(float)) != end);
        if (gemm->c_segments) store_segment(gemm, sums, segment - gemm->a_segments, first_row, rows, vectors);
    } while (++segment != last_segment);

    if (gemm->c_segments) return;
    merge_ways(sums, rows, vectors);
    finish_tile(gemm, sums, first_row, rows, vectors);
}

// A load for each FMA is nearly what a core can issue, so one loop serves every size, stride and dilation.
INLINE void depthwise_tile(const Gemm *gemm, Prefetch *prefetch, int first_row, int rows, int vectors,
                           int exact) {
    (void)prefetch;
    Sums sums;
    const char *a[MAX_TILE_ROWS];
    start_tile(gemm, sums, a, first_row, rows, vectors);
    if (exact)
        EACH_ACCUMULATOR (r, v) sums[r][v] = vec_splat(0);
    const float *weights = gemm->weights;
    const int32_t *tap = gemm->a_segments, *last_tap = tap + gemm->segments;
    do {
        const int64_t at = *tap;
        EACH_VECTOR (v) {
            const Vec w = vec_load(weights + v * LANES);
            EACH_ROW (r)
                sums[r][v] = vec_fma(vec_load((const float *)(a[r] + at) + v * LANES), w, sums[r][v]);
        }
        weights += vectors * LANES;
    } while (++tap != last_tap);

    if (!exact) {
        finish_tile(gemm, sums, first_row, rows, vectors);
        return;
    }
    IntegerSums whole; // the bias comes last, as a float might round it
    EACH_ACCUMULATOR (r, v)
        whole[r][v] =
            vec_add_wrapping(vec_to_int(sums[r][v]), vec_load_i32((const int32_t *)gemm->bias + v * LANES));
    if (gemm->finish.form == FORM_SHORTS)
        store_integer_tile(gemm, whole, first_row, rows, vectors, FORM_SHORTS);
    else
        store_byte_tile(gemm, whole, first_row, rows, vectors);
}

// `weights` are at `column`, in a panel that is `width` wide.
INLINE void slide_tile(const Slide *slide, const char *const *a, int64_t first, int64_t column,
                       const float *weights, int64_t width, int rows, int vectors, int tail) {
    Sums sums;
    EACH_ACCUMULATOR (r, v) sums[r][v] = vec_load(slide->bias + column + v * LANES);
    for (const SlideTap *tap = slide->taps, *end = tap + slide->tap_count; tap != end; tap++) {
        const int64_t at = tap->offset + column * (int64_t)sizeof(float);
        if (tap->ahead)
            EACH_ROW (r)
                UNROLL for (int i = 0; i < PANEL; i += LINE_FLOATS) if (i < vectors * LANES)
                    __builtin_prefetch((const float *)(a[r] + (at + tap->ahead)) + i, 0, 2);
        EACH_VECTOR (v) {
            const Vec w = vec_load(weights + tap->number * width + v * LANES);
            EACH_ROW (r)
                sums[r][v] =
                    vec_fma(vec_load_some((const float *)(a[r] + at) + v * LANES, tail), w, sums[r][v]);
        }
    }
    apply_finish(&slide->finish, sums, first, column, rows, vectors, tail);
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
        const char *a[MAX_TILE_ROWS];
        EACH_ROW (r) a[r] = slide->a + (first + r) * slide->a_stride;
        const float *weights = slide->weights;
        int64_t column = 0;
        for (; column + PANEL <= slide->columns; column += PANEL, weights += slide->window * (int64_t)PANEL)
            slide_tile(slide, a, first, column, weights, PANEL, rows, PANEL_VECTORS, LANES);
        const int64_t width = round_up(slide->columns - column, LANES);
        for (; column + LANES <= slide->columns; column += LANES, weights += LANES)
            slide_tile(slide, a, first, column, weights, width, rows, 1, LANES);
        if (column < slide->columns)
            slide_tile(slide, a, first, column, weights, width, rows, 1,
                       (int)(slide->columns - column) & (LANES - 1));
    }
    return first;
}

// A small window waits for memory. Pixels that lie far apart are each a stream of their own, and a tall tile
// has more of those than a cache follows.
static void slide(const Slide *line) {
    const int height = TILE_ROWS(PANEL_VECTORS);
    const bool streams = line->window <= 9 && line->a_stride >= 8L * CACHE_LINE;
    const int64_t first = streams ? 0 : slide_tiles(line, 0, height);
    slide_tiles(line, slide_tiles(line, first, height / 2), 1);
}

// With so few columns that most lanes would idle, the vectors run along k instead.
INLINE void dots_tile(const Gemm *gemm, Prefetch *prefetch, int first_row, int rows, int vectors,
                      int variant) {
    (void)prefetch, (void)variant;
    Sums sums;
    const char *a[MAX_TILE_ROWS];
    start_tile(gemm, sums, a, first_row, rows, vectors);
    const float *weights = gemm->weights;
    for (int column = 0; column < gemm->columns; column++) {
        Vec dots[MAX_TILE_ROWS];
        EACH_ROW (r) dots[r] = vec_splat(0);
        for (int segment = 0; segment < gemm->segments; segment++) {
            const int64_t at = gemm->a_segments[segment];
            EACH_PART(gemm->length, {
                const Vec w = vec_load_some(weights + i, count);
                EACH_ROW (r)
                    dots[r] = vec_fma(vec_load_some((const float *)(a[r] + at) + i, count), w, dots[r]);
            });
            weights += gemm->length;
        }
        EACH_ROW (r) sums[r][0] += (Vec)((VecInt)vec_splat(vec_total(dots[r])) & (lane_numbers() == column));
    }
    finish_tile(gemm, sums, first_row, rows, vectors);
}

static void dots(const Gemm *gemm) {
    cover_rows(gemm, dots_tile, 1, 0);
}

// Apart from the other tiles, which GCC then allocates as it would without it.
static __attribute__((noinline)) void gemm_wide(const Gemm *gemm) {
    run_rows(gemm, gemm_tile, WIDE_VECTORS, 0, 1, TILE_ROWS(WIDE_VECTORS));
}

static void gemm_floats(const Gemm *gemm) {
    if (WIDE_VECTORS > PANEL_VECTORS && gemm->columns > PANEL)
        gemm_wide(gemm);
    else
        run_tiles(gemm, gemm_tile, 0, 1);
}

static void depthwise(const Gemm *gemm) {
    run_whole_tiles(gemm, depthwise_tile, false);
}

static void depthwise_exact(const Gemm *gemm) {
    run_whole_tiles(gemm, depthwise_tile, true);
}

static void pack(const float *from, int64_t k_stride, int64_t column_stride, int length, int columns,
                 float *to) {
    const int64_t width = round_up(columns, LANES);
    if (column_stride == 1) {
        for (int k = 0; k < length; k++)
            for (int c = 0; c < columns; c += LANES)
                vec_store(to + k * width + c, vec_load_some(from + k * k_stride + c, columns - c));
        return;
    }
    for (int column = 0; column < columns; column += LANES) {
        const int count = MIN(LANES, columns - column);
        const float *first = from + column * column_stride;
        int k = 0;
        for (; k_stride == 1 && k + LANES <= length; k += LANES) {
            VecInt square[LANES];
            UNROLL for (int c = 0; c < LANES; c++) square[c] =
                c < count ? (VecInt)vec_load(first + c * column_stride + k) : (VecInt){0};
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) vec_store(to + (k + i) * width + column, (Vec)square[i]);
        }
        for (; k < length; k++)
            for (int c = 0; c < LANES; c++)
                to[k * width + column + c] = c < count ? first[c * column_stride + k * k_stride] : 0;
    }
}

void PER_ISA(add_gemm)(Kernels *kernels) {
    ProductKernels *products = &kernels->products;
    products->lanes = LANES;
    products->panel = PANEL;
    products->wide_tile_rows = TILE_ROWS(WIDE_VECTORS);
    products->wide_panel = WIDE_VECTORS * LANES;
    products->tile_rows = TILE_ROWS(PANEL_VECTORS);
    products->float_cycles = FMA_CYCLES;
    products->plain_cycles = PLAIN_CYCLES;
    products->gemm = gemm_floats;
    products->dots = dots;
    products->slide = slide;
    products->depthwise = depthwise;
    products->depthwise_exact = depthwise_exact;
    products->pack = pack;
}
