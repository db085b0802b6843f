// Vectors in plain C, for any processor.
#pragma once

enum { LANES = 4 };
// NR, in vectors, and the MR of a register tile that is so many `vectors` wide.
#define NR_VECTORS 2
#define MR_FOR(vectors) 4
// Whether a multiply can take one lane of a register as its operand, in place of a broadcast from memory.
#define BY_LANE 0
// Whether one instruction puts 16 bytes in any order. The default is 1.
#define SHUFFLES_BYTES 0
// How many vectors an elementwise loop works on at once, to overlap their chains of dependent instructions.
// With 1, the products do not unroll their inner loops either.
#define INTERLEAVE 1
// Whether a product of bytes takes A's as unsigned. B's are signed.
#define DOT_IS_UNSIGNED true
// For the cost model: the cycles that a usual core spends on a vec_fma, a vec_dot_pairs, and a plain
// operation such as an addition. A set with a dot product of bytes also has DOT_CYCLES.
#define FMA_CYCLES 0.5F
#define PAIR_CYCLES 2.0F
#define PLAIN_CYCLES (1.0F / 3)

typedef float Vec __attribute__((vector_size(16)));
typedef int32_t VecInt __attribute__((vector_size(16)));
typedef uint32_t VecBits __attribute__((vector_size(16))); // for arithmetic that wraps round

INLINE Vec vec_splat(float x) {
    return (Vec){x, x, x, x};
}

// 0 < count < LANES. Touches no memory past those lanes; the others load as zero.
INLINE Vec vec_load_part(const float *from, int count) {
    return (Vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

INLINE void vec_store_part(float *to, Vec v, int count) {
    to[0] = v[0];
    if (count > 1) to[1] = v[1];
    if (count > 2) to[2] = v[2];
}

// a * b + c, rounded once or twice.
INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return a * b + c;
}

// `mask` is the result of a comparison.
INLINE Vec vec_select(VecInt mask, Vec yes, Vec no) {
    return (Vec)((mask & (VecInt)yes) | (~mask & (VecInt)no));
}

// By the sign bit of x.
INLINE Vec vec_select_negative(Vec x, Vec yes, Vec no) {
    return vec_select((VecInt)x >> 31, yes, no);
}

// Both give b where a is NaN. Where b is, sets differ.
INLINE Vec vec_max(Vec a, Vec b) {
    return vec_select(a > b, a, b);
}

INLINE Vec vec_min(Vec a, Vec b) {
    return vec_select(a < b, a, b);
}

// Both keep NaN in x.
INLINE Vec vec_at_least(Vec x, Vec low) {
    return vec_max(low, x);
}

INLINE Vec vec_at_most(Vec x, Vec high) {
    return vec_min(high, x);
}

// To the nearest whole number, ties to even, for |x| < 2^22.
INLINE Vec vec_round(Vec x) {
    return (x + 0x1.8p23F) - 0x1.8p23F;
}

// The same for any x.
INLINE Vec vec_nearest(Vec x) {
    const Vec size = (Vec)((VecInt)x & INT32_MAX);
    const Vec whole = vec_select(size < 0x1p23F, (size + 0x1p23F) - 0x1p23F, size);
    return (Vec)((VecInt)whole | ((VecInt)x & INT32_MIN));
}

INLINE Vec vec_floor(Vec x) {
    const Vec nearest = vec_nearest(x);
    return vec_select(nearest > x, nearest - 1, nearest);
}

INLINE VecInt vec_round_to_int(Vec x) {
    return __builtin_convertvector(vec_round(x), VecInt);
}

// For whole numbers, of any size that fits.
INLINE VecInt vec_to_int(Vec x) {
    return __builtin_convertvector(x, VecInt);
}

// LANES narrow integers, widened.
INLINE VecInt vec_load_i8(const int8_t *from) {
    return (VecInt){from[0], from[1], from[2], from[3]};
}

INLINE VecInt vec_load_u8(const uint8_t *from) {
    return (VecInt){from[0], from[1], from[2], from[3]};
}

INLINE VecInt vec_load_i16(const int16_t *from) {
    return (VecInt){from[0], from[1], from[2], from[3]};
}

// The low byte of each lane, so it serves int8 and uint8 alike.
INLINE void vec_store_bytes(uint8_t *to, VecInt v) {
    UNROLL for (int i = 0; i < LANES; i++) to[i] = (uint8_t)v[i];
}

// The same for several vectors, whose values fit int8 or else uint8.
INLINE void vec_narrow_bytes(uint8_t *to, const VecInt v[INTERLEAVE], bool is_signed) {
    (void)is_signed;
    vec_store_bytes(to, v[0]);
}

// For values that fit.
INLINE void vec_store_i16(int16_t *to, VecInt v) {
    UNROLL for (int i = 0; i < LANES; i++) to[i] = (int16_t)v[i];
}

// 2 * LANES int16 values; a lane is a pair of them.
typedef int16_t VecShort __attribute__((vector_size(16)));

INLINE VecShort vec_widen_i8(const int8_t *from) {
    int8_t narrow __attribute__((vector_size(8)));
    memcpy(&narrow, from, sizeof narrow);
    return __builtin_convertvector(narrow, VecShort);
}

INLINE VecShort vec_widen_u8(const uint8_t *from) {
    return vec_widen_i8((const int8_t *)from) & 0xff;
}

// sum + a.first * b.first + a.second * b.second in each lane, wrapping. All lanes of `a` are the same.
// A set that multiplies BY_LANE has its own version: see neon.h.
INLINE VecInt vec_dot_pairs(VecShort a, VecShort b, VecInt sum) {
    const VecInt first = ((VecInt)((VecBits)a << 16) >> 16) * ((VecInt)((VecBits)b << 16) >> 16);
    const VecInt second = ((VecInt)a >> 16) * ((VecInt)b >> 16);
    return (VecInt)((VecBits)sum + (VecBits)first + (VecBits)second);
}

INLINE Vec vec_sqrt(Vec x) {
    UNROLL for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
}

// 1 / sqrt(x), to 11 bits or more.
INLINE Vec vec_rough_rsqrt(Vec x) {
    return 1 / vec_sqrt(x);
}

// Across the lanes.
INLINE float vec_total(Vec v) {
    return (v[0] + v[2]) + (v[1] + v[3]);
}

INLINE bool vec_any_negative(VecInt v) {
    return (v[0] | v[1] | v[2] | v[3]) < 0;
}

INLINE float vec_highest(Vec v) {
    v = vec_max(v, (Vec){v[2], v[3], v[0], v[1]});
    return v[0] > v[1] ? v[0] : v[1];
}

INLINE void vec_transpose(VecInt rows[LANES]) {
    const VecInt a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    UNROLL for (int i = 0; i < LANES; i++) rows[i] = (VecInt){a[i], b[i], c[i], d[i]};
}

typedef uint8_t VecByte __attribute__((vector_size(16)));

// Bits [first, first + bits) of each byte, as a signed number.
INLINE VecInt vec_signed_field(VecInt v, int first, int bits) {
    const uint8_t sign = (uint8_t)(1 << (bits - 1));
    return (VecInt)((((VecByte)(v >> first) & (uint8_t)(2 * sign - 1)) ^ sign) - sign);
}

// Adds the four products of bytes in each lane to its two int16, two to each. Those must not overflow. All
// lanes of `a` are the same.
INLINE VecShort vec_dot_small(VecInt a, VecInt b, VecShort sum) {
    const VecShort x = (VecShort)a, first = (VecShort)((VecBits)b << 8) >> 8, second = (VecShort)b >> 8;
    return sum + (x & 0xff) * first + (x >> 8 & 0xff) * second;
}

// The sum of each lane's two int16.
INLINE VecInt vec_add_pairs(VecShort v) {
    return ((VecInt)((VecBits)v << 16) >> 16) + ((VecInt)v >> 16);
}

// Lanes that add up to the sum of the bytes.
INLINE VecInt vec_sum_bytes(VecByte v) {
    const VecInt pairs = ((VecInt)v & 0xff00ff) + ((VecInt)v >> 8 & 0xff00ff);
    return (pairs & 0xffff) + (pairs >> 16);
}

// a * m + b * n for each byte. Where a byte's sum lies is the set's choice, and vec_pack_bytes puts it back.
INLINE void vec_weigh_bytes(VecByte a, VecByte b, int16_t m, int16_t n, VecInt sums[4]) {
    UNROLL for (int i = 0; i < 4; i++) sums[i] =
        ((VecInt)a >> 8 * i & 0xff) * m + ((VecInt)b >> 8 * i & 0xff) * n;
}

// (a - m) * (b - n) for each byte, in the same order.
INLINE void vec_multiply_bytes(VecByte a, VecByte b, int16_t m, int16_t n, VecInt products[4]) {
    UNROLL for (int i = 0; i < 4; i++) products[i] =
        (((VecInt)a >> 8 * i & 0xff) - m) * (((VecInt)b >> 8 * i & 0xff) - n);
}

// round(v) + offset, saturated to uint8, for v < 2^31.
INLINE VecByte vec_pack_bytes(const Vec v[4], int16_t offset) {
    const Vec low = vec_splat(-(float)offset), high = low + UINT8_MAX;
    VecInt bytes = {0};
    UNROLL for (int i = 0; i < 4; i++) {
        const VecInt whole = vec_round_to_int(vec_min(vec_max(v[i], low), high)) + offset;
        bytes |= (VecInt)((VecBits)whole << 8 * i);
    }
    return (VecByte)bytes;
}

// Rearranges what vec_pack_bytes gives, so that the four vectors follow each other.
INLINE VecByte vec_order_packed(VecByte v) {
    return (VecByte){v[0], v[4], v[8],  v[12], v[1], v[5], v[9],  v[13],
                     v[2], v[6], v[10], v[14], v[3], v[7], v[11], v[15]};
}

// Piece `index` of those `size` bytes long, which is a whole number of quarters of a vector.
INLINE void vec_store_piece(char *to, VecByte v, int64_t index, int size) {
    memcpy(to, (const char *)&v + index * size, size);
}

// The larger or smaller of each pair of integers of 1, 2 or 4 bytes. Only bytes may be unsigned.
INLINE VecInt vec_extreme(VecInt a, VecInt b, bool largest, int size, bool is_signed) {
    const uint8_t flip = is_signed ? 0x80 : 0;
    const VecInt above = size == 4   ? a > b
                         : size == 2 ? (VecInt)((VecShort)a > (VecShort)b)
                                     : (VecInt)(((VecByte)a ^ flip) > ((VecByte)b ^ flip));
    return (VecInt)vec_select(largest ? above : ~above, (Vec)a, (Vec)b);
}

// to[i] = table[from[i]] for a vector's worth of bytes.
INLINE void vec_look_up(const uint8_t table[256], const uint8_t *from, uint8_t *to) {
    UNROLL for (int i = 0; i < 4 * LANES; i++) to[i] = table[from[i]];
}
