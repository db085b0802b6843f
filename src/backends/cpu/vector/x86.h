// The functions that AVX2 and AVX-512 spell alike. Their headers define MM, which names an intrinsic, and
// Whole, the type that it takes. portable.h says what each function means.
#pragma once

INLINE VecInt vec_sum_bytes(VecByte v) {
    return (VecInt)MM(sad_epu8)((Whole)v, (Whole){0});
}

// A shuffle looks up the sign's extension.
INLINE VecInt vec_signed_field(VecInt v, int first, int bits) {
    const uint8_t sign = (uint8_t)(1 << (bits - 1));
    VecByte table;
    UNROLL for (int i = 0; i < 4 * LANES; i++) table[i] = (uint8_t)((i % 16 ^ sign) - sign);
    return (VecInt)MM(shuffle_epi8)((Whole)table, (Whole)((VecByte)(v >> first) & (uint8_t)(2 * sign - 1)));
}

INLINE VecShort vec_dot_small(VecInt a, VecInt b, VecShort sum) {
    return sum + (VecShort)MM(maddubs_epi16)((Whole)a, (Whole)b);
}

INLINE VecInt vec_add_pairs(VecShort v) {
    return (VecInt)MM(madd_epi16)((Whole)v, MM(set1_epi16)(1));
}

// Unpacking and packing both work within 16 bytes, so the one undoes the other's order.
INLINE VecShort widen_half(VecByte v, bool high) {
    const Whole zero = {0};
    return (VecShort)(high ? MM(unpackhi_epi8)((Whole)v, zero) : MM(unpacklo_epi8)((Whole)v, zero));
}

INLINE void vec_weigh_bytes(VecByte a, VecByte b, int16_t m, int16_t n, VecInt sums[4]) {
    const Whole weights = MM(unpacklo_epi16)(MM(set1_epi16)(m), MM(set1_epi16)(n));
    const Whole pairs[] = {MM(unpacklo_epi8)((Whole)a, (Whole)b), MM(unpackhi_epi8)((Whole)a, (Whole)b)};
    UNROLL for (int i = 0; i < 4; i++) sums[i] =
        (VecInt)MM(madd_epi16)((Whole)widen_half((VecByte)pairs[i / 2], i % 2), weights);
}

INLINE void vec_multiply_bytes(VecByte a, VecByte b, int16_t m, int16_t n, VecInt products[4]) {
    UNROLL for (int i = 0; i < 4; i += 2) {
        const VecShort x = widen_half(a, i) - m, y = widen_half(b, i) - n;
        const Whole low = MM(mullo_epi16)((Whole)x, (Whole)y), high = MM(mulhi_epi16)((Whole)x, (Whole)y);
        products[i] = (VecInt)MM(unpacklo_epi16)(low, high);
        products[i + 1] = (VecInt)MM(unpackhi_epi16)(low, high);
    }
}

INLINE VecByte vec_pack_bytes(const Vec v[4], int16_t offset) {
    Whole shorts[2];
    UNROLL for (int i = 0; i < 4; i += 2) shorts[i / 2] = MM(adds_epi16)(
        MM(packs_epi32)(MM(cvtps_epi32)(v[i]), MM(cvtps_epi32)(v[i + 1])), MM(set1_epi16)(offset));
    return (VecByte)MM(packus_epi16)(shorts[0], shorts[1]);
}

// Interleaves the bytes, or the pairs of bytes, in one half of every 16 bytes.
INLINE VecInt vec_zip(VecInt a, VecInt b, int size, bool high) {
    const Whole x = (Whole)a, y = (Whole)b;
    if (size == 1) return (VecInt)(high ? MM(unpackhi_epi8)(x, y) : MM(unpacklo_epi8)(x, y));
    return (VecInt)(high ? MM(unpackhi_epi16)(x, y) : MM(unpacklo_epi16)(x, y));
}

INLINE VecInt vec_extreme(VecInt a, VecInt b, bool largest, int size, bool is_signed) {
    const Whole x = (Whole)a, y = (Whole)b;
    if (size == 4) return (VecInt)(largest ? MM(max_epi32)(x, y) : MM(min_epi32)(x, y));
    if (size == 2) return (VecInt)(largest ? MM(max_epi16)(x, y) : MM(min_epi16)(x, y));
    if (is_signed) return (VecInt)(largest ? MM(max_epi8)(x, y) : MM(min_epi8)(x, y));
    return (VecInt)(largest ? MM(max_epu8)(x, y) : MM(min_epu8)(x, y));
}
