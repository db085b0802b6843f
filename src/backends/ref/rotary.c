// Rotary position embedding: element i of each half of a row is a coordinate of one point, which is turned.
#include "backends/ref/kernels.h"
#include "backends/walk.h"

static const float *half_of(const Node *node, const Cursor *at, int input, int half) {
    const float *values = node->inputs[input]->data;
    return values + node->rotary.operands[input].halves[half] + at->offset[input + 1];
}

bool ref_rotary(const Call *call) {
    const Node *node = call->node;
    const Walk walk = walk_rotary(node);
    const int64_t length = walk_length(&walk);
    Cursor at = walk_seek(&walk, 0);
    for (int64_t row = 0; row < walk.rows; row++, walk_next(&walk, &at))
        for (int half = 0; half < 2; half++) {
            const float *x = half_of(node, &at, 0, half), *other = half_of(node, &at, 0, !half);
            const float *cosine = half_of(node, &at, 1, half), *sine = half_of(node, &at, 2, half);
            float *out = (float *)call->out->data + at.offset[0] + half * length;
            for (int64_t i = 0; i < length; i++)
                out[i] = x[i] * cosine[i] + (half ? other[i] : -other[i]) * sine[i];
        }
    return true;
}
