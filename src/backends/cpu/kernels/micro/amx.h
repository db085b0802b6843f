// What the GEMMs on AMX share. Its registers are matrices of up to 16 rows of 64 bytes.
#pragma once

#include "backends/cpu/kernels/tiles.h"

#if AMX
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
// The host may use these registers too, and the system need not save them.
#define AMX_RELEASE() __asm__ volatile("tilerelease")
#define AMX_ZERO(to) __asm__ volatile("tilezero %tmm" #to)
#define AMX_LOAD(to, from, pitch)                                                                            \
    __asm__ volatile("tileloadd (%0,%1), %%tmm" #to : : "r"(from), "r"((int64_t)(pitch)) : "memory")
// For data that will not be read again while it is in L1.
#define AMX_LOAD_ONCE(to, from, pitch)                                                                       \
    __asm__ volatile("tileloaddt1 (%0,%1), %%tmm" #to : : "r"(from), "r"((int64_t)(pitch)) : "memory")
#define AMX_STORE(from, to, pitch)                                                                           \
    __asm__ volatile("tilestored %%tmm" #from ", (%0,%1)" : : "r"(to), "r"((int64_t)(pitch)) : "memory")
#define AMX_MULTIPLY(sums, a, weights) __asm__ volatile("tdpbusd %tmm" #weights ", %tmm" #a ", %tmm" #sums)
#define AMX_MULTIPLY_BF16(sums, a, weights)                                                                  \
    __asm__ volatile("tdpbf16ps %tmm" #weights ", %tmm" #a ", %tmm" #sums)
#endif

// Every load takes `height` rows, `pitch` apart, of `depth` bytes.
typedef struct {
    int height, depth;
    int64_t pitch;
} Loads;

INLINE Loads loads_for(const Gemm *gemm, int depth) {
    if (gemm->rows == 1) return (Loads){1, depth, depth};
    const int32_t *offsets = gemm->a_rows;
    const int32_t first = offsets[1] - offsets[0],
                  pitch = gemm->rows > 2 ? MIN(first, offsets[2] - offsets[1]) : first,
                  span = (offsets[gemm->rows - 1] - offsets[0]) / pitch;
    return (Loads){MIN(STRIP_ROWS, span / 2 + 1), depth, pitch};
}

// The rows of the product that two strips hold. A strip may also hold others, such as an image's padding.
typedef struct {
    const char *starts[2];
    int first_row, rows;
    uint8_t places[2 * STRIP_ROWS]; // of each row, among the strips'
} Strips;

// The last strips start early, so that none goes past the last row.
static inline void find_strips(const Gemm *gemm, const Loads *loads, int first_row, Strips *found) {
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

// False after the last.
INLINE bool find_next_strips(const Gemm *gemm, const Loads *loads, Strips *found) {
    const int next = found->first_row + found->rows;
    if (next < gemm->rows) find_strips(gemm, loads, next, found);
    return next < gemm->rows;
}

INLINE void configure(const Loads *loads) {
    Shapes shapes = {.palette = 1};
    for (int i = 0; i < 8; i++) {
        shapes.rows[i] = (uint8_t)(i < 6 ? loads->height : loads->depth / DOT_GROUP);
        shapes.bytes[i] = (uint16_t)(i / 2 == 2 ? loads->depth : STEP_BYTES);
    }
    AMX_CONFIGURE(shapes);
}

INLINE void zero_sums(void) {
    AMX_ZERO(0);
    AMX_ZERO(1);
    AMX_ZERO(2);
    AMX_ZERO(3);
}

INLINE void prefetch_step(Prefetcher *prefetcher) {
    for (int64_t i = 0; i < prefetcher->step; i += CACHE_LINE)
        __builtin_prefetch(prefetcher->address + i, 0, 2);
    prefetcher->address += prefetcher->step;
}

typedef VecInt RowOfSums[NR_VECTORS];

INLINE void store_sums(RowOfSums *stored) {
    _Static_assert(sizeof(RowOfSums[2 * STRIP_ROWS]) <= GEMM_SCRATCH_BYTES, "the sums fit the scratch");
    AMX_STORE(0, &stored[0][0], SUM_BYTES);
    AMX_STORE(1, &stored[0][1], SUM_BYTES);
    AMX_STORE(2, &stored[STRIP_ROWS][0], SUM_BYTES);
    AMX_STORE(3, &stored[STRIP_ROWS][1], SUM_BYTES);
}
#endif
