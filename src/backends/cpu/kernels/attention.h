// The kernel of float attention. It reads the keys and values where they lie, and packs neither.
#pragma once

#include "backends/cpu/kernels/microkernel.h"
#include "base/maths.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    KEY_BLOCK = 64,  // keys whose scores exist at one time
    BAND_PANELS = 8, // of NR queries each, that meet a block of keys while it is in the cache
    MOST_HEADS = 8,  // in one call of attend_few
    FEW_QUERIES = 8, // no instruction set takes more than these one at a time
};

// The keys or the values. Element i of key j is at data + j * key_stride + i * stride, and one of the two
// strides is 1.
typedef struct {
    const float *data;
    int64_t key_stride, stride;
} KeyMatrix;

// A number for each score: that of query r and key j is at data + rows[r] + j * stride.
typedef struct {
    const float *data; // or NULL
    const int64_t *rows;
    int64_t stride; // 0 or 1
    bool selects;   // as Attention.mask_selects
} ScoreMatrix;

// A key whose mask is `hidden_mask` or less has no weight beside a score of `seen_score` or more. A mask that
// is added needs a wide margin, which the key's own score might make up. One that selects is that score.
static inline float hidden_mask(const ScoreMatrix *mask) {
    return mask->selects ? -9e3F : -1e8F;
}

static inline float seen_score(const ScoreMatrix *mask) {
    return mask->selects ? -8e3F : -1e7F;
}

// A panel of queries whose highest score is further from zero is computed again, in float32.
#define MODERATE_SCORE 64.0F

typedef struct {
    int first, last; // the last is not included
} KeyRange;

// What a query's softmax divided by: the sum of exp(score - highest).
typedef struct {
    float highest, total;
} SoftmaxSum;

// out = softmax(scale * q k + bias + mask) v, for at most BAND_PANELS * NR queries that share their keys and
// values. Offsets are in floats, and no size is 0.
//
// A hidden key may be left out if the query has seen another.
typedef struct {
    int queries, keys, depth, width;
    float scale, cap; // see Attention.cap
    const float *q;
    float *out;
    const int64_t *q_rows, *out_rows;
    KeyMatrix k, v;
    ScoreMatrix bias, mask;
    SoftmaxSum *sums; // NULL, or a second result for each query
    float *scratch;   // aligned, of attention_scratch floats
    // NULL, or a row with FORMAT_OWN and the set's usual NR, for both products of all but a few queries.
    const Microkernel *kernel;
    char *staging; // for that: aligned, of attention_staging bytes
} QueryBand;

// `nr` is that of the set's usual register tile.
static inline int64_t attention_scratch(const QueryBand *band, int nr) {
    const int64_t panel = (round_up(band->depth, nr) + round_up(band->width, nr) + 2) * nr;
    return MAX((int64_t)KEY_BLOCK * nr + divide_up(band->queries, nr) * panel,
               MIN(band->queries, FEW_QUERIES) * round_up(band->keys, nr));
}

// A staged block has room for this many rows of as many floats.
static inline int64_t staged_side(const QueryBand *band) {
    return round_up(MAX(band->depth, band->width), KEY_BLOCK);
}

// The micro-kernel's scratch, two blocks, a panel and two tables of rows.
static inline int64_t attention_staging(const QueryBand *band) {
    const int64_t side = staged_side(band);
    return GEMM_SCRATCH_BYTES + (2 * side + band->kernel->nr + 2) * side * (int64_t)sizeof(float);
}

typedef struct {
    void (*attend)(const QueryBand *band);
    // At most FEW_QUERIES of each of some heads, which have the same sizes, strides and mask. Their keys and
    // values are read side by side.
    void (*attend_few)(const QueryBand *bands, int heads, int first_query, int count);
    // All the keys but those at either end that the mask hides from each of these queries: the future, the
    // past beyond a window, padding, or the empty part of a cache. If that leaves none, all of them.
    KeyRange (*visible_keys)(const QueryBand *band, int first_query, int count);
} AttentionKernels;
