// Functions of a whole row or group: softmax and the normalisations.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

// Fills `out` from the real values of one row.
typedef void RowFunction(const Node *node, const float *x, int64_t count, float *out);

// The elements of as many rows as are converted together.
static int64_t batch_size(const Tensor *x) {
    const int64_t count = MAX(tensor_columns(x), 1);
    return MAX(CHUNK / count, 1) * count;
}

size_t ref_row_scratch(const Node *node) {
    return 2 * (size_t)batch_size(node->inputs[0]) * sizeof(float);
}

static bool map_rows(const Call *call, RowFunction *function) {
    const int64_t total = tensor_count(call->x), count = tensor_columns(call->x), batch = batch_size(call->x);
    float *buffer = call->scratch, *results = buffer + batch;
    for (int64_t first = 0; first < total; first += batch) {
        const int64_t size = MIN(batch, total - first);
        const float *x = read_reals(call->x, run_of(first, size), buffer);
        for (int64_t row = 0; row < size; row += count) function(call->node, x + row, count, results + row);
        write_reals(call->node, call->out, first, size, results);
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
bool ref_log_softmax_tables(const Node *node, Tables *tables) {
    const Tensor *x = node->inputs[0];
    if (!type_is_8_bit(x->type)) return false;
    for (int i = 0; i < 256; i++) tables->exponentials[i] = expf(-x->quant.scale * (float)i);
    return true;
}

// Flipping `sign` makes the bytes order as unsigned.
static void byte_log_softmax_row(const Call *call, const uint8_t *x, int64_t count, uint8_t sign,
                                 float *out) {
    const float scale = call->x->quant.scale, *exponentials = call->tables->exponentials;
    uint8_t most = 0;
    for (int64_t i = 0; i < count; i++) most = MAX(most, (uint8_t)(x[i] ^ sign));
    const int64_t top = most;
    float even = 0, odd = 0; // so that one addition need not wait for the last
    int64_t done = 0;
    for (; done + 2 <= count; done += 2) {
        even += exponentials[top - (x[done] ^ sign)];
        odd += exponentials[top - (x[done + 1] ^ sign)];
    }
    if (done < count) even += exponentials[top - (x[done] ^ sign)];
    const float log_sum = logf(even + odd);
    for (int64_t i = 0; i < count; i++) out[i] = scale * (float)((x[i] ^ sign) - most) - log_sum;
}

static void byte_log_softmax(const Call *call) {
    const int64_t total = tensor_count(call->x), count = tensor_columns(call->x), batch = batch_size(call->x);
    const uint8_t *x = call->x->data, sign = call->x->type == TYPE_I8 ? 0x80 : 0;
    float *results = call->scratch;
    for (int64_t first = 0; first < total; first += batch) {
        const int64_t size = MIN(batch, total - first);
        for (int64_t row = 0; row < size; row += count)
            byte_log_softmax_row(call, x + first + row, count, sign, results + row);
        write_reals(call->node, call->out, first, size, results);
    }
}

bool ref_log_softmax(const Call *call) {
    if (!type_is_8_bit(call->x->type)) return map_rows(call, log_softmax_row);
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

static int64_t group_size(const Node *node) {
    return tensor_count(node->inputs[0]) / node->inputs[0]->shape.dim[0] / node->groups;
}

size_t ref_group_norm_scratch(const Node *node) {
    return (size_t)group_size(node) * sizeof(float);
}

bool ref_group_norm(const Call *call) {
    const Node *node = call->node;
    const Tensor *gain = node_input(node, 1), *shift = node_input(node, 2);
    const int64_t size = group_size(node), channels = tensor_columns(call->x),
                  members = channels / node->groups;
    float *values = call->scratch;
    for (int64_t image = 0; image < tensor_count(call->x); image += size * node->groups) {
        const float *x = element(call->x, image);
        float *out = element(call->out, image);
        for (int64_t first = 0; first < channels; first += members) {
            for (int64_t i = 0; i < size; i++) values[i] = x[i / members * channels + first + i % members];
            normalise(values, size, NORM_LAYER, node->alpha, values);
            for (int64_t i = 0; i < size; i++) {
                const int64_t channel = first + i % members;
                if (gain) values[i] *= ((const float *)gain->data)[channel];
                if (shift) values[i] += ((const float *)shift->data)[channel];
                out[i / members * channels + channel] = values[i];
            }
        }
    }
    return true;
}

static void local_norm_row(const Node *node, const float *x, int64_t count, float *out) {
    const LocalNorm *norm = &node->local_norm;
    const int64_t radius = MIN(norm->radius, count - 1);
    for (int64_t i = 0; i < count; i++) out[i] = 0;
    for (int64_t shift = -radius; shift <= radius; shift++)
        for (int64_t i = MAX(-shift, 0); i < MIN(count - shift, count); i++)
            out[i] += x[i + shift] * x[i + shift];
    for (int64_t i = 0; i < count; i++) out[i] = norm->bias + norm->alpha * out[i];
    if (norm->beta == 0.5f)
        for (int64_t i = 0; i < count; i++) out[i] = x[i] / sqrtf(out[i]);
    else
        for (int64_t i = 0; i < count; i++) out[i] = x[i] * powf(out[i], -norm->beta);
}

bool ref_local_norm(const Call *call) {
    return map_rows(call, local_norm_row);
}
