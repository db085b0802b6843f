// Elementwise functions. The walker cuts the output into chunks and lines the operands up with each, so that
// the loops that compute see nothing but adjacent elements.
#include "backends/fixed_point.h"
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"
#include "backends/walk.h"

#include <string.h>

enum { MAX_OPERANDS = WALK_OPERANDS - 1 };

// Each tensor is the node's, with `data` moved to the start of the chunk. A unary function's b is its a.
typedef struct {
    const Node *node;
    const Curve *curve;
    Tensor in[MAX_OPERANDS], out;
    int64_t count;
    Error *error;
} Chunk;

typedef bool ChunkKernel(const Chunk *chunk);

// Sets each output, of type Out, to an expression of `a` and `b`, of type T.
#define MAP(Out, expression)                                                                                 \
    for (int64_t i = 0; i < count; i++) {                                                                    \
        const T a = ((const T *)as)[i], b __attribute__((unused)) = ((const T *)bs)[i];                      \
        ((Out *)out)[i] = (Out)(expression);                                                                 \
    }

// Unlike node_clamps, this counts the bounds that only keep a result finite.
static bool is_bounded(const Node *node) {
    return node->low != -INFINITY || node->high != INFINITY;
}

static bool compute_reals(const Chunk *chunk) {
    const Node *node = chunk->node;
    float a[CHUNK], b[CHUNK], results[CHUNK];
    const float *as = read_reals(&chunk->in[0], run_of(0, chunk->count), a);
    const float *bs = node->input_count > 1 ? read_reals(&chunk->in[1], run_of(0, chunk->count), b) : as;
    const bool is_final = chunk->out.type == TYPE_F32 && !is_bounded(node);
    map_function(node, chunk->count, as, bs, is_final ? chunk->out.data : results);
    if (!is_final) write_reals(node, &chunk->out, 0, chunk->count, results);
    return true;
}

static bool convert(const Chunk *chunk) {
    float buffer[CHUNK], *place = chunk->out.type == TYPE_F32 ? chunk->out.data : buffer;
    const float *values = read_reals(&chunk->in[0], run_of(0, chunk->count), place);
    if (values != chunk->out.data || is_bounded(chunk->node))
        write_reals(chunk->node, &chunk->out, 0, chunk->count, values);
    return true;
}

static uint64_t power(uint64_t base, int64_t exponent) {
    uint64_t result = 1;
    for (; exponent > 0; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

static bool check_second_operand(const Chunk *chunk) {
    const Function function = chunk->node->function;
    const bool divides = function == FN_DIV || function == FN_FLOOR_DIV || function == FN_FLOOR_MOD;
    if (!divides && function != FN_POW) return true;
    bool invalid = false;
    WITH_INTEGER(T, chunk->in[1].type, {
        const T *bs = chunk->in[1].data, sign = (T)least_of(chunk->in[1].type);
        T found = 0;
        for (int64_t i = 0; i < chunk->count; i++) found |= divides ? bs[i] == 0 : bs[i] & sign;
        invalid = found;
    })
    return !invalid ||
           FAIL(chunk->error, divides ? "integer division by zero" : "an integer to a negative power");
}

static void clamp_integers(const Chunk *chunk) {
    const Node *node = chunk->node;
    const int64_t count = chunk->count, least = least_of(chunk->out.type), most = most_of(chunk->out.type);
    if (!is_bounded(node)) return;
    WITH_INTEGER(T, chunk->out.type, {
        const T low = (T)(node->low > (float)least ? (int64_t)node->low : least);
        const T high = (T)(node->high < (float)most ? (int64_t)node->high : most);
        T *values = chunk->out.data;
        for (int64_t i = 0; i < count; i++) values[i] = CLAMP(values[i], low, high);
    })
}

typedef struct {
    int64_t truncated, floored, remainder; // what the floored quotient leaves
} Quotient;

static inline Quotient divide(int64_t a, int64_t b) {
    if (b == -1)
        return (Quotient){(int64_t)-WRAPPING(a), (int64_t)-WRAPPING(a), 0}; // the lowest a would trap
    const int64_t quotient = a / b, rest = a % b, rounded_up = (rest != 0) & ((rest ^ b) < 0);
    return (Quotient){quotient, quotient - rounded_up, rest + rounded_up * b};
}

static bool compute_integers(const Chunk *chunk) {
    if (!check_second_operand(chunk)) return false;
    const void *as = chunk->in[0].data, *bs = chunk->in[1].data;
    void *out = chunk->out.data;
    const int64_t count = chunk->count;
    WITH_INTEGER(T, chunk->out.type, {
        switch (chunk->node->function) {
        case FN_ABS: MAP(T, a > 0 ? WRAPPING(a) : -WRAPPING(a)) break;
        case FN_NEG: MAP(T, -WRAPPING(a)) break;
        case FN_SQUARE: MAP(T, WRAPPING(a) * WRAPPING(a)) break;
        case FN_SIGN: MAP(T, a > 0 ? 1 : -(a != 0)) break;
        case FN_ADD: MAP(T, WRAPPING(a) + WRAPPING(b)) break;
        case FN_SUB: MAP(T, WRAPPING(a) - WRAPPING(b)) break;
        case FN_MUL: MAP(T, WRAPPING(a) * WRAPPING(b)) break;
        case FN_DIV: MAP(T, divide(a, b).truncated) break;
        case FN_FLOOR_DIV: MAP(T, divide(a, b).floored) break;
        case FN_FLOOR_MOD: MAP(T, divide(a, b).remainder) break;
        case FN_MIN: MAP(T, MIN(a, b)) break;
        case FN_MAX: MAP(T, MAX(a, b)) break;
        case FN_SQUARED_DIFFERENCE: MAP(T, (WRAPPING(a) - WRAPPING(b)) * (WRAPPING(a) - WRAPPING(b))) break;
        case FN_POW: MAP(T, power(WRAPPING(a), b)) break;
        default: MAP(T, a) break;
        }
    })
    clamp_integers(chunk);
    return true;
}

static bool compute_logic(const Chunk *chunk) {
    typedef uint8_t T;
    const void *as = chunk->in[0].data, *bs = chunk->in[1].data;
    void *out = chunk->out.data;
    const int64_t count = chunk->count;
    switch (chunk->node->function) {
    case FN_NOT: MAP(T, a == 0) break;
    case FN_AND: MAP(T, MIN(a, b) != 0) break;
    default: MAP(T, (a | b) != 0) break;
    }
    return true;
}

static void compare_as(Type type, const void *as, const void *bs, const Chunk *chunk) {
    void *out = chunk->out.data;
    const int64_t count = chunk->count;
    WITH_NUMBER(T, type, {
        switch (chunk->node->function) {
        case FN_EQUAL: MAP(uint8_t, a == b) break;
        case FN_NOT_EQUAL: MAP(uint8_t, a != b) break;
        case FN_LESS: MAP(uint8_t, a < b) break;
        case FN_LESS_EQUAL: MAP(uint8_t, a <= b) break;
        case FN_GREATER: MAP(uint8_t, a > b) break;
        default: MAP(uint8_t, a >= b) break;
        }
    })
}

// Quantised values are compared as real numbers rounded to 1/256.
static const int32_t *read_comparands(const Tensor *tensor, int64_t count, int32_t *out) {
    const Multiplier scale = make_multiplier(tensor->quant.scale);
    float buffer[CHUNK];
    const float *levels = read_levels(tensor, tensor->quant.zero_point, run_of(0, count), buffer);
    for (int64_t i = 0; i < count; i++) out[i] = multiply_fixed((int64_t)levels[i] * 256, scale);
    return out;
}

// Whether that rounding matters. TFLite orders int16 values as they are stored.
static bool compares_rounded(const Node *node) {
    const Tensor *a = node->inputs[0], *b = node->inputs[1];
    const bool is_equality = node->function == FN_EQUAL || node->function == FN_NOT_EQUAL;
    const bool same_grid = a->quant.scale == b->quant.scale && a->quant.zero_point == b->quant.zero_point;
    return holds_reals(a) && (a->type != TYPE_I16 || is_equality) &&
           !(same_grid && a->quant.scale >= 1.0f / 128);
}

static bool compare(const Chunk *chunk) {
    const Tensor *a = &chunk->in[0], *b = &chunk->in[1];
    if (holds_floats(a)) {
        float as[CHUNK], bs[CHUNK];
        const Span span = run_of(0, chunk->count);
        compare_as(TYPE_F32, read_reals(a, span, as), read_reals(b, span, bs), chunk);
    } else if (compares_rounded(chunk->node)) {
        int32_t as[CHUNK], bs[CHUNK];
        compare_as(TYPE_I32, read_comparands(a, chunk->count, as), read_comparands(b, chunk->count, bs),
                   chunk);
    } else {
        compare_as(a->type, a->data, b->data, chunk);
    }
    return true;
}

static bool choose(const Chunk *chunk) {
    static const Type BITS[] = {[1] = TYPE_U8, [2] = TYPE_I16, [4] = TYPE_I32, [8] = TYPE_I64};
    const uint8_t *condition = chunk->in[0].data;
    const void *as = chunk->in[1].data, *bs = chunk->in[2].data;
    void *out = chunk->out.data;
    const int64_t count = chunk->count;
    const size_t size = type_size(chunk->out.type);
    if (memcmp(condition, condition + 1, (size_t)count - 1) == 0) // a mask often holds for a whole row
        memmove(out, condition[0] ? as : bs, (size_t)count * size);
    else
        WITH_INTEGER(T, BITS[size], MAP(T, condition[i] ? a : b))
    return true;
}

// Towards zero, and saturating. NaN gives the largest value.
static void cast_floats(const float *as, int64_t count, Type type, void *out) {
    const int64_t most = most_of(type);
    const float above = (float)most, below = (float)least_of(type);
    WITH_INTEGER(Out, type, {
        for (int64_t i = 0; i < count; i++)
            ((Out *)out)[i] = as[i] < above ? (Out)MAX(as[i], below) : (Out)most;
    })
}

static bool cast(const Chunk *chunk) {
    const Tensor *x = &chunk->in[0];
    const int64_t count = chunk->count;
    const Type to = chunk->out.type, from = holds_floats(x) ? TYPE_F32 : x->type;
    float buffer[CHUNK];
    const bool through_float = holds_floats(x) || to == TYPE_F16;
    const void *as = through_float ? read_levels(x, 0, run_of(0, count), buffer) : x->data, *bs = as;
    void *out = chunk->out.data;
    if (to == TYPE_F16) {
        write_reals(chunk->node, &chunk->out, 0, count, as);
    } else if (to == TYPE_F32) {
        WITH_NUMBER(T, from, MAP(float, a))
    } else if (to == TYPE_BOOL) {
        WITH_NUMBER(T, from, MAP(uint8_t, a != 0))
    } else if (from == TYPE_F32) {
        cast_floats(as, count, to, out);
    } else {
        WITH_INTEGER(T, from, WITH_INTEGER(Out, to, MAP(Out, a)))
    }
    return true;
}

static bool follow_curve(const Chunk *chunk) {
    curve_apply(chunk->curve, chunk->node, chunk->count, chunk->in[0].data, chunk->out.data);
    return true;
}

static ChunkKernel *kernel_for(const Node *node) {
    if (has_curve(node)) return follow_curve;
    switch (node->function) {
    case FN_CONVERT: return convert;
    case FN_CAST: return cast;
    case FN_SELECT: return choose;
    case FN_NOT:
    case FN_AND:
    case FN_OR: return compute_logic;
    case FN_EQUAL:
    case FN_NOT_EQUAL:
    case FN_LESS:
    case FN_LESS_EQUAL:
    case FN_GREATER:
    case FN_GREATER_EQUAL: return compare;
    default: return holds_reals(node->outputs[0]) ? compute_reals : compute_integers;
    }
}

static void select_channel(Quantisation *quant, const Quantisation *all, int64_t channel) {
    quant->scale = channel_scale(all, channel);
    quant->zero_point = channel_zero_point(all, channel);
}

// FN_CONVERT to or from `quantised`, which has a scale for each channel.
static void convert_channels(const Call *call, const Tensor *quantised) {
    const Shape *shape = &quantised->shape;
    const int64_t inner = shape_span(shape, quantised->quant.axis + 1, shape->rank),
                  count = shape_count(shape);
    Tensor x = *call->x, out = *call->out;
    float buffer[CHUNK];
    for (int64_t start = 0; start < count; start += inner) {
        const int64_t channel = start / inner % quantised->quant.channels;
        select_channel(&x.quant, &call->x->quant, channel);
        select_channel(&out.quant, &call->out->quant, channel);
        for (int64_t first = start; first < start + inner; first += CHUNK) {
            const Span span = run_of(first, MIN(CHUNK, start + inner - first));
            write_reals(call->node, &out, first, span.count, read_reals(&x, span, buffer));
        }
    }
}

// An operand's values for a chunk, where they do not lie side by side in the tensor.
typedef struct {
    int64_t offset, count; // of the first in the tensor, and how many
    int64_t values[CHUNK];
} Broadcast;

// The operand's values for `rows` rows of `length` elements. What was spread out for the last chunk often
// still serves.
static void *line_up(const Walk *walk, int operand, const Tensor *tensor, int64_t offset, int64_t rows,
                     int64_t length, Broadcast *broadcast) {
    const int64_t step = walk_step(walk, operand), stride = walk->stride[1][operand];
    if (step == 1 && (rows == 1 || stride == length)) return element(tensor, offset);
    if (broadcast->offset != offset || broadcast->count < rows * length) {
        const size_t size = type_size(tensor->type);
        if (step == 0 && rows == 1) {
            fill_elements(broadcast->values, length, element(tensor, offset), size);
        } else { // by columns, which are longer than the rows
            Walk spread = walk_point();
            walk_extend(&spread, rows, (int64_t[WALK_OPERANDS]){length, stride});
            walk_extend(&spread, length, (int64_t[WALK_OPERANDS]){1, step});
            walk_move(&spread, 0, spread.rows, size, broadcast->values, element(tensor, offset));
        }
        broadcast->offset = offset;
        broadcast->count = rows * length;
    }
    return broadcast->values;
}

// A chunk is a piece of a long row, or several short rows.
static bool walk_chunks(const Call *call, ChunkKernel *kernel) {
    const Node *node = call->node;
    const Walk walk = walk_elementwise(node);
    const int64_t length = walk_length(&walk),
                  most_rows = walk.rank > 1 && length < SHORT_ROW ? CHUNK / length : 1;
    Chunk chunk = {.node = node,
                   .curve = call->curve,

                   .out = *call->out,
                   .error = call->error};
    Broadcast broadcasts[MAX_OPERANDS];
    const int operands = CLAMP(node->input_count, 1, MAX_OPERANDS);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        chunk.in[i] = *node->inputs[MIN(i, operands - 1)];
        broadcasts[i].offset = broadcasts[i].count = 0;
    }
    for (int64_t row = 0, rows; row < walk.rows; row += rows) {
        const Cursor at = walk_seek(&walk, row);
        rows = most_rows > 1 ? MIN(most_rows, walk.extent[1] - at.index[1]) : 1;
        for (int64_t first = 0; first < length; first += CHUNK) {
            const int64_t columns = MIN(CHUNK, length - first);
            chunk.count = rows * columns;
            chunk.out.data = element(call->out, at.offset[0] + first);
            for (int i = 0; i < operands; i++) {
                const int64_t offset = at.offset[i + 1] + first * walk_step(&walk, i + 1);
                chunk.in[i].data =
                    line_up(&walk, i + 1, node->inputs[i], offset, rows, columns, &broadcasts[i]);
            }
            for (int i = operands; i < MAX_OPERANDS; i++) chunk.in[i].data = chunk.in[0].data;
            if (!kernel(&chunk)) return false;
        }
    }
    return true;
}

bool ref_elementwise(const Call *call) {
    const Tensor *quantised = call->x->quant.channels > 1 ? call->x : call->out;
    if (call->node->function != FN_CONVERT || quantised->quant.channels <= 1)
        return walk_chunks(call, kernel_for(call->node));
    convert_channels(call, quantised);
    return true;
}
