// 3 x 3 convolutions by Winograd's F(m x m, 3 x 3), which spends (m + 2)^2 multiplies on m^2 pixels instead
// of 9 m^2. A band of tiles is transformed once; then, for each panel, every position of the tile is a matrix
// product over the channels, and the products are transformed back while they are in L1.
#include "backends/cpu/product/conv.h"
#include "backends/cpu/product/product.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Linear linear; // its weights are packed here, in place of its own
    Geometry geometry;
    const WinogradKernels *transforms;
    bool exact;
    int m, positions, length; // of the GEMM
    int64_t across, down;     // tiles in an image
    Schedule schedule;
    const char *packed;
    char *panel_taps;                                  // while packing
    int64_t pixel_bytes, input_stride, product_stride; // of a transformed pixel, and between positions
    int64_t patch, inputs, products;                   // offsets in the thread's scratch
    const int32_t *input_rows, *product_rows;
} Winograd;

typedef struct {
    int64_t image, y, x; // of its first output pixel
    int height, width;
    int64_t pixel;
} TilePlace;

static TilePlace place_at(const Winograd *w, int64_t image, int64_t y, int64_t x) {
    const Geometry *geometry = &w->geometry;
    return (TilePlace){image,
                       y,
                       x,
                       (int)MIN(w->m, geometry->height - y),
                       (int)MIN(w->m, geometry->width - x),
                       (image * geometry->height + y) * geometry->width + x};
}

static TilePlace first_place(const Winograd *w, int64_t tile) {
    return place_at(w, tile / w->across / w->down, tile / w->across % w->down * w->m,
                    tile % w->across * w->m);
}

static TilePlace next_place(const Winograd *w, const TilePlace *place) {
    if (place->x + w->m < w->geometry.width) return place_at(w, place->image, place->y, place->x + w->m);
    return place->y + w->m < w->geometry.height ? place_at(w, place->image, place->y + w->m, 0)
                                                : place_at(w, place->image + 1, 0, 0);
}

static void transform_tile(const Winograd *w, const TilePlace *place, char *patch, char *to) {
    const Geometry *geometry = &w->geometry;
    const Tensor *input = geometry->input;
    const int64_t span = w->m + 2, top = place->y - geometry->y.pad, left = place->x - geometry->x.pad;
    const int64_t first_y = CLAMP(-top, 0, span), last_y = CLAMP(geometry->in_height - top, first_y, span);
    const int64_t first_x = CLAMP(-left, 0, span), last_x = CLAMP(geometry->in_width - left, first_x, span);
    const int64_t pitch = pitch_bytes(input), row_stride = geometry->in_width * pitch;
    const int64_t corner = (place->image * geometry->in_height + top) * row_stride + left * pitch;
    const bool inside = last_y - first_y == span && last_x - first_x == span;
    if (inside && !w->exact && w->pixel_bytes == geometry->channels * (int64_t)sizeof(float)) {
        w->transforms->input((const char *)input->data + corner, row_stride, pitch, w->pixel_bytes, to,
                             w->input_stride);
        return;
    }
    if (!inside) memset(patch, 0, (size_t)(span * span * w->pixel_bytes));
    for (int64_t y = first_y; y < last_y && first_x < last_x; y++) {
        const char *from = (const char *)input->data + corner + y * row_stride + first_x * pitch;
        stage_operand(w->linear.kernels, &w->linear.operand, input,
                      (Stage){last_x - first_x, geometry->channels, from, pitch,
                              patch + (y * span + first_x) * w->pixel_bytes, .to_pitch = w->pixel_bytes});
    }
    w->transforms->input(patch, span * w->pixel_bytes, w->pixel_bytes, w->pixel_bytes, to, w->input_stride);
}

static int64_t position_bytes(const Winograd *w, const Panel *panel) {
    return packed_bytes(w->linear.kernels, &w->linear.filter, w->linear.packing, panel->columns) / 9;
}

static void multiply_panel(const Winograd *w, const Work *work, const Panel *panel) {
    const char *weights = w->packed + panel->offset / 9 * w->positions;
    const int64_t bytes = position_bytes(w, panel);
    Gemm gemm = {.rows = (int)work->rows,
                 .columns = (int)round_up(panel->columns, w->linear.kernels->lanes),
                 .segments = 1,
                 .length = w->length,
                 .a_rows = w->input_rows,
                 .a_segments = PANEL_OF_ZEROS,
                 .bias = PANEL_OF_ZEROS,
                 .c_rows = w->product_rows};
    for (int position = 0; position < w->positions; position++) {
        gemm.a = work->scratch + w->inputs + position * w->input_stride;
        gemm.c = work->scratch + w->products + position * w->product_stride;
        gemm.weights = weights + position * bytes;
        gemm.next_weights = weights + (position + 1) * bytes;
        w->linear.kernel(&gemm);
    }
}

static void output_panel(const Winograd *w, const Work *work, const Panel *panel) {
    const Epilogue *epilogue = &w->linear.epilogue;
    const int64_t pitch = pitch_bytes(epilogue->output);
    WinogradOutput tile = {.position_stride = w->product_stride,
                           .columns = panel->columns,
                           .row_stride = w->geometry.width * pitch,
                           .pixel_stride = pitch,
                           .bias = (const float *)epilogue->bias + panel->column,
                           .finish = epilogue_finish(epilogue, 0, panel->column),
                           .addend_row_pitch = w->geometry.width * epilogue->finish.addend_pitch};
    const size_t size = type_size(epilogue->output->type);
    const float *addend = tile.finish.addend;
    TilePlace place = first_place(w, work->first_row);
    for (int64_t i = 0; i < work->rows; i++, place = next_place(w, &place)) {
        tile.products = work->scratch + w->products + w->product_rows[i];
        tile.height = place.height;
        tile.width = place.width;
        tile.to = (char *)epilogue->output->data + place.pixel * pitch + panel->column * size;
        if (addend) tile.finish.addend = addend + place.pixel * tile.finish.addend_pitch;
        w->transforms->output(&tile);
    }
}

static void chain_tiles(const Winograd *w, const Work *work) {
    for (int64_t done = 0; done < work->rows;) {
        const TilePlace place = first_place(w, work->first_row + done);
        const int64_t tiles = MIN(work->rows - done, w->across - place.x / w->m);
        const int64_t width = MIN(tiles * w->m, w->geometry.width - place.x);
        const int together = width == w->geometry.width ? place.height : 1;
        for (int y = 0; y < place.height; y += together)
            linear_chain(&w->linear, work->first_panel, work->last_panel,
                         place.pixel + (int64_t)y * w->geometry.width, together * width);
        done += tiles;
    }
}

static void winograd_task(const void *state, const Work *work) {
    const Winograd *w = state;
    TilePlace place = first_place(w, work->first_row);
    for (int64_t i = 0; i < work->rows && !work->same_band; i++, place = next_place(w, &place))
        transform_tile(w, &place, work->scratch + w->patch, work->scratch + w->inputs + w->input_rows[i]);
    for (int panel = work->first_panel; panel < work->last_panel; panel++) {
        multiply_panel(w, work, &w->linear.panels[panel]);
        output_panel(w, work, &w->linear.panels[panel]);
    }
    if (w->linear.epilogue.chain) chain_tiles(w, work);
}

static bool winograd_run(const Step *step, const Run *run) {
    Winograd *w = step->state;
    epilogue_refresh(&w->linear.epilogue);
    schedule_run(&w->schedule, run, winograd_task, w);
    return true;
}

static void pack_transformed(const void *context, void *packed) {
    const Winograd *w = context;
    const Linear *linear = &w->linear;
    for (const Panel *panel = linear->panels; panel < linear->panels + linear->panel_count; panel++) {
        const int64_t bytes = position_bytes(w, panel);
        filter_pack(linear->kernels, &linear->filter, linear->packing, panel->column, panel->columns,
                    w->panel_taps);
        w->transforms->weights(w->panel_taps, bytes, (char *)packed + panel->offset / 9 * w->positions,
                               bytes);
    }
}

static bool pack_weights(Planner *planner, Winograd *w) {
    const Linear *linear = &w->linear;
    const size_t taps_bytes = 9 * (size_t)position_bytes(w, linear->panels);
    w->panel_taps = buffer_alloc(taps_bytes);
    if (!w->panel_taps) return OUT_OF_MEMORY(planner->error);
    w->packed =
        planner_pack(planner, linear->filter.tensor, filter_layout(linear->kernels, &linear->filter, w->m),
                     (size_t)(linear->bytes / 9 * w->positions), pack_transformed, w);
    buffer_free(w->panel_taps, taps_bytes);
    return w->packed != NULL;
}

// Estimates one core's cycles, with m = 0 for the direct algorithm.
static double estimate(const Planner *planner, const Node *node, int m) {
    const Machine *machine = planner_machine(planner);
    const Geometry geometry = node_geometry(node);
    const bool exact = node_arithmetic(node) == MATH_INT8;
    const ProductKernels *kernels = &machine->kernels.products;
    const int lanes = kernels->lanes;
    const double positions = m ? (m + 2) * (m + 2) : 9, side = MAX(m, 1);
    const double tiles =
        (double)geometry.images * ceil((double)geometry.height / side) * ceil(geometry.width / side);
    const double in_vectors = (double)divide_up(geometry.channels, exact ? 2 * lanes : lanes);
    const double out_vectors = (double)divide_up(tensor_columns(node->outputs[0]), lanes);
    const double weights = positions * geometry.channels * out_vectors; // vectors
    const bool dot = !m && kernels->gemm_i8 && node->inputs[1]->type != TYPE_U8;
    const double products = MAX(tiles, 4) * weights *
                            (!exact ? kernels->float_cycles
                             : dot  ? kernels->i8_cycles
                                    : kernels->i16_cycles);
    // Large weights come from main memory on every run, at a few bytes a cycle.
    const double bytes = weights * lanes * (!exact ? 4 : m ? 2 : 1);
    const double fetch = bytes / (bytes > 8.0 * (double)machine->l2 ? 4 : 12);
    const double transforms =
        m ? tiles * positions * (in_vectors + out_vectors) * 12 * kernels->plain_cycles : 0;
    return MAX(products, fetch) + transforms;
}

// See kernels/winograd.c for the ranges.
static bool exact_for_weights(Planner *planner, const Node *node, int m) {
    Filter filter;
    if (!node_filter(planner, &filter, node)) return false;
    const int64_t limit = (m == 2 ? 1L << 29 : 1L << 25) / 255;
    const int32_t zero_point = filter.tensor->quant.zero_point - (filter.tensor->type == TYPE_U8 ? 128 : 0);
    const int64_t largest = 128 + labs(zero_point);
    if (!filter_fits_bytes(&filter) && filter.tensor->quant.channels > 1) return false;
    if (m == 4 && largest * 144 > INT16_MAX) return false;
    return largest * 9 * filter.length < limit || filter_largest_sum(&filter) < limit;
}

int winograd_tile(Planner *planner, const Node *node) {
    const Arithmetic arithmetic = node_arithmetic(node);
    if (node->op != OP_CONV || !node->inputs[1]->constant ||
        (arithmetic != MATH_FLOAT && arithmetic != MATH_INT8))
        return 0;
    if (arithmetic == MATH_FLOAT && !planner->options->fast_math) return 0;
    const WindowAxis *y = &node->window.y, *x = &node->window.x;
    if (y->size != 3 || x->size != 3 || y->stride != 1 || x->stride != 1 || y->dilation != 1 ||
        x->dilation != 1 || tensor_columns(node->inputs[0]) != tensor_columns(node->inputs[1]))
        return 0;
    const ProductKernels *kernels = &planner_machine(planner)->kernels.products;
    if (arithmetic == MATH_FLOAT && tensor_columns(node->outputs[0]) <= kernels->lanes / 4)
        return 0; // see dots_pay
    int best = 0;
    for (int m = 4; m >= 2; m -= 2)
        if (estimate(planner, node, m) < estimate(planner, node, best) &&
            (arithmetic == MATH_FLOAT || exact_for_weights(planner, node, m)))
            best = m;
    return best;
}

// An odd number of cache lines, so that the positions of a tile fall in different sets.
static int64_t spread(int64_t bytes) {
    return (divide_up(bytes, BUFFER_ALIGNMENT) | 1) * BUFFER_ALIGNMENT;
}

static bool lay_out(Planner *planner, Winograd *w, Step *step) {
    const Machine *machine = planner_machine(planner);
    const Linear *linear = &w->linear;
    const int tile_rows = linear->kernels->tile_rows;
    const int64_t tiles = w->geometry.images * w->down * w->across,
                  product_bytes = linear->kernels->panel * (int64_t)sizeof(float);
    const int64_t weight_bytes = linear->bytes / 9 * w->positions;
    const int64_t fitting = machine->l2 / 2 / (w->positions * (w->pixel_bytes + product_bytes));
    const bool light = weight_bytes <= machine->l2 / 4;
    const Workload work = {.images = 1,
                           .height = tiles,
                           .most_rows = light ? 2L * tile_rows : MAX(fitting, 5L * tile_rows),
                           .least_rows = 2L * tile_rows,
                           .unit = tiles > 10L * tile_rows ? tile_rows : 1,
                           .panels = linear->panel_count,
                           .prefer_slices = weight_bytes * 4 / 4 > tiles * w->positions * w->pixel_bytes,
                           .cycles = estimate(planner, step->nodes[0], w->m)};
    if (!schedule_init(planner, &w->schedule, &work)) return false;
    const int64_t band = w->schedule.band_rows;
    w->input_stride = spread(band * w->pixel_bytes);
    w->product_stride = spread(band * product_bytes);
    w->patch = reserve(&step->thread_scratch, w->positions * w->pixel_bytes);
    w->inputs = reserve(&step->thread_scratch, w->positions * w->input_stride);
    w->products = reserve(&step->thread_scratch, w->positions * w->product_stride);
    w->input_rows = row_offsets(planner, band, w->pixel_bytes);
    w->product_rows = row_offsets(planner, band, product_bytes);
    return w->input_rows && w->product_rows;
}

bool winograd_build(Planner *planner, Step *step, int tile) {
    const Node *node = step->nodes[0];
    const ProductKernels *kernels = &planner_machine(planner)->kernels.products;
    const Geometry geometry = node_geometry(node);
    const bool exact = node_arithmetic(node) == MATH_INT8;
    Winograd *w = PLANNER_NEW(planner, Winograd, 1);
    Filter filter;
    if (!w || !node_filter(planner, &filter, node)) return false;
    *w = (Winograd){.geometry = geometry,
                    .transforms = &kernels->winograd[exact][tile == 4],
                    .exact = exact,
                    .m = tile,
                    .positions = (tile + 2) * (tile + 2),
                    .across = divide_up(geometry.width, tile),
                    .down = divide_up(geometry.height, tile),
                    .pixel_bytes = round_up(geometry.channels * (exact ? 2L : 4L), kernels->lanes * 4L)};
    if (!linear_init(planner, &w->linear, (Layer){step->nodes, step->node_count}, &filter, USE_TRANSFORMED))
        return false;
    w->length = packed_length(kernels, &filter, w->linear.packing);
    step->kernel = tile == 2 ? "winograd 2x2" : "winograd 4x4";
    step->run = winograd_run;
    step->state = w;
    return pack_weights(planner, w) && lay_out(planner, w, step);
}
