// Resizing. Bilinear resizing is separable: an input row is stretched along x once, and serves every output
// row that lies next to it.
#include "backends/cpu/chain.h"
#include "backends/cpu/elements.h"

enum { STRIP = 8192 }; // floats in a stretched row: long enough to stream, short enough to stay in the cache

typedef struct {
    const Node *node;
    const Tensor *out;
    const ElementKernels *kernels;
    const Chain *chain; // NULL if no node follows
    const ResizeTap *y_taps, *x_taps;
    int64_t strip; // pixels
    Params params;
} Resizer;

// Two stretched rows, each in the slot that its number's lowest bit picks. Neighbours never collide.
typedef struct {
    float *values[2];
    int64_t row[2];
} Stretched;

static bool supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    const Type type = node->inputs[0]->type;
    const bool blends = type == TYPE_F32 || type == TYPE_I8 || type == TYPE_U8 || type == TYPE_I16;
    return blends || !node->resize.bilinear || FAIL(reason, "no vector kernel for %s", type_name(type));
}

static bool joins(const Planner *planner, const Step *step, const Node *next) {
    (void)planner;
    return chain_accepts(step_output(step), next);
}

static Resample input_row(const Resizer *state, int64_t row, Range pixels) {
    const Tensor *x = state->node->inputs[0];
    return (Resample){.pixels = pixels.count,
                      .channels = tensor_columns(x),
                      .taps = state->x_taps + pixels.first,
                      .from = (const char *)x->data + row * x->shape.dim[2] * pitch_bytes(x),
                      .from_pitch = pitch_bytes(x)};
}

static MapInput stretch(const Resizer *state, Stretched *cache, int64_t row, Range pixels) {
    const Tensor *x = state->node->inputs[0];
    const MapInput stretched = {(const char *)cache->values[row & 1],
                                tensor_columns(x) * (int64_t)sizeof(float), sizeof(float)};
    if (cache->row[row & 1] != row) {
        Resample resample = input_row(state, row, pixels);
        resample.to = (char *)cache->values[row & 1];
        resample.to_pitch = stretched.pitch;
        state->kernels->interpolate[x->type](&resample);
        cache->row[row & 1] = row;
    }
    return stretched;
}

static void resize_row(const Resizer *state, Stretched *cache, int64_t row, Range pixels, Buffers *buffers) {
    const Tensor *x = state->node->inputs[0], *out = state->out;
    const Shape *shape = &state->node->outputs[0]->shape;
    const ResizeTap tap = state->y_taps[row % shape->dim[1]];
    const int64_t top = row / shape->dim[1] * x->shape.dim[1],
                  first_pixel = row * shape->dim[2] + pixels.first;
    char *to = (char *)out->data + first_pixel * pitch_bytes(out);
    if (state->node->resize.bilinear) {
        Map map = {.rows = pixels.count, .columns = shape->dim[3], .to = to, .to_pitch = pitch_bytes(out)};
        map.in[0] = stretch(state, cache, top + tap.first, pixels);
        map.in[1] = stretch(state, cache, top + tap.second, pixels);
        Params params = state->params;
        params.alpha = tap.weight;
        state->kernels->blend[x->type](&map, &params);
    } else {
        Resample resample = input_row(state, top + tap.first, pixels);
        resample.channels *= (int64_t)type_size(x->type);
        resample.to = to;
        resample.to_pitch = pitch_bytes(out);
        state->kernels->pick(&resample);
    }
    if (state->chain)
        chain_apply(state->chain, &(Patch){to, out->pitch, first_pixel, pixels.count, 0, shape->dim[3]},
                    buffers);
}

static void run_resize(const void *context, const Share *share) {
    const Resizer *state = context;
    const Shape *shape = &state->node->outputs[0]->shape;
    const Range rows = share_of(share, shape_span(shape, 0, 2));
    float *scratch = share->scratch;
    for (int64_t first = 0; first < shape->dim[2]; first += state->strip) {
        Stretched cache = {{scratch, scratch + state->strip * shape->dim[3]}, {-1, -1}};
        const Range pixels = {first, MIN(state->strip, shape->dim[2] - first)};
        for (int64_t row = rows.first; row < rows.first + rows.count; row++)
            resize_row(state, &cache, row, pixels, share->buffers);
    }
}

static const ResizeTap *make_taps(Planner *planner, const Node *node, int axis) {
    const int32_t count = node->outputs[0]->shape.dim[axis];
    ResizeTap *taps = PLANNER_NEW(planner, ResizeTap, count);
    for (int32_t i = 0; taps && i < count; i++) taps[i] = resize_tap(node, axis, i);
    return taps;
}

static Rounding stored_range(const Node *node) {
    const Tensor stored = {.type = node->outputs[0]->type, .quant.scale = 1};
    return stored.type == TYPE_F32 ? (Rounding){-INFINITY, INFINITY, 0} : tensor_rounding(node, &stored);
}

static bool build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    const Tensor *result = node->outputs[0];
    Resizer *state = PLANNER_NEW(planner, Resizer, 1);
    if (!state || !planner_keep(planner, node->inputs[0])) return false;
    const int64_t width = result->shape.dim[2], channels = result->shape.dim[3];
    *state =
        (Resizer){.node = node,
                  .out = step_output(step),
                  .kernels = element_kernels(planner),
                  .y_taps = make_taps(planner, node, 1),
                  .x_taps = make_taps(planner, node, 2),
                  .strip = MIN(width, round_up(divide_up(width, divide_up(width * channels, STRIP)), 16)),
                  .params = {.multiplier = 1, .rounding = stored_range(node)}};
    if (!state->y_taps || !state->x_taps) return false;
    if (step->node_count > 1) {
        state->chain = chain_build(planner, result, step->nodes + 1, step->node_count - 1);
        if (!state->chain) return false;
    }
    step->kernel = node->resize.bilinear ? "resize bilinear" : "resize nearest";
    step->thread_scratch = 2 * (size_t)(state->strip * channels) * sizeof(float);
    const double cycles =
        planner_tuning(planner)->element_cycles.resize * (double)tensor_count(result) * step->node_count;
    return step_share(planner, step, run_resize, state, shape_span(&result->shape, 0, 2), cycles);
}

const CpuOp CPU_RESIZE = {supports, joins, takes_any_pitch, build};
