// Operations that make each result from several values: pools, reductions, softmax, normalisation, resizing.
#include "backends/opencl/ops.h"
#include "backends/scalar.h"

static bool averages(const Node *node) {
    return node->reduction == REDUCE_MEAN || node->reduction == REDUCE_ROOT_MEAN_SQUARE;
}

static bool is_logical(const Node *node) {
    return node->inputs[0]->type == TYPE_BOOL;
}

static bool reduction_supports(const Node *node, Error *reason) {
    if (is_logical(node)) return true;
    const bool is_exact = node->reduction != REDUCE_PRODUCT && node->reduction != REDUCE_ROOT_MEAN_SQUARE;
    return keeps_kind(node, reason) && (is_real(node->inputs[0]) || is_exact ||
                                        FAIL(reason, "no GPU kernel for this quantised reduction"));
}

static void define_reduction(Kernel *kernel, const Node *node) {
    const bool real = is_real(node->inputs[0]);
    const char *start = "0", *combine = "a + b";
    switch (node->reduction) {
    case REDUCE_MAX: start = real ? "-FLT_MAX" : "INT_MIN", combine = "a < b ? b : a"; break;
    case REDUCE_MIN: start = real ? "FLT_MAX" : "INT_MAX", combine = "b < a ? b : a"; break;
    case REDUCE_PRODUCT: start = "1", combine = "a * b"; break;
    default: break;
    }
    if (is_logical(node)) start = node->reduction == REDUCE_MAX ? "0" : "1";
    DEFINE(kernel, "START %s\n#define COMBINE(a, b) (%s)\n#define TERM(a) (%s)", start, combine,
           node->reduction == REDUCE_ROOT_MEAN_SQUARE ? "a * a" : "a");
}

// `most` is the most values that go into a result; a pool has fewer at its edges. A work-item makes `lanes`.
static bool launch_reduction(Kernel *kernel, const Node *node, int64_t most, int lanes,
                             int64_t shared_length) {
    const Tensor *x = node->inputs[0], *y = node->outputs[0];
    const bool pool = node->op == OP_POOL;
    define_flag(kernel, "POOL", pool);
    define_reduction(kernel, node);
    PASS(kernel, "lanes columns averages roots", lanes, tensor_columns(y), averages(node),
         node->reduction == REDUCE_ROOT_MEAN_SQUARE);
    if (!is_real(x)) {
        if (most > INT32_MAX / UINT8_MAX && !is_logical(node))
            kernel_fail(kernel, "a sum might not fit 32 bits");
        const int64_t count = pool && averages(node) && !kernel->failed ? most + 1 : 1;
        float *multipliers = pass_table(kernel, "multipliers", "float", (size_t)count * sizeof(float));
        for (int64_t i = 0; multipliers && i < count; i++)
            multipliers[i] =
                is_logical(node) ? 1 : sum_multiplier(node, averages(node) ? MAX(pool ? i : most, 1) : 1);
    }
    pass_input(kernel, "x", x, lanes == 4);
    pass_zero_point(kernel, "x", x);
    pass_epilogue(kernel, lanes == 4);
    const int64_t across = divide_up(tensor_columns(y), lanes);
    return kernel_launch(kernel, OPENCL_REDUCE, across, tensor_rows(y),
                         team_size(kernel, across * tensor_rows(y), shared_length));
}

static bool pool_build(Kernel *kernel, const Node *node) {
    static const char *const NAMES[] = {"width out_width size_x stride_x pad_x",
                                        "height out_height size_y stride_y pad_y",
                                        "depth out_depth size_z stride_z pad_z"};
    const Shape *in = &node->inputs[0]->shape, *out = &node->outputs[0]->shape;
    const WindowAxis *axes[] = {&node->window.x, &node->window.y, &node->window.z};
    int64_t most = 1;
    for (int i = 0; i < COUNT_OF(axes); i++) {
        const int d = in->rank - 2 - i;
        const int32_t size = d ? in->dim[d] : 1;
        PASS(kernel, NAMES[i], size, d ? out->dim[d] : 1, axes[i]->size, axes[i]->stride, axes[i]->pad);
        most *= MIN(axes[i]->size, size);
    }
    return launch_reduction(kernel, node, most, 4, 1);
}

static bool reduce_build(Kernel *kernel, const Node *node) {
    const Tensor *x = node->inputs[0];
    Walk kept, reduced;
    walk_reduction(node, &kept, &reduced);
    pass_axes(kernel, "kept", &kept, 0, 1);
    pass_axes(kernel, "run_starts", &reduced, 1, 1);
    PASS(kernel, "runs run_length run_step", reduced.rows, walk_length(&reduced), walk_step(&reduced, 1));
    const bool keeps_columns = x->shape.rank && !(node->axes >> (x->shape.rank - 1) & 1) &&
                               tensor_columns(x) == tensor_columns(node->outputs[0]);
    return launch_reduction(kernel, node, reduced.rows * walk_length(&reduced), keeps_columns ? 4 : 1,
                            walk_length(&reduced));
}

const GpuOp GPU_POOL = {"reduce", reduction_supports, pool_build, .has_epilogue = true, .takes_pitch = true};
const GpuOp GPU_REDUCE = {"reduce", reduction_supports, reduce_build, .has_epilogue = true,
                          .takes_pitch = true};

static bool rows_supports(const Node *node, Error *reason) {
    return keeps_kind(node, reason) &&
           (is_real(node->inputs[0]) || (node->op == OP_SOFTMAX && node->alpha >= 0) ||
            FAIL(reason, "no GPU kernel for this quantised function of rows"));
}

static void pass_vector(Kernel *kernel, const char *macro, const Tensor *vector, const char *neutral) {
    if (vector) pass_input(kernel, macro, vector, true);
    DEFINE(kernel, "%s %s", macro, vector ? name_of("%s4(c, n)", macro).text : neutral);
}

void pass_gain_and_shift(Kernel *kernel, const Node *node) {
    pass_vector(kernel, "GAIN", node_input(node, 1), "1");
    pass_vector(kernel, "SHIFT", node_input(node, 2), "0");
}

static void pass_powers(Kernel *kernel, const Node *node) {
    float *powers = pass_table(kernel, "powers", "float", 256 * sizeof *powers);
    for (int distance = 0; powers && distance < 256; distance++)
        powers[distance] = (float)softmax_weight(node, distance);
    pass_float(kernel, "out_scale", node->outputs[0]->quant.scale);
}

static bool rows_build(Kernel *kernel, const Node *node) {
    const Tensor *x = node->inputs[0];
    define_flag(kernel, "NORMALISE", node->op == OP_NORMALISE);
    PASS(kernel, "columns centres is_l2 logarithm", tensor_columns(x), node->norm == NORM_LAYER,
         node->norm == NORM_L2, node->op == OP_LOG_SOFTMAX);
    pass_float(kernel, "alpha", node->op == OP_LOG_SOFTMAX ? 1 : node->alpha);
    pass_input(kernel, "x", x, true);
    pass_gain_and_shift(kernel, node);
    if (!is_real(x)) pass_powers(kernel, node);
    pass_epilogue(kernel, true);
    return kernel_launch(kernel, OPENCL_ROWS, 1, tensor_rows(x),
                         team_size(kernel, tensor_rows(x), tensor_columns(x) / 2));
}

const GpuOp GPU_ROWS = {"rows", rows_supports, rows_build, .has_epilogue = true, .takes_pitch = true};

static bool resize_build(Kernel *kernel, const Node *node) {
    _Static_assert(sizeof(ResizeTap) == 3 * sizeof(int32_t), "resize.cl reads it as an int3");
    const Tensor *x = node->inputs[0], *y = node->outputs[0];
    for (int axis = 1; axis <= 2; axis++) {
        const int32_t size = y->shape.dim[axis];
        ResizeTap *taps =
            pass_table(kernel, axis == 1 ? "taps_y" : "taps_x", "int", (size_t)size * sizeof *taps);
        for (int32_t i = 0; taps && i < size; i++) taps[i] = resize_tap(node, axis, i);
    }
    PASS(kernel, "height width out_height out_width columns bilinear out_zero", x->shape.dim[1],
         x->shape.dim[2], y->shape.dim[1], y->shape.dim[2], tensor_columns(y), node->resize.bilinear,
         y->quant.zero_point);
    pass_input(kernel, "x", x, true);
    pass_epilogue(kernel, true);
    return kernel_launch(kernel, OPENCL_RESIZE, divide_up(tensor_columns(y), 4), tensor_rows(y), 1);
}

const GpuOp GPU_RESIZE = {"resize", keeps_kind, resize_build, .has_epilogue = true, .takes_pitch = true};
