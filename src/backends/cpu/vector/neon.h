// AArch64's NEON, with or without the dot-product and matrix extensions: 32 registers of 4 lanes. portable.h
// says what each function means.
#pragma once

#include <arm_neon.h>

enum { LANES = 4 };
// 5 x 4 accumulators, a register for each row and 4 of weights leave three spare.
#define NR_VECTORS 4
#define MR_FOR(vectors) ((vectors) == 1 ? 8 : (vectors) == 2 ? 6 : 5)
#define BY_LANE 1
#define KEEP_WHOLE(v) __asm__ volatile("" : "+w"(v))
// Keeps the compiler from putting off what gives the vector.
#define COMPUTE_HERE(v) __asm__ volatile("" : : "w"(v))
// GCC loads a memcpy's 16 bytes as an integer, which costs an addition for the address and often a move.
#define COPY_VECTOR(to, from) vst1q_u8((uint8_t *)(to), vld1q_u8((const uint8_t *)(from)))
#define FMA_CYCLES 0.5F
#define PAIR_CYCLES 1.0F
#define DOT_CYCLES 0.5F
#define PLAIN_CYCLES 0.5F
#define DOT_IS_UNSIGNED false
#define INTERLEAVE 4
#define WIDENING_MR 4
#define USES_SMALL_SUMS 1

typedef float Vec __attribute__((vector_size(16)));
typedef int32_t VecInt __attribute__((vector_size(16)));
typedef uint32_t VecBits __attribute__((vector_size(16)));
typedef int16_t VecShort __attribute__((vector_size(16)));
typedef uint8_t VecByte __attribute__((vector_size(16)));

INLINE Vec vec_splat(float x) {
    return vdupq_n_f32(x);
}

INLINE Vec vec_load_part(const float *from, int count) {
    return (Vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

INLINE void vec_store_part(float *to, Vec v, int count) {
    to[count - 1] = count == 1 ? v[0] : count == 2 ? v[1] : v[2];
    if (count > 1) vst1_f32(to, vget_low_f32(v));
}

INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return vfmaq_f32(c, b, a);
}

INLINE Vec vec_select(VecInt mask, Vec yes, Vec no) {
    return vbslq_f32((uint32x4_t)mask, yes, no);
}

INLINE Vec vec_select_negative(Vec x, Vec yes, Vec no) {
    return vec_select((VecInt)x >> 31, yes, no);
}

INLINE Vec vec_max(Vec a, Vec b) {
    return vmaxnmq_f32(a, b);
}

INLINE Vec vec_min(Vec a, Vec b) {
    return vminnmq_f32(a, b);
}

INLINE Vec vec_at_least(Vec x, Vec low) {
    return vmaxq_f32(x, low);
}

INLINE Vec vec_at_most(Vec x, Vec high) {
    return vminq_f32(x, high);
}

INLINE Vec vec_round(Vec x) {
    return vrndnq_f32(x);
}

INLINE Vec vec_nearest(Vec x) {
    return vec_round(x);
}

INLINE Vec vec_floor(Vec x) {
    return vrndmq_f32(x);
}

INLINE VecInt vec_round_to_int(Vec x) {
    return vcvtnq_s32_f32(x);
}

INLINE VecInt vec_to_int(Vec x) {
    return vec_round_to_int(x);
}

INLINE uint8x8_t load_four_bytes(const void *from) {
    uint32_t word = 0;
    memcpy(&word, from, sizeof word);
    return (uint8x8_t)vdup_n_u32(word);
}

INLINE VecInt vec_load_i8(const int8_t *from) {
    return vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)load_four_bytes(from))));
}

INLINE VecInt vec_load_u8(const uint8_t *from) {
    return (VecInt)vmovl_u16(vget_low_u16(vmovl_u8(load_four_bytes(from))));
}

INLINE VecInt vec_load_i16(const int16_t *from) {
    return vmovl_s16(vld1_s16(from));
}

#define HAS_LOAD_F16
INLINE Vec vec_load_f16(const uint16_t *from) {
    return vcvt_f32_f16((float16x4_t)vld1_u16(from));
}

INLINE void vec_store_bytes(uint8_t *to, VecInt v) {
    const uint32_t word = ((uint32x2_t)vqtbl1_u8((uint8x16_t)v, vcreate_u8(0x0c080400)))[0];
    memcpy(to, &word, sizeof word);
}

INLINE void vec_narrow_bytes(uint8_t *to, const VecInt v[INTERLEAVE], bool is_signed) {
    (void)is_signed;
    const uint16x8_t first = vuzp1q_u16((uint16x8_t)v[0], (uint16x8_t)v[1]),
                     second = vuzp1q_u16((uint16x8_t)v[2], (uint16x8_t)v[3]);
    vst1q_u8(to, vuzp1q_u8((uint8x16_t)first, (uint8x16_t)second));
}

INLINE void vec_store_i16(int16_t *to, VecInt v) {
    vst1_s16(to, vmovn_s32(v));
}

INLINE VecShort vec_widen_i8(const int8_t *from) {
    return vmovl_s8(vld1_s8(from));
}

INLINE VecShort vec_widen_u8(const uint8_t *from) {
    return (VecShort)vmovl_u8(vld1_u8(from));
}

// The first of each pair, then the second of each.
INLINE VecShort vec_order_pairs(VecShort b) {
    return (VecShort)vqtbl1q_u8((uint8x16_t)b,
                                (uint8x16_t){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
}

INLINE VecInt vec_signed_field(VecInt v, int first, int bits) {
    return (VecInt)((int8x16_t)((VecByte)v << (8 - first - bits)) >> (8 - bits));
}

// A widening multiply takes half a vector, so each half gets a pair of bytes from every lane.
INLINE VecShort vec_dot_small(VecInt a, VecInt b, VecShort sum) {
    const int8x16_t x = (int8x16_t)vec_order_pairs((VecShort)a), y = (int8x16_t)vec_order_pairs((VecShort)b);
    return vmlal_high_s8(vmlal_s8(sum, vget_low_s8(x), vget_low_s8(y)), x, y);
}

INLINE VecInt vec_add_pairs(VecShort v) {
    return vpaddlq_s16(v);
}

// The products are in assembly, as GCC moves an intrinsic's sum between registers and then runs out
// of them. An instruction's lane must be a literal.
#define WITH_LANE(lane, STATEMENT)                                                                           \
    switch (lane) {                                                                                          \
    case 0: STATEMENT(0); break;                                                                             \
    case 1: STATEMENT(1); break;                                                                             \
    case 2: STATEMENT(2); break;                                                                             \
    default: STATEMENT(3); break;                                                                            \
    }

INLINE Vec vec_fma_in_place(Vec a, Vec b, Vec sum) {
    __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

// sum + b times one lane of a.
INLINE Vec vec_fma_lane(Vec a, int lane, Vec b, Vec sum) {
#define FMA(i) __asm__ volatile("fmla %0.4s, %1.4s, %2.s[" #i "]" : "+w"(sum) : "w"(b), "w"(a))
    WITH_LANE(lane, FMA)
    return sum;
}

// vec_dot_pairs is two instructions: one for the first of each pair, and one for the second. Unless
// they are volatile, Clang reorders them and spills.
INLINE VecInt vec_dot_half(VecShort a, int lane, bool second, VecShort b, VecInt sum) {
#define FIRST(i) __asm__ volatile("smlal %0.4s, %1.4h, %2.h[2 * " #i "]" : "+w"(sum) : "w"(b), "x"(a))
#define SECOND(i) __asm__ volatile("smlal2 %0.4s, %1.8h, %2.h[2 * " #i " + 1]" : "+w"(sum) : "w"(b), "x"(a))
    if (second) {
        WITH_LANE(lane, SECOND)
    } else {
        WITH_LANE(lane, FIRST)
    }
    return sum;
}

// A value that two instructions make in turn has a slot, which is one of the last registers. Left to choose,
// GCC copies it from one register to another between them.
enum { SLOTS = 5 };
#define WITH_SLOT(slot, STATEMENT)                                                                           \
    switch (slot) {                                                                                          \
    case 0: STATEMENT("v27"); break;                                                                         \
    case 1: STATEMENT("v28"); break;                                                                         \
    case 2: STATEMENT("v29"); break;                                                                         \
    case 3: STATEMENT("v30"); break;                                                                         \
    default: STATEMENT("v31"); break;                                                                        \
    }

// The products of the low or the high eight signed bytes.
INLINE VecShort vec_multiply_bytes_in(int slot, VecByte a, VecByte b, bool high) {
    VecShort products;
#define MULTIPLY(name)                                                                                       \
    {                                                                                                        \
        register VecShort held __asm__(name);                                                                \
        if (high)                                                                                            \
            __asm__ volatile("smull2 %0.8h, %1.16b, %2.16b" : "=w"(held) : "w"(a), "w"(b));                  \
        else                                                                                                 \
            __asm__ volatile("smull %0.8h, %1.8b, %2.8b" : "=w"(held) : "w"(a), "w"(b));                     \
        products = held;                                                                                     \
    }
    WITH_SLOT(slot, MULTIPLY)
    return products;
}

INLINE VecShort vec_multiply_add_bytes_in(int slot, VecByte a, VecByte b, bool high, VecShort sum) {
#define MULTIPLY_ADD(name)                                                                                   \
    {                                                                                                        \
        register VecShort held __asm__(name) = sum;                                                          \
        if (high)                                                                                            \
            __asm__ volatile("smlal2 %0.8h, %1.16b, %2.16b" : "+w"(held) : "w"(a), "w"(b));                  \
        else                                                                                                 \
            __asm__ volatile("smlal %0.8h, %1.8b, %2.8b" : "+w"(held) : "w"(a), "w"(b));                     \
        sum = held;                                                                                          \
    }
    WITH_SLOT(slot, MULTIPLY_ADD)
    return sum;
}

// sum + the two values in each lane.
INLINE VecInt vec_accumulate_pairs(VecShort pairs, VecInt sum) {
    __asm__ volatile("sadalp %0.4s, %1.8h" : "+w"(sum) : "w"(pairs));
    return sum;
}

// sum + the low or the high four values.
INLINE VecInt vec_add_widened(VecShort v, bool high, VecInt sum) {
    if (high)
        __asm__ volatile("saddw2 %0.4s, %0.4s, %1.8h" : "+w"(sum) : "w"(v));
    else
        __asm__ volatile("saddw %0.4s, %0.4s, %1.4h" : "+w"(sum) : "w"(v));
    return sum;
}

// Each pair of bytes moves down a place, and the first becomes the last.
INLINE VecByte vec_rotate_pairs(VecByte v) {
    return vextq_u8(v, v, 2);
}

// The other lanes become zero.
INLINE VecInt vec_load_first_lane(const char *from) {
    VecInt v;
    __asm__("ldr %s0, %1" : "=w"(v) : "m"(*(const char(*)[sizeof(int32_t)])from));
    return v;
}

// The first pair of bytes fills the low half, and the second the high half.
INLINE VecByte vec_spread_two_pairs(VecByte v) {
    return vqtbl1q_u8(v, (VecByte){0, 1, 0, 1, 0, 1, 0, 1, 2, 3, 2, 3, 2, 3, 2, 3});
}

// A vector in two halves: see micro/in_order.h.
INLINE VecInt vec_load_low(int slot, const char *from) {
    VecInt v;
#define LOAD_LOW(name)                                                                                       \
    {                                                                                                        \
        register VecInt held __asm__(name);                                                                  \
        __asm__ volatile("ldr %d0, %1" : "=w"(held) : "m"(*(const char(*)[sizeof(uint64_t)])from));          \
        v = held;                                                                                            \
    }
    WITH_SLOT(slot, LOAD_LOW)
    return v;
}

INLINE VecInt vec_insert_high(int slot, VecInt v, uint64_t high) {
#define INSERT_HIGH(name)                                                                                    \
    {                                                                                                        \
        register VecInt held __asm__(name) = v;                                                              \
        __asm__ volatile("ins %0.d[1], %1" : "+w"(held) : "r"(high));                                        \
        v = held;                                                                                            \
    }
    WITH_SLOT(slot, INSERT_HIGH)
    return v;
}

#if DOT_GROUP
// sum + the four products of bytes in each lane.
INLINE VecInt vec_dot_bytes(VecInt a, VecInt b, VecInt sum) {
    __asm__ volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(b), "w"(a));
    return sum;
}
#endif

#if DOT_GROUP == 4
INLINE VecInt vec_dot_lane(VecInt a, int lane, VecInt b, VecInt sum) {
#define DOT(i) __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[" #i "]" : "+w"(sum) : "w"(b), "w"(a))
    WITH_LANE(lane, DOT)
    return sum;
}
#elif DOT_GROUP == 8
// sum[2][2] += a[2][8] times the transpose of b[2][8]
INLINE VecInt vec_dot_matrices(VecInt a, VecInt b, VecInt sum) {
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

// The same of four bf16, into the bits of float32 sums.
INLINE VecInt vec_dot_bf16_matrices(VecInt a, VecInt b, VecInt sum) {
    __asm__ volatile("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE VecInt vec_load_two_parts(const char *low, const char *high) {
    return (VecInt)vcombine_s8(vld1_s8((const int8_t *)low), vld1_s8((const int8_t *)high));
}

// The low halves of both, or the high halves.
INLINE VecInt vec_join_halves(VecInt a, VecInt b, bool high) {
    return (VecInt)(high ? vzip2q_s64((int64x2_t)a, (int64x2_t)b) : vzip1q_s64((int64x2_t)a, (int64x2_t)b));
}
#endif

INLINE Vec vec_sqrt(Vec x) {
    return vsqrtq_f32(x);
}

INLINE Vec vec_rough_rsqrt(Vec x) {
    const Vec estimate = vrsqrteq_f32(x);
    return estimate * vrsqrtsq_f32(estimate * estimate, x);
}

INLINE float vec_total(Vec v) {
    return vaddvq_f32(v);
}

INLINE bool vec_any_negative(VecInt v) {
    return vminvq_s32(v) < 0;
}

INLINE float vec_highest(Vec v) {
    return vmaxnmvq_f32(v);
}

INLINE void vec_transpose(VecInt rows[LANES]) {
    const int32x4x2_t even = vzipq_s32(rows[0], rows[2]), odd = vzipq_s32(rows[1], rows[3]);
    UNROLL for (int i = 0; i < 2; i++) {
        rows[2 * i] = vzip1q_s32(even.val[i], odd.val[i]);
        rows[2 * i + 1] = vzip2q_s32(even.val[i], odd.val[i]);
    }
}

INLINE VecInt vec_sum_bytes(VecByte v) {
    return (VecInt)vpaddlq_u16(vpaddlq_u8(v));
}

INLINE VecShort widen_half(VecByte v, bool high) {
    return (VecShort)(high ? vmovl_high_u8(v) : vmovl_u8(vget_low_u8(v)));
}

INLINE void vec_weigh_bytes(VecByte a, VecByte b, int16_t m, int16_t n, VecInt sums[4]) {
    UNROLL for (int i = 0; i < 4; i += 2) {
        const VecShort x = widen_half(a, i), y = widen_half(b, i);
        sums[i] = vmlal_n_s16(vmull_n_s16(vget_low_s16(x), m), vget_low_s16(y), n);
        sums[i + 1] = vmlal_high_n_s16(vmull_high_n_s16(x, m), y, n);
    }
}

INLINE void vec_multiply_bytes(VecByte a, VecByte b, int16_t m, int16_t n, VecInt products[4]) {
    UNROLL for (int i = 0; i < 4; i += 2) {
        const VecShort x = widen_half(a, i) - m, y = widen_half(b, i) - n;
        products[i] = vmull_s16(vget_low_s16(x), vget_low_s16(y));
        products[i + 1] = vmull_high_s16(x, y);
    }
}

INLINE VecByte vec_pack_bytes(const Vec v[4], int16_t offset) {
    VecShort shorts[2];
    UNROLL for (int i = 0; i < 4; i += 2) shorts[i / 2] = vqaddq_s16(
        vqmovn_high_s32(vqmovn_s32(vec_round_to_int(v[i])), vec_round_to_int(v[i + 1])), vdupq_n_s16(offset));
    return vqmovun_high_s16(vqmovun_s16(shorts[0]), shorts[1]);
}

// The low 16 bits of each lane, saturated to int8.
INLINE VecByte vec_pack_low_shorts(const VecInt v[4]) {
    VecShort shorts[2];
    UNROLL for (int i = 0; i < 4; i += 2) shorts[i / 2] = vuzp1q_s16((VecShort)v[i], (VecShort)v[i + 1]);
    // In assembly, as GCC puts a copy between the intrinsics.
    __asm__("sqxtn %0.8b, %0.8h" : "+w"(shorts[0]));
    __asm__("sqxtn2 %0.16b, %1.8h" : "+w"(shorts[0]) : "w"(shorts[1]));
    return (VecByte)shorts[0];
}

INLINE VecByte vec_order_packed(VecByte v) {
    return v;
}

INLINE void vec_store_piece(char *to, VecByte v, int64_t index, int size) {
    const uint64_t half = ((uint64x2_t)v)[size == 8 && index];
    const uint32_t quarter = ((VecBits)v)[size == 12 ? 2 : index];
    if (size == 16) vst1q_u8((uint8_t *)to, v);
    if (size == 8 || size == 12) memcpy(to, &half, sizeof half);
    if (size == 4 || size == 12) memcpy(to + size - sizeof quarter, &quarter, sizeof quarter);
}

#if DOT_GROUP
// Interleaves the bytes, or the pairs of bytes, in one half of each vector.
INLINE VecInt vec_zip(VecInt a, VecInt b, int size, bool high) {
    if (size == 1)
        return (VecInt)(high ? vzip2q_u8((VecByte)a, (VecByte)b) : vzip1q_u8((VecByte)a, (VecByte)b));
    return (VecInt)(high ? vzip2q_s16((VecShort)a, (VecShort)b) : vzip1q_s16((VecShort)a, (VecShort)b));
}
#endif

INLINE VecInt vec_extreme(VecInt a, VecInt b, bool largest, int size, bool is_signed) {
    if (size == 4) return largest ? vmaxq_s32(a, b) : vminq_s32(a, b);
    if (size == 2)
        return (VecInt)(largest ? vmaxq_s16((int16x8_t)a, (int16x8_t)b)
                                : vminq_s16((int16x8_t)a, (int16x8_t)b));
    if (is_signed)
        return (VecInt)(largest ? vmaxq_s8((int8x16_t)a, (int8x16_t)b)
                                : vminq_s8((int8x16_t)a, (int8x16_t)b));
    return (VecInt)(largest ? vmaxq_u8((uint8x16_t)a, (uint8x16_t)b)
                            : vminq_u8((uint8x16_t)a, (uint8x16_t)b));
}

// Each look-up covers 64 entries and leaves the other lanes as they are.
INLINE void vec_look_up(const uint8_t table[256], const uint8_t *from, uint8_t *to) {
    const VecByte index = vld1q_u8(from);
    VecByte found = {0};
    UNROLL for (int i = 0; i < 256; i += 64) {
        found = vqtbx4q_u8(found, vld1q_u8_x4(table + i), index - (uint8_t)i);
    }
    vst1q_u8(to, found);
}
