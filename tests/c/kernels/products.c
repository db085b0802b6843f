// Checks of the kernels around the micro-kernels. Panels differ between instruction sets, so each check makes
// its data for plain columns and then cuts them up by the set's own NR.
#include "graph/constant.h"
#include "results.h"

#include <string.h>

static int panel_columns(const Bench *bench, int first, int64_t columns) {
    return (int)MIN(bench->products->nr, columns - first);
}

static int64_t padded(const Bench *bench, int64_t columns) {
    return round_up(columns, bench->products->lanes);
}

static Epilogue epilogue_from(Epilogue epilogue, int column) {
    if (epilogue.addend) epilogue.addend += column;
    if (epilogue.slope) epilogue.slope += column;
    if (epilogue.multipliers) epilogue.multipliers += column;
    return epilogue;
}

// Weights [k][column] as panels.
static char *pack_panels(const Bench *bench, const Grid *weights) {
    const int64_t size = (int64_t)type_size(weights->type),
                  bytes = weights->rows * padded(bench, weights->columns) * size;
    char *packed = memset(take(bench, bytes), 0, (size_t)bytes);
    for (int column = 0; column < weights->columns; column++) {
        const int first = column - column % bench->products->nr;
        const int64_t width = padded(bench, panel_columns(bench, first, weights->columns));
        for (int64_t k = 0; k < weights->rows; k++) {
            const int64_t at = first * weights->rows + k * width + column - first;
            memcpy(packed + at * size, weights->data + k * weights->pitch + column * size, (size_t)size);
        }
    }
    return packed;
}

// At most the narrowest panel wide, so that every instruction set takes it in one call.
static void check_widen(const Bench *bench, int type, int timed_depth) {
    const int lanes = bench->products->lanes, depth = pick(bench, 1, 40, timed_depth),
              width = bench->products->nr - lanes * pick(bench, 0, 1, 0);
    const int64_t scales = type == TYPE_I8 ? width : 0, count = (int64_t)depth * width;
    float *from = take(bench, scales * (int64_t)sizeof(float) + count * (int64_t)type_size(type)),
          *to = take(bench, count * (int64_t)sizeof(float));
    int8_t *levels = (int8_t *)(from + scales);
    uint16_t *halves = (uint16_t *)from;
    // Each set has another width, and yet must take as many random numbers.
    const int start = pick(bench, 0, 0x3000, 0x2000);
    for (int c = 0; c < scales; c++) from[c] = 1 / (float)(start + c + 1);
    for (int64_t i = 0; i < count; i++)
        if (type == TYPE_I8)
            levels[i] = (int8_t)(start + i * 37);
        else
            halves[i] = (uint16_t)((start + i * 37) % 0x7c00 | i % 2 << 15);
    RUN(bench, count, bench->products->widen(&(NarrowPanel){type, (const char *)from, depth, width, to}));
    for (int64_t i = 0; i < count; i++)
        expect(bench, to[i], type == TYPE_I8 ? (float)levels[i] * from[i % width] : half_to_float(halves[i]),
               0);
    record(bench, &(Grid){TYPE_F32, 1, 4, .data = (char *)to}, 0); // which all widths have
}

static void check_pack(const Bench *bench, int transposed, int type) {
    const int length = pick(bench, 1, 80, 256), columns = pick(bench, 1, 8, 8);
    const Grid from =
        random_grid(bench, type, transposed ? columns : length, transposed ? length : columns, 1);
    const int64_t pitch = from.pitch / (int64_t)sizeof(float),
                  bytes = padded(bench, columns) * (int64_t)sizeof(float);
    const Grid to = {type, length, columns, bytes, take(bench, length * bytes)};
    RUN(bench, length * columns,
        bench->products->pack(&(FloatPatch){(const float *)from.data, transposed ? 1 : pitch,
                                            transposed ? pitch : 1, length, columns, (float *)to.data,
                                            padded(bench, columns)}));
    for (int k = 0; k < length; k++)
        for (int c = 0; c < padded(bench, columns); c++)
            expect(bench, grid_value(&to, k, c),
                   c >= columns ? 0
                   : transposed ? grid_value(&from, c, k)
                                : grid_value(&from, k, c),
                   0);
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

static void check_global_depthwise(const Bench *bench, int type, int timed_taps) {
    const int taps = pick(bench, 1, 30, timed_taps), channels = pick(bench, 16, 150, 64),
              middle = type == TYPE_U8 ? 128 : 0;
    const Grid input = random_grid(bench, type, taps, channels, 255),
               output = blank_grid(bench, type, 1, channels);
    WholeWindow window = {type, input.data, .taps = taps, channels, input.pitch, .output = output.data};
    window.weights = random_array(bench, type, (int64_t)taps * channels, 255);
    window.bias = random_array(bench, TYPE_I32, channels, 10000);
    window.multipliers = random_array(bench, TYPE_F32, channels, 0.002F);
    window.input_zero_point = middle + pick(bench, -128, 127, 0);
    window.weight_zero_point = middle + pick(bench, -128, 127, 0);
    window.rounding = (Rounding){-100, 120, middle + 7};
    RUN(bench, taps * channels, bench->products->global_depthwise(&window));
    record(bench, &output, 0);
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
                  bytes = MAX_NR * (int64_t)type_size(type);
    const char *taps[3][3];
    int32_t positions[MAX_POSITIONS];
    for (int i = 0; i < 9; i++) taps[i / 3][i % 3] = random_array(bench, type, MAX_NR, exact ? 128 : 1);
    for (int i = 0; i < MAX_POSITIONS; i++) positions[i] = i - 1;
    const Grid weights = blank_grid(bench, type, 1, used * MAX_NR);
    RUN(bench, used * MAX_NR,
        bench->products->winograd[exact][shape].weights(taps, bytes, weights.data, positions));
    record(bench, &weights, exact ? 0 : 1e-6);
}

static void check_winograd_output(const Bench *bench, int exact, int shape) {
    const int *sides = TILE_SIDES[shape];
    const int height = pick(bench, 1, sides[0], sides[0]), width = pick(bench, 1, sides[1], sides[1]);
    const int columns = pick(bench, 1, 70, 64), panel = bench->products->nr;
    const int64_t positions = tile_span(shape, 0) * tile_span(shape, 1);
    const Grid plain = random_grid(bench, exact ? TYPE_I32 : TYPE_F32, positions, round_up(columns, MAX_NR),
                                   exact ? 1e9F : 0.1F);
    const char *products = pack_panels(bench, &plain);
    const int64_t pixels = (int64_t)height * width;
    const Results to =
        exact ? integer_results(bench, pixels, columns, FORMAT_BYTES, shape == TILE_4X4 ? 3e7F : 4e8F)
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
                                         .epilogue = epilogue_from(to.epilogue, first)};
            bench->products->winograd[exact][shape].output(&band);
        });
    record_results(bench, &to);
}

static int64_t *row_starts(const Bench *bench, const Grid *grid, int count) {
    int64_t *rows = take(bench, count * (int64_t)sizeof *rows);
    for (int i = 0; i < count; i++) rows[i] = i % grid->rows * grid->pitch / (int64_t)sizeof(float);
    return rows;
}

static KeyMatrix random_keys(const Bench *bench, int keys, int columns) {
    const bool transposed = pick(bench, 0, 1, 0);
    const Grid grid =
        random_grid(bench, TYPE_F32, transposed ? columns : keys, transposed ? keys : columns, 1);
    const int64_t pitch = grid.pitch / (int64_t)sizeof(float);
    return (KeyMatrix){(const float *)grid.data, transposed ? 1 : pitch, transposed ? pitch : 1};
}

// Absent, or the same for all queries, or for all keys, or for neither. It may hide keys at both ends.
static ScoreMatrix random_mask(const Bench *bench, const QueryBand *band, bool selects) {
    if (!pick(bench, 0, 2, 0)) return (ScoreMatrix){0};
    const int stride = pick(bench, 0, 4, 1) > 0, first = pick(bench, -band->keys, band->keys, 0),
              last = pick(bench, first, 2 * band->keys, 0);
    const Grid grid =
        random_grid(bench, TYPE_F32, pick(bench, 0, 1, 0) ? band->queries : 1, stride ? band->keys : 1, 2);
    for (int r = 0; r < grid.rows; r++)
        for (int j = 0; j < grid.columns; j++)
            if (j < first || j > last + r)
                grid_set(&grid, r, j, -0x1p40);
            else if (selects)
                grid_set(&grid, r, j, grid_value(&grid, r, j) < -1 ? -2 : 0);
    return (ScoreMatrix){(const float *)grid.data, row_starts(bench, &grid, band->queries), stride, selects};
}

static float with_mask(float score, const ScoreMatrix *mask, int query, int key) {
    const float value = mask->data ? mask->data[mask->rows[query] + key * mask->stride] : 0;
    return mask->selects && value < 0 ? value : score + value;
}

static void expect_attention(const Bench *bench, const QueryBand *band, int query, float *scores) {
    float highest = -INFINITY;
    for (int j = 0; j < band->keys; j++) {
        double sum = 0;
        for (int i = 0; i < band->depth; i++)
            sum +=
                band->q[band->q_rows[query] + i] * band->k.data[j * band->k.key_stride + i * band->k.stride];
        const float scaled = (float)sum * band->scale,
                    capped = band->cap != 0 ? band->cap * tanhf(scaled) : scaled;
        scores[j] = with_mask(with_mask(capped, &band->bias, query, j), &band->mask, query, j);
        highest = MAX(highest, scores[j]);
    }
    double total = 0;
    for (int j = 0; j < band->keys; j++) total += scores[j] = expf(scores[j] - highest);
    expect(bench, band->sums[query].total * expf(band->sums[query].highest - highest) / total, 1, 1e-5);
    for (int i = 0; i < band->width; i++) {
        double sum = 0;
        for (int j = 0; j < band->keys; j++)
            sum += scores[j] * band->v.data[j * band->v.key_stride + i * band->v.stride];
        expect(bench, band->out[band->out_rows[query] + i], sum / total, 1e-5);
    }
}

static void check_attention(const Bench *bench, int most_queries, int timed_keys) {
    QueryBand band = {.queries = pick(bench, 1, most_queries, most_queries),
                      .keys = pick(bench, 1, 150, timed_keys),
                      .depth = pick(bench, 1, 40, 64),
                      .width = pick(bench, 1, 90, 64),
                      .scale = pick_float(bench, -1, 1),
                      .cap = pick(bench, 0, 2, 1) ? 0 : pick_float(bench, 1, 5)};
    const Grid q = random_grid(bench, TYPE_F32, band.queries, band.depth, 1),
               out = blank_grid(bench, TYPE_F32, band.queries, band.width);
    band.q = (const float *)q.data;
    band.out = (float *)out.data;
    band.q_rows = row_starts(bench, &q, band.queries);
    band.out_rows = row_starts(bench, &out, band.queries);
    band.k = random_keys(bench, band.keys, band.depth);
    band.v = random_keys(bench, band.keys, band.width);
    band.bias = random_mask(bench, &band, false);
    band.mask = random_mask(bench, &band, pick(bench, 0, 1, 0));
    band.sums = take(bench, band.queries * (int64_t)sizeof *band.sums);
    band.scratch = take(bench, attention_scratch(&band, bench->products->nr) * (int64_t)sizeof(float));
    RUN(bench, (double)band.queries * band.keys * (band.depth + band.width),
        bench->products->attention.attend(&band));
    for (int query = 0; query < band.queries; query++) expect_attention(bench, &band, query, band.scratch);
    record(bench, &out, 1e-5);
}

void try_products(void) {
    try_kernel(check_attention, 64, 512, "attention");
    try_kernel(check_attention, 3, 512, "attention of a few");
    try_kernel(check_pack, false, TYPE_F32, "pack");
    try_kernel(check_pack, true, TYPE_F32, "pack transposed");
    try_kernel(check_widen, TYPE_F16, 256, "widen fp16");
    try_kernel(check_widen, TYPE_I8, 256, "widen int8");
    try_kernel(check_dynamic_range, 2048, 4, "range and quantise");
    try_kernel(check_global_depthwise, TYPE_I8, 13, "global depthwise i8");
    try_kernel(check_global_depthwise, TYPE_U8, 13, "global depthwise u8");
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
