// A convolution or fully connected layer on its own.
#include "backends/cpu/product/conv.h"
#include "backends/cpu/product/product.h"

enum { FEW_PANELS = 4 };

typedef struct {
    Conv conv;
    Schedule schedule;
    const int32_t *output_rows;
    // Of a small layer:
    Gemm *calls;     // one for each panel
    Staging staging; // of its whole input, if that is staged
} Direct;

static void direct_task(const void *state, const Work *work) {
    const Direct *direct = state;
    const Conv *conv = &direct->conv;
    Operand operand = conv_operand(conv, conv_band(conv, work, work->first_row, work->rows), work);
    if (conv->linear.resident) operand.next = geometry_next_band(&conv->geometry, work);
    const int64_t first_pixel =
        (work->image * conv->geometry.height + work->first_row) * conv->geometry.width;
    linear_to_output(&conv->linear, &operand, work->first_panel, work->last_panel, first_pixel,
                     direct->output_rows);
}

static bool direct_run(const Step *step, const Run *run) {
    Direct *direct = step->state;
    conv_refresh(&direct->conv);
    schedule_run(&direct->schedule, run, direct_task, direct);
    return true;
}

// Whether levels are staged in one go, without padding, and need no correction for their sums. A single row
// of many panels is left to the GEMV.
static bool has_plain_levels(const Conv *conv) {
    const Geometry *geometry = &conv->geometry;
    const Linear *linear = &conv->linear;
    return linear->post.arithmetic == MATH_INT8 && !linear->offsets && !geometry_is_padded(geometry) &&
           (geometry->height * geometry->width > 1 || linear->panel_count <= FEW_PANELS);
}

// A small layer would spend longer on its way to the micro-kernel than in it.
static bool is_small(const Planner *planner, const Direct *direct) {
    const Conv *conv = &direct->conv;
    const Linear *linear = &conv->linear;
    const Tensor *bias = node_input(linear->post.node, 2);
    const Schedule *schedule = &direct->schedule;
    return schedule->work.cycles <= planner_tuning(planner)->gemm.small_cycles &&
           schedule->work.images * schedule->bands * schedule->slices == 1 &&
           (!conv->staged || has_plain_levels(conv)) && linear->filter.groups == 1 &&
           linear->filter.tensor->constant && !linear->narrow && (!bias || bias->constant);
}

static bool prepare_calls(Planner *planner, Direct *direct) {
    const Conv *conv = &direct->conv;
    const Linear *linear = &conv->linear;
    const Geometry *geometry = &conv->geometry;
    direct->staging = (Staging){.rows = window_cover(&geometry->y, geometry->height) * geometry->in_width,
                                .columns = geometry->channels,
                                .from_pitch = geometry->pixel_pitch,
                                .to_pitch = conv->pixel_bytes,
                                .type = geometry->input->type,
                                .zero_point = geometry->input->quant.zero_point - linear->operand.zero_point};
    direct->calls = PLANNER_NEW(planner, Gemm, linear->panel_count);
    for (int i = 0; direct->calls && i < linear->panel_count; i++) {
        const Panel *panel = &linear->panels[i];
        direct->calls[i] = (Gemm){.rows = (int)(geometry->height * geometry->width),
                                  .columns = panel->columns,
                                  .segments = linear->filter.segments,
                                  .length = linear->length,
                                  .a_rows = conv->rows,
                                  .a_segments = conv->segments,
                                  .weights = linear->packed + panel->offset,
                                  .bias = (const float *)linear->post.bias + panel->column,
                                  .c_rows = direct->output_rows,
                                  .epilogue = linear->post.epilogue};
    }
    return direct->calls;
}

static bool run_calls(const Step *step, const Run *run) {
    Direct *direct = step->state;
    const Linear *linear = &direct->conv.linear;
    Buffers *buffers = thread_buffers(run, 0);
    const char *a = direct->conv.geometry.input->data;
    if (direct->conv.staged) {
        direct->staging.from = a;
        a = direct->staging.to = step_scratch(run, 0) + direct->conv.staging;
        linear->operand.stage(&direct->staging);
    }
    for (int i = 0; i < linear->panel_count; i++) {
        Gemm *call = &direct->calls[i];
        call->a = a;
        call->c = (char *)linear->post.output->data + linear->panels[i].column * linear->output_size;
        call->scratch = buffers->gemm;
        post_ops_aim(&linear->post, 0, linear->panels[i].column, &call->epilogue);
        linear->kernel->run(call);
    }
    if (linear->post.chain) linear_chain(linear, 0, linear->panel_count, 0, direct->calls->rows, buffers);
    return true;
}

bool direct_build(Planner *planner, const ProductKernels *kernels, Step *step) {
    const Node *node = step->nodes[0];
    Geometry geometry = node_geometry(node);
    const bool pointwise = geometry_is_pointwise(&geometry);
    if (pointwise) { // one tall matrix, with the pixels of all the images
        geometry.in_height = geometry.height = geometry.images * geometry.height * geometry.width;
        geometry.images = 1;
        geometry.in_width = geometry.width = geometry.y.stride = geometry.x.stride = 1;
    } else {
        geometry_transpose(&geometry);
    }

    Direct *direct = PLANNER_NEW(planner, Direct, 1);
    if (!direct || !conv_init_node(planner, &direct->conv, step_layer(kernels, step), &geometry))
        return false;
    const Workload work = conv_workload(planner, &direct->conv);
    if (!schedule_init(planner, &direct->schedule, &work) ||
        !conv_set_band(planner, &direct->conv, direct->schedule.band_rows, &step->thread_scratch))
        return false;
    direct->output_rows =
        row_offsets(planner, direct->schedule.band_rows * geometry.width, pitch_bytes(step_output(step)));
    step->kernel = pointwise ? "gemm" : "direct convolution";
    step->run = is_small(planner, direct) ? run_calls : direct_run;
    step->state = direct;
    return direct->output_rows && (step->run == direct_run || prepare_calls(planner, direct));
}
