// Convolutions by Winograd's algorithm, in the tiles of tiling.h. A band of tiles is transformed once. Then,
// for each panel, every position is a matrix product, and the products are transformed back while they are
// in the cache.
#include "backends/cpu/product/product.h"
#include "backends/cpu/product/tile_filter.h"

#include <string.h>

typedef struct {
    Tiling tiling;
    TileFilter filter;
    const Tensor *input;
    Tensor levels; // in dynamic range: the input, quantised anew for each run
    int64_t pitch, input_bytes;
    int64_t in_strides[2], out_strides[2]; // of the filter's axes, in pixels
    char *padding;                         // stands in for a row of a tile that lies outside the image
    int64_t padding_bytes;
    Schedule schedule;
    int64_t places, inputs, products; // offsets in the thread's scratch
    const int32_t *input_rows, *product_rows;
} Winograd;

// Of the inputs start + i * step, those from `first` to `last` that lie in the image.
typedef struct {
    int64_t start, step;
    int first, last;
} Line;

static inline Line line_of(const TileAxis *axis, const Piece *piece, int64_t output) {
    const WindowAxis *window = &axis->window;
    Line line = {output * window->stride + (int64_t)piece->tap * window->dilation - window->pad,
                 (int64_t)window->stride * window->dilation, piece->first, piece->last};
    while (line.first < line.last && line.start + line.first * line.step < 0) line.first++;
    while (line.first < line.last && line.start + (line.last - 1) * line.step >= axis->inputs) line.last--;
    return line;
}

// The kernel reads a whole vector of a pixel that is narrower than one. That is harmless inside a dense
// tensor; elsewhere it gets a copy.
static void transform_narrow(const Winograd *w, WinogradInput *tile) {
    const char *end = (const char *)w->input->data + w->input_bytes;
    char patch[MAX_SPAN][MAX_SPAN][BUFFER_ALIGNMENT];
    const int count = tile->last - tile->first;
    bool copies = w->input->pitch != tile->channels;
    for (int y = 0; y < w->filter.axes[OUTER].span; y++)
        copies |= tile->rows[y] != w->padding &&
                  end - tile->rows[y] < (count - 1) * tile->pixel_stride + BUFFER_ALIGNMENT;
    for (int y = 0; copies && y < w->filter.axes[OUTER].span; y++) {
        memset(patch[y], 0, sizeof patch[y]);
        for (int x = 0; x < count; x++)
            memcpy(patch[y][x], tile->rows[y] + x * tile->pixel_stride,
                   tile->channels * type_size(tile->type));
        tile->rows[y] = patch[y][0];
    }
    if (copies) tile->pixel_stride = BUFFER_ALIGNMENT;
    w->filter.transforms->input(tile);
}

static void transform_tile(const Winograd *w, int64_t image, const int64_t at[2], char *to) {
    const int64_t pitch = w->pitch, pixels = w->filter.axes[OUTER].inputs * w->filter.axes[INNER].inputs;
    const char *data = (const char *)w->input->data + image * pixels * pitch;
    WinogradInput tile;
    tile.channels = w->filter.linear.filter.length;
    tile.type = w->input->type;
    tile.zero_point = w->input->quant.zero_point;
    tile.to = to;
    for (const TilePart *part = w->filter.parts; part < w->filter.parts + w->filter.part_count; part++) {
        const Line y = line_of(&w->filter.axes[OUTER], &part->pieces[OUTER], at[OUTER]),
                   x = line_of(&w->filter.axes[INNER], &part->pieces[INNER], at[INNER]);
        tile.first = x.first;
        tile.last = y.first < y.last ? x.last : x.first;
        tile.pixel_stride = x.step * w->in_strides[INNER] * pitch;
        tile.positions = part->in_row;
        const int64_t corner =
            y.start * w->in_strides[OUTER] + (x.start + x.first * x.step) * w->in_strides[INNER];
        for (int i = 0; i < MAX_SPAN; i++) tile.rows[i] = w->padding;
        for (int i = y.first; i < y.last && x.first < x.last; i++)
            tile.rows[i] = data + (corner + i * y.step * w->in_strides[OUTER]) * pitch;
        if (tile.channels < w->filter.transforms->least_channels)
            transform_narrow(w, &tile);
        else
            w->filter.transforms->input(&tile);
    }
}

static inline int tile_outputs(const TileAxis *axis, int64_t start) {
    int count = axis->m;
    while (start + (int64_t)(count - 1) * axis->window.dilation >= axis->outputs) count--;
    return count;
}

static int64_t next_start(const TileAxis *axis, int64_t tile, int64_t start) {
    return axis->window.dilation == 1 ? start + axis->m : axis_tile_start(axis, tile);
}

static void transform_band(const Winograd *w, const Work *work, TilePlace *places) {
    const TileAxis *y = &w->tiling.y, *x = &w->tiling.x;
    int64_t row = work->first_row / x->tiles, column = work->first_row % x->tiles;
    for (int64_t i = 0; i < work->rows; row++, column = 0) {
        const int64_t image = row / y->tiles, top = axis_tile_start(y, row % y->tiles);
        for (int64_t left = axis_tile_start(x, column); column < x->tiles && i < work->rows;
             left = next_start(x, ++column, left), i++) {
            const int64_t at[2] = {w->filter.transposed ? left : top, w->filter.transposed ? top : left};
            places[i] = (TilePlace){(image * y->outputs + top) * x->outputs + left,
                                    tile_outputs(&w->filter.axes[OUTER], at[OUTER]),
                                    tile_outputs(&w->filter.axes[INNER], at[INNER])};
            transform_tile(w, image, at, work->scratch + w->inputs + w->input_rows[i]);
        }
    }
}

static void output_panel(const Winograd *w, const Work *work, const Panel *panel, const TilePlace *places) {
    const PostOps *post = &w->filter.linear.post;
    w->filter.transforms->output(
        &(WinogradOutput){.tiles = (int)work->rows,
                          .columns = panel->columns,
                          .products = work->scratch + w->products,
                          .product_rows = w->product_rows,
                          .position_stride = w->filter.product_bytes,
                          .places = places,
                          .row_step = w->out_strides[OUTER] * w->filter.axes[OUTER].window.dilation,
                          .pixel_step = w->out_strides[INNER] * w->filter.axes[INNER].window.dilation,
                          .to = (char *)post->output->data + panel->column * type_size(post->output->type),
                          .pitch = pitch_bytes(post->output),
                          .bias = (const float *)post->bias + panel->column,
                          .scale = w->input == &w->levels ? &w->levels.quant.scale : NULL,
                          .epilogue = post_ops_at(post, 0, panel->column)});
}

// Runs the chain over pixel (y, x) of each tile, and with it the rest of that row if those are adjacent.
static void chain_pixels(const Winograd *w, const Work *work, const TilePlace *places, int y, int x) {
    const Tiling *tiling = &w->tiling;
    const int64_t step = tiling->x.window.dilation;
    const int64_t offset = y * tiling->y.window.dilation * tiling->x.outputs + x * step;
    int64_t first = 0, last = 0;
    for (const TilePlace *place = places; place < places + work->rows; place++) {
        const int height = w->filter.transposed ? place->width : place->height,
                  width = w->filter.transposed ? place->height : place->width;
        if (y >= height || x >= width) continue;
        if (place->pixel + offset != last) {
            if (first < last)
                linear_chain(&w->filter.linear, work->first_panel, work->last_panel, first, last - first,
                             work->buffers);
            first = last = place->pixel + offset;
        }
        last += step == 1 ? width : 1;
    }
    if (first < last)
        linear_chain(&w->filter.linear, work->first_panel, work->last_panel, first, last - first,
                     work->buffers);
}

static int64_t product_row_bytes(const Winograd *w) {
    return spread(w->filter.positions * (int64_t)w->filter.product_bytes);
}

static void winograd_task(const void *state, const Work *work) {
    const Winograd *w = state;
    TilePlace *places = (TilePlace *)(work->scratch + w->places);
    if (!work->same_band) transform_band(w, work, places);
    if (w->filter.has_idle && !work->same_band && !work->next_band)
        memset(work->scratch + w->products, 0, (size_t)(w->schedule.band_rows * product_row_bytes(w)));
    for (int panel = work->first_panel; panel < work->last_panel; panel++) {
        tile_filter_multiply(&w->filter, &w->filter.linear.panels[panel],
                             (Gemm){.rows = (int)work->rows,
                                    .a = work->scratch + w->inputs,
                                    .a_rows = w->input_rows,
                                    .c = work->scratch + w->products,
                                    .c_rows = w->product_rows,
                                    .scratch = work->buffers->gemm});
        output_panel(w, work, &w->filter.linear.panels[panel], places);
    }
    for (int y = 0; w->filter.linear.post.chain && y < w->tiling.y.m; y++)
        for (int x = 0; x < (w->tiling.x.window.dilation == 1 ? 1 : w->tiling.x.m); x++)
            chain_pixels(w, work, places, y, x);
}

static void quantise_input(Winograd *w, const Node *node, void *levels) {
    const ProductKernels *kernels = w->filter.linear.kernels;
    const float *values = node->inputs[0]->data;
    float range[2] = {0, 0};
    kernels->range(values, w->input_bytes, &range[0], &range[1]);
    const DynamicGrid grid = operand_grid(&(OperandFormat){.format = FORMAT_BYTES}, true, range);
    kernels->quantise_bytes(values, w->input_bytes, grid.multiplier, &grid.rounding, levels);
    w->levels.data = levels;
    w->levels.quant.scale = grid.scale;
    w->levels.quant.zero_point = grid.rounding.zero_point;
    memset(w->padding, grid.rounding.zero_point, (size_t)w->padding_bytes);
}

static bool winograd_run(const Step *step, const Run *run) {
    Winograd *w = step->state;
    if (w->input == &w->levels) quantise_input(w, step->nodes[0], run->shared_scratch);
    post_ops_refresh(&w->filter.linear.post);
    schedule_run(&w->schedule, run, winograd_task, w);
    return true;
}

static bool lay_out_bands(Planner *planner, Winograd *w, Step *step) {
    const Machine *machine = planner_machine(planner);
    const Linear *linear = &w->filter.linear;
    const Tuning *tuning = &machine->tuning;
    const int64_t mr = linear->kernels->mr, thin = tuning->winograd.thin_band_tiles * mr;
    const int64_t tiles = w->input->shape.dim[0] * w->tiling.y.tiles * w->tiling.x.tiles;
    const int64_t product_bytes = product_row_bytes(w);
    const int64_t fitting = band_bytes(machine) / (w->filter.row_bytes + product_bytes);
    const bool resident = stays_in_l2(machine, w->filter.bytes);
    const Workload work = {.images = 1,
                           .height = tiles,
                           .most_rows = resident ? thin * (MAX_POSITIONS / w->filter.positions)
                                                 : MAX(fitting, tuning->winograd.streaming_band_tiles * mr),
                           .least_rows = thin,
                           .unit =
                               tiles > tuning->winograd.rounded_beyond_tiles * mr ? linear->kernel->mr : 1,
                           .panels = linear->panel_count,
                           .prefer_slices = w->filter.bytes > tiles * w->filter.row_bytes,
                           .cycles = tiling_cycles(planner, linear->kernels, step->nodes[0], &w->tiling)};
    if (!schedule_init(planner, &w->schedule, &work)) return false;
    const int64_t band = w->schedule.band_rows;
    w->places = reserve(&step->thread_scratch, band * (int64_t)sizeof(TilePlace));
    w->inputs = reserve(&step->thread_scratch, band * spread(w->filter.row_bytes));
    w->products = reserve(&step->thread_scratch, band * product_bytes);
    w->input_rows = row_offsets(planner, band, spread(w->filter.row_bytes));
    w->product_rows = row_offsets(planner, band, product_bytes);
    return w->input_rows && w->product_rows;
}

static bool make_padding(Planner *planner, Winograd *w) {
    const TileAxis *x = &w->filter.axes[INNER];
    const int64_t reach = MIN((int64_t)x->span * x->window.stride * x->window.dilation, x->inputs);
    w->padding_bytes = w->filter.axes[OUTER].span > 1 ? reach * w->pitch + BUFFER_ALIGNMENT : 1;
    w->padding = planner_alloc(planner, w->padding_bytes, 1);
    if (w->padding && w->input->type != TYPE_F32)
        memset(w->padding, w->input->quant.zero_point, (size_t)w->padding_bytes);
    return w->padding != NULL;
}

bool winograd_build(Planner *planner, const ProductKernels *kernels, Step *step, const Tiling *tiling) {
    static const char *const NAMES[] = {
        [TILE_1X4] = "winograd 1x4", [TILE_2X2] = "winograd 2x2", [TILE_4X4] = "winograd 4x4"};
    Winograd *w = PLANNER_NEW(planner, Winograd, 1);
    if (!w) return false;
    *w = (Winograd){
        .tiling = *tiling, .input = step->nodes[0]->inputs[0], .in_strides = {1, 1}, .out_strides = {1, 1}};
    if (node_arithmetic(step->nodes[0]) == MATH_DYNAMIC) {
        w->levels = (Tensor){.type = TYPE_I8, .shape = w->input->shape, .pitch = w->input->pitch};
        w->input = &w->levels;
        reserve(&step->shared_scratch, tensor_count(w->input));
    }
    w->pitch = pitch_bytes(w->input);
    w->input_bytes = (int64_t)tensor_bytes(w->input);
    if (!tile_filter_init(planner, &w->filter, step_layer(kernels, step), tiling)) return false;
    const int y = w->filter.transposed ? INNER : OUTER;
    w->in_strides[y] = tiling->x.inputs;
    w->out_strides[y] = tiling->x.outputs;
    step->kernel = NAMES[tiling->shape];
    step->run = winograd_run;
    step->state = w;
    return make_padding(planner, w) && lay_out_bands(planner, w, step);
}
