// Steps that only move elements: copies, concatenations and padding. Each is a list of boxes to be moved.
#include "backends/cpu/elements.h"

#include <string.h>

enum { SMALL_MATRIX = 32, LARGE_MATRIX = 256, FEW_ROWS = 16 }; // elements, elements and rows
enum { SHORT_BYTES = 16 << 10 };

// Where the elements of a box lie in a tensor.
typedef struct {
    int64_t origin, stride[WALK_RANK];
} Layout;

typedef struct {
    int rank;
    int64_t extent[WALK_RANK];
    Layout to, from;
} Box;

typedef struct {
    Walk walk;            // operand 0 is the output, and 1 the source; a kernel takes dimensions 0 and 1
    int size;             // of the walk's elements
    const Tensor *source; // NULL for real zero
    void (*kernel)(const MatrixMove *matrix);
} Move;

typedef struct {
    const Tensor *out;
    int size;
    int64_t zero; // as stored, in its first bytes
    int count;
    Move moves[];
} Mover;

// The memory plan may have had an input written where it belongs.
static bool in_place(const Walk *walk, const char *to, const char *from, int64_t size) {
    if (to + walk->origin[0] * size != from + walk->origin[1] * size) return false;
    for (int d = 0; d < walk->rank; d++)
        if (walk->stride[d][0] != walk->stride[d][1]) return false;
    return true;
}

static void run_move(const Mover *state, const Move *move, const Share *share) {
    const Walk *walk = &move->walk;
    const int64_t size = move->size;
    char *to = state->out->data;
    const char *from = move->source ? move->source->data : (const void *)&state->zero;
    if (in_place(walk, to, from, size)) return;
    const bool by_rows = walk->rows >= share->count || walk_step(walk, 1) < 0;
    const Range rows = by_rows ? share_of(share, walk->rows) : (Range){0, walk->rows};
    const Range columns = by_rows ? (Range){0, walk_length(walk)} : share_of(share, walk_length(walk));
    MatrixMove matrix = {.columns = columns.count,
                         .size = move->size,
                         .to_pitch = walk->stride[1][0] * size,
                         .from_pitch =
                             (walk_step(walk, 1) > 1 ? walk_step(walk, 1) : walk->stride[1][1]) * size};
    Cursor at = walk_seek(walk, rows.first);
    for (int64_t left = columns.count ? rows.count : 0; left > 0; left -= matrix.rows) {
        matrix.rows = walk_run(walk, &at, left);
        matrix.to = to + (at.offset[0] + columns.first) * size;
        matrix.from = from + (at.offset[1] + columns.first * walk_step(walk, 1)) * size;
        move->kernel(&matrix);
        walk_skip_run(walk, &at, matrix.rows);
    }
}

// For a few short runs, as when a streaming model joins its input to its state.
static bool run_short_moves(const Step *step, const Run *run) {
    (void)run;
    const Mover *state = step->state;
    for (const Move *move = state->moves; move < state->moves + state->count; move++) {
        char *to = (char *)state->out->data + move->walk.origin[0] * move->size;
        const char *from = (const char *)move->source->data + move->walk.origin[1] * move->size;
        if (to != from) memcpy(to, from, (size_t)(walk_length(&move->walk) * move->size));
    }
    return true;
}

static bool has_only_short_runs(const Mover *state) {
    for (const Move *move = state->moves; move < state->moves + state->count; move++) {
        const Walk *walk = &move->walk;
        const bool is_run = walk_length(walk) == 1 || (walk_step(walk, 0) == 1 && walk_step(walk, 1) == 1);
        if (!move->source || walk->rows != 1 || !is_run) return false;
    }
    return tensor_bytes(state->out) <= SHORT_BYTES;
}

static void run_moves(const void *context, const Share *share) {
    const Mover *state = context;
    for (int i = 0; i < state->count; i++) run_move(state, &state->moves[i], share);
}

// Takes a dimension inwards, to be the walk's second.
static void make_second(Walk *walk, int d) {
    const Walk old = *walk;
    memcpy(&walk->extent[2], &old.extent[1], (size_t)(d - 1) * sizeof *old.extent);
    memcpy(&walk->stride[2], &old.stride[1], (size_t)(d - 1) * sizeof *old.stride);
    walk->extent[1] = old.extent[d];
    memcpy(walk->stride[1], old.stride[d], sizeof *old.stride);
}

// The dimension along which the source is contiguous, if a transpose with the first is large enough to call a
// kernel for; otherwise 0.
static int transposed_dimension(const Walk *walk) {
    for (int d = 1; d < walk->rank && walk_step(walk, 0) == 1 && walk_step(walk, 1) > 1; d++)
        if (walk->stride[d][1] == 1 && walk_length(walk) * walk->extent[d] >= SMALL_MATRIX) return d;
    return 0;
}

// A kernel is called for each run along the second dimension, so that is the innermost which makes a matrix
// of some size, or else the longest.
static int long_dimension(const Walk *walk) {
    int longest = 1;
    for (int d = 1; d < walk->rank; d++) {
        if (walk->extent[d] >= FEW_ROWS || walk->extent[d] * walk_length(walk) >= LARGE_MATRIX) return d;
        if (walk->extent[d] > walk->extent[longest]) longest = d;
    }
    return longest;
}

// A short run that both sides share, such as an RGB pixel, can go through a transpose as one element.
// Returns the size of the walk's elements.
static int merge_runs(Walk *walk, int size) {
    const int64_t run = walk_length(walk), bytes = run * size;
    if (walk_step(walk, 0) != 1 || walk_step(walk, 1) != 1 || (bytes > 4 && bytes != 8)) return size;
    Walk merged = walk_point();
    for (int i = 0; i < 2; i++) {
        if (walk->origin[i] % run) return size;
        merged.origin[i] = walk->origin[i] / run;
    }
    for (int d = 1; d < walk->rank; d++) {
        const int64_t *stride = walk->stride[d];
        if (stride[0] % run || stride[1] % run) return size;
        walk_extend(&merged, walk->extent[d], (int64_t[WALK_OPERANDS]){stride[0] / run, stride[1] / run});
    }
    if (!transposed_dimension(&merged)) return size;
    *walk = merged;
    return (int)bytes;
}

static void add_move(const Planner *planner, Mover *state, const Box *box, const Tensor *source) {
    Walk walk = walk_point();
    walk.origin[0] = box->to.origin;
    walk.origin[1] = box->from.origin;
    for (int d = box->rank - 1; d >= 0; d--) {
        if (box->extent[d] == 0) return;
        walk_extend(&walk, box->extent[d], (int64_t[WALK_OPERANDS]){box->to.stride[d], box->from.stride[d]});
    }
    const ElementKernels *kernels = element_kernels(planner);
    const int size = merge_runs(&walk, state->size);
    const int64_t step = walk_step(&walk, 1);
    const int transposed = transposed_dimension(&walk);
    const bool reversed = walk_step(&walk, 0) == 1 && step == -1 && state->size <= 4 &&
                          walk_length(&walk) * state->size >= SHORTEST_REVERSED;
    if (!transposed && !reversed && (walk_step(&walk, 0) != 1 || step < 0 || step > 1))
        walk = walk_singly(&walk);
    make_second(&walk, transposed ? transposed : long_dimension(&walk));
    state->moves[state->count++] = (Move){walk, size, source,
                                          transposed            ? kernels->transpose
                                          : reversed            ? kernels->reverse
                                          : walk_step(&walk, 1) ? kernels->copy
                                                                : kernels->fill};
}

static Mover *create_mover(Planner *planner, const Node *node, int moves) {
    for (int i = 0; i < node->input_count; i++)
        if (!planner_keep(planner, node->inputs[i])) return NULL;
    Mover *state = planner_alloc(planner, 1, sizeof(Mover) + (size_t)moves * sizeof(Move));
    const Tensor *out = node->outputs[0];
    if (state)
        *state = (Mover){.out = out,
                         .size = (int)type_size(out->type),
                         .zero = out->type == TYPE_F32 ? 0 : out->quant.zero_point};
    return state;
}

static bool share_moves(Planner *planner, Step *step, const char *kernel, Mover *state, int64_t most) {
    step->kernel = kernel;
    step->state = state;
    step->run = run_short_moves;
    return has_only_short_runs(state) ||
           step_share(planner, step, run_moves, state, most,
                      planner_tuning(planner)->element_cycles.move * (double)tensor_bytes(state->out));
}

// Turns a layout that counts the tensor's elements into one that also counts the gaps between its rows. Fails
// if a dimension of the box runs on from one row into the next.
static bool allow_for_pitch(const Box *box, Layout *layout, const Tensor *tensor) {
    const int64_t columns = MAX(tensor_columns(tensor), 1), gap = tensor->pitch - tensor_columns(tensor);
    int64_t lowest = layout->origin % columns, highest = lowest;
    layout->origin += layout->origin / columns * gap;
    for (int d = 0; d < box->rank; d++) {
        const int64_t reach = layout->stride[d] % columns * (box->extent[d] - 1);
        lowest += MIN(reach, 0);
        highest += MAX(reach, 0);
        layout->stride[d] += layout->stride[d] / columns * gap;
    }
    return lowest >= 0 && highest < columns;
}

static bool takes_pitch_in(Box box, const Tensor *tensor, bool output) {
    return allow_for_pitch(&box, output ? &box.to : &box.from, tensor);
}

static void add_pitched_move(const Planner *planner, Mover *state, Box box, const Tensor *source) {
    allow_for_pitch(&box, &box.to, state->out);
    if (source) allow_for_pitch(&box, &box.from, source);
    add_move(planner, state, &box, source);
}

static Layout dense_layout(int rank, const int64_t *extent) {
    Layout layout = {0};
    int64_t stride = 1;
    for (int d = rank - 1; d >= 0; stride *= extent[d--]) layout.stride[d] = stride;
    return layout;
}

static Box copy_box(const StridedCopy *copy) {
    Box box = {.rank = copy->rank, .to = dense_layout(copy->rank, copy->extent), .from.origin = copy->offset};
    memcpy(box.extent, copy->extent, sizeof copy->extent);
    memcpy(box.from.stride, copy->stride, sizeof copy->stride);
    return box;
}

static bool copy_takes_pitch(const Step *step, const Tensor *tensor) {
    return takes_pitch_in(copy_box(&step->nodes[0]->copy), tensor, tensor == step_output(step));
}

static bool build_copy(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    Mover *state = create_mover(planner, node, 1);
    if (!state) return false;
    add_pitched_move(planner, state, copy_box(&node->copy), node->inputs[0]);
    const bool transposes = state->moves[0].kernel == element_kernels(planner)->transpose;
    return share_moves(planner, step, transposes ? "transpose" : "copy", state, INT32_MAX);
}

// For each index before the axis, an input gives a piece of the output: [pieces, rows of a piece, columns].
static Box concat_box(const Node *node, const Tensor *input, int64_t origin) {
    const Tensor *out = node->outputs[0];
    const int64_t pieces = shape_span(&out->shape, 0, node->axis), piece = tensor_count(input) / pieces;
    const int64_t columns = node->axis == out->shape.rank - 1 ? MAX(piece, 1) : tensor_columns(out);
    Box box = {.rank = 3, .extent = {pieces, piece / columns, columns}};
    box.to = box.from = dense_layout(box.rank, box.extent);
    box.to.origin = origin;
    box.to.stride[0] = tensor_count(out) / pieces;
    return box;
}

static bool concat_takes_pitch(const Step *step, const Tensor *tensor) {
    return tensor == step_output(step) ||
           takes_pitch_in(concat_box(step->nodes[0], tensor, 0), tensor, false);
}

static bool build_concat(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    Mover *state = create_mover(planner, node, node->input_count);
    if (!state) return false;
    int64_t origin = 0;
    for (int i = 0; i < node->input_count; i++) {
        const Box box = concat_box(node, node->inputs[i], origin);
        add_pitched_move(planner, state, box, node->inputs[i]);
        origin += box.extent[1] * box.extent[2];
    }
    return share_moves(planner, step, "concatenate", state, INT32_MAX);
}

// The part of the output that the input covers in the dimensions before `axis`, and all of it in the others.
static Box padded_box(const Node *node, int axis) {
    const Shape *inner = &node->inputs[0]->shape, *outer = &node->outputs[0]->shape;
    Box box = {.rank = outer->rank};
    for (int d = 0; d < box.rank; d++) box.extent[d] = outer->dim[d];
    box.to = dense_layout(box.rank, box.extent);
    for (int d = 0; d < axis; d++) {
        box.extent[d] = inner->dim[d];
        box.to.origin += node->pad.before[d] * box.to.stride[d];
    }
    return box;
}

// The border on one side of an axis. A mirror reads the output, whose later axes are padded by then.
static void add_border(const Planner *planner, Mover *state, const Node *node, int axis, bool after) {
    const int64_t before = node->pad.before[axis], end = before + node->inputs[0]->shape.dim[axis];
    Box box = padded_box(node, axis);
    const int64_t stride = box.to.stride[axis], skip = node->pad.mode == PAD_REFLECT;
    box.extent[axis] = after ? box.extent[axis] - end : before;
    if (node->pad.mode != PAD_CONSTANT) {
        box.from = box.to;
        box.from.origin += (after ? end - 1 - skip : 2 * before - 1 + skip) * stride;
        box.from.stride[axis] = -stride;
    }
    box.to.origin += after ? end * stride : 0;
    add_pitched_move(planner, state, box, node->pad.mode == PAD_CONSTANT ? node_input(node, 1) : state->out);
}

static bool build_pad(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    const int rank = node->inputs[0]->shape.rank;
    Mover *state = create_mover(planner, node, 1 + 2 * rank);
    if (!state) return false;
    Box inside = padded_box(node, rank);
    inside.from = dense_layout(rank, inside.extent);
    add_pitched_move(planner, state, inside, node->inputs[0]);
    for (int axis = rank - 1; axis >= 0; axis--) {
        add_border(planner, state, node, axis, false);
        add_border(planner, state, node, axis, true);
    }
    return share_moves(planner, step, "pad", state, node->pad.mode == PAD_CONSTANT ? INT32_MAX : 1);
}

static bool supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    (void)node;
    (void)reason;
    return true;
}

const CpuOp CPU_COPY = {supports, NULL, copy_takes_pitch, build_copy};
const CpuOp CPU_CONCAT = {supports, NULL, concat_takes_pitch, build_concat};
const CpuOp CPU_PAD = {supports, NULL, takes_any_pitch, build_pad};
