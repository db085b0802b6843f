// Transposed convolution. The output pixels that lie at the same offset within the stride (a phase) are an
// ordinary convolution of the input with every stride-th tap, so no multiply is spent on inserted zeros.
// Where the stride divides the kernel, all phases have the same window and share one product, side by side.
#include "backends/cpu/product/conv.h"
#include "backends/cpu/product/product.h"

enum { MAX_PHASES = 4096 };

typedef struct {
    Conv conv;
    int y, x; // the first of its phases
} Part;

typedef struct {
    const Node *node;
    const Tensor *output;
    Part *parts;
    int part_count, phases_y, phases_x; // in each part
    void (*copy)(const MatrixMove *matrix);
    Chain *chain;
    Schedule schedule;
    int64_t results; // offset in the thread's scratch
    const int32_t *result_rows;
} Transposed;

// Result (y, x) of phase (py, px) is output pixel (y * stride + py - pad, x * stride + px - pad).
static void scatter(const Transposed *t, const Part *part, const Work *work) {
    const Window *window = &t->node->window;
    const int64_t height = t->output->shape.dim[1], width = t->output->shape.dim[2],
                  pitch = pitch_bytes(t->output);
    const size_t bytes = (size_t)tensor_columns(t->output) * type_size(t->output->type);
    const int64_t result_bytes = (int64_t)bytes * t->phases_y * t->phases_x;
    for (int64_t row = 0; row < work->rows * t->phases_y; row++) {
        const int64_t y = row / t->phases_y, py = row % t->phases_y;
        const int64_t out_y = (work->first_row + y) * window->y.stride + part->y + py - window->y.pad;
        for (int px = 0; px < t->phases_x && out_y >= 0 && out_y < height; px++) {
            const int64_t shift = part->x + px - window->x.pad;
            const int64_t first = divide_up(MAX(-shift, 0), window->x.stride),
                          last = divide_up(MAX(width - shift, 0), window->x.stride);
            if (first >= last) continue;
            char *to = (char *)t->output->data +
                       ((work->image * height + out_y) * width + first * window->x.stride + shift) * pitch;
            const char *from = work->scratch + t->results +
                               (y * part->conv.geometry.width + first) * result_bytes +
                               (py * t->phases_x + px) * bytes;
            t->copy(&(MatrixMove){last - first, (int64_t)bytes, 1, from, result_bytes, to,
                                  window->x.stride * pitch});
        }
    }
}

static void transposed_task(const void *state, const Work *work) {
    const Transposed *t = state;
    for (const Part *part = t->parts; part < t->parts + t->part_count; part++) {
        const Linear *linear = &part->conv.linear;
        const Operand operand =
            conv_operand(&part->conv, conv_band(&part->conv, work, work->first_row, work->rows), work);
        linear_apply(linear, &operand, 0, linear->panel_count,
                     &(Sink){.data = work->scratch + t->results, .rows = t->result_rows});
        scatter(t, part, work);
    }
    const WindowAxis *y = &t->node->window.y;
    const int32_t *dim = t->output->shape.dim;
    const int64_t first = MAX(work->first_row * y->stride - y->pad, 0),
                  last = MIN((work->first_row + work->rows) * y->stride - y->pad, dim[1]);
    if (last > first)
        chain_output(t->chain, t->output, (work->image * dim[1] + first) * dim[2], (last - first) * dim[2], 0,
                     dim[3], work->buffers);
}

static bool transposed_run(const Step *step, const Run *run) {
    Transposed *t = step->state;
    for (int i = 0; i < t->part_count; i++) conv_refresh(&t->parts[i].conv);
    schedule_run(&t->schedule, run, transposed_task, t);
    return true;
}

// The window of one phase; of size 0 if the stride steps over it.
static WindowAxis phase_window(const WindowAxis *axis, int phase) {
    const int taps = (int)divide_up(MAX(axis->size - phase, 0), axis->stride);
    return (WindowAxis){.size = taps, .stride = 1, .dilation = 1, .pad = taps - 1};
}

static bool init_part(Planner *planner, const Transposed *t, Part *part, Layer layer) {
    const Window *window = &t->node->window;
    const int32_t *in = t->node->inputs[0]->shape.dim, *out = t->output->shape.dim;
    WindowAxis y = phase_window(&window->y, part->y), x = phase_window(&window->x, part->x);
    const bool blank = !y.size || !x.size;
    if (blank) y = x = POINT_WINDOW;
    const Geometry geometry = {t->node->inputs[0],
                               t->node->inputs[0]->pitch,
                               in[0],
                               in[1],
                               divide_up((int64_t)out[1] + window->y.pad, window->y.stride),
                               in[2],
                               (int)divide_up((int64_t)out[2] + window->x.pad, window->x.stride),
                               in[3],
                               y,
                               x};

    const int taps = y.size * x.size, columns = t->phases_y * t->phases_x * out[3];
    int64_t *segments_at = PLANNER_NEW(planner, int64_t, taps),
            *columns_at = PLANNER_NEW(planner, int64_t, columns);
    if (!segments_at || !columns_at) return false;
    const int64_t row = (int64_t)window->x.size * in[3];
    for (int tap = 0; tap < taps; tap++) // the window meets the taps in reverse
        segments_at[tap] = (int64_t)(y.size - 1 - tap / x.size) * window->y.stride * row +
                           (int64_t)(x.size - 1 - tap % x.size) * window->x.stride * in[3];
    for (int column = 0; column < columns; column++) {
        const int phase = column / out[3];
        columns_at[column] =
            ((int64_t)(column % out[3]) * window->y.size + part->y + phase / t->phases_x) * row +
            (int64_t)(part->x + phase % t->phases_x) * in[3];
    }
    const Filter filter = {.tensor = t->node->inputs[1],
                           .groups = 1,
                           .columns = columns,
                           .segments = taps,
                           .length = in[3],
                           .k_stride = 1,
                           .columns_at = columns_at,
                           .segments_at = segments_at,
                           .channels = out[3],
                           .blank = blank};
    return conv_init(planner, &part->conv, layer, &geometry, &filter) &&
           linear_keep_weights(planner, &part->conv.linear);
}

static bool lay_out(Planner *planner, Transposed *t, Step *step) {
    const Conv *first = &t->parts[0].conv;
    Workload work = conv_workload(planner, first);
    work.panels = 1;
    work.cycles *= t->part_count;
    if (!schedule_init(planner, &t->schedule, &work)) return false;
    for (int i = 0; i < t->part_count; i++) { // the parts run one after another, so they share their scratch
        size_t scratch = 0;
        if (!conv_set_band(planner, &t->parts[i].conv, t->schedule.band_rows, &scratch)) return false;
        step->thread_scratch = MAX(step->thread_scratch, scratch);
    }
    const int64_t pixels = t->schedule.band_rows * first->geometry.width;
    const int64_t result_bytes = first->linear.filter.columns * (int64_t)type_size(t->output->type);
    t->results = reserve(&step->thread_scratch, pixels * result_bytes);
    t->result_rows = row_offsets(planner, pixels, result_bytes);
    return t->result_rows != NULL;
}

static bool transposed_build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    if (product_is_degenerate(node)) return hand_to_reference(planner, step);
    const WindowAxis *y = &node->window.y, *x = &node->window.x;
    Transposed *t = PLANNER_NEW(planner, Transposed, 1);
    if (!t) return false;
    *t = (Transposed){.node = node,
                      .output = step_output(step),
                      .copy = planner_machine(planner)->kernels.elements.copy,
                      .phases_y = y->size % y->stride ? 1 : y->stride,
                      .phases_x = x->size % x->stride ? 1 : x->stride};
    const int across = x->stride / t->phases_x;
    t->part_count = y->stride / t->phases_y * across;
    t->parts = PLANNER_NEW(planner, Part, t->part_count);
    if (!t->parts) return false;
    for (int i = 0; i < t->part_count; i++) {
        t->parts[i] = (Part){.y = i / across, .x = i % across};
        if (!init_part(planner, t, &t->parts[i], (Layer){product_kernels(planner), step->nodes, .count = 1}))
            return false;
    }
    if (step->node_count > 1) {
        t->chain = chain_build(planner, node->outputs[0], step->nodes + 1, step->node_count - 1);
        if (!t->chain) return false;
    }
    step->kernel = "transposed convolution";
    step->run = transposed_run;
    step->state = t;
    return lay_out(planner, t, step);
}

static bool transposed_supports(const Machine *machine, const Node *node, Error *reason) {
    if ((int64_t)node->window.y.stride * node->window.x.stride > MAX_PHASES)
        return FAIL(reason, "the strides are too large");
    return product_supports(machine, node, reason);
}

const CpuOp CPU_TRANSPOSE_CONV = {transposed_supports, product_joins_elementwise, product_takes_pitch,
                                  transposed_build};
