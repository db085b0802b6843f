// Sums of products: convolutions, matrix products and attention. One loop serves every type, because levels
// (stored values less their zero point) are exact as floats, and their sums exact as doubles.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"
#include "backends/walk.h"
#include "graph/constant.h"

// What turns the sums of one output channel into outputs.
typedef struct {
    const Node *node;
    double bias;
    float multiplier;
    Rounding rounding;
} Channel;

static bool is_hybrid(const Node *node) {
    return holds_floats(node->inputs[0]) && !holds_floats(node->inputs[1]);
}

static Channel open_channel(const Node *node, int64_t index) {
    const Tensor *out = node->outputs[0], *bias = node_input(node, 2);
    Channel channel = {.node = node, .multiplier = 1};
    float real_bias;
    if (bias)
        channel.bias = holds_floats(bias) ? (double)*read_reals(bias, run_of(index, 1), &real_bias)
                                          : (double)integer_at(bias, index);
    if (is_hybrid(node)) {
        channel.multiplier = channel_scale(&node->inputs[1]->quant, index);
    } else if (out->type != TYPE_F32 && out->type != TYPE_I32) {
        channel.multiplier = product_multiplier(node, index);
        channel.rounding = output_rounding(node);
    }
    return channel;
}

static void write_sum(const Channel *channel, int64_t index, double sum) {
    const Node *node = channel->node;
    Tensor *out = node->outputs[0];
    if (out->type == TYPE_F32) {
        ((float *)out->data)[index] = clamp_result(node, (float)(sum * channel->multiplier + channel->bias));
        return;
    }
    int64_t total = (int64_t)CLAMP(sum + channel->bias, -0x1p62, 0x1p62);
    if (node->inputs[0]->type != TYPE_I16) total = (int32_t)total; // 8-bit products accumulate in 32 bits
    set_integer(out, index,
                out->type == TYPE_I32 ? total
                                      : round_to(&channel->rounding, (float)total * channel->multiplier));
}

// A matrix product with an int32 result multiplies the stored numbers.
static int32_t zero_point_of(const Node *node, int input, int64_t channel) {
    if (node->op == OP_MATMUL && node->outputs[0]->type == TYPE_I32) return 0;
    return channel_zero_point(&node->inputs[input]->quant, channel);
}

// The weights of one output channel. A level times its block's scale is exact too.
static const float *read_filter(const Node *node, int64_t channel, Span span, float *buffer) {
    const Quantisation *quant = &node->inputs[1]->quant;
    const float *levels = read_levels(node->inputs[1], zero_point_of(node, 1, channel), span, buffer);
    for (int64_t first = 0; quant->block && first < span.count; first += quant->block) {
        const float scale = half_to_float(quant->block_scales[(span.first + first) / quant->block]);
        for (int64_t i = first; i < first + quant->block; i++) buffer[i] *= scale;
    }
    return levels;
}

static bool quantises_windows(const Node *node) {
    return is_hybrid(node) && node->op == OP_CONV && quantises_each_row(node);
}

// One image or row of x, in `buffer`. A hybrid product quantises each by itself, if not each window.
static void read_activations(const Node *node, Span span, float *buffer) {
    const float *levels = read_levels(node->inputs[0], zero_point_of(node, 0, 0), span, buffer);
    if (is_hybrid(node) && node->op != OP_DEPTHWISE && !quantises_windows(node))
        round_to_bytes(levels, span.count, true, buffer);
    else if (levels != buffer)
        for (int64_t i = 0; i < span.count; i++) buffer[i] = levels[i];
}

// ---- Convolutions

typedef struct {
    const Window *window;
    bool transposed;
    Volume in;
    int64_t depth; // input channels in a group
} Convolution;

// The input position that a tap of the window joins to an output position, or -1.
static int64_t source_of(const WindowAxis *axis, bool transposed, int64_t position, int64_t tap,
                         int32_t size) {
    int64_t source = position * axis->stride - axis->pad + tap * axis->dilation;
    if (transposed) {
        const int64_t scaled = position + axis->pad - tap * axis->dilation;
        source = scaled % axis->stride ? -1 : scaled / axis->stride;
    }
    return source >= 0 && source < size ? source : -1;
}

// `image` points at the first channel of the filter's group.
static double convolve_at(const Convolution *conv, const float *image, const float *filter, int32_t z,
                          int32_t y, int32_t x) {
    const Window *window = conv->window;
    double sum = 0;
    for (int64_t k = 0; k < window->z.size; k++) {
        const int64_t in_z = source_of(&window->z, false, z, k, conv->in.z);
        for (int64_t j = 0; in_z >= 0 && j < window->y.size; j++) {
            const int64_t in_y = source_of(&window->y, conv->transposed, y, j, conv->in.y);
            for (int64_t i = 0; in_y >= 0 && i < window->x.size; i++) {
                const int64_t in_x = source_of(&window->x, conv->transposed, x, i, conv->in.x);
                if (in_x < 0) continue;
                const int64_t pixel = (in_z * conv->in.y + in_y) * conv->in.x + in_x;
                const int64_t tap = (k * window->y.size + j) * window->x.size + i;
                sum += dot(image + pixel * conv->in.channels, filter + tap * conv->depth, conv->depth);
            }
        }
    }
    return sum;
}

static int64_t image_size(const Tensor *x) {
    return shape_span(&x->shape, 1, x->shape.rank);
}

static int64_t filter_size(const Node *node) {
    return tensor_count(node->inputs[1]) / tensor_columns(node->outputs[0]);
}

static int64_t window_size(const Node *node) {
    return (int64_t)node->window.y.size * node->window.x.size * tensor_columns(node->inputs[0]);
}

size_t ref_convolution_scratch(const Node *node) {
    const int64_t window = quantises_windows(node) ? window_size(node) : 0;
    return (size_t)(image_size(node->inputs[0]) + filter_size(node) + window) * sizeof(float);
}

// Copies the pixels under one window, with zeros for padding.
static void read_window(const Convolution *conv, const float *image, int32_t y, int32_t x, float *to) {
    const Window *window = conv->window;
    for (int64_t j = 0; j < window->y.size; j++)
        for (int64_t i = 0; i < window->x.size; i++) {
            const int64_t in_y = source_of(&window->y, false, y, j, conv->in.y),
                          in_x = source_of(&window->x, false, x, i, conv->in.x);
            for (int64_t c = 0; c < conv->in.channels; c++)
                *to++ = in_y < 0 || in_x < 0 ? 0 : image[(in_y * conv->in.x + in_x) * conv->in.channels + c];
        }
}

// One image of a hybrid convolution whose windows each have their own range.
static void convolve_by_windows(const Call *call, const Convolution *conv, const float *image,
                                int64_t index) {
    const Node *node = call->node;
    const Volume out = volume_of(call->out);
    const int64_t size = filter_size(node), taps = (int64_t)node->window.y.size * node->window.x.size;
    const int64_t groups = conv->depth ? conv->in.channels / conv->depth : 1;
    float *filter_buffer = (float *)call->scratch + image_size(call->x), *window = filter_buffer + size;
    for (int64_t pixel = 0; pixel < (int64_t)out.y * out.x; pixel++) {
        read_window(conv, image, (int32_t)(pixel / out.x), (int32_t)(pixel % out.x), window);
        round_to_bytes(window, window_size(node), true, window);
        for (int64_t o = 0; o < out.channels; o++) {
            const float *filter = read_filter(node, o, run_of(o * size, size), filter_buffer);
            const float *group = window + o / (out.channels / groups) * conv->depth;
            const Channel channel = open_channel(node, o);
            double sum = 0;
            for (int64_t tap = 0; tap < taps; tap++)
                sum += dot(group + tap * conv->in.channels, filter + tap * conv->depth, conv->depth);
            write_sum(&channel, index++, sum);
        }
    }
}

bool ref_convolution(const Call *call) {
    const Node *node = call->node;
    const Window *window = &node->window;
    const Volume out = volume_of(call->out);
    const int64_t size = filter_size(node), taps = (int64_t)window->z.size * window->y.size * window->x.size;
    const Convolution conv = {window, node->op == OP_TRANSPOSE_CONV, volume_of(call->x), size / taps};
    const int64_t groups = conv.depth ? conv.in.channels / conv.depth : 1;
    const bool outputs_last = node->op == OP_DEPTHWISE || node->op == OP_CONV_3D;
    float *image = call->scratch, *filter_buffer = image + image_size(call->x);

    for (int64_t batch = 0; batch < out.batches; batch++) {
        read_activations(node, run_of(batch * image_size(call->x), image_size(call->x)), image);
        if (quantises_windows(node)) {
            convolve_by_windows(call, &conv, image, batch * image_size(call->out));
            continue;
        }
        for (int64_t o = 0; o < out.channels; o++) {
            const Span span = outputs_last ? (Span){o, out.channels, size} : run_of(o * size, size);
            const float *filter = read_filter(node, o, span, filter_buffer);
            const float *group = image + o / (out.channels / groups) * conv.depth;
            const Channel channel = open_channel(node, o);
            int64_t index = batch * image_size(call->out) + o;
            for (int32_t z = 0; z < out.z; z++)
                for (int32_t y = 0; y < out.y; y++)
                    for (int32_t x = 0; x < out.x; x++, index += out.channels)
                        write_sum(&channel, index, convolve_at(&conv, group, filter, z, y, x));
        }
    }
    return true;
}

// ---- Matrix products

static Product product_of(const Node *node) {
    if (node->op == OP_MATMUL) return node->product;
    const Shape *weights = &node->inputs[1]->shape;
    const int32_t n = weights->dim[0], k = weights->dim[1], m = (int32_t)(tensor_count(node->outputs[0]) / n);
    return (Product){.m = m,
                     .n = n,
                     .k = k,
                     .a = {.row = k, .column = 1},
                     .b = {.row = 1, .column = k},
                     .c = {.row = n, .column = 1}};
}

size_t ref_product_scratch(const Node *node) {
    const Product product = product_of(node);
    return ((size_t)product.m + 1) * (size_t)product.k * sizeof(float);
}

bool ref_product(const Call *call) {
    const Node *node = call->node;
    const Product p = product_of(node);
    float *rows = call->scratch, *column_buffer = rows + (int64_t)p.m * p.k;
    for (int64_t batch = 0; batch < shape_count(&p.batch); batch++) {
        const int64_t a = matrix_offset(&p.batch, &p.a, batch), b = matrix_offset(&p.batch, &p.b, batch);
        const int64_t c = matrix_offset(&p.batch, &p.c, batch);
        for (int64_t i = 0; i < p.m; i++)
            read_activations(node, (Span){a + i * p.a.row, p.a.column, p.k}, rows + i * p.k);
        for (int64_t j = 0; j < p.n; j++) {
            const Span span = {b + j * p.b.column, p.b.row, p.k};
            const float *column = read_filter(node, j, span, column_buffer);
            const Channel channel = open_channel(node, j);
            for (int64_t i = 0; i < p.m; i++)
                write_sum(&channel, c + i * p.c.row + j, dot(rows + i * p.k, column, p.k));
        }
    }
    return true;
}

// ---- Attention

size_t ref_attention_scratch(const Node *node) {
    const Attention *at = &node->attention;
    return ((size_t)at->keys + (size_t)MAX(at->keys, at->depth)) * sizeof(float);
}

static void attend(const Call *call, int64_t batch, int64_t query) {
    const Node *node = call->node;
    const Attention *at = &node->attention;
    const Tensor *mask = node_input(node, 3), *bias = node_input(node, 4);
    float *scores = call->scratch, *buffer = scores + at->keys;
    const float *q = element(call->x, matrix_offset(&at->batch, &at->q, batch) + query * at->q.row);
    const int64_t k = matrix_offset(&at->batch, &at->k, batch), v = matrix_offset(&at->batch, &at->v, batch);
    const int64_t mask_row = matrix_offset(&at->batch, &at->mask, batch) + query * at->mask.row;
    const int64_t bias_row = matrix_offset(&at->batch, &at->bias, batch) + query * at->bias.row;
    float *out = element(call->out, matrix_offset(&at->batch, &at->out, batch) + query * at->out.row);

    for (int64_t key = 0; key < at->keys; key++) {
        const Span span = {k + key * at->k.column, at->k.row, at->depth};
        scores[key] = node->alpha * (float)dot(q, read_reals(node->inputs[1], span, buffer), at->depth);
        if (at->cap != 0) scores[key] = at->cap * tanhf(scores[key]);
        if (bias) scores[key] += ((const float *)bias->data)[bias_row + key * at->bias.column];
        if (!mask) continue;
        const float masking = ((const float *)mask->data)[mask_row + key * at->mask.column];
        scores[key] = masked_score(at, scores[key], masking);
    }
    softmax(scores, at->keys, 1, scores);
    for (int64_t i = 0; i < at->width; i++) {
        const Span span = {v + i * at->v.column, at->v.row, at->keys};
        out[i] = clamp_result(node, (float)dot(scores, read_reals(node->inputs[2], span, buffer), at->keys));
    }
}

bool ref_attention(const Call *call) {
    const Attention *at = &call->node->attention;
    for (int64_t batch = 0; batch < shape_count(&at->batch); batch++)
        for (int64_t query = 0; query < at->queries; query++) attend(call, batch, query);
    return true;
}
