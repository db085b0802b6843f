// Which row of the table a product gets, and how a set adds and replaces rows.
#include "backends/cpu/packing/packer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failures;

static void expect_row(const MicrokernelTable *table, Problem problem, const char *name, const char *what) {
    const Microkernel *chosen = microkernel_choose(table, &problem);
    if (chosen && strcmp(chosen->name, name) == 0) return;
    printf("%s got %s, not %s\n", what, chosen ? chosen->name : "nothing", name);
    failures++;
}

static bool never(void) {
    return false;
}

int main(void) {
    static Machine machine;
    if (!machine_detect(&machine, "portable", NULL)) return EXIT_FAILURE;
    MicrokernelTable *table = &machine.kernels.products.microkernels;
    const Problem dense = {.a = VALUES_REAL, .b = VALUES_REAL, .columns = 64, .segments = 1, .length = 256};
    Problem narrow = dense, levels = dense, lenient = dense;
    narrow.columns = 1;
    levels.a = levels.b = VALUES_8_BIT;
    lenient.allowed_error = 1e-2F;
    expect_row(table, dense, "gemm f32", "a dense layer");
    expect_row(table, narrow, "gemm f32 dots", "one column");
    narrow.needs = CAN_STOP_EARLY;
    expect_row(table, narrow, "gemm f32", "one column that stops early");
    expect_row(table, levels, "gemm i16", "weights in the cache");
    levels.byte_cycles = 0.1F;
    expect_row(table, levels, "gemm i16 by i8", "weights that stream");
    levels.b = VALUES_OFFSET_8_BIT;
    expect_row(table, levels, "gemm i16", "weights with an offset");
    levels.b = VALUES_8_BIT | VALUES_4_BIT;
    expect_row(table, levels, "gemm i4", "int4 weights");
    levels.b = VALUES_8_BIT | VALUES_2_BIT;
    expect_row(table, levels, "gemm i2", "int2 weights");

    Microkernel rough = *microkernel_choose(table, &dense);
    rough.name = "rough";
    rough.error = 4e-3F;
    rough.cycles /= 2;
    rough.available = never;
    microkernels_add(table, &rough, 1);
    expect_row(table, lenient, "gemm f32", "a processor without the row");
    rough.available = NULL;
    microkernels_add(table, &rough, 1);
    expect_row(table, lenient, "rough", "a lenient problem");
    expect_row(table, dense, "gemm f32", "a strict problem");
    rough.cycles *= 4;
    microkernels_add(table, &rough, 1);
    expect_row(table, lenient, "gemm f32", "a replaced row");
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
