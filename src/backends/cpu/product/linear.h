// A linear layer in any arithmetic: a micro-kernel, its packed weights and the post-ops, applied to rows one
// panel at a time. Convolutions, depthwise convolutions and matrix products differ only in where their rows
// are.
#pragma once

#include "backends/cpu/packing/packer.h"
#include "backends/cpu/product/post_ops.h"

// Serves as no bias, and as the offset of a lone segment.
extern const int32_t PANEL_OF_ZEROS[MAX_NR];

// A tensor's values as a micro-kernel wants them for A.
typedef struct {
    Format format;
    int size;           // of an element
    int32_t zero_point; // the byte that stands for real zero; 0 in the other formats
    StageFunction *stage;
} OperandFormat;

typedef struct {
    int column, columns, group;
    int64_t offset, bytes;  // of its packed weights
    const void *small_bias; // NULL, or if its sums are small, its bias for them
} Panel;

typedef struct {
    const ProductKernels *kernels;
    const Microkernel *kernel;
    Filter filter;
    OperandFormat operand;
    Panel *panels;
    int panel_count;
    int length;         // of a packed segment
    int output_size;    // of an element
    double row_cycles;  // an estimate
    bool takes_gemv;    // for a single row
    bool resident;      // its weights stay in L2
    bool shared;        // between threads, so that another core may hold the lines that results go to
    int64_t bytes;      // of all the panels
    const char *packed; // set by linear_keep_weights
    const float *small_multipliers; // for the panels that have a small_bias
    Type narrow;     // TYPE_NONE, or that in which float weights are kept: see packing/narrow.h
    int64_t widened; // the offset in the thread's scratch of the panel that is in use
    // For the zero-point correction:
    int32_t zero_point_to_correct; // the operand's, unless the bias has taken it off already
    const int8_t *offsets; // NULL, or a panel one vector wide in which every weight is the filter's offset
    PostOps post;
    int chunk_rows;             // of results, in a buffer one panel wide
    const int32_t *buffer_rows; // their offsets
} Linear;

// Some rows of A: see Gemm.
typedef struct {
    const char *data;
    const int32_t *rows, *segments;
    int count, line;
    int64_t group_stride;
    const char *panel;          // NULL, or the panel's weights where the layer keeps none
    const float *scales;        // of each row, in dynamic range
    const int32_t *zero_points; // likewise
    const int32_t *row_bias;    // set by sum_rows
    Buffers *buffers;
    Prefetch next; // the input of the next band, if the weights need no fetching
} Operand;

// Where some panels' results go. The caller applies the chain to a tensor, on whole rows; results
// that stay inside the step get it here.
typedef struct {
    char *data; // at their first column
    const int32_t *rows;
    int64_t first_row;          // in the layer's output
    const OperandFormat *inner; // if they stay inside the step, as the operand of its next layer
} Sink;

// What the options allow a micro-kernel: see Microkernel.error.
static inline float allowed_error(const Planner *planner) {
    if (planner->options->bf16 && !planner_machine(planner)->in_halves) return BF16_ERROR;
    return planner->options->fast_math ? FAST_MATH_ERROR : 0;
}

// Products of two activations, such as attention's scores, are those that overflow fp16.
static inline bool allows_halves(const Planner *planner, const Node *node) {
    return planner_machine(planner)->in_halves && node_arithmetic(node) == MATH_FLOAT &&
           node->inputs[1]->constant && !node->needs_direct_sums;
}

// The node's product with these weights, as the table of micro-kernels is asked about it.
Problem node_problem(const Planner *planner, const Node *node, const Filter *filter, ProductKind kind,
                     unsigned needs);
OperandFormat operand_format(const Microkernel *kernel, const Tensor *input);
// Converts rows of `tensor`'s values; the staging's type and zero point are set here.
void stage_operand(const OperandFormat *format, const Tensor *tensor, Staging staging);

// Chooses a micro-kernel with the abilities that the caller `needs`. The weights are not packed yet.
bool linear_init(Planner *planner, Linear *linear, Layer layer, const Filter *filter, ProductKind kind,
                 unsigned needs);
// Packs constant weights, or makes room for linear_refresh to pack others.
bool linear_keep_weights(Planner *planner, Linear *linear);
// Makes room in the thread's scratch for what linear_apply needs of its own.
void linear_reserve(Linear *linear, size_t *scratch);
// Sets the panels' `small_bias`, once the bias is corrected.
bool find_small_sums(Planner *planner, Linear *linear);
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
void linear_chain(const Linear *linear, int first_panel, int last_panel, int64_t first_row, int64_t rows,
                  Buffers *buffers);

// Estimates of one core's time: for one row of a problem, with its epilogue; for some rows of a layer.
double row_cycles(const Planner *planner, const ProductKernels *kernels, const Microkernel *kernel,
                  const Problem *problem);
double linear_cycles(const Planner *planner, const Linear *linear, int64_t rows);

// Such a layer computes whole panels, and gives nothing but bytes.
static inline bool linear_is_byte_depthwise(const Linear *linear) {
    return linear->kernel->kind == PRODUCT_DEPTHWISE && linear->operand.format == FORMAT_BYTES;
}

// The columns that results inside a step must have room for, so that the kernel can store whole vectors.
static inline int linear_room(const Linear *linear, int columns) {
    const int unit = linear_is_byte_depthwise(linear) ? linear->kernel->nr : linear->kernel->lanes;
    return (columns + unit - 1) & -unit;
}

// The elements that staging makes of a pixel of A.
static inline int64_t linear_staged_length(const Linear *linear, int channels) {
    return linear->operand.format == FORMAT_OWN ? round_up(channels, linear->kernel->kr) : channels;
}

// Byte offsets of `count` pixels in rows of `width`. NULL, with the planner's error set, on failure.
const int32_t *pixel_offsets(Planner *planner, int64_t count, int64_t width, int64_t pixel_stride,
                             int64_t row_stride);

static inline const int32_t *row_offsets(Planner *planner, int64_t count, int64_t stride) {
    return pixel_offsets(planner, count, 1, 0, stride);
}
