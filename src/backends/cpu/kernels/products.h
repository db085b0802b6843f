// The kernels that multiply by weights. A kernel never allocates, starts a thread or fails.
//
// Weights are packed in panels of `panel` output columns; the last is narrower, a whole number of vectors
// wide and filled up with zeros. Per-column arrays (bias, slope, multipliers) are padded likewise.
#pragma once

#include "graph/quantise.h"

enum { MAX_PANEL = 64, MAX_BYTE_TAPS = 64 };

// The forms in which quantised values are held.
typedef enum {
    FORM_SUMS,   // int32, not requantised
    FORM_BYTES,  // plus the zero point: the tensor, or gemm_i8's operand
    FORM_SHORTS, // int16, less the zero point: gemm_i16's operand
    FORM_FLOATS, // float, less the zero point: the depthwise kernel's operand
    FORM_REAL,   // float, dequantised and then finished as floats are
} Form;

// What happens to results while they are still in registers.
typedef struct {
    // Floats, in this order:
    const float *addend; // NULL, or a row of values for each row of results
    int64_t addend_pitch;
    const float *slope; // NULL, or PReLU's slope for each column
    float low, high;
    bool clamps, hard_swish;

    // Integers. Bytes and real values stop exactly at the last column; the other forms write whole vectors.
    Form form;
    const float *multipliers;
    Rounding rounding;

    // For FORM_REAL: (sum - column_sum * row_centre) * multiplier * row_scale + real_bias. The column sums
    // may be NULL.
    const float *row_scales, *real_bias;
    const int32_t *column_sums, *row_centres;
} Finish;

// Memory that is needed next, and that a kernel fetches into the cache while it works.
typedef struct {
    const char *start; // or NULL
    int64_t bytes;
} Ahead;

// Some rows times one panel. Row r of the left operand is `segments` runs of `length` elements, run s
// starting at a + a_rows[r] + a_segments[s]; its results go to c + c_rows[r]. All offsets are in bytes. A
// matrix has one segment; a convolution has one for each row of its window, and so needs no im2col.
typedef struct {
    int rows, columns, segments, length;
    const char *a;
    const int32_t *a_rows, *a_segments;
    const void *weights;
    const void *bias;        // float or int32, as the sums are
    const int32_t *row_bias; // NULL, or what else the sums of each row start from; for bytes alone
    char *c;
    const int32_t *c_rows;
    // NULL, or where in its row of c each segment's own sums go, as whole vectors and with no finish. For
    // the float gemm alone, with a bias of zero.
    const int32_t *c_segments;
    Ahead ahead;
    int cold_bytes; // of each row of c, if those are unlikely to be in the cache; else 0
    Finish finish;
} Gemm;

typedef void (*GemmKernel)(const Gemm *gemm);

typedef struct {
    int64_t offset; // in bytes
    int64_t number; // in the window
    int64_t ahead;  // 0, or how much further on the next line has pixels that are worth fetching now
} SlideTap;

// A line of pixels of a float depthwise convolution, in any number of panels and with some of the window's
// taps. Strides are in bytes.
typedef struct {
    int64_t pixels;
    int columns, window, tap_count;
    const SlideTap *taps;
    const char *a;
    char *c;
    int64_t a_stride, c_stride;
    const float *weights, *bias;
    Finish finish;
} Slide;

// Rows of a tensor to an operand, which has room for whole vectors after each row. Pitches are in bytes.
typedef struct {
    int64_t rows, columns;
    const void *from;
    int64_t from_pitch;
    void *to;
    int64_t to_pitch;
    const int32_t *to_rows; // if not NULL, where each row goes, instead of to_pitch
    Type type;
    int32_t zero_point;
} Stage;

// The outputs of a Winograd tile. A side of m > 1 outputs has m + 2 inputs, and as many positions.
typedef enum { TILE_1X4, TILE_2X2, TILE_4X4, TILE_SHAPES } TileShape;
enum { MAX_SPAN = 6, MAX_POSITIONS = MAX_SPAN * MAX_SPAN };

// One tile's pixels, to a run of floats or of int16 for each position. Strides and offsets are in bytes.
typedef struct {
    const char *rows[MAX_SPAN]; // each at its pixel `first`
    int first, last;            // the other pixels of a row count as zero
    int64_t pixel_stride;
    int channels;
    Type type;
    int32_t zero_point;
    char *to;
    const int32_t *positions;
} WinogradInput;

typedef struct {
    int64_t pixel;     // the first that the tile writes
    int height, width; // fewer than its shape's at the edge of an image
} TilePlace;

// Some tiles' products for one panel, to their pixels.
typedef struct {
    int tiles, columns;
    const char *products; // [position][column] for each tile
    int64_t position_stride;
    const int32_t *product_rows;
    const TilePlace *places;
    int64_t row_step, pixel_step; // within a tile, in pixels
    char *to;
    int64_t pitch; // in bytes
    const void *bias;
    const float *scale; // NULL, or the input's, by which exact products become floats
    Finish finish;
} WinogradOutput;

typedef struct {
    int least_channels; // that `input` reads and writes of each pixel
    void (*input)(const WinogradInput *tile);
    void (*output)(const WinogradOutput *band);
    // Taps of `bytes` each, a whole number of vectors, to to + positions[i] * bytes where that is not
    // negative.
    void (*weights)(const char *taps[3][3], int64_t bytes, char *to, const int32_t *positions);
} WinogradKernels;

typedef struct {
    int lanes, panel, tile_rows;
    int wide_panel, wide_tile_rows; // that `gemm` also takes, if the length is a multiple of 4

    GemmKernel gemm; // float; weights [k][column]
    GemmKernel dots; // the same for at most `lanes` columns; weights [column][k]
    GemmKernel
        gemm_i16[2]; // int16 to int32, `length` even; weights [k / 2][column][2], int16 or, in [1], int8
    // Where the processor has a dot product of bytes, else NULL: bytes to int32, `length` a multiple of
    // dot_group; int8 weights [k / dot_group][column][dot_group]. The rows ascend, and what lies between them
    // may be read.
    GemmKernel gemm_i8;
    // NULL, or one row at `a` times any number of whole panels of bytes: gemm_i8's if there is one, else
    // those of gemm_i16[1]. It has one segment and no tables. The results are bytes or real.
    GemmKernel one_row;
    int dot_group;
    int dot_step;         // if not 0, gemm_i8 is quickest where `length` is a few equal steps of at most this
    bool dot_is_unsigned; // in its left operand
    // For the cost model: the time of one k of one vector, in gemm, gemm_i16 and gemm_i8.
    float float_cycles, i16_cycles, i8_cycles;
    float plain_cycles; // and of a plain operation on a vector
    // As gemm, but a segment is one tap: a vector of channels that multiplies the weights lane by lane. The
    // second takes whole numbers, and has the bias and finish of an integer kernel.
    GemmKernel depthwise, depthwise_exact;
    // NULL, or the same on gemm_i8's operands, a whole panel wide, with results in FORM_BYTES. Each weight is
    // the sum of `length` bytes, one or two: [length][tap][column], with a whole number of fours of taps, and
    // a whole panel of columns.
    GemmKernel depthwise_bytes;
    void (*slide)(const Slide *slide);

    // Packs `length` x `columns` floats, which are `k_stride` and `column_stride` apart, as part of one
    // panel.
    void (*pack)(const float *from, int64_t k_stride, int64_t column_stride, int length, int columns,
                 float *to);
    void (*stage_bytes)(const Stage *stage);  // from int8 or uint8, modulo 256
    void (*stage_shorts)(const Stage *stage); // from int8, uint8 or int16
    void (*stage_floats)(const Stage *stage); // from int8, uint8 or float32

    // Dynamic range: widens [*low, *high] to hold the values; quantises them, less their zero point.
    void (*range)(const float *values, int64_t count, float *low, float *high);
    void (*quantise)(const float *values, int64_t count, float multiplier, const Rounding *rounding,
                     int16_t *to);
    void (*quantise_bytes)(const float *values, int64_t count, float multiplier, const Rounding *rounding,
                           uint8_t *to);

    WinogradKernels winograd[2][TILE_SHAPES]; // on floats, or exactly on 8-bit values
} ProductKernels;
