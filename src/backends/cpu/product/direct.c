// A convolution or fully connected layer on its own.
#include "backends/cpu/product/conv.h"
#include "backends/cpu/product/product.h"

typedef struct {
    Conv conv;
    Schedule schedule;
    const int32_t *output_rows;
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
    step->run = direct_run;
    step->state = direct;
    return direct->output_rows != NULL;
}
