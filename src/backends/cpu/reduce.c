// Pooling and reductions, which both fold grids of taps. The rare shapes that no grid describes, and sums of
// bytes too long for 32 bits, run on CpuRef's loops.
#include "backends/cpu/elements.h"

#include <string.h>

enum { NARROW = 4 };              // so few adjacent elements would leave most of a vector idle
enum { MANY = 32, PIECE = 1024 }; // pixels: enough to repay rearranging them, and as many as are done at once
enum { LONGEST_SKIP = 24, LARGEST_PLANES = 4 << 20 }; // bytes
enum { SHARED_BYTES = 256 }; // the least part of a row of results that is worth a thread

typedef struct Folder Folder;
typedef void Arrangement(const Folder *state, const Fold *fold, const Formula *formula, char *scratch);

struct Folder {
    const Node *node;
    const ElementKernels *kernels;
    Arrangement *run; // calls the kernel, having perhaps rearranged narrow pixels
    FoldKernel kernel;
    Formula formula;
    Fold fold;            // all but its place
    int64_t vector_bytes; // of a pool: what the kernel loads at once
    Walk kept;            // of a reduction: rows of channels
};

static Folding folding_of(const Node *node) {
    switch (node->reduction) {
    case REDUCE_MAX: return FOLD_MAX;
    case REDUCE_MIN: return FOLD_MIN;
    case REDUCE_PRODUCT: return FOLD_PRODUCT;
    case REDUCE_ROOT_MEAN_SQUARE: return FOLD_SQUARES;
    default: return FOLD_SUM;
    }
}

static bool has_kernel(const Node *node) {
    const Tensor *x = node->inputs[0], *out = node->outputs[0];
    const Folding folding = folding_of(node);
    const bool extreme = folding == FOLD_MAX || folding == FOLD_MIN;
    if (x->type != out->type) return false;
    if (folding == FOLD_SQUARES) return x->type == TYPE_F32 && node->op == OP_POOL;
    if (x->type == TYPE_F32) return true;
    if (x->type == TYPE_I32 || x->type == TYPE_I64) return !has_bounds(node);
    if (x->type == TYPE_BOOL) return extreme;
    return has_real_values(x) && has_real_values(out) &&
           (extreme ? same_quantisation(x, out) : folding == FOLD_SUM);
}

static bool supports(const Node *node, Error *reason) {
    return has_kernel(node) ||
           FAIL(reason, "no vector kernel for this reduction of %s", type_name(node->inputs[0]->type));
}

static bool needs_long_sum(const Node *node, int64_t taps) {
    const Type type = node->inputs[0]->type;
    if (type == TYPE_F32 || folding_of(node) != FOLD_SUM) return false;
    // A value less its zero point has one bit more than its type.
    return type_size(type) >= 4 ? node->reduction == REDUCE_MEAN
                                : taps >= INT32_MAX >> (8 * type_size(type) + 1);
}

static bool sum_fits(const Node *node, int64_t taps) {
    return !type_is_8_bit(node->inputs[0]->type) || !needs_long_sum(node, taps);
}

static FoldKernel find_kernel(const Folder *state, bool by_rows) {
    const Node *node = state->node;
    const Type type = node->inputs[0]->type;
    const Folding folding =
        needs_long_sum(node, state->fold.height * state->fold.width) ? FOLD_LONG_SUM : folding_of(node);
    return (by_rows ? state->kernels->fold_row
                    : state->kernels->fold)[folding][type == TYPE_BOOL ? TYPE_U8 : type];
}

static float fold_multiplier(const Node *node, int64_t taps) {
    const int64_t count =
        node->reduction == REDUCE_MEAN || node->reduction == REDUCE_ROOT_MEAN_SQUARE ? taps : 1;
    return tensor_is_quantised(node->outputs[0]) && node->outputs[0]->type != TYPE_F32
               ? sum_multiplier(node, count)
               : 1 / (float)count;
}

static int64_t element_bytes(const Folder *state) {
    return (int64_t)type_size(state->node->inputs[0]->type);
}

static void fold_as_given(const Folder *state, const Fold *fold, const Formula *formula, char *scratch) {
    (void)scratch;
    state->kernel(fold, formula);
}

// Windows that move by one pixel fill whole vectors. So all of those are folded, and the wanted ones picked.
static void fold_every_window(const Folder *state, const Fold *fold, const Formula *formula, char *scratch) {
    const int64_t size = element_bytes(state);
    for (int64_t first = 0; first < fold->outputs; first += PIECE) {
        const int64_t count = MIN(PIECE, fold->outputs - first);
        Fold wide = *fold;
        wide.outputs = 1;
        wide.channels += (count - 1) * fold->from_stride / size;
        wide.from += first * fold->from_stride;
        wide.to = scratch;
        state->kernel(&wide, formula);
        state->kernels->copy(&(Block){count, fold->channels, (int)size, scratch, fold->from_stride,
                                      fold->to + first * fold->to_stride, fold->to_stride});
    }
}

// A part of a vector is slow to load, so each window takes a whole one, which runs over into the next pixels.
// The last windows, which have too few of those, are done as given.
static void fold_spilling(const Folder *state, const Fold *fold, const Formula *formula, char *scratch) {
    const int64_t size = element_bytes(state), pitch = state->vector_bytes;
    const int64_t end = fold->outputs - divide_up(pitch - fold->channels * size, fold->from_stride);
    for (int64_t first = 0; first < fold->outputs;) {
        Fold part = *fold;
        part.outputs = first < end ? MIN(PIECE, end - first) : fold->outputs - first;
        part.from += first * fold->from_stride;
        char *to = fold->to + first * fold->to_stride;
        part.to = first < end ? scratch : to;
        if (first < end) part.channels = pitch / size, part.to_stride = pitch;
        state->kernel(&part, formula);
        if (first < end)
            state->kernels->copy(
                &(Block){part.outputs, fold->channels, (int)size, scratch, pitch, to, fold->to_stride});
        first += part.outputs;
    }
}

// Short rows, transposed, are folded side by side.
static void fold_as_columns(const Folder *state, const Fold *fold, const Formula *formula, char *scratch) {
    const int64_t size = element_bytes(state), pitch = PIECE * size;
    for (int64_t first = 0; first < fold->outputs; first += PIECE) {
        const int64_t count = MIN(PIECE, fold->outputs - first);
        state->kernels->transpose(&(Block){fold->width, count, (int)size,
                                           fold->from + first * fold->from_stride, fold->from_stride, scratch,
                                           pitch});
        state->kernel(
            &(Fold){1, count, 1, fold->width, scratch, .tap_stride = pitch, .to = fold->to + first * size},
            formula);
    }
}

// A few channels, transposed, are folded each as one long row.
static void fold_as_planes(const Folder *state, const Fold *fold, const Formula *formula, char *scratch) {
    const int64_t size = element_bytes(state), pitch = fold->width * size;
    for (int64_t i = 0; i < fold->outputs; i++) {
        state->kernels->transpose(&(Block){fold->channels, fold->width, (int)size,
                                           fold->from + i * fold->from_stride, fold->tap_stride, scratch,
                                           pitch});
        state->kernel(&(Fold){fold->channels, 1, 1, fold->width, scratch, pitch,
                              .to = fold->to + i * fold->to_stride, .to_stride = size},
                      formula);
    }
}

// The part of a window that lies inside the input.
static Range clip_window(const WindowAxis *axis, int64_t position, int64_t size) {
    const int64_t start = position * axis->stride - axis->pad, first = CLAMP(start, 0, size);
    return (Range){first, CLAMP(start + axis->size, first, size) - first};
}

static void pool_row(const Folder *state, int64_t row, char *scratch) {
    const Node *node = state->node;
    const Tensor *x = node->inputs[0], *out = node->outputs[0];
    const int64_t height = x->shape.dim[1], width = x->shape.dim[2];
    const int64_t out_height = out->shape.dim[1], out_width = out->shape.dim[2];
    const WindowAxis *along = &node->window.x;
    const Range ys = clip_window(&node->window.y, row % out_height, height);
    Fold fold = state->fold;
    Formula formula = state->formula;
    const char *from = (const char *)x->data + (row / out_height * height + ys.first) * fold.row_stride;
    for (int64_t column = 0; column < out_width; column += fold.outputs) {
        const Range xs = clip_window(along, column, width);
        const int64_t whole_windows =
            xs.count == along->size ? (width - xs.first - xs.count) / along->stride + 1 : 1;
        fold.outputs = MIN(whole_windows, out_width - column);
        fold.height = ys.count;
        fold.width = xs.count;
        fold.from = from + xs.first * fold.tap_stride;
        fold.to = (char *)out->data + (row * out_width + column) * fold.to_stride;
        formula.multiplier = fold_multiplier(node, ys.count * xs.count);
        state->run(state, &fold, &formula, scratch);
    }
}

static void run_pool(const void *context, const Share *share) {
    const Folder *state = context;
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
    return type_size(node->inputs[0]->type) == 1 && folding_of(node) == FOLD_MAX;
}

// Chooses the kernel and how it is run. Returns the scratch that this needs.
static size_t arrange_pool(Folder *state, int lanes) {
    const Fold *fold = &state->fold;
    const int64_t size = element_bytes(state), pixel = fold->channels * size;
    state->kernel = find_kernel(state, false);
    state->vector_bytes = lanes * (packs_bytes(state->node) ? 4 : size);
    state->run = fold_as_given;
    if (fold->tap_stride != pixel || fold->from_stride == pixel) return 0;
    if (fold->channels <= NARROW && fold->from_stride <= MAX(state->vector_bytes, LONGEST_SKIP)) {
        state->run = fold_every_window;
        return (size_t)(PIECE * fold->from_stride);
    }
    if (size >= 4 || pixel >= state->vector_bytes) return 0;
    state->run = fold_spilling;
    return (size_t)(PIECE * state->vector_bytes);
}

static bool build_pool(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    Tensor *x = node->inputs[0], *out = node->outputs[0];
    if (!pool_takes_pitch(step, x)) return CPU_REF.build(planner, step);
    Folder *state = PLANNER_NEW(planner, Folder, 1);
    if (!state || !planner_keep(planner, x)) return false;
    state->node = node;
    // Other pools fill their vectors from several windows.
    const Kernels *kernels = packs_bytes(node) ? row_kernels(planner, x) : &planner_machine(planner)->kernels;
    state->kernels = &kernels->elements;
    state->formula = node_formula(node);
    state->fold = (Fold){.channels = tensor_columns(x),
                         .height = node->window.y.size,
                         .width = node->window.x.size,
                         .from_stride = node->window.x.stride * pitch_bytes(x),
                         .row_stride = x->shape.dim[2] * pitch_bytes(x),
                         .tap_stride = pitch_bytes(x),
                         .to_stride = pitch_bytes(out)};
    step->thread_scratch = arrange_pool(state, kernels->products.lanes);
    step->kernel = "pool";
    const double cycles = 0.2 * (double)tensor_count(out) * node->window.y.size * node->window.x.size;
    return step_share(planner, step, run_pool, state, shape_span(&out->shape, 0, 2), cycles);
}

static void run_reduction(const void *context, const Share *share) {
    const Folder *state = context;
    const Walk *kept = &state->kept;
    const Tensor *x = state->node->inputs[0];
    const int64_t size = (int64_t)type_size(x->type);
    const bool by_rows = kept->rows >= share->count;
    const Range rows = by_rows ? share_of(share, kept->rows) : (Range){0, kept->rows};
    const Range channels = by_rows ? (Range){0, state->fold.channels} : share_of(share, state->fold.channels);
    Fold fold = state->fold;
    fold.channels = channels.count;
    Cursor at = walk_seek(kept, rows.first);
    for (int64_t left = rows.count; left > 0; left -= fold.outputs) {
        fold.outputs = walk_run(kept, &at, left);
        fold.from = (const char *)x->data + (at.offset[1] + channels.first) * size;
        fold.to = (char *)state->node->outputs[0]->data + (at.offset[0] + channels.first) * size;
        state->run(state, &fold, &state->formula, share->scratch);
        walk_skip_run(kept, &at, fold.outputs);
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
static size_t arrange_reduction(Folder *state, bool along_rows) {
    const Fold *fold = &state->fold;
    const int64_t size = element_bytes(state), planes = fold->channels * fold->width * size;
    int64_t scratch = 0;
    state->run = fold_as_given;
    if (fold->height == 1 && along_rows && fold->width <= NARROW && state->kept.extent[1] >= MANY &&
        fold->to_stride == size) {
        state->run = fold_as_columns;
        scratch = fold->width * PIECE * size;
    } else if (fold->height == 1 && !along_rows && fold->channels <= NARROW && fold->width >= MANY &&
               planes <= LARGEST_PLANES) {
        state->run = fold_as_planes;
        scratch = planes;
    }
    state->kernel = find_kernel(state, along_rows == (state->run == fold_as_given));
    return (size_t)scratch;
}

static bool build_reduction(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    Tensor *x = node->inputs[0];
    if (!fits_a_grid(node)) return CPU_REF.build(planner, step);
    Folder *state = PLANNER_NEW(planner, Folder, 1);
    if (!state || !planner_keep(planner, x)) return false;
    Walk reduced, *kept = &state->kept;
    walk_reduction(node, kept, &reduced);
    const bool along_rows = walk_length(&reduced) > 1 && walk_step(&reduced, 1) == 1;
    if (along_rows) *kept = walk_singly(kept);
    const int64_t size = (int64_t)type_size(x->type);
    state->node = node;
    state->kernels = &row_kernels(planner, x)->elements;
    state->formula = node_formula(node);
    if (x->type == TYPE_BOOL) state->formula.rounding = (Rounding){0, 1, 0};
    state->formula.multiplier = fold_multiplier(node, reduced.rows * walk_length(&reduced));
    state->fold = (Fold){.channels = walk_length(kept),
                         .height = reduced.rows,
                         .width = walk_length(&reduced),
                         .from_stride = kept->stride[1][1] * size,
                         .row_stride = reduced.stride[1][1] * size,
                         .tap_stride = walk_step(&reduced, 1) * size,
                         .to_stride = kept->stride[1][0] * size};
    step->thread_scratch = arrange_reduction(state, along_rows);
    step->kernel = "reduce";
    const int64_t parts = walk_step(kept, 1) == 1 ? state->fold.channels * size / SHARED_BYTES : 1;
    return step_share(planner, step, run_reduction, state, MAX(kept->rows, parts),
                      0.2 * (double)tensor_count(x));
}

const CpuOp CPU_POOL = {supports, NULL, pool_takes_pitch, build_pool};
const CpuOp CPU_REDUCE = {supports, NULL, reduction_takes_pitch, build_reduction};
