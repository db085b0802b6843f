#include "backends/cpu/product/dynamic.h"

DynamicGrid operand_grid(const OperandFormat *format, bool asymmetric, const float range[2]) {
    DynamicGrid grid = dynamic_grid(asymmetric, range[0], range[1]);
    // The lowest level becomes the lowest byte. An infinite value leaves no levels at all.
    if (format->format == FORMAT_BYTES && isfinite(grid.rounding.low))
        grid.rounding.zero_point = format->zero_point + INT8_MIN - (int32_t)grid.rounding.low;
    return grid;
}

void quantise_operand(const ProductKernels *kernels, const OperandFormat *format, const DynamicGrid *grid,
                      const float *values, int64_t count, void *to) {
    INVARIANT(format->format == FORMAT_BYTES || format->format == FORMAT_SHORTS);
    if (format->format == FORMAT_BYTES)
        kernels->quantise_bytes(values, count, grid->multiplier, &grid->rounding, to);
    else
        kernels->quantise(values, count, grid->multiplier, &grid->rounding, to);
}

// Finding the range, making the grid and quantising each wait for the one before, so a few rows go through
// them together.
void quantise_rows(const ProductKernels *kernels, const OperandFormat *format, const DynamicRows *matrix) {
    enum { GROUP = 4 };
    for (int64_t first = 0; first < matrix->rows; first += GROUP) {
        const float *values = matrix->from + first * matrix->from_pitch;
        const int64_t group = MIN(GROUP, matrix->rows - first);
        float ranges[GROUP][2] = {{0}};
        DynamicGrid grids[GROUP];
        for (int64_t r = 0; r < group; r++)
            kernels->range(values + r * matrix->from_pitch, matrix->length, &ranges[r][0], &ranges[r][1]);
        for (int64_t r = 0; r < group; r++) grids[r] = operand_grid(format, matrix->asymmetric, ranges[r]);
        for (int64_t r = 0; r < group; r++) {
            quantise_operand(kernels, format, &grids[r], values + r * matrix->from_pitch, matrix->length,
                             matrix->to + (first + r) * matrix->to_pitch);
            matrix->scales[first + r] = grids[r].scale;
            matrix->zero_points[first + r] = grids[r].rounding.zero_point;
        }
    }
}
