// Attention for one query or a few, as in a decoder's step. Vectors run along whichever side of the keys and
// values is adjacent, and memory sets the pace: each piece of them is fetched once, for all the queries.
#include "backends/cpu/kernels/attention_few.h"

#include "backends/cpu/kernels/lanes.h"

enum {
    TOGETHER = 4,     // independent sums, to hide their latency
    PIECE_LINES = 16, // that stay in the cache from one query to the next
    AHEAD = 32,       // lines, to be prefetched
};

INLINE bool hides_all(const float *mask) {
    return !vec_any_negative(~(vec_load(mask) <= HIDDEN_MASK));
}

KeyRange PER_ISA(visible_keys)(const QueryBand *band, int first_query, int count) {
    const ScoreMatrix *mask = &band->mask;
    if (!mask->data || !mask->stride) return (KeyRange){0, band->keys};
    KeyRange range = {band->keys, 0};
    const int64_t *rows = mask->rows + first_query;
    for (int r = count - 1; r >= 0 && range.last - range.first < band->keys; r--) {
        if (r && rows[r] == rows[r - 1]) continue;
        const float *row = mask->data + rows[r];
        int first = 0, last = band->keys;
        while (last - LANES >= range.last && hides_all(row + last - LANES)) last -= LANES;
        while (last > range.last && row[last - 1] <= HIDDEN_MASK) last--;
        while (first + LANES <= range.first && hides_all(row + first)) first += LANES;
        while (first < range.first && row[first] <= HIDDEN_MASK) first++;
        range = (KeyRange){first, last};
    }
    return range.first < range.last ? range : (KeyRange){0, band->keys};
}

// A few vectors times one matrix, which is `lines` runs of `length` adjacent floats.
typedef struct {
    int count;
    const float *from[FEW_QUERIES];
    float *to[FEW_QUERIES];
    const float *matrix;
    int64_t stride;
    int lines, length;
} FewProducts;

// Lane i of the result is the total of sums[i].
INLINE Vec totals(Vec sums[LANES]) {
    const VecInt even = 2 * lane_numbers();
    UNROLL for (int round = 1; round < 5; round++) {
        UNROLL for (int64_t i = 0; i < LANES / 2; i++) if (i < LANES >> round) {
            const VecInt a = (VecInt)sums[2 * i], b = (VecInt)sums[2 * i + 1];
            sums[i] = (Vec)pick_lanes(a, b, even) + (Vec)pick_lanes(a, b, even + 1);
        }
    }
    return sums[0];
}

// to[j] is the dot product of `from` and line j.
static void multiply_along(const FewProducts *p) {
    const int length = p->length;
    for (int64_t first = 0; first < p->lines; first += LANES) {
        for (int query = 0; query < p->count; query++) {
            const float *from = p->from[query];
            const int64_t ahead = query ? 0 : AHEAD * p->stride;
            Vec sums[LANES];
            for (int j = 0; j < LANES; j += TOGETHER) {
                const float *lines[TOGETHER];
                Vec part[TOGETHER] = {{0}};
                UNROLL for (int r = 0; r < TOGETHER; r++) lines[r] =
                    p->matrix + MIN(first + j + r, p->lines - 1) * p->stride;
                EACH_PART(length, {
                    const Vec x = vec_load_some(from + i, count);
                    UNROLL for (int r = 0; r < TOGETHER; r++) {
                        __builtin_prefetch(lines[r] + i + ahead, 0, 2);
                        part[r] = vec_fma(x, vec_load_some(lines[r] + i, count), part[r]);
                    }
                });
                UNROLL for (int r = 0; r < TOGETHER; r++) sums[j + r] = part[r];
            }
            vec_store_some(p->to[query] + first, totals(sums), p->lines - (int)first);
        }
    }
}

// Adds a piece of the lines, over so many vectors of which each has `count` lanes.
INLINE void add_lines(const FewProducts *p, int64_t first, int64_t at, int vectors, int count) {
    const int64_t last = MIN(first + PIECE_LINES, p->lines), stride = p->stride;
    for (int query = 0; query < p->count; query++) {
        const float *from = p->from[query], *line = p->matrix + first * stride + at;
        const int64_t ahead = query ? 0 : AHEAD * stride;
        float *to = p->to[query] + at;
        Vec sums[TOGETHER] = {{0}};
        for (int64_t j = first; j < last; j++, line += stride) {
            UNROLL for (int64_t v = 0; v < TOGETHER; v++) if (v < vectors) {
                __builtin_prefetch(line + v * LANES + ahead, 0, 2);
                sums[v] = vec_fma(vec_splat(from[j]), vec_load_some(line + v * LANES, count), sums[v]);
            }
        }
        UNROLL for (int64_t v = 0; v < TOGETHER; v++) if (v < vectors) {
            if (first) sums[v] += vec_load_some(to + v * LANES, count);
            vec_store_some(to + v * LANES, sums[v], count);
        }
    }
}

// `to` is the sum of from[j] times line j.
static void multiply_across(const FewProducts *p) {
    const int whole = p->length / LANES;
    for (int64_t first = 0; first < p->lines; first += PIECE_LINES) {
        for (int64_t v = 0; v < whole; v += TOGETHER)
            WITH_CONSTANT(vectors, TOGETHER, MIN(whole - v, TOGETHER),
                          add_lines(p, first, v * LANES, vectors, LANES));
        if (p->length % LANES) add_lines(p, first, (int64_t)whole * LANES, 1, p->length % LANES);
    }
}

// Multiplies by a matrix of `depth` x `columns`.
static void multiply(FewProducts *p, int depth, int64_t k_stride, int columns, int64_t column_stride) {
    const bool along = k_stride == 1 && (column_stride != 1 || depth > 1);
    INVARIANT(along || column_stride == 1);
    p->stride = along ? column_stride : k_stride;
    p->lines = along ? columns : depth;
    p->length = along ? depth : columns;
    (along ? multiply_along : multiply_across)(p);
}

INLINE Vec apply(const ScoreMatrix *mask, int query, int key, int count, Vec scores) {
    if (!mask->data) return scores;
    const float *row = mask->data + mask->rows[query];
    return masked_scores(scores, mask->stride ? vec_load_some(row + key, count) : vec_splat(*row),
                         mask->selects);
}

// Turns a query's products into weights that add up to 1, and returns its highest score.
static float weigh(const QueryBand *band, int query, KeyRange range, float *row) {
    const int keys = range.last - range.first;
    Vec most = vec_splat(-FLT_MAX), total = {0};
    EACH_PART(keys, {
        Vec scores = vec_load_some(row + i, count) * band->scale;
        if (band->cap != 0) scores = band->cap * vec_tanh(scores);
        scores = apply(&band->bias, query, range.first + (int)i, count, scores);
        scores = apply(&band->mask, query, range.first + (int)i, count, scores);
        if (count < LANES) scores = vec_select(lane_numbers() < count, scores, vec_splat(-INFINITY));
        vec_store(row + i, scores);
        most = vec_max(scores, most);
    });
    const float highest = vec_highest(most);
    for (int64_t i = 0; i < keys; i += LANES) {
        const Vec weights = weight_of(vec_load(row + i), vec_splat(highest));
        vec_store(row + i, weights);
        total += weights;
    }
    const float sum = vec_total(total), share = 1 / sum;
    if (band->sums) band->sums[query] = (SoftmaxSum){highest, sum};
    for (int64_t i = 0; i < keys; i += LANES) vec_store(row + i, vec_load(row + i) * share);
    return highest;
}

// Leaves each query's weights in the scratch, where `p->to` points. Fails if the range is too short.
static bool find_weights(const QueryBand *band, int first_query, KeyRange range, FewProducts *p) {
    const int count = p->count;
    for (int i = 0; i < count; i++) {
        p->from[i] = band->q + band->q_rows[first_query + i];
        p->to[i] = band->scratch + i * round_up(band->keys, LANES);
    }
    p->matrix = band->k.data + range.first * band->k.key_stride;
    multiply(p, band->depth, band->k.stride, range.last - range.first, band->k.key_stride);
    float highest[FEW_QUERIES];
    for (int i = 0; i < count; i++) highest[i] = weigh(band, first_query + i, range, p->to[i]);
    return !needs_hidden_keys(band, range, highest, count);
}

void PER_ISA(attend_few)(const QueryBand *band, int first_query, int count) {
    INVARIANT(count <= FEW_QUERIES);
    FewProducts p = {.count = count};
    KeyRange range = PER_ISA(visible_keys)(band, first_query, count);
    while (!find_weights(band, first_query, range, &p)) range = (KeyRange){0, band->keys};
    for (int i = 0; i < count; i++) {
        p.from[i] = p.to[i];
        p.to[i] = band->out + band->out_rows[first_query + i];
    }
    p.matrix = band->v.data + range.first * band->v.key_stride;
    multiply(&p, range.last - range.first, band->v.key_stride, band->width, band->v.stride);
}
