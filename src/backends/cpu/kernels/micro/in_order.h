// The weights of a register tile, loaded for the Arm cores that run instructions in order. Those wait for a
// load where its value is first used, and load 64 bits a cycle. So each vector is fetched two vectors before
// its turn, in three instructions that issue beside the multiplies:
//
//     multiply row 0 by w[i]
//     ldr d   the low half of w[i + 2]
//     ins     the high half of w[i + 1], from a general register
//     multiply row 1 by w[i]
//     ldr x   the high half of w[i + 2]
//     multiply the other rows by w[i]
//
// A Cortex-A55 pairs each of the three with a multiply. An A53 pairs the first two with each other.
#pragma once

#include "backends/cpu/kernels/tiles.h"

#if BY_LANE
enum { STREAM_VECTORS = LANES * NR_VECTORS, STREAM_SLOTS = 3, LEAST_STREAMED_ROWS = 3 };

// A whole panel's weights for the four lanes of a vector of A.
typedef struct {
    const char *from;
    VecInt w[STREAM_VECTORS];
    uint64_t high[STREAM_VECTORS];
} WeightStream;

INLINE void stream_start(WeightStream *stream, const void *from) {
    stream->from = from;
    UNROLL for (int i = 0; i < 2; i++) stream->w[i] = vec_load_i32((const int32_t *)from + i * LANES);
    KEEP_LOADS_HERE();
}

// Follows the multiply of a row by w[i].
INLINE void stream_advance(WeightStream *stream, int i, int row) {
    const char *later = stream->from + (i + 2) * sizeof(Vec);
    KEEP_LOADS_HERE();
    if (row == 0 && i + 2 < STREAM_VECTORS) stream->w[i + 2] = vec_load_low((i + 2) % STREAM_SLOTS, later);
    if (row == 0 && i > 0 && i + 1 < STREAM_VECTORS)
        stream->w[i + 1] = vec_insert_high((i + 1) % STREAM_SLOTS, stream->w[i + 1], stream->high[i + 1]);
    if (row == 1 && i + 2 < STREAM_VECTORS)
        memcpy(&stream->high[i + 2], later + sizeof(uint64_t), sizeof(uint64_t));
    KEEP_LOADS_HERE();
}
#endif
