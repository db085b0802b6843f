// Checks of the kernels that have no weights. Those that compute are also held to scalar.h's definitions.
#include "harness.h"

#include <float.h>
#include <string.h>

static const Type TYPES[] = {TYPE_F32, TYPE_I8, TYPE_U8, TYPE_I16, TYPE_I32, TYPE_I64};

static const char *const FUNCTIONS[FN_COUNT] = {
    [FN_CLAMP] = "clamp",
    [FN_ABS] = "abs",
    [FN_NEG] = "neg",
    [FN_SQUARE] = "square",
    [FN_SQRT] = "sqrt",
    [FN_RSQRT] = "rsqrt",
    [FN_EXP] = "exp",
    [FN_TANH] = "tanh",
    [FN_SIGMOID] = "sigmoid",
    [FN_SILU] = "silu",
    [FN_GELU] = "gelu",
    [FN_GELU_TANH] = "gelu-tanh",
    [FN_HARD_SWISH] = "hard-swish",
    [FN_LEAKY_RELU] = "leaky-relu",
    [FN_ELU] = "elu",
    [FN_LOG] = "log",
    [FN_SIN] = "sin",
    [FN_COS] = "cos",
    [FN_FLOOR] = "floor",
    [FN_CEIL] = "ceil",
    [FN_ROUND] = "round",
    [FN_ADD] = "add",
    [FN_SUB] = "sub",
    [FN_MUL] = "mul",
    [FN_DIV] = "div",
    [FN_MIN] = "min",
    [FN_MAX] = "max",
    [FN_SQUARED_DIFFERENCE] = "squared-difference",
    [FN_PRELU] = "prelu",
    [FN_SIGN] = "sign",
    [FN_EQUAL] = "equal",
    [FN_NOT_EQUAL] = "not-equal",
    [FN_LESS] = "less",
    [FN_LESS_EQUAL] = "less-equal",
};

static float limit_of(Type type) {
    return type == TYPE_F32 ? 12 : type == TYPE_I16 ? 32768 : 128;
}

static int32_t random_zero_point(const Bench *bench, Type type) {
    return type == TYPE_I8 ? pick(bench, -128, 127, 3) : type == TYPE_U8 ? pick(bench, 0, 255, 120) : 0;
}

// Half the scales are powers of two, which make exact ties.
static Quantisation random_quantisation(const Bench *bench, Type type) {
    const float scale = (pick(bench, 0, 1, 0) ? 8 : pick_float(bench, 2, 16)) / limit_of(type);
    return (Quantisation){.scale = type == TYPE_F32 ? 1 : scale,
                          .zero_point = random_zero_point(bench, type)};
}

static Params random_params(const Bench *bench, Type from, Type to, bool may_clamp) {
    Tensor out = {.type = to, .quant = random_quantisation(bench, to)}, *outputs = &out;
    const bool clamps = may_clamp && pick(bench, 0, 1, 0);
    const Node node = {.outputs = &outputs, .low = clamps ? -1 : -INFINITY, .high = clamps ? 6 : INFINITY};
    Params params = {.alpha = pick_float(bench, 0, 1),
                     .multiplier = 1 / out.quant.scale,
                     .rounding =
                         to == TYPE_F32 ? (Rounding){node.low, node.high, 0} : output_rounding(&node)};
    for (int i = 0; i < 2; i++) {
        const Quantisation quant = random_quantisation(bench, from);
        params.scale[i] = quant.scale;
        params.zero_point[i] = quant.zero_point;
    }
    return params;
}

static double scaled(const Params *params, Type type, float value) {
    const Rounding *rounding = &params->rounding;
    return type == TYPE_F32 ? (double)CLAMP(value * params->multiplier, rounding->low, rounding->high)
                            : (double)round_to(rounding, value * params->multiplier);
}

static bool compared(Function function, double a, double b) {
    const bool results[] = {a == b, a != b, a < b, a <= b};
    return results[function - FN_EQUAL];
}

// A bool is checked as a uint8, and a float16 as an int16.
static Type stand_in(Type type) {
    return type == TYPE_BOOL ? TYPE_U8 : type == TYPE_F16 ? TYPE_I16 : type;
}

static double cast(Type type, double x) {
    if (type == TYPE_BOOL) return x != 0;
    if (type == TYPE_F16) return (int16_t)float_to_half((float)x);
    const double most = type == TYPE_U8 ? UINT8_MAX : type == TYPE_I16 ? INT16_MAX : INT32_MAX;
    return x < most ? trunc(fmax(x, type == TYPE_U8 ? 0 : -most - 1)) : most;
}

// Of stored values. The int32 and int64 operands are small enough for floats to stand in for them.
static double definition(Function function, Type to, const Params *params, const double stored[2]) {
    if (function >= FN_EQUAL && function < FN_COUNT) return compared(function, stored[0], stored[1]);
    if (function == FN_CAST) return cast(to, stored[0]);
    if (!params->multiplier && to == TYPE_I16 && function >= FN_ADD && function <= FN_MUL)
        return (int16_t)(int64_t)(function == FN_MUL   ? stored[0] * stored[1]
                                  : function == FN_ADD ? stored[0] + stored[1]
                                                       : stored[0] - stored[1]);
    float x[2];
    for (int i = 0; i < 2; i++) x[i] = (float)(stored[i] - params->zero_point[i]) * params->scale[i];
    const Node node = {.function = function, .alpha = params->alpha};
    const float result =
        function == FN_COUNT ? blend(x[0], x[1], params->alpha) : scalar_function(&node, x[0], x[1]);
    return params->multiplier ? scaled(params, to, result) : result;
}

static Params map_params(const Bench *bench, Function function, Type from, Type to) {
    Params params = random_params(bench, from, to, function >= FN_ADD || function <= FN_CLAMP);
    if (!is_byte_arithmetic(function, to)) return params;
    if (function == FN_MUL) {
        params.multiplier *= params.scale[0] * params.scale[1];
        params.scale[0] = params.scale[1] = 1;
        return params;
    }
    const int most = pick(bench, 0, 1, 0) ? 2 : INT16_MAX;
    for (int i = 0; i < 2; i++) params.scale[i] = (float)pick(bench, 0, most, 1);
    params.multiplier *= pick(bench, 0, 7, 1) ? 0.125F / (float)most : 2;
    return params;
}

// FN_COUNT stands for a blend. A `plain` kernel works on the stored values, and has no multiplier.
static void check_map_kernel(const Bench *bench, MapKernel kernel, Function function, Type from, Type to,
                             bool plain) {
    const int inputs = function >= FN_ADD ? 2 : 1, rows = pick(bench, 1, pick(bench, 0, 7, 0) ? 20 : 200, 8),
              columns = pick(bench, 1, pick(bench, 0, 3, 0) ? 70 : 300, 256);
    const Params params = plain ? (Params){.scale = {1, 1}, .rounding = {-INFINITY, INFINITY, 0}}
                                : map_params(bench, function, from, to);
    const Grid out = blank_grid(bench, stand_in(to), rows, columns);
    Map map = {.rows = rows, .columns = columns, .to = out.data, .to_pitch = out.pitch};
    Grid in[2];
    for (int i = 0; i < inputs; i++) {
        const int broadcast = inputs == 2 ? pick(bench, 0, 5, 0) : 0;
        in[i] =
            random_grid(bench, from, broadcast & 4 ? 1 : rows, broadcast & 1 ? 1 : columns, limit_of(from));
        add_special_floats(bench, &in[i]);
        map.in[i] = (MapInput){in[i].data, broadcast & 4 ? 0 : in[i].pitch,
                               broadcast & 1 ? 0 : (int64_t)type_size(from)};
    }
    const bool in_place =
        from == to && in[0].rows == rows && in[0].columns == columns && pick(bench, 0, 1, 0);
    for (int row = 0; in_place && row < rows; row++)
        memcpy(out.data + row * out.pitch, in[0].data + row * in[0].pitch, (size_t)columns * type_size(to));
    if (in_place) map.in[0] = (MapInput){out.data, out.pitch, (int64_t)type_size(to)};
    RUN(bench, rows * columns, kernel(&map, &params));

    const double tolerance = to == TYPE_F32 && inputs == 1 ? 1e-6 : 0;
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column++) {
            double x[2] = {0};
            for (int i = 0; i < inputs; i++)
                x[i] = grid_value(&in[i], row % in[i].rows, column % in[i].columns);
            if (function == FN_HARD_SWISH && x[0] > 1e37) continue; // where the definition's 6 x overflows
            expect(bench, grid_value(&out, row, column), definition(function, to, &params, x), tolerance);
        }
    record(bench, &out, tolerance);
}

static void check_map(const Bench *bench, int function, int type) {
    check_map_kernel(bench, bench->elements->map[function][type], function, type,
                     function >= FN_EQUAL ? TYPE_BOOL : (Type)type, function >= FN_EQUAL);
}

static ShortLink random_link(const Bench *bench, int length, bool has_before) {
    ShortLink link = {.alpha = pick_float(bench, 0, 1), .low = -1, .high = 6, .clamps = pick(bench, 0, 1, 0)};
    do link.function = (Function)pick(bench, FN_CLAMP, FN_PRELU, FN_MUL);
    while (!bench->elements->map[link.function][TYPE_F32] || link.function == FN_SIN ||
           link.function == FN_COS);
    for (int i = 0; i < (link.function >= FN_ADD ? 2 : 1); i++) {
        if (has_before && pick(bench, 0, 1, !i)) continue;
        void **values = take(bench, sizeof *values);
        link.in[i].is_scalar = !pick(bench, 0, 3, 1);
        *values = random_array(bench, TYPE_F32, link.in[i].is_scalar ? 1 : length, limit_of(TYPE_F32));
        link.in[i].values = values;
    }
    return link;
}

// Errors may grow along a chain. So each link alone is held to its definition, and the chain to its links.
static void check_short_chain(const Bench *bench, int in_place, int most_links) {
    const int count = pick(bench, 1, most_links, most_links), length = pick(bench, 1, 70, 64);
    const Grid whole = random_grid(bench, TYPE_F32, 1, length, limit_of(TYPE_F32));
    const size_t bytes = (size_t)length * sizeof(float);
    ShortLink *links = take(bench, count * (int64_t)sizeof *links);
    float *before = memcpy(take(bench, (int64_t)bytes), whole.data, bytes),
          *after = take(bench, (int64_t)bytes);
    for (int n = 0; n < count; n++) {
        const ShortLink *link = &links[n];
        links[n] = random_link(bench, length, n || in_place);
        bench->elements->short_chain(link, 1, length, before, after);
        const Node node = {.function = link->function, .alpha = link->alpha};
        for (int at = 0; at < length; at++) {
            float x[2] = {before[at], before[at]};
            for (int i = 0; i < 2; i++)
                if (link->in[i].values) x[i] = ((float *)*link->in[i].values)[link->in[i].is_scalar ? 0 : at];
            const float wanted = scalar_function(&node, x[0], x[1]);
            if (isfinite(wanted))
                expect(bench, after[at], link->clamps ? CLAMP(wanted, link->low, link->high) : wanted, 1e-6);
        }
        if (!n) record(bench, &(Grid){TYPE_F32, 1, length, 0, (char *)after}, 1e-6);
        memcpy(before, after, bytes);
    }
    float *to = (float *)whole.data;
    RUN(bench, count * length, bench->elements->short_chain(links, count, length, in_place ? to : NULL, to));
    for (int at = 0; at < length; at++) expect(bench, to[at], after[at], 0);
}

static void check_plain(const Bench *bench, int function, int type) {
    check_map_kernel(bench, bench->elements->plain[function][type], function, type, type, true);
}

static void check_cast(const Bench *bench, int from, int to) {
    check_map_kernel(bench, bench->elements->cast[from][to], FN_CAST, from, to, true);
}

static void check_convert(const Bench *bench, int from, int to) {
    check_map_kernel(bench, bench->elements->convert[from][to], FN_CONVERT, from, to, false);
}

static void check_blend(const Bench *bench, int from, int to) {
    check_map_kernel(bench, bench->elements->blend[to], FN_COUNT, from, to, false);
}

static void check_look_up(const Bench *bench, int from, int to) {
    const int rows = pick(bench, 1, 5, 8), columns = pick(bench, 1, 150, 1024);
    const Grid in = random_grid(bench, from, rows, columns, 128), out = blank_grid(bench, to, rows, columns);
    const Params params = {.table = random_array(bench, to, 256, 128)};
    const Map map = {rows, columns, {{in.data, in.pitch, 1}}, out.data, out.pitch};
    RUN(bench, rows * columns, bench->elements->look_up(&map, &params));
    record(bench, &out, 0);
}

static bool is_extreme(Combiner combiner) {
    return combiner == COMBINE_MAX || combiner == COMBINE_MIN;
}

static bool is_plain(Type type) {
    return type == TYPE_I32 || type == TYPE_I64;
}

static Params reduce_params(const Bench *bench, Combiner combiner, Type type, int taps) {
    Params params = random_params(bench, type, is_plain(type) ? TYPE_F32 : type, true);
    params.multiplier = is_extreme(combiner) || combiner == COMBINE_PRODUCT ? 1 : 1.0F / (float)taps;
    if (is_extreme(combiner)) params.zero_point[0] = params.rounding.zero_point;
    return params;
}

// Of the grid of taps that starts at an element of `in`. Rows and columns of taps are so many elements apart.
static double reduced(Combiner combiner, const TapGrid *reduction, const Params *params, const Grid *in,
                      int64_t first, int64_t row_step, int64_t tap_step) {
    double total = combiner == COMBINE_MAX   ? -FLT_MAX
                   : combiner == COMBINE_MIN ? FLT_MAX
                                             : combiner == COMBINE_PRODUCT;
    uint64_t product = 1;
    for (int64_t i = 0; i < reduction->height * reduction->width; i++) {
        const int64_t at = first + i / reduction->width * row_step + i % reduction->width * tap_step;
        const double tap = grid_value(in, at / in->columns, at % in->columns) - params->zero_point[0];
        if (is_extreme(combiner))
            total = combiner == COMBINE_MAX ? fmax(total, tap) : fmin(total, tap);
        else if (combiner != COMBINE_PRODUCT)
            total += combiner == COMBINE_SQUARES ? tap * tap : tap;
        else if (is_plain(in->type))
            product *= (uint64_t)(int64_t)tap;
        else
            total *= tap;
    }
    if (combiner == COMBINE_SQUARES) total = sqrt(total / params->multiplier);
    if (!is_plain(in->type)) return scaled(params, in->type, (float)total);
    if (combiner == COMBINE_PRODUCT)
        return in->type == TYPE_I32 ? (int32_t)product : (double)(int64_t)product;
    return combiner == COMBINE_LONG_SUM ? trunc(total / (double)(reduction->height * reduction->width))
                                        : total;
}

// Windows along a band of pixels.
static void check_reduce(const Bench *bench, int combiner, int type) {
    const int outputs = pick(bench, 1, 9, 16), height = pick(bench, 1, 3, 3), width = pick(bench, 1, 4, 3);
    const int64_t channels = pick(bench, 1, pick(bench, 0, 1, 1) ? 300 : 20, 64),
                  stride = pick(bench, 1, 3, 2), pixels = (outputs - 1) * stride + width;
    const Grid in = random_grid(bench, type, height * pixels, channels, limit_of(type));
    const Grid out = blank_grid(bench, type, outputs, channels);
    if (is_extreme(combiner)) add_special_floats(bench, &in);
    const Params params = reduce_params(bench, combiner, type, height * width);
    const TapGrid reduction = {outputs,           channels,          height,   width,    in.data,
                               stride * in.pitch, pixels * in.pitch, in.pitch, out.data, out.pitch};
    RUN(bench, outputs * channels * height * width,
        bench->elements->reduce[combiner][type](&reduction, &params));
    for (int64_t i = 0; i < outputs * channels; i++)
        expect(bench, grid_value(&out, i / channels, i % channels),
               reduced(combiner, &reduction, &params, &in, i / channels * stride * channels + i % channels,
                       pixels * channels, channels),
               type == TYPE_F32 ? 2e-6 : 0);
    record(bench, &out, 0);
}

static void check_reduce_row(const Bench *bench, int combiner, int type) {
    const int64_t outputs = pick(bench, 1, 20, 16), height = pick(bench, 1, 3, 1),
                  width = pick(bench, 1, combiner == COMBINE_PRODUCT ? 40 : 400, 256);
    const float limit = combiner == COMBINE_PRODUCT ? 2.5F : limit_of(type); // such products stay near 1
    const Grid in = random_grid(bench, type, outputs * height, width, limit);
    const Grid out = blank_grid(bench, type, outputs, 1);
    if (is_extreme(combiner)) add_special_floats(bench, &in);
    const Params params = reduce_params(bench, combiner, type, (int)(height * width));
    const TapGrid reduction = {outputs,           1,        height, width,    in.data,
                               height * in.pitch, in.pitch, 0,      out.data, out.pitch};
    RUN(bench, outputs * height * width, bench->elements->reduce_row[combiner][type](&reduction, &params));
    for (int64_t i = 0; i < outputs; i++)
        expect(bench, grid_value(&out, i, 0),
               reduced(combiner, &reduction, &params, &in, i * height * width, width, 1),
               type == TYPE_F32 ? 2e-6 : 0);
    record(bench, &out, type == TYPE_F32 ? 2e-6 : 0);
}

static void check_search(const Bench *bench, int largest, int type) {
    const int count = pick(bench, FEWEST_SEARCHED, 70, 64), length = pick(bench, 1, 30, 21);
    const Grid in = random_grid(bench, type, length, count, 12), out = blank_grid(bench, TYPE_I32, 1, count);
    add_special_floats(bench, &in);
    const Search lines = {count, length, largest, in.data, in.pitch, (int32_t *)out.data};
    RUN(bench, count * length, bench->elements->search[type](&lines));
    record(bench, &out, 0);
}

enum { COPY, FILL, TRANSPOSE };

static void check_move(const Bench *bench, int kind, int type) {
    const int narrow = pick(bench, 0, 3, 0); // one side may be a few channels
    const int rows = narrow == 1 ? pick(bench, 2, 4, 0) : pick(bench, 1, 70, 64);
    const int columns = narrow == 2            ? pick(bench, 2, 4, 0)
                        : pick(bench, 0, 7, 1) ? pick(bench, 1, 70, 64)
                                               : 2100;
    const Grid in = kind == TRANSPOSE ? random_grid(bench, type, columns, rows, 128)
                                      : random_grid(bench, type, rows, kind == FILL ? 1 : columns, 128);
    const Grid out = blank_grid(bench, type, rows, columns);
    const MatrixMove matrix = {rows, columns, (int)type_size(type), in.data, in.pitch, out.data, out.pitch};
    const ElementKernels *kernels = bench->elements;
    RUN(bench, rows * columns,
        (kind == COPY   ? kernels->copy
         : kind == FILL ? kernels->fill
                        : kernels->transpose)(&matrix));
    for (int y = 0; y < rows; y++)
        for (int x = 0; x < columns; x++)
            expect(bench, grid_value(&out, y, x),
                   kind == TRANSPOSE ? grid_value(&in, x, y) : grid_value(&in, y, x % in.columns), 0);
    record(bench, &out, 0);
}

static void check_reverse(const Bench *bench, int size, int type) {
    const int rows = pick(bench, 1, 5, 8), columns = pick(bench, SHORTEST_REVERSED / size, 70, 256);
    const Grid in = random_grid(bench, type, rows, columns, 128),
               out = blank_grid(bench, type, rows, columns);
    const MatrixMove matrix = {rows,     columns,  size,     in.data + (columns - 1L) * size,
                               in.pitch, out.data, out.pitch};
    RUN(bench, rows * columns, bench->elements->reverse(&matrix));
    for (int y = 0; y < rows; y++)
        for (int x = 0; x < columns; x++)
            expect(bench, grid_value(&out, y, x), grid_value(&in, y, columns - 1 - x), 0);
    record(bench, &out, 0);
}

static void check_resample(const Bench *bench, int bilinear, int type) {
    const int pixels = pick(bench, 1, 24, 96), sources = pick(bench, 1, 24, 12),
              channels = pick(bench, 1, pick(bench, 0, 1, 0) ? 4 : 70, 21);
    const Grid in = random_grid(bench, type, sources, channels, limit_of(type));
    const Grid out = blank_grid(bench, bilinear ? TYPE_F32 : (Type)type, pixels, channels);
    ResizeTap *taps = take(bench, pixels * (int64_t)sizeof *taps);
    for (int x = 0; x < pixels; x++) {
        const int first = pick(bench, 0, sources - 1, x / 8);
        taps[x] = (ResizeTap){first, MIN(first + 1, sources - 1), pick_float(bench, 0, 1)};
    }
    const Resample row = {pixels, channels, taps, in.data, in.pitch, out.data, out.pitch};
    RUN(bench, pixels * channels,
        (bilinear ? bench->elements->interpolate[type] : bench->elements->pick)(&row));
    record(bench, &out, 0);
}

static Rows rows_of(const Grid *in, const Grid *out) {
    const int64_t size = sizeof(float);
    return (Rows){in->rows,         (int)in->columns,   (const float *)in->data,
                  in->pitch / size, (float *)out->data, out->pitch / size};
}

static void check_softmax(const Bench *bench, int logarithm, int timed_columns) {
    const int count = pick(bench, 1, 20, 32),
              columns = pick(bench, 1, pick(bench, 0, 1, 0) ? 9 : 70, timed_columns);
    const Grid in = random_grid(bench, TYPE_F32, count, columns, 12),
               out = blank_grid(bench, TYPE_F32, count, columns);
    const float scale = logarithm ? 1 : pick_float(bench, -2, 2);
    add_special_floats(bench, &in);
    const Rows rows = rows_of(&in, &out);
    RUN(bench, count * columns,
        logarithm ? bench->elements->log_softmax(&rows) : bench->elements->softmax(&rows, scale));
    record(bench, &out, 2e-6);
}

static void check_normalise(const Bench *bench, int norm, int type) {
    const int count = pick(bench, 1, 20, 12), columns = pick(bench, 1, pick(bench, 0, 1, 1) ? 70 : 9, 256);
    const Grid in = random_grid(bench, type, count, columns, 12),
               out = blank_grid(bench, type, count, columns);
    const float *gain = pick(bench, 0, 1, 1) ? random_array(bench, type, columns, 2) : NULL;
    const float *shift = pick(bench, 0, 1, 1) ? random_array(bench, type, columns, 2) : NULL;
    const Rows rows = rows_of(&in, &out);
    RUN(bench, count * columns, bench->elements->normalise(&rows, norm, 1e-3F, gain, shift));
    record(bench, &out, 1e-5);
}

// measure_columns, then normalise_columns, on values far from zero.
static void check_columns(const Bench *bench, int offset, int type) {
    const int count = pick(bench, 1, 40, 32), columns = pick(bench, 1, 70, 128);
    const Grid in = random_grid(bench, type, count, columns, 12),
               out = blank_grid(bench, type, count, columns);
    const Grid means = blank_grid(bench, type, 1, columns), squares = blank_grid(bench, type, 1, columns);
    for (int r = 0; r < count; r++)
        for (int c = 0; c < columns; c++) grid_set(&in, r, c, grid_value(&in, r, c) + offset);
    const ColumnNorm norm = {(const float *)means.data, random_array(bench, type, columns, 2),
                             random_array(bench, type, columns, 2)};
    const Rows rows = rows_of(&in, &out);
    RUN(bench, count * columns,
        bench->elements->measure_columns(&rows, (float *)means.data, (float *)squares.data);
        bench->elements->normalise_columns(&rows, norm));
    for (int c = 0; c < columns; c++) {
        double mean = 0, square = 0;
        for (int r = 0; r < count; r++) mean += grid_value(&in, r, c) / count;
        for (int r = 0; r < count; r++) square += pow(grid_value(&in, r, c) - mean, 2);
        expect(bench, grid_value(&means, 0, c), mean, 1e-6);
        expect(bench, grid_value(&squares, 0, c), square, 1e-4);
    }
    record(bench, &out, 1e-4);
}

// The tables have one half for both, or one for each.
static void check_rotate(const Bench *bench, int table_halves, int type) {
    const int count = pick(bench, 1, 9, 32), half = pick(bench, 1, 40, 32);
    const Grid out = blank_grid(bench, type, 1, (int64_t)count * 2 * half);
    Rotation rotation = {count, half, .to = (float *)out.data};
    for (int i = 0; i < COUNT_OF(rotation.in); i++) {
        const int columns = (i ? table_halves : 2) * half;
        const Grid in = random_grid(bench, type, count, columns, 3);
        const float *first = (const float *)in.data;
        rotation.in[i] = (RotationInput){{first, first + columns - half}, in.pitch / (int64_t)sizeof(float)};
    }
    RUN(bench, count * 2 * half, bench->elements->rotate(&rotation));
    record(bench, &out, 0);
}

// add_product, update_cells and read_cells, as a time step with a peephole calls them.
static void check_cells(const Bench *bench, int activation, int type) {
    const int count = pick(bench, 1, 70, 128);
    const Lstm lstm = {.activation = activation, .high = 6, .cell_clip = (float)pick(bench, 0, 2, 0)};
    const Grid state = random_grid(bench, type, 1, count, 3), hidden = blank_grid(bench, type, 1, count);
    const float *peephole = random_array(bench, type, count, 1);
    Cells cells = {&lstm, count, {NULL}, (float *)state.data, (float *)hidden.data};
    for (int gate = pick(bench, 0, 1, 0); gate < GATES; gate++)
        cells.gates[gate] = random_array(bench, type, count, 6);
    RUN(bench, count, bench->elements->update_cells(&cells),
        bench->elements->add_product(cells.gates[OUTPUT_GATE], peephole, cells.state, count),
        bench->elements->read_cells(&cells));
    record(bench, &state, 2e-6);
    record(bench, &hidden, 2e-6);
}

static void try_type(const ElementKernels *portable, Type type) {
    static const char *const COMBINERS[] = {"sum", "max", "min", "product", "squares", "long-sum"};
    const char *name = type_name(type);
    for (int function = 0; function < FN_COUNT; function++) {
        if (portable->map[function][type])
            try_kernel(check_map, function, type, "map %s %s", FUNCTIONS[function], name);
        if (portable->plain[function][type])
            try_kernel(check_plain, function, type, "plain %s %s", FUNCTIONS[function], name);
    }
    for (int to = 0; to < KERNEL_TYPES; to++) {
        if (portable->convert[type][to])
            try_kernel(check_convert, type, to, "convert %s to %s", name, type_name(to));
        if (portable->cast[type][to]) try_kernel(check_cast, type, to, "cast %s to %s", name, type_name(to));
    }
    for (int combiner = 0; combiner < COMBINER_COUNT; combiner++) {
        if (portable->reduce[combiner][type])
            try_kernel(check_reduce, combiner, type, "reduce %s %s", COMBINERS[combiner], name);
        if (portable->reduce_row[combiner][type])
            try_kernel(check_reduce_row, combiner, type, "reduce_row %s %s", COMBINERS[combiner], name);
    }
    if (type == TYPE_I32 || type == TYPE_I64) return;
    for (int largest = 0; largest < 2; largest++)
        try_kernel(check_search, largest, type, "search %s %s", largest ? "max" : "min", name);
    try_kernel(check_blend, TYPE_F32, type, "blend %s", name);
    try_kernel(check_resample, true, type, "interpolate %s", name);
}

void try_elements(const ElementKernels *portable) {
    static const char *const MOVES[] = {"copy", "fill", "transpose"}, *const NORMS[] = {"layer", "rms", "l2"};
    static const Type SIZES[] = {TYPE_I8, TYPE_I16, TYPE_F32, TYPE_I64};
    for (int i = 0; i < COUNT_OF(TYPES); i++) try_type(portable, TYPES[i]);
    try_kernel(check_look_up, TYPE_U8, TYPE_U8, "look_up");
    try_kernel(check_short_chain, false, 5, "short_chain");
    try_kernel(check_short_chain, true, 5, "short_chain in place");
    for (int kind = 0; kind < COUNT_OF(MOVES); kind++)
        for (int i = 0; i < COUNT_OF(SIZES); i++)
            try_kernel(check_move, kind, SIZES[i], "%s %s", MOVES[kind], type_name(SIZES[i]));
    for (int i = 0; i < 3; i++)
        try_kernel(check_reverse, 1 << i, SIZES[i], "reverse %s", type_name(SIZES[i]));
    try_kernel(check_resample, false, TYPE_U8, "pick");
    try_kernel(check_softmax, false, 128, "softmax");
    try_kernel(check_softmax, false, 3, "softmax narrow");
    try_kernel(check_softmax, true, 128, "log_softmax");
    for (int norm = 0; norm < COUNT_OF(NORMS); norm++)
        try_kernel(check_normalise, norm, TYPE_F32, "normalise %s", NORMS[norm]);
    try_kernel(check_columns, 100, TYPE_F32, "normalise columns");
    try_kernel(check_rotate, 1, TYPE_F32, "rotate, half tables");
    try_kernel(check_rotate, 2, TYPE_F32, "rotate");
    try_kernel(check_cells, FN_TANH, TYPE_F32, "cells tanh");
    try_kernel(check_cells, FN_CLAMP, TYPE_F32, "cells relu6");
}
