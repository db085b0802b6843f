#include "backends/lookup.h"

#include "backends/scalar.h"
#include "graph/constant.h"

enum { LONGEST_UNIFORM = 16 }; // a longer constant is not worth searching

static float constant_value(const Tensor *constant, int64_t index) {
    float real = 0;
    int32_t stored = 0;
    if (constant->type == TYPE_F32) {
        constant_read_floats(constant, index, 1, &real);
        return real;
    }
    constant_read_integers(constant, index, 1, &stored);
    return real_value(&constant->quant, stored);
}

// A scalar, or one value written out for each channel.
static bool is_uniform(const Tensor *tensor) {
    const int64_t count = tensor->constant ? tensor_count(tensor) : 0;
    if (count < 1 || count > LONGEST_UNIFORM) return false;
    for (int64_t i = 1; i < count; i++)
        if (constant_value(tensor, i) != constant_value(tensor, 0)) return false;
    return true;
}

int table_length(const Tensor *x, Node *const *nodes, int count) {
    if (!type_is_8_bit(x->type)) return 0;
    int length = 0;
    for (int n = 0; n < count; x = nodes[n++]->outputs[0]) {
        const Tensor *out = nodes[n]->outputs[0];
        const bool rounded = type_size(out->type) <= 2 && tensor_is_quantised(out) &&
                             out->type != TYPE_BOOL && nodes[n]->function != FN_CAST;
        if (out->type != TYPE_F32 && !rounded) return length;
        for (int i = 0; i < nodes[n]->input_count; i++)
            if (nodes[n]->inputs[i] != x && !is_uniform(nodes[n]->inputs[i])) return length;
        if (type_is_8_bit(out->type)) length = n + 1;
    }
    return length;
}

// From one stored value to the next. A float holds any of them exactly.
static float evaluate(const Node *node, const Tensor *x, float stored) {
    if (node->function == FN_CAST) return clamp_result(node, stored);
    const float real = x->type == TYPE_F32 ? stored : real_value(&x->quant, (int32_t)stored);
    float in[2] = {0};
    for (int i = 0; i < node->input_count; i++)
        in[i] = node->inputs[i] == x ? real : constant_value(node->inputs[i], 0);
    const float result = scalar_function(node, in[0], in[1]);
    if (node->outputs[0]->type == TYPE_F32) return clamp_result(node, result);
    const Rounding rounding = output_rounding(node);
    return (float)round_to(&rounding, result * output_multiplier(node));
}

void table_fill(const Tensor *x, Node *const *nodes, int length, uint8_t table[256]) {
    for (int byte = 0; byte < 256; byte++) {
        float stored = (float)byte_value(x->type, byte);
        for (int n = 0; n < length; n++)
            stored = evaluate(nodes[n], n ? nodes[n - 1]->outputs[0] : x, stored);
        table[byte] = (uint8_t)(int32_t)stored;
    }
}
