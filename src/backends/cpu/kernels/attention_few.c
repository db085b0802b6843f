// Attention for one query or a few, as in a decoder's step. Vectors run along whichever side of the keys and
// values is adjacent, and memory sets the pace: each line of them is fetched once, for all the queries.
#include "backends/cpu/kernels/attention_few.h"

#include "backends/cpu/kernels/lanes.h"

enum {
    TILE_QUERIES = 3, // a register tile has these,
    TOGETHER = 4,     // by so many lines or vectors
    STREAMS = TOGETHER,
    AHEAD = 256, // floats, to be prefetched
};

#define EACH_QUERY(q) UNROLL for (int q = 0; q < TILE_QUERIES; q++) if (q < queries)
#define EACH_OF(r, count) UNROLL for (int64_t r = 0; r < TOGETHER; r++) if (r < (count))

INLINE bool hides_all(const float *mask, float hidden) {
    return !vec_any_negative(~(vec_load(mask) <= hidden));
}

KeyRange PER_ISA(visible_keys)(const QueryBand *band, int first_query, int count) {
    const ScoreMatrix *mask = &band->mask;
    if (!mask->data || !mask->stride) return (KeyRange){0, band->keys};
    const float hidden = hidden_mask(mask);
    KeyRange range = {band->keys, 0};
    const int64_t *rows = mask->rows + first_query;
    for (int r = count - 1; r >= 0 && range.last - range.first < band->keys; r--) {
        if (r && rows[r] == rows[r - 1]) continue;
        const float *row = mask->data + rows[r];
        int first = 0, last = band->keys;
        while (last - LANES >= range.last && hides_all(row + last - LANES, hidden)) last -= LANES;
        while (last > range.last && row[last - 1] <= hidden) last--;
        while (first + LANES <= range.first && hides_all(row + first, hidden)) first += LANES;
        while (first < range.first && row[first] <= hidden) first++;
        range = (KeyRange){first, last};
    }
    return range.first < range.last ? range : (KeyRange){0, band->keys};
}

// Keys or values, as `count` lines of `length` adjacent floats. A core fetches several streams of memory
// nearly twice as fast as one, so the lines are cut into STREAMS parts, which are read side by side.
typedef struct {
    const float *data;
    int64_t stride;
    int count, length;
    int part;      // lines in each stream, or fewer in the last
    bool along;    // a product sums along each line, and not across them
    int64_t ahead; // from a float to the one to prefetch
} Lines;

// Of a matrix that is `depth` x `columns`.
static Lines lines_of(const float *data, int depth, int64_t k_stride, int columns, int64_t column_stride) {
    const bool along = k_stride == 1 && (column_stride != 1 || depth > 1);
    INVARIANT(along || column_stride == 1);
    const int count = along ? columns : depth, length = along ? depth : columns;
    const int64_t stride = along ? column_stride : k_stride;
    return (Lines){data,
                   stride,
                   count,
                   length,
                   (int)divide_up(count, STREAMS),
                   along,
                   length > 2 * AHEAD ? AHEAD : divide_up(AHEAD, length) * stride};
}

static void prefetch_start(const Lines *lines) {
    for (int64_t j = 0; j < lines->count; j += lines->part)
        prefetch_run(lines->data + j * lines->stride, MIN(lines->length, AHEAD));
}

// A few vectors times one head's lines.
typedef struct {
    Lines lines;
    const float *from[FEW_QUERIES];
    float *to[FEW_QUERIES];
} FewProducts;

// Within each four lanes: a0 + a1, a2 + a3, b0 + b1, b2 + b3.
INLINE Vec add_pairs(Vec a, Vec b) {
    const VecInt lane = lane_numbers(), even = (lane & ~3) + (lane & 1) * 2 + (lane & 2) * (LANES / 2);
    return (Vec)pick_lanes((VecInt)a, (VecInt)b, even) + (Vec)pick_lanes((VecInt)a, (VecInt)b, even + 1);
}

INLINE void find_totals(const Vec sums[TOGETHER], float totals[TOGETHER]) {
    const Vec all = add_pairs(add_pairs(sums[0], sums[1]), add_pairs(sums[2], sums[3]));
    float __attribute__((vector_size(TOGETHER * sizeof(float)))) fours[LANES / TOGETHER];
    memcpy(fours, &all, sizeof all);
    UNROLL for (int i = 1; i < LANES / TOGETHER; i++) fours[0] += fours[i];
    memcpy(totals, fours, sizeof *fours);
}

// to[j] is the dot product of `from` and line j, for one line of each stream.
INLINE void dot_lines(const Lines *lines, int64_t first, const float *const *from, float *const *to,
                      int queries) {
    const int64_t ahead = lines->ahead;
    const int length = lines->length;
    int64_t j[STREAMS];
    const float *line[STREAMS];
    Vec sums[TILE_QUERIES][STREAMS];
    EACH_OF (r, STREAMS) {
        j[r] = MIN(first + r * lines->part, lines->count - 1);
        line[r] = lines->data + j[r] * lines->stride;
        EACH_QUERY (q) sums[q][r] = vec_splat(0);
    }
    EACH_PART(length, {
        Vec x[TILE_QUERIES];
        EACH_QUERY (q) x[q] = vec_load_some(from[q] + i, count);
        EACH_OF (r, STREAMS) {
            __builtin_prefetch(line[r] + i + ahead, 0, 2);
            const Vec y = vec_load_some(line[r] + i, count);
            EACH_QUERY (q) sums[q][r] = vec_fma(x[q], y, sums[q][r]);
        }
    });
    EACH_QUERY (q) {
        float totals[STREAMS];
        find_totals(sums[q], totals);
        EACH_OF (r, STREAMS) to[q][j[r]] = totals[r];
    }
}

// `to` gains from[j] times line j, for one line of each stream, over so many vectors that have `count` lanes.
INLINE void add_lines(const Lines *lines, int64_t first, int64_t at, const float *const *from,
                      float *const *to, int queries, int vectors, int count) {
    const int64_t ahead = lines->ahead;
    Vec sums[TILE_QUERIES][TOGETHER];
    EACH_QUERY (q)
        EACH_OF (v, vectors) sums[q][v] = vec_splat(0);
    for (int64_t j = first; j < lines->count; j += lines->part) {
        const float *line = lines->data + j * lines->stride + at;
        Vec x[TILE_QUERIES];
        EACH_QUERY (q) x[q] = vec_splat(from[q][j]);
        EACH_OF (v, vectors) {
            if (v * sizeof(Vec) % CACHE_LINE == 0) __builtin_prefetch(line + v * LANES + ahead, 0, 2);
            const Vec y = vec_load_some(line + v * LANES, count);
            EACH_QUERY (q) sums[q][v] = vec_fma(x[q], y, sums[q][v]);
        }
    }
    EACH_QUERY (q)
        EACH_OF (v, vectors) {
            if (first) sums[q][v] += vec_load_some(to[q] + at + v * LANES, count);
            vec_store_some(to[q] + at + v * LANES, sums[q][v], count);
        }
}

INLINE void multiply_lines(const Lines *lines, int64_t first, const float *const *from, float *const *to,
                           int queries) {
    if (lines->along) {
        dot_lines(lines, first, from, to, queries);
        return;
    }
    int at = 0;
    for (; at + TOGETHER * LANES <= lines->length; at += TOGETHER * LANES)
        add_lines(lines, first, at, from, to, queries, TOGETHER, LANES);
    for (; at < lines->length; at += LANES)
        add_lines(lines, first, at, from, to, queries, 1, MIN(lines->length - at, LANES));
}

static void multiply(const FewProducts *products, int heads, int count) {
    for (int64_t first = 0; first < products->lines.part; first++)
        for (const FewProducts *p = products; p < products + heads; p++)
            for (int q = 0; q < count; q += TILE_QUERIES)
                WITH_CONSTANT(queries, TILE_QUERIES, MIN(count - q, TILE_QUERIES),
                              multiply_lines(&p->lines, first, p->from + q, p->to + q, queries));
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

// The scores go to the scratch.
static void aim_at_keys(FewProducts *p, const QueryBand *band, int first_query, int count, KeyRange range) {
    const KeyMatrix *k = &band->k;
    p->lines = lines_of(k->data + range.first * k->key_stride, band->depth, k->stride,
                        range.last - range.first, k->key_stride);
    prefetch_start(&p->lines);
    for (int i = 0; i < count; i++) {
        p->from[i] = band->q + band->q_rows[first_query + i];
        p->to[i] = band->scratch + i * round_up(band->keys, LANES);
    }
}

// Turns the scores into weights meanwhile. Fails if the range is too short.
static bool aim_at_values(FewProducts *p, const QueryBand *band, int first_query, int count, KeyRange range) {
    const KeyMatrix *v = &band->v;
    p->lines = lines_of(v->data + range.first * v->key_stride, range.last - range.first, v->key_stride,
                        band->width, v->stride);
    prefetch_start(&p->lines);
    float highest[FEW_QUERIES];
    for (int i = 0; i < count; i++) {
        highest[i] = weigh(band, first_query + i, range, p->to[i]);
        p->from[i] = p->to[i];
        p->to[i] = band->out + band->out_rows[first_query + i];
    }
    return !needs_hidden_keys(band, range, highest, count);
}

static bool attend_range(const QueryBand *bands, int heads, int first_query, int count, KeyRange range) {
    FewProducts products[MOST_HEADS];
    int head = 0;
    do aim_at_keys(products + head, bands + head, first_query, count, range);
    while (++head < heads);
    multiply(products, heads, count);
    for (head = 0; head < heads; head++)
        if (!aim_at_values(products + head, bands + head, first_query, count, range)) return false;
    multiply(products, heads, count);
    return true;
}

void PER_ISA(attend_few)(const QueryBand *bands, int heads, int first_query, int count) {
    INVARIANT(heads >= 1 && heads <= MOST_HEADS && count <= FEW_QUERIES);
    KeyRange range = PER_ISA(visible_keys)(bands, first_query, count);
    while (!attend_range(bands, heads, first_query, count, range)) range = (KeyRange){0, bands->keys};
}
