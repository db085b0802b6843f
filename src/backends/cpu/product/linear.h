// A linear layer in any arithmetic: packed weights and an epilogue, applied to rows one panel at a time.
// Convolutions, depthwise convolutions and matrix products differ only in where their rows are.
#pragma once

#include "backends/cpu/product/epilogue.h"
#include "backends/cpu/product/filter.h"

// Rows of results that a buffer holds: few, so that what follows overlaps with the next product.
enum { CHUNK_ROWS = 24 };

// Serves as no bias, and as the offset of a lone segment.
extern const int32_t PANEL_OF_ZEROS[MAX_PANEL];

// How a kernel wants its left-hand side. `centre` stands for real zero.
typedef struct {
    Form form;
    int size; // of an element
    int32_t centre;
} OperandForm;

typedef struct {
    int column, columns, group;
    int64_t offset, bytes; // of its packed weights
} Panel;

typedef struct {
    const ProductKernels *kernels;
    GemmKernel kernel;
    Filter filter;
    Packing packing;
    OperandForm operand;
    Panel *panels;
    int panel_count;
    int width, tile_rows; // of the widest panel
    int length;           // of a packed segment
    int output_size;      // of an element
    bool takes_one_row;   // by the kernel of that name
    bool light;           // its weights stay in L2
    bool shared;          // between threads, so that another core may hold the lines that results go to
    int64_t bytes;        // of all the panels
    const char *packed;   // set by linear_keep_weights
    int32_t bias_centre;  // the operand's, unless the bias has taken it off already
    // NULL, or a panel one vector wide in which every weight is the filter's excess.
    const int8_t *excess;
    Epilogue epilogue;
    int chunk_rows;             // of results, in a buffer one panel wide
    const int32_t *buffer_rows; // their offsets
} Linear;

// The left-hand side: see Gemm.
typedef struct {
    const char *data;
    const int32_t *rows, *segments;
    int count;
    int64_t group_stride;
    const char *panel;       // NULL, or the panel's weights where the layer keeps none
    const float *scales;     // of each row, in dynamic range
    const int32_t *centres;  // likewise
    const int32_t *row_bias; // set by sum_rows
    Ahead next;              // the input of the next band, if the weights need no fetching
} Operand;

// Where some panels' results go. The caller applies the epilogue's chain to a tensor, on whole rows; results
// that stay inside the step get it here.
typedef struct {
    char *data; // at their first column
    const int32_t *rows;
    int64_t first_row;        // in the layer's output
    const OperandForm *inner; // if they stay inside the step, as the operand of its next layer
} Sink;

typedef enum {
    USE_GEMM,
    USE_DEPTHWISE,   // multiplies lane by lane
    USE_TRANSFORMED, // the caller changes the packed weights, so integers need all 16 bits
} Use;

// Whether a float product is so narrow that the dots kernel beats the GEMM.
bool dots_pay(const ProductKernels *kernels, int columns, int segments, int length);
OperandForm operand_form(const ProductKernels *kernels, const Node *node, const Filter *filter, Use use);
// Converts rows of `tensor`'s values; the stage's type and zero point are set here.
void stage_operand(const ProductKernels *kernels, const OperandForm *form, const Tensor *tensor, Stage stage);

// The weights are not packed yet.
bool linear_init(Planner *planner, Linear *linear, Layer layer, const Filter *filter, Use use);
// Packs constant weights, or makes room for linear_refresh to pack others.
bool linear_keep_weights(Planner *planner, Linear *linear);
// Call before each run: it reads the weights and the bias if they are not constant.
void linear_refresh(const Linear *linear);
// Packs one panel of the weights that start at `origin`.
void linear_pack(const Linear *linear, int64_t origin, int panel, char *to);

// Applies panels [first, last).
void linear_apply(const Linear *linear, const Operand *operand, int first_panel, int last_panel,
                  const Sink *sink);
// Applies panels [first, last) and then the chain, giving the layer's output from `first_row` on.
void linear_to_output(const Linear *linear, const Operand *operand, int first_panel, int last_panel,
                      int64_t first_row, const int32_t *output_rows);
// The chain alone, on those panels' columns of the output.
void linear_chain(const Linear *linear, int first_panel, int last_panel, int64_t first_row, int64_t rows);

// Estimates of one core's time: for one row, `length` deep, times one vector of columns; for a layer's rows.
double vector_cycles(const ProductKernels *kernels, Form form, double length);
double linear_cycles(const Linear *linear, int64_t rows);

// The columns that results inside a step must have room for, so that the kernel can store whole vectors.
static inline int linear_room(const Linear *linear, int columns) {
    const int unit = linear->packing == PACK_TAPS ? linear->kernels->panel : linear->kernels->lanes;
    return (columns + unit - 1) & -unit;
}

// Byte offsets of `count` pixels in rows of `width`. NULL, with the planner's error set, on failure.
const int32_t *pixel_offsets(Planner *planner, int64_t count, int64_t width, int64_t pixel_stride,
                             int64_t row_stride);

static inline const int32_t *row_offsets(Planner *planner, int64_t count, int64_t stride) {
    return pixel_offsets(planner, count, 1, 0, stride);
}
