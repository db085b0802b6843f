// Applies a linear layer to rows: straight from the kernel where its epilogue is enough, else through a
// buffer.
#include "backends/cpu/product/linear.h"
#include "backends/cpu/product/long_sums.h"
#include "backends/cpu/product/zero_points.h"

// Runs any chain over results in the buffer, and moves them on to an inner sink.
static void chain_into(const Linear *linear, const Panel *panel, const Gemm *gemm, const Sink *sink,
                       Buffers *buffers) {
    const Tensor *output = linear->post.output;
    const int64_t pitch = gemm->c_rows[1];
    if (linear->post.chain)
        chain_apply(linear->post.chain,
                    &(Patch){gemm->c, pitch / (int64_t)type_size(output->type), sink->first_row, gemm->rows,
                             panel->column, panel->columns},
                    buffers);
    stage_operand(
        sink->inner, output,
        (Staging){gemm->rows, panel->columns, gemm->c, pitch, .to = sink->data, .to_rows = sink->rows});
}

// For results that need more than the kernel's own epilogue.
static void apply_in_chunks(const Linear *linear, const Panel *panel, Gemm *gemm, const Operand *operand,
                            const Sink *sink) {
    const int chunk = linear->chunk_rows;
    Epilogue *epilogue = &gemm->epilogue;
    gemm->line = 0;
    for (int row = 0; row < operand->count; row += gemm->rows) {
        const int left = operand->count - row;
        gemm->rows = left <= chunk ? left : left < chunk * 3 / 2 ? chunk / 2 : chunk;
        gemm->a_rows = operand->rows + row;
        gemm->c = (char *)operand->buffers->chunk;
        gemm->c_rows = linear->buffer_rows;
        if (operand->row_bias) gemm->row_bias = operand->row_bias + row;
        const Sink part = {sink->data, sink->rows + row, sink->first_row + row, sink->inner};
        if (sink->inner) {
            linear->kernel->run(gemm);
            chain_into(linear, panel, gemm, &part, operand->buffers);
        } else {
            apply_long_sums(linear, panel, gemm, &part, operand->buffers);
        }
        if (epilogue->addend) epilogue->addend += gemm->rows * epilogue->addend_pitch;
        gemm->prefetch.start = NULL;
    }
}

// A share of the next band, if that is named; else the next panel.
static Prefetch next_prefetch(const Linear *linear, const Operand *operand, int panel) {
    if (operand->next.start) {
        const int64_t share = operand->next.bytes / linear->panel_count;
        return (Prefetch){operand->next.start + panel * share, share};
    }
    if (operand->panel || (linear->resident && operand->count == 1)) return (Prefetch){0};
    const Panel *next = &linear->panels[panel + 1 < linear->panel_count ? panel + 1 : 0];
    return (Prefetch){linear->packed + next->offset, next->bytes};
}

static const void *panel_weights(const Linear *linear, const Operand *operand, const Panel *panel) {
    if (operand->panel) return operand->panel;
    const char *packed = linear->packed + panel->offset;
    if (!linear->narrow) return packed;
    float *widened = (float *)(scratch_after(operand->buffers) + linear->widened);
    linear->kernels->widen(&(NarrowPanel){linear->narrow, packed,
                                          (int64_t)linear->filter.segments * linear->length,
                                          linear_room(linear, panel->columns), widened});
    return widened;
}

// Whether the kernel's own epilogue gives what the sink wants.
static bool epilogue_suffices(const Linear *linear, const OperandFormat *inner) {
    if (!inner) return linear->post.arithmetic != MATH_INT16;
    if (inner->format == FORMAT_HALVES && (linear->operand.format != FORMAT_HALVES || linear->post.addend))
        return false;
    return !linear->post.chain && (!linear_is_byte_depthwise(linear) || inner->format == FORMAT_BYTES);
}

// For a single row. Takes the whole panels, moves the sink past them, and gives the next panel.
static int apply_gemv(const Linear *linear, const Operand *operand, int first_panel, int last_panel,
                      Gemm *gemm, Sink *sink) {
    const PostOps *post = &linear->post;
    const Panel *first = &linear->panels[first_panel];
    if (linear->panels[last_panel - 1].columns < linear->kernel->nr) last_panel--;
    gemm->columns = (last_panel - first_panel) * linear->kernel->nr;
    gemm->a = operand->data + operand->rows[0] + operand->segments[0];
    gemm->weights = linear->packed + first->offset;
    gemm->bias = (const float *)post->bias + first->column;
    gemm->c = sink->data + sink->rows[0];
    if (post->arithmetic != MATH_DYNAMIC) gemm->epilogue.row_zero_points = &linear->zero_point_to_correct;
    post_ops_aim(post, sink->first_row, first->column, &gemm->epilogue);
    linear->kernel->gemv(gemm);
    sink->data += (int64_t)gemm->columns * linear->output_size;
    return last_panel;
}

// Sets the members of `gemm` one by one: clearing it would take longer than a small product.
void linear_apply(const Linear *linear, const Operand *operand, int first_panel, int last_panel,
                  const Sink *sink) {
    INVARIANT(0 <= first_panel && first_panel < last_panel && last_panel <= linear->panel_count);
    const PostOps *post = &linear->post;
    const bool suffices = epilogue_suffices(linear, sink->inner), dynamic = post->arithmetic == MATH_DYNAMIC;
    const bool has_room = suffices && sink->inner && post->arithmetic == MATH_INT8;
    const int size = sink->inner ? sink->inner->size : linear->output_size;
    Sink part = *sink;
    uint32_t bias[MAX_NR];
    Gemm gemm;
    gemm.segments = linear->filter.segments;
    gemm.length = linear->length;
    gemm.block = linear->filter.tensor->quant.block;
    gemm.a_segments = operand->segments;
    gemm.c_segments = NULL;
    gemm.scratch = operand->buffers->gemm;
    gemm.row_bias = operand->row_bias;
    gemm.epilogue = post->epilogue;
    gemm.epilogue.row_scales = operand->scales;
    gemm.epilogue.row_zero_points = operand->zero_points;
    if (suffices && sink->inner) {
        gemm.epilogue.format = sink->inner->format;
        gemm.epilogue.rounding.zero_point = sink->inner->zero_point;
    }
    if (operand->count == 1 && linear->takes_gemv && !sink->inner && !operand->panel)
        first_panel = apply_gemv(linear, operand, first_panel, last_panel, &gemm, &part);
    for (int i = first_panel; i < last_panel; i++) {
        const Panel *panel = &linear->panels[i];
        gemm.rows = operand->count;
        gemm.line = operand->line;
        gemm.columns = has_room ? linear_room(linear, panel->columns) : panel->columns;
        gemm.a = operand->data + panel->group * operand->group_stride;
        gemm.a_rows = operand->rows;
        gemm.weights = panel_weights(linear, operand, panel);
        gemm.bias = dynamic ? PANEL_OF_ZEROS : (const int32_t *)post->bias + panel->column;
        gemm.epilogue.column_sums = column_sums(linear->kernel, gemm.weights, panel->bytes, panel->columns);
        gemm.c = part.data;
        gemm.c_rows = part.rows;
        gemm.prefetch = next_prefetch(linear, operand, i);
        gemm.prefetch_c_bytes = suffices && linear->shared && !sink->inner ? panel->columns * size : 0;
        post_ops_aim(post, sink->first_row, panel->column, &gemm.epilogue);
        if (linear->zero_point_to_correct) {
            correct_bias(linear, panel, gemm.weights, gemm.bias, bias);
            gemm.bias = bias;
        }
        gemm.epilogue.small_sums = panel->small_bias && gemm.epilogue.format == FORMAT_BYTES;
        if (gemm.epilogue.small_sums) {
            gemm.bias = panel->small_bias;
            gemm.epilogue.multipliers = linear->small_multipliers + panel->column;
            gemm.epilogue.small_rounding = small_rounding(&gemm.epilogue.rounding);
        }
        if (suffices)
            linear->kernel->run(&gemm);
        else
            apply_in_chunks(linear, panel, &gemm, operand, &part);
        part.data += (int64_t)panel->columns * size;
    }
}

void linear_to_output(const Linear *linear, const Operand *operand, int first_panel, int last_panel,
                      int64_t first_row, const int32_t *output_rows) {
    const Tensor *output = linear->post.output;
    char *data = (char *)output->data +
                 (first_row * output->pitch + linear->panels[first_panel].column) * linear->output_size;
    linear_apply(linear, operand, first_panel, last_panel,
                 &(Sink){.data = data, .rows = output_rows, .first_row = first_row});
    linear_chain(linear, first_panel, last_panel, first_row, operand->count, operand->buffers);
}

void linear_chain(const Linear *linear, int first_panel, int last_panel, int64_t first_row, int64_t rows,
                  Buffers *buffers) {
    const Panel *first = &linear->panels[first_panel], *last = &linear->panels[last_panel - 1];
    chain_output(linear->post.chain, linear->post.output, first_row, rows, first->column,
                 last->column + last->columns - first->column, buffers);
}
