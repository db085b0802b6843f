// Lays out a linear layer: its micro-kernel, its panels and their packed weights.
#include "backends/cpu/product/linear.h"

#include "backends/cpu/packing/narrow.h"
#include "backends/cpu/product/schedule.h"
#include "backends/cpu/product/zero_points.h"

enum { LEAN_BYTE_CYCLES = 1000 }; // so dear that the narrowest weights win

const int32_t PANEL_OF_ZEROS[MAX_NR] = {0};

const int32_t *pixel_offsets(Planner *planner, int64_t count, int64_t width, int64_t pixel_stride,
                             int64_t row_stride) {
    const int64_t height = divide_up(count, width);
    if ((double)(height - 1) * (double)row_stride + (double)(width - 1) * (double)pixel_stride > INT32_MAX) {
        error_set(planner->error, "a band of rows is larger than 2 GB");
        return NULL;
    }
    int32_t *offsets = PLANNER_NEW(planner, int32_t, height * width);
    for (int64_t y = 0; offsets && y < height; y++)
        for (int64_t x = 0; x < width; x++)
            offsets[y * width + x] = (int32_t)(y * row_stride + x * pixel_stride);
    return offsets;
}

// Whether the time to fetch the weights shows beside their multiplying: they outgrow L2 as int16, or are
// likely to meet few rows. That is judged by the kind of layer and not by M, so that a resize keeps the
// packed weights.
static bool streams_weights(const Machine *machine, const Node *node, const Filter *filter) {
    const int64_t weights = (int64_t)filter->columns * filter->segments * filter->length;
    const bool few_rows = node->op == OP_FULLY_CONNECTED ||
                          (node->op == OP_CONV && shape_span(&node->inputs[0]->shape, 1, 3) == 1);
    return filter->tensor->constant && (weights * (int64_t)sizeof(int16_t) > machine->l2 || few_rows ||
                                        node_arithmetic(node) == MATH_DYNAMIC);
}

// A matrix of int4 or int2 may keep its size, and must if it has blocks. A convolution reuses its weights so
// often that it is better off with bytes.
static Values with_low_bits(const Node *node, const Tensor *weights, Values levels) {
    const int bits = weights->constant ? type_bits(weights->constant->stored_type) : 8;
    if (bits >= 8 || levels != VALUES_8_BIT || (node->op != OP_FULLY_CONNECTED && node->op != OP_MATMUL))
        return levels;
    return (bits == 4 ? VALUES_4_BIT : VALUES_2_BIT) | (weights->quant.block ? 0 : levels);
}

// Of one call of the micro-kernel, were there only one band.
static int64_t rows_of_call(const Node *node, const Filter *filter) {
    if (node->op == OP_FULLY_CONNECTED) return tensor_count(node->outputs[0]) / filter->columns;
    if (node->op == OP_MATMUL)
        return node->inputs[1]->shape.rank == 2 ? tensor_count(node->outputs[0]) / filter->columns
                                                : node->product.m;
    const Tensor *image = node->op == OP_TRANSPOSE_CONV ? node->inputs[0] : node->outputs[0];
    const bool is_pointwise = node->op == OP_CONV &&
                              filter->segments * filter->length == tensor_columns(node->inputs[0]) &&
                              tensor_rows(image) == tensor_rows(node->inputs[0]);
    return is_pointwise ? tensor_rows(image) : shape_span(&image->shape, 1, 3);
}

static void describe_floats(const Planner *planner, const Node *node, const Filter *filter,
                            Problem *problem) {
    const Machine *machine = planner_machine(planner);
    const int64_t bytes = (int64_t)tensor_bytes(filter->tensor);
    const bool constant = filter->tensor->constant;
    // Few rows wait for large weights in any layout, so those get the one that many rows want, and only that.
    if (constant && !stays_in_l2(machine, bytes)) problem->rows = MANY_ROWS;
    // Split weights are as large as floats.
    if (planner->is_lean && narrow_type(filter)) return;
    // Weights that come with the run are converted in each, which only many rows repay.
    if (!node->needs_direct_sums && (constant || problem->rows == MANY_ROWS))
        problem->allowed_error = allowed_error(planner);
    if (allows_halves(planner, node)) problem->a |= VALUES_HALF;
}

Problem node_problem(const Planner *planner, const Node *node, const Filter *filter, ProductKind kind,
                     unsigned needs) {
    const Machine *machine = planner_machine(planner);
    const Arithmetic arithmetic = node_arithmetic(node);
    Problem problem = {.kind = kind,
                       .a = VALUES_REAL,
                       .b = VALUES_REAL,
                       .rows = (int)CLAMP(rows_of_call(node, filter), 1, MANY_ROWS),
                       .columns = filter->columns,
                       .segments = filter->segments,
                       .length = filter->length,
                       .channels = filter_tap_length(filter),
                       .is_grouped = filter->groups > 1,
                       .needs = needs};
    if (planner->threads > 1)
        problem.least_panels = machine->tuning.threads.panels_for_wide_nr * planner->threads;
    if (planner->is_lean && kind == PRODUCT_GEMM) problem.byte_cycles = LEAN_BYTE_CYCLES;
    if (arithmetic == MATH_FLOAT) {
        describe_floats(planner, node, filter, &problem);
        return problem;
    }
    problem.a = arithmetic == MATH_INT16 ? VALUES_16_BIT : VALUES_8_BIT;
    problem.b = filter_levels(filter);
    if (filter->tensor->constant) problem.weights = filter->tensor;
    // Winograd's transforms fill all 16 bits, and the epilogue of dynamic range corrects for no offset.
    if ((needs & CAN_WINOGRAD) || (arithmetic == MATH_DYNAMIC && problem.b != VALUES_8_BIT))
        problem.b = VALUES_16_BIT;
    problem.b = with_low_bits(node, filter->tensor, problem.b);
    if (kind == PRODUCT_GEMM && !planner->is_lean && streams_weights(machine, node, filter))
        problem.byte_cycles = (float)(1 / machine->tuning.memory.l3_bytes_per_cycle);
    return problem;
}

OperandFormat operand_format(const Microkernel *kernel, const Tensor *input) {
    OperandFormat format = {kernel->a_format, kernel->a_size, 0, kernel->stage};
    // Bytes move by 128 where the tensor and the instruction differ in signedness.
    if (format.format == FORMAT_BYTES)
        format.zero_point =
            input->quant.zero_point + 128 * (kernel->a_is_unsigned - (input->type == TYPE_U8));
    return format;
}

void stage_operand(const OperandFormat *format, const Tensor *tensor, Staging staging) {
    staging.type = tensor->type;
    staging.zero_point = tensor->quant.zero_point - format->zero_point;
    format->stage(&staging);
}

// Where NR is wider than the set's usual one, two usual panels do better than a wide one and a single vector.
static int panel_columns(const Linear *linear, int left) {
    const int usual = linear->kernels->nr, nr = linear->kernel->nr;
    return nr > usual && left > nr && left <= 2 * usual ? usual : MIN(left, nr);
}

static bool cut_into_panels(Planner *planner, Linear *linear) {
    const Filter *filter = &linear->filter;
    const int narrowest = MIN(linear->kernel->nr, linear->kernels->nr);
    linear->panels = PLANNER_NEW(planner, Panel, filter->groups * divide_up(filter->columns, narrowest));
    for (int group = 0; linear->panels && group < filter->groups; group++) {
        for (int column = 0, columns = 0; column < filter->columns; column += columns) {
            columns = panel_columns(linear, filter->columns - column);
            const int64_t bytes = panel_bytes(linear->kernel, filter, columns);
            linear->panels[linear->panel_count++] =
                (Panel){group * filter->columns + column, columns, group, linear->bytes, bytes, NULL};
            linear->bytes += bytes;
        }
    }
    return linear->panels != NULL;
}

bool linear_init(Planner *planner, Linear *linear, Layer layer, const Filter *filter, ProductKind kind,
                 unsigned needs) {
    const Node *node = layer.nodes[0];
    const Arithmetic arithmetic = node_arithmetic(node);
    Problem problem = node_problem(planner, node, filter, kind, needs);
    if (layer.feeds_planes || kind == PRODUCT_DEPTHWISE) problem.nr = layer.kernels->nr;
    const Microkernel *kernel = microkernel_choose(&layer.kernels->microkernels, &problem);
    *linear = (Linear){.kernels = layer.kernels,
                       .kernel = kernel,
                       .filter = *filter,
                       .operand = operand_format(kernel, node->inputs[0]),
                       .length = kernel->packer->length(kernel, filter),
                       .output_size = (int)type_size(layer_output(layer)->type),
                       .row_cycles = filter->groups * row_cycles(planner, layer.kernels, kernel, &problem),
                       .takes_gemv = kernel->gemv && arithmetic != MATH_INT16 && filter->segments == 1 &&
                                     filter->groups == 1,
                       .shared = planner->threads > 1};
    if (!cut_into_panels(planner, linear) ||
        !post_ops_init(planner, &linear->post, layer, filter->groups * filter->columns, filter->channels))
        return false;
    // Requantised results are a quarter of the size, so the same buffer holds four times the rows.
    const int64_t size = arithmetic == MATH_INT8 ? 1 : sizeof(int32_t);
    linear->chunk_rows = (int)(CHUNK_ROWS * sizeof(int32_t) / size);
    linear->buffer_rows = row_offsets(planner, linear->chunk_rows, kernel->nr * size);
    linear->resident = stays_in_l2(planner_machine(planner), linear->bytes);
    linear->zero_point_to_correct = arithmetic == MATH_INT8 ? linear->operand.zero_point : 0;
    return linear->buffer_rows && pack_offsets(planner, linear);
}

void linear_pack(const Linear *linear, int64_t origin, int panel, char *to) {
    Filter filter = linear->filter;
    filter.origin = origin;
    (linear->narrow ? pack_narrow_panel
                    : pack_panel)(&(PanelSource){linear->kernels, linear->kernel, &filter,
                                                 linear->panels[panel].column, linear->panels[panel].columns},
                                  to);
}

static void pack_in_place(const void *context, int panel, void *packed) {
    const Linear *linear = context;
    linear_pack(linear, linear->filter.origin, panel, (char *)packed + linear->panels[panel].offset);
}

// Widening is repaid by many rows, or by the time saved in fetching. A dense layer is not judged by its rows,
// so that all signatures and lengths share one copy of its weights.
static bool suits_narrow_weights(const Planner *planner, const Linear *linear) {
    if (linear->kernel->packer != &PACK_F32 || linear->kernel->kind != PRODUCT_GEMM) return false;
    if (planner->is_lean) return true;
    if (linear->resident) return false;
    const Tuning *tuning = planner_tuning(planner);
    const Node *node = linear->post.node;
    const bool is_dense = node->op == OP_FULLY_CONNECTED || node->op == OP_MATMUL;
    return (double)planner->totals.weight_count * sizeof(float) > tuning->memory.streaming_model_bytes ||
           (!is_dense && rows_of_call(node, &linear->filter) >= tuning->gemm.widening_rows);
}

static void keep_narrow(Linear *linear) {
    linear->narrow = narrow_type(&linear->filter);
    if (!linear->narrow) return;
    linear->bytes = 0;
    for (Panel *panel = linear->panels; panel < linear->panels + linear->panel_count; panel++) {
        panel->offset = linear->bytes;
        panel->bytes = narrow_panel_bytes(&linear->filter, linear_room(linear, panel->columns));
        linear->bytes += panel->bytes;
    }
}

void linear_reserve(Linear *linear, size_t *scratch) {
    if (linear->narrow)
        linear->widened =
            reserve(scratch, panel_bytes(linear->kernel, &linear->filter, linear->panels->columns));
}

bool linear_keep_weights(Planner *planner, Linear *linear) {
    const Filter *filter = &linear->filter;
    if (suits_narrow_weights(planner, linear)) keep_narrow(linear);
    const uint64_t layout = digest_number(packed_layout(linear->kernel, filter), linear->kernels->nr);
    if (filter->tensor->constant)
        linear->packed = planner_pack(
            planner, filter->tensor,
            &(Packing){.layout = linear->narrow ? digest_number(layout, type_bits(linear->narrow)) : layout,
                       .bytes = (size_t)linear->bytes,
                       .parts = linear->panel_count,
                       .reads_in_order = filter->k_stride == 1 && !filter->columns_at,
                       .fill = pack_in_place,
                       .context = linear});
    else
        linear->packed = planner_alloc(planner, linear->bytes, 1);
    if (linear->packed) correct_constant_bias(linear);
    return linear->packed && find_small_sums(planner, linear);
}

void linear_refresh(const Linear *linear) {
    if (linear->packed && !linear->filter.tensor->constant)
        for (int panel = 0; panel < linear->panel_count; panel++)
            pack_in_place(linear, panel, (char *)linear->packed);
    post_ops_refresh(&linear->post);
}

double row_cycles(const Planner *planner, const ProductKernels *kernels, const Microkernel *kernel,
                  const Problem *problem) {
    const double vectors = (double)divide_up(problem->columns, kernel->lanes);
    return microkernel_cycles(kernel, problem) +
           vectors * planner_tuning(planner)->gemm.epilogue_operations * kernels->plain_cycles;
}

double linear_cycles(const Planner *planner, const Linear *linear, int64_t rows) {
    return MAX((double)rows * linear->row_cycles,
               (double)linear->bytes / planner_tuning(planner)->memory.l2_bytes_per_cycle);
}
