// Micro-kernels: the innermost loops of every product, and the table that they are rows of.
//
// A product C = A B has M rows, N columns and depth K. A is the activations and B the weights. B is cut into
// panels of NR columns, and each panel is packed once, in the order in which a micro-kernel reads it. A
// micro-kernel multiplies some rows of A by one panel. It goes down the rows MR at a time, and keeps those MR
// x NR sums, its register tile, in registers for the whole depth. One instruction takes KR values of k.
//
//              K                  NR  NR                NR  NR
//        +-----------+          +---+---+-+           +---+---+-+
//     MR |###########|          |###|   | |        MR |###|   | |
//        +-----------+    x   K |###|   | |    =      +---+---+-+
//     MR |           |          |###|   | |           |   |   | |
//        +-----------+          +---+---+-+           +---+---+-+
//              A                     B                     C
//
// Read `Gemm` for the contract, micro/gemm_plain.c for the plainest code that keeps it, and micro/table.c for
// the rows.
#pragma once

#include "backends/cpu/kernels/small_sums.h"
#include "base/invariant.h"

enum {
    MAX_NR = 64,                  // arrays with a value for each column have this many to spare
    GEMM_SCRATCH_BYTES = 16 << 10 // see Gemm
};

// How the values of A, or of C, lie in memory.
typedef enum {
    FORMAT_SUMS,         // int32, not requantised
    FORMAT_BYTES,        // 8-bit levels, with their zero point
    FORMAT_SHORTS,       // levels less their zero point, as int16
    FORMAT_WHOLE_FLOATS, // the same as floats
    FORMAT_REAL,         // real values, as floats
    FORMAT_HALVES,       // real values, rounded to fp16
    FORMAT_OWN,          // for A alone: whatever the micro-kernel's `stage` makes of real values
} Format;

// What happens to a tile's sums between the registers and C.
typedef struct {
    // Real values go through these, in this order:
    const float *addend; // NULL, or a row of values for each row of results
    int64_t addend_pitch;
    const float *slope; // NULL, or PReLU's slope for each column
    float low, high;    // if it `clamps`
    bool clamps, hard_swish;

    // A micro-kernel that takes halves also gives them if that is the `format`, and then has no addend.
    // Integer sums become `format`. Levels are round_to(rounding, sum * multiplier): see graph/quantise.h.
    // A GEMM gives any format but shorts. A depthwise one gives bytes or, unless it takes bytes, shorts.
    Format format;
    const float *multipliers; // for each column
    Rounding rounding;
    // Only for bytes, with CAN_USE_SMALL_SUMS: all the sums are small, and the bias and the multipliers are
    // as small_sums.h wants them.
    bool small_sums;
    SmallRounding small_rounding;

    // Or they become real values, and go through the above:
    //     (sum - column_sum * row_zero_point) * multiplier * row_scale + real_bias
    // Only bytes need that zero-point correction. Without it, `column_sums` is NULL.
    const float *row_scales, *real_bias;
    const int32_t *column_sums, *row_zero_points;
} Epilogue;

// Memory that is needed next, and that a micro-kernel may bring into the cache while it works.
typedef struct {
    const char *start; // or NULL
    int64_t bytes;
} Prefetch;

// One call of a micro-kernel. For each r < rows and j < columns it computes
//
//     C[r][j] = epilogue(bias[j] + row_bias[r] + the sum of A[r][s][i] B[s][i][j])
//
// over s < segments and i < length.
//
// A is found by indirection: A[r][s] starts at a + a_rows[r] + a_segments[s], and C[r] at c + c_rows[r], in
// bytes. A matrix has one segment. A convolution has a row for each output pixel and a segment for each row
// of its window, and so needs no im2col.
//
// In a depthwise micro-kernel a segment is one tap, and each column has its own input: A[r][s][j] B[s][j].
//
// Where B is quantised by blocks, its panel holds their scales. Each block's integer sum is then scaled and
// added to a float, the `column_sums` are floats too, there is no `bias`, and the results are real values.
//
// The caller promises:
//  - rows, segments and length are at least 1, and columns is from 1 to NR.
//  - `weights` and `length` come from the micro-kernel's packer. Where that has filled up a segment with
//    zeros, A may be read as far.
//  - Arrays with a value for each column, and a depthwise A, may be read to the end of the last vector. Rows
//    that are staged ascend, and what lies between them may be read.
//  - Nothing but `scratch` is aligned to more than its elements.
//
// The micro-kernel promises:
//  - It never allocates, starts a thread or fails, and its frame is at most 4096 bytes.
//  - Bytes and real values stop exactly at the last column. The other formats may fill the last vector.
//  - Integer sums wrap round in 32 bits and never saturate, so all micro-kernels give the same bits.
typedef struct {
    int rows, columns, segments, length;
    int block; // 0, or the values of k in each block of B
    // 0, or a hint to a depthwise micro-kernel: the rows are whole lines of so many pixels, in order, and the
    // taps those of a 3 x 3 or 5 x 5 window with no stride or dilation. If the panel is whole, so is a pixel.
    int line;
    const char *a;
    const int32_t *a_rows, *a_segments;
    const void *weights;
    const void *bias;        // float or int32, as the sums are
    const int32_t *row_bias; // NULL unless A is bytes: see product/zero_points.h
    char *c;
    const int32_t *c_rows;
    // NULL, or where in its row of C each segment's own sums go, as whole vectors, with a bias of zero and no
    // epilogue. Only for floats, with CAN_WINOGRAD.
    const int32_t *c_segments;
    Epilogue epilogue;
    Prefetch prefetch;
    int prefetch_c_bytes; // of each row of C, if those are unlikely to be in the cache; else 0
    void *scratch; // GEMM_SCRATCH_BYTES, aligned to 64; may be NULL for FORMAT_SUMS, if B has 8 bits or more
} Gemm;

typedef void GemmFunction(const Gemm *gemm);

typedef struct {
    int64_t offset;   // in bytes
    int64_t number;   // in the window
    int64_t prefetch; // 0, or how much further on the next line has pixels that are worth prefetching
} SlideTap;

// A line of pixels of a float depthwise convolution that reads its tensor in place, in any number of panels
// and with some of the window's taps. Strides are in bytes.
typedef struct {
    int64_t pixels;
    int columns, window, tap_count;
    const SlideTap *taps;
    const char *a;
    char *c;
    int64_t a_stride, c_stride;
    const float *weights, *bias;
    Epilogue epilogue;
} Slide;

// Rows of a tensor, to be copied into a micro-kernel's format for A. There is room for whole vectors after
// each row. Pitches are in bytes.
typedef struct {
    int64_t rows, columns;
    const void *from;
    int64_t from_pitch;
    void *to;
    int64_t to_pitch;
    const int32_t *to_rows; // if not NULL, where each row goes, instead of to_pitch
    Type type;
    int32_t zero_point; // to be taken off
} Staging;

static inline char *staged_row(const Staging *staging, int64_t row) {
    return (char *)staging->to + (staging->to_rows ? staging->to_rows[row] : row * staging->to_pitch);
}

typedef void StageFunction(const Staging *staging);

// ---- The table

typedef enum { PRODUCT_GEMM, PRODUCT_DEPTHWISE } ProductKind;

// What the numbers of an operand are, however they are held. A row takes a set of these.
typedef enum {
    VALUES_REAL = 1 << 0,
    VALUES_8_BIT = 1 << 1,        // A: any 8-bit levels. B: levels that fit int8 less their zero point
    VALUES_OFFSET_8_BIT = 1 << 2, // B: levels that fit int8 less one more constant: see filter_offset
    VALUES_16_BIT = 1 << 3,       // any levels that fit int16 less their zero point
    VALUES_4_BIT = 1 << 4,        // B: int4 around 0, which may be quantised by blocks
    VALUES_2_BIT = 1 << 5,        // B: the same for int2
    VALUES_HALF = 1 << 6,         // real values that may be rounded to fp16, and summed in it
} Values;

// What some callers need of a row, beyond the contract.
typedef enum {
    CAN_READ_IN_PLACE = 1 << 0, // real values serve as A, with no staging
    CAN_STOP_EARLY = 1 << 1,    // a `length` below the packed one uses the first rows of B
    CAN_WINOGRAD = 1 << 2,      // a panel is plain floats or int16, which the caller may transform one by one
    CAN_SLIDE = 1 << 3,         // it has a `slide`
    CAN_USE_SMALL_SUMS = 1 << 4, // see Epilogue
} Ability;

// The errors that the options allow.
#define FAST_MATH_ERROR 4e-5F
#define BF16_ERROR 1e-2F

enum { MANY_ROWS = 32 }; // no choice depends on how many more there are

// A product that wants a micro-kernel.
typedef struct {
    ProductKind kind;
    Values a, b;
    int rows; // from 1 to MANY_ROWS, that a call can count on
    int columns, segments, length;
    int channels;          // the part of a segment that is staged as one row: a pixel
    bool is_grouped;       // such a row holds the channels of other products too
    unsigned needs;        // abilities
    int nr;                // 0, or the width that its panels must have
    int least_panels;      // that threads need, to share it evenly
    float allowed_error;   // see Microkernel.error
    float byte_cycles;     // the time to fetch a byte of weights, if that shows; else 0
    const Tensor *weights; // NULL, or B's constant, for a row that `needs_narrow_range`
} Problem;

typedef struct Microkernel Microkernel;
struct Microkernel {
    // A row replaces an earlier one of its name. The name and the sizes below identify its packed layout.
    const char *name;
    ProductKind kind;
    unsigned a, b; // the Values that it takes
    unsigned abilities;
    float error;             // of one product, relative to it, if it rounds more than float32 does
    bool needs_narrow_range; // of B: no byte may be -128
    bool is_for_in_order;    // its loads are scheduled for a core that runs instructions in order

    // How it wants A.
    Format a_format;
    int a_size;         // of an element, in bytes
    bool a_is_unsigned; // for FORMAT_BYTES
    StageFunction *stage;
    // Only with FORMAT_OWN, whose `stage` works in place too, and fills each row up to a multiple of KR with
    // zeros. This does the same for B: it takes a row of floats for each k, and a panel has `to_pitch` for
    // each. FORMAT_HALVES has both as well.
    StageFunction *stage_panel;

    int mr, nr, kr;
    int lanes;  // a last panel is narrower than NR, but a multiple of this many columns
    int k_step; // if not 0, a segment is filled up to a few equal steps of at most this
    const struct Packer *packer;

    GemmFunction *run;
    // NULL, or one row at `a` times any number of whole panels. It has one segment and no indirection,
    // corrects for the zero point at `row_zero_points` itself, and gives bytes or real values.
    GemmFunction *gemv;
    void (*slide)(const Slide *slide);

    float cycles; // that a usual core spends on one k of `lanes` columns of one row
    // NULL, or how many of those a row of the problem takes, where that is not vectors times depth. INFINITY
    // turns the problem down.
    double (*cost)(const Microkernel *kernel, const Problem *problem);
    // NULL, or whether this processor has what the row needs beyond its instruction set.
    bool (*available)(void);
};

enum { MAX_MICROKERNELS = 24 };

typedef struct {
    int count;
    Microkernel rows[MAX_MICROKERNELS];
} MicrokernelTable;

// Adds the rows that are available, each in place of any that has its name.
void microkernels_add(MicrokernelTable *table, const Microkernel *rows, int count);
// The cheapest row that can compute the problem, and the first of equals. Every set has one for all that the
// steps ask.
const Microkernel *microkernel_choose(const MicrokernelTable *table, const Problem *problem);
// An estimate of the multiplying in one row of the problem.
double microkernel_cycles(const Microkernel *kernel, const Problem *problem);
// The depth that a row with FORMAT_OWN multiplies. INFINITY if filling up a pixel would shift its groups.
double staged_depth(const Microkernel *kernel, const Problem *problem);
