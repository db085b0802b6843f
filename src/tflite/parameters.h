// An operator's parameters. A host presents them as a C struct, and a file as an options table.
#pragma once

#include "graph/shape/rules.h"
#include "tflite/view.h"

// The types of options table, by their numbers in the file's two unions.
typedef enum {
    NO_TABLE,
    TABLE_CONV_2D = 1,
    TABLE_DEPTHWISE_CONV_2D = 2,
    TABLE_POOL_2D = 5,
    TABLE_SVDF = 6,
    TABLE_RNN = 7,
    TABLE_FULLY_CONNECTED = 8,
    TABLE_SOFTMAX = 9,
    TABLE_CONCATENATION = 10,
    TABLE_ADD = 11,
    TABLE_L2_NORM = 12,
    TABLE_LOCAL_NORM = 13,
    TABLE_LSTM = 14,
    TABLE_RESIZE_BILINEAR = 15,
    TABLE_RESHAPE = 17,
    TABLE_SPACE_TO_DEPTH = 19,
    TABLE_MUL = 21,
    TABLE_GATHER = 23,
    TABLE_REDUCER = 27,
    TABLE_SUB = 28,
    TABLE_DIV = 29,
    TABLE_SQUEEZE = 30,
    TABLE_SEQUENCE_RNN = 31,
    TABLE_STRIDED_SLICE = 32,
    TABLE_TRANSPOSE_CONV = 49,
    TABLE_FAKE_QUANT = 58,
    TABLE_PACK = 59,
    TABLE_ONE_HOT = 61,
    TABLE_UNPACK = 64,
    TABLE_BIDIRECTIONAL_LSTM = 69,
    TABLE_BIDIRECTIONAL_RNN = 70,
    TABLE_SEQUENCE_LSTM = 71,
    TABLE_RESIZE_NEAREST = 74,
    TABLE_LEAKY_RELU = 75,
    TABLE_MIRROR_PAD = 77,
    TABLE_REVERSE_SEQUENCE = 87,
    TABLE_IF = 92,
    TABLE_WHILE = 93,
    TABLE_DEPTH_TO_SPACE = 94,
    TABLE_BATCH_MATMUL = 101,
    TABLE_CUMSUM = 102,
    TABLE_CALL_ONCE = 103,
    TABLE_CONV_3D = 106,
    TABLE_VAR_HANDLE = 111,
    TABLE_GELU = 116,
    TABLE_STABLEHLO_SCATTER = SECOND_UNION + 7,
    TABLE_STABLEHLO_PAD = SECOND_UNION + 10,
    TABLE_STABLEHLO_REDUCE_WINDOW = SECOND_UNION + 13,
    TABLE_STABLEHLO_GATHER = SECOND_UNION + 16,
    TABLE_STABLEHLO_RNG = SECOND_UNION + 19,
    TABLE_REDUCE_WINDOW = SECOND_UNION + 20,
    TABLE_STABLEHLO_COMPOSITE = SECOND_UNION + 21,
    TABLE_STABLEHLO_CASE = SECOND_UNION + 23,
    TABLE_LIMIT
} OptionsTable;

// Fills the settings from the node's parameters, which must be those of `table`.
bool read_parameters(const SubgraphView *view, const NodeView *node, OptionsTable table, Settings *settings,
                     Error *error);
