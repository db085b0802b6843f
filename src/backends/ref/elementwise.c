// Elementwise functions. The walker cuts the output into chunks and lines the operands up with each, so that
// the loops that compute see nothing but adjacent elements.
#include "backends/ref/fixed_point.h"
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"
#include "backends/walk.h"

#include <string.h>

enum { MAX_OPERANDS = WALK_OPERANDS - 1 };

// Each tensor is the node's, with `data` moved to the start of the chunk. A unary function's b is its a.
typedef struct {
    const Node *node;
    Tensor in[MAX_OPERANDS], out;
    int64_t count;
    Error *error;
} Chunk;

typedef bool ChunkKernel(const Chunk *chunk);

// Sets each output, of type Out, to an expression of `a` and `b`, of type T.
#define EACH(Out, expression)                                                                                \
    for (int64_t i = 0; i < count; i++) {                                                                    \
        const T a = ((const T *)as)[i], b __attribute__((unused)) = ((const T *)bs)[i];                      \
        ((Out *)out)[i] = (Out)(expression);                                                                 \
    }

static bool compute_reals(const Chunk *chunk) {
    const Node *node = chunk->node;
    float a[CHUNK], b[CHUNK], results[CHUNK];
    const float *as = read_reals(&chunk->in[0], run_of(0, chunk->count), a);
    const float *bs = node->input_count > 1 ? read_reals(&chunk->in[1], run_of(0, chunk->count), b) : as;
    const bool is_final = chunk->out.type == TYPE_F32 && node->low == -INFINITY && node->high == INFINITY;
    map_function(node, chunk->count, as, bs, is_final ? chunk->out.data : results);
    if (!is_final) write_reals(node, &chunk->out, 0, chunk->count, results);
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
    WITH_INTEGER(T, chunk->in[1].type, {
        for (int64_t i = 0; i < chunk->count; i++) {
            const int64_t b = ((const T *)chunk->in[1].data)[i];
            if (divides && b == 0) return FAIL(chunk->error, "integer division by zero");
            if (!divides && b < 0) return FAIL(chunk->error, "an integer to a negative power");
        }
    })
    return true;
}

static void clamp_integers(const Chunk *chunk) {
    const Node *node = chunk->node;
    const int64_t low = node->low > -0x1p63f ? (int64_t)node->low : INT64_MIN;
    const int64_t high = node->high < 0x1p63f ? (int64_t)node->high : INT64_MAX;
    const int64_t count = chunk->count;
    if (low == INT64_MIN && high == INT64_MAX) return;
    WITH_INTEGER(T, chunk->out.type, {
        T *values = chunk->out.data;
        for (int64_t i = 0; i < count; i++) values[i] = (T)CLAMP(values[i], low, high);
    })
}

// The lowest integer over -1 would trap.
#define QUOTIENT(a, b) ((int64_t)(b) + 1 == 0 ? (T)-WRAPPING(a) : (a) / (b))
#define REMAINDER(a, b) ((int64_t)(b) + 1 == 0 ? 0 : (a) % (b))
#define ROUNDS_UP(a, b) (REMAINDER(a, b) != 0 && ((a) > 0) != ((b) > 0))

static bool compute_integers(const Chunk *chunk) {
    if (!check_second_operand(chunk)) return false;
    const void *as = chunk->in[0].data, *bs = chunk->in[1].data;
    void *out = chunk->out.data;
    const int64_t count = chunk->count;
    WITH_INTEGER(T, chunk->out.type, {
        switch (chunk->node->function) {
        case FN_ABS: EACH(T, a > 0 ? WRAPPING(a) : -WRAPPING(a)) break;
        case FN_NEG: EACH(T, -WRAPPING(a)) break;
        case FN_SQUARE: EACH(T, WRAPPING(a) * WRAPPING(a)) break;
        case FN_SIGN: EACH(T, a > 0 ? 1 : -(a != 0)) break;
        case FN_ADD: EACH(T, WRAPPING(a) + WRAPPING(b)) break;
        case FN_SUB: EACH(T, WRAPPING(a) - WRAPPING(b)) break;
        case FN_MUL: EACH(T, WRAPPING(a) * WRAPPING(b)) break;
        case FN_DIV: EACH(T, QUOTIENT(a, b)) break;
        case FN_FLOOR_DIV: EACH(T, QUOTIENT(a, b) - ROUNDS_UP(a, b)) break;
        case FN_FLOOR_MOD: EACH(T, REMAINDER(a, b) + (ROUNDS_UP(a, b) ? b : 0)) break;
        case FN_MIN: EACH(T, MIN(a, b)) break;
        case FN_MAX: EACH(T, MAX(a, b)) break;
        case FN_SQUARED_DIFFERENCE: EACH(T, (WRAPPING(a) - WRAPPING(b)) * (WRAPPING(a) - WRAPPING(b))) break;
        case FN_POW: EACH(T, power(WRAPPING(a), b)) break;
        default: EACH(T, a) break;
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
    case FN_NOT: EACH(T, a == 0) break;
    case FN_AND: EACH(T, MIN(a, b) != 0) break;
    default: EACH(T, (a | b) != 0) break;
    }
    return true;
}

static void compare_as(Type type, const void *as, const void *bs, const Chunk *chunk) {
    void *out = chunk->out.data;
    const int64_t count = chunk->count;
    WITH_NUMBER(T, type, {
        switch (chunk->node->function) {
        case FN_EQUAL: EACH(uint8_t, a == b) break;
        case FN_NOT_EQUAL: EACH(uint8_t, a != b) break;
        case FN_LESS: EACH(uint8_t, a < b) break;
        case FN_LESS_EQUAL: EACH(uint8_t, a <= b) break;
        case FN_GREATER: EACH(uint8_t, a > b) break;
        default: EACH(uint8_t, a >= b) break;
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

static bool compare(const Chunk *chunk) {
    const Tensor *a = &chunk->in[0], *b = &chunk->in[1];
    const bool is_equality = chunk->node->function == FN_EQUAL || chunk->node->function == FN_NOT_EQUAL;
    if (holds_floats(a)) {
        float as[CHUNK], bs[CHUNK];
        const Span span = run_of(0, chunk->count);
        compare_as(TYPE_F32, read_reals(a, span, as), read_reals(b, span, bs), chunk);
    } else if (holds_reals(a) &&
               (a->type != TYPE_I16 || is_equality)) { // TFLite orders int16 as it is stored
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
    WITH_INTEGER(T, BITS[type_size(chunk->out.type)], EACH(T, condition[i] ? a : b))
    return true;
}

// Towards zero, and saturating. NaN gives 0.
static void cast_floats(const float *as, int64_t count, Type type, void *out) {
    const int64_t most = most_of(type);
    const float above = (float)most, below = (float)least_of(type);
    WITH_INTEGER(Out, type, {
        for (int64_t i = 0; i < count; i++)
            ((Out *)out)[i] = as[i] >= above ? (Out)most : (Out)(isnan(as[i]) ? 0 : MAX(as[i], below));
    })
}

static bool cast(const Chunk *chunk) {
    const Tensor *x = &chunk->in[0];
    const int64_t count = chunk->count;
    const Type to = chunk->out.type, from = holds_floats(x) ? TYPE_F32 : x->type;
    float buffer[CHUNK];
    const bool through_float = holds_floats(x) || holds_floats(&chunk->out);
    const void *as = through_float ? read_levels(x, 0, run_of(0, count), buffer) : x->data, *bs = as;
    void *out = chunk->out.data;
    if (holds_floats(&chunk->out)) {
        write_reals(chunk->node, &chunk->out, 0, count, as);
    } else if (to == TYPE_BOOL) {
        WITH_NUMBER(T, from, EACH(uint8_t, a != 0))
    } else if (from == TYPE_F32) {
        cast_floats(as, count, to, out);
    } else {
        WITH_INTEGER(T, from, WITH_INTEGER(Out, to, EACH(Out, a)))
    }
    return true;
}

static ChunkKernel *kernel_for(const Node *node) {
    switch (node->function) {
    case FN_CONVERT: return compute_reals;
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

static bool walk_chunks(const Call *call, ChunkKernel *kernel) {
    const Node *node = call->node;
    const Walk walk = walk_elementwise(node);
    const int64_t length = walk_length(&walk);
    Chunk chunk = {.node = node, .in = {*call->x, *call->x}, .out = *call->out, .error = call->error};
    for (int i = 1; i < node->input_count; i++) chunk.in[i] = *node->inputs[i];
    int64_t repeated[MAX_OPERANDS][CHUNK]; // for operands that are broadcast along the row

    Cursor at = walk_seek(&walk, 0);
    for (int64_t row = 0; row < walk.rows; row++, walk_next(&walk, &at))
        for (int64_t first = 0; first < length; first += CHUNK) {
            chunk.count = MIN(CHUNK, length - first);
            chunk.out.data = element(call->out, at.offset[0] + first);
            for (int i = 0; i < node->input_count; i++) {
                const Tensor *operand = node->inputs[i];
                const bool broadcast = walk_step(&walk, i + 1) == 0;
                if (broadcast && first == 0)
                    fill_elements(repeated[i], chunk.count, element(operand, at.offset[i + 1]),
                                  type_size(operand->type));
                chunk.in[i].data = broadcast ? repeated[i] : element(operand, at.offset[i + 1] + first);
            }
            if (node->input_count == 1) chunk.in[1].data = chunk.in[0].data;
            if (!kernel(&chunk)) return false;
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
