// Shape rules. Each checks its node's shapes against one another, so that a kernel may assume they fit; sets
// the output shapes and the node's geometry; and drops the shape operands. Types are the importer's concern.
#pragma once

#include "graph/node.h"

enum { AXIS_Z, AXIS_Y, AXIS_X, WINDOW_AXES };
enum { PADDING_SAME = 1, PADDING_VALID };

// An operator's options. Each operator has only a few of them; the others are 0, or 1 in a window.
typedef struct Settings {
    int32_t activation, asymmetric_inputs, approximate, narrow_range, is_basic_lstm;
    int32_t weights_format, mirror_mode, reducer, algorithm; // as the host numbers them
    int32_t padding, size[WINDOW_AXES], stride[WINDOW_AXES], dilation[WINDOW_AXES];
    int32_t axis, batch_axis, batch_rank, keep_dims, block_size, svdf_rank, bits;
    int32_t crops;       // a SLICE stops at the end of its input
    int32_t part, parts; // which of the operator's outputs this node makes
    int32_t begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_mask, end_is_offset;
    int32_t transpose_a, transpose_b, align_corners, half_pixel_centres, exclusive, reverse, time_major;
    int32_t merge_outputs;
    int32_t body; // the subgraph that combines two values
    float alpha, cell_clip, projection_clip, range_low, range_high;
    LocalNorm local_norm;
    // RESHAPE's shape, SQUEEZE's axes, a transposed convolution's stored output, or the size of StableHLO's
    // block or window.
    Shape list;
    union {
        struct { // StableHLO's gather and scatter
            Shape block_axes, collapsed_axes, indexed_axes;
        };
        struct { // its padding and windows
            Shape low, high, gaps, box_stride, box_dilation;
        };
    };
} Settings;

// The comments list each rule's inputs, where they are more than its operation's in node.h.

// view.c
bool shape_same(Node *node, Error *error);
bool shape_reshape(Node *node, Error *error); // x, [shape]
bool shape_squeeze(Node *node, Error *error);
bool shape_expand_dims(Node *node, Error *error); // x, axis
bool shape_condition(Node *node, Error *error);   // condition, x: lines a vector up with x's first axis
bool shape_of(Node *node, Error *error);          // x
bool shape_rank(Node *node, Error *error);        // x
bool shape_broadcast_args(Node *node, Error *error);
bool shape_rows_as_matrix(Node *node, Error *error);
bool shape_bitcast(Node *node, Error *error);

// slice.c
bool shape_slice(Node *node, Error *error);         // x, begin, size
bool shape_dynamic_slice(Node *node, Error *error); // x, begin, size
bool shape_strided_slice(Node *node, Error *error); // x, begin, end, strides
bool shape_split(Node *node, Error *error);         // x, [sizes], [axis]
bool shape_unpack(Node *node, Error *error);
bool shape_crop(Node *node, Error *error); // x, crops of the axes after the first

// rearrange.c
bool shape_transpose(Node *node, Error *error); // x, permutation
bool shape_reverse(Node *node, Error *error);   // x, axes
bool shape_reverse_time(Node *node, Error *error);
bool shape_tile(Node *node, Error *error);         // x, multiples
bool shape_broadcast_to(Node *node, Error *error); // x, shape
bool shape_fill_like(Node *node, Error *error);    // value, x
bool shape_depth_to_space(Node *node, Error *error);
bool shape_space_to_depth(Node *node, Error *error);
bool shape_space_to_batch(Node *node, Error *error); // x, block
bool shape_batch_to_space(Node *node, Error *error); // x, block

// join.c
bool shape_concat(Node *node, Error *error);
bool shape_pack(Node *node, Error *error);
bool shape_pad(Node *node, Error *error);       // x, [value], paddings
bool shape_pad_space(Node *node, Error *error); // the same, with paddings of the axes after the first

// index.c
bool shape_gather(Node *node, Error *error);
bool shape_gather_nd(Node *node, Error *error);
bool shape_scatter_nd(Node *node, Error *error); // indices, updates, shape
bool shape_update_slice(Node *node, Error *error);
bool shape_one_hot(Node *node, Error *error); // indices, on, off, depth
bool shape_top_k(Node *node, Error *error);   // x, k
bool shape_range(Node *node, Error *error);   // start, limit, delta
bool shape_detect(Node *node, Error *error);
bool shape_sparse_to_dense(Node *node, Error *error); // indices, values, default, shape
bool shape_reverse_runs(Node *node, Error *error);
bool shape_set_diagonal(Node *node, Error *error);

// select.c
bool shape_where(Node *node, Error *error);
bool shape_unique(Node *node, Error *error);
bool shape_sorted_segments(Node *node, Error *error);
bool shape_segments(Node *node, Error *error); // x, ids, number of segments
bool shape_suppress(Node *node, Error *error); // ..., the most boxes to keep

// stablehlo.c
bool shape_gather_blocks(Node *node, Error *error);
bool shape_scatter_blocks(Node *node, Error *error);
bool shape_spread(Node *node, Error *error); // also for an OP_PAD
bool shape_dilate(Node *node, Error *error); // x, value, dilations
bool shape_reduce_window(Node *node, Error *error);

// maths.c
bool shape_elementwise(Node *node, Error *error);
bool shape_rows(Node *node, Error *error);   // anything over the last axis
bool shape_reduce(Node *node, Error *error); // x, axes
bool shape_arg(Node *node, Error *error);    // x, axis
bool shape_cumsum(Node *node, Error *error);
bool shape_fully_connected(Node *node, Error *error);
bool shape_matmul(Node *node, Error *error);
bool shape_fft(Node *node, Error *error); // x, size
bool shape_random_bits(Node *node, Error *error);

// window.c
bool shape_conv(Node *node, Error *error);
bool shape_conv_3d(Node *node, Error *error);
bool shape_depthwise(Node *node, Error *error);
bool shape_transpose_conv(Node *node, Error *error); // x, weights, [bias], [output shape]
bool shape_pool(Node *node, Error *error);
bool shape_pool_3d(Node *node, Error *error);
bool shape_arg_pool(Node *node, Error *error);
bool shape_unpool(Node *node, Error *error);
bool shape_col2im(Node *node, Error *error); // blocks, [bias], output shape, weights
bool shape_resize(Node *node, Error *error); // x, size

// recurrent.c
bool shape_assign(Node *node, Error *error);
bool shape_lstm_step(Node *node, Error *error);
bool shape_lstm_sequence(Node *node, Error *error);
bool shape_rnn_step(Node *node, Error *error);
bool shape_rnn_sequence(Node *node, Error *error);
bool shape_svdf(Node *node, Error *error);
