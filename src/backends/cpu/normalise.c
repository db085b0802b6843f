// Steps that treat each row as a whole: softmax, log-softmax and the normalisations.
#include "backends/cpu/elements.h"

enum { FEW_CLASSES = 8 }; // below which calling a kernel for each row costs more than it saves

typedef struct {
    const Node *node;
    const ElementKernels *kernels;
    const int32_t *weights; // of a quantised softmax: by distance from the row's largest value
    Formula formula;
} Normaliser;

static bool supports(const Node *node, Error *reason) {
    const Tensor *x = node->inputs[0], *out = node->outputs[0];
    if (node->op == OP_SOFTMAX && type_size(x->type) == 1 && has_real_values(x) && has_real_values(out) &&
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
static int64_t weigh_row(const int32_t *table, const uint8_t *row, int columns, uint8_t flip,
                         float *weights) {
    int highest = 0;
    for (int i = 0; i < columns; i++) highest = MAX(highest, row[i] ^ flip);
    int64_t sum = 0;
    for (int i = 0; i < columns; i++) {
        const int32_t weight = table[highest - (row[i] ^ flip)];
        weights[i] = (float)weight;
        sum += weight;
    }
    return sum;
}

static void run_bytes(const void *context, const Share *share) {
    const Normaliser *state = context;
    const Tensor *x = state->node->inputs[0], *out = state->node->outputs[0];
    const Range range = share_of(share, tensor_rows(x));
    const int64_t from_pitch = pitch_bytes(x), to_pitch = pitch_bytes(out);
    Map map = {.rows = 1, .columns = tensor_columns(x), .in = {{share->scratch, 0, sizeof(float)}}};
    Formula formula = state->formula;
    for (int64_t row = range.first; row < range.first + range.count; row++) {
        const uint8_t *from = (const uint8_t *)x->data + row * from_pitch;
        const int64_t sum =
            weigh_row(state->weights, from, (int)map.columns, x->type == TYPE_I8 ? 0x80 : 0, share->scratch);
        formula.multiplier = softmax_multiplier(state->node, sum);
        map.to = (char *)out->data + row * to_pitch;
        if (map.columns >= FEW_CLASSES || out->type == TYPE_I16)
            state->kernels->convert[TYPE_F32][out->type](&map, &formula);
        else
            for (int i = 0; i < map.columns; i++)
                map.to[i] = (char)round_to(&formula.rounding,
                                           ((const float *)share->scratch)[i] * formula.multiplier);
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

    int32_t *weights = PLANNER_NEW(planner, int32_t, 256);
    if (!weights) return false;
    softmax_table(node, weights);
    state->weights = weights;
    state->formula.rounding = output_rounding(node);
    step->thread_scratch = (size_t)tensor_columns(x) * sizeof(float);
    return step_share(planner, step, run_bytes, state, tensor_rows(x), 3 * (double)tensor_count(x));
}

const CpuOp CPU_NORMALISE = {supports, NULL, takes_pitch, build};
