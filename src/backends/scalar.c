#include "backends/scalar.h"

static float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

static float gelu_tanh(float x) {
    const float root_two_over_pi = 0.7978845608f;
    return 0.5f * x * (1 + tanhf(root_two_over_pi * (x + 0.044715f * x * x * x)));
}

// These three vectorise on any instruction set, where libm's need a rounding instruction. From 2^23 up a
// float has no fraction, so adding that much rounds.
static float nearest(float x) {
    const float size = fabsf(x);
    return copysignf(size < 0x1p23f ? size + 0x1p23f - 0x1p23f : size, x);
}

static float floor_of(float x) {
    return nearest(x) - (nearest(x) > x ? 1.0f : 0.0f);
}

static float ceiling_of(float x) {
    return -floor_of(-x);
}

// The exact quotient's floor. From 2^52 up a double has no fraction.
static float floor_divide(float a, float b) {
    const double x = (double)a / b, size = fabs(x),
                 whole = copysign(size < 0x1p52 ? size + 0x1p52 - 0x1p52 : size, x);
    return (float)(whole - (whole > x ? 1.0 : 0.0));
}

// The remainder takes the divisor's sign.
static float floor_mod(float a, float b) {
    const float rest = fmodf(a, b);
    return rest != 0 && (b < 0) != (rest < 0) ? rest + b : rest;
}

static float gated(const SiluGate *gate, float x) {
    if (gate->scale == 0) return x;
    return (float)round_to(&(Rounding){gate->low, gate->high, 0}, x * (1.0f / gate->scale)) * gate->scale;
}

#define MAP(expression)                                                                                      \
    for (int64_t i = 0; i < count; i++) {                                                                    \
        const float a = as[i], b __attribute__((unused)) = bs[i];                                            \
        out[i] = (expression);                                                                               \
    }

void map_function(const Node *node, int64_t count, const float *as, const float *bs, float *out) {
    const float alpha = node->alpha;
    switch (node->function) {
    case FN_ABS: MAP(fabsf(a)) break;
    case FN_NEG: MAP(-a) break;
    case FN_SQUARE: MAP(a * a) break;
    case FN_SQRT: MAP(sqrtf(a)) break;
    case FN_RSQRT: MAP(1 / sqrtf(a)) break;
    case FN_EXP: MAP(expf(a)) break;
    case FN_TANH: MAP(tanhf(a)) break;
    case FN_SIGMOID: MAP(sigmoid(a)) break;
    case FN_SILU: MAP(a * gated(&node->gate, sigmoid(a))) break;
    case FN_GELU: MAP(0.5f * a * erfcf(-a * (float)M_SQRT1_2)) break;
    case FN_GELU_TANH: MAP(gelu_tanh(a)) break;
    case FN_HARD_SWISH: MAP(a * CLAMP(a + 3, 0, 6) / 6) break;
    case FN_LEAKY_RELU: MAP(a > 0 ? a : a * alpha) break;
    case FN_ELU: MAP(a < 0 ? expm1f(a) : a) break;
    case FN_LOG: MAP(logf(a)) break;
    case FN_SIN: MAP(sinf(a)) break;
    case FN_COS: MAP(cosf(a)) break;
    case FN_FLOOR: MAP(floor_of(a)) break;
    case FN_CEIL: MAP(ceiling_of(a)) break;
    case FN_ROUND: MAP(nearest(a)) break;
    case FN_SIGN: MAP(a > 0 ? 1.0f : a < 0 ? -1.0f : 0.0f) break;
    case FN_ADD: MAP(a + b) break;
    case FN_SUB: MAP(a - b) break;
    case FN_MUL: MAP(a * b) break;
    case FN_DIV: MAP(a / b) break;
    case FN_MIN: MAP(a < b ? a : b) break;
    case FN_MAX: MAP(a > b ? a : b) break;
    case FN_SQUARED_DIFFERENCE: MAP((a - b) * (a - b)) break;
    case FN_PRELU: MAP(a >= 0 ? a : a * b) break;
    case FN_POW: MAP(powf(a, b)) break;
    case FN_FLOOR_DIV: MAP(floor_divide(a, b)) break;
    case FN_FLOOR_MOD: MAP(floor_mod(a, b)) break;
    case FN_ATAN2: MAP(atan2f(a, b)) break;
    default: MAP(a) break;
    }
}

float scalar_function(const Node *node, float a, float b) {
    float result;
    map_function(node, 1, &a, &b, &result);
    return result;
}

typedef struct {
    double numerator, denominator;
} Fraction;

// The last convergent of the continued fraction of x, which is in [0, 1], whose terms fit 16 bits.
static Fraction close_fraction(double x) {
    Fraction before = {1, 0}, last = {0, 1};
    while (x > 1.0 / INT16_MAX) {
        const double term = floor(1 / x);
        const Fraction next = {term * last.numerator + before.numerator,
                               term * last.denominator + before.denominator};
        if (next.denominator > INT16_MAX) break;
        before = last, last = next, x = 1 / x - term;
    }
    return last;
}

// Replaces the scales a and b by whole numbers in nearly their ratio. That is near enough unless the inputs
// are far coarser than the output.
static Scaling scaling_of_sum(double a, double b, double out) {
    const double fine = MIN(a, b), coarse = MAX(a, b);
    const Fraction ratio = close_fraction(fine / coarse);
    const double error_in_steps =
        UINT8_MAX * coarse / out * fabs(ratio.numerator / ratio.denominator - fine / coarse);
    Scaling scaling = {.multiplier = (float)(coarse / ratio.denominator / out),
                       .whole = error_in_steps <= 1.0 / 32};
    scaling.scale[b < a] = (float)ratio.numerator;
    scaling.scale[b >= a] = (float)ratio.denominator;
    return scaling;
}

Scaling node_scaling(const Node *node) {
    const Tensor *a = node->inputs[0], *b = node->inputs[node->input_count > 1], *out = node->outputs[0];
    const Scaling real = {{a->quant.scale, b->quant.scale}, 1.0f / out->quant.scale, false};
    if (!is_byte_arithmetic(node->function, out->type) || !type_is_8_bit(a->type) ||
        !type_is_8_bit(b->type) || !(a->quant.scale > 0 && b->quant.scale > 0))
        return real;
    const Scaling whole = node->function == FN_MUL
                              ? (Scaling){{1, 1}, product_multiplier(node, 0), true}
                              : scaling_of_sum(a->quant.scale, b->quant.scale, out->quant.scale);
    const float largest = UINT8_MAX * UINT8_MAX * MAX(whole.scale[0], whole.scale[1]) * whole.multiplier;
    // Results are rounded to int32 before they are clamped.
    return whole.whole && largest < 0x1p31f ? whole : real;
}

static int32_t exponential_weight(const Node *node, int32_t distance) {
    const float exponential = expf(-node->alpha * node->inputs[0]->quant.scale * (float)distance);
    return (int32_t)lrintf((exponential < 1 ? exponential : 1) * SOFTMAX_ONE);
}

int32_t softmax_weight(const Node *node, int32_t distance) {
    const int32_t fine = exponential_weight(node, distance % 256);
    return distance < 256 ? fine : softmax_product(exponential_weight(node, distance / 256 * 256), fine);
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
        const int64_t closest = (int64_t)(resize->align_corners ? roundf(scaled) : floor_of(scaled));
        return (ResizeTap){(int32_t)MIN(closest, last), (int32_t)MIN(closest, last), 0};
    }
    const bool fixed_point = x->type == TYPE_I8 || x->type == TYPE_I16;
    const float source = fixed_point ? fixed_point_source(resize, from, to, position) : scaled - centre;
    const int64_t before = (int64_t)floor_of(source), after = (int64_t)ceiling_of(source);
    const int32_t first = (int32_t)CLAMP(before, 0, last), second = (int32_t)CLAMP(after, 0, last);
    return (ResizeTap){first, second, first == second ? 0 : source - (float)first};
}

bool is_scalar_arithmetic(const Node *node) {
    const Type type = node->inputs[0]->type;
    const Function function = node->function;
    if (node->input_count != 2 || tensor_count(node->outputs[0]) != 1 || node->inputs[1]->type != type ||
        has_bounds(node))
        return false;
    if (type == TYPE_BOOL) return function == FN_AND || function == FN_OR;
    return (type == TYPE_I32 || type == TYPE_I64) && ((function >= FN_ADD && function <= FN_MUL) ||
                                                      (function >= FN_EQUAL && function <= FN_GREATER_EQUAL));
}
