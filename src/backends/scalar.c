#include "backends/scalar.h"

static float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

static float gelu_tanh(float x) {
    const float root_two_over_pi = 0.7978845608f;
    return 0.5f * x * (1 + tanhf(root_two_over_pi * (x + 0.044715f * x * x * x)));
}

float scalar_function(const Node *node, float a, float b) {
    switch (node->function) {
    case FN_ABS: return fabsf(a);
    case FN_NEG: return -a;
    case FN_SQUARE: return a * a;
    case FN_SQRT: return sqrtf(a);
    case FN_RSQRT: return 1 / sqrtf(a);
    case FN_EXP: return expf(a);
    case FN_TANH: return tanhf(a);
    case FN_SIGMOID: return sigmoid(a);
    case FN_SILU: return a * sigmoid(a);
    case FN_GELU: return 0.5f * a * erfcf(-a * (float)M_SQRT1_2);
    case FN_GELU_TANH: return gelu_tanh(a);
    case FN_HARD_SWISH: return a * CLAMP(a + 3, 0, 6) / 6;
    case FN_LEAKY_RELU: return a > 0 ? a : a * node->alpha;
    case FN_ADD: return a + b;
    case FN_SUB: return a - b;
    case FN_MUL: return a * b;
    case FN_DIV: return a / b;
    case FN_MIN: return a < b ? a : b;
    case FN_MAX: return a > b ? a : b;
    case FN_SQUARED_DIFFERENCE: return (a - b) * (a - b);
    case FN_PRELU: return a >= 0 ? a : a * b;
    default: return a;
    }
}

void unary_table(const Node *node, uint8_t table[256]) {
    const Tensor *x = node->inputs[0];
    const Rounding rounding = output_rounding(node);
    for (int byte = 0; byte < 256; byte++) {
        const float real = real_value(&x->quant, x->type == TYPE_I8 && byte > INT8_MAX ? byte - 256 : byte);
        table[byte] = (uint8_t)round_to(&rounding, scalar_function(node, real, 0) * output_multiplier(node));
    }
}

int32_t softmax_weight(const Node *node, int32_t distance) {
    const float exponential = expf(-node->alpha * node->inputs[0]->quant.scale * (float)distance);
    return (int32_t)lrintf((exponential < 1 ? exponential : 1) * SOFTMAX_ONE);
}

void softmax_table(const Node *node, int32_t table[256]) {
    for (int distance = 0; distance < 256; distance++) table[distance] = softmax_weight(node, distance);
}

// For int8 and int16 the model's semantics round the step to ten binary places, which moves the far pixels.
static float fixed_point_source(const Resize *resize, int64_t from, int64_t to, int32_t position) {
    const int64_t one = 1024, step = (one * from + to / 2) / to;
    const int64_t source = position * step + (resize->half_pixel_centres ? step / 2 - one / 2 : 0);
    return (float)source / (float)one;
}

ResizeTap resize_tap(const Node *node, int axis, int32_t position) {
    const Resize *resize = &node->resize;
    const Tensor *x = node->inputs[0];
    const int32_t last = x->shape.dim[axis] - 1, out_size = node->outputs[0]->shape.dim[axis];
    const int corner = resize->align_corners && out_size > 1;
    const int32_t from = last + 1 - corner, to = out_size - corner;
    const float centre = resize->half_pixel_centres ? 0.5f : 0;
    const float scaled = ((float)position + centre) * ((float)from / (float)to);
    if (!resize->bilinear) {
        const int64_t nearest = (int64_t)(resize->align_corners ? roundf(scaled) : floorf(scaled));
        return (ResizeTap){(int32_t)MIN(nearest, last), (int32_t)MIN(nearest, last), 0};
    }
    const bool fixed_point = x->type == TYPE_I8 || x->type == TYPE_I16;
    const float source = fixed_point ? fixed_point_source(resize, from, to, position) : scaled - centre;
    const int64_t below = (int64_t)floorf(source), above = (int64_t)ceilf(source);
    const int32_t first = (int32_t)CLAMP(below, 0, last), second = (int32_t)CLAMP(above, 0, last);
    return (ResizeTap){first, second, first == second ? 0 : source - (float)first};
}
