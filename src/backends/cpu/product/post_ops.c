#include "backends/cpu/product/post_ops.h"

#include "backends/scalar.h"

#include <string.h>

Arithmetic node_arithmetic(const Node *node) {
    const Tensor *x = node->inputs[0], *weights = node->inputs[1], *out = node->outputs[0];
    const Tensor *bias = node_input(node, 2);
    const bool integer_weights =
        tensor_is_quantised(weights) && (type_is_8_bit(weights->type) || weights->type == TYPE_I4);
    if (x->type == TYPE_F32 && out->type == TYPE_F32 && (!bias || bias->type == TYPE_F32)) {
        if (weights->type == TYPE_F32) return MATH_FLOAT;
        if (!integer_weights || weights->type == TYPE_U8) return MATH_NONE;
        // A depthwise convolution has too few multiplies to repay quantising its input.
        return node->op == OP_DEPTHWISE ? MATH_FLOAT : MATH_DYNAMIC;
    }
    const bool wide_weights = weights->type == TYPE_I16 && x->type == TYPE_I16 &&
                              tensor_is_quantised(weights) && weights->quant.channels <= 1 &&
                              !weights->quant.zero_point;
    if (!(integer_weights || wide_weights) || !tensor_is_quantised(x) || !tensor_is_quantised(out) ||
        x->type != out->type)
        return MATH_NONE;
    if (type_is_8_bit(x->type) && (!bias || bias->type == TYPE_I32)) return MATH_INT8;
    const bool wide_bias = !bias || bias->type == TYPE_I32 || bias->type == TYPE_I64;
    return x->type == TYPE_I16 && !x->quant.zero_point && wide_bias ? MATH_INT16 : MATH_NONE;
}

static void read_bias(const PostOps *post, const Tensor *bias) {
    for (int column = 0; column < post->columns; column += post->channels) {
        if (post->arithmetic == MATH_INT16 && bias->type == TYPE_I32) {
            for (int c = 0; c < post->channels; c++)
                ((int64_t *)post->bias)[column + c] = ((const int32_t *)bias->data)[c];
        } else {
            const size_t size = type_size(bias->type);
            memcpy((char *)post->bias + column * size, bias->data, post->channels * size);
        }
    }
}

void post_ops_refresh(const PostOps *post) {
    const Tensor *bias = node_input(post->node, 2);
    if (bias && !bias->constant) read_bias(post, bias);
}

static void take_clamp(Epilogue *epilogue, const Node *node) {
    epilogue->low = CLAMP(epilogue->low, node->low, node->high);
    epilogue->high = CLAMP(epilogue->high, node->low, node->high);
    epilogue->clamps = epilogue->low > -INFINITY || epilogue->high < INFINITY;
}

static bool take_slope(Planner *planner, PostOps *post, const Node *node) {
    float *slope = PLANNER_NEW(planner, float, post->columns + MAX_NR);
    if (!slope) return false;
    const Tensor *given = node_input(node, 1);
    const int count = given ? (int)tensor_count(given) : 1;
    slope[0] = node->alpha;
    if (given) constant_read_floats(given, 0, count, slope);
    for (int c = count; c < post->columns; c++) slope[c] = slope[0];
    post->epilogue.slope = slope;
    return true;
}

// A gain for each channel, such as a vision transformer's layer scale, joins the weights' scales and the
// bias.
static bool fits_scales(const PostOps *post, const Tensor *gain, OperandKind kind) {
    const Tensor *bias = node_input(post->node, 2);
    return post->arithmetic == MATH_DYNAMIC && post->columns == post->channels && (!bias || bias->constant) &&
           gain && gain->constant && kind == OPERAND_COLUMNS;
}

static bool take_gain(Planner *planner, PostOps *post, const Tensor *gain) {
    float *scales = PLANNER_NEW(planner, float, post->columns + MAX_NR), *bias = post->bias;
    if (!scales) return false;
    constant_read_floats(gain, 0, post->columns, scales);
    for (int c = 0; c < post->columns; c++) {
        bias[c] *= scales[c];
        scales[c] *= post->epilogue.multipliers[c];
    }
    post->epilogue.multipliers = scales;
    return true;
}

// Whether the epilogue, whose order is fixed, still has a place for the node.
static bool fits_epilogue(const PostOps *post, const Tensor *result, const Node *node) {
    const Epilogue *epilogue = &post->epilogue;
    const OperandKind kind = chain_operand_kind(result, node);
    const Tensor *operand = chain_operand(result, node);
    const bool linear = !epilogue->slope && !epilogue->clamps;
    if (epilogue->hard_swish || (operand && operand->type != TYPE_F32)) return false;
    switch (node->function) {
    case FN_MUL: return linear && !post->addend && fits_scales(post, operand, kind);
    case FN_ADD: return linear && !post->addend && kind == OPERAND_FULL;
    case FN_PRELU:
        return linear && node->inputs[0] == result && operand && operand->constant &&
               (kind == OPERAND_COLUMNS || kind == OPERAND_SCALAR);
    case FN_LEAKY_RELU: return linear;
    case FN_CLAMP: return true;
    case FN_HARD_SWISH: return !has_bounds(node);
    default: return false;
    }
}

static bool add_to_epilogue(Planner *planner, PostOps *post, const Tensor *result, const Node *node) {
    take_clamp(&post->epilogue, node);
    post->epilogue.hard_swish = node->function == FN_HARD_SWISH;
    if (node->function == FN_MUL) return take_gain(planner, post, chain_operand(result, node));
    if (node->function == FN_ADD) {
        Tensor *addend = chain_operand(result, node);
        post->addend = addend;
        post->epilogue.addend_pitch = addend->pitch;
        return planner_keep(planner, addend);
    }
    return (node->function != FN_PRELU && node->function != FN_LEAKY_RELU) || take_slope(planner, post, node);
}

bool post_ops_init(Planner *planner, PostOps *post, Layer layer, int columns, int channels) {
    const Node *node = layer.nodes[0];
    const Arithmetic arithmetic = node_arithmetic(node);
    const bool floats = node->outputs[0]->type == TYPE_F32;
    *post = (PostOps){.node = node,
                      .output = layer_output(layer),
                      .arithmetic = arithmetic,
                      .columns = columns,
                      .channels = channels,
                      .bias = planner_alloc(planner, columns + MAX_NR,
                                            arithmetic == MATH_INT16 ? sizeof(int64_t) : sizeof(float)),
                      .epilogue = {.low = -INFINITY,
                                   .high = INFINITY,
                                   .format = arithmetic == MATH_INT8      ? FORMAT_BYTES
                                             : arithmetic == MATH_DYNAMIC ? FORMAT_REAL
                                                                          : FORMAT_SUMS}};
    Tensor *bias = node_input(node, 2);
    if (!post->bias || !planner_keep(planner, bias) || !planner_keep(planner, node->inputs[0])) return false;
    if (bias && bias->constant) read_bias(post, bias);

    if (arithmetic != MATH_FLOAT) {
        float *multipliers = PLANNER_NEW(planner, float, columns + MAX_NR);
        if (!multipliers) return false;
        post->epilogue.multipliers = multipliers;
        for (int c = 0; c < MIN(channels, columns); c++)
            multipliers[c] = floats ? channel_scale(&node->inputs[1]->quant, c) : product_multiplier(node, c);
        for (int c = channels; c < columns; c++) multipliers[c] = multipliers[c - channels];
    }
    if (floats)
        take_clamp(&post->epilogue, node);
    else
        post->epilogue.rounding = output_rounding(node);

    int done = 1;
    for (; floats && done < layer.count; done++) {
        const Tensor *result = layer.nodes[done - 1]->outputs[0];
        if (!fits_epilogue(post, result, layer.nodes[done])) break;
        if (!add_to_epilogue(planner, post, result, layer.nodes[done])) return false;
    }
    if (done == layer.count) return true;
    post->chain =
        chain_build(planner, layer.nodes[done - 1]->outputs[0], layer.nodes + done, layer.count - done);
    return post->chain != NULL;
}

void chain_output(const Chain *chain, const Tensor *output, int64_t first_row, int64_t rows, int first_column,
                  int columns, Buffers *buffers) {
    if (!chain) return;
    char *data = (char *)output->data + (first_row * output->pitch + first_column) * type_size(output->type);
    chain_apply(chain, &(Patch){data, output->pitch, first_row, rows, first_column, columns}, buffers);
}
