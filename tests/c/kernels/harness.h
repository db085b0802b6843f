// What a kernel's check has to work with. A check runs once with the portable kernels and once with another
// instruction set's, on the same random numbers, and the harness compares what the two runs record.
#pragma once

#include "backends/cpu/machine.h"

typedef struct Trial Trial;

typedef struct {
    Trial *trial;
    const ProductKernels *products;
    const ElementKernels *elements;
    bool timing;
    const Microkernel *microkernel; // under try_row
} Bench;

// `a` and `b` tell apart the kernels that share a check.
typedef void Check(const Bench *bench, int a, int b);

// Checks, or times, one kernel on every instruction set. Its name is a printf format.
void try_kernel(Check *check, int a, int b, const char *name, ...) __attribute__((format(printf, 4, 5)));
// The same for one entry point of a row of a set's table. It has no twin, so the check uses `expect`.
void try_row(Check *check, int a, int b, int set, const Microkernel *kernel, const char *suffix);
void try_microkernel(int set, const Microkernel *kernel);
void try_products(void);
void try_elements(const ElementKernels *portable);

// A random number in [low, high], or `timed` when timing.
int pick(const Bench *bench, int low, int high, int timed);
float pick_float(const Bench *bench, float low, float high);

// Memory that borders on an unmapped page. It lasts until the check returns.
void *take(const Bench *bench, int64_t bytes);

// Rows with a random gap between them, and nothing after the last.
typedef struct {
    Type type;
    int64_t rows, columns;
    int64_t pitch; // in bytes
    char *data;
} Grid;

// Filled with a pattern, which `record` expects to find in the gaps.
Grid blank_grid(const Bench *bench, Type type, int64_t rows, int64_t columns);
// Random values in [-limit, limit] that the type holds, many at the extremes.
Grid random_grid(const Bench *bench, Type type, int64_t rows, int64_t columns, float limit);
// The same, as one row.
void *random_array(const Bench *bench, Type type, int64_t count, float limit);
void add_special_floats(const Bench *bench, const Grid *grid);
const int32_t *grid_offsets(const Bench *bench, const Grid *grid);

double grid_value(const Grid *grid, int64_t row, int64_t column);
void grid_set(const Grid *grid, int64_t row, int64_t column, double value);

// For comparison with the portable twin: each value may differ by `tolerance` of its size, or of 1.
void record(const Bench *bench, const Grid *grid, double tolerance);
// Compares with a value that the check has worked out itself.
void expect(const Bench *bench, double actual, double wanted, double tolerance);

// Runs the statements once, or for a while when timing. `work` counts their multiply-adds or elements.
#define RUN(bench, work, ...)                                                                                \
    do {                                                                                                     \
        __VA_ARGS__;                                                                                         \
    } while (run_again(bench, (double)(work)))
bool run_again(const Bench *bench, double work);
