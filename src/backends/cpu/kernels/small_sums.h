// Requantising with no conversion between integers and floats, which on Arm's larger cores takes four times
// as long as an addition. The results are the same bits.
//
// The floats around MAGIC, 1.5 x 2^23, are the whole numbers, and their bits count along with them. So a
// small sum that has started from MAGIC's bits is a float already, and one subtraction leaves its value.
// Adding MAGIC to the scaled value then rounds it, and leaves the level in the low 16 bits.
//
// The lower bound joins the number that rounds, but an odd number would send ties the other way. So for an
// odd bound the multipliers are negated, and the level is complemented at the end: ~v = -v - 1 gives the odd
// one.
#pragma once

#include "graph/quantise.h"

#define MAGIC 0x1.8p23F

enum {
    MAGIC_BITS = 0x4b400000,
    SMALL_SUM = 1 << 22, // a small sum is less than this in magnitude
    SMALL_LEVEL = 32000, // and so is its product with the multiplier
};

// A Rounding, restated for such sums.
typedef struct {
    float rounder;   // MAGIC, moved so that the lower bound becomes an end of int8, where that saturates
    bool fills_int8; // that is the result. Otherwise it is XORed with `flip`, limited to `most`, and gains
                     // `offset`
    uint8_t flip, most, offset;
} SmallRounding;

static inline bool negates_multipliers(const Rounding *rounding) {
    return (int32_t)rounding->low & 1;
}

static inline SmallRounding small_rounding(const Rounding *rounding) {
    const bool negates = negates_multipliers(rounding);
    const int32_t most = (int32_t)(rounding->high - rounding->low) + INT8_MIN,
                  offset = (int32_t)rounding->low + rounding->zero_point - INT8_MIN;
    return (SmallRounding){.rounder =
                               negates ? MAGIC + INT8_MAX + rounding->low : MAGIC + INT8_MIN - rounding->low,
                           .fills_int8 = !negates && most == INT8_MAX && offset == 0,
                           .flip = negates ? 0xff : 0,
                           .most = (uint8_t)most,
                           .offset = (uint8_t)offset};
}
