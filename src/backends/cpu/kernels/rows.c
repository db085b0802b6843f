// Softmax, normalisation and rotation. Each pass over a row waits for a sum or maximum from the pass before,
// so a pass takes a few rows in turn and the waits overlap.
#include "backends/cpu/kernels/lanes.h"
#include "backends/cpu/vector/functions.h"

enum { GROUP = 4, UNROLLED = INTERLEAVE * LANES };
enum { STRIP = 8 };    // rows, whose columns are measured in registers
enum { AHEAD = 2048 }; // floats, to be prefetched

INLINE Vec keep_lanes(Vec v, int count, float others) {
    return count >= LANES ? v : vec_select(lane_numbers() < count, v, vec_splat(others));
}

// What goes into the softmax of one row.
typedef struct {
    const float *values;
    float scale, rate; // the exponent, to base 2, is rate * (scale * value, less its highest)
} Scores;

INLINE Vec load_scores(Scores scores, int i, int count) {
    return keep_lanes(vec_load_some(scores.values + i, count) * scores.scale, count, -INFINITY);
}

// The columns that make whole runs of INTERLEAVE vectors, whose instructions overlap.
INLINE int unrolled_columns(int columns) {
    return INTERLEAVE > 1 ? columns / UNROLLED * UNROLLED : 0;
}

INLINE float highest_score(Scores scores, int columns) {
    Vec highest = vec_splat(-INFINITY);
    const int done = unrolled_columns(columns);
    for (int i = 0; i < done; i += UNROLLED) {
        Vec part = vec_splat(-INFINITY);
        UNROLL for (int v = 0; v < INTERLEAVE; v++) part =
            vec_max(load_scores(scores, i + v * LANES, LANES), part);
        highest = vec_max(part, highest);
    }
    EACH_PART(columns - done, highest = vec_max(load_scores(scores, done + i, count), highest));
    return vec_highest(highest);
}

INLINE Vec exponential_at(Scores scores, int i, int count, float highest) {
    return vec_exp2_of_negative((load_scores(scores, i, count) - highest) * scores.rate);
}

// Keeps the exponentials in `to`, unless that is NULL.
INLINE float sum_exponentials(Scores scores, int columns, float highest, float *to) {
    Vec sum = {0};
    const int done = unrolled_columns(columns);
    for (int i = 0; i < done; i += UNROLLED) {
        Vec part[INTERLEAVE];
        UNROLL for (int v = 0; v < INTERLEAVE; v++) part[v] =
            exponential_at(scores, i + v * LANES, LANES, highest);
        UNROLL for (int64_t v = 0; v < INTERLEAVE; v++) {
            if (to) vec_store(to + i + v * LANES, part[v]);
            sum += part[v];
        }
    }
    EACH_PART(columns - done, {
        const Vec exponential = exponential_at(scores, done + i, count, highest);
        if (to) vec_store_some(to + done + i, exponential, count);
        sum += exponential;
    });
    return vec_total(sum);
}

INLINE void multiply_row(float *row, int columns, float factor) {
    const int done = unrolled_columns(columns);
    for (int i = 0; i < done; i += UNROLLED) {
        UNROLL for (int v = 0; v < UNROLLED; v += LANES)
            vec_store(row + i + v, vec_load(row + i + v) * factor);
    }
    EACH_PART(columns - done,
              vec_store_some(row + done + i, vec_load_some(row + done + i, count) * factor, count));
}

INLINE void softmax_groups(Rows rows, float scale, float rate) {
    for (int64_t first = 0; first < rows.rows; first += GROUP) {
        const int group = (int)MIN(GROUP, rows.rows - first);
        Scores scores[GROUP];
        float highest[GROUP], share[GROUP];
        for (int r = 0; r < group; r++) {
            scores[r] = (Scores){rows.from + (first + r) * rows.from_pitch, scale, rate};
            highest[r] = highest_score(scores[r], rows.columns);
        }
        for (int r = 0; r < group; r++)
            share[r] = 1 / sum_exponentials(scores[r], rows.columns, highest[r],
                                            rows.to + (first + r) * rows.to_pitch);
        for (int r = 0; r < group; r++)
            multiply_row(rows.to + (first + r) * rows.to_pitch, rows.columns, share[r]);
    }
}

// Rows shorter than a vector, such as a segmenter's classes, are turned on their side: one row to a lane.
INLINE void load_sideways(const Rows *rows, int64_t first, VecInt tile[LANES]) {
    UNROLL for (int r = 0; r < LANES; r++) tile[r] =
        (VecInt)vec_load_part(rows->from + MIN(first + r, rows->rows - 1) * rows->from_pitch, rows->columns);
    vec_transpose(tile);
}

INLINE void store_sideways(const Rows *rows, int64_t first, VecInt tile[LANES], Vec factor) {
    UNROLL for (int c = 0; c < LANES; c++) tile[c] = (VecInt)((Vec)tile[c] * factor);
    vec_transpose(tile);
    for (int r = 0; r < MIN(LANES, rows->rows - first); r++)
        vec_store_part(rows->to + (first + r) * rows->to_pitch, (Vec)tile[r], rows->columns);
}

static void softmax_narrow(Rows rows, float scale) {
    for (int64_t first = 0; first < rows.rows; first += LANES) {
        VecInt tile[LANES];
        load_sideways(&rows, first, tile);
        Vec highest = vec_splat(-INFINITY), sum = {0};
        for (int c = 0; c < rows.columns; c++) highest = vec_max((Vec)tile[c], highest);
        for (int c = 0; c < rows.columns; c++) {
            tile[c] = (VecInt)vec_exp2_of_negative(((Vec)tile[c] - highest) * (scale * LOG2_E));
            sum += (Vec)tile[c];
        }
        store_sideways(&rows, first, tile, 1 / sum);
    }
}

static void softmax(const Rows *rows, float scale) {
    if (scale > 0 && rows->columns < LANES)
        softmax_narrow(*rows, scale);
    else if (scale > 0) // it cannot change which value is highest, so it waits until after that
        softmax_groups(*rows, 1, scale * LOG2_E);
    else
        softmax_groups(*rows, scale, LOG2_E);
}

static void log_softmax(const Rows *given) {
    const Rows rows = *given;
    for (int64_t row = 0; row < rows.rows; row++) {
        const Scores scores = {rows.from + row * rows.from_pitch, 1, LOG2_E};
        const float highest = highest_score(scores, rows.columns);
        const float log_sum = logf(sum_exponentials(scores, rows.columns, highest, NULL));
        float *to = rows.to + row * rows.to_pitch;
        EACH_PART(rows.columns,
                  vec_store_some(to + i, load_scores(scores, i, count) - highest - log_sum, count));
    }
}

// For each row of a group, the sum of its values, or of their squared distances from its mean.
INLINE void sum_rows(const float *const from[GROUP], int columns, const float *means, float sums[GROUP]) {
    Vec sum[GROUP] = {{0}};
    EACH_PART(
        columns, UNROLL for (int r = 0; r < GROUP; r++) {
            const Vec x = vec_load_some(from[r] + i, count);
            const Vec distance = means ? keep_lanes(x - means[r], count, 0) : x;
            sum[r] = means ? vec_fma(distance, distance, sum[r]) : sum[r] + x;
        });
    UNROLL for (int r = 0; r < GROUP; r++) sums[r] = vec_total(sum[r]);
}

INLINE void scale_row(const float *from, float *to, int columns, float mean, float factor, const float *gain,
                      const float *shift) {
    EACH_PART(columns, {
        Vec x = (vec_load_some(from + i, count) - mean) * factor;
        if (gain) x *= vec_load_some(gain + i, count);
        if (shift) x += vec_load_some(shift + i, count);
        vec_store_some(to + i, x, count);
    });
}

static void unit_length_narrow(Rows rows, float epsilon) {
    for (int64_t first = 0; first < rows.rows; first += LANES) {
        VecInt tile[LANES];
        load_sideways(&rows, first, tile);
        Vec squares = {0};
        UNROLL for (int c = 0; c < LANES; c++) squares += (Vec)tile[c] * (Vec)tile[c];
        store_sideways(&rows, first, tile, 1 / vec_max(vec_sqrt(squares), vec_splat(epsilon)));
    }
}

static void normalise(const Rows *given, Norm norm, float epsilon, const float *gain, const float *shift) {
    const Rows rows = *given;
    if (norm == NORM_L2 && rows.columns < LANES && !gain && !shift) {
        unit_length_narrow(rows, epsilon);
        return;
    }
    for (int64_t first = 0; first < rows.rows; first += GROUP) {
        const int group = (int)MIN(GROUP, rows.rows - first);
        const float *from[GROUP];
        float means[GROUP] = {0}, squares[GROUP];
        for (int r = 0; r < GROUP; r++) from[r] = rows.from + (first + MIN(r, group - 1)) * rows.from_pitch;
        if (norm == NORM_LAYER) sum_rows(from, rows.columns, NULL, means);
        for (int r = 0; r < GROUP; r++) means[r] /= (float)rows.columns;
        sum_rows(from, rows.columns, means, squares);
        for (int r = 0; r < group; r++) {
            const float length =
                sqrtf(norm == NORM_L2 ? squares[r] : squares[r] / (float)rows.columns + epsilon);
            const float factor = 1 / (norm == NORM_L2 ? MAX(length, epsilon) : length);
            scale_row(from[r], rows.to + (first + r) * rows.to_pitch, rows.columns, means[r], factor, gain,
                      shift);
        }
    }
}

// Takes in `height` more rows after the `first`, by Chan's formula. Unlike a sum of squares, it loses nothing
// to a large mean.
INLINE void measure_strip(const Rows *rows, int64_t first, int height, float *means, float *squares) {
    const int64_t pitch = rows->from_pitch;
    const int columns = rows->columns;
    const float *from = rows->from + first * pitch, share = (float)height / (float)(first + height);
    EACH_PART(columns, {
        Vec x[STRIP], mean = {0}, square = {0};
        UNROLL for (int r = 0; r < STRIP; r++) if (r < height) {
            __builtin_prefetch(from + (r + 2 * STRIP) * pitch + i, 0, 2);
            x[r] = vec_load_some(from + r * pitch + i, count);
            mean += x[r];
        }
        mean *= 1 / (float)height;
        UNROLL for (int r = 0; r < STRIP; r++) if (r < height) square =
            vec_fma(x[r] - mean, x[r] - mean, square);
        if (first) {
            const Vec before = vec_load_some(means + i, count), move = mean - before;
            square = vec_fma(move * (share * (float)first), move, square + vec_load_some(squares + i, count));
            mean = vec_fma(move, vec_splat(share), before);
        }
        vec_store_some(means + i, mean, count);
        vec_store_some(squares + i, square, count);
    });
}

static void measure_columns(const Rows *rows, float *means, float *squares) {
    int64_t row = 0;
    for (; row + STRIP <= rows->rows; row += STRIP) measure_strip(rows, row, STRIP, means, squares);
    for (; row < rows->rows; row++) measure_strip(rows, row, 1, means, squares);
}

static void normalise_columns(const Rows *given, ColumnNorm norm) {
    const Rows rows = *given;
    for (int64_t row = 0; row < rows.rows; row++) {
        const float *from = rows.from + row * rows.from_pitch;
        float *to = rows.to + row * rows.to_pitch;
        EACH_PART(rows.columns, {
            __builtin_prefetch(from + i + AHEAD, 0, 2);
            const Vec centred = vec_load_some(from + i, count) - vec_load_some(norm.mean + i, count);
            vec_store_some(
                to + i,
                vec_fma(centred, vec_load_some(norm.factor + i, count), vec_load_some(norm.shift + i, count)),
                count);
        });
    }
}

INLINE Vec load_half(const RotationInput *input, int64_t row, int half, int i, int count) {
    return vec_load_some(input->halves[half] + row * input->pitch + i, count);
}

// Without FMA, so that the bits are those of the nodes that it replaces.
static void rotate(const Rotation *given) {
    const Rotation rotation = *given;
    const RotationInput *x = &rotation.in[0], *cosine = &rotation.in[1], *sine = &rotation.in[2];
    for (int64_t row = 0; row < rotation.rows; row++) {
        float *low = rotation.to + row * 2 * rotation.half, *high = low + rotation.half;
        EACH_PART(rotation.half, {
            const Vec a = load_half(x, row, 0, i, count), b = load_half(x, row, 1, i, count);
            vec_store_some(low + i,
                           a * load_half(cosine, row, 0, i, count) - b * load_half(sine, row, 0, i, count),
                           count);
            vec_store_some(high + i,
                           b * load_half(cosine, row, 1, i, count) + a * load_half(sine, row, 1, i, count),
                           count);
        });
    }
}

void PER_ISA(add_rows)(Kernels *kernels) {
    kernels->elements.softmax = softmax;
    kernels->elements.log_softmax = log_softmax;
    kernels->elements.normalise = normalise;
    kernels->elements.measure_columns = measure_columns;
    kernels->elements.normalise_columns = normalise_columns;
    kernels->elements.rotate = rotate;
}
