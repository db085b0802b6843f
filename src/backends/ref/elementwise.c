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
    const Tables *tables;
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

static bool compute_reals(const Chunk *chunk) {
    const Node *node = chunk->node;
    float a[CHUNK], b[CHUNK], results[CHUNK];
    const float *as = read_reals(&chunk->in[0], run_of(0, chunk->count), a);
    const float *bs = node->input_count > 1 ? read_reals(&chunk->in[1], run_of(0, chunk->count), b) : as;
    const bool is_final = chunk->out.type == TYPE_F32 && !has_bounds(node);
    map_function(node, chunk->count, as, bs, is_final ? chunk->out.data : results);
    if (!is_final) write_reals(node, &chunk->out, 0, chunk->count, results);
    return true;
}

static bool compute_bytes(const Chunk *chunk) {
    const Scaling scaling = node_scaling(chunk->node);
    float in[2][CHUNK];
    for (int k = 0; k < 2; k++) {
        read_levels(&chunk->in[k], chunk->in[k].quant.zero_point, run_of(0, chunk->count), in[k]);
        for (int64_t i = 0; i < chunk->count; i++) in[k][i] *= scaling.scale[k];
    }
    map_function(chunk->node, chunk->count, in[0], in[1], in[0]);
    write_levels(chunk->node, &chunk->out, 0, chunk->count, in[0], scaling.multiplier);
    return true;
}

static bool convert(const Chunk *chunk) {
    float buffer[CHUNK], *place = chunk->out.type == TYPE_F32 ? chunk->out.data : buffer;
    const float *values = read_reals(&chunk->in[0], run_of(0, chunk->count), place);
    if (values != chunk->out.data || has_bounds(chunk->node))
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
    if (!has_bounds(node)) return;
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

// Doubles divide `narrow` integers, of up to 32 bits, exactly, and unlike integers do so in vectors.
static inline Quotient divide(int64_t a, int64_t b, bool narrow) {
    if (narrow) {
        const int32_t x = (int32_t)a, y = (int32_t)b;
        const int32_t quotient = y == -1 ? (int32_t)-WRAPPING(x) : (int32_t)((double)x / (y == -1 ? 1 : y));
        const int32_t rest = (int32_t)(WRAPPING(x) - WRAPPING(quotient) * WRAPPING(y)),
                      rounded_up = (rest != 0) & ((rest ^ y) < 0);
        return (Quotient){quotient, quotient - rounded_up, rest + (-rounded_up & y)};
    }
    if (b == -1)
        return (Quotient){(int64_t)-WRAPPING(a), (int64_t)-WRAPPING(a), 0}; // the lowest a would trap
    const int64_t rest = a % b, rounded_up = (rest != 0) & ((rest ^ b) < 0);
    return (Quotient){a / b, a / b - rounded_up, rest + rounded_up * b};
}

// As a product, since not every instruction set shifts each lane by a count of its own. The float is
// -2^count, which unlike 2^31 always fits an int32.
static inline uint32_t shift_left(uint32_t a, uint32_t count) {
    const union {
        uint32_t bits;
        float real;
    } factor = {(256 + 127 + (count & 31)) << 23};
    return -(a * (uint32_t)(int32_t)factor.real) & -(uint32_t)(count < 32);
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
        case FN_DIV: MAP(T, divide(a, b, sizeof(T) <= 4).truncated) break;
        case FN_FLOOR_DIV: MAP(T, divide(a, b, sizeof(T) <= 4).floored) break;
        case FN_FLOOR_MOD: MAP(T, divide(a, b, sizeof(T) <= 4).remainder) break;
        case FN_MIN: MAP(T, MIN(a, b)) break;
        case FN_MAX: MAP(T, MAX(a, b)) break;
        case FN_SQUARED_DIFFERENCE: MAP(T, (WRAPPING(a) - WRAPPING(b)) * (WRAPPING(a) - WRAPPING(b))) break;
        case FN_POW: MAP(T, power(WRAPPING(a), b)) break;
        case FN_BIT_AND: MAP(T, a & b) break;
        case FN_BIT_XOR: MAP(T, a ^ b) break;
        case FN_SHIFT_LEFT: MAP(T, shift_left((uint32_t)a, (uint32_t)b)) break;
        case FN_SHIFT_RIGHT: MAP(T, a >> (b > 0 ? MIN(b, (T)(8 * sizeof(T) - 1)) : 0)) break;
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

static void compare_as(Type type, const void *first, const void *second, const Chunk *chunk) {
    const Function function = without_greater(chunk->node->function);
    const bool swap = function != chunk->node->function;
    const void *as = swap ? second : first, *bs = swap ? first : second;
    void *out = chunk->out.data;
    const int64_t count = chunk->count;
    WITH_NUMBER(T, type, {
        switch (function) {
        case FN_EQUAL: MAP(uint8_t, a == b) break;
        case FN_NOT_EQUAL: MAP(uint8_t, a != b) break;
        case FN_LESS: MAP(uint8_t, a < b) break;
        default: MAP(uint8_t, a <= b) break;
        }
    })
}

// Quantised values are compared as real numbers rounded to 1/256.
static int32_t comparand(const Quantisation *quant, Multiplier scale, int32_t stored) {
    return multiply_fixed(((int64_t)stored - quant->zero_point) * 256, scale);
}

static const int32_t *read_comparands(const Chunk *chunk, int input, int32_t *out) {
    const Tensor *x = &chunk->in[input];
    const int64_t count = chunk->count;
    if (x->type == TYPE_I16) {
        const Multiplier scale = make_multiplier(x->quant.scale);
        for (int64_t i = 0; i < count; i++)
            out[i] = comparand(&x->quant, scale, ((const int16_t *)x->data)[i]);
    } else {
        const int32_t *table = chunk->tables->comparands[input];
        const uint8_t *bytes = x->data;
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; i++) out[i] = table[bytes[i]];
    }
    return out;
}

// Whether a comparison has to go through comparand. It need not if the operands share a quantisation whose
// steps stay apart. TFLite orders int16 values as they are stored, and rounds them only to test equality.
static bool compares_rounded(const Node *node) {
    const Tensor *a = node->inputs[0], *b = node->inputs[1];
    const bool is_equality = node->function == FN_EQUAL || node->function == FN_NOT_EQUAL;
    return holds_reals(a) && (a->type != TYPE_I16 || is_equality) &&
           !(same_quantisation(a, b) && a->quant.scale >= 1.0f / 128);
}

bool ref_elementwise_tables(const Node *node, Tables *tables) {
    if (has_curve(node)) {
        curve_build(&tables->curve, node);
        return true;
    }
    const bool compares = node->function >= FN_EQUAL && node->function <= FN_GREATER_EQUAL;
    if (!compares || !type_is_8_bit(node->inputs[0]->type) || !compares_rounded(node)) return false;
    for (int input = 0; input < 2; input++) {
        const Tensor *x = node->inputs[input];
        const Multiplier scale = make_multiplier(x->quant.scale);
        for (int byte = 0; byte < 256; byte++)
            tables->comparands[input][byte] = comparand(&x->quant, scale, byte_value(x->type, byte));
    }
    return true;
}

static bool compare(const Chunk *chunk) {
    const Tensor *a = &chunk->in[0], *b = &chunk->in[1];
    if (holds_floats(a)) {
        float as[CHUNK], bs[CHUNK];
        const Span span = run_of(0, chunk->count);
        compare_as(TYPE_F32, read_reals(a, span, as), read_reals(b, span, bs), chunk);
    } else if (compares_rounded(chunk->node)) {
        int32_t as[CHUNK], bs[CHUNK];
        compare_as(TYPE_I32, read_comparands(chunk, 0, as), read_comparands(chunk, 1, bs), chunk);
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
    WITH_INTEGER(T, BITS[type_size(chunk->out.type)], MAP(T, condition[i] ? a : b))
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
    curve_apply(&chunk->tables->curve, chunk->node, chunk->count, chunk->in[0].data, chunk->out.data);
    return true;
}

// The one exponent of a float32 or int32 power, if it is a small whole number; otherwise 0.
static int small_exponent(const Node *node, const Tensor *exponent) {
    if (node->function != FN_POW || tensor_count(node->inputs[1]) != 1 || has_bounds(node)) return 0;
    const float value = exponent->type == TYPE_F32   ? *(const float *)exponent->data
                        : exponent->type == TYPE_I32 ? (float)*(const int32_t *)exponent->data
                                                     : 0;
    return value >= 1 && value <= 8 && value == (float)(int)value ? (int)value : 0;
}

static bool multiply_out(const Chunk *chunk) {
    const int64_t count = chunk->count;
    const void *as = chunk->in[0].data, *bs = as;
    void *out = chunk->out.data;
    const int exponent = small_exponent(chunk->node, &chunk->in[1]);
    if (exponent == 1) memcpy(out, as, (size_t)count * sizeof(float));
    for (int factors = 1; factors < exponent; factors++, bs = out) {
        if (chunk->out.type == TYPE_F32) {
            typedef float T;
            MAP(T, a * b)
        } else {
            typedef uint32_t T;
            MAP(T, a * b)
        }
    }
    return true;
}

static ChunkKernel *kernel_for(const Call *call) {
    const Node *node = call->node;
    if (has_curve(node)) return follow_curve;
    if (node_scaling(node).whole) return compute_bytes;
    if (small_exponent(node, node_input(node, 1))) return multiply_out;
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

// Writes out `rows` rows of an operand whose elements are `step` apart, and its rows `stride`.
static void spread(char *to, const char *from, size_t size, int64_t rows, int64_t length, int64_t stride,
                   int64_t step) {
    if (step == 0 && (rows == 1 || length >= SHORT_ROW / 2)) {
        for (int64_t row = 0; row < rows; row++)
            fill_elements(to + row * length * size, length, from + row * stride * size, size);
        return;
    }
    Walk walk = walk_point();
    if (length >= SHORT_ROW / 2) walk_extend(&walk, length, (int64_t[WALK_OPERANDS]){1, step});
    walk_extend(&walk, rows, (int64_t[WALK_OPERANDS]){length, stride});
    if (length < SHORT_ROW / 2) walk_extend(&walk, length, (int64_t[WALK_OPERANDS]){1, step});
    walk_move(&walk, 0, walk.rows, size, to, from);
}

// The operand's values for `rows` rows of `length` elements. What was spread out for the last chunk often
// still serves.
static void *line_up(const Walk *walk, int operand, const Tensor *tensor, int64_t offset, int64_t rows,
                     int64_t length, Broadcast *broadcast) {
    const int64_t step = walk_step(walk, operand), stride = walk->stride[1][operand];
    if (step == 1 && (rows == 1 || stride == length)) return element(tensor, offset);
    if (broadcast->offset != offset || broadcast->count < rows * length) {
        spread((char *)broadcast->values, element(tensor, offset), type_size(tensor->type), rows, length,
               stride, step);
        broadcast->offset = offset;
        broadcast->count = rows * length;
    }
    return broadcast->values;
}

// A chunk is a piece of a long row, or several short rows.
static bool walk_chunks(const Call *call, const Walk *walk, ChunkKernel *kernel) {
    const Node *node = call->node;
    const int64_t length = walk_length(walk), most_rows = MAX(CHUNK / MAX(length, 1), 1);
    Chunk chunk = {.node = node, .tables = call->tables, .out = *call->out, .error = call->error};
    Broadcast *broadcasts = call->scratch;
    const int operands = CLAMP(node->input_count, 1, MAX_OPERANDS);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        chunk.in[i] = *node->inputs[MIN(i, operands - 1)];
        broadcasts[i].offset = broadcasts[i].count = 0;
    }
    Cursor at = walk_seek(walk, 0);
    for (int64_t row = 0, rows = 0; row < walk->rows; row += rows, walk_skip_run(walk, &at, rows)) {
        rows = walk_run(walk, &at, most_rows);
        for (int64_t first = 0; first < length; first += CHUNK) {
            const int64_t columns = MIN(CHUNK, length - first);
            chunk.count = rows * columns;
            chunk.out.data = element(call->out, at.offset[0] + first);
            for (int i = 0; i < operands; i++) {
                const int64_t offset = at.offset[i + 1] + first * walk_step(walk, i + 1);
                chunk.in[i].data =
                    line_up(walk, i + 1, node->inputs[i], offset, rows, columns, &broadcasts[i]);
            }
            for (int i = operands; i < MAX_OPERANDS; i++) chunk.in[i].data = chunk.in[0].data;
            if (!kernel(&chunk)) return false;
        }
    }
    return true;
}

// FN_SELECT with one condition for each row.
static void choose_rows(const Call *call, const Walk *walk) {
    const int64_t size = (int64_t)type_size(call->out->type), length = walk_length(walk);
    Cursor at = walk_seek(walk, 0);
    for (int64_t row = 0, rows = 0; row < walk->rows; row += rows, walk_skip_run(walk, &at, rows)) {
        rows = walk_run(walk, &at, walk->rows);
        for (int64_t i = 0; i < rows; i++) {
            const int k = ((const uint8_t *)call->x->data)[at.offset[1] + i * walk->stride[1][1]] ? 2 : 3;
            const char *from = (const char *)call->node->inputs[k - 1]->data +
                               (at.offset[k] + i * walk->stride[1][k]) * size;
            char *to = (char *)call->out->data + (row + i) * length * size;
            if (walk_step(walk, k))
                memcpy(to, from, (size_t)(length * size));
            else
                fill_elements(to, length, from, (size_t)size);
        }
    }
}

size_t ref_elementwise_scratch(const Node *node) {
    (void)node;
    return MAX_OPERANDS * sizeof(Broadcast);
}

bool ref_elementwise(const Call *call) {
    const Function function = call->node->function;
    const Tensor *quantised = call->x->quant.channels > 1 ? call->x : call->out;
    const Walk walk = walk_elementwise(call->node);
    if (function == FN_CONVERT && quantised->quant.channels > 1)
        convert_channels(call, quantised);
    else if (function == FN_SELECT && walk_step(&walk, 1) == 0 && walk_length(&walk) >= SHORT_ROW)
        choose_rows(call, &walk);
    else
        return walk_chunks(call, &walk, kernel_for(call));
    return true;
}
