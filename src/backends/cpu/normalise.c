// Steps that treat each row as a whole: softmax, log-softmax and the normalisations.
#include "backends/cpu/elements.h"

enum { BATCH = 128, BATCH_VALUES = 4096 }; // the most rows that are done together, and values in them
enum { FEW_CLASSES = 8 };                  // below which a vector for each row costs more than it saves

// Of a quantised softmax, by distance from the row's largest value.
typedef struct {
    int32_t fine[256], coarse[256]; // for its low byte and its high byte
    // `fine` backwards, so that a byte is an index once the row's largest has set the start.
    int64_t rising[256];
    float real[256];
} Weights;

typedef struct {
    const Node *node;
    const ElementKernels *kernels;
    const Weights *weights;
    Params params;
} Normaliser;

static bool supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    const Tensor *x = node->inputs[0], *out = node->outputs[0];
    if (node->op == OP_SOFTMAX && x->type != TYPE_F32 && has_real_values(x) && has_real_values(out) &&
        out->type != TYPE_F32)
        return node->alpha >= 0 || FAIL(reason, "a quantised softmax with a negative beta");
    bool floats = out->type == TYPE_F32;
    for (int i = 0; i < node->input_count; i++)
        floats &= !node->inputs[i] || node->inputs[i]->type == TYPE_F32;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only later inputs may be absent
    if (!floats) return FAIL(reason, "no vector kernel for %s", type_name(x->type));
    return !has_bounds(node) || FAIL(reason, "no vector kernel with an activation");
}

static bool takes_pitch(const Step *step, const Tensor *tensor) {
    return tensor == step->nodes[0]->inputs[0] || tensor == step_output(step);
}

static const float *optional_data(const Node *node, int index) {
    return node_input(node, index) ? node->inputs[index]->data : NULL;
}

static void run_floats(const void *context, const Share *share) {
    const Normaliser *state = context;
    const Node *node = state->node;
    const Tensor *x = node->inputs[0], *out = node->outputs[0];
    const Range range = share_of(share, tensor_rows(x));
    const Rows rows = {range.count,
                       tensor_columns(x),
                       (const float *)x->data + range.first * x->pitch,
                       x->pitch,
                       (float *)out->data + range.first * out->pitch,
                       out->pitch};
    switch (node->op) {
    case OP_SOFTMAX: state->kernels->softmax(&rows, node->alpha); break;
    case OP_LOG_SOFTMAX: state->kernels->log_softmax(&rows); break;
    default:
        state->kernels->normalise(&rows, node->norm, node->alpha, optional_data(node, 1),
                                  optional_data(node, 2));
    }
}

// `flip` makes bytes compare as unsigned. Returns the sum of the weights.
static int64_t weigh_bytes(const Weights *table, const uint8_t *row, int columns, uint8_t highest,
                           uint8_t flip, float *weights) {
    const int64_t start = 255 - (highest ^ flip), *rising = table->rising + start;
    const float *real = table->real + start;
    int64_t sum = 0;
#pragma GCC unroll 8
    for (int64_t i = 0; i < columns; i++) {
        const uint64_t level = row[i] ^ (uint64_t)flip;
        weights[i] = real[level];
        sum += rising[level];
    }
    return sum;
}

static int64_t weigh_shorts(const Weights *table, const int16_t *row, int columns, int16_t highest,
                            float *weights) {
    int64_t sum = 0;
    for (int i = 0; i < columns; i++) {
        const unsigned distance = (unsigned)(highest - row[i]);
        const int32_t weight = softmax_product(table->coarse[distance / 256], table->fine[distance % 256]);
        weights[i] = (float)weight;
        sum += weight;
    }
    return sum;
}

static int64_t batch_rows(const Tensor *x) {
    return CLAMP(BATCH_VALUES / tensor_columns(x), 1, BATCH);
}

// Leaves in `weights` those of a batch of rows, each scaled by its row's multiplier.
static void weigh_rows(const Normaliser *state, const char *from, int rows, float *weights) {
    const Tensor *x = state->node->inputs[0];
    const int columns = tensor_columns(x);
    const int64_t pitch = pitch_bytes(x), size = sizeof(float);
    const uint8_t flip = x->type == TYPE_I8 ? 0x80 : 0;
    int16_t highest[BATCH];
    float multipliers[BATCH];
    state->kernels->reduce_row[COMBINE_MAX][x->type](
        &(TapGrid){rows, 1, 1, columns, from, pitch, .to = (char *)highest, .to_stride = sizeof *highest},
        &(Params){.rounding = {INT16_MIN, INT16_MAX, 0}});
    for (int64_t row = 0; row < rows; row++, from += pitch) {
        const int64_t sum = x->type == TYPE_I16
                                ? weigh_shorts(state->weights, (const int16_t *)from, columns, highest[row],
                                               weights + row * columns)
                                : weigh_bytes(state->weights, (const uint8_t *)from, columns,
                                              *(const uint8_t *)&highest[row], flip, weights + row * columns);
        multipliers[row] = softmax_multiplier(state->node, sum);
    }
    const Map scaling = {
        rows,
        columns,
        {{(const char *)weights, columns * size, size}, {(const char *)multipliers, size, 0}},
        (char *)weights,
        columns * size};
    state->kernels->map[FN_MUL][TYPE_F32](&scaling, &(Params){.rounding = {-INFINITY, INFINITY, 0}});
}

// The same for a few classes of bytes, a column at a time, which makes the loops long.
static void weigh_columns(const Normaliser *state, const char *from, int rows, float *weights) {
    const Tensor *x = state->node->inputs[0];
    const int64_t columns = tensor_columns(x), pitch = x->pitch;
    const uint8_t *bytes = (const uint8_t *)from, flip = x->type == TYPE_I8 ? 0x80 : 0;
    int32_t highest[BATCH], sums[BATCH];
    float multipliers[BATCH];
    for (int row = 0; row < rows; row++) highest[row] = sums[row] = 0;
    for (int64_t c = 0; c < columns; c++)
        for (int64_t row = 0; row < rows; row++)
            highest[row] = MAX(highest[row], bytes[row * pitch + c] ^ flip);
    for (int64_t c = 0; c < columns; c++)
        for (int64_t row = 0; row < rows; row++) {
            const int32_t distance = highest[row] - (bytes[row * pitch + c] ^ flip);
            weights[row * columns + c] = state->weights->real[255 - distance];
            sums[row] += state->weights->fine[distance];
        }
    for (int row = 0; row < rows; row++) multipliers[row] = softmax_multiplier(state->node, sums[row]);
    for (int64_t c = 0; c < columns; c++)
        for (int64_t row = 0; row < rows; row++) weights[row * columns + c] *= multipliers[row];
}

static void run_quantised(const void *context, const Share *share) {
    const Normaliser *state = context;
    const Tensor *x = state->node->inputs[0], *out = state->node->outputs[0];
    const Range range = share_of(share, tensor_rows(x));
    const int64_t columns = tensor_columns(x), batch = batch_rows(x), end = range.first + range.count;
    const bool by_columns = columns < FEW_CLASSES && x->type != TYPE_I16;
    Map map = {.columns = columns,
               .in = {{share->scratch, columns * (int64_t)sizeof(float), sizeof(float)}},
               .to_pitch = pitch_bytes(out)};
    for (int64_t first = range.first; first < end; first += batch) {
        map.rows = MIN(batch, end - first);
        map.to = (char *)out->data + first * map.to_pitch;
        (by_columns ? weigh_columns : weigh_rows)(state, (const char *)x->data + first * pitch_bytes(x),
                                                  (int)map.rows, share->scratch);
        state->kernels->convert[TYPE_F32][out->type](&map, &state->params);
    }
}

static bool build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    const Tensor *x = node->inputs[0];
    Normaliser *state = PLANNER_NEW(planner, Normaliser, 1);
    if (!state) return false;
    for (int i = 0; i < node->input_count; i++)
        if (!planner_keep(planner, node->inputs[i])) return false;
    *state = (Normaliser){.node = node, .kernels = element_kernels(planner)};
    step->kernel = node->op == OP_NORMALISE ? "normalise" : "softmax";
    step->overwrites = x;
    if (x->type == TYPE_F32)
        return step_share(planner, step, run_floats, state, tensor_rows(x),
                          planner_tuning(planner)->element_cycles.normalise * (double)tensor_count(x));

    Weights *weights = PLANNER_NEW(planner, Weights, 1);
    if (!weights) return false;
    for (int i = 0; i < 256; i++) {
        weights->fine[i] = softmax_weight(node, i);
        weights->rising[255 - i] = weights->fine[i];
        weights->real[255 - i] = (float)weights->fine[i];
        if (x->type == TYPE_I16) weights->coarse[i] = softmax_weight(node, 256 * i);
    }
    state->weights = weights;
    state->params = (Params){.multiplier = 1, .rounding = output_rounding(node)};
    step->thread_scratch = (size_t)(batch_rows(x) * tensor_columns(x)) * sizeof(float);
    return step_share(planner, step, run_quantised, state, tensor_rows(x),
                      planner_tuning(planner)->element_cycles.quantised_softmax * (double)tensor_count(x));
}

const CpuOp CPU_NORMALISE = {supports, NULL, takes_pitch, build};
