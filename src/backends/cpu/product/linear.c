// Lays out a linear layer: its kernel, its panels and their packed weights.
#include "backends/cpu/product/linear.h"

#include "backends/cpu/product/zero_points.h"

const int32_t PANEL_OF_ZEROS[MAX_PANEL] = {0};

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

// The depthwise kernel for bytes takes whole panels, which must not be far emptier than whole vectors.
static bool takes_bytes(const ProductKernels *kernels, Arithmetic arithmetic, const Filter *filter, Use use) {
    if (!kernels->gemm_i8 || use == USE_TRANSFORMED) return false;
    if (use == USE_DEPTHWISE &&
        (filter->segments > MAX_BYTE_TAPS ||
         2 * round_up(filter->columns, kernels->panel) >= 3 * round_up(filter->columns, kernels->lanes)))
        return false;
    return arithmetic == MATH_INT8 ? filter_fits_dot(filter)
                                   : arithmetic == MATH_DYNAMIC && filter_fits_bytes(filter);
}

OperandForm operand_form(const ProductKernels *kernels, const Node *node, const Filter *filter, Use use) {
    const Arithmetic arithmetic = node_arithmetic(node);
    if (!takes_bytes(kernels, arithmetic, filter, use))
        return arithmetic == MATH_FLOAT || use == USE_DEPTHWISE
                   ? (OperandForm){FORM_FLOATS, sizeof(float), 0}
                   : (OperandForm){FORM_SHORTS, sizeof(int16_t), 0};
    const Tensor *input = node->inputs[0];
    return (OperandForm){
        FORM_BYTES, 1, input->quant.zero_point + 128 * (kernels->dot_is_unsigned - (input->type == TYPE_U8))};
}

void stage_operand(const ProductKernels *kernels, const OperandForm *form, const Tensor *tensor,
                   Stage stage) {
    stage.type = tensor->type;
    stage.zero_point = tensor->quant.zero_point - form->centre;
    (form->form == FORM_BYTES    ? kernels->stage_bytes
     : form->form == FORM_SHORTS ? kernels->stage_shorts
                                 : kernels->stage_floats)(&stage);
}

bool dots_pay(const ProductKernels *kernels, int columns, int segments, int length) {
    const int64_t summing = 8; // across the lanes, as a number of multiply-adds
    return columns * (segments * divide_up(length, kernels->lanes) + summing) <
           (int64_t)segments * length * 3 / 4;
}

static void choose_kernel(const Machine *machine, Linear *linear, Use use) {
    const ProductKernels *kernels = linear->kernels;
    const Filter *filter = &linear->filter;
    const bool floats = linear->epilogue.arithmetic == MATH_FLOAT, depthwise = use == USE_DEPTHWISE;
    if (floats && use == USE_GEMM && dots_pay(kernels, filter->columns, filter->segments, filter->length)) {
        linear->packing = PACK_COLUMNS;
        linear->kernel = kernels->dots;
        return;
    }
    if (linear->operand.form == FORM_BYTES) {
        linear->packing = depthwise ? PACK_TAPS : PACK_DOT;
        linear->kernel = depthwise ? kernels->depthwise_bytes : kernels->gemm_i8;
        return;
    }
    if (floats || depthwise) {
        linear->packing = floats ? PACK_FLOATS : PACK_WHOLE_FLOATS;
        linear->kernel = !depthwise ? kernels->gemm : floats ? kernels->depthwise : kernels->depthwise_exact;
        return;
    }
    // Widening bytes in the inner loop costs a tenth of its speed. Weights that are large, or are used for
    // few rows, repay that in memory traffic.
    const bool streamed = packed_bytes(kernels, filter, PACK_SHORTS, filter->columns) > machine->l2 ||
                          tensor_rows(linear->epilogue.output) < kernels->tile_rows ||
                          linear->epilogue.arithmetic == MATH_DYNAMIC;
    const bool bytes = use == USE_GEMM && filter->tensor->constant && streamed && filter_fits_bytes(filter);
    linear->packing = bytes ? PACK_BYTES : PACK_SHORTS;
    linear->kernel = kernels->gemm_i16[bytes];
}

// The rows play no part, so that a resize finds the same packed weights.
static int choose_width(const Planner *planner, const Linear *linear, Layer layer) {
    const ProductKernels *kernels = linear->kernels;
    if (linear->kernel != kernels->gemm || linear->filter.length % 4 || layer.feeds_planes)
        return kernels->panel;
    // Threads may share a layer by its panels, and then need several to get as much each.
    const bool enough =
        planner->threads == 1 || linear->filter.columns >= 4L * planner->threads * kernels->wide_panel;
    return enough ? kernels->wide_panel : kernels->panel;
}

// Two usual panels do better than a wide one and a single vector.
static int panel_columns(const Linear *linear, int left) {
    const int usual = linear->kernels->panel;
    return left > linear->width && left <= 2 * usual ? usual : MIN(left, linear->width);
}

bool linear_init(Planner *planner, Linear *linear, Layer layer, const Filter *filter, Use use) {
    const ProductKernels *kernels = &planner_machine(planner)->kernels.products;
    const int count = filter->groups * (int)divide_up(filter->columns, kernels->panel);
    *linear = (Linear){.kernels = kernels,
                       .filter = *filter,
                       .operand = operand_form(kernels, layer.nodes[0], filter, use),
                       .output_size = (int)type_size(layer_output(layer)->type),
                       .shared = planner->threads > 1,
                       .panels = PLANNER_NEW(planner, Panel, count)};
    if (!linear->panels ||
        !epilogue_init(planner, &linear->epilogue, layer, filter->groups * filter->columns, filter->channels))
        return false;
    // Requantised results are a quarter of the size, so the same buffer holds four times the rows.
    const int64_t size = linear->epilogue.arithmetic == MATH_INT8 ? 1 : sizeof(int32_t);
    linear->chunk_rows = (int)(CHUNK_ROWS * sizeof(int32_t) / size);
    linear->buffer_rows = row_offsets(planner, linear->chunk_rows, kernels->panel * size);
    if (!linear->buffer_rows) return false;
    choose_kernel(planner_machine(planner), linear, use);
    linear->width = choose_width(planner, linear, layer);
    linear->takes_one_row =
        kernels->one_row && linear->packing == (kernels->gemm_i8 ? PACK_DOT : PACK_BYTES) &&
        linear->epilogue.arithmetic != MATH_INT16 && filter->segments == 1 && filter->groups == 1;
    linear->length = packed_length(kernels, filter, linear->packing);
    for (int group = 0; group < filter->groups; group++) {
        for (int column = 0, columns = 0; column < filter->columns; column += columns) {
            columns = panel_columns(linear, filter->columns - column);
            const int64_t bytes = packed_bytes(kernels, filter, linear->packing, columns);
            linear->panels[linear->panel_count++] =
                (Panel){group * filter->columns + column, columns, group, linear->bytes, bytes};
            linear->bytes += bytes;
        }
    }
    linear->tile_rows =
        linear->panels->columns > kernels->panel ? kernels->wide_tile_rows : kernels->tile_rows;
    linear->light = linear->bytes <= planner_machine(planner)->l2 / 4;
    linear->bias_centre = linear->epilogue.arithmetic == MATH_INT8 ? linear->operand.centre : 0;
    return pack_excess(planner, linear);
}

void linear_pack(const Linear *linear, int64_t origin, int panel, char *to) {
    Filter filter = linear->filter;
    filter.origin = origin;
    filter_pack(linear->kernels, &filter, linear->packing, linear->panels[panel].column,
                linear->panels[panel].columns, to);
}

static void pack_all(const void *context, void *packed) {
    const Linear *linear = context;
    for (int panel = 0; panel < linear->panel_count; panel++)
        linear_pack(linear, linear->filter.origin, panel, (char *)packed + linear->panels[panel].offset);
}

bool linear_keep_weights(Planner *planner, Linear *linear) {
    const Filter *filter = &linear->filter;
    if (filter->tensor->constant)
        linear->packed =
            planner_pack(planner, filter->tensor,
                         layout_mix(filter_layout(linear->kernels, filter, linear->packing), linear->width),
                         (size_t)linear->bytes, pack_all, linear);
    else
        linear->packed = planner_alloc(planner, linear->bytes, 1);
    if (linear->packed) centre_constant_bias(linear);
    return linear->packed != NULL;
}

void linear_refresh(const Linear *linear) {
    if (linear->packed && !linear->filter.tensor->constant) pack_all(linear, (char *)linear->packed);
    epilogue_refresh(&linear->epilogue);
}

double vector_cycles(const ProductKernels *kernels, Form form, double length) {
    const double per_product = form == FORM_BYTES    ? kernels->i8_cycles
                               : form == FORM_SHORTS ? kernels->i16_cycles
                                                     : kernels->float_cycles;
    return per_product * length + 6 * kernels->plain_cycles;
}

double linear_cycles(const Linear *linear, int64_t rows) {
    const Filter *filter = &linear->filter;
    const double vectors =
        (double)filter->groups * (double)divide_up(filter->columns, linear->kernels->lanes);
    // Interleaving taps costs about what their dot product saves.
    const Form form = linear->packing == PACK_TAPS ? FORM_FLOATS : linear->operand.form;
    const double each = vector_cycles(linear->kernels, form, (double)filter->segments * filter->length);
    return MAX((double)rows * vectors * each, (double)linear->bytes / 16);
}
