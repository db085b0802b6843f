// Reductions, over axes or over a sliding window, and running sums.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"
#include "backends/walk.h"

#include <float.h>
#include <string.h>

// A chunk of results in the making. Floats and levels accumulate in `reals`, plain integers in
// `integers`, as the type that total_type gives.
typedef struct {
    const Call *call;
    Reduction reduction;
    int64_t width;
    double share; // for a quantised product
    union {
        double reals[CHUNK];
        int64_t integers[CHUNK];
    };
} Totals;

// TFLite keeps a quantised product in range by rounding after each factor, which carries an equal share of
// the change of scale, to 15 bits.
static double product_share(const Call *call) {
    const double factors = fmax(1, (double)tensor_count(call->x) / (double)tensor_count(call->out));
    int exponent;
    const double fraction = frexp(call->x->quant.scale / pow(call->out->quant.scale, 1 / factors), &exponent);
    return ldexp(round(ldexp(fraction, 15)), exponent - 15);
}

static Type total_type(const Call *call) {
    return call->node->reduction == REDUCE_MEAN ? TYPE_I64 : call->x->type;
}

static void start_totals(Totals *totals, const Call *call, int64_t width) {
    const Reduction reduction = call->node->reduction;
    const Type type = call->x->type;
    const int neutral = reduction == REDUCE_PRODUCT;
    totals->call = call;
    totals->reduction = reduction;
    totals->width = width;
    if (holds_reals(call->x)) {
        totals->share = reduction == REDUCE_PRODUCT && !holds_floats(call->x) ? product_share(call) : 1;
        const double start = reduction == REDUCE_MAX   ? -FLT_MAX
                             : reduction == REDUCE_MIN ? FLT_MAX
                                                       : neutral / totals->share;
        for (int64_t i = 0; i < width; i++) totals->reals[i] = start;
    } else {
        const int64_t start = reduction == REDUCE_MAX   ? least_of(type)
                              : reduction == REDUCE_MIN ? most_of(type)
                                                        : neutral;
        WITH_INTEGER(T, total_type(call), fill_elements(totals->integers, width, &(T){(T)start}, sizeof(T)))
    }
}

// Updates each `total`, a T, by an expression of it and a `value`: all the values go into the only total, or
// else one into each.
#define FOLD(T, expression)                                                                                  \
    if (totals->width == 1) {                                                                                \
        T total = *(T *)array;                                                                               \
        for (int64_t i = 0; i < count; i++) {                                                                \
            const T value = (T)values[i];                                                                    \
            total = (T)(expression);                                                                         \
        }                                                                                                    \
        *(T *)array = total;                                                                                 \
    } else {                                                                                                 \
        for (int64_t i = 0; i < count; i++) {                                                                \
            const T total = ((T *)array)[i], value = (T)values[i];                                           \
            ((T *)array)[i] = (T)(expression);                                                               \
        }                                                                                                    \
    }

static void add_reals(Totals *totals, Span span) {
    const Tensor *x = totals->call->x;
    const int64_t count = span.count;
    float buffer[CHUNK];
    const float *values = read_levels(x, x->quant.zero_point, span, buffer);
    double *array = totals->reals;
    switch (totals->reduction) {
    case REDUCE_MAX: FOLD(double, MAX(total, value)) break;
    case REDUCE_MIN: FOLD(double, MIN(total, value)) break;
    case REDUCE_PRODUCT:
        if (holds_floats(x)) {
            FOLD(double, (total * value))
        } else {
            FOLD(double, floor(total * value * totals->share + 0.5))
        }
        break;
    case REDUCE_ROOT_MEAN_SQUARE: FOLD(double, total + value * value) break;
    default: FOLD(double, total + value) break;
    }
}

static void add_integers(Totals *totals, Span span) {
    const Tensor *x = totals->call->x;
    const int64_t count = span.count;
    void *array = totals->integers;
    WITH_INTEGER(T, x->type, {
        T buffer[CHUNK];
        const T *values = element(x, span.first);
        if (span.step != 1) {
            for (int64_t i = 0; i < count; i++) buffer[i] = values[i * span.step];
            values = buffer;
        }
        switch (totals->reduction) {
        case REDUCE_MAX: FOLD(T, MAX(total, value)) break;
        case REDUCE_MIN: FOLD(T, MIN(total, value)) break;
        case REDUCE_PRODUCT: FOLD(T, WRAPPING(total) * WRAPPING(value)) break;
        case REDUCE_SUM: FOLD(T, WRAPPING(total) + WRAPPING(value)) break;
        default: FOLD(int64_t, WRAPPING(total) + WRAPPING(value)) break;
        }
    })
}

// Takes in up to CHUNK elements of x.
static void add_span(Totals *totals, Span span) {
    if (holds_reals(totals->call->x))
        add_reals(totals, span);
    else
        add_integers(totals, span);
}

// Writes the totals, each of `count` values, to adjacent outputs.
static void write_totals(const Totals *totals, int64_t first, int64_t count) {
    const Node *node = totals->call->node;
    Tensor *out = totals->call->out;
    const bool roots = totals->reduction == REDUCE_ROOT_MEAN_SQUARE;
    const int64_t divisor = roots || totals->reduction == REDUCE_MEAN ? count : 1;
    if (!holds_reals(totals->call->x) && totals->reduction == REDUCE_MEAN) {
        for (int64_t i = 0; i < totals->width; i++)
            set_integer(out, first + i, totals->integers[i] / MAX(count, 1));
    } else if (!holds_reals(totals->call->x)) {
        memcpy(element(out, first), totals->integers, (size_t)totals->width * type_size(out->type));
    } else if (holds_floats(out)) {
        float results[CHUNK];
        for (int64_t i = 0; i < totals->width; i++) results[i] = (float)totals->reals[i] / (float)divisor;
        for (int64_t i = 0; roots && i < totals->width; i++) results[i] = sqrtf(results[i]);
        write_reals(node, out, first, totals->width, results);
    } else {
        const Rounding rounding = output_rounding(node);
        const float multiplier = totals->reduction == REDUCE_PRODUCT ? (float)totals->share
                                                                     : sum_multiplier(node, MAX(divisor, 1));
        for (int64_t i = 0; i < totals->width; i++)
            set_integer(out, first + i, round_to(&rounding, (float)totals->reals[i] * multiplier));
    }
}

// Works on one output at a time if its elements lie in long runs, and otherwise on many side by side.
bool ref_reduce(const Call *call) {
    Walk kept, reduced;
    walk_reduction(call->node, &kept, &reduced);
    const int64_t length = walk_length(&reduced), step = walk_step(&reduced, 1);
    const int64_t outputs = walk_length(&kept), gap = walk_step(&kept, 1);
    const bool singly = outputs == 1 || (length >= SHORT_ROW && (step == 1 || outputs < SHORT_ROW / 2));
    const int64_t width = singly ? 1 : CHUNK, run = singly ? CHUNK : 1;
    Totals totals;
    Cursor at = walk_seek(&kept, 0), in = walk_seek(&reduced, 0);
    for (int64_t row = 0; row < kept.rows; row++, walk_next(&kept, &at))
        for (int64_t first = 0; first < outputs; first += width) {
            start_totals(&totals, call, MIN(width, outputs - first));
            for (int64_t part = 0; part < reduced.rows; part++, walk_next(&reduced, &in))
                for (int64_t i = 0; i < length; i += run) {
                    const int64_t start = at.offset[1] + first * gap + in.offset[1] + i * step;
                    add_span(&totals, singly ? (Span){start, step, MIN(run, length - i)}
                                             : (Span){start, gap, totals.width});
                }
            write_totals(&totals, at.offset[0] + first, reduced.rows * length);
        }
    return true;
}

typedef struct {
    int64_t first, end;
} Range;

// The part of the window at `position` that lies inside the input.
static Range covered(const WindowAxis *axis, int64_t position, int32_t size) {
    const int64_t start = position * axis->stride - axis->pad;
    return (Range){MAX(start, 0), MIN(start + axis->size, size)};
}

static void pool_at(const Call *call, int64_t batch, Range zs, Range ys, Range xs, int64_t out_pixel) {
    const Window *window = &call->node->window;
    const Volume in = volume_of(call->x);
    Totals totals;
    for (int64_t channel = 0; channel < in.channels; channel += CHUNK) {
        start_totals(&totals, call, MIN(CHUNK, in.channels - channel));
        int64_t count = 0;
        for (int64_t z = zs.first; z < zs.end; z++)
            for (int64_t y = ys.first; y < ys.end; y++)
                for (int64_t x = xs.first; x < xs.end; x++, count++)
                    add_span(&totals,
                             run_of((((batch * in.z + z) * in.y + y) * in.x + x) * in.channels + channel,
                                    totals.width));
        if (call->node->op == OP_PADDED_POOL) count = (int64_t)window->y.size * window->x.size;
        write_totals(&totals, out_pixel * in.channels + channel, count);
    }
}

bool ref_pool(const Call *call) {
    const Window *window = &call->node->window;
    const Volume in = volume_of(call->x), out = volume_of(call->out);
    int64_t pixel = 0;
    for (int64_t batch = 0; batch < out.batches; batch++)
        for (int64_t z = 0; z < out.z; z++)
            for (int64_t y = 0; y < out.y; y++)
                for (int64_t x = 0; x < out.x; x++)
                    pool_at(call, batch, covered(&window->z, z, in.z), covered(&window->y, y, in.y),
                            covered(&window->x, x, in.x), pixel++);
    return true;
}

// `outer` times, the running sums of `length` slices of `inner` elements.
static void accumulate(const Call *call, int64_t outer, int64_t length, int64_t inner) {
    const Cumsum form = call->node->cumsum;
    const int64_t step = form.reverse ? -inner : inner, lag = form.exclusive ? step : 0;
    WITH_NUMBER(
        T, call->x->type, for (int64_t row = 0; row < outer; row++) {
            const int64_t first = (row * length + (form.reverse ? length - 1 : 0)) * inner;
            const T *x = (const T *)call->x->data + first;
            T *out = (T *)call->out->data + first;
            if (inner == 1) {
                T sum = out[0] = form.exclusive ? 0 : x[0];
                _Pragma("GCC unroll 4") for (int64_t i = 1; i < length; i++) out[i * step] = sum =
                    (T)(WRAPPING(sum) + WRAPPING(x[i * step - lag]));
                continue;
            }
            for (int64_t j = 0; j < inner; j++) out[j] = form.exclusive ? 0 : x[j];
            for (int64_t i = 1; i < length; i++) {
                const T *before = out + (i - 1) * step, *terms = x + i * step - lag;
                for (int64_t j = 0; j < inner; j++)
                    out[i * step + j] = (T)(WRAPPING(before[j]) + WRAPPING(terms[j]));
            }
        })
}

bool ref_cumsum(const Call *call) {
    const Shape *shape = &call->x->shape;
    int axis;
    if (!read_axis(call->node->inputs[1], 0, shape->rank, &axis, call->error)) return false;
    accumulate(call, shape_span(shape, 0, axis), shape->dim[axis], shape_span(shape, axis + 1, shape->rank));
    return true;
}
