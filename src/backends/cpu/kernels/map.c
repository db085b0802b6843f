// Elementwise kernels. One loop serves them all: each is that loop with its function and types made constant.
#include "backends/cpu/kernels/map_lanes.h"

static __attribute__((noinline)) void library_sines(bool cosine, const float *x, int count, float *to) {
    for (int i = 0; i < count; i++) to[i] = cosine ? cosf(x[i]) : sinf(x[i]);
}

// Of `count` vectors, which the operands step past.
INLINE void compute_vectors(Kind kind, Operands *in, int count, const Params *params, Vec results[]) {
    const char *start = in->a;
    VecInt too_large = {0};
    UNROLL for (int v = 0; v < count; v++, in->a += in->a_stride, in->b += in->b_stride) {
        if (kind.from == TYPE_I64 && !kind.packed) {
            results[v] = (Vec)narrow_longs(kind.function, in->a, is_binary(kind) ? in->b : in->a);
            continue;
        }
        const Vec a = load_operand(kind, in->a, params, 0);
        results[v] = compute(kind, a, is_binary(kind) ? load_operand(kind, in->b, params, 1) : a, params);
        too_large |= (VecInt)(LARGEST_ANGLE - vec_abs(a));
    }
    if ((kind.function == FN_SIN || kind.function == FN_COS) && vec_any_negative(too_large)) {
        float sines[INTERLEAVE * LANES];
        library_sines(kind.function == FN_COS, (const float *)start, count * LANES, sines);
        UNROLL for (int64_t v = 0; v < count; v++) results[v] = vec_load(sines + v * LANES);
    }
}

// Returns how many columns it has done.
INLINE int64_t map_unrolled(Kind kind, Operands *in, int64_t columns, char *to, const Params *params) {
    const int64_t step = (int64_t)INTERLEAVE * lanes_of(kind);
    int64_t i = 0;
    for (; i + step <= columns; i += step) {
        Vec results[INTERLEAVE];
        compute_vectors(kind, in, INTERLEAVE, params, results);
        store_results(kind, to + i * element_size(kind.to), results, params);
    }
    return i;
}

// Of at least one vector.
INLINE void map_row(Kind kind, Operands in, int64_t columns, char *to, const Params *params) {
    const int64_t lanes = lanes_of(kind), size = element_size(kind.to), last = columns - lanes;
    const bool unrolled = (size == 4 || kind.packed || element_size(kind.from) >= 4) && INTERLEAVE > 1;
    const bool has_tail = columns % lanes != 0;
    Vec tail = {0}, result;
    // Computed first, as working in place would spoil the elements that it overlaps.
    if (has_tail)
        compute_vectors(
            kind, &(Operands){in.a + last * (in.a_stride / lanes), in.b + last * (in.b_stride / lanes), 0, 0},
            1, params, &tail);
    int64_t i = 0;
    const bool cheap = kind.function == FN_CONVERT || (kind.function >= FN_ADD && kind.function <= FN_MAX);
    if (unrolled && cheap && kind.to == TYPE_F32 && params->rounding.low == -INFINITY &&
        params->rounding.high == INFINITY) {
        i = map_unrolled((Kind){kind.function, kind.from, kind.to, .unbounded = true}, &in, columns, to,
                         params);
    } else if (unrolled) {
        i = map_unrolled(kind, &in, columns, to, params);
    }
    for (; i <= last; i += lanes) {
        compute_vectors(kind, &in, 1, params, &result);
        store_result(kind, to + i * size, result, params);
    }
    if (has_tail) store_result(kind, to + last * size, tail, params);
}

// A repeated value is spread over `spare`, so that the loop can load it like any other vector.
INLINE const char *row_start(Type type, const MapInput *input, int64_t row, VecInt spare[2]) {
    const char *start = input->data + row * input->pitch;
    if (input->step) return start;
    spare[0] = repeated(start, element_size(type));
    if (type == TYPE_I64) spare[1] = spare[0];
    return (const char *)spare;
}

INLINE void map_rows(Kind kind, const Map *given, const Params *numbers) {
    const Map map = *given; // copies, which the stores cannot alias
    const Params params = *numbers;
    const int64_t lanes = lanes_of(kind);
    for (int64_t row = 0; row < map.rows; row++) {
        VecInt spare[2][2];
        const char *a = map.in[0].data + row * map.in[0].pitch;
        Operands in = {a, a, lanes * element_size(kind.from), 0};
        if (is_binary(kind))
            in = (Operands){row_start(kind.from, &map.in[0], row, spare[0]),
                            row_start(kind.from, &map.in[1], row, spare[1]), lanes * map.in[0].step,
                            lanes * map.in[1].step};
        map_row(kind, in, map.columns, map.to + row * map.to_pitch, &params);
    }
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

// A kernel's loop, with what is needed to arrange rows for it.
typedef struct {
    MapKernel rows;
    int lanes, from_size, to_size;
} Loop;

enum { NARROW_BYTES = 1024, REPEATED_BYTES = 2048 }; // of the buffers below, which must fit a frame
enum { REPEATED = 512 };                             // elements, at most

// Rows shorter than a vector are copied end to end, and their results copied back.
static __attribute__((noinline)) void run_narrow(Loop loop, const Map *map, const Params *params) {
    Vec buffers[2][NARROW_BYTES / sizeof(Vec) + 2], results[NARROW_BYTES / sizeof(Vec)];
    const int64_t batch = NARROW_BYTES / MAX(loop.from_size, loop.to_size) / (int)map->columns;
    for (int64_t first = 0; first < map->rows; first += batch) {
        const int64_t count = MIN(batch, map->rows - first), length = count * map->columns;
        Map joined = {.rows = 1, .columns = (length + loop.lanes - 1) & -loop.lanes, .to = (char *)results};
        for (int k = 0; k < 2; k++) joined.in[k] = (MapInput){(const char *)buffers[k], 0, loop.from_size};
        for (int k = 0; k < 2 && map->in[k].data; k++) {
            const MapInput *in = &map->in[k];
            char *buffer = (char *)buffers[k];
            memset(buffer + length * loop.from_size, 0, 2 * sizeof(Vec));
            (in->step ? PER_ISA(copy_matrix) : PER_ISA(fill_matrix))(
                &(MatrixMove){count, map->columns, loop.from_size, in->data + first * in->pitch, in->pitch,
                              buffer, map->columns * loop.from_size});
        }
        loop.rows(&joined, params);
        PER_ISA(copy_matrix)
        (&(MatrixMove){count, map->columns, loop.to_size, joined.to, map->columns * loop.to_size,
                       map->to + first * map->to_pitch, map->to_pitch});
    }
}

// Where one operand is the same short row for all, a few copies of it make several rows into one. Leaves in
// `map` the rows that are still to do.
static __attribute__((noinline)) void run_repeating(Loop loop, Map *map, const Params *params) {
    const int64_t bytes = map->columns * loop.from_size;
    const int k = map->in[1].pitch == 0;
    if (map->columns > REPEATED / 4 || map->rows * map->columns < 4L * REPEATED || map->in[k].pitch ||
        !map->in[k].step || map->in[!k].pitch != bytes || !map->in[!k].step ||
        map->to_pitch != map->columns * loop.to_size)
        return;
    Vec copies[REPEATED_BYTES / sizeof(Vec)];
    const int64_t count = MIN(REPEATED, REPEATED_BYTES / loop.from_size) / (int)map->columns;
    PER_ISA(copy_matrix)
    (&(MatrixMove){count, map->columns, loop.from_size, map->in[k].data, 0, (char *)copies, bytes});
    Map joined = {map->rows / count, count * map->columns, .to = map->to, count * map->to_pitch};
    joined.in[k] = (MapInput){(const char *)copies, 0, loop.from_size};
    joined.in[!k] = (MapInput){map->in[!k].data, count * bytes, loop.from_size};
    loop.rows(&joined, params);
    map->rows -= joined.rows * count;
    map->in[!k].data += joined.rows * count * bytes;
    map->to += joined.rows * joined.to_pitch;
}

// What every kernel starts with.
static __attribute__((noinline)) void arrange_rows(const Map *given, const Params *params, MapKernel rows,
                                                   int lanes, int from_size, int to_size) {
    const Loop loop = {rows, lanes, from_size, to_size};
    Map map = flattened(given, to_size);
    if (map.rows > 1) run_repeating(loop, &map, params);
    if (map.columns >= lanes)
        rows(&map, params);
    else if (map.columns > 0)
        run_narrow(loop, &map, params);
}

static void look_up(const Map *given, const Params *params) {
    const Map map = flattened(given, 1);
    uint8_t table[256]; // a copy, which the stores cannot alias, may stay in registers
    memcpy(table, params->table, sizeof table);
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
    UNARY(X, FN_CLAMP) UNARY(X, FN_ABS) UNARY(X, FN_LEAKY_RELU) X(TYPE_F32, FN_RSQRT) X(TYPE_F32, FN_SIGN)   \
    X(TYPE_F32, FN_NEG) X(TYPE_F32, FN_SQUARE) X(TYPE_F32, FN_SQRT) X(TYPE_F32, FN_EXP) X(TYPE_F32, FN_LOG)  \
    X(TYPE_F32, FN_TANH) X(TYPE_F32, FN_SIGMOID) X(TYPE_F32, FN_SILU) X(TYPE_F32, FN_GELU)                   \
    X(TYPE_F32, FN_GELU_TANH) X(TYPE_F32, FN_HARD_SWISH) X(TYPE_F32, FN_ELU) X(TYPE_F32, FN_SIN)             \
    X(TYPE_F32, FN_COS) X(TYPE_F32, FN_ROUND) X(TYPE_F32, FN_FLOOR) X(TYPE_F32, FN_CEIL)                     \
    COMPARISONS(X, TYPE_F32) COMPARISONS(X, TYPE_I32) COMPARISONS(X, TYPE_I64)
#define COMPARISONS(X, type) X(type, FN_EQUAL) X(type, FN_NOT_EQUAL) X(type, FN_LESS) X(type, FN_LESS_EQUAL)
#define EACH_PLAIN(X)                                                                                        \
    EACH_INTEGER_TYPE(X, FN_MIN) EACH_INTEGER_TYPE(X, FN_MAX) X(TYPE_I16, FN_ADD) X(TYPE_I16, FN_SUB)        \
    X(TYPE_I16, FN_MUL) X(TYPE_I32, FN_ADD) X(TYPE_I32, FN_SUB) X(TYPE_I32, FN_MUL) X(TYPE_I32, FN_MIN)      \
    X(TYPE_I32, FN_MAX) X(TYPE_I32, FN_SQUARED_DIFFERENCE) X(TYPE_I32, FN_NEG) X(TYPE_I32, FN_ABS)           \
    X(TYPE_I32, FN_SIGN) X(TYPE_I64, FN_NEG) X(TYPE_I64, FN_ADD) X(TYPE_I64, FN_SUB) X(TYPE_I64, FN_MUL)     \
    X(TYPE_I64, FN_MIN) X(TYPE_I64, FN_MAX)
// X(from, to)
#define EACH_CONVERSION(X)                                                                                   \
    EACH_INTEGER_TYPE(X, TYPE_F32) EACH_TYPE(X, TYPE_I16) X(TYPE_F32, TYPE_I8) X(TYPE_F32, TYPE_U8)          \
    X(TYPE_I16, TYPE_I8) X(TYPE_I16, TYPE_U8) X(TYPE_I32, TYPE_F32)
#define EACH_CAST(X)                                                                                         \
    X(TYPE_F32, TYPE_U8) X(TYPE_F32, TYPE_I16) X(TYPE_F32, TYPE_I32) X(TYPE_F32, TYPE_BOOL)                  \
    X(TYPE_F32, TYPE_F16) X(TYPE_I64, TYPE_I32)

#define DEFINE(name, function, from, to, packed)                                                             \
    static void name##_rows(const Map *map, const Params *params) {                                        \
        map_rows((Kind){function, from, to, packed, false}, map, params);                                   \
    }                                                                                                        \
    static void name(const Map *map, const Params *params) {                                               \
        const int lanes = lanes_of((Kind){function, from, to, packed, false});                               \
        arrange_rows(map, params, name##_rows, lanes, element_size(from), element_size(to));                    \
    }
#define DEFINE_MAP(type, function)                                                                           \
    DEFINE(map_##function##_##type, function, type, (function) >= FN_EQUAL ? TYPE_BOOL : (type),             \
           is_byte_arithmetic(function, type))
#define DEFINE_PLAIN(type, function) DEFINE(plain_##function##_##type, function, type, type, true)
#define DEFINE_CONVERSION(from, to) DEFINE(convert_##from##_##to, FN_CONVERT, from, to, false)
#define DEFINE_CAST(from, to) DEFINE(cast_##from##_##to, FN_CAST, from, to, false)
#define DEFINE_BLEND(to, from) DEFINE(blend_##to, FN_BLEND, from, to, false)
EACH_MAP(DEFINE_MAP)
EACH_PLAIN(DEFINE_PLAIN)
EACH_CONVERSION(DEFINE_CONVERSION)
EACH_CAST(DEFINE_CAST)
EACH_TYPE(DEFINE_BLEND, TYPE_F32)

#define ADD_MAP(type, function) table->map[function][type] = map_##function##_##type;
#define ADD_PLAIN(type, function) table->plain[function][type] = plain_##function##_##type;
#define ADD_CONVERSION(from, to) table->convert[from][to] = convert_##from##_##to;
#define ADD_CAST(from, to) table->cast[from][to] = cast_##from##_##to;
#define ADD_BLEND(to, from) table->blend[to] = blend_##to;

void PER_ISA(add_map)(Kernels *kernels) {
    ElementKernels *table = &kernels->elements;
    EACH_MAP(ADD_MAP)
    EACH_PLAIN(ADD_PLAIN)
    EACH_CONVERSION(ADD_CONVERSION)
    EACH_CAST(ADD_CAST)
    EACH_TYPE(ADD_BLEND, TYPE_F32)
    table->look_up = look_up;
}
// clang-format on
