// Group normalisation. group_norm.cl describes its three launches.
#include "backends/opencl/ops.h"

enum { SHORTEST_SLICE = 16 }; // pixels

typedef struct {
    int64_t images, pixels, channels, slice_pixels, slices;
    size_t slice_means, slice_squares, means, factors; // where the launches leave them
} Statistics;

static void begin_launch(Kernel *kernel, const Statistics *s, bool measures, bool combines) {
    define_flag(kernel, "MEASURE", measures);
    define_flag(kernel, "COMBINE", combines);
    PASS(kernel, "pixels channels slice_pixels slices", s->pixels, s->channels, s->slice_pixels, s->slices);
    pass_scratch(kernel, "slice_means", "float", s->slice_means);
    pass_scratch(kernel, "slice_squares", "float", s->slice_squares);
    pass_scratch(kernel, "means", "float", s->means);
    pass_scratch(kernel, "factors", "float", s->factors);
}

static Statistics lay_out(Kernel *kernel, const Tensor *x) {
    Statistics s = {.images = x->shape.dim[0], .channels = tensor_columns(x)};
    s.pixels = tensor_rows(x) / s.images;
    s.slice_pixels = MAX(divide_up(tensor_count(x) / 4, enough_items(kernel)), SHORTEST_SLICE);
    s.slices = divide_up(s.pixels, s.slice_pixels);
    const size_t bytes = (size_t)(s.images * s.channels) * sizeof(float);
    s.slice_means = reserve_scratch(kernel, (size_t)s.slices * bytes);
    s.slice_squares = reserve_scratch(kernel, (size_t)s.slices * bytes);
    s.means = reserve_scratch(kernel, bytes);
    s.factors = reserve_scratch(kernel, bytes);
    return s;
}

static bool group_norm_build(Kernel *kernel, const Node *node) {
    const Tensor *x = node->inputs[0];
    const Statistics s = lay_out(kernel, x);
    const int64_t quads = divide_up(s.channels, 4), width = s.channels / node->groups;

    begin_launch(kernel, &s, true, false);
    pass_input(kernel, "x", x, true);
    if (!kernel_launch(kernel, OPENCL_GROUP_NORM, quads, s.images * s.slices, 1)) return false;

    begin_launch(kernel, &s, false, true);
    pass_int(kernel, "width", width);
    pass_float(kernel, "epsilon", node->alpha);
    const int64_t team = team_size(kernel, s.images * node->groups, s.slices * width);
    if (!kernel_launch(kernel, OPENCL_GROUP_NORM, node->groups, s.images, team)) return false;

    begin_launch(kernel, &s, false, false);
    pass_input(kernel, "x", x, true);
    pass_gain_and_shift(kernel, node);
    pass_epilogue(kernel, true);
    return kernel_launch(kernel, OPENCL_GROUP_NORM, quads, tensor_rows(x), 1);
}

const GpuOp GPU_GROUP_NORM = {"group_norm", is_all_float, group_norm_build, .has_epilogue = true,
                              .takes_pitch = true};
