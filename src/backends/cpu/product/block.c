// A depthwise convolution, together with the convolution that feeds it ("expand") and the pointwise one that
// reads it ("project") where there are such. The wide tensors between them never exist:
//
//     for each band of rows
//         for each panel of channels
//             expand, or copy the input, into a padded plane one panel wide
//             depthwise from the plane into the band
//         project the band
//
// When an expansion feeds it, the last rows of a plane are the first that the next band needs. The planes of
// successive panels lie that many rows apart in one tall buffer, each starting before the one it follows, and
// all move down by a band at a time. So those rows are neither overwritten nor copied, nor computed twice.
//
// Floats that no expansion feeds need no planes: see slide.h.
//
// Quantised planes hold bytes where the processor has a dot product of them. Elsewhere they hold floats, in
// which a depthwise sum is small enough to be exact.
#include "backends/cpu/product/conv.h"
#include "backends/cpu/product/product.h"
#include "backends/cpu/product/slide.h"

#include <string.h>

enum {
    MAX_EXACT_TAPS = (1 << 24) / (255 * 255),
    DRIFT_BANDS = 8, // after this many bands the planes move back to the top of their buffer
};

typedef struct {
    Layer expand, depthwise, project; // the outer two may have no nodes
} Layers;

typedef struct {
    Geometry geometry; // of the depthwise convolution
    bool expands, projects;
    bool slides; // over the input in place, with no planes

    Conv expand;
    // Who fetches the next input of a slide, if that is too large to come from L2. A projection has time to,
    // unless it is busy with its own weights.
    enum { NOBODY, SLIDE, PROJECTION } fetcher;
    Linear depthwise, project;

    Schedule schedule;
    int64_t pixel_bytes, row_bytes; // of the plane
    int64_t halo,
        buffer_rows;    // rows of a plane that the next band needs too; of the buffer that holds the planes
    int64_t sink_pitch; // of the depthwise results, in the band or in the output
    int64_t drift, planes, band; // offsets in the thread's scratch
    RowSums band_sums;
    const int32_t *plane_pixels, *windows, *taps, *band_rows, *output_rows;
} Bottleneck;

bool block_takes_depthwise(const Node *node) {
    if (node->op != OP_DEPTHWISE || tensor_columns(node->inputs[0]) != tensor_columns(node->outputs[0]))
        return false;
    const Arithmetic arithmetic = node_arithmetic(node);
    return arithmetic == MATH_FLOAT ||
           (arithmetic == MATH_INT8 && tensor_rows(node->inputs[1]) <= MAX_EXACT_TAPS);
}

static Layers find_layers(const Step *step) {
    Layers layers = {.expand.feeds_planes = true};
    Layer *layer = &layers.expand;
    for (int i = 0; i < step->node_count; i++) {
        const Node *node = step->nodes[i];
        if (node->op != OP_ELEMENTWISE) {
            layer = layers.depthwise.count        ? &layers.project
                    : block_takes_depthwise(node) ? &layers.depthwise
                                                  : layer;
            layer->nodes = step->nodes + i;
        }
        layer->count++;
    }
    return layers;
}

static bool is_plain_conv(const Node *node, Arithmetic arithmetic) {
    return node->op == OP_CONV && node_arithmetic(node) == arithmetic &&
           tensor_columns(node->inputs[0]) == tensor_columns(node->inputs[1]);
}

// Threads that take bands each expand the rows at their common border. On small images that costs more than
// having them take panels, which rules out projecting in the same step.
static bool bands_suit_threads(const Planner *planner, const Node *depthwise, bool expands) {
    const Geometry geometry = node_geometry(depthwise);
    const int64_t halo = expands ? window_extent(&geometry.y) - geometry.y.stride : 0;
    const int64_t rows = geometry.images * geometry.in_height / planner->threads;
    const int64_t least = 16L * planner_machine(planner)->kernels.products.tile_rows;
    return planner->threads == 1 || (rows >= 7 * halo && rows / geometry.y.stride * geometry.width >= least);
}

bool block_joins(const Planner *planner, const Step *step, const Node *next) {
    const Layers layers = find_layers(step);
    if (layers.project.count || next->op == OP_ELEMENTWISE || node_input(next, 0) != step_output(step))
        return false;
    if (!layers.depthwise.count) {
        // A 3 x 3 convolution over many channels does better alone, with Winograd's algorithm.
        const Node *first = step->nodes[0];
        return block_takes_depthwise(next) && is_plain_conv(first, node_arithmetic(next)) &&
               (tensor_rows(first->inputs[1]) == tensor_columns(first->outputs[0]) ||
                tensor_columns(first->inputs[0]) < 8);
    }
    const Node *depthwise = layers.depthwise.nodes[0];
    if (!is_plain_conv(next, node_arithmetic(depthwise))) return false;
    const Geometry geometry = node_geometry(next);
    return geometry_is_pointwise(&geometry) && bands_suit_threads(planner, depthwise, layers.expand.count);
}

// What a task has to put into each of its planes.
typedef struct {
    char *planes;          // that of the last panel
    int64_t rows, carried; // of a plane; how many the band before has left
    int64_t first, last;   // the rows to be filled that lie inside the image
    int64_t first_pixel;   // of the depthwise input
    Operand operand;       // of the expansion
} Fill;

// No panel writes the padding beside the rows, so it is cleared once for all.
static void clear_sides(const Bottleneck *block, char *from, int64_t rows) {
    const int64_t left = block->geometry.x.pad * block->pixel_bytes,
                  inside = block->geometry.in_width * block->pixel_bytes;
    const int64_t gap = block->row_bytes - inside;
    if (!gap) return;
    const int centre = block->depthwise.operand.centre;
    memset(from, centre, (size_t)left);
    for (int64_t row = 0; row < rows; row++)
        memset(from + row * block->row_bytes + left + inside, centre,
               (size_t)(row + 1 < rows ? gap : gap - left));
}

static Fill start_planes(const Bottleneck *block, const Work *work) {
    const Geometry *geometry = &block->geometry;
    const int64_t top = work->first_row * geometry->y.stride - geometry->y.pad;
    Fill fill = {.rows = window_cover(&geometry->y, work->rows),
                 .carried = work->next_band ? block->halo : 0};
    fill.first = CLAMP(-top, fill.carried, fill.rows);
    fill.last = CLAMP(geometry->in_height - top, fill.first, fill.rows);
    fill.first_pixel = (work->image * geometry->in_height + top + fill.first) * geometry->in_width;
    if (block->expands && fill.last > fill.first)
        fill.operand = conv_operand(&block->expand,
                                    conv_band(&block->expand, work, top + fill.first, fill.last - fill.first),
                                    work->scratch);

    char *buffer = work->scratch + block->planes;
    int64_t *drift =
        (int64_t *)(work->scratch + block->drift); // the row of the buffer at which the planes start
    const int64_t halos = block->depthwise.panel_count * block->halo, used = halos + fill.rows - block->halo;
    if (!fill.carried) {
        *drift = 0;
    } else if (*drift + used > block->buffer_rows) {
        memmove(buffer, buffer + *drift * block->row_bytes, (size_t)(halos * block->row_bytes));
        *drift = 0;
    }
    fill.planes = buffer + *drift * block->row_bytes;
    *drift += work->rows * geometry->y.stride;
    const int64_t kept = fill.carried ? halos : 0;
    if (!work->same_band) clear_sides(block, fill.planes + kept * block->row_bytes, used - kept);
    return fill;
}

static void clear_rows(const Bottleneck *block, char *plane, int64_t first, int64_t last) {
    if (first < last)
        memset(plane + first * block->row_bytes, block->depthwise.operand.centre,
               (size_t)((last - first) * block->row_bytes));
}

static const char *fill_plane(const Bottleneck *block, const Fill *fill, int panel) {
    const Geometry *geometry = &block->geometry;
    char *plane = fill->planes + (block->depthwise.panel_count - 1 - panel) * block->halo * block->row_bytes;
    char *to = plane + fill->first * block->row_bytes + geometry->x.pad * block->pixel_bytes;
    const int64_t pixels = (fill->last - fill->first) * geometry->in_width;
    clear_rows(block, plane, fill->carried, fill->first);
    clear_rows(block, plane, fill->last, fill->rows);
    if (pixels && block->expands) {
        linear_apply(&block->expand.linear, &fill->operand, panel, panel + 1,
                     &(Sink){to, block->plane_pixels, fill->first_pixel, &block->depthwise.operand});
    } else if (pixels) {
        const Tensor *input = geometry->input;
        const Panel *part = &block->depthwise.panels[panel];
        const char *from = (const char *)input->data + fill->first_pixel * pitch_bytes(input) +
                           part->column * type_size(input->type);
        stage_operand(
            block->depthwise.kernels, &block->depthwise.operand, input,
            (Stage){pixels, part->columns, from, pitch_bytes(input), to, .to_rows = block->plane_pixels});
    }
    return plane;
}

// `sink` is at the first channel.
static void through_planes(const Bottleneck *block, const Work *work, Sink sink) {
    const Linear *depthwise = &block->depthwise;
    const Fill fill = start_planes(block, work);
    Operand windows = {
        .rows = block->windows, .segments = block->taps, .count = (int)(work->rows * block->geometry.width)};
    const size_t size = sink.inner ? (size_t)sink.inner->size : type_size(depthwise->epilogue.output->type);
    char *start = sink.data;
    for (int panel = work->first_panel; panel < work->last_panel; panel++) {
        windows.data = fill_plane(block, &fill, panel);
        sink.data = start + depthwise->panels[panel].column * size;
        linear_apply(depthwise, &windows, panel, panel + 1, &sink);
    }
}

static void block_task(const void *state, const Work *work) {
    const Bottleneck *block = state;
    const Geometry *geometry = &block->geometry;
    const Linear *depthwise = &block->depthwise;
    const int pixels = (int)(work->rows * geometry->width);
    const int64_t first_pixel = (work->image * geometry->height + work->first_row) * geometry->width;
    Sink sink = {work->scratch + block->band, block->band_rows, first_pixel, &block->project.operand};
    if (!block->projects)
        sink = (Sink){.data = (char *)depthwise->epilogue.output->data + first_pixel * block->sink_pitch,
                      block->output_rows,
                      first_pixel};
    if (block->slides)
        slide_rows(depthwise, geometry, work, block->fetcher == SLIDE, sink.data, block->sink_pitch);
    else
        through_planes(block, work, sink);

    if (!block->projects) {
        linear_chain(depthwise, work->first_panel, work->last_panel, first_pixel, pixels);
        return;
    }
    if (block->slides && depthwise->epilogue.chain)
        chain_apply(depthwise->epilogue.chain, &(Patch){sink.data, block->sink_pitch / (int64_t)sizeof(float),
                                                        first_pixel, pixels, 0, geometry->channels});
    Operand band = {.data = sink.data, .rows = block->band_rows, .segments = PANEL_OF_ZEROS, .count = pixels};
    if (block->fetcher == PROJECTION) band.next = geometry_next_band(geometry, work);
    sum_rows(&block->project, &band, &block->band_sums, work->scratch);
    linear_to_output(&block->project, &band, 0, block->project.panel_count, first_pixel, block->output_rows);
}

static void projecting_task(const void *state, const Work *work) {
    Work whole = *work;
    whole.last_panel = ((const Bottleneck *)state)->depthwise.panel_count;
    block_task(state, &whole);
}

static bool block_run(const Step *step, const Run *run) {
    Bottleneck *block = step->state;
    if (block->expands) conv_refresh(&block->expand);
    linear_refresh(&block->depthwise);
    if (block->projects) linear_refresh(&block->project);
    schedule_run(&block->schedule, run, block->projects ? projecting_task : block_task, block);
    return true;
}

// NOLINTBEGIN(clang-analyzer-core.NullDereference): a layer that a block has starts with a node
static bool init_layers(Planner *planner, Bottleneck *block, const Layers *layers) {
    Filter filter;
    if (block->expands) {
        const Geometry geometry = node_geometry(layers->expand.nodes[0]);
        if (!conv_init_node(planner, &block->expand, layers->expand, &geometry)) return false;
    }
    if (!node_filter(planner, &filter, layers->depthwise.nodes[0])) return false;
    filter.columns = filter.groups;
    filter.groups = 1;
    if (!linear_init(planner, &block->depthwise, layers->depthwise, &filter, USE_DEPTHWISE) ||
        !linear_keep_weights(planner, &block->depthwise))
        return false;
    return !block->projects || (node_filter(planner, &filter, layers->project.nodes[0]) &&
                                linear_init(planner, &block->project, layers->project, &filter, USE_GEMM) &&
                                linear_keep_weights(planner, &block->project));
}

// A pixel of the band is an odd number of cache lines, so that a panel's pixels use every set of the cache.
static int64_t band_pixel_bytes(const Bottleneck *block) {
    const int64_t size = block->projects ? block->project.operand.size
                                         : (int64_t)type_size(block->depthwise.epilogue.output->type);
    const int64_t bytes = linear_room(&block->depthwise, block->geometry.channels) * size;
    return bytes % 256 ? bytes : spread(bytes);
}

static Workload block_workload(const Planner *planner, const Bottleneck *block, const Layers *layers) {
    const Geometry *geometry = &block->geometry;
    const int64_t pixels = geometry->images * geometry->height * geometry->width;
    const int64_t in_row = block->expands ? block->expand.geometry.y.stride * block->expand.row_bytes
                                          : geometry->in_width * pitch_bytes(geometry->input);
    const int64_t row =
        geometry->y.stride * (in_row + block->row_bytes) + geometry->width * band_pixel_bytes(block);
    double cycles = linear_cycles(&block->depthwise, pixels);
    if (block->expands)
        cycles +=
            linear_cycles(&block->expand.linear, geometry->images * geometry->in_height * geometry->in_width);
    if (block->projects) cycles += linear_cycles(&block->project, pixels);
    const int64_t least = divide_up(8L * block->depthwise.kernels->tile_rows, geometry->width);
    const int64_t halo =
        divide_up(MAX(window_extent(&geometry->y) - geometry->y.stride, 0), geometry->y.stride);
    const bool bands = bands_suit_threads(planner, layers->depthwise.nodes[0], block->expands);
    return (Workload){.images = geometry->images,
                      .height = geometry->height,
                      .most_rows = bands ? MAX(planner_machine(planner)->l2 / 2 / row, MAX(least, halo))
                                         : geometry->height,
                      .least_rows = MAX(least, 2 * halo),
                      .unit = 1,
                      .panels = block->projects ? 1 : block->depthwise.panel_count,
                      .prefer_slices = !bands,
                      .cycles = cycles};
}

static bool lay_out_planes(Planner *planner, Bottleneck *block, Step *step) {
    const Geometry *geometry = &block->geometry;
    const int64_t rows = block->schedule.band_rows, pixels = rows * geometry->width;
    const int64_t plane_rows = window_cover(&geometry->y, rows),
                  in_rows = MIN(plane_rows, geometry->in_height);
    if (block->expands && block->schedule.bands > 1 && block->schedule.slices == 1)
        block->halo = MAX(window_extent(&geometry->y) - geometry->y.stride, 0);
    if (block->expands && !conv_set_band(planner, &block->expand, in_rows, &step->thread_scratch))
        return false;
    block->buffer_rows = plane_rows;
    if (block->halo)
        block->buffer_rows = block->depthwise.panel_count * block->halo +
                             MIN(DRIFT_BANDS, block->schedule.bands) * rows * geometry->y.stride;
    block->drift = reserve(&step->thread_scratch, sizeof(int64_t));
    block->planes = reserve(&step->thread_scratch, block->buffer_rows * block->row_bytes);
    block->plane_pixels = pixel_offsets(planner, in_rows * geometry->in_width, geometry->in_width,
                                        block->pixel_bytes, block->row_bytes);
    block->windows = pixel_offsets(planner, pixels, geometry->width, geometry->x.stride * block->pixel_bytes,
                                   geometry->y.stride * block->row_bytes);
    block->taps =
        pixel_offsets(planner, block->depthwise.filter.segments, geometry->x.size,
                      geometry->x.dilation * block->pixel_bytes, geometry->y.dilation * block->row_bytes);
    return block->plane_pixels && block->windows && block->taps;
}

static bool lay_out(Planner *planner, Bottleneck *block, Step *step) {
    const int64_t pixels = block->schedule.band_rows * block->geometry.width,
                  pitch = pitch_bytes(step_output(step));
    block->sink_pitch = block->projects ? band_pixel_bytes(block) : pitch;
    if (block->projects) {
        block->band = reserve(&step->thread_scratch, pixels * block->sink_pitch);
        block->band_rows = row_offsets(planner, pixels, block->sink_pitch);
        if (!block->band_rows ||
            !reserve_row_sums(planner, &block->project, pixels, &block->band_sums, &step->thread_scratch))
            return false;
    }
    block->output_rows = row_offsets(planner, pixels, pitch);
    return block->output_rows && (block->slides || lay_out_planes(planner, block, step));
}

bool block_build(Planner *planner, Step *step) {
    static const char *const NAMES[2][2] = {{"depthwise", "depthwise + project"},
                                            {"expand + depthwise", "expand + depthwise + project"}};
    const Layers layers = find_layers(step);
    Bottleneck *block = PLANNER_NEW(planner, Bottleneck, 1);
    if (!block) return false;
    *block = (Bottleneck){.geometry = node_geometry(layers.depthwise.nodes[0]),
                          .expands = layers.expand.count,
                          .projects = layers.project.count};
    Geometry *geometry = &block->geometry;
    if (!block->expands) geometry_transpose(geometry);
    block->slides = !block->expands && slide_suits(geometry);
    if (!init_layers(planner, block, &layers)) return false;
    if (block->slides && (int64_t)tensor_bytes(geometry->input) > 2 * planner_machine(planner)->l2)
        block->fetcher = block->project.light ? PROJECTION : SLIDE;
    block->pixel_bytes = (int64_t)linear_room(&block->depthwise, block->depthwise.panels->columns) *
                         block->depthwise.operand.size;
    block->row_bytes = geometry_padded_width(geometry) * block->pixel_bytes;
    const Workload work = block_workload(planner, block, &layers);
    step->kernel = NAMES[block->expands][block->projects];
    step->run = block_run;
    step->state = block;
    return schedule_init(planner, &block->schedule, &work) && lay_out(planner, block, step);
}
// NOLINTEND(clang-analyzer-core.NullDereference)
