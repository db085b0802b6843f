// The kernels that have no weights. A kernel never allocates, starts a thread or fails, and touches nothing
// outside the rows it is given. Pitches and strides are in bytes unless they belong to a float pointer.
#pragma once

#include "backends/scalar.h"
#include "graph/lstm.h"

enum { KERNEL_TYPES = TYPE_BOOL + 1 }; // tables are indexed by Type

// The numbers in scalar.h's rules. A float result is clamped to the rounding's `low` and `high`.
typedef struct {
    float scale[2];
    int32_t zero_point[2];
    float alpha, multiplier;
    Rounding rounding;
    const uint8_t *table; // for look_up
} Params;

typedef struct {
    const char *data;
    int64_t pitch; // 0 repeats one row
    int64_t step;  // the element's size, or 0 to repeat one value along the row
} MapInput;

// to = f(a, b), element by element. `to` may be an input whose elements are of the same size.
typedef struct {
    int64_t rows, columns;
    MapInput in[2]; // a function of one value needs a step, and leaves the second input zeroed
    char *to;
    int64_t to_pitch;
} Map;

typedef void (*MapKernel)(const Map *map, const Params *params);

// One float function of a chain over a few vectors. An operand is where `*values` points at the time or, if
// that is NULL, the result of the link before.
typedef struct {
    Function function;
    float alpha, low, high;
    bool clamps;
    struct {
        void *const *values;
        bool is_scalar;
    } in[2];
} ShortLink;

typedef enum {
    COMBINE_SUM,
    COMBINE_MAX,
    COMBINE_MIN,
    COMBINE_PRODUCT,
    COMBINE_SQUARES,
    COMBINE_LONG_SUM, // in 64 bits: of quantised int16, or for the mean of int32 or int64, towards zero
    COMBINER_COUNT
} Combiner;

// Each of `outputs` places reduces a grid of height x width taps, then scales by the params' multiplier. Of a
// sum of squares it then takes the root. A maximum or minimum is only clamped, and NaN never wins.
// COMBINE_SUM of quantised values must fit 32 bits. int32 and int64 wrap round, and have no use for the
// params.
typedef struct {
    int64_t outputs, channels, height, width;
    const char *from;
    int64_t from_stride, row_stride, tap_stride;
    char *to;
    int64_t to_stride;
} TapGrid;

typedef void (*ReduceKernel)(const TapGrid *grid, const Params *params);

enum { FEWEST_SEARCHED = 16 }; // the lanes of the widest vector

// Finds the first place of the largest or smallest value in each of at least FEWEST_SEARCHED lines, which
// start at adjacent elements. NaN never wins.
typedef struct {
    int64_t count;
    int32_t length;
    bool largest;
    const char *from;
    int64_t step; // along a line
    int32_t *places;
} Search;

enum { SHORTEST_REVERSED = 16 };

// A matrix of elements to be moved. The two sides do not overlap.
typedef struct {
    int64_t rows, columns;
    int size; // of an element: 1, 2, 4 or 8, and in a transpose also 3
    const char *from;
    int64_t from_pitch;
    char *to;
    int64_t to_pitch;
} MatrixMove;

// One row of an image, resampled along x: pixel i of `to` is made from the pixels of `from` that taps[i]
// names. A tap's second pixel is never before its first.
typedef struct {
    int64_t pixels, channels;
    const ResizeTap *taps;
    const char *from;
    int64_t from_pitch;
    char *to;
    int64_t to_pitch;
} Resample;

// Float rows, each treated as a whole. `to` may be `from`.
typedef struct {
    int64_t rows;
    int columns;
    const float *from;
    int64_t from_pitch;
    float *to;
    int64_t to_pitch;
} Rows;

// y = (x - mean) * factor + shift, with a value of each for each column.
typedef struct {
    const float *mean, *factor, *shift;
} ColumnNorm;

typedef struct {
    const float *halves[2]; // of the first row
    int64_t pitch;
} RotationInput;

// Rows of an OP_ROTARY, whose inputs are x, cos and sin. The rows of `to` are adjacent, and overlap no input.
typedef struct {
    int64_t rows;
    int half; // of a row's length
    RotationInput in[3];
    float *to;
} Rotation;

// Some cells of an LSTM.
typedef struct {
    const Lstm *lstm;
    int count;
    float *gates[GATES]; // before their activations; without an input gate, it is 1 - forget
    float *state, *hidden;
} Cells;

typedef struct {
    // By the type of the operands; NULL where there is none. Quantised types have only the functions whose
    // result is exact, and byte arithmetic takes only whole scales. Of the float kernels, FN_CLAMP and the
    // arithmetic of two values clamp.
    MapKernel map[FN_COUNT][KERNEL_TYPES];
    MapKernel plain[FN_COUNT][KERNEL_TYPES];       // on stored integers, which wrap round; without the params
    MapKernel convert[KERNEL_TYPES][KERNEL_TYPES]; // [from][to]
    MapKernel cast[KERNEL_TYPES][KERNEL_TYPES];    // likewise; a cast to float32 is a conversion
    MapKernel blend[KERNEL_TYPES];                 // floats, by weight alpha, to the type
    MapKernel look_up;                             // bytes
    // Any of the float maps up to FN_PRELU but the sines. The link before the first is `from`, if not NULL.
    void (*short_chain)(const ShortLink *links, int count, int length, const float *from, float *to);

    ReduceKernel reduce[COMBINER_COUNT]
                       [KERNEL_TYPES]; // a tap is `channels` adjacent elements, each reduced apart
    ReduceKernel reduce_row[COMBINER_COUNT][KERNEL_TYPES]; // one channel, and the taps of a row are adjacent

    void (*search[KERNEL_TYPES])(const Search *lines);

    void (*copy)(const MatrixMove *matrix);      // may read, and ignore, what lies between the rows of `from`
    void (*fill)(const MatrixMove *matrix);      // a row of `from` is one element, to be repeated
    void (*transpose)(const MatrixMove *matrix); // `from` has `columns` rows of `rows` elements
    // Rows of `from` run backwards. They have at least SHORTEST_REVERSED bytes, in elements of at most 4.
    void (*reverse)(const MatrixMove *matrix);

    void (*pick)(const Resample *row);                      // the first of each tap; channels are bytes
    void (*interpolate[KERNEL_TYPES])(const Resample *row); // stored values to floats

    void (*softmax)(const Rows *rows, float scale); // of scale * x
    void (*log_softmax)(const Rows *rows);
    // `gain` and `shift` have a value for each column, or are NULL.
    void (*normalise)(const Rows *rows, Norm norm, float epsilon, const float *gain, const float *shift);
    // The mean of each column of `from`, and the sum of its squared distances from that.
    void (*measure_columns)(const Rows *rows, float *means, float *squares);
    void (*normalise_columns)(const Rows *rows, ColumnNorm norm);
    void (*rotate)(const Rotation *rotation);

    void (*add_product)(float *to, const float *a, const float *b, int length); // to += a * b
    void (*update_cells)(const Cells *cells); // the state, from the first three gates
    void (*read_cells)(const Cells *cells);   // the hidden values, from the state and the output gate
} ElementKernels;
