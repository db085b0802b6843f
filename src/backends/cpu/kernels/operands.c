// What makes operands for the micro-kernels: staging A, transposing or widening B, and dynamic quantisation.
#include "backends/cpu/kernels/epilogue_integer.h"
#include "graph/constant.h"

// Converts as many values as fill one vector of the staged format.
INLINE void stage_vector(const char *from, char *to, int64_t at, Type type, Format format,
                         int32_t zero_point) {
    const int8_t *i8 = (const int8_t *)from + at;
    const uint8_t *u8 = (const uint8_t *)from + at;
    if (format == FORMAT_WHOLE_FLOATS) {
        vec_store((float *)to + at,
                  vec_from_int((type == TYPE_I8 ? vec_load_i8(i8) : vec_load_u8(u8)) - zero_point));
    } else if (format == FORMAT_BYTES) {
        const VecByte values = (VecByte)vec_load_i32((const int32_t *)u8) - (uint8_t)zero_point;
        memcpy(to + at, &values, sizeof values);
    } else if (type == TYPE_I16) {
        memcpy((int16_t *)to + at, (const int16_t *)from + at, sizeof(Vec));
    } else {
        const VecShort values = (type == TYPE_I8 ? vec_widen_i8(i8) : vec_widen_u8(u8)) - (int16_t)zero_point;
        memcpy((int16_t *)to + at, &values, sizeof values);
    }
}

// Converts fewer values than that. Only floats are filled up to a whole vector.
#ifdef MASKS_BYTES
INLINE void stage_part(const char *from, char *to, int64_t count, Type type, Format format,
                       int32_t zero_point) {
    const VecByte values = vec_load_first_bytes(from, type == TYPE_I16 ? 2 * count : count);
    VecByte staged;
    stage_vector((const char *)&values, format == FORMAT_WHOLE_FLOATS ? to : (char *)&staged, 0, type, format,
                 zero_point);
    if (format != FORMAT_WHOLE_FLOATS)
        vec_store_first_bytes(to, staged, format == FORMAT_SHORTS ? 2 * count : count);
}
#else
INLINE int32_t read_integer(const char *from, int64_t index, Type type) {
    if (type == TYPE_I16) return ((const int16_t *)from)[index];
    return type == TYPE_I8 ? ((const int8_t *)from)[index] : ((const uint8_t *)from)[index];
}

INLINE void stage_part(const char *from, char *to, int64_t count, Type type, Format format,
                       int32_t zero_point) {
    if (format == FORMAT_WHOLE_FLOATS) vec_store((float *)to, vec_splat(0));
    int64_t at = 0;
    for (; format == FORMAT_BYTES && at + 8 <= count; at += 8) { // channels mostly come in eights
        uint8_t values __attribute__((vector_size(8)));
        memcpy(&values, from + at, sizeof values);
        values -= (uint8_t)zero_point;
        memcpy(to + at, &values, sizeof values);
    }
    for (; at < count; at++) {
        const int32_t value = read_integer(from, at, type) - zero_point;
        if (format == FORMAT_WHOLE_FLOATS)
            ((float *)to)[at] = (float)value;
        else if (format == FORMAT_SHORTS)
            ((int16_t *)to)[at] = (int16_t)value;
        else
            to[at] = (char)value;
    }
}
#endif

INLINE void stage_integers(Staging staging, Type type, Format format) {
    const int step = format == FORMAT_WHOLE_FLOATS ? LANES : format == FORMAT_SHORTS ? 2 * LANES : 4 * LANES;
    if (!staging.to_rows && staging.from_pitch == staging.columns * (type == TYPE_I16 ? 2 : 1) &&
        staging.to_pitch == staging.columns * (int64_t)sizeof(Vec) / step) {
        staging.columns *= staging.rows;
        staging.rows = 1;
    }
    if (format == FORMAT_WHOLE_FLOATS && staging.columns == NR) {
        for (int64_t row = 0; row < staging.rows; row++) {
            char *to = staged_row(&staging, row);
            UNROLL for (int at = 0; at < NR; at += LANES)
                stage_vector((const char *)staging.from + row * staging.from_pitch, to, at, type, format,
                             staging.zero_point);
        }
        return;
    }
    if (format == FORMAT_BYTES && staging.columns == NR) {
        for (int64_t row = 0; row < staging.rows; row++) {
            uint8_t values __attribute__((vector_size(NR)));
            memcpy(&values, (const char *)staging.from + row * staging.from_pitch, NR);
            values -= (uint8_t)staging.zero_point;
            memcpy(staged_row(&staging, row), &values, NR);
        }
        return;
    }
    for (int64_t row = 0; row < staging.rows; row++) {
        const char *from = (const char *)staging.from + row * staging.from_pitch;
        char *to = staged_row(&staging, row);
        if (staging.columns >= step) { // the last vector overlaps the one before
            for (int64_t at = 0; at < staging.columns - step; at += step)
                stage_vector(from, to, at, type, format, staging.zero_point);
            stage_vector(from, to, staging.columns - step, type, format, staging.zero_point);
            continue;
        }
        stage_part(from, to, staging.columns, type, format, staging.zero_point);
    }
}

void PER_ISA(stage_bytes)(const Staging *staging) {
    stage_integers(*staging, TYPE_U8, FORMAT_BYTES);
}

void PER_ISA(stage_shorts)(const Staging *staging) {
    switch (staging->type) {
    case TYPE_I8: stage_integers(*staging, TYPE_I8, FORMAT_SHORTS); break;
    case TYPE_U8: stage_integers(*staging, TYPE_U8, FORMAT_SHORTS); break;
    default: stage_integers(*staging, TYPE_I16, FORMAT_SHORTS); break;
    }
}

INLINE void copy_floats(Staging staging, int64_t columns) {
    for (int64_t row = 0; row < staging.rows; row++) {
        const float *from = (const float *)((const char *)staging.from + row * staging.from_pitch);
        float *to = (float *)staged_row(&staging, row);
        int64_t at = 0;
        for (; at + NR <= columns; at += NR) {
            UNROLL for (int i = 0; i < NR; i += LANES) vec_store(to + at + i, vec_load(from + at + i));
        }
        for (; at < columns; at += LANES) vec_store(to + at, vec_load_some(from + at, (int)(columns - at)));
    }
}

void PER_ISA(stage_floats)(const Staging *staging) {
    const int64_t row_bytes = staging->columns * (int64_t)sizeof(float);
    if (staging->type == TYPE_I8)
        stage_integers(*staging, TYPE_I8, FORMAT_WHOLE_FLOATS);
    else if (staging->type == TYPE_U8)
        stage_integers(*staging, TYPE_U8, FORMAT_WHOLE_FLOATS);
    else if (!staging->to_rows && staging->from_pitch == row_bytes && staging->to_pitch == row_bytes)
        memcpy(staging->to, staging->from, (size_t)(staging->rows * row_bytes));
    else if (staging->columns == NR)
        copy_floats(*staging, NR);
    else if (staging->columns == LANES)
        copy_floats(*staging, LANES);
    else
        copy_floats(*staging, staging->columns);
}

// Weights whose k are adjacent are transposed in registers, a square at a time.
static void pack(const FloatPatch *patch) {
    const float *from = patch->from;
    float *to = patch->to;
    const int64_t k_stride = patch->k_stride, column_stride = patch->column_stride, width = patch->width;
    const int length = patch->length, columns = patch->columns;
    if (column_stride == 1) {
        for (int k = 0; k < length; k++)
            for (int c = 0; c < columns; c += LANES)
                vec_store(to + k * width + c, vec_load_some(from + k * k_stride + c, columns - c));
        return;
    }
    for (int column = 0; column < columns; column += LANES) {
        const int count = MIN(LANES, columns - column);
        const float *first = from + column * column_stride;
        int k = 0;
        for (; k_stride == 1 && k + LANES <= length; k += LANES) {
            VecInt square[LANES];
            UNROLL for (int c = 0; c < LANES; c++) square[c] =
                c < count ? (VecInt)vec_load(first + c * column_stride + k) : (VecInt){0};
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) vec_store(to + (k + i) * width + column, (Vec)square[i]);
        }
        for (; k < length; k++)
            for (int c = 0; c < LANES; c++)
                to[k * width + column + c] = c < count ? first[c * column_stride + k * k_stride] : 0;
    }
}

INLINE void widen_levels(NarrowPanel panel, int vectors) {
    Vec scales[WIDE_VECTORS];
    EACH_VECTOR (v) scales[v] = vec_load((const float *)panel.from + v * LANES);
    const int8_t *from = (const int8_t *)panel.from + vectors * sizeof(Vec);
    for (int64_t at = 0; at < panel.depth * vectors * LANES; at += vectors * LANES)
        EACH_VECTOR (v)
            vec_store(panel.to + at + v * LANES,
                      vec_from_int(vec_load_i8(from + at + v * LANES)) * scales[v]);
}

INLINE void widen_f16(NarrowPanel panel, int vectors) {
    const uint16_t *from = (const uint16_t *)panel.from;
#ifdef HAS_LOAD_F16
    for (int64_t at = 0; at < panel.depth * vectors * LANES; at += vectors * LANES)
        EACH_VECTOR (v) vec_store(panel.to + at + v * LANES, vec_load_f16(from + at + v * LANES));
#else // which knows infinities too
    widen_halves(from, panel.depth * vectors * LANES, panel.to);
#endif
}

static void widen(const NarrowPanel *panel) {
    WITH_CONSTANT(vectors, WIDE_VECTORS, panel->width / LANES,
                  panel->type == TYPE_F16 ? widen_f16(*panel, vectors) : widen_levels(*panel, vectors));
}

static void range(const float *values, int64_t count, float *low, float *high) {
    Vec lows = vec_splat(*low), highs = vec_splat(*high);
    int64_t at = 0;
    for (; at + 2 * LANES <= count; at += 2 * LANES) {
        const Vec a = vec_load(values + at), b = vec_load(values + at + LANES);
        lows = vec_min(vec_min(a, b), lows);
        highs = vec_max(vec_max(a, b), highs);
    }
    for (; at < count; at += LANES) {
        const Vec a = vec_load_some(values + at, (int)MIN(count - at, LANES));
        lows = vec_min(a, lows);
        highs = vec_max(a, highs);
    }
    *low = -vec_highest(-lows);
    *high = vec_highest(highs);
}

INLINE void quantise_vector(Format format, Vec x, float multiplier, Rounding rounding, void *to, int64_t at) {
    const Vec scaled = scale_into(x, vec_splat(multiplier), rounding);
    if (format == FORMAT_SHORTS)
        vec_store_i16((int16_t *)to + at, vec_round_to_int(scaled));
    else
        store_some_bytes((char *)to + at, scaled, rounding.zero_point, LANES);
}

INLINE void quantise_to(Format format, const float *values, int64_t count, float multiplier,
                        Rounding rounding, void *to) {
    int64_t at = 0;
    for (; format == FORMAT_BYTES && isfinite(rounding.low) && at + 4 * LANES <= count; at += 4 * LANES) {
        Vec scaled[4];
        UNROLL for (int i = 0; i < 4; i++) scaled[i] =
            scale_into(vec_load(values + at + i * LANES), vec_splat(multiplier), rounding);
        vec_store((float *)((char *)to + at), (Vec)vec_order_packed(pack_scaled(scaled, &rounding)));
    }
    for (; at + LANES <= count; at += LANES)
        quantise_vector(format, vec_load(values + at), multiplier, rounding, to, at);
    if (at < count)
        quantise_vector(format, vec_load_part(values + at, (int)(count - at)), multiplier, rounding, to, at);
}

static void quantise(const float *values, int64_t count, float multiplier, const Rounding *rounding,
                     int16_t *to) {
    quantise_to(FORMAT_SHORTS, values, count, multiplier, *rounding, to);
}

static void quantise_bytes(const float *values, int64_t count, float multiplier, const Rounding *rounding,
                           uint8_t *to) {
    quantise_to(FORMAT_BYTES, values, count, multiplier, *rounding, to);
}

void PER_ISA(add_operands)(Kernels *kernels) {
    ProductKernels *products = &kernels->products;
    products->pack = pack;
    products->widen = widen;
    products->quantise_bytes = quantise_bytes;
    products->range = range;
    products->quantise = quantise;
}
