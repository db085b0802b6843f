// Telling elements apart by value. WHERE and UNIQUE do so twice: in their shape rules, to count, and in their
// kernels.
#pragma once

#include "graph/constant.h"

#include <string.h>

// Of an integer, bool or float32 tensor: a number that is the same for equal elements, and 0 for zero.
static inline uint64_t element_key(const Tensor *tensor, int64_t index) {
    const void *values = tensor->constant ? tensor->constant->stored : tensor->data;
    if (tensor->type == TYPE_F32) {
        float value;
        uint32_t bits;
        if (tensor->constant && !constant_is_plain(tensor))
            constant_read_floats(tensor, index, 1, &value);
        else
            value = ((const float *)values)[index];
        memcpy(&bits, &value, sizeof bits);
        return bits << 1 ? bits : 0;
    }
    if (tensor->type == TYPE_I64) return ((const uint64_t *)values)[index];
    if (tensor->type == TYPE_I32 || tensor->type == TYPE_U32) return ((const uint32_t *)values)[index];
    return tensor->type == TYPE_I16 ? ((const uint16_t *)values)[index] : ((const uint8_t *)values)[index];
}

// A hash table of the elements met so far. Its slots, which start zeroed, hold their positions plus 1.
typedef struct {
    const Tensor *tensor;
    int bits; // there are 2^bits slots
    uint32_t *slots;
} Distinct;

// At least twice the elements, so that probes are short.
static inline int distinct_slot_bits(const Tensor *tensor) {
    return 65 - __builtin_clzll((uint64_t)tensor_count(tensor) | 1);
}

// The position of the first element that equals the one at `index`. To be asked for each index in turn.
static inline int64_t first_occurrence(const Distinct *seen, int64_t index) {
    const uint64_t key = element_key(seen->tensor, index), mask = (UINT64_C(1) << seen->bits) - 1;
    uint64_t slot = key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - seen->bits);
    while (seen->slots[slot] && element_key(seen->tensor, seen->slots[slot] - 1) != key)
        slot = (slot + 1) & mask;
    if (!seen->slots[slot]) seen->slots[slot] = (uint32_t)index + 1;
    return seen->slots[slot] - 1;
}
