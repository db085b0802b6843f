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

static void widen_bit_pairs(const uint8_t *restrict fours, int64_t first, int64_t count,
                            int32_t *restrict out) {
    for (int64_t at = first; at < first + count; at++) *out++ = ((fours[at / 4] >> at % 4 * 2 & 3) ^ 2) - 2;
}

static void widen_integers(const void *restrict stored, Type type, int64_t first, int64_t count,
                           int32_t *restrict out) {
    switch (type) {
    case TYPE_I2: widen_bit_pairs(stored, first, count, out); break;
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
        const float zero = (float)channel_zero_point(quant, channel);
        float scale = channel_scale(quant, channel);
        if (quant->block) {
            run = MIN(run, quant->block - first % quant->block);
            scale *= widen_half(quant->block_scales[first / quant->block]);
        }
        widen_integers(constant->stored, constant->stored_type, first, run, values);
#define REAL(level) (scale * ((float)(level)-zero))
        CONVERT_ALL(REAL, values, run, out);
        first += run;
        count -= run;
        out += run;
    }
}

bool constant_has_narrow_range(const Tensor *tensor) {
    Constant *constant = tensor->constant;
    if (constant->stored_type == TYPE_I4 || constant->stored_type == TYPE_I2) return true;
    if (constant->range == RANGE_UNREAD) {
        const int lowest = constant->stored_type == TYPE_U8 ? 0 : 0x80;
        constant->range =
            memchr(constant->stored, lowest, (size_t)constant->count) ? RANGE_FULL : RANGE_NARROW;
    }
    return constant->range == RANGE_NARROW;
}

void constant_read_integers(const Tensor *tensor, int64_t first, int64_t count, int32_t *out) {
    widen_integers(tensor->constant->stored, tensor->constant->stored_type, first, count, out);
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

static void read_bytes(const void *stored, Type type, int64_t first, int64_t count, int8_t *restrict out) {
    for (int64_t at = 0; at < count; at += RUN) {
        int32_t values[RUN] = {0};
        const int64_t run = MIN(RUN, count - at);
        widen_integers(stored, type, first + at, run, values);
        CONVERT_ALL((int8_t), values, run, out + at);
    }
}

void unpack_nibbles(const uint8_t *pairs, int64_t count, int8_t *out) {
    read_bytes(pairs, TYPE_I4, 0, count, out);
}

void constant_expand(const Tensor *tensor, int64_t first, int64_t count, void *out) {
    if (tensor->type == TYPE_F32)
        constant_read_floats(tensor, first, count, out);
    else
        read_bytes(tensor->constant->stored, tensor->constant->stored_type, first, count, out);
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
