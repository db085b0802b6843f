#include "tflite/parameters.h"

#include "tflite/layouts.h"

#include <string.h>

typedef enum {
    END,
    WORD,        // an int32 or a float
    FLAG,        // a bool
    ENUM,        // a byte in the file and an int in the host
    ENUM_FROM_1, // the same, where the host counts from 1 and the file from 0
    LIST,        // of int32, read into a Shape
    LONG,        // an int64, which must fit 32 bits
    LONG_LIST,   // of those, with a count in the host
    LONG_ARRAY,  // the same without a count
    FIRSTS,      // of an array of pairs
    SECONDS,
} ParameterKind;

// Where one parameter is found, and which setting it becomes.
typedef struct {
    uint8_t kind;
    uint8_t field;    // in the file's table
    uint8_t fallback; // for a file that leaves it out
    uint8_t since;    // older versions of the operator lack it, and so may the host's struct
    uint16_t host_offset, setting_offset;
} Parameter;

// clang-format off
#define READ(how, Layout, member, setting) \
    .kind = (how), .field = offsetof(File##Layout, member), .host_offset = offsetof(Host##Layout, member), \
    .setting_offset = offsetof(Settings, setting)
#define WINDOW(Layout) \
    {READ(ENUM_FROM_1, Layout, padding, padding)}, {READ(ENUM, Layout, activation, activation)}, \
    {READ(WORD, Layout, stride_w, stride[AXIS_X])}, {READ(WORD, Layout, stride_h, stride[AXIS_Y])}
#define DILATION(Layout) \
    {READ(WORD, Layout, dilation_w, dilation[AXIS_X]), .fallback = 1}, \
    {READ(WORD, Layout, dilation_h, dilation[AXIS_Y]), .fallback = 1}
#define LSTM(Layout) \
    {READ(ENUM, Layout, activation, activation)}, {READ(FLAG, Layout, asymmetric, asymmetric_inputs)}, \
    {READ(WORD, Layout, cell_clip, cell_clip)}, {READ(WORD, Layout, projection_clip, projection_clip)}
#define ALL(...) ((const Parameter[]){__VA_ARGS__, {.kind = END}})

static const Parameter *const PARAMETERS[TABLE_LIMIT] = {
    [TABLE_ADD] = ALL({READ(ENUM, Activation, activation, activation)}),
    [TABLE_BATCH_MATMUL] = ALL({READ(FLAG, MatMul, transpose_a, transpose_a)},
                               {READ(FLAG, MatMul, transpose_b, transpose_b)}),
    [TABLE_BIDIRECTIONAL_LSTM] = ALL(LSTM(BidirectionalLstm),
                                     {READ(FLAG, BidirectionalLstm, merge_outputs, merge_outputs)},
                                     {READ(FLAG, BidirectionalLstm, time_major, time_major), .fallback = 1}),
    [TABLE_BIDIRECTIONAL_RNN] = ALL({READ(FLAG, SequenceRnn, time_major, time_major)},
                                    {READ(ENUM, SequenceRnn, activation, activation)},
                                    {READ(FLAG, SequenceRnn, merge_outputs, merge_outputs)}),
    [TABLE_CONCATENATION] = ALL({READ(WORD, Concat, axis, axis)}, {READ(ENUM, Concat, activation, activation)}),
    [TABLE_CONV_2D] = ALL(WINDOW(Conv), DILATION(Conv)),
    [TABLE_CONV_3D] = ALL(WINDOW(Conv3D), DILATION(Conv3D), {READ(WORD, Conv3D, stride_d, stride[AXIS_Z])},
                          {READ(WORD, Conv3D, dilation_d, dilation[AXIS_Z]), .fallback = 1}),
    [TABLE_CUMSUM] = ALL({READ(FLAG, Cumsum, exclusive, exclusive)}, {READ(FLAG, Cumsum, reverse, reverse)}),
    [TABLE_DEPTHWISE_CONV_2D] = ALL(WINDOW(Depthwise), DILATION(Depthwise)),
    [TABLE_DEPTH_TO_SPACE] = ALL({READ(WORD, Word, value, block_size)}),
    [TABLE_DIV] = ALL({READ(ENUM, Activation, activation, activation)}),
    [TABLE_FAKE_QUANT] = ALL({READ(WORD, FakeQuant, min, range_low)}, {READ(WORD, FakeQuant, max, range_high)},
                             {READ(WORD, FakeQuant, bits, bits)},
                             {READ(FLAG, FakeQuant, narrow_range, narrow_range)}),
    [TABLE_FULLY_CONNECTED] = ALL({READ(ENUM, Dense, activation, activation)},
                                  {READ(ENUM, Dense, weights_format, weights_format)},
                                  {READ(FLAG, Dense, keep_dims, keep_dims)}),
    [TABLE_GATHER] = ALL({READ(WORD, Gather, axis, axis)}, {READ(WORD, Gather, batch_dims, batch_rank)}),
    [TABLE_GELU] = ALL({READ(FLAG, Flag, value, approximate)}),
    [TABLE_L2_NORM] = ALL({READ(ENUM, Activation, activation, activation)}),
    [TABLE_LEAKY_RELU] = ALL({READ(WORD, Word, value, alpha)}),
    [TABLE_LOCAL_NORM] = ALL({READ(WORD, LocalNorm, radius, local_norm.radius)},
                             {READ(WORD, LocalNorm, bias, local_norm.bias)},
                             {READ(WORD, LocalNorm, alpha, local_norm.alpha)},
                             {READ(WORD, LocalNorm, beta, local_norm.beta)}),
    [TABLE_LSTM] = ALL(LSTM(Lstm), {READ(ENUM, Lstm, kernel, is_basic_lstm)}),
    [TABLE_MIRROR_PAD] = ALL({READ(ENUM_FROM_1, Choice, value, mirror_mode)}),
    [TABLE_MUL] = ALL({READ(ENUM, Activation, activation, activation)}),
    [TABLE_ONE_HOT] = ALL({READ(WORD, Word, value, axis)}),
    [TABLE_PACK] = ALL({READ(WORD, Pack, axis, axis)}),
    [TABLE_POOL_2D] = ALL(WINDOW(Pool), {READ(WORD, Pool, size_w, size[AXIS_X])},
                          {READ(WORD, Pool, size_h, size[AXIS_Y])}),
    [TABLE_REDUCER] = ALL({READ(FLAG, Flag, value, keep_dims)}),
    [TABLE_REDUCE_WINDOW] = ALL({READ(WORD, Word, value, reducer)}),
    [TABLE_RESHAPE] = ALL({READ(LIST, Dims, values, list)}),
    [TABLE_RESIZE_BILINEAR] = ALL({READ(FLAG, Bilinear, align_corners, align_corners)},
                                  {READ(FLAG, Bilinear, half_pixel, half_pixel_centres)}),
    [TABLE_RESIZE_NEAREST] = ALL({READ(FLAG, Nearest, align_corners, align_corners)},
                                 {READ(FLAG, Nearest, half_pixel, half_pixel_centres)}),
    [TABLE_REVERSE_SEQUENCE] = ALL({READ(WORD, ReverseSequence, seq_dim, axis)},
                                   {READ(WORD, ReverseSequence, batch_dim, batch_axis)}),
    [TABLE_RNN] = ALL({READ(ENUM, Activation, activation, activation)}),
    [TABLE_SEQUENCE_LSTM] = ALL(LSTM(SequenceLstm), {READ(FLAG, SequenceLstm, time_major, time_major)}),
    [TABLE_SEQUENCE_RNN] = ALL({READ(FLAG, SequenceRnn, time_major, time_major)},
                               {READ(ENUM, SequenceRnn, activation, activation)}),
    [TABLE_SOFTMAX] = ALL({READ(WORD, Word, value, alpha)}),
    [TABLE_SPACE_TO_DEPTH] = ALL({READ(WORD, Word, value, block_size)}),
    [TABLE_SQUEEZE] = ALL({READ(LIST, Dims, values, list)}),
    [TABLE_STABLEHLO_GATHER] = ALL({READ(LONG_LIST, GatherBlocks, offset_dims, block_axes)},
                                   {READ(LONG_LIST, GatherBlocks, collapsed_dims, collapsed_axes)},
                                   {READ(LONG_LIST, GatherBlocks, index_map, indexed_axes)},
                                   {READ(LONG, GatherBlocks, vector_dim, axis)},
                                   {READ(LONG_LIST, GatherBlocks, slice_sizes, list)}),
    [TABLE_STABLEHLO_PAD] = ALL({READ(LONG_ARRAY, Pad, low, low)}, {READ(LONG_ARRAY, Pad, high, high)},
                                {READ(LONG_ARRAY, Pad, interior, gaps)}),
    [TABLE_STABLEHLO_REDUCE_WINDOW] = ALL({READ(LONG_ARRAY, ReduceWindow, size, list)},
                                          {READ(LONG_ARRAY, ReduceWindow, strides, box_stride)},
                                          {READ(LONG_ARRAY, ReduceWindow, base_dilations, gaps)},
                                          {READ(LONG_ARRAY, ReduceWindow, dilations, box_dilation)},
                                          {READ(FIRSTS, ReduceWindow, padding, low)},
                                          {READ(SECONDS, ReduceWindow, padding, high)},
                                          {READ(WORD, ReduceWindow, body, body)}),
    [TABLE_STABLEHLO_RNG] = ALL({READ(ENUM_FROM_1, Choice, value, algorithm)}),
    [TABLE_STABLEHLO_SCATTER] = ALL({READ(LONG_LIST, Scatter, window_dims, block_axes)},
                                    {READ(LONG_LIST, Scatter, inserted_dims, collapsed_axes)},
                                    {READ(LONG_LIST, Scatter, index_map, indexed_axes)},
                                    {READ(LONG, Scatter, vector_dim, axis)}, {READ(WORD, Scatter, body, body)}),
    [TABLE_STRIDED_SLICE] = ALL({READ(WORD, StridedSlice, begin_mask, begin_mask)},
                                {READ(WORD, StridedSlice, end_mask, end_mask)},
                                {READ(WORD, StridedSlice, ellipsis_mask, ellipsis_mask)},
                                {READ(WORD, StridedSlice, new_axis_mask, new_axis_mask)},
                                {READ(WORD, StridedSlice, shrink_mask, shrink_mask)},
                                {READ(FLAG, StridedSlice, offset, end_is_offset), .since = 8}),
    [TABLE_SUB] = ALL({READ(ENUM, Activation, activation, activation)}),
    [TABLE_SVDF] = ALL({READ(WORD, Svdf, rank, svdf_rank)}, {READ(ENUM, Svdf, activation, activation)}),
    [TABLE_TRANSPOSE_CONV] = ALL(WINDOW(TransposeConv)),
    [TABLE_UNPACK] = ALL({READ(WORD, Pack, axis, axis)}),
};
// clang-format on

static bool read_list(const SubgraphView *view, const NodeView *node, const Parameter *parameter,
                      void *setting, Error *error) {
    Shape *list = setting;
    const void *values;
    if (view->table_field) {
        values = view->table_field(view, node, parameter->field, sizeof(int32_t), &list->rank);
    } else {
        const HostList *host = (const void *)((const char *)node->options + parameter->host_offset);
        values = host->values;
        list->rank = host->count;
    }
    if (list->rank < 0 || list->rank > MAX_RANK)
        return FAIL(error, "its options list %d dimensions, which is more than %d", list->rank, MAX_RANK);
    if (list->rank) memcpy(list->dim, values, (size_t)list->rank * sizeof(int32_t));
    return true;
}

static bool narrow_long(const void *stored, int32_t *setting, Error *error) {
    int64_t value = 0;
    if (stored) memcpy(&value, stored, sizeof value);
    *setting = (int32_t)value;
    return *setting == value || FAIL(error, "its options hold %lld, which is too large", (long long)value);
}

static bool read_longs(const SubgraphView *view, const NodeView *node, const Parameter *parameter,
                       void *setting, Error *error) {
    const int step = parameter->kind >= FIRSTS ? 2 : 1;
    int count = HOST_LIST_LENGTH * step;
    const char *values;
    if (view->table_field) {
        values = view->table_field(view, node, parameter->field, sizeof(int64_t),
                                   parameter->kind == LONG ? NULL : &count);
    } else {
        values = (const char *)node->options + parameter->host_offset;
        if (parameter->kind == LONG_LIST) memcpy(&count, values + sizeof(HostLongs), sizeof count);
    }
    if (parameter->kind == LONG) return narrow_long(values, setting, error);
    Shape *list = setting;
    list->rank = count / step;
    if (list->rank < 0 || list->rank > MAX_RANK)
        return FAIL(error, "its options list %d dimensions, which is more than %d", list->rank, MAX_RANK);
    for (int i = 0; i < list->rank; i++) {
        const int position = i * step + (parameter->kind == SECONDS);
        if (!narrow_long(values + (size_t)position * sizeof(int64_t), &list->dim[i], error)) return false;
    }
    return true;
}

static void read_scalar(const SubgraphView *view, const NodeView *node, const Parameter *parameter,
                        void *setting) {
    const bool in_file = view->table_field;
    const int size = parameter->kind == WORD || (parameter->kind != FLAG && !in_file) ? 4 : 1;
    const uint8_t *stored = in_file ? view->table_field(view, node, parameter->field, size, NULL)
                                    : (const uint8_t *)node->options + parameter->host_offset;
    int32_t value = parameter->fallback;
    if (stored && size == 4) memcpy(&value, stored, sizeof value);
    if (stored && size == 1) value = parameter->kind == FLAG ? *stored != 0 : *stored;
    if (in_file && parameter->kind == ENUM_FROM_1) value++;
    memcpy(setting, &value, sizeof value);
}

// A quant_spec changes how FULLY_CONNECTED quantises its input. A host's struct may end before it, with no
// way to tell, so there the node is judged by what a quant_spec needs: its version, and int2 weights with a
// scale for each channel.
static bool may_have_quant_spec(const SubgraphView *view, const NodeView *node) {
    enum { QUANT_SPEC_VERSION = 15 };
    if (view->table_field) {
        int length = 0;
        view->table_field(view, node, offsetof(FileDense, quant_spec), 1, &length);
        return length > 0;
    }
    TensorView weights = {0};
    return node->version >= QUANT_SPEC_VERSION && node->input_count > 1 && node->inputs[1] >= 0 &&
           view->tensor(view, node->inputs[1], &weights, NULL) && weights.type == TYPE_I2 &&
           !weights.block_size;
}

bool read_parameters(const SubgraphView *view, const NodeView *node, OptionsTable table, Settings *settings,
                     Error *error) {
    *settings = (Settings){.size = {1, 1, 1}, .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
    if (table == NO_TABLE || !node->options) return true;
    if (view->table_field && node->table_type != (int)table)
        return FAIL(error, "its options table is that of another operator");
    if (table == TABLE_FULLY_CONNECTED && may_have_quant_spec(view, node))
        return FAIL(error, "it %s a quant_spec, which is not supported",
                    view->table_field ? "has" : "may have");
    for (const Parameter *parameter = PARAMETERS[table]; parameter->kind != END; parameter++) {
        void *setting = (char *)settings + parameter->setting_offset;
        if (node->version < parameter->since && !view->table_field) continue;
        if (parameter->kind < LIST)
            read_scalar(view, node, parameter, setting);
        else if (!(parameter->kind == LIST ? read_list : read_longs)(view, node, parameter, setting, error))
            return false;
    }
    return true;
}
