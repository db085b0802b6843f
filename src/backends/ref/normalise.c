// Functions of a whole row: softmax and the normalisations.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

// Fills `out` from the real values of one row.
typedef void RowFunction(const Node *node, const float *x, int64_t count, float *out);

size_t ref_row_scratch(const Node *node) {
    return 2 * (size_t)tensor_columns(node->inputs[0]) * sizeof(float);
}

static bool map_rows(const Call *call, RowFunction *function) {
    const int64_t rows = tensor_rows(call->x), count = tensor_columns(call->x);
    float *buffer = call->scratch, *results = buffer + count;
    for (int64_t row = 0; row < rows; row++) {
        function(call->node, read_reals(call->x, run_of(row * count, count), buffer), count, results);
        write_reals(call->node, call->out, row * count, count, results);
    }
    return true;
}

// The value whose product with `sign` is largest.
static float peak(const float *x, int64_t count, float sign) {
    float most = -INFINITY;
    for (int64_t i = 0; i < count; i++) most = MAX(most, sign * x[i]);
    return sign * most;
}

void softmax(const float *x, int64_t count, float beta, float *out) {
    const float most = peak(x, count, beta < 0 ? -1 : 1);
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        out[i] = expf((x[i] - most) * beta);
        sum += out[i];
    }
    for (int64_t i = 0; i < count; i++) out[i] /= (float)sum;
}

static void softmax_row(const Node *node, const float *x, int64_t count, float *out) {
    softmax(x, count, node->alpha, out);
}

static void quantised_softmax(const Call *call) {
    const int64_t rows = tensor_rows(call->x), count = tensor_columns(call->x);
    const Rounding rounding = output_rounding(call->node);
    float *weights = call->scratch;
    for (int64_t row = 0; row < rows; row++) {
        const float *levels = read_levels(call->x, 0, run_of(row * count, count), weights);
        const float most = peak(levels, count, 1);
        int64_t sum = 0;
        for (int64_t i = 0; i < count; i++) {
            weights[i] = (float)softmax_weight(call->node, (int32_t)(most - levels[i]));
            sum += (int64_t)weights[i];
        }
        const float multiplier = softmax_multiplier(call->node, sum);
        for (int64_t i = 0; i < count; i++)
            set_integer(call->out, row * count + i, round_to(&rounding, weights[i] * multiplier));
    }
}

bool ref_softmax(const Call *call) {
    if (holds_floats(call->x)) return map_rows(call, softmax_row);
    quantised_softmax(call);
    return true;
}

static void log_softmax_row(const Node *node, const float *x, int64_t count, float *out) {
    (void)node;
    const float most = peak(x, count, 1);
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += expf(x[i] - most);
    const float log_sum = (float)log(sum);
    for (int64_t i = 0; i < count; i++) out[i] = x[i] - most - log_sum;
}

// Between 8-bit values there are only 256 distances, so the exponentials come from a table.
static void byte_log_softmax(const Call *call) {
    const int64_t rows = tensor_rows(call->x), count = tensor_columns(call->x);
    const float scale = call->x->quant.scale;
    float exponentials[256], *values = call->scratch;
    for (int i = 0; i < 256; i++) exponentials[i] = expf(-scale * (float)i);
    const uint8_t sign = call->x->type == TYPE_I8 ? 0x80 : 0; // flipping it makes the bytes order as unsigned
    for (int64_t row = 0; row < rows; row++) {
        const uint8_t *x = element(call->x, row * count);
        uint8_t most = 0;
        for (int64_t i = 0; i < count; i++) most = MAX(most, (uint8_t)(x[i] ^ sign));
        float sums[2] = {0}; // so that one addition need not wait for the last
        int64_t done = 0;
        for (; done + 2 <= count; done += 2)
            for (int i = 0; i < 2; i++) sums[i] += exponentials[most - (x[done + i] ^ sign)];
        if (done < count) sums[0] += exponentials[most - (x[done] ^ sign)];
        const float log_sum = logf(sums[0] + sums[1]);
        for (int64_t i = 0; i < count; i++) values[i] = scale * (float)((x[i] ^ sign) - most) - log_sum;
        write_reals(call->node, call->out, row * count, count, values);
    }
}

bool ref_log_softmax(const Call *call) {
    if (type_size(call->x->type) > 1) return map_rows(call, log_softmax_row);
    byte_log_softmax(call);
    return true;
}

void normalise(const float *x, int64_t count, Norm norm, float epsilon, float *out) {
    double sum = 0;
    for (int64_t i = 0; norm == NORM_LAYER && i < count; i++) sum += x[i];
    const float mean = (float)(sum / (double)count);
    for (int64_t i = 0; i < count; i++) out[i] = x[i] - mean;
    const double squares = dot(out, out, count);
    const float size =
        (float)(norm == NORM_L2 ? fmax(sqrt(squares), epsilon) : sqrt(squares / (double)count + epsilon));
    for (int64_t i = 0; i < count; i++) out[i] /= size;
}

static void normalise_row(const Node *node, const float *x, int64_t count, float *out) {
    const Tensor *gain = node_input(node, 1), *shift = node_input(node, 2);
    normalise(x, count, node->norm, node->alpha, out);
    for (int64_t i = 0; gain && i < count; i++) out[i] *= ((const float *)gain->data)[i];
    for (int64_t i = 0; shift && i < count; i++) out[i] += ((const float *)shift->data)[i];
}

bool ref_normalise(const Call *call) {
    return map_rows(call, normalise_row);
}

static void local_norm_row(const Node *node, const float *x, int64_t count, float *out) {
    const LocalNorm *norm = &node->local_norm;
    for (int64_t i = 0; i < count; i++) {
        const int64_t first = MAX(i - norm->radius, 0), end = MIN(i + norm->radius + 1, count);
        out[i] = norm->bias + norm->alpha * (float)dot(x + first, x + first, end - first);
    }
    if (norm->beta == 0.5f)
        for (int64_t i = 0; i < count; i++) out[i] = x[i] / sqrtf(out[i]);
    else
        for (int64_t i = 0; i < count; i++) out[i] = x[i] * powf(out[i], -norm->beta);
}

bool ref_local_norm(const Call *call) {
    return map_rows(call, local_norm_row);
}
