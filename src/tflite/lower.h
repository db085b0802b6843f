// The operators that need more than their row says. Each function adds the operator's nodes, or refuses.
#pragma once

#include "tflite/operation.h"

// lower.c
bool lower_add_n(Operation *operation);
bool lower_batch_to_space(Operation *operation);
bool lower_bilinear(Operation *operation);
bool lower_complex_abs(Operation *operation);
bool lower_concat(Operation *operation);
bool lower_cumsum(Operation *operation);
bool lower_densify(Operation *operation);
bool lower_dequantize(Operation *operation);
bool lower_div(Operation *operation);
bool lower_embedding(Operation *operation);
bool lower_gather(Operation *operation);
bool lower_gelu(Operation *operation);
bool lower_imag(Operation *operation);
bool lower_l2_norm(Operation *operation);
bool lower_local_norm(Operation *operation);
bool lower_mirror_pad(Operation *operation);
bool lower_mul(Operation *operation);
bool lower_on_integers(Operation *operation);
bool lower_on_levels(Operation *operation);
bool lower_parts(Operation *operation);
bool lower_prelu(Operation *operation);
bool lower_relu(Operation *operation);
bool lower_relu6(Operation *operation);
bool lower_relu_0_to_1(Operation *operation);
bool lower_relu_n1_to_1(Operation *operation);
bool lower_reshape(Operation *operation);
bool lower_reverse(Operation *operation);
bool lower_select(Operation *operation);
bool lower_slice(Operation *operation);
bool lower_softmax(Operation *operation);
bool lower_space_to_batch(Operation *operation);
bool lower_zeros_like(Operation *operation);

// lower_product.c
bool lower_conv(Operation *operation);
bool lower_conv_3d_transpose(Operation *operation);
bool lower_dense(Operation *operation);
bool lower_matmul(Operation *operation);
bool lower_transpose_conv(Operation *operation);

// lower_quantize.c
bool lower_fake_quant(Operation *operation);
bool lower_quantize(Operation *operation);

// lower_lstm.c
bool lower_lstm(Operation *operation);

// lower_basic_lstm.c
bool lower_basic_lstm(Operation *operation);

// lower_recurrent.c
bool lower_bidirectional_lstm(Operation *operation);
bool lower_bidirectional_rnn(Operation *operation);
bool lower_rnn(Operation *operation);
bool lower_svdf(Operation *operation);

// lower_stablehlo.c
bool lower_bit_and(Operation *operation);
bool lower_general_pad(Operation *operation);
bool lower_plain_window(Operation *operation);
bool lower_random_bits(Operation *operation);
bool lower_reduce_window(Operation *operation);
bool lower_scatter(Operation *operation);

// lower_custom.c
bool lower_detection(Operation *operation);
bool lower_mediapipe_pool(Operation *operation);
bool lower_mediapipe_transpose_conv(Operation *operation);
bool lower_pool_3d(Operation *operation);
