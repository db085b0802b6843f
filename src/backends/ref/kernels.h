// CpuRef's kernels, by file. Each runs one node on dense tensors, with as many bytes of scratch as its
// `_scratch` function asks for, and fails only on an operand's value: a bad index or divisor.
#pragma once

#include "backends/ref/curve.h"
#include "base/memory.h"

// What some kernels work out once, when their step is built.
typedef union {
    Curve curve;
    const float *roots;         // of unity, for a Fourier transform
    int32_t comparands[2][256]; // for each byte of a comparison's operands
    float exponentials[256];    // for each distance from the largest byte of a row
} Tables;

typedef struct {
    const Node *node;
    const Tensor *x; // the first input, if there is one
    Tensor *out;     // the first output
    const Tables *tables;
    void *scratch;
    Error *error;
} Call;

typedef bool RefKernel(const Call *call);
typedef size_t RefScratch(const Node *node);
typedef bool RefTables(const Node *node, Tables *tables); // false if the node needs none

// copy.c
RefKernel ref_view, ref_nibbles, ref_copy, ref_concat, ref_pad, ref_dynamic_slice, ref_update_slice,
    ref_dynamic_reverse, ref_reverse_runs, ref_set_diagonal;
RefScratch ref_reverse_runs_scratch;
// index.c
RefKernel ref_gather, ref_gather_nd, ref_scatter_nd, ref_sparse_to_dense, ref_one_hot, ref_range, ref_shape,
    ref_broadcast_args;
bool gathers_as_stored(const Node *node); // whether the first input needs no `data`
// counting.c
void ref_scalar_arithmetic(const Node *node);
// elementwise.c
RefKernel ref_elementwise;
RefScratch ref_elementwise_scratch;
RefTables ref_elementwise_tables;
// product.c
RefKernel ref_convolution, ref_product, ref_attention;
RefScratch ref_convolution_scratch, ref_product_scratch, ref_attention_scratch;
// rotary.c
RefKernel ref_rotary;
// reduce.c
RefKernel ref_reduce, ref_pool, ref_cumsum;
// top_k.c
RefKernel ref_arg, ref_top_k;
RefScratch ref_top_k_scratch;
// normalise.c
RefKernel ref_softmax, ref_log_softmax, ref_normalise, ref_group_norm, ref_local_norm;
RefScratch ref_row_scratch, ref_group_norm_scratch;
RefTables ref_log_softmax_tables;
// Both may work in place.
void softmax(const float *x, int64_t count, float beta, float *out);
void normalise(const float *x, int64_t count, Norm norm, float epsilon, float *out);
// resize.c
RefKernel ref_resize;
RefScratch ref_resize_scratch;
// lstm.c
RefKernel ref_lstm, ref_assign;
RefScratch ref_lstm_scratch;
// detect.c
RefKernel ref_detect, ref_suppress;
RefScratch ref_detect_scratch, ref_suppress_scratch;
// recurrent.c
RefKernel ref_rnn, ref_svdf;
RefScratch ref_rnn_scratch, ref_svdf_scratch;
// stablehlo.c
RefKernel ref_gather_blocks, ref_scatter_blocks, ref_spread, ref_reduce_window;
// select.c
RefKernel ref_where, ref_unique, ref_segment;
RefScratch ref_unique_scratch, ref_segment_scratch;
// unpool.c
RefKernel ref_arg_pool, ref_unpool, ref_col2im;
// fft.c
RefKernel ref_fft, ref_complex_part;
RefScratch ref_fft_scratch;
bool ref_fft_tables(const Node *node, Arena *arena, Tables *tables); // false if out of memory
// random.c
RefKernel ref_random_bits;
