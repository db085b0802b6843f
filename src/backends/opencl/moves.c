// Moving elements of any type: views that could not be free, strided copies, padding and concatenation.
#include "backends/opencl/ops.h"
#include "base/maths.h"

#include <string.h>

// As move.cl reads it.
typedef struct {
    int32_t extent, before, size, stride;
} Axis;

// A box of `x`, which goes to `length` elements of each `width` of the output, from `column` on.
typedef struct {
    const Tensor *x;
    int rank;
    Axis axes[WALK_RANK]; // innermost first
    int64_t origin, length, width, column;
} Move;

static Move whole_of(const Tensor *x, const Tensor *y) {
    const int32_t count = (int32_t)tensor_count(x);
    return (Move){x, 1, {{count, 0, count, 1}}, .length = tensor_count(y), .width = tensor_count(y)};
}

static bool moves_fours(const Move *move, const Node *node) {
    const Axis *inner = &move->axes[0];
    int64_t sizes = inner->extent | inner->before | inner->size | move->origin | move->length | move->width |
                    move->column;
    for (int a = 1; a < move->rank; a++) sizes |= move->axes[a].stride;
    const bool mirrors = node->op == OP_PAD && node->pad.mode != PAD_CONSTANT && inner->extent != inner->size;
    return sizes % 4 == 0 && inner->stride == 1 && !mirrors && is_in_fours(move->x) &&
           is_in_fours(node->outputs[0]);
}

// The value of padding.
static void pass_filler(Kernel *kernel, const Node *node) {
    const Tensor *y = node->outputs[0];
    if (node->op == OP_PAD && node_input(node, 1))
        pass_input(kernel, "filler", node->inputs[1], false);
    else
        DEFINE(kernel, "filler1(i) %s", pass_int(kernel, NULL, is_real(y) ? 0 : y->quant.zero_point).text);
}

static bool launch_move(Kernel *kernel, const Node *node, const Move *move) {
    const int lanes = moves_fours(move, node) ? 4 : 1;
    const int mode = node->op == OP_PAD ? (int)node->pad.mode : PAD_CONSTANT;
    int64_t count = 1;
    for (int a = 0; a < move->rank; a++) count *= move->axes[a].extent;
    void *axes = pass_table(kernel, "dims", "int4", sizeof move->axes);
    if (axes) memcpy(axes, move->axes, sizeof move->axes);
    define_flag(kernel, "FOURS", lanes == 4);
    PASS(kernel, "rank origin length width column mirrors skip x_columns y_columns", move->rank, move->origin,
         move->length, move->width, move->column, mode != PAD_CONSTANT, mode == PAD_REFLECT,
         tensor_columns(move->x), tensor_columns(node->outputs[0]));
    pass_input(kernel, "x", move->x, lanes == 4);
    pass_filler(kernel, node);
    pass_output(kernel, lanes == 4);
    return kernel_launch(kernel, OPENCL_MOVE, count / lanes, 1, 1);
}

// The planner has often had the part's writer put it there.
static bool is_in_place(const Tensor *part, const Tensor *y, int64_t column) {
    const int64_t place = column / tensor_columns(y) * y->pitch + column % tensor_columns(y);
    return !part->constant && part->device_offset == y->device_offset + (size_t)place * type_size(y->type);
}

static bool concatenate(Kernel *kernel, const Node *node) {
    const Tensor *y = node->outputs[0];
    const int64_t rows = shape_span(&y->shape, 0, node->axis);
    int64_t column = 0;
    for (int i = 0; i < node->input_count; i++) {
        Move move = whole_of(node->inputs[i], y);
        move.length = tensor_count(move.x) / rows;
        move.width = tensor_count(y) / rows;
        move.column = column;
        if (move.length && !is_in_place(move.x, y, column) && !launch_move(kernel, node, &move)) return false;
        column += move.length;
    }
    return true;
}

static void describe_copy(Move *move, const StridedCopy *copy) {
    const Walk walk = walk_copy(copy);
    move->origin = copy->offset;
    move->rank = walk.rank;
    for (int d = 0; d < walk.rank; d++)
        move->axes[d] =
            (Axis){(int32_t)walk.extent[d], 0, (int32_t)walk.extent[d], (int32_t)walk.stride[d][1]};
}

static void describe_padding(Move *move, const Node *node) {
    const Shape *in = &move->x->shape, *out = &node->outputs[0]->shape;
    move->rank = MAX(in->rank, 1);
    for (int d = 0; d < in->rank; d++)
        move->axes[in->rank - 1 - d] =
            (Axis){out->dim[d], node->pad.before[d], in->dim[d], (int32_t)shape_span(in, d + 1, in->rank)};
}

static bool move_build(Kernel *kernel, const Node *node) {
    if (node->op == OP_CONCAT) return concatenate(kernel, node);
    Move move = whole_of(node->inputs[0], node->outputs[0]);
    if (node->op == OP_COPY) describe_copy(&move, &node->copy);
    if (node->op == OP_PAD) describe_padding(&move, node);
    return launch_move(kernel, node, &move);
}

const GpuOp GPU_MOVE = {"move", is_movable, move_build, .takes_pitch = true};
