// Checks any row of the table of micro-kernels against the contract, worked out in doubles. The operands go
// through the row's own packer and staging, so this knows nothing of any layout.
#include "backends/cpu/product/linear.h"
#include "results.h"

#include <string.h>

enum { MOST_SEGMENTS = 26, VECTOR_SLACK = 64 };

// A random product, as tensors hold it.
typedef struct {
    const Microkernel *kernel;
    bool depthwise, floats, halves;
    bool exact; // a row that rounds its operands has nothing to round
    int rows, columns, segments, length;
    Grid a, b; // a row of `a` is a segment; `b` is [k][column] or, if `b_by_columns`, [column][k]
    bool b_by_columns;
    Tensor x, weights; // their types and zero points
    int64_t segments_at[MOST_SEGMENTS];
    Filter filter;
    int image_width, image_start,
        image_gap; // as in a padded image, some rows are passed over after each line
    int line;      // as in Gemm
} Case;

static Values pick_values(const Bench *bench, unsigned set) {
    for (int bit = pick(bench, 0, 7, 0);; bit = (bit + 1) % 8)
        if (set & 1U << bit) return (Values)(1U << bit);
}

static Tensor pick_tensor(const Bench *bench, Values values, bool is_weights) {
    if (values == VALUES_REAL || values == VALUES_HALF) return (Tensor){.type = TYPE_F32};
    if (values == VALUES_16_BIT && !is_weights) return (Tensor){.type = TYPE_I16};
    if (values == VALUES_4_BIT || values == VALUES_2_BIT)
        return (Tensor){.type = TYPE_I8, .quant = {.scale = 1}};
    const bool is_unsigned = pick(bench, 0, 1, 0), centred = is_weights && values == VALUES_8_BIT;
    const int32_t zero_point = (centred ? 0 : pick(bench, -127, 127, 3)) + 128 * is_unsigned;
    return (Tensor){.type = is_unsigned ? TYPE_U8 : TYPE_I8, .quant = {.scale = 1, .zero_point = zero_point}};
}

// A depth that the row's cost does not turn down.
static void pick_depth(const Bench *bench, Case *test, bool one_segment, int timed_length) {
    Problem problem = {.rows = MANY_ROWS, .columns = test->kernel->nr};
    do {
        problem.segments = one_segment       ? 1
                           : test->depthwise ? pick(bench, 1, MOST_SEGMENTS, 9)
                                             : pick(bench, 1, 3, 1);
        problem.length = test->depthwise        ? 1
                         : pick(bench, 0, 1, 1) ? 16 * pick(bench, 1, 9, timed_length / 16)
                                                : pick(bench, 1, 70, 0);
        problem.channels = problem.length;
    } while (!isfinite(microkernel_cycles(test->kernel, &problem)));
    test->segments = problem.segments;
    test->length = problem.length;
}

// The row of `a` that holds a segment.
static int64_t a_row(const Case *test, int row, int segment) {
    const int side = test->segments == 9 ? 3 : 5;
    if (test->line)
        return (row / test->line + segment / side) * (test->line + side - 1L) + row % test->line +
               segment % side;
    if (test->depthwise) return row + segment;
    return (int64_t)(row + (test->image_start + row) / test->image_width * test->image_gap) * test->segments +
           segment;
}

// Brings the weights into the range of so few bits, and sometimes cuts their columns into blocks.
static void make_low_bit(const Bench *bench, Case *test, int bits) {
    if (test->b_by_columns) test->b.pitch = test->length; // blocks are counted through the whole tensor
    for (int64_t row = 0; row < test->b.rows; row++)
        for (int64_t column = 0; column < test->b.columns; column++)
            grid_set(&test->b, row, column, floor(ldexp(grid_value(&test->b, row, column), bits - 8)));
    if (!test->b_by_columns) return;
    Quantisation *quant = &test->weights.quant;
    for (quant->block = pick(bench, 1, test->length, 32); test->length % quant->block;) quant->block--;
    const int64_t count = test->columns * test->b.pitch / quant->block;
    uint16_t *scales = take(bench, count * (int64_t)sizeof *scales);
    for (int64_t i = 0; i < count; i++) // of either sign, from subnormal ones up to 2
        scales[i] = (uint16_t)(pick(bench, 0, 0x4000, 0x3000) | pick(bench, 0, 1, 0) << 15);
    quant->block_scales = scales;
}

// Leaves multiples of 1 / steps.
static void coarsen(const Grid *grid, double steps) {
    for (int64_t row = 0; row < grid->rows; row++)
        for (int64_t column = 0; column < grid->columns; column++)
            grid_set(grid, row, column, trunc(grid_value(grid, row, column) * steps) / steps);
}

static void make_case(const Bench *bench, Case *test, int rows, int columns, bool one_segment,
                      int timed_length, bool may_have_lines) {
    const Microkernel *kernel = bench->microkernel;
    *test = (Case){.kernel = kernel,
                   .depthwise = kernel->kind == PRODUCT_DEPTHWISE,
                   .floats = kernel->b == VALUES_REAL,
                   .halves = kernel->a == VALUES_HALF,
                   .rows = rows,
                   .columns = columns};
    pick_depth(bench, test, one_segment, timed_length);
    if (test->depthwise && may_have_lines && pick(bench, 0, 1, 1)) {
        test->line = pick(bench, 1, MIN(rows, 14), 8);
        test->rows = rows -= rows % test->line;
        test->segments = pick(bench, 0, 1, 0) ? 25 : 9;
        if (pick(bench, 0, 3, 1)) test->columns = columns = kernel->nr;
    }
    test->image_width = pick(bench, 1, 20, 1);
    test->image_start = pick(bench, 0, test->image_width - 1, 0);
    test->image_gap = pick(bench, 0, 2, 0);
    test->x = pick_tensor(bench, pick_values(bench, kernel->a), false);
    test->weights = pick_tensor(bench, pick_values(bench, kernel->b), true);
    test->a = random_grid(bench, test->x.type, a_row(test, rows - 1, test->segments - 1) + 1,
                          test->depthwise ? columns : test->length,
                          test->floats               ? 1
                          : test->x.type == TYPE_I16 ? 32768
                                                     : 128);

    const int depth = test->segments * test->length, bits = kernel->packer->weight_bits;
    const bool by_columns = test->b_by_columns = !test->depthwise && pick(bench, 0, 1, bits < 8);
    test->b = random_grid(bench, test->weights.type, by_columns ? columns : depth,
                          by_columns ? depth : columns, test->floats ? 0.25F : 128);
    if (bits < 8) make_low_bit(bench, test, bits);
    test->exact = kernel->error > 0 && pick(bench, 0, 1, 0);
    if (test->exact) coarsen(&test->a, 256), coarsen(&test->b, 256);
    // So that the sums are exact in halves.
    if (test->halves) coarsen(&test->a, 4), coarsen(&test->b, 16);
    const int lowest = test->b.type == TYPE_U8 ? 0 : INT8_MIN;
    for (int64_t i = 0; kernel->needs_narrow_range && i < test->b.rows; i++)
        for (int64_t j = 0; j < test->b.columns; j++)
            grid_set(&test->b, i, j, MAX(grid_value(&test->b, i, j), lowest + 1));
    test->weights.data = test->b.data;
    const int64_t pitch = test->b.pitch / (int64_t)type_size(test->b.type);
    test->filter =
        matrix_filter(&test->weights, columns, test->length, by_columns ? pitch : 1, by_columns ? 1 : pitch);
    test->filter.segments = test->segments;
    test->filter.segments_at = test->segments_at;
    for (int s = 0; s < test->segments; s++) test->segments_at[s] = test->filter.k_stride * s * test->length;
}

static double a_value(const Case *test, int row, int segment, int i) {
    return grid_value(&test->a, a_row(test, row, segment), i) - test->x.quant.zero_point;
}

static double block_scale(const Case *test, int column, int k) {
    const Quantisation *quant = &test->weights.quant;
    return quant->block ? half_to_float(quant->block_scales[(column * test->length + k) / quant->block]) : 1;
}

static double plain_sum(const Case *test, int row, int column) {
    double sum = 0;
    for (int segment = 0, k = 0; segment < test->segments; segment++)
        for (int i = 0; i < test->length; i++, k++) {
            const double b =
                test->b_by_columns ? grid_value(&test->b, column, k) : grid_value(&test->b, k, column);
            sum += a_value(test, row, segment, test->depthwise ? column : i) *
                   (b - test->weights.quant.zero_point) * block_scale(test, column, k);
        }
    return sum;
}

static double real_epilogue(const Epilogue *epilogue, double x, int row, int column) {
    if (epilogue->addend) x += epilogue->addend[row * epilogue->addend_pitch + column];
    if (epilogue->slope && x < 0) x *= epilogue->slope[column];
    if (epilogue->clamps) x = CLAMP(x, epilogue->low, epilogue->high);
    return epilogue->hard_swish ? x * CLAMP(x / 6 + 0.5, 0, 1) : x;
}

static double wanted_result(const Case *test, const Results *results, int row, int column) {
    const Epilogue *epilogue = &results->epilogue;
    const double sum = plain_sum(test, row, column);
    if (test->floats)
        return real_epilogue(epilogue, sum + ((const float *)results->bias)[column], row, column);
    const int32_t whole = (int32_t)((int64_t)sum + ((const int32_t *)results->bias)[column]);
    if (epilogue->format == FORMAT_SUMS) return whole;
    if (epilogue->format == FORMAT_REAL)
        return real_epilogue(epilogue,
                             (test->weights.quant.block ? sum : whole) * epilogue->multipliers[column] *
                                     epilogue->row_scales[row] +
                                 epilogue->real_bias[column],
                             row, column);
    const int32_t level = round_to(&epilogue->rounding, (float)whole * epilogue->multipliers[column]);
    return epilogue->format == FORMAT_BYTES ? (int8_t)level : level - epilogue->rounding.zero_point;
}

static void expect_results(const Bench *bench, const Case *test, const Results *results) {
    const bool real = test->floats || results->epilogue.format == FORMAT_REAL;
    double tolerance = real ? 1e-5 + (test->exact ? 0 : 10 * test->kernel->error) : 0;
    if (results->epilogue.format == FORMAT_HALVES) tolerance = 0x1p-9; // four roundings in the epilogue
    for (int row = 0; row < test->rows && !bench->timing; row++)
        for (int column = 0; column < test->columns; column++)
            expect(bench, grid_value(&results->grid, row, column), wanted_result(test, results, row, column),
                   tolerance);
    record_results(bench, results); // which looks between the rows
}

static Results half_results(const Bench *bench, const Case *test) {
    Results results = float_results(bench, test->rows, test->columns);
    coarsen(&(Grid){TYPE_F32, 1, test->columns, 0, (char *)results.bias}, 64);
    if (!results.epilogue.addend && pick(bench, 0, 1, 1)) results.epilogue.format = FORMAT_HALVES;
    return results;
}

// Halves go to rows of their own, and from there to the results as floats.
static void run_to_halves(const Bench *bench, const Case *test, Gemm *gemm, const Grid *results) {
    const Grid halves = roomy_grid(bench, TYPE_F16, test->rows, test->columns);
    gemm->c = halves.data;
    gemm->c_rows = grid_offsets(bench, &halves);
    RUN(bench, (int64_t)test->rows * test->columns * test->segments * test->length, test->kernel->run(gemm));
    for (int64_t row = 0; row < test->rows; row++)
        widen_halves((const uint16_t *)(halves.data + row * halves.pitch), test->columns,
                     (float *)(results->data + row * results->pitch));
}

static Results pick_results(const Bench *bench, const Case *test, bool gemv) {
    static const Format FORMATS[] = {FORMAT_BYTES, FORMAT_REAL, FORMAT_SUMS, FORMAT_WHOLE_FLOATS};
    if (test->halves) return half_results(bench, test);
    if (test->floats) return float_results(bench, test->rows, test->columns);
    Format format = FORMATS[pick(bench, 0, gemv ? 1 : COUNT_OF(FORMATS) - 1, 0)];
    if (test->depthwise && format != FORMAT_BYTES)
        format = test->kernel->a_format == FORMAT_BYTES ? FORMAT_BYTES : FORMAT_SHORTS;
    if (test->weights.quant.block) format = FORMAT_REAL;
    const float size = test->x.type == TYPE_I16 ? 3e7F : test->kernel->packer->weight_bits < 8 ? 1e4F : 2e5F;
    if (format != FORMAT_REAL) return integer_results(bench, test->rows, test->columns, format, size);
    Results results = float_results(bench, test->rows, test->columns);
    results.epilogue.format = FORMAT_REAL;
    results.epilogue.multipliers = random_columns(bench, TYPE_F32, test->columns, 1 / size);
    results.epilogue.row_scales = random_array(bench, TYPE_F32, test->rows, 1);
    results.epilogue.real_bias = results.bias;
    results.bias = random_columns(bench, TYPE_I32, test->columns, gemv ? 0 : size / 4);
    return results;
}

// All the panels, with nothing after the last.
static const char *pack_weights(const Bench *bench, const Case *test) {
    const Microkernel *kernel = test->kernel;
    const int64_t whole = panel_bytes(kernel, &test->filter, kernel->nr),
                  last = (test->columns - 1) / kernel->nr;
    char *packed = take(
        bench, last * whole + panel_bytes(kernel, &test->filter, test->columns - (int)last * kernel->nr));
    for (int column = 0; column < test->columns; column += kernel->nr)
        pack_panel(&(PanelSource){bench->products, kernel, &test->filter, column,
                                  MIN(kernel->nr, test->columns - column)},
                   packed + column / kernel->nr * whole);
    return packed;
}

static Grid stage_a(const Bench *bench, const Case *test, const OperandFormat *format, int length) {
    if (!test->depthwise && (test->kernel->abilities & CAN_READ_IN_PLACE)) return test->a;
    Grid staged = {.rows = test->a.rows,
                   .pitch = (int64_t)(test->depthwise ? test->kernel->nr : length) * format->size};
    staged.data = take(bench, staged.rows * staged.pitch + VECTOR_SLACK);
    stage_operand(format, &test->x,
                  (Staging){staged.rows, test->a.columns, test->a.data, test->a.pitch, staged.data,
                            .to_pitch = staged.pitch});
    return staged;
}

// As product/zero_points.h has it. Dynamic range and `gemv` leave the columns' part to the micro-kernel.
static void correct_for_zero_points(const Bench *bench, const Case *test, int32_t zero_point, bool gemv,
                                    Gemm *gemm) {
    int32_t *zero_points = take(bench, test->rows * 4L), *row_bias = take(bench, test->rows * 4L);
    for (int row = 0; row < test->rows; row++) {
        zero_points[row] = zero_point;
        row_bias[row] = 0;
        for (int k = 0; k < test->segments * test->length && !test->depthwise; k++)
            row_bias[row] += filter_offset(&test->filter) *
                             ((int32_t)a_value(test, row, k / test->length, k % test->length) + zero_point);
    }
    gemm->epilogue.row_zero_points = zero_points;
    if (!test->depthwise && filter_offset(&test->filter)) gemm->row_bias = row_bias;
    if (gemv) return;
    const int32_t *sums = column_sums(test->kernel, gemm->weights,
                                      panel_bytes(test->kernel, &test->filter, test->columns), test->columns);
    if (gemm->epilogue.format == FORMAT_REAL) {
        gemm->epilogue.column_sums = sums;
        return;
    }
    int32_t *bias = memcpy(take(bench, MAX_NR * 4L), gemm->bias, MAX_NR * 4L);
    for (int column = 0; column < test->columns; column++) bias[column] -= zero_point * sums[column];
    gemm->bias = bias;
}

// Where the sums happen to be small. Multipliers that are powers of two make many ties.
static void use_small_sums(const Bench *bench, const Case *test, const Results *results, Gemm *gemm) {
    Epilogue *epilogue = &gemm->epilogue;
    if (epilogue->format != FORMAT_BYTES) return;
    int32_t *bias = memcpy(take(bench, MAX_NR * 4L), gemm->bias, MAX_NR * 4L);
    for (int column = 0; column < test->columns; column++) {
        float *multiplier = (float *)&epilogue->multipliers[column];
        if (pick(bench, 0, 1, 0)) *multiplier = ldexpf(1, -pick(bench, 7, 10, 0));
        for (int row = 0; row < test->rows; row++) {
            const double sum = fabs(plain_sum(test, row, column) + ((const int32_t *)results->bias)[column]);
            if (sum >= SMALL_SUM || sum * fabsf(*multiplier) >= SMALL_LEVEL) return;
        }
        bias[column] += MAGIC_BITS;
    }
    float *multipliers = memcpy(take(bench, MAX_NR * 4L), epilogue->multipliers, MAX_NR * 4L);
    for (int column = 0; column < test->columns && negates_multipliers(&epilogue->rounding); column++)
        multipliers[column] *= -1;
    epilogue->multipliers = multipliers;
    gemm->bias = bias;
    epilogue->small_sums = true;
    epilogue->small_rounding = small_rounding(&epilogue->rounding);
}

static void check_product(const Bench *bench, int gemv, int timed_rows) {
    static _Alignas(64) char scratch[GEMM_SCRATCH_BYTES];
    const Microkernel *kernel = bench->microkernel;
    Case test;
    if (gemv)
        make_case(bench, &test, 1, kernel->nr * pick(bench, 1, 9, 8), true, 256, false);
    else
        make_case(bench, &test, pick(bench, 1, 70, timed_rows), pick(bench, 1, kernel->nr, kernel->nr), false,
                  256, true);
    const OperandFormat format = operand_format(kernel, &test.x);
    const int length = kernel->packer->length(kernel, &test.filter);
    const Grid a = stage_a(bench, &test, &format, length);
    const Results results = pick_results(bench, &test, gemv);
    int32_t *a_rows = take(bench, test.rows * 4L);
    for (int row = 0; row < test.rows; row++) a_rows[row] = (int32_t)(a_row(&test, row, 0) * a.pitch);
    int32_t *a_segments = take(bench, test.segments * 4L);
    for (int s = 0; s < test.segments; s++)
        a_segments[s] = (int32_t)((a_row(&test, 0, s) - a_row(&test, 0, 0)) * a.pitch);
    Gemm gemm = {.rows = test.rows,
                 .columns = test.columns,
                 .segments = test.segments,
                 .length = length,
                 .block = test.weights.quant.block,
                 .line = test.line,
                 .a = a.data + (gemv ? a_rows[0] : 0),
                 .a_rows = a_rows,
                 .a_segments = a_segments,
                 .weights = pack_weights(bench, &test),
                 .bias = results.bias,
                 .c = results.grid.data,
                 .c_rows = grid_offsets(bench, &results.grid),
                 .epilogue = results.epilogue,
                 .scratch = scratch};
    if (pick(bench, 0, 1, 0)) gemm.prefetch = (Prefetch){gemm.weights, 256};
    if (format.format == FORMAT_BYTES) correct_for_zero_points(bench, &test, format.zero_point, gemv, &gemm);
    if (!gemv && (kernel->abilities & CAN_USE_SMALL_SUMS) && pick(bench, 0, 1, 1))
        use_small_sums(bench, &test, &results, &gemm);
    if (gemm.epilogue.format == FORMAT_HALVES)
        run_to_halves(bench, &test, &gemm, &results.grid);
    else
        RUN(bench, (int64_t)test.rows * test.columns * test.segments * test.length,
            (gemv ? kernel->gemv : kernel->run)(&gemm));
    expect_results(bench, &test, &results);
}

// A float product of many panels, in bands of rows that stay in the second-level cache.
static void check_large(const Bench *bench, int timed_size, int band) {
    static _Alignas(64) char scratch[GEMM_SCRATCH_BYTES];
    Case test;
    make_case(bench, &test, pick(bench, 1, band + 9, timed_size), pick(bench, 1, 70, timed_size), true,
              timed_size, false);
    const Microkernel *kernel = test.kernel;
    const Results results = {.grid = blank_grid(bench, TYPE_F32, test.rows, test.columns),
                             .bias = random_columns(bench, TYPE_F32, test.columns + MAX_NR, 1)};
    const int32_t *c_rows = grid_offsets(bench, &results.grid);
    int32_t *a_rows = take(bench, test.rows * 4L);
    for (int row = 0; row < test.rows; row++) a_rows[row] = (int32_t)(a_row(&test, row, 0) * test.a.pitch);
    const char *packed = pack_weights(bench, &test);
    const int64_t panel = panel_bytes(kernel, &test.filter, kernel->nr);
    Gemm gemm = {.segments = 1,
                 .length = kernel->packer->length(kernel, &test.filter),
                 .a = test.a.data,
                 .a_segments = PANEL_OF_ZEROS,
                 .scratch = scratch};
    do {
        for (int row = 0; row < test.rows; row += band)
            for (int column = 0; column < test.columns; column += kernel->nr) {
                gemm.rows = MIN(band, test.rows - row);
                gemm.columns = MIN(kernel->nr, test.columns - column);
                gemm.a_rows = a_rows + row;
                gemm.c_rows = c_rows + row;
                gemm.weights = packed + column / kernel->nr * panel;
                gemm.bias = (const float *)results.bias + column;
                gemm.c = results.grid.data + column * sizeof(float);
                kernel->run(&gemm);
            }
    } while (run_again(bench, (double)test.rows * test.columns * test.length));
    expect_results(bench, &test, &results);
}

// The taps come in reverse, as any order must do.
static void check_slide(const Bench *bench, int timed_pixels, int timed_columns) {
    Case test;
    make_case(bench, &test, pick(bench, 1, 20, timed_pixels), pick(bench, 1, 150, timed_columns), false, 1,
              false);
    const Results results = pick_results(bench, &test, false);
    SlideTap taps[MOST_SEGMENTS];
    for (int64_t i = 0; i < test.segments; i++)
        taps[test.segments - 1 - i] = (SlideTap){i * test.a.pitch, i, i ? 0 : test.a.pitch};
    const Slide line = {.pixels = test.rows,
                        .columns = test.columns,
                        .window = test.segments,
                        .tap_count = test.segments,
                        .taps = taps,
                        .a = test.a.data,
                        .c = results.grid.data,
                        .a_stride = test.a.pitch,
                        .c_stride = results.grid.pitch,
                        .weights = (const float *)pack_weights(bench, &test),
                        .bias = results.bias,
                        .epilogue = results.epilogue};
    RUN(bench, test.rows * test.columns * test.segments, test.kernel->slide(&line));
    expect_results(bench, &test, &results);
}

void try_microkernel(int set, const Microkernel *kernel) {
    try_row(check_product, false, 48, set, kernel, "");
    const unsigned general = CAN_READ_IN_PLACE | CAN_WINOGRAD;
    if ((kernel->abilities & general) == general) try_row(check_large, 512, 48, set, kernel, ", large");
    if (kernel->gemv) try_row(check_product, true, 1, set, kernel, ", gemv");
    if (kernel->slide) try_row(check_slide, 48, 64, set, kernel, ", slide");
}
