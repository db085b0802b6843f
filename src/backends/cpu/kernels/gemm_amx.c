// gemm_i8 on AMX, whose registers are matrices of up to 16 rows of 64 bytes. A panel's weights already have
// the layout that it multiplies by. Products that would leave it mostly idle stay with VNNI.
#include "backends/cpu/kernels/finish_integer.h"

void add_gemm_integer_avx512vnni(Kernels *kernels);
void gemm_i8_avx512vnni(const Gemm *gemm);

// A step multiplies two strips of rows by both vectors of a panel. Registers 0 to 3 hold the sums, 4 and 5
// the strips, and 6 and 7 the weights.
enum { STRIP_ROWS = 16, STEP_BYTES = 64, SUM_BYTES = PANEL * sizeof(int32_t) };

typedef struct {
    _Alignas(CACHE_LINE) uint8_t palette;
    uint8_t reserved[15];
    uint16_t bytes[16];
    uint8_t rows[16];
} Shapes;

// GCC 12's intrinsics do not say which memory they touch.
#ifndef AMX_CONFIGURE
#define AMX_CONFIGURE(shapes) __asm__ volatile("ldtilecfg %0" : : "m"(shapes))
#define AMX_RELEASE() __asm__ volatile("tilerelease")
#define AMX_ZERO(to) __asm__ volatile("tilezero %tmm" #to)
#define AMX_LOAD(to, from, pitch)                                                                            \
    __asm__ volatile("tileloadd (%0,%1), %%tmm" #to : : "r"(from), "r"((int64_t)(pitch)) : "memory")
#define AMX_STORE(from, to, pitch)                                                                           \
    __asm__ volatile("tilestored %%tmm" #from ", (%0,%1)" : : "r"(to), "r"((int64_t)(pitch)) : "memory")
#define AMX_MULTIPLY(sums, a, weights) __asm__ volatile("tdpbusd %tmm" #weights ", %tmm" #a ", %tmm" #sums)
#endif

// Every load takes `height` rows, `pitch` apart, of `depth` bytes.
typedef struct {
    int height, depth;
    int64_t pitch;
} Loads;

// Evenly spaced rows of the product, which are a load's rows from `skipped` on. Its other rows are ignored.
typedef struct {
    const char *a;
    int first_row, rows, skipped;
} Strip;

// The last loads start early, so that none goes past the last row.
INLINE Strip strip_at(const Gemm *gemm, const Loads *loads, int first_row) {
    if (first_row == gemm->rows) return (Strip){gemm->a + gemm->a_rows[0], first_row, 0, 0};
    const int32_t *offsets = gemm->a_rows + first_row;
    const int most = MIN(loads->height, gemm->rows - first_row);
    int rows = 1, skipped = 0;
    while (rows < most && offsets[rows] - offsets[rows - 1] == loads->pitch) rows++;
    while (*offsets + (loads->height - 1 - skipped) * loads->pitch > gemm->a_rows[gemm->rows - 1]) skipped++;
    return (Strip){gemm->a + (*offsets - skipped * loads->pitch), first_row, rows, skipped};
}

// Whether AMX is the quicker. A step takes as long however little it holds.
static bool plan_loads(const Gemm *gemm, Loads *loads) {
    enum { LEAST_ROWS = 12, LEAST_LENGTH = 64, LEAST_STEP = 128 };
    const int32_t *offsets = gemm->a_rows;
    if (gemm->columns <= LANES || gemm->rows < LEAST_ROWS || gemm->segments * gemm->length < LEAST_LENGTH ||
        gemm->finish.form == FORM_SUMS)
        return false;
    *loads = (Loads){MIN(STRIP_ROWS, (gemm->rows + 1) / 2), STEP_BYTES,
                     MIN(offsets[1] - offsets[0], offsets[2] - offsets[1])};
    if (loads->pitch <= 0 || offsets[gemm->rows - 1] - offsets[0] < loads->height * loads->pitch)
        return false;
    while (gemm->length % loads->depth) loads->depth -= DOT_GROUP;
    const int first = strip_at(gemm, loads, 0).rows, second = strip_at(gemm, loads, first).rows;
    return MAX(first, second) * loads->depth >= LEAST_STEP;
}

INLINE void configure(const Loads *loads) {
    Shapes shapes = {.palette = 1};
    for (int i = 0; i < 8; i++) {
        shapes.rows[i] = (uint8_t)(i < 6 ? loads->height : loads->depth / DOT_GROUP);
        shapes.bytes[i] = (uint16_t)(i / 2 == 2 ? loads->depth : STEP_BYTES);
    }
    AMX_CONFIGURE(shapes);
}

INLINE void multiply_strips(const Gemm *gemm, const Loads *loads, const Strip strips[2], Prefetch *prefetch) {
    AMX_ZERO(0);
    AMX_ZERO(1);
    AMX_ZERO(2);
    AMX_ZERO(3);
    const char *weights = gemm->weights;
    for (int segment = 0; segment < gemm->segments; segment++) {
        const int64_t start = gemm->a_segments[segment], end = start + gemm->length;
        for (int64_t at = start; at < end; at += loads->depth, weights += (int64_t)loads->depth * PANEL) {
            AMX_LOAD(4, strips[0].a + at, loads->pitch);
            AMX_LOAD(6, weights, SUM_BYTES);
            AMX_MULTIPLY(0, 4, 6);
            AMX_LOAD(7, weights + sizeof(Vec), SUM_BYTES);
            AMX_MULTIPLY(1, 4, 7);
            AMX_LOAD(5, strips[1].a + at, loads->pitch);
            AMX_MULTIPLY(2, 5, 6);
            AMX_MULTIPLY(3, 5, 7);
            for (int64_t i = 0; i < prefetch->step; i += CACHE_LINE)
                __builtin_prefetch(prefetch->address + i, 0, 2);
            prefetch->address += prefetch->step;
        }
    }
}

typedef VecInt RowOfSums[PANEL_VECTORS];

INLINE void finish_rows(const Gemm *gemm, RowOfSums *stored, int first_row, int rows) {
    const int vectors = PANEL_VECTORS;
    IntegerSums sums;
    fetch_results(gemm, first_row, rows);
    EACH_ACCUMULATOR (r, v)
        sums[r][v] = vec_add_wrapping(stored[r][v], vec_load_i32((const int32_t *)gemm->bias + v * LANES));
    add_row_bias(gemm, sums, first_row, rows, vectors);
    store_in_form(gemm, sums, first_row, rows, vectors, gemm->finish.form);
}

static __attribute__((noinline)) void finish_strip(const Gemm *gemm, const Strip *strip, RowOfSums *stored) {
    int row = 0;
    for (; row + MAX_TILE_ROWS <= strip->rows; row += MAX_TILE_ROWS)
        finish_rows(gemm, stored + strip->skipped + row, strip->first_row + row, MAX_TILE_ROWS);
    for (; row < strip->rows; row++)
        finish_rows(gemm, stored + strip->skipped + row, strip->first_row + row, 1);
}

static void gemm_amx(const Gemm *gemm) {
    Loads loads;
    if (!plan_loads(gemm, &loads)) {
        gemm_i8_avx512vnni(gemm);
        return;
    }
    configure(&loads);
    const int64_t steps =
        divide_up(gemm->rows, 2L * loads.height) * gemm->segments * (gemm->length / loads.depth);
    Prefetch prefetch = {gemm->ahead.start, gemm->ahead.start ? gemm->ahead.bytes / steps : 0};
    RowOfSums stored[2][STRIP_ROWS];
    for (int row = 0; row < gemm->rows;) {
        Strip strips[2];
        for (int i = 0; i < 2; row += strips[i++].rows) strips[i] = strip_at(gemm, &loads, row);
        multiply_strips(gemm, &loads, strips, &prefetch);
        AMX_STORE(0, &stored[0][0][0], SUM_BYTES);
        AMX_STORE(1, &stored[0][0][1], SUM_BYTES);
        AMX_STORE(2, &stored[1][0][0], SUM_BYTES);
        AMX_STORE(3, &stored[1][0][1], SUM_BYTES);
        for (int i = 0; i < 2; i++) finish_strip(gemm, &strips[i], stored[i]);
    }
    AMX_RELEASE(); // the host may use these registers too, and the system need not save them
}

void add_gemm_integer_amx(Kernels *kernels) {
    add_gemm_integer_avx512vnni(kernels);
    kernels->products.gemm_i8 = gemm_amx;
    kernels->products.i8_cycles /= 3; // loads and the finish leave that much of a peak of 8
}
