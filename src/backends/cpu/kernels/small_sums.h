// Requantising with no conversion between integers and floats, which on Arm's larger cores takes four times
// as long as an addition. The results are the same bits.
//
// The floats around MAGIC, 1.5 x 2^23, are the whole numbers, and their bits count along with them. So a
// small sum that has started from MAGIC's bits is a float already, and one subtraction leaves its value.
// Adding MAGIC to the scaled value then rounds it, and leaves the level in the low 16 bits.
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
    float rounder;   // MAGIC, moved so that the lower bound becomes -128, where int8 saturates
    bool fills_int8; // that is the result. Otherwise it is limited to `most`, and `offset` is added
    uint8_t most, offset;
} SmallRounding;

// The lower bound joins the number that rounds, and an odd one would send ties the other way.
static inline bool suits_small_sums(const Rounding *rounding) {
    return (int32_t)rounding->low % 2 == 0;
}

static inline SmallRounding small_rounding(const Rounding *rounding) {
    const int32_t most = (int32_t)(rounding->high - rounding->low) + INT8_MIN,
                  offset = (int32_t)rounding->low + rounding->zero_point - INT8_MIN;
    return (SmallRounding){MAGIC + INT8_MIN - rounding->low, most == INT8_MAX && offset == 0, (uint8_t)most,
                           (uint8_t)offset};
}
