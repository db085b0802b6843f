// How much work a node is, for profiles and for choosing between the host and a device.
#include "runtime/work.h"

#include "base/maths.h"

static int64_t lstm_multiply_adds(const Node *node) {
    int64_t weights = 0;
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->constant && node->inputs[i]->shape.rank == 2)
            weights += tensor_count(node->inputs[i]);
    return tensor_rows(node->inputs[0]) * weights;
}

// The most inputs that one window holds.
static double pool_taps(const Node *node) {
    const Shape *shape = &node->inputs[0]->shape;
    const int32_t *plane = shape->dim + shape->rank - 3;
    const double depth = shape->rank == 5 ? MIN(node->window.z.size, shape->dim[1]) : 1;
    return depth * MIN(node->window.y.size, plane[0]) * MIN(node->window.x.size, plane[1]);
}

double multiply_adds(const Node *node) {
    const double outputs = (double)tensor_count(node->outputs[0]);
    const Tensor *weights = node_input(node, 1);
    const Attention *attention = &node->attention;
    switch (node->op) {
    case OP_CONV:
    case OP_FULLY_CONNECTED: return outputs * (double)shape_span(&weights->shape, 1, weights->shape.rank);
    case OP_DEPTHWISE:
    case OP_CONV_3D: return outputs * (double)tensor_rows(weights);
    case OP_TRANSPOSE_CONV: return (double)tensor_rows(node->inputs[0]) * (double)tensor_count(weights);
    case OP_MATMUL: return outputs * node->product.k;
    case OP_POOL: return outputs * pool_taps(node);
    case OP_LOCAL_NORM:
        return outputs * MIN(2.0 * node->local_norm.radius + 1, tensor_columns(node->outputs[0]));
    case OP_LSTM: return (double)lstm_multiply_adds(node);
    case OP_ATTENTION:
        return (double)shape_count(&attention->batch) * attention->queries * attention->keys *
               ((double)attention->depth + attention->width);
    default: return 0;
    }
}
