// Packers: each lays out a panel of weights as some micro-kernels read it. Their files draw the layouts.
#pragma once

#include "backends/cpu/packing/filter.h"
#include "base/digest.h"

// One panel to be packed.
typedef struct {
    const ProductKernels *kernels;
    const Microkernel *kernel;
    const Filter *filter;
    int first_column, columns;
} PanelSource;

typedef struct Packer {
    int weight_bits;
    // The panel ends with the sum of each column, for the zero-point correction: see Gemm.
    bool has_column_sums;
    // The Gemm's `length`.
    int (*length)(const Microkernel *kernel, const Filter *filter);
    // Of a panel, without the sums.
    int64_t (*bytes)(const Microkernel *kernel, const Filter *filter, int columns);
    // Writes all those bytes, and the sums. Weights that are not constant are read from the tensor's `data`.
    void (*pack)(const PanelSource *source, char *to);
    // NULL, or what `pack` does last to each segment of bytes, which has `width` columns in groups of KR.
    void (*reorder)(char *segment, int length, int64_t width);
} Packer;

extern const Packer PACK_F32, PACK_WHOLE_F32, PACK_F32_COLUMNS, PACK_I16, PACK_I8, PACK_I8_WITH_SUMS,
    PACK_I8_ROTATED, PACK_I8_TAPS, PACK_I4, PACK_I2, PACK_BF16, PACK_SPLIT_BF16;

enum { LOW_BIT_STEP = 32 }; // values of k, to which PACK_I4 and PACK_I2 fill up each block

// `length` and `bytes` for the usual layout, in which segments are filled up to whole groups of KR or to
// steps, and columns to whole vectors.
int padded_length(const Microkernel *kernel, const Filter *filter);
int64_t padded_bytes(const Microkernel *kernel, const Filter *filter, int columns);

// Of a panel, with its sums.
int64_t panel_bytes(const Microkernel *kernel, const Filter *filter, int columns);
void pack_panel(const PanelSource *source, char *to);

// The sums of the panel that starts at `weights` and has `bytes` in all; NULL if it has none.
static inline const int32_t *column_sums(const Microkernel *kernel, const char *weights, int64_t bytes,
                                         int columns) {
    if (!kernel->packer->has_column_sums) return NULL;
    return (const int32_t *)(weights + bytes) - round_up(columns, kernel->lanes);
}

// A layout number for planner_pack, made of the micro-kernel's name and of sizes. Users' files hold weights
// by it, so a micro-kernel whose packer starts to write other bytes needs another name.
uint64_t packed_layout(const Microkernel *kernel, const Filter *filter);
