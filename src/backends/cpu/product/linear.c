#include "backends/cpu/product/linear.h"

#include <string.h>

enum {
    // Rows of sums held at a time, on the stack: few, so that storing their results overlaps with the next
    // product.
    CHUNK = 24,
    // Products of an int16 and a 9-bit weight that cannot overflow an int32.
    SAFE_PRODUCTS = 256,
};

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

OperandForm operand_form(const ProductKernels *kernels, const Node *node, const Filter *filter, Use use) {
    const Arithmetic arithmetic = node_arithmetic(node);
    if (arithmetic == MATH_FLOAT || use == USE_DEPTHWISE) return (OperandForm){FORM_FLOATS, sizeof(float), 0};
    if (!kernels->gemm_i8 || use != USE_GEMM || arithmetic == MATH_INT16 || !filter_fits_bytes(filter))
        return (OperandForm){FORM_SHORTS, sizeof(int16_t), 0};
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
    if (floats || depthwise) {
        linear->packing = floats ? PACK_FLOATS : PACK_WHOLE_FLOATS;
        linear->kernel = !depthwise ? kernels->gemm : floats ? kernels->depthwise : kernels->depthwise_exact;
        return;
    }
    if (linear->operand.form == FORM_BYTES) {
        linear->packing = PACK_DOT;
        linear->kernel = kernels->gemm_i8;
        return;
    }
    // Widening bytes in the inner loop costs a tenth of its speed. Weights that are large, or are used for
    // few
    // rows, repay that in memory traffic.
    const bool streamed = packed_bytes(kernels, filter, PACK_SHORTS, filter->columns) > machine->l2 ||
                          tensor_rows(linear->epilogue.output) < kernels->tile_rows ||
                          linear->epilogue.arithmetic == MATH_DYNAMIC;
    const bool bytes = use == USE_GEMM && filter->tensor->constant && streamed && filter_fits_bytes(filter);
    linear->packing = bytes ? PACK_BYTES : PACK_SHORTS;
    linear->kernel = kernels->gemm_i16[bytes];
}

// Requantised results are a quarter of the size, so the same buffer holds four times the rows.
static int chunk_rows(const Linear *linear) {
    return linear->epilogue.arithmetic == MATH_INT8 ? 4 * CHUNK : CHUNK;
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
    const int chunk = chunk_rows(linear);
    linear->buffer_rows =
        row_offsets(planner, chunk, kernels->panel * (int64_t)sizeof(int32_t) * CHUNK / chunk);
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
    return true;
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
    return linear->packed != NULL;
}

void linear_refresh(const Linear *linear) {
    if (linear->packed && !linear->filter.tensor->constant) pack_all(linear, (char *)linear->packed);
    epilogue_refresh(&linear->epilogue);
}

double linear_cycles(const Linear *linear, int64_t rows) {
    const Filter *filter = &linear->filter;
    const double vectors =
        (double)filter->groups * (double)divide_up(filter->columns, linear->kernels->lanes);
    const ProductKernels *kernels = linear->kernels;
    const Form form = linear->operand.form;
    const double per_product = form == FORM_BYTES    ? kernels->i8_cycles
                               : form == FORM_SHORTS ? kernels->i16_cycles
                                                     : kernels->float_cycles;
    const double finish = 6 * kernels->plain_cycles;
    const double arithmetic =
        (double)rows * vectors * (per_product * filter->segments * filter->length + finish);
    return MAX(arithmetic, (double)linear->bytes / 16);
}

// Runs the chain over results in the buffer, and moves them on to an inner sink.
static void chain_into(const Linear *linear, const Panel *panel, const Gemm *gemm, const Sink *sink) {
    const Tensor *output = linear->epilogue.output;
    const int64_t pitch = gemm->c_rows[1];
    chain_apply(linear->epilogue.chain, &(Patch){gemm->c, pitch / (int64_t)type_size(output->type),
                                                 sink->first_row, gemm->rows, panel->column, panel->columns});
    stage_operand(
        linear->kernels, sink->inner, output,
        (Stage){gemm->rows, panel->columns, gemm->c, pitch, .to = sink->data, .to_rows = sink->rows});
}

// Sums in int64, from runs of products that are short enough for int32.
static void apply_int16(const Linear *linear, const Panel *panel, const Gemm *whole, const Sink *sink) {
    const int stride = linear->kernels->panel;
    const int64_t element_bytes = panel->bytes / ((int64_t)whole->segments * whole->length);
    const int together = MAX(SAFE_PRODUCTS / whole->length, 1);
    int64_t totals[CHUNK * MAX_PANEL];
    memset(totals, 0, (size_t)whole->rows * stride * sizeof *totals);
    for (int segment = 0; segment < whole->segments; segment += together) {
        for (int first = 0; first < whole->length; first += SAFE_PRODUCTS) {
            Gemm part = *whole;
            part.bias = PANEL_OF_ZEROS;
            part.segments = MIN(together, whole->segments - segment);
            part.length = MIN(SAFE_PRODUCTS, whole->length - first);
            part.a += first * sizeof(int16_t);
            part.a_segments += segment;
            part.weights =
                (const char *)whole->weights + ((int64_t)segment * whole->length + first) * element_bytes;
            linear->kernel(&part);
            for (int row = 0; row < whole->rows; row++)
                for (int c = 0; c < panel->columns; c++)
                    totals[row * stride + c] += ((const int32_t *)part.c)[row * stride + c];
        }
    }
    const int64_t *bias = (const int64_t *)linear->epilogue.bias + panel->column;
    for (int row = 0; row < whole->rows; row++) {
        int16_t *to = (int16_t *)(sink->data + sink->rows[row]);
        for (int c = 0; c < panel->columns; c++) {
            const int64_t sum = (int64_t)((uint64_t)totals[row * stride + c] + (uint64_t)bias[c]);
            to[c] = (int16_t)round_to(&whole->finish.rounding, (float)sum * whole->finish.multipliers[c]);
        }
    }
}

static const int32_t *column_sums(const Linear *linear, const Panel *panel, const char *weights) {
    if (linear->packing != PACK_DOT) return NULL;
    return (const int32_t *)(weights + panel->bytes) - round_up(panel->columns, linear->kernels->lanes);
}

// For results that need more than the kernel's own finish. `gemm` is aimed at a buffer, and its sink is
// `sink`.
static void apply_chunk(const Linear *linear, const Panel *panel, Gemm *gemm, const Sink *sink) {
    if (linear->epilogue.arithmetic == MATH_INT16) {
        apply_int16(linear, panel, gemm, sink);
    } else if (linear->epilogue.arithmetic == MATH_DYNAMIC) {
        const void *bias = gemm->bias, *a = gemm->a;
        gemm->bias = PANEL_OF_ZEROS;
        linear->kernel(gemm);
        gemm->bias = bias;
        gemm->a = gemm->c;
        gemm->c = sink->data;
        gemm->c_rows = sink->rows;
        linear->kernels->dequantise(gemm);
        gemm->a = a;
    } else if (sink->inner) {
        linear->kernel(gemm);
        chain_into(linear, panel, gemm, sink);
    }
}

static void apply_in_chunks(const Linear *linear, const Panel *panel, Gemm *gemm, const Operand *operand,
                            const Sink *sink) {
    _Alignas(BUFFER_ALIGNMENT) int32_t buffer[CHUNK * MAX_PANEL];
    const int chunk = chunk_rows(linear);
    Finish *finish = &gemm->finish;
    finish->column_sums = column_sums(linear, panel, gemm->weights);

    for (int row = 0; row < operand->count; row += gemm->rows) {
        const int left = operand->count - row;
        gemm->rows = left <= chunk ? left : left < chunk * 3 / 2 ? chunk / 2 : chunk;
        gemm->a_rows = operand->rows + row;
        gemm->c = (char *)buffer;
        gemm->c_rows = linear->buffer_rows;
        if (operand->scales) {
            finish->row_scales = operand->scales + row;
            finish->row_centres = operand->centres + row;
        }
        apply_chunk(linear, panel, gemm,
                    &(Sink){sink->data, sink->rows + row, sink->first_row + row, sink->inner});
        if (finish->addend) finish->addend += gemm->rows * finish->addend_pitch;
        gemm->ahead.start = NULL;
    }
}

// A share of the next band, if that is named; else the next panel.
static Ahead look_ahead(const Linear *linear, const Operand *operand, int panel) {
    if (operand->next.start) {
        const int64_t share = operand->next.bytes / linear->panel_count;
        return (Ahead){operand->next.start + panel * share, share};
    }
    if (operand->panel || (linear->light && operand->count == 1)) return (Ahead){0};
    const Panel *next = &linear->panels[panel + 1 < linear->panel_count ? panel + 1 : 0];
    return (Ahead){linear->packed + next->offset, next->bytes};
}

// A dot product cannot take the centre off each byte, so the bias takes it off the whole sum.
static void centre_bias(const Linear *linear, const Panel *panel, Gemm *gemm, uint32_t bias[MAX_PANEL]) {
    const int32_t *sums = column_sums(linear, panel, gemm->weights);
    for (int c = 0; c < round_up(panel->columns, linear->kernels->lanes); c++)
        bias[c] = ((const uint32_t *)gemm->bias)[c] - (uint32_t)sums[c] * (uint32_t)linear->operand.centre;
    gemm->bias = bias;
}

// Takes the whole panels, moves the sink past them, and gives the next panel.
static int apply_to_one_row(const Linear *linear, const Operand *operand, int first_panel, int last_panel,
                            Gemm *gemm, Sink *sink) {
    const Epilogue *epilogue = &linear->epilogue;
    const Panel *first = &linear->panels[first_panel];
    const bool dynamic = epilogue->arithmetic == MATH_DYNAMIC;
    if (linear->panels[last_panel - 1].columns < linear->kernels->panel) last_panel--;
    gemm->columns = (last_panel - first_panel) * linear->kernels->panel;
    gemm->a = operand->data + operand->rows[0] + operand->segments[0];
    gemm->weights = linear->packed + first->offset;
    gemm->bias = (const float *)epilogue->bias + first->column;
    gemm->c = sink->data + sink->rows[0];
    gemm->ahead.start = linear->light ? NULL : linear->packed;
    gemm->finish.row_scales = dynamic ? operand->scales : NULL;
    gemm->finish.row_centres = dynamic ? operand->centres : &linear->operand.centre;
    epilogue_aim(epilogue, sink->first_row, first->column, &gemm->finish);
    linear->kernels->one_row(gemm);
    sink->data += (int64_t)gemm->columns * linear->output_size;
    return last_panel;
}

// Sets the members of `gemm` one by one: clearing it would take longer than a small product.
void linear_apply(const Linear *linear, const Operand *operand, int first_panel, int last_panel,
                  const Sink *sink) {
    const Epilogue *epilogue = &linear->epilogue;
    const bool finishes = (epilogue->arithmetic == MATH_FLOAT || epilogue->arithmetic == MATH_INT8) &&
                          !(sink->inner && epilogue->chain);
    const int size = sink->inner ? sink->inner->size : linear->output_size;
    Sink part = *sink;
    uint32_t bias[MAX_PANEL];
    Gemm gemm;
    gemm.segments = linear->filter.segments;
    gemm.length = linear->length;
    gemm.a_segments = operand->segments;
    gemm.c_segments = NULL;
    gemm.finish = epilogue->finish;
    if (finishes && sink->inner) {
        gemm.finish.form = sink->inner->form;
        gemm.finish.rounding.zero_point = sink->inner->centre;
    }
    if (operand->count == 1 && linear->takes_one_row && !sink->inner && !operand->panel)
        first_panel = apply_to_one_row(linear, operand, first_panel, last_panel, &gemm, &part);
    for (int i = first_panel; i < last_panel; i++) {
        const Panel *panel = &linear->panels[i];
        gemm.rows = operand->count;
        gemm.columns = panel->columns;
        gemm.a = operand->data + panel->group * operand->group_stride;
        gemm.a_rows = operand->rows;
        gemm.weights = operand->panel ? operand->panel : linear->packed + panel->offset;
        gemm.bias = (const float *)epilogue->bias + panel->column;
        gemm.c = part.data;
        gemm.c_rows = part.rows;
        gemm.ahead = look_ahead(linear, operand, i);
        gemm.cold_bytes = finishes && linear->shared && !sink->inner ? panel->columns * size : 0;
        epilogue_aim(epilogue, sink->first_row, panel->column, &gemm.finish);
        if (linear->packing == PACK_DOT && epilogue->arithmetic == MATH_INT8)
            centre_bias(linear, panel, &gemm, bias);
        if (finishes)
            linear->kernel(&gemm);
        else
            apply_in_chunks(linear, panel, &gemm, operand, &part);
        part.data += (int64_t)panel->columns * size;
    }
}

void linear_to_output(const Linear *linear, const Operand *operand, int first_panel, int last_panel,
                      int64_t first_row, const int32_t *output_rows) {
    const Tensor *output = linear->epilogue.output;
    char *data = (char *)output->data +
                 (first_row * output->pitch + linear->panels[first_panel].column) * linear->output_size;
    linear_apply(linear, operand, first_panel, last_panel,
                 &(Sink){.data = data, .rows = output_rows, .first_row = first_row});
    linear_chain(linear, first_panel, last_panel, first_row, operand->count);
}

void linear_chain(const Linear *linear, int first_panel, int last_panel, int64_t first_row, int64_t rows) {
    const Panel *first = &linear->panels[first_panel], *last = &linear->panels[last_panel - 1];
    chain_output(linear->epilogue.chain, linear->epilogue.output, first_row, rows, first->column,
                 last->column + last->columns - first->column);
}
