// An inverted bottleneck: a depthwise convolution, together with the convolution that feeds it ("expand") and
// the pointwise one that reads it ("project") where there are such. The wide tensors between them never
// exist:
//
//     for each band of rows
//         for each panel of channels
//             expand, or copy the input, into a padded plane one panel wide
//             depthwise from the plane into the band
//         project the band
//
// The last rows of a plane, its halo, are the first that the next band needs. To spare expanding or copying
// them again, all the planes slide down one tall buffer. Here are three panels, a halo of 2 and bands of 4
// rows, with the buffer's rows from left to right. A digit is a halo that is kept, and # is a row just
// expanded.
//
//     row of the buffer    0 1 2 3 4 5 6 7 8 9 . . . .
//     before a band        2 2 1 1 0 0
//     panel 0's plane              0 0 # # # #
//     panel 1's plane          1 1 # # # #          it writes over rows that are used up,
//     panel 2's plane      2 2 # # # #              and stops short of panel 0's new halo
//     before the next              2 2 1 1 0 0
//
// After a few bands the halos reach the end of the buffer, and are moved back to its start.
//
// Floats that no expansion feeds need no planes: see slide.h.
//
// Quantised planes hold bytes where a micro-kernel can multiply those. Elsewhere they hold floats, in
// which a depthwise sum is small enough to be exact. In fp16 the planes and the band hold halves.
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
    // Who prefetches the next input of a slide, if that is too large to come from L2. A projection has time
    // to, unless it is busy with its own weights.
    enum { NOBODY, SLIDE, PROJECTION } prefetcher;
    Linear depthwise, project;

    Schedule schedule;
    int64_t pixel_bytes, row_bytes; // of the plane
    int64_t halo;                   // rows of a plane that the next band needs too
    int64_t buffer_rows;            // of the buffer that holds the planes
    int64_t sink_pitch;             // of the depthwise results, in the band or in the output
    int64_t drift, planes, band;    // offsets in the thread's scratch
    RowSums band_sums;
    const int32_t *plane_pixels, *windows, *taps, *band_rows, *output_rows;
} Bottleneck;

bool bottleneck_takes_depthwise(const Node *node) {
    if (node->op != OP_DEPTHWISE || tensor_columns(node->inputs[0]) != tensor_columns(node->outputs[0]))
        return false;
    const Arithmetic arithmetic = node_arithmetic(node);
    return arithmetic == MATH_FLOAT ||
           (arithmetic == MATH_INT8 && tensor_rows(node->inputs[1]) <= MAX_EXACT_TAPS);
}

static Layers find_layers(const ProductKernels *kernels, const Step *step) {
    Layers layers = {{.kernels = kernels, .feeds_planes = true}, {.kernels = kernels}, {.kernels = kernels}};
    Layer *layer = &layers.expand;
    for (int i = 0; i < step->node_count; i++) {
        const Node *node = step->nodes[i];
        if (node->op != OP_ELEMENTWISE) {
            layer = layers.depthwise.count             ? &layers.project
                    : bottleneck_takes_depthwise(node) ? &layers.depthwise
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
static bool bands_suit_threads(const Planner *planner, const Layers *layers) {
    const Geometry geometry = node_geometry(layers->depthwise.nodes[0]);
    const int64_t halo = layers->expand.count ? window_extent(&geometry.y) - geometry.y.stride : 0;
    const int64_t rows = geometry.images * geometry.in_height / planner->threads;
    const Tuning *tuning = planner_tuning(planner);
    const int64_t least = (int64_t)tuning->bottleneck.least_thread_tiles * layers->depthwise.kernels->mr;
    return planner->threads == 1 || (rows >= tuning->bottleneck.rows_per_halo_row * halo &&
                                     rows / geometry.y.stride * geometry.width >= least);
}

bool bottleneck_joins(const Planner *planner, const Step *step, const Node *next) {
    const Layers layers = find_layers(product_kernels(planner), step);
    if (layers.project.count || next->op == OP_ELEMENTWISE || node_input(next, 0) != step_output(step))
        return false;
    if (!layers.depthwise.count) {
        // A 3 x 3 convolution over many channels does better alone, with Winograd's algorithm.
        const Node *first = step->nodes[0];
        return bottleneck_takes_depthwise(next) && is_plain_conv(first, node_arithmetic(next)) &&
               (tensor_rows(first->inputs[1]) == tensor_columns(first->outputs[0]) ||
                tensor_columns(first->inputs[0]) <= planner_tuning(planner)->bottleneck.most_window_channels);
    }
    const Node *depthwise = layers.depthwise.nodes[0];
    if (!is_plain_conv(next, node_arithmetic(depthwise))) return false;
    const Geometry geometry = node_geometry(next);
    return geometry_is_pointwise(&geometry) && bands_suit_threads(planner, &layers);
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
static void clear_sides(const Bottleneck *neck, char *from, int64_t rows) {
    const int64_t left = neck->geometry.x.pad * neck->pixel_bytes,
                  inside = neck->geometry.in_width * neck->pixel_bytes;
    const int64_t gap = neck->row_bytes - inside;
    if (!gap) return;
    const int zero_point = neck->depthwise.operand.zero_point;
    memset(from, zero_point, (size_t)left);
    for (int64_t row = 0; row < rows; row++)
        memset(from + row * neck->row_bytes + left + inside, zero_point,
               (size_t)(row + 1 < rows ? gap : gap - left));
}

static Fill start_planes(const Bottleneck *neck, const Work *work) {
    const Geometry *geometry = &neck->geometry;
    const int64_t top = work->first_row * geometry->y.stride - geometry->y.pad;
    Fill fill = {.rows = window_cover(&geometry->y, work->rows), .carried = work->next_band ? neck->halo : 0};
    fill.first = CLAMP(-top, fill.carried, fill.rows);
    fill.last = CLAMP(geometry->in_height - top, fill.first, fill.rows);
    fill.first_pixel = (work->image * geometry->in_height + top + fill.first) * geometry->in_width;
    if (neck->expands && fill.last > fill.first)
        fill.operand = conv_operand(
            &neck->expand, conv_band(&neck->expand, work, top + fill.first, fill.last - fill.first), work);

    char *buffer = work->scratch + neck->planes;
    int64_t *drift =
        (int64_t *)(work->scratch + neck->drift); // the row of the buffer at which the planes start
    const int64_t halos = neck->depthwise.panel_count * neck->halo, used = halos + fill.rows - neck->halo;
    if (!fill.carried) {
        *drift = 0;
    } else if (*drift + used > neck->buffer_rows) {
        memmove(buffer, buffer + *drift * neck->row_bytes, (size_t)(halos * neck->row_bytes));
        *drift = 0;
    }
    fill.planes = buffer + *drift * neck->row_bytes;
    INVARIANT(*drift + used <= neck->buffer_rows);
    *drift += work->rows * geometry->y.stride;
    const int64_t kept = fill.carried ? halos : 0;
    if (!work->same_band) clear_sides(neck, fill.planes + kept * neck->row_bytes, used - kept);
    return fill;
}

static void clear_rows(const Bottleneck *neck, char *plane, int64_t first, int64_t last) {
    if (first < last)
        memset(plane + first * neck->row_bytes, neck->depthwise.operand.zero_point,
               (size_t)((last - first) * neck->row_bytes));
}

static const char *fill_plane(const Bottleneck *neck, const Fill *fill, int panel) {
    const Geometry *geometry = &neck->geometry;
    char *plane = fill->planes + (neck->depthwise.panel_count - 1 - panel) * neck->halo * neck->row_bytes;
    char *to = plane + fill->first * neck->row_bytes + geometry->x.pad * neck->pixel_bytes;
    const int64_t pixels = (fill->last - fill->first) * geometry->in_width;
    clear_rows(neck, plane, fill->carried, fill->first);
    clear_rows(neck, plane, fill->last, fill->rows);
    if (pixels && neck->expands) {
        linear_apply(&neck->expand.linear, &fill->operand, panel, panel + 1,
                     &(Sink){to, neck->plane_pixels, fill->first_pixel, &neck->depthwise.operand});
    } else if (pixels) {
        const Tensor *input = geometry->input;
        const Panel *part = &neck->depthwise.panels[panel];
        const char *from = (const char *)input->data + fill->first_pixel * pitch_bytes(input) +
                           part->column * type_size(input->type);
        stage_operand(
            &neck->depthwise.operand, input,
            (Staging){pixels, part->columns, from, pitch_bytes(input), to, .to_rows = neck->plane_pixels});
    }
    return plane;
}

// See Gemm.line.
static int line_hint(const Geometry *geometry) {
    const WindowAxis *y = &geometry->y, *x = &geometry->x;
    const bool dense = y->stride == 1 && x->stride == 1 && y->dilation == 1 && x->dilation == 1;
    return dense && y->size == x->size && (x->size == 3 || x->size == 5) ? geometry->width : 0;
}

// `sink` is at the first channel.
static void through_planes(const Bottleneck *neck, const Work *work, Sink sink) {
    const Linear *depthwise = &neck->depthwise;
    const Fill fill = start_planes(neck, work);
    Operand windows = {.rows = neck->windows,
                       .segments = neck->taps,
                       .count = (int)(work->rows * neck->geometry.width),
                       .line = line_hint(&neck->geometry),
                       .buffers = work->buffers};
    const size_t size = sink.inner ? (size_t)sink.inner->size : type_size(depthwise->post.output->type);
    char *start = sink.data;
    for (int panel = work->first_panel; panel < work->last_panel; panel++) {
        windows.data = fill_plane(neck, &fill, panel);
        sink.data = start + depthwise->panels[panel].column * size;
        linear_apply(depthwise, &windows, panel, panel + 1, &sink);
    }
}

// A projection whose format the depthwise layer cannot give gets floats, and converts them where they lie.
static bool converts_band(const Bottleneck *neck) {
    const Format format = neck->project.operand.format;
    return format == FORMAT_OWN || (format == FORMAT_HALVES && neck->slides);
}

static const OperandFormat *band_format(const Bottleneck *neck) {
    return converts_band(neck) ? &neck->depthwise.operand : &neck->project.operand;
}

static void bottleneck_task(const void *state, const Work *work) {
    const Bottleneck *neck = state;
    const Geometry *geometry = &neck->geometry;
    const Linear *depthwise = &neck->depthwise;
    const int pixels = (int)(work->rows * geometry->width);
    const int64_t first_pixel = (work->image * geometry->height + work->first_row) * geometry->width;
    Sink sink = {work->scratch + neck->band, neck->band_rows, first_pixel, band_format(neck)};
    if (!neck->projects)
        sink = (Sink){.data = (char *)depthwise->post.output->data + first_pixel * neck->sink_pitch,
                      neck->output_rows,
                      first_pixel};
    if (neck->slides)
        slide_rows(depthwise, geometry, work, neck->prefetcher == SLIDE, sink.data, neck->sink_pitch);
    else
        through_planes(neck, work, sink);

    if (!neck->projects) {
        linear_chain(depthwise, work->first_panel, work->last_panel, first_pixel, pixels, work->buffers);
        return;
    }
    if (neck->slides && depthwise->post.chain)
        chain_apply(depthwise->post.chain,
                    &(Patch){sink.data, neck->sink_pitch / (int64_t)sizeof(float), first_pixel, pixels, 0,
                             geometry->channels},
                    work->buffers);
    if (converts_band(neck))
        stage_operand(&neck->project.operand, depthwise->post.output,
                      (Staging){pixels, geometry->channels, sink.data, neck->sink_pitch, sink.data,
                                .to_pitch = neck->sink_pitch});
    Operand band = {.data = sink.data,
                    .rows = neck->band_rows,
                    .segments = PANEL_OF_ZEROS,
                    .count = pixels,
                    .buffers = work->buffers};
    if (neck->prefetcher == PROJECTION) band.next = geometry_next_band(geometry, work);
    sum_rows(&neck->project, &band, &neck->band_sums, work->scratch);
    linear_to_output(&neck->project, &band, 0, neck->project.panel_count, first_pixel, neck->output_rows);
}

static void projecting_task(const void *state, const Work *work) {
    Work whole = *work;
    whole.last_panel = ((const Bottleneck *)state)->depthwise.panel_count;
    bottleneck_task(state, &whole);
}

static bool bottleneck_run(const Step *step, const Run *run) {
    Bottleneck *neck = step->state;
    if (neck->expands) conv_refresh(&neck->expand);
    linear_refresh(&neck->depthwise);
    if (neck->projects) linear_refresh(&neck->project);
    schedule_run(&neck->schedule, run, neck->projects ? projecting_task : bottleneck_task, neck);
    return true;
}

// NOLINTBEGIN(clang-analyzer-core.NullDereference): a layer that a bottleneck has starts with a node
static bool init_layers(Planner *planner, Bottleneck *neck, const Layers *layers) {
    Filter filter;
    if (neck->expands) {
        const Geometry geometry = node_geometry(layers->expand.nodes[0]);
        if (!conv_init_node(planner, &neck->expand, layers->expand, &geometry)) return false;
    }
    if (!node_filter(planner, &filter, layers->depthwise.nodes[0])) return false;
    filter.columns = filter.groups;
    filter.groups = 1;
    if (!linear_init(planner, &neck->depthwise, layers->depthwise, &filter, PRODUCT_DEPTHWISE,
                     neck->slides ? CAN_SLIDE : 0) ||
        !linear_keep_weights(planner, &neck->depthwise))
        return false;
    return !neck->projects ||
           (node_filter(planner, &filter, layers->project.nodes[0]) &&
            linear_init(planner, &neck->project, layers->project, &filter, PRODUCT_GEMM, 0) &&
            linear_keep_weights(planner, &neck->project));
}

// A pixel of the band is an odd number of cache lines, so that a panel's pixels use every set of the cache.
static int64_t band_pixel_bytes(const Bottleneck *neck) {
    const int64_t size =
        neck->projects ? band_format(neck)->size : (int64_t)type_size(neck->depthwise.post.output->type);
    int64_t room = linear_room(&neck->depthwise, neck->geometry.channels);
    if (converts_band(neck)) room = linear_staged_length(&neck->project, (int)room);
    const int64_t bytes = room * size;
    return bytes % 256 ? bytes : spread(bytes);
}

static Workload bottleneck_workload(const Planner *planner, const Bottleneck *neck, const Layers *layers) {
    const Geometry *geometry = &neck->geometry;
    const int64_t pixels = geometry->images * geometry->height * geometry->width;
    const int64_t in_row = neck->expands ? neck->expand.geometry.y.stride * neck->expand.row_bytes
                                         : geometry->in_width * pitch_bytes(geometry->input);
    const int64_t row =
        geometry->y.stride * (in_row + neck->row_bytes) + geometry->width * band_pixel_bytes(neck);
    double cycles = linear_cycles(planner, &neck->depthwise, pixels);
    if (neck->expands)
        cycles += linear_cycles(planner, &neck->expand.linear,
                                geometry->images * geometry->in_height * geometry->in_width);
    if (neck->projects) cycles += linear_cycles(planner, &neck->project, pixels);
    const int64_t least =
        divide_up((int64_t)planner_tuning(planner)->bottleneck.least_band_tiles * neck->depthwise.kernels->mr,
                  geometry->width);
    const int64_t halo =
        divide_up(MAX(window_extent(&geometry->y) - geometry->y.stride, 0), geometry->y.stride);
    const bool bands = bands_suit_threads(planner, layers);
    return (Workload){.images = geometry->images,
                      .height = geometry->height,
                      .most_rows = bands ? MAX(band_bytes(planner_machine(planner)) / row, MAX(least, halo))
                                         : geometry->height,
                      .least_rows = MAX(least, 2 * halo),
                      .unit = 1,
                      .panels = neck->projects ? 1 : neck->depthwise.panel_count,
                      .prefer_slices = !bands,
                      .cycles = cycles};
}

static bool lay_out_planes(Planner *planner, Bottleneck *neck, Step *step) {
    const Geometry *geometry = &neck->geometry;
    const int64_t rows = neck->schedule.band_rows, pixels = rows * geometry->width;
    const int64_t plane_rows = window_cover(&geometry->y, rows),
                  in_rows = MIN(plane_rows, geometry->in_height);
    if (neck->expands && neck->schedule.bands > 1 && neck->schedule.slices == 1)
        neck->halo = MAX(window_extent(&geometry->y) - geometry->y.stride, 0);
    if (neck->expands && !conv_set_band(planner, &neck->expand, in_rows, &step->thread_scratch)) return false;
    neck->buffer_rows = plane_rows;
    if (neck->halo)
        neck->buffer_rows = neck->depthwise.panel_count * neck->halo +
                            MIN(DRIFT_BANDS, neck->schedule.bands) * rows * geometry->y.stride;
    neck->drift = reserve(&step->thread_scratch, sizeof(int64_t));
    neck->planes = reserve(&step->thread_scratch, neck->buffer_rows * neck->row_bytes);
    neck->plane_pixels = pixel_offsets(planner, in_rows * geometry->in_width, geometry->in_width,
                                       neck->pixel_bytes, neck->row_bytes);
    neck->windows = pixel_offsets(planner, pixels, geometry->width, geometry->x.stride * neck->pixel_bytes,
                                  geometry->y.stride * neck->row_bytes);
    neck->taps =
        pixel_offsets(planner, neck->depthwise.filter.segments, geometry->x.size,
                      geometry->x.dilation * neck->pixel_bytes, geometry->y.dilation * neck->row_bytes);
    return neck->plane_pixels && neck->windows && neck->taps;
}

static bool lay_out(Planner *planner, Bottleneck *neck, Step *step) {
    const int64_t pixels = neck->schedule.band_rows * neck->geometry.width,
                  pitch = pitch_bytes(step_output(step));
    neck->sink_pitch = neck->projects ? band_pixel_bytes(neck) : pitch;
    if (neck->projects) {
        linear_reserve(&neck->project, &step->thread_scratch);
        neck->band = reserve(&step->thread_scratch, pixels * neck->sink_pitch);
        neck->band_rows = row_offsets(planner, pixels, neck->sink_pitch);
        if (!neck->band_rows ||
            !reserve_row_sums(planner, &neck->project, pixels, &neck->band_sums, &step->thread_scratch))
            return false;
    }
    neck->output_rows = row_offsets(planner, pixels, pitch);
    return neck->output_rows && (neck->slides || lay_out_planes(planner, neck, step));
}

// Planes of halves take fewer multiplies than a slide. But they convert each input, and then each result
// unless a projection wants halves, in which case it is the slide that converts its results.
static bool prefers_halves(const Planner *planner, const Bottleneck *neck, const Node *depthwise) {
    const WindowAxis *y = &neck->geometry.y, *x = &neck->geometry.x;
    const double more_conversions = (double)y->stride * x->stride + (neck->projects ? -1 : 1);
    return allows_halves(planner, depthwise) &&
           (double)y->size * x->size >
               planner_tuning(planner)->bottleneck.taps_per_conversion * more_conversions;
}

bool bottleneck_build(Planner *planner, const ProductKernels *kernels, Step *step) {
    static const char *const NAMES[2][2] = {{"depthwise", "depthwise + project"},
                                            {"expand + depthwise", "expand + depthwise + project"}};
    const Layers layers = find_layers(kernels, step);
    Bottleneck *neck = PLANNER_NEW(planner, Bottleneck, 1);
    if (!neck) return false;
    *neck = (Bottleneck){.geometry = node_geometry(layers.depthwise.nodes[0]),
                         .expands = layers.expand.count,
                         .projects = layers.project.count};
    Geometry *geometry = &neck->geometry;
    if (!neck->expands) geometry_transpose(geometry);
    neck->slides =
        !neck->expands && slide_suits(geometry) && !prefers_halves(planner, neck, layers.depthwise.nodes[0]);
    if (!init_layers(planner, neck, &layers)) return false;
    if (neck->slides &&
        (double)tensor_bytes(geometry->input) >
            planner_tuning(planner)->memory.prefetch_beyond_l2s * (double)planner_machine(planner)->l2)
        neck->prefetcher = neck->project.resident ? PROJECTION : SLIDE;
    neck->pixel_bytes = (int64_t)linear_room(&neck->depthwise, neck->depthwise.panels->columns) *
                        neck->depthwise.operand.size;
    neck->row_bytes = geometry_padded_width(geometry) * neck->pixel_bytes;
    const Workload work = bottleneck_workload(planner, neck, &layers);
    step->kernel = NAMES[neck->expands][neck->projects];
    step->run = bottleneck_run;
    step->state = neck;
    return schedule_init(planner, &neck->schedule, &work) && lay_out(planner, neck, step);
}
// NOLINTEND(clang-analyzer-core.NullDereference)
