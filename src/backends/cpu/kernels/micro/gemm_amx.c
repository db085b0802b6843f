// The GEMM of bytes on AMX, whose registers are matrices of up to 16 rows of 64 bytes. A panel's weights
// already have the layout that it multiplies by. Products that would leave it mostly idle stay with VNNI.
#include "backends/cpu/kernels/epilogue_integer.h"

#if AMX
void gemm_i8_avx512vnni(const Gemm *gemm);

// A step multiplies two strips of rows by both vectors of a panel. Registers 0 to 3 hold the sums, 4 and 5
// the strips, and 6 and 7 the weights.
enum { STRIP_ROWS = 16, STEP_BYTES = 64, SUM_BYTES = NR * sizeof(int32_t) };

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

// The rows of the product that two strips hold. A strip may also hold others, such as an image's padding.
typedef struct {
    const char *starts[2];
    int first_row, rows;
    uint8_t places[2 * STRIP_ROWS]; // of each row, among the strips'
} Strips;

// The last strips start early, so that none goes past the last row.
static void find_strips(const Gemm *gemm, const Loads *loads, int first_row, Strips *found) {
    const int32_t *offsets = gemm->a_rows + first_row;
    const int left = gemm->rows - first_row, height = loads->height;
    const int64_t pitch = loads->pitch, latest = offsets[left - 1] - (height - 1) * pitch;
    int rows = 0;
    for (int strip = 0; strip < 2; strip++) {
        int64_t at = offsets[MIN(rows, left - 1)];
        while (at > latest) at -= pitch;
        found->starts[strip] = gemm->a + at;
        for (int i = 0; i < height && rows < left; i++, at += pitch)
            if (offsets[rows] == at) found->places[rows++] = (uint8_t)(strip * STRIP_ROWS + i);
    }
    found->first_row = first_row;
    found->rows = rows;
}

// Finds the first rows too, and says whether AMX is the quicker. A step takes as long however little it
// holds.
static bool plan_loads(const Gemm *gemm, Loads *loads, Strips *first) {
    enum { SET_UP_CYCLES = 450, STORE_CYCLES = 200, STEP_CYCLES = 64 };
    const int64_t length = (int64_t)gemm->segments * gemm->length,
                  vnni_cycles = gemm->rows * (length / DOT_GROUP);
    if (gemm->columns <= LANES || gemm->rows < MAX_MR || gemm->epilogue.format == FORMAT_SUMS ||
        vnni_cycles < SET_UP_CYCLES + STORE_CYCLES ||
        length / DOT_GROUP * 2 * STRIP_ROWS <= STORE_CYCLES + STEP_CYCLES)
        return false;
    const int32_t *offsets = gemm->a_rows;
    const int32_t pitch = MIN(offsets[1] - offsets[0], offsets[2] - offsets[1]),
                  span = (offsets[gemm->rows - 1] - offsets[0]) / pitch;
    *loads = (Loads){MIN(STRIP_ROWS, span / 2 + 1), STEP_BYTES, pitch};
    while (gemm->length % loads->depth) loads->depth -= DOT_GROUP;
    find_strips(gemm, loads, 0, first);
    return SET_UP_CYCLES +
               divide_up(gemm->rows, first->rows) * (STORE_CYCLES + length / loads->depth * STEP_CYCLES) <
           vnni_cycles;
}

INLINE void configure(const Loads *loads) {
    Shapes shapes = {.palette = 1};
    for (int i = 0; i < 8; i++) {
        shapes.rows[i] = (uint8_t)(i < 6 ? loads->height : loads->depth / DOT_GROUP);
        shapes.bytes[i] = (uint16_t)(i / 2 == 2 ? loads->depth : STEP_BYTES);
    }
    AMX_CONFIGURE(shapes);
}

INLINE void multiply_strips(const Gemm *gemm, const Loads *loads, const char *const strips[2],
                            Prefetcher *prefetcher) {
    AMX_ZERO(0);
    AMX_ZERO(1);
    AMX_ZERO(2);
    AMX_ZERO(3);
    const char *weights = gemm->weights;
    for (int segment = 0; segment < gemm->segments; segment++) {
        const int64_t start = gemm->a_segments[segment], end = start + gemm->length;
        for (int64_t at = start; at < end; at += loads->depth, weights += (int64_t)loads->depth * NR) {
            AMX_LOAD(4, strips[0] + at, loads->pitch);
            AMX_LOAD(6, weights, SUM_BYTES);
            AMX_MULTIPLY(0, 4, 6);
            AMX_LOAD(7, weights + sizeof(Vec), SUM_BYTES);
            AMX_MULTIPLY(1, 4, 7);
            AMX_LOAD(5, strips[1] + at, loads->pitch);
            AMX_MULTIPLY(2, 5, 6);
            AMX_MULTIPLY(3, 5, 7);
            for (int64_t i = 0; i < prefetcher->step; i += CACHE_LINE)
                __builtin_prefetch(prefetcher->address + i, 0, 2);
            prefetcher->address += prefetcher->step;
        }
    }
}

typedef VecInt RowOfSums[NR_VECTORS];

INLINE void epilogue_of_rows(const Gemm *gemm, RowOfSums *stored, const Strips *found, int first, int rows) {
    const int vectors = NR_VECTORS, first_row = found->first_row + first;
    IntegerSums sums;
    prefetch_results(gemm, first_row, rows);
    EACH_ACCUMULATOR (r, v)
        sums[r][v] = vec_add_wrapping(stored[found->places[first + r]][v],
                                      vec_load_i32((const int32_t *)gemm->bias + v * LANES));
    add_row_bias(gemm, sums, first_row, rows, vectors);
    store_in_format(gemm, sums, first_row, rows, vectors, gemm->epilogue.format);
}

static __attribute__((noinline)) void epilogue_of_strips(const Gemm *gemm, const Strips *found) {
    _Static_assert(sizeof(RowOfSums[2 * STRIP_ROWS]) <= GEMM_SCRATCH_BYTES, "the sums fit the scratch");
    RowOfSums *stored = gemm->scratch;
    AMX_STORE(0, &stored[0][0], SUM_BYTES);
    AMX_STORE(1, &stored[0][1], SUM_BYTES);
    AMX_STORE(2, &stored[STRIP_ROWS][0], SUM_BYTES);
    AMX_STORE(3, &stored[STRIP_ROWS][1], SUM_BYTES);
    int row = 0;
    for (; row + MAX_MR <= found->rows; row += MAX_MR) epilogue_of_rows(gemm, stored, found, row, MAX_MR);
    for (; row < found->rows; row++) epilogue_of_rows(gemm, stored, found, row, 1);
}

void PER_ISA(gemm_amx)(const Gemm *gemm) {
    Loads loads;
    Strips found;
    if (!plan_loads(gemm, &loads, &found)) {
        gemm_i8_avx512vnni(gemm);
        return;
    }
    configure(&loads);
    const int64_t steps = divide_up(gemm->rows, found.rows) * gemm->segments * (gemm->length / loads.depth);
    Prefetcher prefetcher = {gemm->prefetch.start, gemm->prefetch.start ? gemm->prefetch.bytes / steps : 0};
    for (;;) {
        multiply_strips(gemm, &loads, found.starts, &prefetcher);
        epilogue_of_strips(gemm, &found);
        const int next = found.first_row + found.rows;
        if (next == gemm->rows) break;
        find_strips(gemm, &loads, next, &found);
    }
    AMX_RELEASE(); // the host may use these registers too, and the system need not save them
}
#endif
