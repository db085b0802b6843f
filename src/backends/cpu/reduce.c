// Pooling and reductions, which both reduce grids of taps. The rare shapes that no grid describes, and sums
// of bytes too long for 32 bits, run on CpuRef's loops.
#include "backends/cpu/elements.h"

#include <string.h>

enum { NARROW = 4 };              // so few adjacent elements would leave most of a vector idle
enum { MANY = 32, PIECE = 1024 }; // pixels: enough to repay rearranging them, and as many as are done at once
enum { LONGEST_SKIP = 24, LARGEST_PLANES = 4 << 20 }; // bytes
enum { SHARED_BYTES = 256 }; // the least part of a row of results that is worth a thread

typedef struct Reducer Reducer;
typedef void Arrangement(const Reducer *state, const TapGrid *grid, const Params *params, char *scratch);

struct Reducer {
    const Node *node;
    const ElementKernels *kernels;
    Arrangement *run; // calls the kernel, having perhaps rearranged narrow pixels
    ReduceKernel kernel;
    Params params;
    TapGrid grid;         // all but its place
    int64_t vector_bytes; // of a pool: what the kernel loads at once
    Walk kept;            // of a reduction: rows of channels
};

static Combiner combiner_of(const Node *node) {
    switch (node->reduction) {
    case REDUCE_MAX: return COMBINE_MAX;
    case REDUCE_MIN: return COMBINE_MIN;
    case REDUCE_PRODUCT: return COMBINE_PRODUCT;
    case REDUCE_ROOT_MEAN_SQUARE: return COMBINE_SQUARES;
    default: return COMBINE_SUM;
    }
}

static bool has_kernel(const Node *node) {
    const Tensor *x = node->inputs[0], *out = node->outputs[0];
    const Combiner combiner = combiner_of(node);
    const bool extreme = combiner == COMBINE_MAX || combiner == COMBINE_MIN;
    if (x->type != out->type) return false;
    if (combiner == COMBINE_SQUARES) return x->type == TYPE_F32 && node->op == OP_POOL;
    if (x->type == TYPE_F32) return true;
    if (x->type == TYPE_I32 || x->type == TYPE_I64) return !has_bounds(node);
    if (x->type == TYPE_BOOL) return extreme;
    return has_real_values(x) && has_real_values(out) &&
           (extreme ? same_quantisation(x, out) : combiner == COMBINE_SUM);
}

static bool supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    return has_kernel(node) ||
           FAIL(reason, "no vector kernel for this reduction of %s", type_name(node->inputs[0]->type));
}

static bool needs_long_sum(const Node *node, int64_t taps) {
    const Type type = node->inputs[0]->type;
    if (type == TYPE_F32 || combiner_of(node) != COMBINE_SUM) return false;
    // A value less its zero point has one bit more than its type.
    return type_size(type) >= 4 ? node->reduction == REDUCE_MEAN
                                : taps >= INT32_MAX >> (8 * type_size(type) + 1);
}

static bool sum_fits(const Node *node, int64_t taps) {
    return !type_is_8_bit(node->inputs[0]->type) || !needs_long_sum(node, taps);
}

static ReduceKernel find_kernel(const Reducer *state, bool by_rows) {
    const Node *node = state->node;
    const Type type = node->inputs[0]->type;
    const Combiner combiner =
        needs_long_sum(node, state->grid.height * state->grid.width) ? COMBINE_LONG_SUM : combiner_of(node);
    return (by_rows ? state->kernels->reduce_row
                    : state->kernels->reduce)[combiner][type == TYPE_BOOL ? TYPE_U8 : type];
}

static float reduce_multiplier(const Node *node, int64_t taps) {
    const int64_t count =
        node->reduction == REDUCE_MEAN || node->reduction == REDUCE_ROOT_MEAN_SQUARE ? taps : 1;
    return tensor_is_quantised(node->outputs[0]) && node->outputs[0]->type != TYPE_F32
               ? sum_multiplier(node, count)
               : 1 / (float)count;
}

static int64_t element_bytes(const Reducer *state) {
    return (int64_t)type_size(state->node->inputs[0]->type);
}

static void reduce_as_given(const Reducer *state, const TapGrid *grid, const Params *params, char *scratch) {
    (void)scratch;
    state->kernel(grid, params);
}

// Windows that move by one pixel fill whole vectors. So all of those are reduced, and the wanted ones picked.
static void reduce_every_window(const Reducer *state, const TapGrid *grid, const Params *params,
                                char *scratch) {
    const int64_t size = element_bytes(state);
    for (int64_t first = 0; first < grid->outputs; first += PIECE) {
        const int64_t count = MIN(PIECE, grid->outputs - first);
        TapGrid wide = *grid;
        wide.outputs = 1;
        wide.channels += (count - 1) * grid->from_stride / size;
        wide.from += first * grid->from_stride;
        wide.to = scratch;
        state->kernel(&wide, params);
        state->kernels->copy(&(MatrixMove){count, grid->channels, (int)size, scratch, grid->from_stride,
                                           grid->to + first * grid->to_stride, grid->to_stride});
    }
}

// A part of a vector is slow to load, so each window takes a whole one, which runs over into the next pixels.
// The last windows, which have too few of those, are done as given.
static void reduce_overrunning(const Reducer *state, const TapGrid *grid, const Params *params,
                               char *scratch) {
    const int64_t size = element_bytes(state), pitch = state->vector_bytes;
    const int64_t end = grid->outputs - divide_up(pitch - grid->channels * size, grid->from_stride);
    for (int64_t first = 0; first < grid->outputs;) {
        TapGrid part = *grid;
        part.outputs = first < end ? MIN(PIECE, end - first) : grid->outputs - first;
        part.from += first * grid->from_stride;
        char *to = grid->to + first * grid->to_stride;
        part.to = first < end ? scratch : to;
        if (first < end) part.channels = pitch / size, part.to_stride = pitch;
        state->kernel(&part, params);
        if (first < end)
            state->kernels->copy(
                &(MatrixMove){part.outputs, grid->channels, (int)size, scratch, pitch, to, grid->to_stride});
        first += part.outputs;
    }
}

// Short rows, transposed, are reduced side by side.
static void reduce_as_columns(const Reducer *state, const TapGrid *grid, const Params *params,
                              char *scratch) {
    const int64_t size = element_bytes(state), pitch = PIECE * size;
    for (int64_t first = 0; first < grid->outputs; first += PIECE) {
        const int64_t count = MIN(PIECE, grid->outputs - first);
        state->kernels->transpose(&(MatrixMove){grid->width, count, (int)size,
                                                grid->from + first * grid->from_stride, grid->from_stride,
                                                scratch, pitch});
        state->kernel(
            &(TapGrid){1, count, 1, grid->width, scratch, .tap_stride = pitch, .to = grid->to + first * size},
            params);
    }
}

// A few channels, transposed, are reduced each as one long row.
static void reduce_as_planes(const Reducer *state, const TapGrid *grid, const Params *params, char *scratch) {
    const int64_t size = element_bytes(state), pitch = grid->width * size;
    for (int64_t i = 0; i < grid->outputs; i++) {
        state->kernels->transpose(&(MatrixMove){grid->channels, grid->width, (int)size,
                                                grid->from + i * grid->from_stride, grid->tap_stride, scratch,
                                                pitch});
        state->kernel(&(TapGrid){grid->channels, 1, 1, grid->width, scratch, pitch,
                                 .to = grid->to + i * grid->to_stride, .to_stride = size},
                      params);
    }
}

// The part of a window that lies inside the input.
static Range clip_window(const WindowAxis *axis, int64_t position, int64_t size) {
    const int64_t start = position * axis->stride - axis->pad, first = CLAMP(start, 0, size);
    return (Range){first, CLAMP(start + axis->size, first, size) - first};
}

static void pool_row(const Reducer *state, int64_t row, char *scratch) {
    const Node *node = state->node;
    const Tensor *x = node->inputs[0], *out = node->outputs[0];
    const int64_t height = x->shape.dim[1], width = x->shape.dim[2];
    const int64_t out_height = out->shape.dim[1], out_width = out->shape.dim[2];
    const WindowAxis *along = &node->window.x;
    const Range ys = clip_window(&node->window.y, row % out_height, height);
    TapGrid grid = state->grid;
    Params params = state->params;
    const char *from = (const char *)x->data + (row / out_height * height + ys.first) * grid.row_stride;
    for (int64_t column = 0; column < out_width; column += grid.outputs) {
        const Range xs = clip_window(along, column, width);
        const int64_t whole_windows =
            xs.count == along->size ? (width - xs.first - xs.count) / along->stride + 1 : 1;
        grid.outputs = MIN(whole_windows, out_width - column);
        grid.height = ys.count;
        grid.width = xs.count;
        grid.from = from + xs.first * grid.tap_stride;
        grid.to = (char *)out->data + (row * out_width + column) * grid.to_stride;
        params.multiplier = reduce_multiplier(node, ys.count * xs.count);
        state->run(state, &grid, &params, scratch);
    }
}

static void run_pool(const void *context, const Share *share) {
    const Reducer *state = context;
    const Range rows = share_of(share, shape_span(&state->node->outputs[0]->shape, 0, 2));
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) pool_row(state, row, share->scratch);
}

static bool pool_takes_pitch(const Step *step, const Tensor *tensor) {
    (void)tensor;
    const Node *node = step->nodes[0];
    const Window *window = &node->window;
    return node->inputs[0]->shape.rank == 4 && sum_fits(node, (int64_t)window->y.size * window->x.size);
}

static bool packs_bytes(const Node *node) {
    return type_size(node->inputs[0]->type) == 1 && combiner_of(node) == COMBINE_MAX;
}

// Chooses the kernel and how it is run. Returns the scratch that this needs.
static size_t arrange_pool(Reducer *state, int lanes) {
    const TapGrid *grid = &state->grid;
    const int64_t size = element_bytes(state), pixel = grid->channels * size;
    state->kernel = find_kernel(state, false);
    state->vector_bytes = lanes * (packs_bytes(state->node) ? 4 : size);
    state->run = reduce_as_given;
    if (grid->tap_stride != pixel || grid->from_stride == pixel) return 0;
    if (grid->channels <= NARROW && grid->from_stride <= MAX(state->vector_bytes, LONGEST_SKIP)) {
        state->run = reduce_every_window;
        return (size_t)(PIECE * grid->from_stride);
    }
    if (size >= 4 || pixel >= state->vector_bytes) return 0;
    state->run = reduce_overrunning;
    return (size_t)(PIECE * state->vector_bytes);
}

static bool build_pool(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    Tensor *x = node->inputs[0], *out = node->outputs[0];
    if (!pool_takes_pitch(step, x)) return hand_to_reference(planner, step);
    Reducer *state = PLANNER_NEW(planner, Reducer, 1);
    if (!state || !planner_keep(planner, x)) return false;
    state->node = node;
    // Other pools fill their vectors from several windows.
    const Kernels *kernels = packs_bytes(node) ? row_kernels(planner, x) : &planner_machine(planner)->kernels;
    state->kernels = &kernels->elements;
    state->params = node_params(node);
    state->grid = (TapGrid){.channels = tensor_columns(x),
                            .height = node->window.y.size,
                            .width = node->window.x.size,
                            .from_stride = node->window.x.stride * pitch_bytes(x),
                            .row_stride = x->shape.dim[2] * pitch_bytes(x),
                            .tap_stride = pitch_bytes(x),
                            .to_stride = pitch_bytes(out)};
    step->thread_scratch = arrange_pool(state, kernels->products.lanes);
    step->kernel = "pool";
    const double cycles = planner_tuning(planner)->element_cycles.reduce * (double)tensor_count(out) *
                          node->window.y.size * node->window.x.size;
    return step_share(planner, step, run_pool, state, shape_span(&out->shape, 0, 2), cycles);
}

static void run_reduction(const void *context, const Share *share) {
    const Reducer *state = context;
    const Walk *kept = &state->kept;
    const Tensor *x = state->node->inputs[0];
    const int64_t size = (int64_t)type_size(x->type);
    const bool by_rows = kept->rows >= share->count;
    const Range rows = by_rows ? share_of(share, kept->rows) : (Range){0, kept->rows};
    const Range channels = by_rows ? (Range){0, state->grid.channels} : share_of(share, state->grid.channels);
    TapGrid grid = state->grid;
    grid.channels = channels.count;
    Cursor at = walk_seek(kept, rows.first);
    for (int64_t left = rows.count; left > 0; left -= grid.outputs) {
        grid.outputs = walk_run(kept, &at, left);
        grid.from = (const char *)x->data + (at.offset[1] + channels.first) * size;
        grid.to = (char *)state->node->outputs[0]->data + (at.offset[0] + channels.first) * size;
        state->run(state, &grid, &state->params, share->scratch);
        walk_skip_run(kept, &at, grid.outputs);
    }
}

static bool fits_a_grid(const Node *node) {
    Walk kept, reduced;
    walk_reduction(node, &kept, &reduced);
    return tensor_count(node->inputs[0]) > 0 && reduced.rank <= 2 &&
           sum_fits(node, reduced.rows * walk_length(&reduced));
}

// Gaps between rows would add a dimension to the grid only if the last axis were among those reduced.
static bool reduction_takes_pitch(const Step *step, const Tensor *tensor) {
    const Node *node = step->nodes[0];
    return tensor == node->inputs[0] && fits_a_grid(node) && !(node->axes >> MAX(tensor->shape.rank - 1, 0));
}

// Chooses the kernel and how it is run. Returns the scratch that this needs.
static size_t arrange_reduction(Reducer *state, bool along_rows) {
    const TapGrid *grid = &state->grid;
    const int64_t size = element_bytes(state), planes = grid->channels * grid->width * size;
    int64_t scratch = 0;
    state->run = reduce_as_given;
    if (grid->height == 1 && along_rows && grid->width <= NARROW && state->kept.extent[1] >= MANY &&
        grid->to_stride == size) {
        state->run = reduce_as_columns;
        scratch = grid->width * PIECE * size;
    } else if (grid->height == 1 && !along_rows && grid->channels <= NARROW && grid->width >= MANY &&
               planes <= LARGEST_PLANES) {
        state->run = reduce_as_planes;
        scratch = planes;
    }
    state->kernel = find_kernel(state, along_rows == (state->run == reduce_as_given));
    return (size_t)scratch;
}

static bool build_reduction(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    Tensor *x = node->inputs[0];
    if (!fits_a_grid(node)) return hand_to_reference(planner, step);
    Reducer *state = PLANNER_NEW(planner, Reducer, 1);
    if (!state || !planner_keep(planner, x)) return false;
    Walk reduced, *kept = &state->kept;
    walk_reduction(node, kept, &reduced);
    const bool along_rows = walk_length(&reduced) > 1 && walk_step(&reduced, 1) == 1;
    if (along_rows) *kept = walk_singly(kept);
    const int64_t size = (int64_t)type_size(x->type);
    state->node = node;
    state->kernels = &row_kernels(planner, x)->elements;
    state->params = node_params(node);
    if (x->type == TYPE_BOOL) state->params.rounding = (Rounding){0, 1, 0};
    state->params.multiplier = reduce_multiplier(node, reduced.rows * walk_length(&reduced));
    state->grid = (TapGrid){.channels = walk_length(kept),
                            .height = reduced.rows,
                            .width = walk_length(&reduced),
                            .from_stride = kept->stride[1][1] * size,
                            .row_stride = reduced.stride[1][1] * size,
                            .tap_stride = walk_step(&reduced, 1) * size,
                            .to_stride = kept->stride[1][0] * size};
    step->thread_scratch = arrange_reduction(state, along_rows);
    step->kernel = "reduce";
    const int64_t parts = walk_step(kept, 1) == 1 ? state->grid.channels * size / SHARED_BYTES : 1;
    return step_share(planner, step, run_reduction, state, MAX(kept->rows, parts),
                      planner_tuning(planner)->element_cycles.reduce * (double)tensor_count(x));
}

const CpuOp CPU_POOL = {supports, NULL, pool_takes_pitch, build_pool};
const CpuOp CPU_REDUCE = {supports, NULL, reduction_takes_pitch, build_reduction};
