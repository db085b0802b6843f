// The table of kernels for one instruction set.
#pragma once

#include "backends/cpu/kernels/elements.h"
#include "backends/cpu/kernels/products.h"

typedef struct {
    ProductKernels products;
    ElementKernels elements;
    // Does nothing but independent multiply-adds, and says how many: the yardstick for the others.
    int64_t (*peak)(int rounds);
} Kernels;

// Each source beside this header fills in its own entries. Those of micro/ are listed in micro/table.c.
// clang-format off
#define KERNEL_SOURCES(X) X(attention) X(cells) X(map) X(move) X(operands) X(reduce) X(reduce_long) \
    X(rows) X(search) X(short_chain) X(transpose) X(winograd) X(global_depthwise)
// clang-format on

#ifdef ISA
#include "backends/cpu/vector/vector.h"

#define DECLARE_SOURCE(name) void PER_ISA(add_##name)(Kernels * kernels);
KERNEL_SOURCES(DECLARE_SOURCE)
DECLARE_SOURCE(microkernels)
#endif
