#include "backends/ref/values.h"

#include "graph/constant.h"

#include <inttypes.h>
#include <string.h>

const float *read_levels(const Tensor *tensor, int32_t zero_point, Span span, float *buffer) {
    if (span.count == 0) return buffer;
    const void *data = element(tensor, span.first);
    if (tensor->type == TYPE_F32 && span.step == 1) return data;
    if (tensor->type == TYPE_F16 && span.step == 1)
        widen_halves(data, span.count, buffer);
    else if (tensor->type == TYPE_F16)
        for (int64_t i = 0; i < span.count; i++)
            buffer[i] = half_to_float(((const uint16_t *)data)[i * span.step]);
    const float zero = holds_floats(tensor) ? 0 : (float)zero_point;
    WITH_NUMBER(T, tensor->type, {
        const T *values = data;
        if (span.step == 1)
            for (int64_t i = 0; i < span.count; i++) buffer[i] = (float)values[i] - zero;
        else
            for (int64_t i = 0; i < span.count; i++) buffer[i] = (float)values[i * span.step] - zero;
    })
    return buffer;
}

const float *read_reals(const Tensor *tensor, Span span, float *buffer) {
    const float *levels = read_levels(tensor, tensor->quant.zero_point, span, buffer);
    if (holds_floats(tensor) || !tensor_is_quantised(tensor)) return levels;
    const float scale = tensor->quant.scale;
    for (int64_t i = 0; i < span.count; i++) buffer[i] *= scale;
    return buffer;
}

// round_to, in a form that compilers vectorise: adding 1.5 * 2^23 pushes the fraction out of a float.
static inline int32_t round_level(Rounding rounding, float scaled) {
    const float above = scaled > rounding.low ? scaled : rounding.low, shifter = 0x1.8p23f;
    return (int32_t)((above < rounding.high ? above : rounding.high) + shifter - shifter) +
           rounding.zero_point;
}

void write_levels(const Node *node, const Tensor *tensor, int64_t first, int64_t count, const float *values,
                  float multiplier) {
    void *out = element(tensor, first);
    const Rounding rounding = tensor_rounding(node, tensor);
    if (tensor->type == TYPE_I16)
        for (int64_t i = 0; i < count; i++)
            ((int16_t *)out)[i] = (int16_t)round_level(rounding, values[i] * multiplier);
    else
        for (int64_t i = 0; i < count; i++)
            ((uint8_t *)out)[i] = (uint8_t)round_level(rounding, values[i] * multiplier);
}

void write_reals(const Node *node, const Tensor *tensor, int64_t first, int64_t count, const float *values) {
    void *out = element(tensor, first);
    const float low = node->low, high = node->high;
    if (tensor->type == TYPE_F32) {
        for (int64_t i = 0; i < count; i++) ((float *)out)[i] = CLAMP(values[i], low, high);
    } else if (tensor->type == TYPE_F16) {
        for (int64_t i = 0; i < count; i++) ((uint16_t *)out)[i] = float_to_half(CLAMP(values[i], low, high));
    } else {
        write_levels(node, tensor, first, count, values, 1.0f / tensor->quant.scale);
    }
}

#define FILL(Bits)                                                                                           \
    {                                                                                                        \
        Bits bits;                                                                                           \
        memcpy(&bits, value, sizeof bits);                                                                   \
        for (int64_t i = 0; i < count; i++) memcpy((Bits *)out + i, &bits, sizeof bits);                     \
    }

void fill_elements(void *out, int64_t count, const void *value, size_t size) {
    enum { PIECE = 4096 }; // bytes; libc copies a piece with wider stores than these loops have
    const size_t bytes = (size_t)count * size;
    if (size > 1 && bytes > PIECE) count = (int64_t)(PIECE / size);
    switch (size) {
    case 1: memset(out, *(const uint8_t *)value, (size_t)count); break;
    case 2: FILL(uint16_t) break;
    case 4: FILL(uint32_t) break;
    default: FILL(uint64_t) break;
    }
    for (size_t done = (size_t)count * size; done < bytes; done += PIECE)
        memcpy((char *)out + done, out, MIN(PIECE, bytes - done));
}

void round_to_bytes(const float *values, int64_t count, bool asymmetric, float *out) {
    float least = 0, most = 0;
    for (int64_t i = 0; i < count; i++) {
        least = MIN(least, values[i]);
        most = MAX(most, values[i]);
    }
    const DynamicGrid grid = dynamic_grid(asymmetric, least, most);
    for (int64_t i = 0; i < count; i++)
        out[i] = (float)round_to(&grid.rounding, values[i] * grid.multiplier) * grid.scale;
}

double dot(const float *a, const float *b, int64_t count) {
    enum { SUMS = 8 }; // separate sums, so that one addition need not wait for the last
    double sum = 0;
    int64_t i = 0;
    if (count >= SUMS) {
        double sums[SUMS] = {0};
        for (; i + SUMS <= count; i += SUMS)
            for (int lane = 0; lane < SUMS; lane++) sums[lane] += (double)a[i + lane] * b[i + lane];
        for (int lane = 0; lane < SUMS; lane++) sum += sums[lane];
    }
    for (; i < count; i++) sum += (double)a[i] * b[i];
    return sum;
}

bool read_axis(const Tensor *axes, int64_t index, int rank, int *axis, Error *error) {
    const int64_t value = integer_at(axes, index);
    if (value < -rank || value >= rank)
        return FAIL(error, "axis %" PRId64 " is out of range for rank %d", value, rank);
    *axis = (int)(value < 0 ? value + rank : value);
    return true;
}
