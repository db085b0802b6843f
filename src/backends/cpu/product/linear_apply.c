// Applies a linear layer to rows: straight from the kernel where its finish is enough, else through a buffer.
#include "backends/cpu/product/linear.h"
#include "backends/cpu/product/zero_points.h"

#include <string.h>

enum { SAFE_PRODUCTS = 256 }; // of an int16 and a 9-bit weight, that cannot overflow an int32

// Runs any chain over results in the buffer, and moves them on to an inner sink.
static void chain_into(const Linear *linear, const Panel *panel, const Gemm *gemm, const Sink *sink) {
    const Tensor *output = linear->epilogue.output;
    const int64_t pitch = gemm->c_rows[1];
    if (linear->epilogue.chain)
        chain_apply(linear->epilogue.chain,
                    &(Patch){gemm->c, pitch / (int64_t)type_size(output->type), sink->first_row, gemm->rows,
                             panel->column, panel->columns});
    stage_operand(
        linear->kernels, sink->inner, output,
        (Stage){gemm->rows, panel->columns, gemm->c, pitch, .to = sink->data, .to_rows = sink->rows});
}

// Sums in int64, from runs of products that are short enough for int32.
static void apply_int16(const Linear *linear, const Panel *panel, const Gemm *whole, const Sink *sink) {
    const int stride = linear->kernels->panel;
    const int64_t element_bytes = panel->bytes / ((int64_t)whole->segments * whole->length);
    const int together = MAX(SAFE_PRODUCTS / whole->length, 1);
    int64_t totals[CHUNK_ROWS * MAX_PANEL];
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

// For results that need more than the kernel's own finish.
static void apply_in_chunks(const Linear *linear, const Panel *panel, Gemm *gemm, const Operand *operand,
                            const Sink *sink) {
    _Alignas(BUFFER_ALIGNMENT) int32_t buffer[CHUNK_ROWS * MAX_PANEL];
    const int chunk = linear->chunk_rows;
    Finish *finish = &gemm->finish;
    for (int row = 0; row < operand->count; row += gemm->rows) {
        const int left = operand->count - row;
        gemm->rows = left <= chunk ? left : left < chunk * 3 / 2 ? chunk / 2 : chunk;
        gemm->a_rows = operand->rows + row;
        gemm->c = (char *)buffer;
        gemm->c_rows = linear->buffer_rows;
        if (operand->row_bias) gemm->row_bias = operand->row_bias + row;
        const Sink part = {sink->data, sink->rows + row, sink->first_row + row, sink->inner};
        if (sink->inner) {
            linear->kernel(gemm);
            chain_into(linear, panel, gemm, &part);
        } else {
            apply_int16(linear, panel, gemm, &part);
        }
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

// Whether the kernel's own finish gives what the sink wants.
static bool finishes_in_kernel(const Linear *linear, const OperandForm *inner) {
    if (!inner) return linear->epilogue.arithmetic != MATH_INT16;
    return !linear->epilogue.chain && (linear->packing != PACK_TAPS || inner->form == FORM_BYTES);
}

// Takes the whole panels, moves the sink past them, and gives the next panel.
static int apply_to_one_row(const Linear *linear, const Operand *operand, int first_panel, int last_panel,
                            Gemm *gemm, Sink *sink) {
    const Epilogue *epilogue = &linear->epilogue;
    const Panel *first = &linear->panels[first_panel];
    if (linear->panels[last_panel - 1].columns < linear->kernels->panel) last_panel--;
    gemm->columns = (last_panel - first_panel) * linear->kernels->panel;
    gemm->a = operand->data + operand->rows[0] + operand->segments[0];
    gemm->weights = linear->packed + first->offset;
    gemm->bias = (const float *)epilogue->bias + first->column;
    gemm->c = sink->data + sink->rows[0];
    gemm->ahead.start = linear->light ? NULL : linear->packed;
    if (epilogue->arithmetic != MATH_DYNAMIC) gemm->finish.row_centres = &linear->bias_centre;
    epilogue_aim(epilogue, sink->first_row, first->column, &gemm->finish);
    linear->kernels->one_row(gemm);
    sink->data += (int64_t)gemm->columns * linear->output_size;
    return last_panel;
}

// Sets the members of `gemm` one by one: clearing it would take longer than a small product.
void linear_apply(const Linear *linear, const Operand *operand, int first_panel, int last_panel,
                  const Sink *sink) {
    const Epilogue *epilogue = &linear->epilogue;
    const bool finishes = finishes_in_kernel(linear, sink->inner),
               dynamic = epilogue->arithmetic == MATH_DYNAMIC;
    const bool has_room = finishes && sink->inner && epilogue->arithmetic == MATH_INT8;
    const int size = sink->inner ? sink->inner->size : linear->output_size;
    Sink part = *sink;
    uint32_t bias[MAX_PANEL];
    Gemm gemm;
    gemm.segments = linear->filter.segments;
    gemm.length = linear->length;
    gemm.a_segments = operand->segments;
    gemm.c_segments = NULL;
    gemm.row_bias = operand->row_bias;
    gemm.finish = epilogue->finish;
    gemm.finish.row_scales = operand->scales;
    gemm.finish.row_centres = operand->centres;
    if (finishes && sink->inner) {
        gemm.finish.form = sink->inner->form;
        gemm.finish.rounding.zero_point = sink->inner->centre;
    }
    if (operand->count == 1 && linear->takes_one_row && !sink->inner && !operand->panel)
        first_panel = apply_to_one_row(linear, operand, first_panel, last_panel, &gemm, &part);
    for (int i = first_panel; i < last_panel; i++) {
        const Panel *panel = &linear->panels[i];
        gemm.rows = operand->count;
        gemm.columns = has_room ? linear_room(linear, panel->columns) : panel->columns;
        gemm.a = operand->data + panel->group * operand->group_stride;
        gemm.a_rows = operand->rows;
        gemm.weights = operand->panel ? operand->panel : linear->packed + panel->offset;
        gemm.bias = dynamic ? PANEL_OF_ZEROS : (const int32_t *)epilogue->bias + panel->column;
        gemm.finish.column_sums = column_sums(linear, panel, gemm.weights);
        gemm.c = part.data;
        gemm.c_rows = part.rows;
        gemm.ahead = look_ahead(linear, operand, i);
        gemm.cold_bytes = finishes && linear->shared && !sink->inner ? panel->columns * size : 0;
        epilogue_aim(epilogue, sink->first_row, panel->column, &gemm.finish);
        if (linear->bias_centre) {
            centre_bias(linear, panel, gemm.weights, gemm.bias, bias);
            gemm.bias = bias;
        }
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
