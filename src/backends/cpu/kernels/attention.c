// Attention by blocks of keys, with an online softmax (Milakov and Gimelshein, 2018; Dao and others, 2022).
//
// Everything is transposed, so that each query of a panel has a lane:
//
//       scores'        k          q'              out'          v'        weights'
//     [block, NR] = [block, depth] [depth, NR]    [width, NR] += [width, block] [block, NR]
//
// The keys and values are then left operands, which are read an element at a time and so need no packing. The
// scores come out as the panel that the second product reads, and the softmax never crosses lanes. When a
// block raises a query's highest score, its sums so far shrink by the exponential of the rise.
//
// Queries too few to fill half a vector go to attention_few.c.
#include "backends/cpu/kernels/attention_few.h"
#include "backends/cpu/kernels/attention_staged.h"

enum { MR = MR_FOR(NR_VECTORS) };

INLINE void multiply_tile(const PanelProduct *p, int64_t first_row, int rows, int vectors) {
    Vec sums[MAX_MR][WIDE_VECTORS];
    float *c = p->c + first_row * NR;
    const float *first = p->a + first_row * p->row_stride, *a[MAX_MR];
    EACH_ACCUMULATOR (r, v) sums[r][v] = vec_splat(0);
    if (p->factors)
        EACH_ACCUMULATOR (r, v) sums[r][v] = vec_load(c + r * NR + v * LANES) * p->factors[v];

    const int64_t k_stride = p->k_stride;
    EACH_ROW (r) a[r] = first + r * p->row_stride;
    const float *b = p->b, *end = p->b + (int64_t)p->length * NR;
    for (int64_t at = 0; b != end; b += NR, at += k_stride) {
        Vec w[WIDE_VECTORS];
        EACH_VECTOR (v) w[v] = vec_load(b + v * LANES);
        EACH_ROW (r) {
            const Vec x = vec_splat(a[r][at]);
            EACH_VECTOR (v) sums[r][v] = vec_fma(x, w[v], sums[r][v]);
        }
    }
    EACH_ACCUMULATOR (r, v) vec_store(c + r * NR + v * LANES, sums[r][v]);
}

// Too few sums cannot hide their latency, so the last two tiles share their rows evenly.
INLINE void multiply_rows(const PanelProduct *p, int vectors) {
    int row = 0;
    for (; p->rows - row >= 2 * MR || p->rows - row == MR; row += MR) multiply_tile(p, row, MR, vectors);
    while (AS_IF_HOT(row < p->rows)) {
        const int left = p->rows - row, rows = left > MR ? MIN((left + 1) / 2, MR - 1) : MIN(left, MR - 1);
        WITH_CONSTANT(height, MR - 1, rows, multiply_tile(p, row, height, vectors));
        row += rows;
    }
}

__attribute__((noinline)) static void multiply(const PanelProduct *p, int vectors) {
    WITH_CONSTANT(width, NR_VECTORS, vectors, multiply_rows(p, width));
}

// Up to NR queries, and what is known of them so far. All of its arrays have NR columns.
typedef struct {
    int first, count, vectors;
    KeyRange keys;
    float *q, *out, *highest, *total;
} QueryPanel;

INLINE void prefetch_rows(const float *data, const int64_t *rows, const QueryPanel *panel, int count) {
    for (int r = panel->first; r < panel->first + panel->count; r++) prefetch_run(data + rows[r], count);
}

INLINE void prefetch_keys(const KeyMatrix *matrix, int64_t first, int keys, int columns) {
    const float *start = matrix->data + first * matrix->key_stride;
    if (matrix->stride == 1)
        for (int64_t j = 0; j < keys; j++) prefetch_run(start + j * matrix->key_stride, columns);
    else
        for (int64_t i = 0; i < columns; i++) prefetch_run(start + i * matrix->stride, keys);
}

// Transposes `columns` numbers of each of LANES queries. Lanes past the last query repeat it.
INLINE void load_square(const float *data, const int64_t *rows, int count, int columns,
                        VecInt square[LANES]) {
    UNROLL for (int r = 0; r < LANES; r++) square[r] =
        (VecInt)vec_load_some(data + rows[MIN(r, count - 1)], columns);
    vec_transpose(square);
}

static void open_panel(const QueryBand *band, const QueryPanel *panel) {
    for (int64_t lane = 0; lane < panel->count; lane += LANES) {
        for (int64_t i = 0; i < band->depth; i += LANES) {
            VecInt square[LANES];
            load_square(band->q + i, band->q_rows + panel->first + lane, panel->count - (int)lane,
                        band->depth - (int)i, square);
            UNROLL for (int r = 0; r < LANES; r++)
                vec_store(panel->q + (i + r) * NR + lane, (Vec)square[r] * band->scale);
        }
        vec_store(panel->highest + lane, vec_splat(-FLT_MAX));
        vec_store(panel->total + lane, vec_splat(0));
    }
}

static void close_panel(const QueryBand *band, const QueryPanel *panel) {
    for (int i = 0; band->sums && i < panel->count; i++)
        band->sums[panel->first + i] = (SoftmaxSum){panel->highest[i], panel->total[i]};
    for (int64_t lane = 0; lane < panel->count; lane += LANES) {
        const Vec share = 1 / vec_load(panel->total + lane);
        const int64_t *rows = band->out_rows + panel->first + lane;
        for (int64_t i = 0; i < band->width; i += LANES) {
            VecInt square[LANES];
            UNROLL for (int r = 0; r < LANES; r++) square[r] =
                (VecInt)(vec_load(panel->out + MIN(i + r, band->width - 1) * NR + lane) * share);
            vec_transpose(square);
            UNROLL for (int r = 0; r < LANES; r++) if (lane + r < panel->count)
                vec_store_some(band->out + rows[r] + i, (Vec)square[r], band->width - (int)i);
        }
    }
}

static void cap_block(float cap, const QueryPanel *panel, int keys, float *scores) {
    for (float *row = scores; row < scores + (int64_t)keys * NR; row += NR)
        for (int lane = 0; lane < panel->count; lane += LANES)
            vec_store(row + lane, cap * vec_tanh(vec_load(row + lane)));
}

INLINE Vec gather(const float *data, const int64_t *rows) {
    Vec values = {0};
    UNROLL for (int r = 0; r < LANES; r++) values[r] = data[rows[r]];
    return values;
}

INLINE void mask_vector(float *scores, Vec mask, bool selects) {
    vec_store(scores, masked_scores(vec_load(scores), mask, selects));
}

// One vector of queries, each with a row of the mask.
INLINE void mask_lanes(const float *data, const int64_t *rows, int keys, bool selects, float *scores) {
    VecInt square[LANES];
    int64_t j = 0;
    for (; j + LANES <= keys; j += LANES) {
        load_square(data + j, rows, LANES, LANES, square);
        UNROLL for (int i = 0; i < LANES; i++) mask_vector(scores + (j + i) * NR, (Vec)square[i], selects);
    }
    for (; j < keys; j++) mask_vector(scores + j * NR, gather(data + j, rows), selects);
}

static void mask_block(ScoreMatrix mask, const QueryPanel *panel, int first_key, int keys, float *scores) {
    const float *data = mask.data + first_key * mask.stride;
    for (int lane = 0; lane < panel->count; lane += LANES, scores += LANES) {
        int64_t rows[LANES], differences = 0;
        for (int r = 0; r < LANES; r++) {
            rows[r] = mask.rows[panel->first + MIN(lane + r, panel->count - 1)];
            differences |= rows[r] ^ rows[0];
        }
        if (!differences)
            for (int64_t j = 0; j < keys; j++)
                mask_vector(scores + j * NR, vec_splat(data[rows[0] + j * mask.stride]), mask.selects);
        else if (!mask.stride)
            for (int64_t j = 0; j < keys; j++) mask_vector(scores + j * NR, gather(data, rows), mask.selects);
        else if (mask.selects)
            mask_lanes(data, rows, keys, true, scores);
        else
            mask_lanes(data, rows, keys, false, scores);
    }
}

// Turns one vector's scores into weights. Returns the factor by which the earlier weights have shrunk.
INLINE Vec weigh_block(float *scores, int keys, float *highest_at, float *total_at) {
    enum { WAYS = 4 };
    const Vec before = vec_load(highest_at);
    Vec ways[WAYS], total = {0};
    UNROLL for (int i = 0; i < WAYS; i++) ways[i] = before;
    int64_t j = 0;
    for (; j + WAYS <= keys; j += WAYS) {
        UNROLL for (int i = 0; i < WAYS; i++) ways[i] = vec_max(vec_load(scores + (j + i) * NR), ways[i]);
    }
    for (; j < keys; j++) ways[0] = vec_max(vec_load(scores + j * NR), ways[0]);
    const Vec highest = vec_max(vec_max(ways[0], ways[1]), vec_max(ways[2], ways[3]));

    for (j = 0; j + WAYS <= keys; j += WAYS) {
        UNROLL for (int i = 0; i < WAYS; i++) ways[i] = weight_of(vec_load(scores + (j + i) * NR), highest);
        UNROLL for (int i = 0; i < WAYS; i++) vec_store(scores + (j + i) * NR, ways[i]);
        UNROLL for (int i = 0; i < WAYS; i++) total += ways[i];
    }
    for (; j < keys; j++) {
        const Vec weight = weight_of(vec_load(scores + j * NR), highest);
        vec_store(scores + j * NR, weight);
        total += weight;
    }
    const Vec factor = weight_of(before, highest);
    vec_store(highest_at, highest);
    vec_store(total_at, vec_fma(vec_load(total_at), factor, total));
    return factor;
}

// `stager` is NULL for float32.
static void attend_block(const QueryBand *band, Stager *stager, const QueryPanel *panel, int64_t block) {
    const int first = (int)MAX(block, panel->keys.first),
              keys = (int)MIN(block + KEY_BLOCK, panel->keys.last) - first;
    if (keys <= 0) return;
    float *scores = band->scratch;
    const KeyMatrix *k = &band->k, *v = &band->v;
    if (panel->first == 0) prefetch_keys(v, first, keys, band->width);
    if (band->bias.data && band->bias.stride)
        prefetch_rows(band->bias.data + first, band->bias.rows, panel, keys);
    if (band->mask.data && band->mask.stride)
        prefetch_rows(band->mask.data + first, band->mask.rows, panel, keys);
    const PanelProduct scoring = {
        keys, band->depth, k->data + first * k->key_stride, k->key_stride, k->stride, panel->q, scores, NULL};
    if (stager)
        multiply_staged(stager, &stager->keys, &scoring, panel->q, panel->vectors);
    else
        multiply(&scoring, panel->vectors);
    if (band->cap != 0) cap_block(band->cap, panel, keys, scores);
    if (band->bias.data) mask_block(band->bias, panel, first, keys, scores);
    if (band->mask.data) mask_block(band->mask, panel, first, keys, scores);
    Vec factors[NR_VECTORS];
    for (int lane = 0; lane < panel->count; lane += LANES)
        factors[lane / LANES] = weigh_block(scores + lane, keys, panel->highest + lane, panel->total + lane);
    if (panel->first == 0)
        prefetch_keys(k, first + keys, MIN(panel->keys.last - first - keys, KEY_BLOCK), band->depth);
    if (first + keys == panel->keys.last) prefetch_rows(band->out, band->out_rows, panel, band->width);
    const PanelProduct mixing = {band->width,
                                 keys,
                                 v->data + first * v->key_stride,
                                 v->stride,
                                 v->key_stride,
                                 scores,
                                 panel->out,
                                 first == panel->keys.first ? NULL : factors};
    if (stager) {
        stage_right(stager, scores, keys, panel->vectors);
        multiply_staged(stager, &stager->values, &mixing, stager->panel, panel->vectors);
    } else {
        multiply(&mixing, panel->vectors);
    }
}

static void attend_panels(const QueryBand *band, Stager *stager, const QueryPanel *panels, int count) {
    prefetch_rows(band->q, band->q_rows, panels, band->depth);
    prefetch_keys(&band->k, panels->keys.first, MIN(panels->keys.last - panels->keys.first, KEY_BLOCK),
                  band->depth);
    for (int i = 0; i < count; i++) {
        if (i + 1 < count) prefetch_rows(band->q, band->q_rows, &panels[i + 1], band->depth);
        open_panel(band, &panels[i]);
        if (stager)
            memcpy(panels[i].q, stager->panel,
                   stage_right(stager, panels[i].q, band->depth, panels[i].vectors));
    }
    for (int64_t block = 0; block < band->keys; block += KEY_BLOCK)
        for (int i = 0; i < count; i++) attend_block(band, stager, &panels[i], block);
}

// A weight's relative error is its score's absolute one, so rounded operands suit only moderate scores.
static bool has_large_scores(const QueryPanel *panel) {
    for (int i = 0; i < panel->count; i++)
        if (fabsf(panel->highest[i]) > MODERATE_SCORE) return true;
    return false;
}

static void attend(const QueryBand *band) {
    INVARIANT(band->queries >= 1 && band->queries <= BAND_PANELS * NR);
    const int spare = band->queries % LANES, few = spare <= LANES / 2 ? spare : 0, many = band->queries - few;
    QueryPanel panels[BAND_PANELS];
    int count = 0;
    float *room = band->scratch + (int64_t)KEY_BLOCK * NR;
    for (int first = 0; first < many; first += NR) {
        QueryPanel *panel = &panels[count++];
        panel->first = first;
        panel->count = MIN(many - first, NR);
        panel->vectors = (int)divide_up(panel->count, LANES);
        panel->keys = PER_ISA(visible_keys)(band, first, panel->count);
        panel->q = room;
        panel->out = panel->q + round_up(band->depth, NR) * NR;
        panel->highest = panel->out + (int64_t)band->width * NR;
        panel->total = panel->highest + NR;
        room = panel->total + NR;
    }
    Stager stager;
    if (band->kernel) stager = start_stager(band);
    if (count) attend_panels(band, band->kernel ? &stager : NULL, panels, count);
    for (QueryPanel *panel = panels; panel < panels + count; panel++) {
        if (needs_hidden_keys(band, panel->keys, panel->highest, panel->count)) {
            panel->keys = (KeyRange){0, band->keys};
            attend_panels(band, NULL, panel, 1);
        } else if (band->kernel && has_large_scores(panel)) {
            attend_panels(band, NULL, panel, 1);
        }
        close_panel(band, panel);
    }
    if (few) PER_ISA(attend_few)(band, 1, many, few);
}

void PER_ISA(add_attention)(Kernels *kernels) {
    kernels->products.attention = (AttentionKernels){attend, PER_ISA(attend_few), PER_ISA(visible_keys)};
}
