// What GpuAcc does for each family of operations.
#pragma once

#include "backends/opencl/kernel.h"

typedef struct {
    const char *name; // in profiles
    bool (*supports)(const Node *node, Error *reason);
    bool (*build)(Kernel *kernel, const Node *node); // launches the kernels of the step that `node` starts
    bool has_epilogue;                               // so elementwise nodes may join it
    bool takes_pitch;                                // its tensors may have gaps between their rows
} GpuOp;

extern const GpuOp GPU_CONVOLVE, GPU_MULTIPLY, GPU_ATTENTION, GPU_POOL, GPU_REDUCE, GPU_ROWS, GPU_GROUP_NORM,
    GPU_RESIZE, GPU_MAP, GPU_INTEGERS, GPU_MOVE, GPU_GATHER;

// Whether an elementwise node is for GPU_INTEGERS, and not for GPU_MAP and the epilogues.
bool needs_integers(const Node *node);

// Whether the tensor is float32, or 8-bit with one scale.
bool is_computable(const Tensor *tensor, Error *reason);
// The same for the node's first input and its output, which must be both float or both quantised.
bool keeps_kind(const Node *node, Error *reason);
bool is_all_float(const Node *node, Error *reason);
// Whether kernels can convert to and from the tensor's type. Others they can only move.
bool is_number(const Tensor *tensor, Error *reason);
// Whether a kernel can copy the elements of the node's output.
bool is_movable(const Node *node, Error *reason);

// Defines NAME(row, c, n): an elementwise node's input at those places of its output, as a vector of the
// OpenCL type `type`. `whole` is as for pass_input.
void pass_operand(Kernel *kernel, const char *name, const char *type, const Node *node, int index,
                  bool whole);
// Defines what FINISH needs, for the step's nodes and its output.
void pass_epilogue(Kernel *kernel, bool whole);
// Defines GAIN and SHIFT: a normalisation's vectors at the columns `c`, of which `n` exist.
void pass_gain_and_shift(Kernel *kernel, const Node *node);
