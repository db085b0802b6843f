// The GEMM of bytes on AMX. A panel's weights already have the layout that it multiplies by. Products that
// would leave it mostly idle stay with VNNI.
#if AMX
#include "backends/cpu/kernels/epilogue_integer.h"
#include "backends/cpu/kernels/micro/amx.h"

void gemm_i8_avx512vnni(const Gemm *gemm);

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
    *loads = loads_for(gemm, STEP_BYTES);
    while (gemm->length % loads->depth) loads->depth -= DOT_GROUP;
    find_strips(gemm, loads, 0, first);
    return SET_UP_CYCLES +
               divide_up(gemm->rows, first->rows) * (STORE_CYCLES + length / loads->depth * STEP_CYCLES) <
           vnni_cycles;
}

INLINE void multiply_strips(const Gemm *gemm, const Loads *loads, const char *const strips[2],
                            Prefetcher *prefetcher) {
    zero_sums();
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
            prefetch_step(prefetcher);
        }
    }
}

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
    RowOfSums *stored = gemm->scratch;
    store_sums(stored);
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
    do {
        multiply_strips(gemm, &loads, found.starts, &prefetcher);
        epilogue_of_strips(gemm, &found);
    } while (find_next_strips(gemm, &loads, &found));
    AMX_RELEASE();
}
#endif
