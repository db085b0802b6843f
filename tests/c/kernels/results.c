#include "results.h"

void *random_columns(const Bench *bench, Type type, int64_t columns, float limit) {
    return random_array(bench, type, round_up(columns, MAX_NR), limit);
}

Grid roomy_grid(const Bench *bench, Type type, int64_t rows, int64_t columns) {
    const int64_t pitch = round_up(columns, 4L * bench->products->lanes) * (int64_t)type_size(type);
    return (Grid){type, rows, columns, pitch, take(bench, rows * pitch)};
}

void record_rows(const Bench *bench, const Grid *grid, double tolerance) {
    for (int64_t row = 0; row < grid->rows; row++)
        record(bench, &(Grid){grid->type, 1, grid->columns, 0, grid->data + row * grid->pitch}, tolerance);
}

static Epilogue random_epilogue(const Bench *bench, int64_t rows, int64_t columns) {
    Epilogue epilogue = {.low = -1, .high = pick(bench, 0, 2, 1) ? 2 : INFINITY};
    epilogue.clamps = pick(bench, 0, 1, 0);
    epilogue.hard_swish = pick(bench, 0, 1, 0);
    if (pick(bench, 0, 1, 0)) epilogue.slope = random_columns(bench, TYPE_F32, columns, 1);
    if (pick(bench, 0, 1, 0)) {
        const Grid addend = random_grid(bench, TYPE_F32, rows, columns, 1);
        epilogue.addend = (const float *)addend.data;
        epilogue.addend_pitch = addend.pitch / (int64_t)sizeof(float);
    }
    return epilogue;
}

Results float_results(const Bench *bench, int64_t rows, int64_t columns) {
    Results results = {.grid = blank_grid(bench, TYPE_F32, rows, columns)};
    results.epilogue = random_epilogue(bench, rows, columns);
    results.bias = random_columns(bench, TYPE_F32, columns, 1);
    return results;
}

Results integer_results(const Bench *bench, int64_t rows, int64_t columns, Format format, float size) {
    static const Type TYPES[] = {[FORMAT_SUMS] = TYPE_I32,
                                 [FORMAT_BYTES] = TYPE_I8,
                                 [FORMAT_SHORTS] = TYPE_I16,
                                 [FORMAT_WHOLE_FLOATS] = TYPE_F32};
    static const Rounding ROUNDINGS[] = {
        {-133, 122, 5}, {0, 200, -128}, {0, 255, -128}, {10, 90, 20}, {-250, -3, 250}};
    Results results = {.roomy = format != FORMAT_BYTES};
    results.grid = (results.roomy ? roomy_grid : blank_grid)(bench, TYPES[format], rows, columns);
    results.epilogue =
        (Epilogue){.format = format, .multipliers = random_columns(bench, TYPE_F32, columns, 256 / size)};
    results.epilogue.rounding = ROUNDINGS[pick(bench, 0, COUNT_OF(ROUNDINGS) - 1, 0)];
    results.bias = random_columns(bench, TYPE_I32, columns, size / 4);
    return results;
}

void record_results(const Bench *bench, const Results *results) {
    const bool whole = results->epilogue.multipliers && results->epilogue.format != FORMAT_REAL;
    (results->roomy ? record_rows : record)(bench, &results->grid, whole ? 0 : 1e-5);
}
