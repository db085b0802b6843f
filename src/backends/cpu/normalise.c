// Steps that treat each row as a whole: softmax, log-softmax and the normalisations.
#include "backends/cpu/elements.h"

enum { BATCH = 128 };      // rows
enum { FEW_CLASSES = 12 }; // below which calling a kernel for each row costs more than it saves

// Of a quantised softmax, by distance from the row's largest value.
typedef struct {
    int32_t fine[256], coarse[256]; // for its low byte and its high byte
    float real[256];                // `fine` again
} Weights;

typedef struct {
    const Node *node;
    const ElementKernels *kernels;
    const Weights *weights;
    Formula formula;
} Normaliser;

static bool supports(const Node *node, Error *reason) {
    const Tensor *x = node->inputs[0], *out = node->outputs[0];
    if (node->op == OP_SOFTMAX && x->type != TYPE_F32 && has_real_values(x) && has_real_values(out) &&
        out->type != TYPE_F32)
        return node->alpha >= 0 || FAIL(reason, "a quantised softmax with a negative beta");
    bool floats = out->type == TYPE_F32;
    for (int i = 0; i < node->input_count; i++)
        floats &= !node->inputs[i] || node->inputs[i]->type == TYPE_F32;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only later inputs may be absent
    if (!floats) return FAIL(reason, "no vector kernel for %s", type_name(x->type));
    return (node->low == -INFINITY && node->high == INFINITY) ||
           FAIL(reason, "no vector kernel with an activation");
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
    case OP_SOFTMAX: state->kernels->softmax(&rows, node->alpha, NULL, 0); break;
    case OP_LOG_SOFTMAX: state->kernels->log_softmax(&rows); break;
    default:
        state->kernels->normalise(&rows, node->norm, node->alpha, optional_data(node, 1),
                                  optional_data(node, 2));
    }
}

// `flip` makes bytes compare as unsigned. Returns the sum of the weights.
static int64_t weigh_bytes(const Weights *table, const uint8_t *row, int columns, uint8_t highest,
                           uint8_t flip, float *weights) {
    const int64_t top = highest ^ flip;
    int64_t sum = 0;
#pragma GCC unroll 4
    for (int i = 0; i < columns; i++) {
        const int64_t distance = top - (row[i] ^ flip);
        weights[i] = table->real[distance];
        sum += table->fine[distance];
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

// Leaves the row's weights in `weights`, and returns their sum.
static int64_t weigh_row(const Normaliser *state, const void *row, float *weights) {
    static const Formula UNCHANGED = {.multiplier = 1, .rounding = {INT16_MIN, INT16_MAX, 0}};
    const Type type = state->node->inputs[0]->type;
    const int columns = tensor_columns(state->node->inputs[0]);
    const uint8_t *bytes = row, flip = type == TYPE_I8 ? 0x80 : 0;
    union {
        int16_t wide;
        uint8_t narrow;
    } highest = {.narrow = 0};
    if (type == TYPE_I16 || columns >= FEW_CLASSES) {
        state->kernels->fold_row[FOLD_MAX][type](&(Fold){1, 1, 1, columns, row, .to = (char *)&highest},
                                                 &UNCHANGED);
    } else {
        for (int i = 0; i < columns; i++) highest.narrow = MAX(highest.narrow, (uint8_t)(bytes[i] ^ flip));
        highest.narrow ^= flip;
    }
    return type == TYPE_I16 ? weigh_shorts(state->weights, row, columns, highest.wide, weights)
                            : weigh_bytes(state->weights, bytes, columns, highest.narrow, flip, weights);
}

// Short rows are scaled here, so that one call can round a batch of them.
static void run_quantised(const void *context, const Share *share) {
    const Normaliser *state = context;
    const Tensor *x = state->node->inputs[0], *out = state->node->outputs[0];
    const Range range = share_of(share, tensor_rows(x));
    const int64_t columns = tensor_columns(x), from_pitch = pitch_bytes(x), to_pitch = pitch_bytes(out);
    const int64_t batch = columns < FEW_CLASSES ? BATCH : 1, end = range.first + range.count;
    Map map = {.columns = columns,
               .in = {{share->scratch, columns * (int)sizeof(float), sizeof(float)}},
               .to_pitch = to_pitch};
    Formula formula = state->formula;
    for (int64_t first = range.first; first < end; first += batch) {
        map.rows = MIN(batch, end - first);
        for (int64_t row = 0; row < map.rows; row++) {
            float *weights = (float *)share->scratch + row * columns;
            const int64_t sum = weigh_row(state, (const char *)x->data + (first + row) * from_pitch, weights);
            const float multiplier = softmax_multiplier(state->node, sum);
            for (int64_t i = 0; batch > 1 && i < columns; i++) weights[i] *= multiplier;
            formula.multiplier = batch > 1 ? 1 : multiplier;
        }
        map.to = (char *)out->data + first * to_pitch;
        state->kernels->convert[TYPE_F32][out->type](&map, &formula);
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
        return step_share(planner, step, run_floats, state, tensor_rows(x), (double)tensor_count(x));

    Weights *weights = PLANNER_NEW(planner, Weights, 1);
    if (!weights) return false;
    for (int i = 0; i < 256; i++) {
        weights->fine[i] = softmax_weight(node, i);
        weights->real[i] = (float)weights->fine[i];
        if (x->type == TYPE_I16) weights->coarse[i] = softmax_weight(node, 256 * i);
    }
    state->weights = weights;
    state->formula.rounding = output_rounding(node);
    step->thread_scratch = (size_t)MAX(tensor_columns(x), BATCH * FEW_CLASSES) * sizeof(float);
    return step_share(planner, step, run_quantised, state, tensor_rows(x), 3 * (double)tensor_count(x));
}

const CpuOp CPU_NORMALISE = {supports, NULL, takes_pitch, build};
