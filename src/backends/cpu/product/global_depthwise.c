// An 8-bit depthwise convolution whose one window is the whole image, as in each layer of a streaming audio
// model. With a single pixel to compute, staging planes and visiting panels would take longer than the sums.
#include "backends/cpu/product/post_ops.h"
#include "backends/cpu/product/product.h"

enum { WIDEST_VECTOR = 16 }; // in lanes

typedef struct {
    PostOps post;
    void (*kernel)(const WholeWindow *window);
} GlobalDepthwise;

static bool covers(const WindowAxis *axis, int inputs) {
    return axis->size == inputs && axis->dilation == 1 && !axis->pad;
}

bool is_global_depthwise(const Node *node) {
    if (node->op != OP_DEPTHWISE || node_arithmetic(node) != MATH_INT8) return false;
    const Tensor *input = node->inputs[0], *weights = node->inputs[1];
    const int channels = tensor_columns(input);
    if (tensor_count(node->outputs[0]) != channels || channels < WIDEST_VECTOR ||
        weights->type != input->type || !covers(&node->window.y, input->shape.dim[1]) ||
        !covers(&node->window.x, input->shape.dim[2]))
        return false;
    for (int c = 1; c < weights->quant.channels; c++)
        if (channel_zero_point(&weights->quant, c) != channel_zero_point(&weights->quant, 0)) return false;
    return true;
}

static bool global_depthwise_run(const Step *step, const Run *run) {
    (void)run;
    const GlobalDepthwise *state = step->state;
    const PostOps *post = &state->post;
    const Tensor *input = post->node->inputs[0], *weights = post->node->inputs[1];
    post_ops_refresh(post);
    state->kernel(&(WholeWindow){.type = input->type,
                                 .input = input->data,
                                 .weights = weights->data,
                                 .taps = (int64_t)input->shape.dim[1] * input->shape.dim[2],
                                 .channels = post->columns,
                                 .pitch = input->pitch,
                                 .input_zero_point = input->quant.zero_point,
                                 .weight_zero_point = channel_zero_point(&weights->quant, 0),
                                 .bias = post->bias,
                                 .multipliers = post->epilogue.multipliers,
                                 .rounding = post->epilogue.rounding,
                                 .output = post->output->data});
    return true;
}

bool global_depthwise_build(Planner *planner, const ProductKernels *kernels, Step *step) {
    const Node *node = step->nodes[0];
    const int channels = tensor_columns(node->inputs[0]);
    INVARIANT(step->node_count == 1 && kernels->lanes <= WIDEST_VECTOR);
    GlobalDepthwise *state = PLANNER_NEW(planner, GlobalDepthwise, 1);
    if (!state) return false;
    state->kernel = kernels->global_depthwise;
    step->kernel = "global depthwise";
    step->run = global_depthwise_run;
    step->state = state;
    return planner_keep(planner, node->inputs[1]) &&
           post_ops_init(planner, &state->post, step_layer(kernels, step), channels, channels);
}
