#include "graph/constant.h"

#include "base/maths.h"
#include "base/memory.h"

#include <stdatomic.h>
#include <string.h>

// Loops of a fixed length are the only ones that GCC vectorises at -O2.
enum { BLOCK = 16 };
enum { RUN = 256 }; // elements converted at a time, on the stack

// Has no branch, so that it vectorises, and no subnormal operand, which would be slow or flushed to zero.
static inline float widen_half(uint16_t half) {
    const int32_t magnitude = half & 0x7fff;
    const uint32_t special = -(uint32_t)(magnitude >= 0x7c00), tiny = -(uint32_t)(magnitude < 0x400);
    const uint32_t rebias = (127 - 15) << 23;
    const uint32_t normal = ((uint32_t)magnitude << 13) + rebias + (special & rebias);
    const union {
        float value;
        uint32_t bits;
    } subnormal = {(float)magnitude * 0x1p-24f};
    const union {
        uint32_t bits;
        float value;
    } result = {(subnormal.bits & tiny) | (normal & ~tiny) | (uint32_t)(half & 0x8000) << 16};
    return result.value;
}

float half_to_float(uint16_t half) {
    return widen_half(half);
}

#define CONVERT_ALL(convert, in, count, out)                                                                 \
    do {                                                                                                     \
        int64_t done = 0;                                                                                    \
        for (; done + BLOCK <= (count); done += BLOCK)                                                       \
            for (int i = 0; i < BLOCK; i++) (out)[done + i] = convert((in)[done + i]);                       \
        for (; done < (count); done++) (out)[done] = convert((in)[done]);                                    \
    } while (0)

void widen_halves(const uint16_t *restrict in, int64_t count, float *restrict out) {
    CONVERT_ALL(widen_half, in, count, out);
}

static inline int32_t nibble(int bits) {
    return ((bits & 15) ^ 8) - 8;
}

static void widen_nibbles(const uint8_t *restrict pairs, int64_t first, int64_t count,
                          int32_t *restrict out) {
    int64_t done = 0;
    if (first % 2 == 0)
        for (; done + (int64_t)2 * BLOCK <= count; done += (int64_t)2 * BLOCK)
            for (int64_t i = 0; i < BLOCK; i++) {
                const uint8_t pair = pairs[(first + done) / 2 + i];
                out[done + 2 * i] = nibble(pair);
                out[done + 2 * i + 1] = nibble(pair >> 4);
            }
    for (; done < count; done++) out[done] = nibble(pairs[(first + done) / 2] >> (first + done) % 2 * 4);
}

static void widen_integers(const void *restrict stored, Type type, int64_t first, int64_t count,
                           int32_t *restrict out) {
    switch (type) {
    case TYPE_I4: widen_nibbles(stored, first, count, out); break;
    case TYPE_I8: CONVERT_ALL((int32_t), (const int8_t *)stored + first, count, out); break;
    case TYPE_U8: CONVERT_ALL((int32_t), (const uint8_t *)stored + first, count, out); break;
    case TYPE_I16: CONVERT_ALL((int32_t), (const int16_t *)stored + first, count, out); break;
    default: CONVERT_ALL((int32_t), (const int32_t *)stored + first, count, out); break;
    }
}

static void dequantise(const Constant *constant, int64_t first, int64_t count, float *restrict out) {
    const Quantisation *quant = &constant->stored_quant;
    const bool per_channel = quant->channels > 1;
    int32_t values[RUN];
    while (count > 0) {
        int64_t run = MIN(count, COUNT_OF(values));
        if (per_channel) run = MIN(run, constant->channel_stride - first % constant->channel_stride);
        const int64_t channel = per_channel ? first / constant->channel_stride % quant->channels : 0;
        const float scale = channel_scale(quant, channel), zero = (float)channel_zero_point(quant, channel);
        widen_integers(constant->stored, constant->stored_type, first, run, values);
#define REAL(level) (scale * ((float)(level)-zero))
        CONVERT_ALL(REAL, values, run, out);
        first += run;
        count -= run;
        out += run;
    }
}

// Adding 1.5 * 2^23 pushes the fraction out of a float.
static inline int32_t nearest(float x) {
    return (int32_t)(x + 0x1.8p23f - 0x1.8p23f);
}

static void read_integers(const Constant *constant, int64_t first, int64_t count, int32_t *out) {
    if (!constant->regraded) widen_integers(constant->stored, constant->stored_type, first, count, out);
    for (int64_t start = 0; constant->regraded && start < count; start += RUN) {
        float scaled[RUN] = {0};
        const int64_t run = MIN(RUN, count - start);
        dequantise(constant, first + start, run, scaled);
        CONVERT_ALL(nearest, scaled, run, out + start);
    }
}

void constant_read_integers(const Tensor *tensor, int64_t first, int64_t count, int32_t *out) {
    read_integers(tensor->constant, first, count, out);
}

void constant_read_floats(const Tensor *tensor, int64_t first, int64_t count, float *out) {
    const Constant *constant = tensor->constant;
    if (count == 0) return;
    if (constant->stored_type == TYPE_F32)
        memcpy(out, (const float *)constant->stored + first, (size_t)count * sizeof *out);
    else if (constant->stored_type == TYPE_F16)
        widen_halves((const uint16_t *)constant->stored + first, count, out);
    else
        dequantise(constant, first, count, out);
}

static void read_bytes(const Constant *constant, int64_t first, int64_t end, int8_t *restrict out) {
    for (; first < end; first += RUN) {
        int32_t values[RUN] = {0};
        const int64_t run = MIN(RUN, end - first);
        read_integers(constant, first, run, values);
        CONVERT_ALL((int8_t), values, run, out + first);
    }
}

void unpack_nibbles(const uint8_t *pairs, int64_t count, int8_t *out) {
    read_bytes(&(Constant){.stored = pairs, .stored_type = TYPE_I4, .count = count}, 0, count, out);
}

void constant_expand(const Tensor *tensor, int64_t first, int64_t count, void *values) {
    if (tensor->type == TYPE_F32)
        constant_read_floats(tensor, first, count, (float *)values + first);
    else
        read_bytes(tensor->constant, first, first + count, values);
}

static size_t expanded_bytes(const Constant *constant) {
    return (size_t)constant->count * constant->expanded_element;
}

const void *constant_data(const Tensor *tensor) {
    Constant *constant = tensor->constant;
    if (constant_is_plain(tensor)) return constant->count ? constant->stored : constant;
    void *known = atomic_load(&constant->expanded);
    if (known) return known;

    void *values = buffer_alloc(tensor_bytes(tensor));
    if (!values) return NULL;
    constant_expand(tensor, 0, constant->count, values);
    if (atomic_compare_exchange_strong(&constant->expanded, &known, values)) {
        constant->expanded_element = type_size(tensor->type);
        return values;
    }
    buffer_free(values, tensor_bytes(tensor)); // another thread was faster
    return known;
}

void constant_release(Constant *constant) {
    buffer_free(atomic_exchange(&constant->expanded, NULL), expanded_bytes(constant));
}
