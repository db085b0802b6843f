// Checks of the kernels that multiply by weights. Panels differ between instruction sets, so each check makes
// its data for plain columns and then cuts them up by the table's own numbers.
#include "harness.h"

#include <string.h>

static int panel_columns(const Bench *bench, int first, int64_t columns) {
    return (int)MIN(bench->products->panel, columns - first);
}

static int64_t padded(const Bench *bench, int64_t columns) {
    return round_up(columns, bench->products->lanes);
}

// The same numbers on every instruction set, whatever its vectors read of the padding.
static void *random_columns(const Bench *bench, Type type, int64_t columns, float limit) {
    return random_array(bench, type, round_up(columns, MAX_PANEL), limit);
}

// For kernels that write whole vectors: a grid whose rows have room for them.
static Grid roomy_grid(const Bench *bench, Type type, int64_t rows, int64_t columns) {
    const int64_t pitch = round_up(columns, 4L * bench->products->lanes) * (int64_t)type_size(type);
    return (Grid){type, rows, columns, pitch, take(bench, rows * pitch)};
}

static void record_rows(const Bench *bench, const Grid *grid, double tolerance) {
    for (int64_t row = 0; row < grid->rows; row++)
        record(bench, &(Grid){grid->type, 1, grid->columns, 0, grid->data + row * grid->pitch}, tolerance);
}

static Finish random_finish(const Bench *bench, int64_t rows, int64_t columns) {
    Finish finish = {.low = -1, .high = 2};
    finish.clamps = pick(bench, 0, 1, 0);
    finish.hard_swish = pick(bench, 0, 1, 0);
    if (pick(bench, 0, 1, 0)) finish.slope = random_columns(bench, TYPE_F32, columns, 1);
    if (pick(bench, 0, 1, 0)) {
        const Grid addend = random_grid(bench, TYPE_F32, rows, columns, 1);
        finish.addend = (const float *)addend.data;
        finish.addend_pitch = addend.pitch / (int64_t)sizeof(float);
    }
    return finish;
}

// Where a kernel's results go, and what becomes of them on the way.
typedef struct {
    Grid grid;
    Finish finish;
    const void *bias;
    bool roomy;
} Results;

static Results float_results(const Bench *bench, int64_t rows, int64_t columns) {
    Results results = {.grid = blank_grid(bench, TYPE_F32, rows, columns)};
    results.finish = random_finish(bench, rows, columns);
    results.bias = random_columns(bench, TYPE_F32, columns, 1);
    return results;
}

// In one of the forms that write integers, or floats that are whole numbers. Sums reach about `size`.
static Results integer_results(const Bench *bench, int64_t rows, int64_t columns, Form form, float size) {
    static const Type TYPES[] = {
        [FORM_SUMS] = TYPE_I32, [FORM_BYTES] = TYPE_I8, [FORM_SHORTS] = TYPE_I16, [FORM_FLOATS] = TYPE_F32};
    static const Rounding ROUNDINGS[] = {{-133, 122, 5}, {0, 200, -128}, {10, 90, 20}, {-250, -3, 250}};
    Results results = {.roomy = form != FORM_BYTES};
    results.grid = (results.roomy ? roomy_grid : blank_grid)(bench, TYPES[form], rows, columns);
    results.finish =
        (Finish){.form = form, .multipliers = random_columns(bench, TYPE_F32, columns, 256 / size)};
    results.finish.rounding = ROUNDINGS[pick(bench, 0, COUNT_OF(ROUNDINGS) - 1, 0)];
    results.bias = random_columns(bench, TYPE_I32, columns, size / 4);
    return results;
}

// In a random one of the forms that an integer GEMM has.
static Results product_results(const Bench *bench, int64_t rows, int64_t columns, float size) {
    static const Form FORMS[] = {FORM_BYTES, FORM_SUMS, FORM_FLOATS, FORM_REAL};
    const Form form = FORMS[pick(bench, 0, COUNT_OF(FORMS) - 1, 0)];
    if (form != FORM_REAL) return integer_results(bench, rows, columns, form, size);
    Results results = float_results(bench, rows, columns);
    results.finish.form = FORM_REAL;
    results.finish.multipliers = random_columns(bench, TYPE_F32, columns, 1 / size);
    results.finish.row_scales = random_array(bench, TYPE_F32, rows, 1);
    results.finish.real_bias = results.bias;
    results.bias = random_columns(bench, TYPE_I32, columns, size / 4);
    return results;
}

static void record_results(const Bench *bench, const Results *results) {
    const bool whole = results->finish.multipliers && results->finish.form != FORM_REAL;
    (results->roomy ? record_rows : record)(bench, &results->grid, whole ? 0 : 1e-5);
}

static Finish finish_from(Finish finish, int column) {
    if (finish.addend) finish.addend += column;
    if (finish.slope) finish.slope += column;
    if (finish.multipliers) finish.multipliers += column;
    if (finish.real_bias) finish.real_bias += column;
    if (finish.column_sums) finish.column_sums += column;
    return finish;
}

// Weights [k][column] as panels, in which `group` values of k stay together.
static char *pack_panels(const Bench *bench, const Grid *weights, int group) {
    const int64_t size = (int64_t)type_size(weights->type),
                  bytes = weights->rows * padded(bench, weights->columns) * size;
    char *packed = memset(take(bench, bytes), 0, (size_t)bytes);
    for (int column = 0; column < weights->columns; column++) {
        const int first = column - column % bench->products->panel;
        const int64_t width = padded(bench, panel_columns(bench, first, weights->columns));
        for (int64_t k = 0; k < weights->rows; k++) {
            const int64_t at =
                first * weights->rows + (k / group * width + column - first) * group + k % group;
            memcpy(packed + at * size, weights->data + k * weights->pitch + column * size, (size_t)size);
        }
    }
    return packed;
}

// `whole` describes all the columns. `a_size` is the left operand's element size if it moves with them.
static void run_panels(const Bench *bench, GemmKernel kernel, const Gemm *whole, const Grid *weights,
                       const Grid *c, int64_t a_size) {
    const int64_t column_bytes = weights->rows * (int64_t)type_size(weights->type),
                  c_size = (int64_t)type_size(c->type);
    Gemm gemm = *whole;
    for (int first = 0; first < whole->columns; first += bench->products->panel) {
        gemm.columns = panel_columns(bench, first, whole->columns);
        gemm.a = whole->a + first * a_size;
        gemm.weights = (const char *)whole->weights + first * column_bytes;
        gemm.bias = (const int32_t *)whole->bias + first;
        gemm.c = whole->c + first * c_size;
        gemm.finish = finish_from(whole->finish, first);
        kernel(&gemm);
    }
}

// A matrix row is `segments` rows of the grid `a`.
static Gemm describe(const Bench *bench, const Grid *a, const Results *results, int segments) {
    const Grid *c = &results->grid;
    const Grid rows = {.rows = c->rows, .pitch = a->pitch * segments},
               parts = {.rows = segments, .pitch = a->pitch};
    return (Gemm){.rows = (int)c->rows,
                  .columns = (int)c->columns,
                  .segments = segments,
                  .length = (int)a->columns,
                  .a = a->data,
                  .a_rows = grid_offsets(bench, &rows),
                  .a_segments = grid_offsets(bench, &parts),
                  .bias = results->bias,
                  .c = c->data,
                  .c_rows = grid_offsets(bench, c),
                  .finish = results->finish};
}

static void check_gemm(const Bench *bench, int type, int timed_rows) {
    const bool floats = type == TYPE_F32;
    const int group = floats ? 1 : 2;
    const int64_t rows = pick(bench, 1, 30, timed_rows), columns = pick(bench, 1, 70, 256);
    const int64_t segments = pick(bench, 1, 3, 1), length = (int64_t)pick(bench, 1, 20, 256 / group) * group;
    const float limit = floats ? 1 : type == TYPE_I8 ? 128 : 32768;
    const Grid a =
        random_grid(bench, floats ? TYPE_F32 : TYPE_I16, rows * segments, length, floats ? 1 : 255);
    const Grid weights = random_grid(bench, type, segments * length, columns, limit);
    const Results c =
        floats ? float_results(bench, rows, columns) : product_results(bench, rows, columns, 1000 * limit);
    Gemm gemm = describe(bench, &a, &c, (int)segments);
    gemm.weights = pack_panels(bench, &weights, group);
    if (pick(bench, 0, 1, 0)) gemm.ahead = (Ahead){gemm.weights, 256};
    const GemmKernel kernel = floats ? bench->products->gemm : bench->products->gemm_i16[type == TYPE_I8];
    RUN(bench, rows * columns * weights.rows, run_panels(bench, kernel, &gemm, &weights, &c.grid, 0));
    record_results(bench, &c);
}

// A grid with no gaps and, so far, nothing but zeros.
static Grid zero_grid(const Bench *bench, Type type, int64_t rows, int64_t columns) {
    const int64_t pitch = columns * (int64_t)type_size(type);
    return (Grid){type, rows, columns, pitch, memset(take(bench, rows * pitch), 0, (size_t)(rows * pitch))};
}

// A set with no dot product of bytes gets the same sums from its int16 kernel. As in a padded image, some
// rows are passed over after every `width`.
static void check_byte_gemm(const Bench *bench, int timed_rows, int timed_length) {
    const ProductKernels *kernels = bench->products;
    const int64_t rows = pick(bench, 1, 70, timed_rows), columns = pick(bench, 1, 70, 256);
    const int64_t segments = pick(bench, 1, 3, 1), length = pick(bench, 0, 1, 1)
                                                                ? 16 * pick(bench, 1, 9, timed_length / 16)
                                                                : pick(bench, 1, 70, 0);
    const int64_t width = pick(bench, 1, 20, 1), start = pick(bench, 0, (int)width - 1, 0),
                  gap = pick(bench, 0, 2, 0);
    const Grid values = random_grid(bench, TYPE_I8, (rows + (start + rows - 1) / width * gap) * segments,
                                    length, 128),
               factors = random_grid(bench, TYPE_I8, segments * length, columns, 128);
    const Results c = product_results(bench, rows, columns, 1e5F);

    const int group = kernels->gemm_i8 ? kernels->dot_group : 2;
    const int64_t filled = round_up(length, group);
    const Type type = !kernels->gemm_i8 ? TYPE_I16 : kernels->dot_is_unsigned ? TYPE_U8 : TYPE_I8;
    const Grid a = zero_grid(bench, type, values.rows, filled),
               weights = zero_grid(bench, TYPE_I8, segments * filled, columns);
    for (int64_t row = 0; row < a.rows; row++) // grid_set adds 128 to a uint8, which the bias takes off again
        for (int64_t k = 0; k < length; k++) grid_set(&a, row, k, grid_value(&values, row, k));
    for (int64_t k = 0; k < factors.rows; k++)
        for (int64_t column = 0; column < columns; column++) {
            const double factor = grid_value(&factors, k, column);
            grid_set(&weights, k / length * filled + k % length, column, factor);
            if (type == TYPE_U8) ((int32_t *)c.bias)[column] -= 128 * (int32_t)factor;
        }
    Gemm gemm = describe(bench, &a, &c, (int)segments);
    for (int64_t row = 0; row < rows; row++)
        ((int32_t *)gemm.a_rows)[row] += (int32_t)((start + row) / width * gap * segments * a.pitch);
    gemm.weights = pack_panels(bench, &weights, group);
    if (pick(bench, 0, 1, 0)) gemm.ahead = (Ahead){gemm.weights, 256};
    const GemmKernel kernel = kernels->gemm_i8 ? kernels->gemm_i8 : kernels->gemm_i16[1];
    RUN(bench, rows * columns * factors.rows, run_panels(bench, kernel, &gemm, &weights, &c.grid, 0));
    record_results(bench, &c);
}

// At most as many columns as the narrowest vector has lanes.
static void check_dots(const Bench *bench, int timed_rows, int timed_length) {
    const int64_t rows = pick(bench, 1, 30, timed_rows), columns = pick(bench, 1, 4, 2);
    const int64_t segments = pick(bench, 1, 3, 1), length = pick(bench, 1, 50, timed_length);
    const Grid a = random_grid(bench, TYPE_F32, rows * segments, length, 1);
    const Results c = float_results(bench, rows, columns);
    Gemm gemm = describe(bench, &a, &c, (int)segments);
    gemm.weights = random_array(bench, TYPE_F32, columns * segments * length, 1);
    RUN(bench, rows * columns * segments * length, bench->products->dots(&gemm));
    record_results(bench, &c);
}

// A square product, in bands of rows that stay in the second-level cache.
static void check_large_gemm(const Bench *bench, int timed_size, int band) {
    const int64_t size = pick(bench, band, band + 9, timed_size);
    const Grid a = random_grid(bench, TYPE_F32, size, size, 1),
               weights = random_grid(bench, TYPE_F32, size, size, 1);
    const Results c = {.grid = blank_grid(bench, TYPE_F32, size, size),
                       .bias = random_columns(bench, TYPE_F32, size, 1)};
    Gemm whole = describe(bench, &a, &c, 1);
    whole.weights = pack_panels(bench, &weights, 1);
    RUN(
        bench, size * size * size, for (int row = 0; row < size; row += band) {
            Gemm gemm = whole;
            gemm.rows = (int)MIN(band, size - row);
            gemm.a_rows += row;
            gemm.c_rows += row;
            run_panels(bench, bench->products->gemm, &gemm, &weights, &c.grid, 0);
        });
    record_results(bench, &c);
}

static void round_down(const Grid *grid) {
    for (int64_t row = 0; row < grid->rows; row++)
        for (int64_t column = 0; column < grid->columns; column++)
            grid_set(grid, row, column, floor(grid_value(grid, row, column)));
}

static void check_depthwise(const Bench *bench, int exact, int timed_taps) {
    const int64_t rows = pick(bench, 1, 30, 48), columns = pick(bench, 1, 70, 64),
                  taps = pick(bench, 1, 9, timed_taps);
    const float limit = exact ? 255 : 1;
    const Grid a = random_grid(bench, TYPE_F32, rows + taps, round_up(columns, MAX_PANEL), limit);
    const Grid weights = random_grid(bench, TYPE_F32, taps, columns, limit);
    const Results c =
        exact ? integer_results(bench, rows, columns, pick(bench, 0, 1, 0) ? FORM_SHORTS : FORM_BYTES, 1e5F)
              : float_results(bench, rows, columns);
    if (exact) {
        round_down(&a);
        round_down(&weights);
    }
    Gemm gemm = describe(bench, &a, &c, (int)taps);
    gemm.a_rows = gemm.a_segments = grid_offsets(bench, &a);
    gemm.length = 1;
    gemm.weights = pack_panels(bench, &weights, 1);
    const GemmKernel kernel = exact ? bench->products->depthwise_exact : bench->products->depthwise;
    RUN(bench, rows * columns * taps, run_panels(bench, kernel, &gemm, &weights, &c.grid, sizeof(float)));
    record_results(bench, &c);
}

// A set with no dot product of bytes gets the same results from floats.
static void check_byte_depthwise(const Bench *bench, int terms, int timed_taps) {
    const ProductKernels *kernels = bench->products;
    const int64_t rows = pick(bench, 1, 30, 48), columns = pick(bench, 1, 70, 64),
                  taps = pick(bench, 1, 26, timed_taps);
    const int64_t wide = round_up(columns, MAX_PANEL), filled = round_up(taps, 4);
    const Grid values = random_grid(bench, TYPE_I8, rows + taps, wide, 128),
               factors = random_grid(bench, TYPE_I8, terms * taps, wide, 128);
    const Results c = integer_results(bench, rows, columns, FORM_BYTES, 1e5F);

    const bool bytes = kernels->depthwise_bytes;
    const Grid a = zero_grid(bench,
                             !bytes                     ? TYPE_F32
                             : kernels->dot_is_unsigned ? TYPE_U8
                                                        : TYPE_I8,
                             values.rows, wide);
    const Grid weights =
        bytes ? zero_grid(bench, TYPE_I8, terms * filled, wide) : zero_grid(bench, TYPE_F32, taps, columns);
    for (int64_t column = 0; column < columns; column++) {
        for (int64_t row = 0; row < a.rows; row++)
            grid_set(&a, row, column, grid_value(&values, row, column));
        for (int64_t k = 0; k < factors.rows; k++) {
            const int64_t row = k % taps + (bytes ? k / taps * filled : 0);
            const double factor = grid_value(&factors, k, column);
            grid_set(&weights, row, column, grid_value(&weights, row, column) + factor);
            if (a.type == TYPE_U8) ((int32_t *)c.bias)[column] -= 128 * (int32_t)factor;
        }
    }
    Gemm gemm = describe(bench, &a, &c, (int)taps);
    gemm.a_rows = gemm.a_segments = grid_offsets(bench, &a);
    gemm.length = terms;
    gemm.weights = pack_panels(bench, &weights, 1);
    const GemmKernel kernel = bytes ? kernels->depthwise_bytes : kernels->depthwise_exact;
    RUN(bench, rows * columns * taps,
        run_panels(bench, kernel, &gemm, &weights, &c.grid, (int64_t)type_size(a.type)));
    record_results(bench, &c);
}

// Dequantises with scales of one, so that the results are the sums.
static void check_one_row(const Bench *bench, int timed_length, int timed_columns) {
    const ProductKernels *kernels = bench->products;
    const int length = 8 * pick(bench, 1, 10, timed_length / 8),
              columns = MAX_PANEL * pick(bench, 1, 5, timed_columns / MAX_PANEL);
    const int32_t centre = pick(bench, 0, 100, 0);
    const Grid values = random_grid(bench, TYPE_U8, 1, length, 127),
               weights = random_grid(bench, TYPE_I8, length, columns, 128);

    const bool dot = kernels->gemm_i8;
    const int64_t panel = kernels->panel, panel_bytes = panel * (length + 4 * dot);
    const char *panels = pack_panels(bench, &weights, dot ? kernels->dot_group : 2);
    char *packed = take(bench, columns / panel * panel_bytes), *a = take(bench, (dot ? 1L : 2L) * length);
    float *ones = take(bench, columns * 4L), *results = take(bench, columns * 4L),
          *wanted = take(bench, columns * 4L);
    for (int64_t c = 0; c < columns; c++) {
        char *to = packed + c / panel * panel_bytes;
        int32_t sum = 0, product = 1;
        for (int k = 0; k < length; k++) {
            const int32_t x = values.data[k] & 127, w = (int32_t)grid_value(&weights, k, c);
            if (dot)
                a[k] = (char)x;
            else
                ((int16_t *)a)[k] = (int16_t)(x - centre);
            sum += w;
            product += (x - centre) * w;
        }
        if (c % panel == 0) memcpy(to, panels + c * length, (size_t)(panel * length));
        if (dot) ((int32_t *)(to + panel * length))[c % panel] = sum;
        ones[c] = 1;
        wanted[c] = (float)product;
    }
    const Gemm gemm = {.columns = columns,
                       .length = length,
                       .a = a,
                       .weights = packed,
                       .c = (char *)results,
                       .ahead = {packed, 0},
                       .finish = {.form = FORM_REAL,
                                  .multipliers = ones,
                                  .row_scales = ones,
                                  .real_bias = ones,
                                  .row_centres = &centre}};
    record(bench, &(Grid){TYPE_F32, 1, columns, 0, (char *)wanted}, 0);
    if (!kernels->one_row) return;
    RUN(bench, length * columns, kernels->one_row(&gemm));
    for (int c = 0; c < columns; c++) expect(bench, results[c], wanted[c], 0);
}

// Every other tap of the window.
static void check_slide(const Bench *bench, int timed_pixels, int timed_taps) {
    const int pixels = pick(bench, 1, 20, timed_pixels), columns = pick(bench, 1, 150, 64),
              count = pick(bench, 0, 9, timed_taps);
    const Grid a = random_grid(bench, TYPE_F32, pixels + MAX(count - 1, 0), columns, 1);
    const Grid weights = random_grid(bench, TYPE_F32, 2 * count + 1, columns, 1);
    const Results c = float_results(bench, pixels, columns);
    SlideTap taps[9];
    for (int64_t i = 0; i < count; i++) taps[i] = (SlideTap){i * a.pitch, 2 * i + 1, i ? 0 : a.pitch};
    const Slide line = {.pixels = pixels,
                        .columns = columns,
                        .window = (int)weights.rows,
                        .tap_count = count,
                        .taps = taps,
                        .a = a.data,
                        .c = c.grid.data,
                        .a_stride = a.pitch,
                        .c_stride = c.grid.pitch,
                        .weights = (const float *)pack_panels(bench, &weights, 1),
                        .bias = c.bias,
                        .finish = c.finish};
    RUN(bench, pixels * columns * count, bench->products->slide(&line));
    record_results(bench, &c);
}

// At most the narrowest panel wide, so that every instruction set takes it in one call.
static void check_pack(const Bench *bench, int transposed, int type) {
    const int length = pick(bench, 1, 80, 256), columns = pick(bench, 1, 8, 8);
    const Grid from =
        random_grid(bench, type, transposed ? columns : length, transposed ? length : columns, 1);
    const int64_t pitch = from.pitch / (int64_t)sizeof(float),
                  bytes = padded(bench, columns) * (int64_t)sizeof(float);
    const Grid to = {type, length, columns, bytes, take(bench, length * bytes)};
    RUN(bench, length * columns,
        bench->products->pack((const float *)from.data, transposed ? 1 : pitch, transposed ? pitch : 1,
                              length, columns, (float *)to.data));
    for (int k = 0; k < length; k++)
        for (int c = 0; c < padded(bench, columns); c++)
            expect(bench, grid_value(&to, k, c),
                   c >= columns ? 0
                   : transposed ? grid_value(&from, c, k)
                                : grid_value(&from, k, c),
                   0);
    record_rows(bench, &to, 0);
}

static void check_stage(const Bench *bench, int from_type, int to_type) {
    const int rows = pick(bench, 1, 9, 32), columns = pick(bench, 1, 140, 64);
    const Grid from = random_grid(bench, from_type, rows, columns, 32768),
               to = roomy_grid(bench, to_type, rows, columns);
    Stage stage = {.rows = rows,
                   .columns = columns,
                   .from = from.data,
                   .from_pitch = from.pitch,
                   .to = to.data,
                   .to_pitch = to.pitch,
                   .type = from_type};
    if (type_size(from_type) == 1) stage.zero_point = pick(bench, 0, 127, 3);
    if (pick(bench, 0, 1, 0)) stage.to_rows = grid_offsets(bench, &to);
    const ProductKernels *kernels = bench->products;
    RUN(bench, rows * columns,
        (to_type == TYPE_F32   ? kernels->stage_floats
         : to_type == TYPE_I16 ? kernels->stage_shorts
                               : kernels->stage_bytes)(&stage));
    record_rows(bench, &to, 0);
}

static void check_dynamic_range(const Bench *bench, int timed_count, int limit) {
    const int count = pick(bench, 1, 200, timed_count);
    const float *values = random_array(bench, TYPE_F32, count, (float)limit);
    const Grid levels = roomy_grid(bench, TYPE_I16, 1, count), bytes = roomy_grid(bench, TYPE_U8, 1, count);
    float range[2] = {0, 0};
    RUN(bench, count, bench->products->range(values, count, &range[0], &range[1]),
        bench->products->quantise(values, count, 40, &(Rounding){-127, 127, 0}, (int16_t *)levels.data));
    record(bench, &(Grid){TYPE_F32, 1, 2, 0, (char *)range}, 0);
    record(bench, &levels, 0);
    bench->products->quantise_bytes(values, count, 40, &(Rounding){-140, 115, 140}, (uint8_t *)bytes.data);
    record(bench, &bytes, 0);
}

static const int TILE_SIDES[TILE_SHAPES][2] = {[TILE_1X4] = {1, 4}, [TILE_2X2] = {2, 2}, [TILE_4X4] = {4, 4}};

static int64_t tile_span(int shape, int axis) {
    return TILE_SIDES[shape][axis] == 1 ? 1 : TILE_SIDES[shape][axis] + 2;
}

static void check_winograd_input(const Bench *bench, int exact, int shape) {
    const int64_t height = tile_span(shape, 0), width = tile_span(shape, 1);
    const int channels = pick(bench, 32, 99, 64), first = pick(bench, 0, 1, 0),
              last = (int)width - pick(bench, 0, 2, 0);
    const Type type = !exact ? TYPE_F32 : pick(bench, 0, 1, 0) ? TYPE_U8 : TYPE_I8;
    const Grid pixels = random_grid(bench, type, height * (last - first), channels, exact ? 255 : 1);
    const Grid runs = blank_grid(bench, exact ? TYPE_I16 : TYPE_F32, height * width, channels);
    WinogradInput tile = {.first = first,
                          .last = last,
                          .pixel_stride = pixels.pitch,
                          .channels = channels,
                          .type = type,
                          .zero_point = pick(bench, 0, 127, 3),
                          .to = runs.data};
    tile.positions = grid_offsets(bench, &runs);
    for (int64_t y = 0; y < height; y++) tile.rows[y] = pixels.data + y * (last - first) * pixels.pitch;
    RUN(bench, runs.rows * channels, bench->products->winograd[exact][shape].input(&tile));
    record(bench, &runs, exact ? 0 : 1e-5);
}

// Leaves out the first position.
static void check_winograd_weights(const Bench *bench, int exact, int shape) {
    const Type type = exact ? TYPE_I16 : TYPE_F32;
    const int64_t used = tile_span(shape, 0) * tile_span(shape, 1) - 1,
                  bytes = MAX_PANEL * (int64_t)type_size(type);
    const char *taps[3][3];
    int32_t positions[MAX_POSITIONS];
    for (int i = 0; i < 9; i++) taps[i / 3][i % 3] = random_array(bench, type, MAX_PANEL, exact ? 128 : 1);
    for (int i = 0; i < MAX_POSITIONS; i++) positions[i] = i - 1;
    const Grid weights = blank_grid(bench, type, 1, used * MAX_PANEL);
    RUN(bench, used * MAX_PANEL,
        bench->products->winograd[exact][shape].weights(taps, bytes, weights.data, positions));
    record(bench, &weights, exact ? 0 : 1e-6);
}

static void check_winograd_output(const Bench *bench, int exact, int shape) {
    const int *sides = TILE_SIDES[shape];
    const int height = pick(bench, 1, sides[0], sides[0]), width = pick(bench, 1, sides[1], sides[1]);
    const int columns = pick(bench, 1, 70, 64), panel = bench->products->panel;
    const int64_t positions = tile_span(shape, 0) * tile_span(shape, 1);
    const Grid plain = random_grid(bench, exact ? TYPE_I32 : TYPE_F32, positions,
                                   round_up(columns, MAX_PANEL), exact ? 1e9F : 0.1F);
    const char *products = pack_panels(bench, &plain, 1);
    const int64_t pixels = (int64_t)height * width;
    const Results to =
        exact ? integer_results(bench, pixels, columns, FORM_BYTES, shape == TILE_4X4 ? 3e7F : 4e8F)
              : float_results(bench, pixels, columns);
    const TilePlace place = {0, height, width};
    RUN(
        bench, positions * columns, for (int first = 0; first < columns; first += panel) {
            const WinogradOutput band = {.tiles = 1,
                                         .columns = panel_columns(bench, first, columns),
                                         .products = products + first * positions * sizeof(float),
                                         .product_rows = &(int32_t){0},
                                         .position_stride = panel * (int64_t)sizeof(float),
                                         .places = &place,
                                         .row_step = width,
                                         .pixel_step = 1,
                                         .to = to.grid.data + first * type_size(to.grid.type),
                                         .pitch = to.grid.pitch,
                                         .bias = (const int32_t *)to.bias + first,
                                         .finish = finish_from(to.finish, first)};
            bench->products->winograd[exact][shape].output(&band);
        });
    record_results(bench, &to);
}

void try_products(void) {
    static const Type WEIGHTS[] = {TYPE_F32, TYPE_I16, TYPE_I8};
    try_kernel(check_large_gemm, 512, 48, "gemm float32 large");
    for (int i = 0; i < COUNT_OF(WEIGHTS); i++) {
        try_kernel(check_gemm, WEIGHTS[i], 48, "gemm %s", type_name(WEIGHTS[i]));
        try_kernel(check_gemm, WEIGHTS[i], 1, "gemm %s one row", type_name(WEIGHTS[i]));
    }
    try_kernel(check_byte_gemm, 48, 256, "gemm int8 by int8");
    try_kernel(check_one_row, 128, 256, "one_row");
    try_kernel(check_dots, 48, 256, "dots");
    try_kernel(check_depthwise, false, 9, "depthwise");
    try_kernel(check_depthwise, true, 9, "depthwise_exact");
    for (int terms = 1; terms <= 2; terms++)
        try_kernel(check_byte_depthwise, terms, 9, "depthwise_bytes, %d for each weight", terms);
    try_kernel(check_slide, 48, 9, "slide");
    try_kernel(check_pack, false, TYPE_F32, "pack");
    try_kernel(check_pack, true, TYPE_F32, "pack transposed");
    for (Type type = TYPE_I8; type <= TYPE_I16; type++) {
        const Type staged = type == TYPE_I16 ? TYPE_F32 : type;
        try_kernel(check_stage, type, TYPE_I16, "stage_shorts %s", type_name(type));
        try_kernel(check_stage, staged, TYPE_F32, "stage_floats %s", type_name(staged));
    }
    try_kernel(check_stage, TYPE_I8, TYPE_U8, "stage_bytes");
    try_kernel(check_dynamic_range, 2048, 4, "range and quantise");
    for (int exact = 0; exact < 2; exact++) {
        for (int shape = 0; shape < TILE_SHAPES; shape++) {
            const int down = TILE_SIDES[shape][0], across = TILE_SIDES[shape][1];
            const char *kind = exact ? "exact" : "float";
            try_kernel(check_winograd_input, exact, shape, "winograd %dx%d %s input", down, across, kind);
            try_kernel(check_winograd_weights, exact, shape, "winograd %dx%d %s weights", down, across, kind);
            try_kernel(check_winograd_output, exact, shape, "winograd %dx%d %s output", down, across, kind);
        }
    }
}
