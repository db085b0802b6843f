#include "tflite/operators.h"

#include "base/maths.h"
#include "tflite/import.h"
#include "tflite/lower.h"

#include <string.h>

enum {
    FLOAT = PLAIN(TYPE_F32),
    HALF = PLAIN(TYPE_F16),
    BOOL = PLAIN(TYPE_BOOL),
    INT32 = PLAIN(TYPE_I32),
    INTS = INT32 | PLAIN(TYPE_I64),
    SHORT_INTS = PLAIN(TYPE_I8) | PLAIN(TYPE_I16),
    NIBBLES = PLAIN(TYPE_I4) | QUANTISED(TYPE_I4),
    Q_BYTES = QUANTISED(TYPE_I8) | QUANTISED(TYPE_U8),
    Q_SIGNED = QUANTISED(TYPE_I8) | QUANTISED(TYPE_I16),
    REALS = FLOAT | Q_BYTES | Q_SIGNED,
    LEVELS = REALS | SHORT_INTS | PLAIN(TYPE_U8),
    NUMBERS = LEVELS | INTS,
    ANY = NUMBERS | BOOL | HALF,
    STORED = Q_BYTES | Q_SIGNED | QUANTISED(TYPE_I4) | HALF,
};

// clang-format off
#define OPTION(kind, name, host_offset, field) \
    {OPTION_##kind, host_offset, field, .setting = offsetof(Settings, name)}
#define DILATION(axis, host_offset, field) \
    {OPTION_WORD, host_offset, field, .fallback = 1, .setting = offsetof(Settings, dilation[axis])}
#define OPTIONS(name, ...) static const Option name[] = {__VA_ARGS__, {0}}
#define WINDOW \
    OPTION(ENUM_UP, padding, 0, 0), OPTION(WORD, stride[AXIS_X], 4, 1), OPTION(WORD, stride[AXIS_Y], 8, 2)

OPTIONS(ACTIVATION, OPTION(ENUM, activation, 0, 0));
OPTIONS(ALPHA, OPTION(WORD, alpha, 0, 0));
OPTIONS(AXIS, OPTION(WORD, axis, 0, 0));
OPTIONS(BILINEAR, OPTION(FLAG, align_corners, 0, 2), OPTION(FLAG, half_pixel_centres, 1, 3));
OPTIONS(BLOCK, OPTION(WORD, block, 0, 0));
OPTIONS(CONCAT, OPTION(WORD, axis, 0, 0), OPTION(ENUM, activation, 4, 1));
OPTIONS(CONV, WINDOW, OPTION(ENUM, activation, 12, 3), DILATION(AXIS_X, 16, 4),
        DILATION(AXIS_Y, 20, 5));
OPTIONS(CONV_3D, OPTION(ENUM_UP, padding, 0, 0), OPTION(WORD, stride[AXIS_X], 4, 2),
        OPTION(WORD, stride[AXIS_Y], 8, 3), OPTION(WORD, stride[AXIS_Z], 12, 1),
        DILATION(AXIS_X, 16, 6), DILATION(AXIS_Y, 20, 7),
        DILATION(AXIS_Z, 24, 5), OPTION(ENUM, activation, 28, 4));
OPTIONS(CUMSUM, OPTION(FLAG, exclusive, 0, 0), OPTION(FLAG, reverse, 1, 1));
OPTIONS(DENSE, OPTION(ENUM, activation, 0, 0), OPTION(ENUM, variant, 4, 1), OPTION(FLAG, keep_dims, 8, 2),
        OPTION(FLAG, asymmetric_inputs, 9, 3));
OPTIONS(DEPTHWISE, WINDOW, OPTION(ENUM, activation, 16, 4), DILATION(AXIS_X, 20, 5),
        DILATION(AXIS_Y, 24, 6));
OPTIONS(GATHER, OPTION(WORD, axis, 0, 0), OPTION(WORD, batch_rank, 4, 1));
OPTIONS(GELU, OPTION(FLAG, variant, 0, 0));
OPTIONS(LIST, OPTION(LIST, list, 0, 0));
OPTIONS(LOCAL_NORM, OPTION(WORD, local_norm.radius, 0, 0), OPTION(WORD, local_norm.bias, 4, 1),
        OPTION(WORD, local_norm.alpha, 8, 2), OPTION(WORD, local_norm.beta, 12, 3));
OPTIONS(LSTM, OPTION(ENUM, activation, 0, 0), OPTION(WORD, cell_clip, 4, 1),
        OPTION(WORD, projection_clip, 8, 2), OPTION(ENUM, variant, 12, 3),
        OPTION(FLAG, asymmetric_inputs, 16, 4));
OPTIONS(MATMUL, OPTION(FLAG, transpose_a, 0, 0), OPTION(FLAG, transpose_b, 1, 1),
        OPTION(FLAG, asymmetric_inputs, 2, 2));
OPTIONS(MIRROR, OPTION(ENUM_UP, variant, 0, 0));
OPTIONS(NEAREST, OPTION(FLAG, align_corners, 0, 0), OPTION(FLAG, half_pixel_centres, 1, 1));
OPTIONS(PACK, OPTION(WORD, axis, 4, 1));
OPTIONS(POOL, WINDOW, OPTION(WORD, size[AXIS_X], 12, 3), OPTION(WORD, size[AXIS_Y], 16, 4),
        OPTION(ENUM, activation, 20, 5));
OPTIONS(REDUCE, OPTION(FLAG, keep_dims, 0, 0));
OPTIONS(SEQUENCE, OPTION(ENUM, activation, 0, 0), OPTION(WORD, cell_clip, 4, 1),
        OPTION(WORD, projection_clip, 8, 2), OPTION(FLAG, time_major, 12, 3),
        OPTION(FLAG, asymmetric_inputs, 13, 4));
OPTIONS(STRIDED, OPTION(WORD, begin_mask, 0, 0), OPTION(WORD, end_mask, 4, 1),
        OPTION(WORD, ellipsis_mask, 8, 2), OPTION(WORD, new_axis_mask, 12, 3),
        OPTION(WORD, shrink_mask, 16, 4),
        {OPTION_FLAG, 20, 5, .since = 8, .setting = offsetof(Settings, end_is_offset)});
OPTIONS(TRANSPOSED, WINDOW, OPTION(ENUM, activation, 12, 3));

#define MAP(function) OP_ELEMENTWISE, function, shape_elementwise

const Operator OPERATORS[] = {
    {"ABS", 5, "x>x", REALS | INT32 | SHORT_INTS, MAP(FN_ABS), NULL, NULL},
    {"ADD", 6, "xx>x", REALS | INTS | PLAIN(TYPE_I16) | HALF, MAP(FN_ADD), ACTIVATION, NULL},
    {"ADD_N", 1, "xx*>x", FLOAT | INT32, MAP(FN_ADD), NULL, lower_add_n},
    {"ARG_MAX", 3, "xs>i", NUMBERS | BOOL, OP_ARG, REDUCE_MAX, shape_arg, NULL, NULL},
    {"ARG_MIN", 3, "xs>i", NUMBERS | BOOL, OP_ARG, REDUCE_MIN, shape_arg, NULL, NULL},
    {"AVERAGE_POOL_2D", 3, "x>x", LEVELS, OP_POOL, REDUCE_MEAN, shape_pool, POOL, lower_on_levels},
    {"BATCH_MATMUL", 5, "xw>a", FLOAT | Q_SIGNED, OP_MATMUL, 0, shape_matmul, MATMUL, lower_matmul},
    {"BATCH_TO_SPACE_ND", 4, "xss>x", ANY, OP_COPY, 0, shape_batch_to_space, NULL, lower_batch_to_space},
    {"BROADCAST_ARGS", 1, "xx>x", INTS, OP_BROADCAST_ARGS, 0, shape_broadcast_args, NULL, NULL},
    {"BROADCAST_TO", 5, "xs>x", ANY, OP_COPY, 0, shape_broadcast_to, NULL, NULL},
    {"CAST", 10, "y>y", ANY | NIBBLES, MAP(FN_CAST), NULL, NULL},
    {"CEIL", 1, "x>x", FLOAT, MAP(FN_CEIL), NULL, NULL},
    {"CONCATENATION", 7, "x*>x", ANY, OP_CONCAT, 0, shape_concat, CONCAT, lower_concat},
    {"CONV_2D", 8, "xwb>x", REALS, OP_CONV, 0, shape_conv, CONV, lower_conv},
    {"CONV_3D", 1, "xxb>x", FLOAT, OP_CONV_3D, 0, shape_conv_3d, CONV_3D, lower_conv},
    {"COS", 2, "x>x", FLOAT | HALF, MAP(FN_COS), NULL, NULL},
    {"CUMSUM", 1, "xi>x", FLOAT | INTS, OP_CUMSUM, 0, shape_cumsum, CUMSUM, lower_cumsum},
    {"DENSIFY", 1, "x>x", ANY, OP_VIEW, 0, shape_same, NULL, lower_densify},
    {"DEPTHWISE_CONV_2D", 7, "xwb>x", REALS, OP_DEPTHWISE, 0, shape_depthwise, DEPTHWISE, lower_conv},
    {"DEPTH_TO_SPACE", 2, "x>x", ANY, OP_COPY, 0, shape_depth_to_space, BLOCK, NULL},
    {"DEQUANTIZE", 10, "x>f", STORED, MAP(FN_CONVERT), NULL, lower_dequantize},
    {"DIV", 2, "xx>x", REALS | INT32, MAP(FN_DIV), ACTIVATION, lower_div},
    {"DYNAMIC_UPDATE_SLICE", 6, "xxi>x", ANY, OP_UPDATE_SLICE, 0, shape_update_slice, NULL, NULL},
    {"ELU", 1, "x>x", FLOAT | QUANTISED(TYPE_I8), MAP(FN_ELU), NULL, NULL},
    {"EMBEDDING_LOOKUP", 6, "iy>y", ANY | NIBBLES, OP_GATHER, 0, shape_gather, NULL, lower_embedding},
    {"EQUAL", 5, "xx>c", ANY, MAP(FN_EQUAL), NULL, NULL},
    {"EXP", 2, "x>x", FLOAT | Q_SIGNED, MAP(FN_EXP), NULL, NULL},
    {"EXPAND_DIMS", 1, "xs>x", ANY, OP_VIEW, 0, shape_expand_dims, NULL, NULL},
    {"FILL", 5, "sx>x", ANY, OP_COPY, 0, shape_broadcast_to, NULL, NULL},
    {"FLOOR", 1, "x>x", FLOAT | HALF, MAP(FN_FLOOR), NULL, NULL},
    {"FLOOR_DIV", 3, "xx>x", FLOAT | INT32 | SHORT_INTS | Q_SIGNED, MAP(FN_FLOOR_DIV), NULL,
     lower_on_integers},
    {"FLOOR_MOD", 2, "xx>x", FLOAT | INTS | SHORT_INTS | Q_SIGNED, MAP(FN_FLOOR_MOD), NULL,
     lower_on_integers},
    {"FULLY_CONNECTED", 17, "xwb>y*", REALS, OP_FULLY_CONNECTED, 0, shape_fully_connected, DENSE,
     lower_dense},
    {"GATHER", 8, "yi>y", ANY | NIBBLES, OP_GATHER, 0, shape_gather, GATHER, lower_gather},
    {"GATHER_ND", 6, "xi>x", ANY, OP_GATHER_ND, 0, shape_gather_nd, NULL, NULL},
    {"GELU", 3, "x>x", REALS | HALF, MAP(FN_GELU), GELU, lower_gelu},
    {"GREATER", 3, "xx>c", NUMBERS | HALF, MAP(FN_GREATER), NULL, NULL},
    {"GREATER_EQUAL", 3, "xx>c", NUMBERS | HALF, MAP(FN_GREATER_EQUAL), NULL, NULL},
    {"HARD_SWISH", 1, "x>x", FLOAT | Q_BYTES, MAP(FN_HARD_SWISH), NULL, NULL},
    {"L2_NORMALIZATION", 2, "x>x", FLOAT | Q_BYTES, OP_NORMALISE, 0, shape_rows, ACTIVATION, lower_l2_norm},
    {"L2_POOL_2D", 1, "x>x", FLOAT, OP_POOL, REDUCE_ROOT_MEAN_SQUARE, shape_pool, POOL, NULL},
    {"LEAKY_RELU", 2, "x>x", REALS, MAP(FN_LEAKY_RELU), ALPHA, NULL},
    {"LESS", 3, "xx>c", NUMBERS | HALF, MAP(FN_LESS), NULL, NULL},
    {"LESS_EQUAL", 2, "xx>c", NUMBERS | HALF, MAP(FN_LESS_EQUAL), NULL, NULL},
    {"LOCAL_RESPONSE_NORMALIZATION", 1, "x>x", FLOAT, OP_LOCAL_NORM, 0, shape_rows, LOCAL_NORM,
     lower_local_norm},
    {"LOG", 2, "x>x", FLOAT | Q_SIGNED, MAP(FN_LOG), NULL, NULL},
    {"LOGICAL_AND", 1, "xx>x", BOOL, MAP(FN_AND), NULL, NULL},
    {"LOGICAL_NOT", 1, "x>x", BOOL, MAP(FN_NOT), NULL, NULL},
    {"LOGICAL_OR", 1, "xx>x", BOOL, MAP(FN_OR), NULL, NULL},
    {"LOGISTIC", 3, "x>x", REALS | HALF, MAP(FN_SIGMOID), NULL, NULL},
    {"LOG_SOFTMAX", 2, "x>x", FLOAT | Q_BYTES, OP_LOG_SOFTMAX, 0, shape_same, NULL, NULL},
    {"LSTM", 4, "xa*>a*", FLOAT | Q_BYTES, OP_LSTM, 0, shape_lstm_step, LSTM, lower_lstm},
    {"MAXIMUM", 4, "xx>x", NUMBERS | HALF, MAP(FN_MAX), NULL, NULL},
    {"MAX_POOL_2D", 3, "x>x", LEVELS, OP_POOL, REDUCE_MAX, shape_pool, POOL, lower_on_levels},
    {"MEAN", 3, "xs>x", REALS | INTS, OP_REDUCE, REDUCE_MEAN, shape_reduce, REDUCE, NULL},
    {"MINIMUM", 4, "xx>x", NUMBERS | HALF, MAP(FN_MIN), NULL, NULL},
    {"MIRROR_PAD", 3, "xsv>x", ANY, OP_PAD, 0, shape_pad, MIRROR, lower_mirror_pad},
    {"MUL", 8, "xx>y", REALS | INTS | PLAIN(TYPE_I16) | HALF, MAP(FN_MUL), ACTIVATION, lower_mul},
    {"NEG", 1, "x>x", FLOAT | INTS | SHORT_INTS | Q_SIGNED | HALF, MAP(FN_NEG), NULL, lower_on_integers},
    {"NOT_EQUAL", 4, "xx>c", ANY, MAP(FN_NOT_EQUAL), NULL, NULL},
    {"ONE_HOT", 1, "jsxx>x", ANY, OP_ONE_HOT, 0, shape_one_hot, AXIS, NULL},
    {"PACK", 5, "x*>x", ANY, OP_CONCAT, 0, shape_pack, PACK, NULL},
    {"PAD", 6, "xpv>x", ANY, OP_PAD, 0, shape_pad, NULL, NULL},
    {"PADV2", 6, "xpv>x", ANY, OP_PAD, 0, shape_pad, NULL, NULL},
    {"POW", 1, "xx>x", FLOAT | INT32, MAP(FN_POW), NULL, NULL},
    {"PRELU", 1, "xy>x", REALS, MAP(FN_PRELU), NULL, lower_prelu},
    {"QUANTIZE", 6, "y>y", REALS | INT32 | HALF, MAP(FN_CONVERT), NULL, lower_quantize},
    {"RANGE", 2, "rrr>x", FLOAT | INTS, OP_RANGE, 0, shape_range, NULL, NULL},
    {"RANK", 1, "m>i", ANY, OP_SHAPE, 0, shape_rank, NULL, NULL},
    {"REDUCE_ALL", 1, "xs>x", BOOL, OP_REDUCE, REDUCE_MIN, shape_reduce, REDUCE, NULL},
    {"REDUCE_ANY", 1, "xs>x", BOOL, OP_REDUCE, REDUCE_MAX, shape_reduce, REDUCE, NULL},
    {"REDUCE_MAX", 3, "xs>x", NUMBERS | BOOL, OP_REDUCE, REDUCE_MAX, shape_reduce, REDUCE, NULL},
    {"REDUCE_MIN", 3, "xs>x", NUMBERS | BOOL, OP_REDUCE, REDUCE_MIN, shape_reduce, REDUCE, NULL},
    {"REDUCE_PROD", 2, "xs>x", FLOAT | Q_SIGNED | INTS | SHORT_INTS | PLAIN(TYPE_U8), OP_REDUCE,
     REDUCE_PRODUCT, shape_reduce, REDUCE, NULL},
    {"RELU", 3, "x>x", REALS, MAP(FN_CLAMP), NULL, lower_relu},
    {"RELU6", 3, "x>x", REALS, MAP(FN_CLAMP), NULL, lower_relu6},
    {"RELU_0_TO_1", 1, "x>x", FLOAT | Q_BYTES, MAP(FN_CLAMP), NULL, lower_relu_0_to_1},
    {"RELU_N1_TO_1", 1, "x>x", FLOAT | Q_BYTES, MAP(FN_CLAMP), NULL, lower_relu_n1_to_1},
    {"RESHAPE", 1, "xo>x", ANY, OP_VIEW, 0, shape_reshape, LIST, lower_reshape},
    {"RESIZE_BILINEAR", 4, "xs>x", LEVELS, OP_RESIZE, 0, shape_resize, BILINEAR, lower_bilinear},
    {"RESIZE_NEAREST_NEIGHBOR", 4, "xs>x", ANY, OP_RESIZE, 0, shape_resize, NEAREST, NULL},
    {"REVERSE_V2", 4, "xs>x", ANY, OP_COPY, 0, shape_reverse, NULL, lower_reverse},
    {"ROUND", 1, "x>x", FLOAT | HALF, MAP(FN_ROUND), NULL, NULL},
    {"RSQRT", 3, "x>x", FLOAT | Q_SIGNED, MAP(FN_RSQRT), NULL, NULL},
    {"SCATTER_ND", 1, "jxs>x", NUMBERS | BOOL, OP_SCATTER_ND, 0, shape_scatter_nd, NULL, NULL},
    {"SELECT", 4, "cxx>x", ANY, MAP(FN_SELECT), NULL, lower_select},
    {"SELECT_V2", 2, "cxx>x", ANY, MAP(FN_SELECT), NULL, NULL},
    {"SHAPE", 1, "m>i", ANY, OP_SHAPE, 0, shape_of, NULL, NULL},
    {"SIGN", 2, "x>x", FLOAT | INT32, MAP(FN_SIGN), NULL, NULL},
    {"SIN", 2, "x>x", FLOAT | HALF, MAP(FN_SIN), NULL, NULL},
    {"SLICE", 8, "xss>x", ANY, OP_COPY, 0, shape_slice, NULL, lower_slice},
    {"SOFTMAX", 4, "y>y", REALS | HALF, OP_SOFTMAX, 0, shape_rows, ALPHA, lower_softmax},
    {"SPACE_TO_BATCH_ND", 4, "xss>x", ANY, OP_COPY, 0, shape_space_to_batch, NULL, lower_space_to_batch},
    {"SPACE_TO_DEPTH", 2, "x>x", ANY, OP_COPY, 0, shape_space_to_depth, BLOCK, NULL},
    {"SPLIT", 5, "sx>x*", ANY, OP_COPY, 0, shape_split, NULL, lower_parts},
    {"SPLIT_V", 3, "xss>x*", ANY, OP_COPY, 0, shape_split, NULL, lower_parts},
    {"SQRT", 2, "x>x", FLOAT | Q_SIGNED, MAP(FN_SQRT), NULL, NULL},
    {"SQUARE", 1, "x>x", FLOAT, MAP(FN_SQUARE), NULL, NULL},
    {"SQUARED_DIFFERENCE", 2, "xx>x", FLOAT | INT32 | QUANTISED(TYPE_I8), MAP(FN_SQUARED_DIFFERENCE), NULL,
     NULL},
    {"SQUEEZE", 2, "x>x", ANY, OP_VIEW, 0, shape_squeeze, LIST, NULL},
    {"STRIDED_SLICE", 8, "xsss>x", ANY, OP_COPY, 0, shape_strided_slice, STRIDED, NULL},
    {"SUB", 5, "xx>x", REALS | INTS, MAP(FN_SUB), ACTIVATION, NULL},
    {"SUM", 2, "xs>x", REALS | INTS, OP_REDUCE, REDUCE_SUM, shape_reduce, REDUCE, NULL},
    {"TANH", 3, "x>x", REALS | HALF, MAP(FN_TANH), NULL, NULL},
    {"TILE", 3, "xs>x", ANY, OP_COPY, 0, shape_tile, NULL, NULL},
    {"TOPK_V2", 3, "xs>xi", NUMBERS, OP_TOP_K, 0, shape_top_k, NULL, NULL},
    {"TRANSPOSE", 9, "xs>x", ANY, OP_COPY, 0, shape_transpose, NULL, NULL},
    {"TRANSPOSE_CONV", 5, "swxb>x", REALS, OP_TRANSPOSE_CONV, 0, shape_transpose_conv, TRANSPOSED,
     lower_conv},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", 4, "xa*>x", FLOAT | QUANTISED(TYPE_I8), OP_LSTM, 0, shape_lstm_sequence,
     SEQUENCE, lower_lstm},
    {"UNPACK", 6, "x>x*", ANY, OP_COPY, 0, shape_unpack, PACK, lower_parts},
    {"ZEROS_LIKE", 1, "m>y", ANY, OP_COPY, 0, shape_fill_like, NULL, lower_zeros_like},

    {"AveragePool3D", 0, "x>x", FLOAT | Q_SIGNED, OP_POOL, REDUCE_MEAN, shape_pool_3d, NULL, lower_pool_3d},
    {"Convolution2DTransposeBias", 0, "xxv>x", FLOAT, OP_TRANSPOSE_CONV, 0, shape_transpose_conv, NULL,
     lower_mediapipe_transpose_conv},
    {"MaxPool3D", 0, "x>x", FLOAT | Q_SIGNED, OP_POOL, REDUCE_MAX, shape_pool_3d, NULL, lower_pool_3d},
    {"TFLite_Detection_PostProcess", 0, "yyy>ffff", FLOAT | Q_BYTES, OP_DETECT, 0, shape_detect, NULL,
     lower_detection},
};
// clang-format on

const int OPERATOR_COUNT = COUNT_OF(OPERATORS);

const Operator *find_operator(const NodeView *node) {
    const char *name = operator_name(node);
    const bool custom = node->builtin_code == BUILTIN_CUSTOM;
    for (const Operator *row = OPERATORS; row < OPERATORS + OPERATOR_COUNT; row++)
        if (custom == (row->version == 0) && !strcmp(row->name, name)) return row;
    return NULL;
}

bool only_moves(const Operator *row) {
    if (row->op == OP_ELEMENTWISE) return row->kind == FN_SELECT;
    return (row->forms & ANY) == ANY;
}
