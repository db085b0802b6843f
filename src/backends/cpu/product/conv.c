#include "backends/cpu/product/conv.h"

#include <string.h>

enum { GATHERED_WINDOWS = 4 }; // at a time, to be quantised together

const WindowAxis POINT_WINDOW = {.size = 1, .stride = 1, .dilation = 1};

Geometry node_geometry(const Node *node) {
    const Tensor *input = node->inputs[0];
    if (node->op == OP_FULLY_CONNECTED) {
        const int depth = tensor_columns(node->inputs[1]);
        const int64_t rows = tensor_count(node->outputs[0]) / node->inputs[1]->shape.dim[0];
        return (Geometry){input,
                          tensor_columns(input) == depth ? input->pitch : depth,
                          1,
                          rows,
                          rows,
                          1,
                          1,
                          depth,
                          POINT_WINDOW,
                          POINT_WINDOW};
    }
    const int32_t *in = input->shape.dim, *out = node->outputs[0]->shape.dim;
    return (Geometry){input, input->pitch, in[0], in[1],          out[1],
                      in[2], out[2],       in[3], node->window.y, node->window.x};
}

static bool is_identity(const WindowAxis *axis, int64_t inputs, int64_t outputs) {
    return axis->size == 1 && !axis->pad && inputs == outputs && (axis->stride == 1 || inputs == 1);
}

bool geometry_is_pointwise(const Geometry *geometry) {
    return is_identity(&geometry->y, geometry->in_height, geometry->height) &&
           is_identity(&geometry->x, geometry->in_width, geometry->width);
}

void geometry_transpose(Geometry *geometry) {
    if (geometry->height != 1 || !is_identity(&geometry->y, geometry->in_height, 1)) return;
    const Geometry row = *geometry;
    *geometry = (Geometry){row.input, row.pixel_pitch, row.images, row.in_width, row.width, 1,
                           1,         row.channels,    row.x,      POINT_WINDOW};
}

Prefetch geometry_next_band(const Geometry *geometry, const Work *work) {
    const WindowAxis *y = &geometry->y;
    const int64_t row_bytes =
        geometry->in_width * geometry->pixel_pitch * (int64_t)type_size(geometry->input->type);
    const int64_t first = work->first_row * y->stride - y->pad + window_cover(y, work->rows);
    if (first < 0 || first >= geometry->in_height) return (Prefetch){0};
    return (Prefetch){(const char *)geometry->input->data +
                          (work->image * geometry->in_height + first) * row_bytes,
                      MIN(work->rows * y->stride, geometry->in_height - first) * row_bytes};
}

static bool is_padded(const WindowAxis *axis, int64_t inputs, int64_t outputs) {
    return axis->pad || window_cover(axis, outputs) > inputs;
}

bool geometry_is_padded(const Geometry *geometry) {
    return is_padded(&geometry->y, geometry->in_height, geometry->height) ||
           is_padded(&geometry->x, geometry->in_width, geometry->width);
}

// The taps of a window's row become one segment, if they follow each other both in the band and in the
// filter.
static bool merge_taps(Planner *planner, const Conv *conv, Filter *filter) {
    const Geometry *geometry = &conv->geometry;
    const int taps = geometry->x.size;
    const int64_t pixel = conv->staged ? geometry->channels : geometry->pixel_pitch;
    if (taps == 1 || pixel != filter->length || (geometry->x.dilation != 1 && !conv->by_windows) ||
        filter->segments_at[1] - filter->segments_at[0] != filter->length * filter->k_stride)
        return true;
    int64_t *merged = PLANNER_NEW(planner, int64_t, geometry->y.size);
    if (!merged) return false;
    for (int64_t row = 0; row < geometry->y.size; row++) merged[row] = filter->segments_at[row * taps];
    filter->segments = geometry->y.size;
    filter->length *= taps;
    filter->merged_taps = taps;
    filter->segments_at = merged;
    return true;
}

static int64_t window_length(const Geometry *geometry) {
    return (int64_t)geometry->y.size * geometry->x.size * geometry->channels;
}

static void set_steps(Conv *conv) {
    const WindowAxis *y = &conv->geometry.y, *x = &conv->geometry.x;
    if (conv->by_windows) {
        conv->tap_step.x = conv->pixel_bytes;
        conv->tap_step.y = x->size * conv->tap_step.x;
        conv->window_step.x = y->size * conv->tap_step.y;
        conv->window_step.y = conv->geometry.width * conv->window_step.x;
    } else {
        conv->tap_step.x = x->dilation * conv->pixel_bytes;
        conv->tap_step.y = y->dilation * conv->row_bytes;
        conv->window_step.x = x->stride * conv->pixel_bytes;
        conv->window_step.y = y->stride * conv->row_bytes;
    }
}

bool conv_init(Planner *planner, Conv *conv, Layer layer, const Geometry *geometry, const Filter *filter) {
    const Arithmetic arithmetic = node_arithmetic(layer.nodes[0]);
    *conv = (Conv){.geometry = *geometry,
                   .staged = arithmetic != MATH_FLOAT || geometry_is_padded(geometry),
                   .by_windows = arithmetic == MATH_DYNAMIC && quantises_each_row(layer.nodes[0])};
    Filter merged = *filter;
    if (!merge_taps(planner, conv, &merged) ||
        !linear_init(planner, &conv->linear, layer, &merged, PRODUCT_GEMM, 0))
        return false;
    conv->staged |= !(conv->linear.kernel->abilities & CAN_READ_IN_PLACE);
    conv->pixel_bytes =
        (conv->staged ? linear_staged_length(&conv->linear, geometry->channels) : geometry->pixel_pitch) *
        conv->linear.operand.size;
    conv->row_bytes = geometry_padded_width(geometry) * conv->pixel_bytes;
    if ((double)window_extent(&geometry->y) * (double)conv->row_bytes > INT32_MAX)
        return FAIL(planner->error, "the rows under one window are larger than 2 GB");
    set_steps(conv);
    conv->segments = pixel_offsets(planner, merged.segments, merged.segments / geometry->y.size,
                                   conv->tap_step.x, conv->tap_step.y);
    if (!conv->segments) return false;
    if (arithmetic != MATH_DYNAMIC || conv->by_windows) return true;
    conv->ranges = planner_alloc(planner, geometry->images, sizeof *conv->ranges);
    return conv->ranges != NULL;
}

bool conv_init_node(Planner *planner, Conv *conv, Layer layer, const Geometry *geometry) {
    const Node *node = layer.nodes[0];
    Filter filter;
    if (!node_filter(planner, &filter, node)) return false;
    return conv_init(planner, conv, layer, geometry, &filter) && linear_keep_weights(planner, &conv->linear);
}

bool conv_set_band(Planner *planner, Conv *conv, int64_t rows, size_t *scratch) {
    const Geometry *geometry = &conv->geometry;
    linear_reserve(&conv->linear, scratch);
    if (conv->staged)
        conv->staging =
            reserve(scratch, conv->by_windows ? rows * conv->window_step.y
                                              : window_cover(&geometry->y, rows) * conv->row_bytes);
    if (conv->linear.post.arithmetic == MATH_DYNAMIC) {
        conv->scales = reserve(scratch, rows * geometry->width * (int64_t)sizeof(float));
        conv->zero_points = reserve(scratch, rows * geometry->width * (int64_t)sizeof(int32_t));
    }
    if (conv->by_windows && !geometry_is_pointwise(geometry))
        conv->gathered =
            reserve(scratch, GATHERED_WINDOWS * window_length(geometry) * (int64_t)sizeof(float));
    conv->rows = pixel_offsets(planner, rows * geometry->width, geometry->width, conv->window_step.x,
                               conv->window_step.y);
    return conv->rows &&
           reserve_row_sums(planner, &conv->linear, rows * geometry->width, &conv->sums, scratch);
}

// A single row waits for its weights, which all the others of the run have pushed out of the nearer caches.
static double streaming_cycles(const Planner *planner, const Linear *linear) {
    const Tuning *tuning = planner_tuning(planner);
    const double l2s = (double)planner->totals.weight_bytes / (double)planner_machine(planner)->l2;
    return (double)linear->bytes / (l2s > tuning->memory.l3_in_l2s ? tuning->memory.dram_bytes_per_cycle
                                    : l2s > 1                      ? tuning->memory.l3_bytes_per_cycle
                                                                   : tuning->memory.l2_bytes_per_cycle);
}

Workload conv_workload(const Planner *planner, const Conv *conv) {
    const Machine *machine = planner_machine(planner);
    const Geometry *geometry = &conv->geometry;
    const Linear *linear = &conv->linear;
    const int64_t in_row = conv->window_step.y;
    const int64_t out_row =
        geometry->width * (int64_t)linear->post.columns * (int64_t)type_size(linear->post.output->type);
    // Every panel reads the whole band. Weights that stay in L2 allow thin bands, which stay in L1; others
    // should come from further away as few times as possible.
    const int64_t fitting =
        linear->resident ? machine->l1 / (in_row + out_row) : band_bytes(machine) / in_row;
    const int64_t halo =
        conv->staged && !conv->by_windows ? window_extent(&geometry->y) / geometry->y.stride - 1 : 0;
    const int64_t least =
        divide_up((int64_t)machine->tuning.gemm.least_band_tiles * linear->kernels->mr, geometry->width);
    // A micro-kernel with a taller tile than the set's usual one also has more to set up in each call.
    const int64_t enough = 2 * least * MAX(linear->kernel->mr / linear->kernels->mr, 1);
    const int64_t rows = geometry->images * geometry->height * geometry->width;
    const bool streams = rows == 1 && linear->takes_gemv;
    // Each band widens narrow weights again.
    const int64_t repaying =
        linear->narrow ? divide_up(machine->tuning.gemm.widening_rows, geometry->width) : 0;
    return (Workload){
        .images = geometry->images,
        .height = geometry->height,
        .most_rows = MAX(MAX(fitting, 2 * repaying), MAX(enough, 2 * halo)),
        .least_rows = MAX(least, repaying),
        .unit = geometry->width == 1 ? linear->kernel->mr : 1,
        .panels = linear->panel_count,
        .prefer_slices = linear->bytes > geometry->images * geometry->height * (in_row + out_row),
        .streams = streams,
        .cycles = MAX(linear_cycles(planner, linear, rows), streams ? streaming_cycles(planner, linear) : 0)};
}

void conv_refresh(const Conv *conv) {
    const Geometry *geometry = &conv->geometry;
    linear_refresh(&conv->linear);
    const int64_t count = geometry->in_height * geometry->in_width * geometry->channels;
    for (int64_t image = 0; conv->ranges && image < geometry->images; image++) {
        float *range = conv->ranges[image];
        range[0] = range[1] = 0;
        conv->linear.kernels->range((const float *)geometry->input->data + image * count, count, range,
                                    range + 1);
    }
}

// `grid` is NULL unless the range is dynamic. Padding comes after the pixels before it, as staging may
// overrun by part of a vector.
static void stage_band(const Conv *conv, const Band *band, int64_t top, const DynamicGrid *grid,
                       char *staging) {
    const Geometry *geometry = &conv->geometry;
    const Linear *linear = &conv->linear;
    const int64_t rows = window_cover(&geometry->y, band->rows);
    const int64_t first = CLAMP(-top, 0, rows), last = CLAMP(geometry->in_height - top, first, rows);
    const int64_t left = geometry->x.pad * conv->pixel_bytes, inside = geometry->in_width * conv->pixel_bytes;
    const int64_t together = inside == conv->row_bytes ? last - first : 1,
                  pixels = together * geometry->in_width;
    const int64_t pitch = geometry->pixel_pitch * (int64_t)type_size(geometry->input->type);
    const int zero_point = grid ? grid->rounding.zero_point : linear->operand.zero_point;
    char *padding = staging;
    for (int64_t row = first; row < last; row += together) {
        const char *from = band->image_data + (top + row) * geometry->in_width * pitch;
        char *to = staging + row * conv->row_bytes + left;
        if (to > padding) memset(padding, zero_point, (size_t)(to - padding));
        if (grid)
            quantise_operand(linear->kernels, &linear->operand, grid, (const float *)from,
                             pixels * geometry->channels, to);
        else
            stage_operand(
                &linear->operand, geometry->input,
                (Staging){pixels, geometry->channels, from, pitch, to, .to_pitch = conv->pixel_bytes});
        padding = to + together * inside;
    }
    const char *end = staging + rows * conv->row_bytes;
    if (end > padding) memset(padding, zero_point, (size_t)(end - padding));
}

static void note_grid(const Conv *conv, char *scratch, int64_t row, const DynamicGrid *grid) {
    ((float *)(scratch + conv->scales))[row] = grid->scale;
    ((int32_t *)(scratch + conv->zero_points))[row] = grid->rounding.zero_point;
}

static void quantise_image(const Conv *conv, const Band *band, int64_t top, char *scratch) {
    const DynamicGrid grid = operand_grid(&conv->linear.operand, true, conv->ranges[band->image]);
    stage_band(conv, band, top, &grid, scratch + conv->staging);
    for (int64_t row = 0; row < band->rows * conv->geometry.width; row++)
        note_grid(conv, scratch, row, &grid);
}

// Gives rows [first, first + count) of the band's A each a range of its own.
static void quantise_band_rows(const Conv *conv, const float *from, int64_t pitch, int64_t first,
                               int64_t count, char *scratch) {
    quantise_rows(conv->linear.kernels, &conv->linear.operand,
                  &(DynamicRows){.rows = count,
                                 .length = window_length(&conv->geometry),
                                 .from = from,
                                 .from_pitch = pitch,
                                 .to = scratch + conv->staging + first * conv->window_step.x,
                                 .to_pitch = conv->window_step.x,
                                 .asymmetric = true,
                                 .scales = (float *)(scratch + conv->scales) + first,
                                 .zero_points = (int32_t *)(scratch + conv->zero_points) + first});
}

// Copies out the window of one output pixel, as im2col does.
static void gather_window(const Geometry *geometry, const float *image, int64_t row, int64_t column,
                          float *to) {
    const WindowAxis *down = &geometry->y, *across = &geometry->x;
    for (int64_t j = 0, y = row * down->stride - down->pad; j < down->size; j++, y += down->dilation)
        for (int64_t i = 0, taps = 0; i < across->size; i += taps, to += taps * geometry->channels) {
            const int64_t x = column * across->stride - across->pad + i * across->dilation;
            const bool inside = y >= 0 && y < geometry->in_height && x >= 0 && x < geometry->in_width;
            taps = inside && across->dilation == 1 ? MIN(across->size - i, geometry->in_width - x) : 1;
            const size_t bytes = (size_t)(taps * geometry->channels) * sizeof(float);
            if (inside)
                memcpy(to, image + (y * geometry->in_width + x) * geometry->channels, bytes);
            else
                memset(to, 0, bytes);
        }
}

static void quantise_windows(const Conv *conv, const Band *band, char *scratch) {
    const Geometry *geometry = &conv->geometry;
    const float *image = (const float *)band->image_data;
    const int64_t count = band->rows * geometry->width, length = window_length(geometry),
                  pitch = geometry->pixel_pitch;
    if (geometry_is_pointwise(geometry)) {
        quantise_band_rows(conv, image + band->first_row * geometry->width * pitch, pitch, 0, count, scratch);
        return;
    }
    float *gathered = (float *)(scratch + conv->gathered);
    int64_t row = band->first_row, column = 0;
    for (int64_t first = 0; first < count; first += GATHERED_WINDOWS) {
        const int64_t group = MIN(GATHERED_WINDOWS, count - first);
        for (int64_t i = 0; i < group; i++) {
            gather_window(geometry, image, row, column, gathered + i * length);
            if (++column == geometry->width) row++, column = 0;
        }
        quantise_band_rows(conv, gathered, length, first, group, scratch);
    }
}

Operand conv_operand(const Conv *conv, Band band, const Work *work) {
    char *scratch = work->scratch;
    const Geometry *geometry = &conv->geometry;
    const Linear *linear = &conv->linear;
    const int64_t top = band.first_row * geometry->y.stride - geometry->y.pad;
    if (conv->staged && !band.staged) {
        if (conv->ranges)
            quantise_image(conv, &band, top, scratch);
        else if (conv->by_windows)
            quantise_windows(conv, &band, scratch);
        else
            stage_band(conv, &band, top, NULL, scratch + conv->staging);
    }
    Operand operand = {
        .data = conv->staged ? scratch + conv->staging : band.image_data + top * conv->row_bytes,
        .rows = conv->rows,
        .segments = conv->segments,
        .count = (int)(band.rows * geometry->width),
        .group_stride = (int64_t)(geometry->channels / linear->filter.groups) * linear->operand.size,
        .buffers = work->buffers,
        .scales = (const float *)(scratch + conv->scales),
        .zero_points = (const int32_t *)(scratch + conv->zero_points)};
    sum_rows(linear, &operand, &conv->sums, scratch);
    return operand;
}
