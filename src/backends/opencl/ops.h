// What GpuAcc does for each family of operations.
#pragma once

#include "backends/opencl/kernel.h"

typedef struct {
    const char *name; // in profiles
    bool (*supports)(const Node *node, Error *reason);
    bool (*build)(Kernel *kernel, const Node *node); // launches the kernels of the step that `node` starts
    bool has_epilogue;                               // so elementwise nodes may join it
} GpuOp;

extern const GpuOp GPU_CONVOLVE, GPU_MULTIPLY, GPU_POOL, GPU_REDUCE, GPU_ROWS, GPU_RESIZE, GPU_MAP, GPU_MOVE;

// Whether the tensor is float32, or 8-bit with one scale.
bool is_computable(const Tensor *tensor, Error *reason);
// The same for the node's first input and its output, which must be both float or both quantised.
bool keeps_kind(const Node *node, Error *reason);

// Defines what STORE needs, for the step's nodes and its output. `whole` is as for pass_input.
void pass_epilogue(Kernel *kernel, bool whole);
