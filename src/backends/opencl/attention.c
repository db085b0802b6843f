// Attention, as one kernel.
#include "backends/opencl/ops.h"

// Whether every run of four along the stack's adjacent axis, of `length`, is aligned and complete.
static bool has_whole_fours(const Shape *batch, const MatrixLayout *layout, int64_t length) {
    int64_t sizes = length | (layout->column == 1 ? layout->row : layout->column);
    for (int d = 0; d < batch->rank; d++) sizes |= layout->batch[d];
    return sizes % 4 == 0;
}

// For "q": q_starts, where each matrix lies, and the strides q_row and q_column. The kernel does not `locate`
// them, since each such loop before a barrier multiplies the time that PoCL takes to compile it.
static void pass_stack(Kernel *kernel, const char *name, const Shape *batch, const MatrixLayout *layout) {
    const int64_t count = shape_count(batch);
    int32_t *starts =
        pass_table(kernel, name_of("%s_starts", name).text, "int", (size_t)count * sizeof *starts);
    for (int64_t i = 0; starts && i < count; i++) {
        int64_t start = 0, rest = i;
        for (int d = batch->rank - 1; d >= 0; rest /= batch->dim[d--])
            start += rest % batch->dim[d] * layout->batch[d];
        starts[i] = (int32_t)start;
    }
    PASS(kernel, name_of("%s_row %s_column", name, name).text, layout->row, layout->column);
}

static bool attention_build(Kernel *kernel, const Node *node) {
    const Attention *a = &node->attention;
    const Tensor *mask = node_input(node, 3), *bias = node_input(node, 4);
    const bool strided_keys = a->k.row != 1, strided_values = a->v.column != 1;
    define_flag(kernel, "MASKED", mask);
    define_flag(kernel, "SELECTS", a->mask_selects);
    define_flag(kernel, "CAPPED", a->cap != 0);
    define_flag(kernel, "BIASED", bias);
    define_flag(kernel, "STRIDED_KEYS", strided_keys);
    define_flag(kernel, "STRIDED_VALUES", strided_values);
    const struct {
        const char *name;
        const Tensor *tensor;
        const MatrixLayout *layout;
        bool whole;
    } stacks[] = {
        {"q", node->inputs[0], &a->q, has_whole_fours(&a->batch, &a->q, a->depth)},
        {"k", node->inputs[1], &a->k, !strided_keys && has_whole_fours(&a->batch, &a->k, a->depth)},
        {"v", node->inputs[2], &a->v, !strided_values && has_whole_fours(&a->batch, &a->v, a->width)},
        {"mask", mask, &a->mask, false},
        {"bias", bias, &a->bias, false},
    };
    for (int i = 0; i < COUNT_OF(stacks); i++) {
        if (!stacks[i].tensor) continue;
        pass_input(kernel, stacks[i].name, stacks[i].tensor, stacks[i].whole);
        pass_stack(kernel, stacks[i].name, &a->batch, stacks[i].layout);
    }
    pass_stack(kernel, "y", &a->batch, &a->out);
    PASS(kernel, "queries keys depth width", a->queries, a->keys, a->depth, a->width);
    pass_float(kernel, "alpha", node->alpha);
    pass_float(kernel, "cap", a->cap);
    pass_epilogue(kernel, has_whole_fours(&a->batch, &a->out, a->width));

    int64_t team = 1;
    while (team < LARGEST_TEAM && 4 * team < a->width) team *= 2;
    return kernel_launch(kernel, OPENCL_ATTENTION, divide_up(a->queries, 4), shape_count(&a->batch), team);
}

const GpuOp GPU_ATTENTION = {.name = "attention", .supports = is_all_float, .build = attention_build};
