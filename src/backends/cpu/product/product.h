// The steps that multiply by weights.
#pragma once

#include "backends/cpu/product/tiling.h"
#include "backends/walk.h"

// Parts of their CpuOps.
bool product_supports(const Machine *machine, const Node *node, Error *reason);
// Whether an operand is empty or the window is far larger than the image. CpuRef's loops run these.
bool product_is_degenerate(const Node *node);
bool product_joins_elementwise(const Planner *planner, const Step *step, const Node *next);
bool product_takes_pitch(const Step *step, const Tensor *tensor);

// The algorithms for a step that starts with a convolution, depthwise or fully connected node.
bool direct_build(Planner *planner, const ProductKernels *kernels, Step *step);
bool winograd_build(Planner *planner, const ProductKernels *kernels, Step *step, const Tiling *tiling);
// Whether the node suits the depthwise kernel.
bool bottleneck_takes_depthwise(const Node *node);
bool bottleneck_joins(const Planner *planner, const Step *step, const Node *next);
bool bottleneck_build(Planner *planner, const ProductKernels *kernels, Step *step);
// Whether the node is a depthwise convolution that `global_depthwise_build` takes, as a step of its own.
bool is_global_depthwise(const Node *node);
bool global_depthwise_build(Planner *planner, const ProductKernels *kernels, Step *step);
