// Products of int16 activations, whose sums outgrow 32 bits. They are kept as doubles, which are exact to 53.
//
// The micro-kernels sum in 32, so they are given runs of k that are too short to overflow. That works for
// weights of up to 9 bits. Weights of 16 are split, b = 256 * high + low, and each half has a product of its
// own.
#pragma once

#include "backends/cpu/product/linear.h"

// Computes the Gemm, whose C is the buffers' chunk, and requantises it into the sink.
void apply_long_sums(const Linear *linear, const Panel *panel, const Gemm *whole, const Sink *sink,
                     Buffers *buffers);
