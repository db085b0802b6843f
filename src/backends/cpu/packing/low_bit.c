// Panels of int4 or int2 weights, which keep their size.
//
// They are the panels of integers.c, except that a byte holds the same place of two groups of KR, or of four.
// So one load and a mask give a vector for the multiply. For a column of int4, with KR = 4:
//
//                    byte 0   byte 1   byte 2   byte 3
//     low nibbles    k = 0    k = 1    k = 2    k = 3
//     high nibbles   k = 4    k = 5    k = 6    k = 7
//
// Each block is filled up to whole steps, and starts with its float16 scales, so a panel is read in one
// stream. Weights without blocks are one long block with no scales. Every panel is NR wide.
//
//     | NR scales | step | step | NR scales | step | step | ... | NR column sums |
#include "backends/cpu/packing/packer.h"

#include <string.h>

static int block_length(const Filter *filter) {
    return filter->tensor->quant.block ? filter->tensor->quant.block : filter->length;
}

static int low_bit_length(const Microkernel *kernel, const Filter *filter) {
    (void)kernel;
    const int block = block_length(filter);
    return (int)(filter->length / block * round_up(block, LOW_BIT_STEP));
}

static int64_t low_bit_bytes(const Microkernel *kernel, const Filter *filter, int columns) {
    (void)columns;
    const int block = filter->tensor->quant.block;
    const int64_t scales = block ? filter->length / block : 0;
    return kernel->nr * ((int64_t)low_bit_length(kernel, filter) * kernel->packer->weight_bits / 8 +
                         scales * (int64_t)sizeof(uint16_t));
}

// `count` values of a column from `k` on, and zeros for the rest of a step, as a model stores them.
static inline void read_step(const Filter *filter, int column, int64_t k, int count, int bits,
                             uint64_t words[2]) {
    const Constant *constant = filter->tensor->constant;
    const int64_t at = filter->segments_at[0] + k * filter->k_stride,
                  first_bit = (filter_column(filter, column) + at) * bits;
    if (constant && type_bits(constant->stored_type) == bits && filter->k_stride == 1 &&
        count == LOW_BIT_STEP && first_bit % 8 == 0) {
        memcpy(words, (const char *)constant->stored + first_bit / 8, (size_t)(LOW_BIT_STEP * bits / 8));
        return;
    }
    int16_t values[FILTER_RUN];
    filter_read_integers(filter, column, at, count, values);
    words[0] = words[1] = 0;
    for (int i = 0; i < count; i++)
        words[i * bits / 64] |= (uint64_t)(values[i] & ((1 << bits) - 1)) << i * bits % 64;
}

static inline uint64_t swap_bits(uint64_t x, uint64_t mask, int distance) {
    const uint64_t different = (x ^ x >> distance) & mask;
    return x ^ different ^ different << distance;
}

// Within every `kr` bytes, interleaves the values of the first half with those of the second.
static inline uint64_t riffle(uint64_t x, int kr, int bits) {
    if (kr == 8) x = swap_bits(x, 0x00000000ffff0000, 16);
    x = swap_bits(swap_bits(x, 0x0000ff000000ff00, 8), 0x00f000f000f000f0, 4);
    return bits == 2 ? swap_bits(x, 0x0c0c0c0c0c0c0c0c, 2) : x;
}

// With its sign flipped a value is unsigned, and too large by half its range. Neighbours are added until
// there is one for each byte, and the multiplication adds up those.
static inline int32_t sum_of_values(uint64_t x, int bits) {
    x ^= bits == 4 ? 0x8888888888888888 : 0xaaaaaaaaaaaaaaaa;
    if (bits == 2) x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
    x = (x & 0x0f0f0f0f0f0f0f0f) + (x >> 4 & 0x0f0f0f0f0f0f0f0f);
    return (int32_t)(x * 0x0101010101010101 >> 56) - (64 / bits << (bits - 1));
}

// Writes one column's part of the block that starts at `first`, and gives its sum.
static inline int32_t pack_block(const PanelSource *source, int column, int first, int bits, char *to) {
    const int block = block_length(source->filter), kr = source->kernel->kr;
    const int64_t nr = source->kernel->nr;
    int32_t sum = 0;
    to += (int64_t)column * kr;
    for (int k = 0; k < block; k += LOW_BIT_STEP) {
        uint64_t words[2];
        read_step(source->filter, source->first_column + column, first + k, MIN(LOW_BIT_STEP, block - k),
                  bits, words);
        for (int i = 0; i < LOW_BIT_STEP * bits / 64; i++, to += nr * sizeof *words) {
            sum += sum_of_values(words[i], bits);
            const uint64_t word =
                bits == 4 ? riffle(words[i], kr, 4) : riffle(riffle(words[i], kr, 2), kr, 2);
            memcpy(to, &word, 4);
            memcpy(to + (kr == 8 ? 4 : 4 * nr), (const char *)&word + 4, 4);
        }
    }
    return sum;
}

static void pack_low_bit(const PanelSource *source, char *to) {
    const Filter *filter = source->filter;
    const Microkernel *kernel = source->kernel;
    const Quantisation *quant = &filter->tensor->quant;
    INVARIANT(filter->segments == 1 && (kernel->kr == 4 || kernel->kr == 8));
    const int block = block_length(filter), blocks = filter->length / block;
    const int64_t bytes = low_bit_bytes(kernel, filter, kernel->nr),
                  scale_bytes = quant->block ? kernel->nr * (int64_t)sizeof(uint16_t) : 0;
    if (source->columns < kernel->nr) memset(to, 0, (size_t)panel_bytes(kernel, filter, kernel->nr));
    for (int c = 0; c < source->columns; c++) {
        const int64_t first_block = filter_column(filter, source->first_column + c) / block;
        double sum = 0;
        for (int i = 0; i < blocks; i++) {
            char *start = to + i * (bytes / blocks);
            const int32_t part = kernel->packer->weight_bits == 4
                                     ? pack_block(source, c, i * block, 4, start + scale_bytes)
                                     : pack_block(source, c, i * block, 2, start + scale_bytes);
            if (quant->block) ((uint16_t *)start)[c] = quant->block_scales[first_block + i];
            sum += (double)part * (quant->block ? half_to_float(((uint16_t *)start)[c]) : 1);
        }
        if (quant->block)
            ((float *)(to + bytes))[c] = (float)sum;
        else
            ((int32_t *)(to + bytes))[c] = (int32_t)(int64_t)sum;
    }
}

const Packer PACK_I4 = {.weight_bits = 4,
                        .has_column_sums = true,
                        .length = low_bit_length,
                        .bytes = low_bit_bytes,
                        .pack = pack_low_bit};
const Packer PACK_I2 = {.weight_bits = 2,
                        .has_column_sums = true,
                        .length = low_bit_length,
                        .bytes = low_bit_bytes,
                        .pack = pack_low_bit};
