// Where the checks of products put their results, with a random epilogue.
#pragma once

#include "harness.h"

// Where a kernel's results go, and what becomes of them on the way.
typedef struct {
    Grid grid;
    Epilogue epilogue;
    const void *bias;
    bool roomy;
} Results;

// The same numbers on every instruction set, whatever its vectors read of the padding.
void *random_columns(const Bench *bench, Type type, int64_t columns, float limit);
// For kernels that write whole vectors: a grid whose rows have room for them.
Grid roomy_grid(const Bench *bench, Type type, int64_t rows, int64_t columns);
void record_rows(const Bench *bench, const Grid *grid, double tolerance);
Results float_results(const Bench *bench, int64_t rows, int64_t columns);
// In one of the formats that write integers, or floats that are whole numbers. Sums reach about `size`.
Results integer_results(const Bench *bench, int64_t rows, int64_t columns, Format format, float size);
void record_results(const Bench *bench, const Results *results);
