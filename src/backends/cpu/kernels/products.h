// The kernels around the products: the table of micro-kernels, packing, dynamic quantisation and Winograd's
// transforms. A kernel never allocates, starts a thread or fails.
#pragma once

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/microkernel.h"

// `length` x `columns` floats, which are `k_stride` and `column_stride` apart, for part of a panel whose rows
// are `width` apart. The last vector of each row is filled up with zeros.
typedef struct {
    const float *from;
    int64_t k_stride, column_stride;
    int length, columns;
    float *to;
    int64_t width;
} FloatPatch;

// A panel of packing/narrow.h, to be widened into one of floats.
typedef struct {
    Type type; // TYPE_F16 or TYPE_I8
    const char *from;
    int64_t depth, width;
    float *to;
} NarrowPanel;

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
    Epilogue epilogue;
} WinogradOutput;

typedef struct {
    int least_channels; // that `input` reads and writes of each pixel
    void (*input)(const WinogradInput *tile);
    void (*output)(const WinogradOutput *band);
    // Taps of `bytes` each, a whole number of vectors, to to + positions[i] * bytes where that is not
    // negative.
    void (*weights)(const char *taps[3][3], int64_t bytes, char *to, const int32_t *positions);
} WinogradKernels;

// One output pixel of an 8-bit depthwise convolution, from adjacent pixels of at least a vector of channels.
typedef struct {
    Type type;                   // of the input and the weights
    const char *input, *weights; // [tap][channel]
    int64_t taps, channels;
    int64_t pitch; // of the input
    int32_t input_zero_point, weight_zero_point;
    const int32_t *bias;
    const float *multipliers;
    Rounding rounding;
    char *output;
} WholeWindow;

typedef struct {
    MicrokernelTable microkernels;
    int lanes, mr, nr;  // of the set's usual register tile
    float plain_cycles; // of a plain operation on a vector, such as an addition

    void (*pack)(const FloatPatch *patch);
    void (*widen)(const NarrowPanel *panel);

    // Dynamic range: widens [*low, *high], which holds 0, to hold the values; quantises them, less their zero
    // point.
    void (*range)(const float *values, int64_t count, float *low, float *high);
    void (*quantise)(const float *values, int64_t count, float multiplier, const Rounding *rounding,
                     int16_t *to);
    void (*quantise_bytes)(const float *values, int64_t count, float multiplier, const Rounding *rounding,
                           uint8_t *to);

    WinogradKernels winograd[2][TILE_SHAPES]; // on floats, or exactly on 8-bit values

    AttentionKernels attention;
    void (*global_depthwise)(const WholeWindow *window);

} ProductKernels;
