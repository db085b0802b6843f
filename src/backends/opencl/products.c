// Convolutions, fully connected layers and matrix products.
#include "backends/opencl/ops.h"
#include "backends/scalar.h"

#include <stdlib.h>

// How a node's weights are read, and the shape that convolve.cl wants them in.
typedef struct {
    int64_t taps, depth, padded_depth; // of one group
    int64_t groups, group_outputs, group_quads;
    int64_t output_stride, tap_stride; // in the model; input channels are adjacent
    int64_t type;                      // as packed
} Filter;

static bool convolve_supports(const Node *node, Error *reason) {
    const Tensor *weights = node->inputs[1], *bias = node_input(node, 2);
    if (!keeps_kind(node, reason)) return false;
    if (!weights->constant || (bias && !bias->constant))
        return FAIL(reason, "no GPU kernel for weights that are not constant");
    const bool real = is_real(node->inputs[0]);
    return ((weights->type == TYPE_F32) == real && (!bias || bias->type == (real ? TYPE_F32 : TYPE_I32))) ||
           FAIL(reason, "no GPU kernel for weights of another kind than the input");
}

// Whether the weights of a float layer are stored in bytes, with one scale for each output channel or for
// all.
static bool is_weight_only(const Tensor *weights, const Filter *filter) {
    const Constant *constant = weights->constant;
    const int channels = constant->stored_quant.channels;
    return is_stored_in_bytes(weights) &&
           (channels <= 1 || (channels == filter->groups * filter->group_outputs &&
                              constant->channel_stride == filter->output_stride));
}

// The levels of a quantised layer, its weights less their zero point, need more than a byte unless that is 0.
static Type packed_type(const Kernel *kernel, const Tensor *weights, const Filter *filter) {
    if (is_weight_only(weights, filter)) return weights->constant->stored_type;
    if (is_real(weights)) return kernel->planner->options->fp16 ? TYPE_F16 : TYPE_F32;
    bool narrow = weights->type == TYPE_I8 || weights->type == TYPE_I4;
    for (int c = 0; c < MAX(weights->quant.channels, 1); c++)
        narrow &= !channel_zero_point(&weights->quant, c);
    return narrow ? TYPE_I8 : TYPE_I16;
}

static bool is_depthwise(const Node *node) {
    return node->op == OP_DEPTHWISE && tensor_columns(node->inputs[0]) == tensor_columns(node->outputs[0]);
}

// A depthwise convolution with a multiplier is a grouped one of depth 1.
static Filter filter_of(const Kernel *kernel, const Node *node) {
    const Tensor *weights = node->inputs[1];
    const int64_t outputs = tensor_columns(node->outputs[0]), channels = tensor_columns(node->inputs[0]);
    Filter filter = {.taps = shape_span(&weights->shape, 1, weights->shape.rank - 1),
                     .depth = node->op == OP_DEPTHWISE ? 1 : tensor_columns(weights)};
    const bool may_group = node->op != OP_FULLY_CONNECTED && !is_depthwise(node) && filter.depth;
    filter.groups = may_group ? MAX(channels / filter.depth, 1) : 1;
    filter.padded_depth = is_depthwise(node) ? 1 : round_up(filter.depth, 4);
    filter.group_outputs = outputs / filter.groups;
    filter.group_quads = divide_up(filter.group_outputs, 4);
    filter.output_stride = node->op == OP_DEPTHWISE ? 1 : filter.taps * filter.depth;
    filter.tap_stride = node->op == OP_DEPTHWISE ? outputs : filter.depth;
    filter.type = packed_type(kernel, weights, &filter);
    return filter;
}

// The place of an output channel once each group is padded to whole fours.
static int64_t lane_of(const Filter *filter, int64_t output) {
    return output / filter->group_outputs * filter->group_quads * 4 + output % filter->group_outputs;
}

static int64_t lane_count(const Filter *filter) {
    return filter->groups * filter->group_quads * 4;
}

// Spreads `count` adjacent weights of one output channel `step` elements apart.
static void pack_run(const Tensor *weights, int64_t output, int64_t first, int count, Type type, void *to,
                     int64_t step) {
    union {
        float reals[64];
        int32_t levels[64];
    } run;
    if (type == TYPE_F32 || type == TYPE_F16)
        constant_read_floats(weights, first, count, run.reals);
    else
        constant_read_integers(weights, first, count, run.levels);
    for (int i = 0; i < count; i++) switch (type) {
        case TYPE_F32: ((float *)to)[i * step] = run.reals[i]; break;
        case TYPE_F16: ((uint16_t *)to)[i * step] = float_to_half(run.reals[i]); break;
        case TYPE_I8:
        case TYPE_U8: ((uint8_t *)to)[i * step] = (uint8_t)run.levels[i]; break;
        default:
            ((int16_t *)to)[i * step] =
                (int16_t)(run.levels[i] - channel_zero_point(&weights->quant, output));
        }
}

static void pack(const Tensor *weights, const Filter *filter, char *packed) {
    const int64_t lanes = lane_count(filter), size = (int64_t)type_size((Type)filter->type);
    for (int64_t tap = 0; tap < filter->taps; tap++)
        for (int64_t k = 0; k < filter->depth; k += 64)
            for (int64_t o = 0; o < filter->groups * filter->group_outputs; o++)
                pack_run(weights, o, o * filter->output_stride + tap * filter->tap_stride + k,
                         (int)MIN(filter->depth - k, 64), (Type)filter->type,
                         packed + ((tap * filter->padded_depth + k) * lanes + lane_of(filter, o)) * size,
                         lanes);
}

// A weight is level * scale + offset. convolve.cl reads those of quad_of[q], and a depthwise one has no `q`.
static void pass_dequantising_read(Kernel *kernel, const Node *node, const Filter *filter) {
    const Quantisation *quant = &node->inputs[1]->constant->stored_quant;
    const size_t bytes = (size_t)lane_count(filter) * sizeof(float);
    float *scales = pass_table(kernel, "scales", "float4", bytes);
    float *offsets = pass_table(kernel, "offsets", "float4", bytes);
    for (int64_t o = 0; scales && offsets && o < tensor_columns(node->outputs[0]); o++) {
        scales[lane_of(filter, o)] = channel_scale(quant, o);
        offsets[lane_of(filter, o)] = -channel_scale(quant, o) * (float)channel_zero_point(quant, o);
    }
    const char *quad = is_depthwise(node) ? "quad_of[0]" : "quad_of[q]";
    DEFINE(kernel, "w4(i) (convert_float4(((global const %s4 *)weights)[i]) * scales[%s] + offsets[%s])",
           stored_type((Type)filter->type), quad, quad);
    name_variant(kernel, "bytes");
}

static void pass_weights(Kernel *kernel, const Node *node, const Filter *filter) {
    const Tensor *weights = node->inputs[1];
    const char *type = stored_type((Type)filter->type);
    if (is_weight_only(weights, filter))
        pass_dequantising_read(kernel, node, filter);
    else
        DEFINE(kernel, "w4(i) get_whole_%s((global const %s *)weights + 4 * (i), 4)", type, type);
    const uint64_t layout = hash_bytes((uint64_t)weights->quant.zero_point, filter, sizeof *filter);
    if (find_weights(kernel, weights, layout)) return;
    const size_t bytes =
        (size_t)(filter->taps * filter->padded_depth * lane_count(filter)) * type_size((Type)filter->type);
    char *packed = calloc(MAX(bytes, 1), 1);
    if (packed) pack(weights, filter, packed);
    add_weights(kernel, weights, layout, packed, bytes);
    free(packed);
}

static void pass_channels(Kernel *kernel, const Node *node, const Filter *filter) {
    const Tensor *bias = node_input(node, 2);
    const bool real = is_real(node->inputs[0]);
    const size_t bytes = (size_t)lane_count(filter) * sizeof(float);
    void *biases = pass_table(kernel, "biases", "Sum", bytes);
    float *multipliers = real ? NULL : pass_table(kernel, "multipliers", "float4", bytes);
    for (int64_t o = 0; !kernel->failed && o < tensor_columns(node->outputs[0]); o++) {
        const int64_t lane = lane_of(filter, o);
        if (bias && real) constant_read_floats(bias, o, 1, (float *)biases + lane);
        if (bias && !real) constant_read_integers(bias, o, 1, (int32_t *)biases + lane);
        if (multipliers) multipliers[lane] = product_multiplier(node, o);
    }
}

static bool is_pointwise(const Node *node) {
    const WindowAxis *y = &node->window.y, *x = &node->window.x;
    return node->op == OP_FULLY_CONNECTED ||
           (node->op == OP_CONV && y->size == 1 && x->size == 1 && y->stride == 1 && x->stride == 1 &&
            tensor_rows(node->inputs[0]) == tensor_rows(node->outputs[0]) && !y->pad && !x->pad);
}

// Returns the number of output pixels in one phase. A pointwise product sees each pixel as an image.
static int64_t pass_geometry(Kernel *kernel, const Node *node) {
    static const char *const ONES[] = {"size_y",     "size_x",     "stride_y",     "stride_x",
                                       "dilation_y", "dilation_x", "height",       "width",
                                       "out_height", "out_width",  "phase_height", "phase_width"};
    const bool transposed = node->op == OP_TRANSPOSE_CONV;
    define_flag(kernel, "POINTWISE", is_pointwise(node));
    define_flag(kernel, "TRANSPOSED", transposed);
    if (!transposed) DEFINE(kernel, "%s", "spread_y 1\n#define spread_x 1");
    if (is_pointwise(node)) {
        for (int i = 0; i < COUNT_OF(ONES); i++) DEFINE(kernel, "%s 1", ONES[i]);
        DEFINE(kernel, "%s", "pad_y 0\n#define pad_x 0");
        return tensor_rows(node->outputs[0]);
    }
    const int32_t *in = node->inputs[0]->shape.dim, *out = node->outputs[0]->shape.dim;
    const WindowAxis *y = &node->window.y, *x = &node->window.x;
    const int64_t height = transposed ? divide_up(out[1], y->stride) : out[1];
    const int64_t width = transposed ? divide_up(out[2], x->stride) : out[2];
    PASS(kernel, "height width out_height out_width phase_height phase_width", in[1], in[2], out[1], out[2],
         height, width);
    PASS(kernel, "size_y size_x pad_y pad_x", y->size, x->size, y->pad, x->pad);
    if (transposed)
        PASS(kernel, "spread_y spread_x stride_y stride_x dilation_y dilation_x", y->stride, x->stride, 1, 1,
             -1, -1);
    else
        PASS(kernel, "stride_y stride_x dilation_y dilation_x", y->stride, x->stride, y->dilation,
             x->dilation);
    return out[0] * height * width;
}

typedef struct {
    int pixels, quads;
    int64_t team;
} Tile;

// A larger tile loads less for each product, but only as long as there are enough to fill the device.
static Tile choose_tile(const Kernel *kernel, const Node *node, const Filter *filter, int64_t pixels) {
    const int64_t items = tensor_rows(node->outputs[0]) * filter->groups * filter->group_quads;
    const bool is_wide = !is_depthwise(node) && (filter->group_quads % 2 == 0 || filter->group_quads > 8);
    if (pixels >= 4 && items >= 8 * enough_items(kernel) && is_wide) return (Tile){4, 2, 1};
    if (pixels >= 4 && items >= 4 * enough_items(kernel)) return (Tile){4, 1, 1};
    return (Tile){1, 1, team_size(kernel, items, filter->padded_depth / 4)};
}

static bool convolve_build(Kernel *kernel, const Node *node) {
    const Filter filter = filter_of(kernel, node);
    Tensor x = *node->inputs[0];
    if (node->op == OP_FULLY_CONNECTED && tensor_columns(&x) != filter.depth) {
        x.shape = (Shape){2, {(int32_t)tensor_rows(node->outputs[0]), (int32_t)filter.depth}};
        x.pitch = filter.depth;
    }
    const int64_t pixels = pass_geometry(kernel, node);
    const int64_t phases =
        node->op == OP_TRANSPOSE_CONV ? (int64_t)node->window.y.stride * node->window.x.stride : 1;
    const Tile tile = choose_tile(kernel, node, &filter, pixels);
    const int64_t tiles = divide_up(pixels, tile.pixels);
    define_flag(kernel, "DEPTHWISE", is_depthwise(node));
    DEFINE(kernel, "PIXELS %d\n#define QUADS %d", tile.pixels, tile.quads);
    name_variant(kernel, name_of("%dx%d", tile.pixels, 4 * tile.quads).text);
    define_flag(kernel, "HALVES", is_real(&x) && kernel->job->queue->device->multiplies_halves);
    PASS(kernel, "pixels tiles depth padded_depth group_outputs group_quads quads", pixels, tiles,
         filter.depth, filter.padded_depth, filter.group_outputs, filter.group_quads,
         filter.groups * filter.group_quads);
    pass_input(kernel, "x", &x, is_depthwise(node) || filter.depth % 4 == 0);
    pass_zero_point(kernel, "x", &x);
    pass_weights(kernel, node, &filter);
    pass_channels(kernel, node, &filter);
    pass_epilogue(kernel, filter.group_outputs % 4 == 0);
    return kernel_launch(kernel, OPENCL_CONVOLVE, filter.groups * divide_up(filter.group_quads, tile.quads),
                         MIN(phases, INT32_MAX) * tiles, tile.team);
}

const GpuOp GPU_CONVOLVE = {"convolve", convolve_supports, convolve_build, .has_epilogue = true,
                            .takes_pitch = true};

static bool multiply_supports(const Node *node, Error *reason) {
    if (node_input(node, 2))
        return FAIL(reason, "no GPU kernel adds a bias to weights that are not constant");
    return keeps_kind(node, reason) && is_computable(node->inputs[1], reason) &&
           (is_real(node->inputs[0]) == is_real(node->inputs[1]) ||
            FAIL(reason, "no GPU kernel mixes float and quantised values"));
}

static bool multiply_build(Kernel *kernel, const Node *node) {
    const Product product = node_product(node), *p = &product;
    Walk batches = walk_point();
    for (int d = p->batch.rank - 1; d >= 0; d--)
        walk_extend(&batches, p->batch.dim[d],
                    (int64_t[WALK_OPERANDS]){p->a.batch[d], p->b.batch[d], p->c.batch[d]});
    for (int i = 0; i < 2; i++) {
        pass_input(kernel, i ? "b" : "a", node->inputs[i], false);
        pass_zero_point(kernel, i ? "b" : "a", node->inputs[i]);
        pass_axes(kernel, i ? "b_batches" : "a_batches", &batches, 0, i);
    }
    pass_axes(kernel, "y_batches", &batches, 0, 2);
    PASS(kernel, "rows columns depth a_row a_column b_row b_column y_row", p->m, p->n, p->k, p->a.row,
         p->a.column, p->b.row, p->b.column, p->c.row);
    pass_float(kernel, "multiplier", is_real(node->inputs[0]) ? 1 : product_multiplier(node, 0));
    pass_epilogue(kernel, false);
    return kernel_launch(kernel, OPENCL_MULTIPLY, divide_up(p->n, 4),
                         shape_count(&p->batch) * divide_up(p->m, 4), 1);
}

const GpuOp GPU_MULTIPLY = {.name = "multiply", .supports = multiply_supports, .build = multiply_build};
