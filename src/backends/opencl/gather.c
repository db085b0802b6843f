// Gathers. A constant table goes to the device as the model stores it, and its rows are widened as they are
// picked.
#include "backends/opencl/ops.h"

#include <string.h>

// As gather.cl describes them. `sizes` are the dimensions that a row of indices runs along.
typedef struct {
    int64_t batches, slabs, picks, length;
    int depth;
    const int32_t *sizes;
} Picking;

static Picking picking_of(const Node *node) {
    const Shape *x = &node->inputs[0]->shape, *indices = &node->inputs[1]->shape;
    if (node->op == OP_GATHER_ND) {
        const int depth = tensor_columns(node->inputs[1]);
        return (Picking){1, 1, tensor_rows(node->inputs[1]), shape_span(x, depth, x->rank), depth, x->dim};
    }
    const int axis = node->gather.axis, batch_rank = node->gather.batch_rank;
    return (Picking){.batches = shape_span(x, 0, batch_rank),
                     .slabs = shape_span(x, batch_rank, axis),
                     .picks = shape_span(indices, batch_rank, indices->rank),
                     .length = shape_span(x, axis + 1, x->rank),
                     .depth = 1,
                     .sizes = &x->dim[axis]};
}

// The type of a constant table on the device. Bytes stay bytes if each block has one scale.
static Type table_type(const Tensor *table, int64_t length) {
    const Constant *constant = table->constant;
    const bool has_one_scale = constant->stored_quant.channels <= 1 || constant->channel_stride % length == 0;
    const bool stays_narrow =
        constant->stored_type == TYPE_F16 || (is_stored_in_bytes(table) && has_one_scale);
    return stays_narrow ? constant->stored_type : table->type;
}

static void pass_grids(Kernel *kernel, const Constant *constant) {
    const Quantisation *quant = &constant->stored_quant;
    const int channels = MAX(quant->channels, 1);
    float(*grids)[2] = pass_table(kernel, "grids", "float2", (size_t)channels * sizeof *grids);
    for (int c = 0; grids && c < channels; c++) {
        grids[c][0] = channel_scale(quant, c);
        grids[c][1] = (float)channel_zero_point(quant, c);
    }
    PASS(kernel, "channels channel_stride", channels, channels > 1 ? constant->channel_stride : 1);
}

// Returns whether the kernel must dequantise what it reads.
static bool pass_constant_table(Kernel *kernel, const Tensor *table, int64_t length) {
    const Type type = table_type(table, length);
    const char *name = stored_type(type);
    DEFINE(kernel, "x4(i, n) get_%s_%s((global const %s *)weights + (i), n)", length % 4 ? "part" : "whole",
           name, name);
    if (!find_weights(kernel, table, type)) {
        const void *values = type == table->type ? constant_data(table) : table->constant->stored;
        add_weights(kernel, table, type, values, (size_t)tensor_count(table) * type_size(type));
    }
    const bool dequantises = type != table->type && type_is_8_bit(type);
    if (dequantises) pass_grids(kernel, table->constant);
    return dequantises;
}

static bool gather_build(Kernel *kernel, const Node *node) {
    const Tensor *x = node->inputs[0], *indices = node->inputs[1];
    const Picking picking = picking_of(node);
    const bool whole = picking.length % 4 == 0;
    if (!x->constant) pass_input(kernel, "x", x, whole);
    define_flag(kernel, "DEQUANTISES", x->constant && pass_constant_table(kernel, x, picking.length));
    pass_input(kernel, "indices", indices, false);
    DEFINE(kernel, "Index %s", stored_type(indices->type));
    int32_t *sizes = pass_table(kernel, "sizes", "int", MAX_RANK * sizeof *sizes);
    if (sizes) memcpy(sizes, picking.sizes, (size_t)picking.depth * sizeof *sizes);
    PASS(kernel, "slabs picks depth length", picking.slabs, picking.picks, picking.depth, picking.length);
    pass_fault(kernel, "an index is out of range");
    pass_output(kernel, whole);
    return kernel_launch(kernel, OPENCL_GATHER, divide_up(picking.length, 4),
                         picking.batches * picking.slabs * picking.picks, 1);
}

const GpuOp GPU_GATHER = {.name = "gather", .supports = is_movable, .build = gather_build};
