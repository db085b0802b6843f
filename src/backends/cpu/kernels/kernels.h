// The table of kernels for one instruction set.
#pragma once

#include "backends/cpu/kernels/elements.h"
#include "backends/cpu/kernels/products.h"

typedef struct {
    ProductKernels products;
    ElementKernels elements;
    // Does nothing but independent multiply-adds, and says how many: the yardstick for the others.
    int64_t (*peak)(int turns);
} Kernels;

// Each kernel source fills in its own entries.
#define KERNEL_SOURCES(X)                                                                                    \
    X(cells)                                                                                                 \
    X(fold)                                                                                                  \
    X(fold_long)                                                                                             \
    X(map)                                                                                                   \
    X(move)                                                                                                  \
    X(rows)                                                                                                  \
    X(search)                                                                                                \
    X(transpose)                                                                                             \
    X(gemm)                                                                                                  \
    X(gemm_integer)                                                                                          \
    X(operands)                                                                                              \
    X(winograd)

#ifdef ISA
#include "backends/cpu/vector/vector.h"

#define DECLARE_SOURCE(name) void PER_ISA(add_##name)(Kernels * kernels);
KERNEL_SOURCES(DECLARE_SOURCE)
DECLARE_SOURCE(depthwise_bytes) // part of gemm_integer, where a set has a dot product of bytes
#endif
