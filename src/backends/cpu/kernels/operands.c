// Conversions on the way into and out of the products: staging, requantisation and dynamic quantisation.
#include "backends/cpu/kernels/finish_integer.h"

INLINE char *staged_row(const Stage *stage, int64_t row) {
    return (char *)stage->to + (stage->to_rows ? stage->to_rows[row] : row * stage->to_pitch);
}

// Converts as many values as fill one vector of the staged form.
INLINE void stage_vector(const char *from, char *to, int64_t at, Type type, Form form, int32_t zero_point) {
    const int8_t *i8 = (const int8_t *)from + at;
    const uint8_t *u8 = (const uint8_t *)from + at;
    if (form == FORM_FLOATS) {
        vec_store((float *)to + at,
                  vec_from_int((type == TYPE_I8 ? vec_load_i8(i8) : vec_load_u8(u8)) - zero_point));
    } else if (form == FORM_BYTES) {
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
INLINE void stage_part(const char *from, char *to, int64_t count, Type type, Form form, int32_t zero_point) {
    const VecByte values = vec_load_first_bytes(from, type == TYPE_I16 ? 2 * count : count);
    VecByte staged;
    stage_vector((const char *)&values, form == FORM_FLOATS ? to : (char *)&staged, 0, type, form,
                 zero_point);
    if (form != FORM_FLOATS) vec_store_first_bytes(to, staged, form == FORM_SHORTS ? 2 * count : count);
}
#else
INLINE int32_t read_integer(const char *from, int64_t index, Type type) {
    if (type == TYPE_I16) return ((const int16_t *)from)[index];
    return type == TYPE_I8 ? ((const int8_t *)from)[index] : ((const uint8_t *)from)[index];
}

INLINE void stage_part(const char *from, char *to, int64_t count, Type type, Form form, int32_t zero_point) {
    if (form == FORM_FLOATS) vec_store((float *)to, vec_splat(0));
    for (int64_t at = 0; at < count; at++) {
        const int32_t value = read_integer(from, at, type) - zero_point;
        if (form == FORM_FLOATS)
            ((float *)to)[at] = (float)value;
        else if (form == FORM_SHORTS)
            ((int16_t *)to)[at] = (int16_t)value;
        else
            to[at] = (char)value;
    }
}
#endif

INLINE void stage_integers(Stage stage, Type type, Form form) {
    const int step = form == FORM_FLOATS ? LANES : form == FORM_SHORTS ? 2 * LANES : 4 * LANES;
    if (!stage.to_rows && stage.from_pitch == stage.columns * (type == TYPE_I16 ? 2 : 1) &&
        stage.to_pitch == stage.columns * (int64_t)sizeof(Vec) / step) {
        stage.columns *= stage.rows;
        stage.rows = 1;
    }
    if (form == FORM_FLOATS && stage.columns == PANEL) {
        for (int64_t row = 0; row < stage.rows; row++) {
            char *to = staged_row(&stage, row);
            UNROLL for (int at = 0; at < PANEL; at += LANES) stage_vector(
                (const char *)stage.from + row * stage.from_pitch, to, at, type, form, stage.zero_point);
        }
        return;
    }
    if (form == FORM_BYTES && stage.columns == PANEL) {
        for (int64_t row = 0; row < stage.rows; row++) {
            uint8_t values __attribute__((vector_size(PANEL)));
            memcpy(&values, (const char *)stage.from + row * stage.from_pitch, PANEL);
            values -= (uint8_t)stage.zero_point;
            memcpy(staged_row(&stage, row), &values, PANEL);
        }
        return;
    }
    for (int64_t row = 0; row < stage.rows; row++) {
        const char *from = (const char *)stage.from + row * stage.from_pitch;
        char *to = staged_row(&stage, row);
        if (stage.columns >= step) { // the last vector overlaps the one before
            for (int64_t at = 0; at < stage.columns - step; at += step)
                stage_vector(from, to, at, type, form, stage.zero_point);
            stage_vector(from, to, stage.columns - step, type, form, stage.zero_point);
            continue;
        }
        stage_part(from, to, stage.columns, type, form, stage.zero_point);
    }
}

static void stage_bytes(const Stage *stage) {
    stage_integers(*stage, TYPE_U8, FORM_BYTES);
}

static void stage_shorts(const Stage *stage) {
    switch (stage->type) {
    case TYPE_I8: stage_integers(*stage, TYPE_I8, FORM_SHORTS); break;
    case TYPE_U8: stage_integers(*stage, TYPE_U8, FORM_SHORTS); break;
    default: stage_integers(*stage, TYPE_I16, FORM_SHORTS); break;
    }
}

INLINE void copy_floats(Stage stage, int64_t columns) {
    for (int64_t row = 0; row < stage.rows; row++) {
        const float *from = (const float *)((const char *)stage.from + row * stage.from_pitch);
        float *to = (float *)staged_row(&stage, row);
        int64_t at = 0;
        for (; at + PANEL <= columns; at += PANEL) {
            UNROLL for (int i = 0; i < PANEL; i += LANES) vec_store(to + at + i, vec_load(from + at + i));
        }
        for (; at < columns; at += LANES) vec_store(to + at, vec_load_some(from + at, (int)(columns - at)));
    }
}

static void stage_floats(const Stage *stage) {
    const int64_t row_bytes = stage->columns * (int64_t)sizeof(float);
    if (stage->type == TYPE_I8)
        stage_integers(*stage, TYPE_I8, FORM_FLOATS);
    else if (stage->type == TYPE_U8)
        stage_integers(*stage, TYPE_U8, FORM_FLOATS);
    else if (!stage->to_rows && stage->from_pitch == row_bytes && stage->to_pitch == row_bytes)
        memcpy(stage->to, stage->from, (size_t)(stage->rows * row_bytes));
    else if (stage->columns == PANEL)
        copy_floats(*stage, PANEL);
    else if (stage->columns == LANES)
        copy_floats(*stage, LANES);
    else
        copy_floats(*stage, stage->columns);
}

static void range(const float *values, int64_t count, float *low, float *high) {
    Vec lows = vec_splat(*low), highs = vec_splat(*high);
    int64_t at = 0;
    for (; at + 2 * LANES <= count; at += 2 * LANES) {
        const Vec a = vec_load(values + at), b = vec_load(values + at + LANES);
        lows = vec_min(vec_min(a, b), lows);
        highs = vec_max(vec_max(a, b), highs);
    }
    *low = -vec_highest(-lows);
    *high = vec_highest(highs);
    for (; at < count; at++) {
        *low = MIN(*low, values[at]);
        *high = MAX(*high, values[at]);
    }
}

INLINE void quantise_vector(Form form, Vec x, float multiplier, Rounding rounding, void *to, int64_t at) {
    const Vec scaled = scale_into(x, vec_splat(multiplier), rounding);
    if (form == FORM_SHORTS)
        vec_store_i16((int16_t *)to + at, vec_round_to_int(scaled));
    else
        store_some_bytes((char *)to + at, scaled, rounding.zero_point, LANES);
}

INLINE void quantise_to(Form form, const float *values, int64_t count, float multiplier, Rounding rounding,
                        void *to) {
    int64_t at = 0;
    for (; form == FORM_BYTES && isfinite(rounding.low) && at + 4 * LANES <= count; at += 4 * LANES) {
        Vec scaled[4];
        UNROLL for (int i = 0; i < 4; i++) scaled[i] =
            scale_into(vec_load(values + at + i * LANES), vec_splat(multiplier), rounding);
        vec_store((float *)((char *)to + at), (Vec)vec_order_packed(pack_scaled(scaled, &rounding)));
    }
    for (; at + LANES <= count; at += LANES)
        quantise_vector(form, vec_load(values + at), multiplier, rounding, to, at);
    if (at < count)
        quantise_vector(form, vec_load_part(values + at, (int)(count - at)), multiplier, rounding, to, at);
}

static void quantise(const float *values, int64_t count, float multiplier, const Rounding *rounding,
                     int16_t *to) {
    quantise_to(FORM_SHORTS, values, count, multiplier, *rounding, to);
}

static void quantise_bytes(const float *values, int64_t count, float multiplier, const Rounding *rounding,
                           uint8_t *to) {
    quantise_to(FORM_BYTES, values, count, multiplier, *rounding, to);
}

void PER_ISA(add_operands)(Kernels *kernels) {
    ProductKernels *products = &kernels->products;
    products->stage_bytes = stage_bytes;
    products->quantise_bytes = quantise_bytes;
    products->stage_shorts = stage_shorts;
    products->stage_floats = stage_floats;
    products->range = range;
    products->quantise = quantise;
}
