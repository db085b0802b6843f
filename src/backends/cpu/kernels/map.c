// Elementwise kernels. One loop serves them all: each is that loop with its function and types made constant.
#include "backends/cpu/kernels/lanes.h"
#include "backends/cpu/vector/functions.h"

// Bilinear resizing's last pass is no node's function, so it takes the spare number.
#define FN_BLEND FN_COUNT

// Up to FN_SQUARED_DIFFERENCE these round exactly as scalar_function does.
INLINE Vec apply(Function function, Vec a, Vec b, float alpha) {
    switch (function) {
    case FN_ABS: return vec_abs(a);
    case FN_NEG: return -a;
    case FN_SQUARE: return a * a;
    case FN_SQRT: return vec_sqrt(a);
    case FN_RSQRT: return 1 / vec_sqrt(a);
    case FN_LEAKY_RELU: return vec_select(a > 0, a, a * alpha);
    case FN_BLEND: return a + (b - a) * alpha;
    case FN_ADD: return a + b;
    case FN_SUB: return a - b;
    case FN_MUL: return a * b;
    case FN_DIV: return a / b;
    case FN_MIN: return vec_select(a < b, a, b);
    case FN_MAX: return vec_select(a > b, a, b);
    case FN_PRELU: return vec_select(a >= 0, a, a * b);
    case FN_SQUARED_DIFFERENCE: return (a - b) * (a - b);
    case FN_EXP: return vec_exp(a);
    case FN_LOG: return vec_log(a);
    case FN_TANH: return vec_tanh(a);
    case FN_SIGMOID: return vec_sigmoid(a);
    case FN_SILU: return vec_silu(a);
    case FN_GELU: return vec_gelu(a);
    case FN_GELU_TANH: return vec_gelu_tanh(a);
    case FN_HARD_SWISH: return vec_hard_swish(a);
    case FN_ELU: return vec_elu(a);
    case FN_SIN: return vec_sine(a, false);
    case FN_COS: return vec_sine(a, true);
    case FN_ROUND: return vec_nearest(a);
    case FN_FLOOR: return vec_floor(a);
    case FN_CEIL: return -vec_floor(-a);
    default: return a;
    }
}

typedef struct {
    Function function;
    Type from, to;
} Kind;

INLINE bool is_binary(Kind kind) {
    return kind.function >= FN_ADD;
}

INLINE Vec load_real(Type type, const char *from, int count, const Formula *formula, int input) {
    const VecInt stored = load_lanes(type, from, count);
    if (type == TYPE_F32) return (Vec)stored;
    return vec_from_int(stored - formula->zero_point[input]) * formula->scale[input];
}

INLINE VecInt compute(Kind kind, const char *a, const char *b, int count, const Formula *formula) {
    const Vec x = load_real(kind.from, a, count, formula, 0);
    const Vec y = is_binary(kind) ? load_real(kind.from, b, count, formula, 1) : x;
    const Vec result = apply(kind.function, x, y, formula->alpha);
    if (kind.to != TYPE_F32) return round_lanes(kind.to, result * formula->multiplier, &formula->rounding);
    const bool clamps = is_binary(kind) || kind.function == FN_CLAMP || kind.function == FN_CONVERT;
    return clamps ? round_lanes(kind.to, result, &formula->rounding) : (VecInt)result;
}

// Rows with no gaps between them make one long row.
INLINE Map flattened(const Map *given, int to_size) {
    Map map = *given;
    if (map.to_pitch == map.columns * to_size && map.in[0].pitch == map.columns * map.in[0].step &&
        map.in[1].pitch == map.columns * map.in[1].step) {
        map.columns *= map.rows;
        map.rows = 1;
    }
    return map;
}

// A repeated value is spread over `spare`, so that the loop can load it like any other vector.
INLINE const char *row_start(Type type, const MapInput *input, int64_t row, VecInt *spare) {
    const char *start = input->data + row * input->pitch;
    if (input->step) return start;
    store_lanes(type, (char *)spare, (VecInt){0} + load_element(type, start), LANES);
    return (const char *)spare;
}

INLINE void map_rows(Kind kind, const Map *given, const Formula *numbers) {
    const int size = element_size(kind.to);
    const Map map = flattened(given, size);
    const Formula formula = *numbers; // a copy, which the stores cannot alias
    const int64_t a_step = is_binary(kind) ? map.in[0].step : element_size(kind.from),
                  b_step = map.in[1].step;
    const bool common =
        kind.to == TYPE_F32 || kind.from == TYPE_F32 ||
        (size == 1 && (kind.function == FN_ADD || kind.function == FN_SUB || kind.function == FN_MUL));
    const bool unrolled = common && INTERLEAVE > 1;
    const int tail_count = (int)MIN(map.columns, LANES);
    const int64_t last = map.columns - tail_count;
    for (int64_t row = 0; row < map.rows; row++) {
        VecInt spare[2];
        const char *a = map.in[0].data + row * map.in[0].pitch, *b = a;
        if (is_binary(kind)) {
            a = row_start(kind.from, &map.in[0], row, &spare[0]);
            b = row_start(kind.from, &map.in[1], row, &spare[1]);
        }
        char *to = map.to + row * map.to_pitch;
        // Computed first, as working in place would spoil the elements that it overlaps.
        const VecInt tail = compute(kind, a + last * a_step, b + last * b_step, tail_count, &formula);
        int64_t i = 0;
        for (; unrolled && last - i > (INTERLEAVE - 1L) * LANES; i += (int64_t)INTERLEAVE * LANES) {
            VecInt results[INTERLEAVE];
            UNROLL for (int v = 0; v < INTERLEAVE; v++, a += LANES * a_step, b += LANES * b_step) results[v] =
                compute(kind, a, b, LANES, &formula);
            if (size == 1) vec_narrow_bytes((uint8_t *)to + i, results, kind.to == TYPE_I8);
            UNROLL for (int64_t v = 0; size > 1 && v < INTERLEAVE; v++)
                store_lanes(kind.to, to + (i + v * LANES) * size, results[v], LANES);
        }
        for (; i < last; i += LANES, a += LANES * a_step, b += LANES * b_step)
            store_lanes(kind.to, to + i * size, compute(kind, a, b, LANES, &formula), LANES);
        store_lanes(kind.to, to + last * size, tail, tail_count);
    }
}

static void look_up(const Map *given, const Formula *formula) {
    const Map map = flattened(given, 1);
    const uint8_t *table = formula->table;
    for (int64_t row = 0; row < map.rows; row++) {
        const uint8_t *from = (const uint8_t *)map.in[0].data + row * map.in[0].pitch;
        uint8_t *to = (uint8_t *)map.to + row * map.to_pitch;
        int64_t i = 0;
        for (; i + (int)sizeof(VecByte) <= map.columns; i += sizeof(VecByte))
            vec_look_up(table, from + i, to + i);
        for (; i < map.columns; i++) to[i] = table[from[i]];
    }
}

// clang-format off
// X(type, function) for each entry of `map`. A function of one byte is a table, so it needs no kernel.
#define UNARY(X, function) X(TYPE_F32, function) X(TYPE_I16, function)
#define EACH_MAP(X)                                                                                          \
    EACH_TYPE(X, FN_ADD) EACH_TYPE(X, FN_SUB) EACH_TYPE(X, FN_MUL) EACH_TYPE(X, FN_DIV) EACH_TYPE(X, FN_MIN) \
    EACH_TYPE(X, FN_MAX) EACH_TYPE(X, FN_SQUARED_DIFFERENCE) EACH_TYPE(X, FN_PRELU)                          \
    UNARY(X, FN_CLAMP) UNARY(X, FN_ABS) UNARY(X, FN_LEAKY_RELU) X(TYPE_F32, FN_RSQRT)                        \
    X(TYPE_F32, FN_NEG) X(TYPE_F32, FN_SQUARE) X(TYPE_F32, FN_SQRT) X(TYPE_F32, FN_EXP) X(TYPE_F32, FN_LOG)  \
    X(TYPE_F32, FN_TANH) X(TYPE_F32, FN_SIGMOID) X(TYPE_F32, FN_SILU) X(TYPE_F32, FN_GELU)                   \
    X(TYPE_F32, FN_GELU_TANH) X(TYPE_F32, FN_HARD_SWISH) X(TYPE_F32, FN_ELU) X(TYPE_F32, FN_SIN)             \
    X(TYPE_F32, FN_COS) X(TYPE_F32, FN_ROUND) X(TYPE_F32, FN_FLOOR) X(TYPE_F32, FN_CEIL)
// X(from, to)
#define EACH_CONVERSION(X)                                                                                   \
    EACH_INTEGER_TYPE(X, TYPE_F32) EACH_TYPE(X, TYPE_I16) X(TYPE_F32, TYPE_I8) X(TYPE_F32, TYPE_U8)          \
    X(TYPE_I16, TYPE_I8) X(TYPE_I16, TYPE_U8)

#define DEFINE(name, ...)                                                                                    \
    static void name(const Map *map, const Formula *formula) { map_rows((Kind){__VA_ARGS__}, map, formula); }
#define DEFINE_MAP(type, function) DEFINE(map_##function##_##type, function, type, type)
#define DEFINE_CONVERSION(from, to) DEFINE(convert_##from##_##to, FN_CONVERT, from, to)
#define DEFINE_BLEND(to, from) DEFINE(blend_##to, FN_BLEND, from, to)
EACH_MAP(DEFINE_MAP)
EACH_CONVERSION(DEFINE_CONVERSION)
EACH_TYPE(DEFINE_BLEND, TYPE_F32)

#define ADD_MAP(type, function) kernels->elements.map[function][type] = map_##function##_##type;
#define ADD_CONVERSION(from, to) kernels->elements.convert[from][to] = convert_##from##_##to;
#define ADD_BLEND(to, from) kernels->elements.blend[to] = blend_##to;

void PER_ISA(add_map)(Kernels *kernels) {
    EACH_MAP(ADD_MAP)
    EACH_CONVERSION(ADD_CONVERSION)
    EACH_TYPE(ADD_BLEND, TYPE_F32)
    kernels->elements.look_up = look_up;
}
// clang-format on
