// What attention.c shares with attention_few.c.
#pragma once

#include "backends/cpu/kernels/tiles.h"
#include "backends/cpu/vector/functions.h"

KeyRange PER_ISA(visible_keys)(const QueryBand *band, int first_query, int count);
void PER_ISA(attend_few)(const QueryBand *bands, int heads, int first_query, int count);

// Whether a query has found no score in the range that outweighs those outside it.
INLINE bool needs_hidden_keys(const QueryBand *band, KeyRange range, const float *highest, int count) {
    if (range.last - range.first == band->keys) return false;
    for (int i = 0; i < count; i++)
        if (highest[i] < seen_score(&band->mask)) return true;
    return false;
}

// Rows of a head are short and far apart, which the processor's own prefetcher does not follow.
INLINE void prefetch_run(const float *start, int64_t count) {
    for (int64_t i = 0; i < count; i += CACHE_LINE / sizeof(float)) __builtin_prefetch(start + i);
}

INLINE Vec masked_scores(Vec scores, Vec mask, bool selects) {
    return selects ? vec_select_negative(mask, mask, scores) : scores + mask;
}

INLINE Vec weight_of(Vec score, Vec highest) {
    return vec_exp2_of_negative((score - highest) * LOG2_E);
}
