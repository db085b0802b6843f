#include "backends/lookup.h"

#include "backends/scalar.h"
#include "graph/constant.h"

enum { LONGEST_UNIFORM = 16 }; // a longer constant is not worth searching

// A float holds any stored value exactly.
static float stored_value(const Tensor *constant, int64_t index) {
    float real = 0;
    int32_t level = 0;
    if (constant->type == TYPE_F32) {
        constant_read_floats(constant, index, 1, &real);
        return real;
    }
    constant_read_integers(constant, index, 1, &level);
    return (float)level;
}

// A scalar, or one value written out for each channel.
static bool is_uniform(const Tensor *tensor) {
    const int64_t count = tensor->constant ? tensor_count(tensor) : 0;
    if (count < 1 || count > LONGEST_UNIFORM) return false;
    for (int64_t i = 1; i < count; i++)
        if (stored_value(tensor, i) != stored_value(tensor, 0)) return false;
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

// From each stored value of x to the node's.
static void evaluate(const Node *node, const Tensor *x, float values[256]) {
    const Scaling scaling = node_scaling(node);
    float in[2][256] = {{0}};
    for (int i = 0; i < node->input_count; i++) {
        const Tensor *input = node->inputs[i];
        const bool scaled = input->type != TYPE_F32 && node->function != FN_CAST;
        const float uniform = input == x ? 0 : stored_value(input, 0);
        for (int byte = 0; byte < 256; byte++) {
            const float stored = input == x ? values[byte] : uniform;
            in[i][byte] = scaled ? (stored - (float)input->quant.zero_point) * scaling.scale[i] : stored;
        }
    }
    map_function(node, 256, in[0], in[1], values);
    if (node->outputs[0]->type == TYPE_F32) {
        for (int byte = 0; byte < 256; byte++) values[byte] = clamp_result(node, values[byte]);
        return;
    }
    const Rounding rounding = output_rounding(node);
    for (int byte = 0; byte < 256; byte++)
        values[byte] = (float)round_to(&rounding, values[byte] * scaling.multiplier);
}

void table_fill(const Tensor *x, Node *const *nodes, int length, uint8_t table[256]) {
    float values[256];
    for (int byte = 0; byte < 256; byte++) values[byte] = (float)byte_value(x->type, byte);
    for (int n = 0; n < length; x = nodes[n++]->outputs[0]) evaluate(nodes[n], x, values);
    for (int byte = 0; byte < 256; byte++) table[byte] = (uint8_t)(int32_t)values[byte];
}
