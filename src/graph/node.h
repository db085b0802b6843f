// Nodes. The graph has fewer operations than TFLite: the importer maps each operator onto one of them and
// gives it a shape rule, which works out the output shapes and the geometry that backends need.
#pragma once

#include "base/error.h"
#include "graph/tensor.h"

// Inputs are listed in order; [brackets] mark those that may be NULL. Shape operands, which only the shape
// rule reads, come after these and are dropped once it has run.
//
// Indices, starts and axes are int16, int32 or int64, and a kernel fails on one that is out of range; only an
// axis may count from the end. Operations that only move elements ignore quantisation. In the products, a
// float32 x with int8 or int4 weights is "hybrid": x is quantised while running, except in OP_DEPTHWISE.
typedef enum {
    OP_VIEW,            // x: the same elements under another shape
    OP_COPY,            // x: gathered by `copy`
    OP_CONCAT,          // x...: along `axis` of the output, each input giving whole rows of what follows it
    OP_PAD,             // x, [value]: by `pad`; without a value, with real zero
    OP_ELEMENTWISE,     // one to three operands, broadcast: `function`
    OP_NIBBLES,         // x, an int4 input of the graph: the same numbers as int8
    OP_CONV,            // x NHWC, weights OHWI, [bias]: over `window`; grouped if I is less than C
    OP_DEPTHWISE,       // x NHWC, weights 1HWO, [bias]: over `window`; O is a multiple of C
    OP_TRANSPOSE_CONV,  // x NHWC, weights OHWI, [bias]: `window` slides over the output
    OP_FULLY_CONNECTED, // x read as [rows, I], weights OI, [bias]
    OP_MATMUL,          // a, b: `product`; with an int32 output, of the stored numbers
    OP_POOL,            // x NHWC or NDHWC: `reduction` over `window`, leaving out the padding
    OP_REDUCE,          // x: `reduction` over `axes`
    OP_RESIZE,          // x NHWC: `resize`
    OP_SOFTMAX,         // x: over the last axis, of alpha * x
    OP_LOG_SOFTMAX,     // x
    OP_NORMALISE,       // x, [gain], [shift]: over the last axis, by `norm`, with epsilon alpha
    OP_GROUP_NORM,      // x, [gain], [shift]: a layer norm of each image's `groups`, with epsilon alpha
    OP_ROTARY,          // x, cos, sin: rotary position embedding, by `rotary`
    OP_ATTENTION,       // q, k, v, [mask], [bias]: softmax(alpha * q k + bias + mask) v, by `attention`
    OP_LSTM,            // TFLite's 24 inputs, in its order: `lstm`. An x of rank 2 is one time step
    OP_ASSIGN,          // x, variable: a copy of x, which also becomes the variable's value
    OP_GATHER,          // x, indices: by `gather`
    OP_GATHER_ND,       // x, indices: each row of indices picks a block by the leading dimensions of x
    OP_SCATTER_ND,      // indices, updates: the reverse of that, adding each block into zeros
    OP_DYNAMIC_SLICE,   // x, start: the block of the output's shape at `start`, which must lie inside x
    OP_UPDATE_SLICE,    // x, block, start: x with the block replaced; `start` is clamped so that it fits
    OP_DYNAMIC_REVERSE, // x, axes: x reversed along each of the axes
    OP_CUMSUM,          // x, axis: running sums, by `cumsum`
    OP_ARG,             // x: the position along `axis` of the first REDUCE_MAX or REDUCE_MIN, by `reduction`
    OP_TOP_K,           // x: outputs each row's largest values, falling, and their positions; ties keep order
    OP_ONE_HOT,         // indices, on, off: `on` where the position along the output's `axis` is the index
    OP_RANGE,           // start, delta: start, then each element is the one before plus delta
    OP_SHAPE,           // nothing: the first tensor_count(output) numbers of `literal.dim`, as int32 or int64
    OP_BROADCAST_ARGS,  // a, b: the shape that shapes a and b broadcast to
    OP_CONV_3D,         // x NDHWC, weights DHWIO, [bias]: over `window`
    OP_LOCAL_NORM,      // x: by `local_norm`, over the last axis
    OP_DETECT,          // boxes [1, N, 4 or more], scores [1, N, C], anchors [N, 4]: by `detection`
    OP_SUPPRESS,        // boxes [N, 4], scores [N], overlap, least score, [sigma]: non-maximum suppression
    OP_PADDED_POOL,     // x NHWC: the mean over `window`, counting what lies outside x as zeros
    OP_ARG_POOL,        // x NHWC: outputs the largest value in each `window`, and its place there
    OP_UNPOOL,          // x, places: the reverse of that, into zeros
    OP_COL2IM,          // blocks [NDHW, taps * C], [bias]: adds each block into its `window` of the output
    OP_REDUCE_WINDOW,   // x, start: `reduction` over each `box`, beginning with the scalar `start`
    OP_SPREAD,          // x, value: x placed by `spread` in a tensor full of the value
    OP_GATHER_BLOCKS,   // x, indices: the `blocks` of x, each moved so that it lies inside
    OP_SCATTER_BLOCKS, // x, indices, updates: x after `reduction` with those parts of `blocks` that lie in it
    OP_SPARSE_TO_DENSE, // indices, values, default: each row of indices picks an element to set
    OP_SEGMENT,      // x, ids: `reduction` of the slices of x that have the same id; a negative id has none
    OP_WHERE,        // x: the coordinates of the elements that are not zero
    OP_UNIQUE,       // x: outputs the distinct values in order, and each element's position among them
    OP_REVERSE_RUNS, // x, lengths: by `sequences`, each with its first `length` elements reversed
    OP_SET_DIAGONAL, // x, diagonal: of each matrix in the last two axes
    OP_BITCAST,      // x: the same bytes as another type
    OP_RANDOM_BITS,  // state: outputs the next state, and bits of shape `random.shape`
    OP_FFT,          // x, real: the Fourier transform of size `fft` over the last two axes
    OP_COMPLEX_PART, // x, complex: `part`
    OP_RNN,          // sums, weights, state: at each step, state = activation(sums + weights state)
    OP_SVDF,         // features, weights, [bias], state: a filter over each feature's last values
    // Control flow and state, which the runtime does itself. The markers nest like brackets; a value leaves a
    // branch, or goes round a loop, only through a holder.
    OP_LOAD,     // nothing: the value of `holder`
    OP_STORE,    // x: makes it the value of `holder`
    OP_IF,       // [condition]: without one, whether `holder` has no value yet
    OP_ELSE,     // nothing
    OP_END_IF,   // nothing
    OP_LOOP,     // nothing
    OP_END_LOOP, // condition: goes back to OP_LOOP if that holds
    OP_COUNT
} Op;

typedef enum {
    FN_CONVERT, // to the output's type and quantisation, keeping the real value
    FN_CLAMP,   // nothing but the node's own clamp: the RELU family
    FN_ABS,
    FN_NEG,
    FN_SQUARE,
    FN_SQRT,
    FN_RSQRT,
    FN_EXP,
    FN_TANH,
    FN_SIGMOID,
    FN_SILU, // if `gate` has a scale, the sigmoid is rounded to it
    FN_GELU,
    FN_GELU_TANH,
    FN_HARD_SWISH,
    FN_LEAKY_RELU, // slope alpha
    FN_ELU,
    FN_LOG,
    FN_SIN,
    FN_COS,
    FN_FLOOR,
    FN_CEIL,
    FN_ROUND, // half to even
    FN_SIGN,
    FN_NOT,
    FN_CAST, // the stored number as the output's type, whatever the quantisation
    FN_ADD,  // the first with more than one operand
    FN_SUB,
    FN_MUL,
    FN_DIV,
    FN_MIN,
    FN_MAX,
    FN_SQUARED_DIFFERENCE,
    FN_PRELU,
    FN_POW,
    FN_FLOOR_DIV,
    FN_FLOOR_MOD,
    FN_ATAN2,
    FN_BIT_AND,
    FN_BIT_XOR,
    FN_SHIFT_LEFT,  // by a count that is out of range, to 0
    FN_SHIFT_RIGHT, // by a count that is clamped to the range; arithmetic for a signed type
    FN_AND,
    FN_OR,
    FN_EQUAL,
    FN_NOT_EQUAL,
    FN_LESS,
    FN_LESS_EQUAL,
    FN_GREATER,
    FN_GREATER_EQUAL,
    FN_SELECT, // condition, a, b: moves the stored numbers
    FN_COUNT
} Function;

typedef enum {
    REDUCE_SUM,
    REDUCE_MEAN,
    REDUCE_MAX, // of bool: any
    REDUCE_MIN, // of bool: all
    REDUCE_PRODUCT,
    REDUCE_ROOT_MEAN_SQUARE,
    REDUCE_LAST, // in a scatter: the update replaces the value
} Reduction;

typedef enum { NORM_LAYER, NORM_RMS, NORM_L2 } Norm;

// Output position o covers input positions o * stride - pad + i * dilation, for i in [0, size).
typedef struct {
    int32_t size, stride, dilation, pad;
} WindowAxis;

typedef struct {
    WindowAxis z, y, x; // z has size 1 in two dimensions
} Window;

// The output is dense over `extent`; element i reads the input at offset + sum(i[d] * stride[d]).
typedef struct {
    int rank;
    int64_t offset;
    int64_t extent[2 * MAX_RANK], stride[2 * MAX_RANK];
} StridedCopy;

typedef struct {
    enum { PAD_CONSTANT, PAD_REFLECT, PAD_SYMMETRIC } mode;
    int32_t before[MAX_RANK];
} Padding;

typedef struct {
    bool bilinear, align_corners, half_pixel_centres;
} Resize;

// Where a stack of matrices lies in its tensor, in elements. A stride of 0 broadcasts.
typedef struct {
    int64_t batch[MAX_RANK], row, column;
} MatrixLayout;

// c[m, n] = a[m, k] b[k, n] for each index of `batch`. The columns of c are adjacent.
typedef struct {
    Shape batch;
    int32_t m, n, k;
    MatrixLayout a, b, c;
} Product;

// For each index of `batch`: q[queries, depth], k[depth, keys], mask and bias[queries, keys], v[keys, width]
// and out[queries, width]. The columns of q and out are adjacent.
typedef struct {
    Shape batch;
    int32_t queries, keys, depth, width;
    MatrixLayout q, k, v, mask, bias, out;
    float cap;         // unless 0, cap * tanh(alpha * q k) takes the place of alpha * q k
    bool mask_selects; // a negative value of the mask replaces the score, whatever that is; the others are 0
} Attention;

// Where an operand of OP_ROTARY has the values for each half of a row of the output, in elements.
typedef struct {
    int64_t halves[2];        // where the first row's start; the elements of a half are adjacent
    int64_t stride[MAX_RANK]; // along the output's other axes; 0 broadcasts
} HalvedRows;

// With 0 and 1 for the halves: out0 = x0 cos0 - x1 sin0, and out1 = x1 cos1 + x0 sin1.
typedef struct {
    HalvedRows operands[3];
} Rotary;

// x is [batch..., outer..., axis, inner...] and indices [batch..., any...], with `batch_rank` batch
// dimensions.
typedef struct {
    int axis, batch_rank;
} Gather;

typedef struct {
    bool exclusive, reverse;
} Cumsum;

// The quantised tensor between a sigmoid and a product; its bounds are relative to its zero point.
typedef struct {
    float scale, low, high;
} SiluGate;

// x / (bias + alpha * sum of squares over channels [c - radius, c + radius]) ^ beta
typedef struct {
    int32_t radius;
    float bias, alpha, beta;
} LocalNorm;

typedef struct {
    Function activation; // FN_TANH, or FN_CLAMP to [low, high]
    float low, high;
    float cell_clip, projection_clip; // 0 for none
    bool time_major;
    // If x is quantised:
    Quantisation intermediates[5]; // the input, forget, cell and output gates, and the hidden state
} Lstm;

// TFLite_Detection_PostProcess. Outputs float32 boxes [1, D, 4], classes [1, D], scores [1, D] and count [1].
typedef struct {
    int32_t max_detections, max_classes_per_detection, detections_per_class, classes;
    bool regular_nms;
    float score_threshold, iou_threshold, y_scale, x_scale, h_scale, w_scale;
} Detection;

// Windows of any rank. Along each axis, output o covers o * stride + i * dilation, for i in [0, size).
typedef struct {
    int32_t size[MAX_RANK], stride[MAX_RANK], dilation[MAX_RANK];
} BoxWindow;

// Along each axis, element i of x goes to position start + i * step, unless that lies outside the output.
typedef struct {
    int32_t start[MAX_RANK], step[MAX_RANK];
} SpreadAxes;

// Blocks of x, one for each position in `batch`, at which the indices hold a vector that says where it
// starts. They lie side by side in a dense tensor: a gather's output, or a scatter's updates.
typedef struct {
    Shape size;                     // of a block, by the axes of x
    int32_t dense_stride[MAX_RANK]; // of those axes, in the dense tensor
    Shape batch;
    int32_t dense_batch_stride[MAX_RANK], index_batch_stride[MAX_RANK];
    Shape axes;           // the axis of x for each entry of a vector; a block starts at 0 on the others
    int32_t entry_stride; // in the indices
} IndexedBlocks;

typedef struct {
    int batch_axis, time_axis;
} SequenceAxes;

typedef struct {
    enum { RANDOM_PHILOX, RANDOM_THREEFRY } algorithm;
    Shape shape;
} RandomBits;

// Powers of two, to which x is cropped or padded with zeros. The output has width / 2 + 1 columns.
typedef struct {
    int32_t height, width;
} FftSize;

typedef enum { PART_REAL, PART_IMAGINARY, PART_MAGNITUDE } ComplexPart;

// Of OP_RNN and OP_SVDF, whose activation is the node's `function`, and then its clamp.
typedef struct {
    bool time_major, backwards;
} Recurrence;

// What holds a tensor of any shape. A variable keeps it from run to run, and is numbered across the model.
typedef struct {
    int index;
    bool is_variable;
} Holder;

typedef struct Node Node;
typedef bool (*ShapeRule)(Node *node, Error *error);

struct Node {
    Node *previous, *next;
    const char *name;   // the model's operator, or the pattern that replaced several
    int source;         // the operator's index in the model
    const char *caller; // if it is inlined from another subgraph: what calls that, as in "WHILE"
    Op op;
    int input_count, output_count;
    Tensor **inputs, **outputs; // change them through graph.h, which keeps the counts

    ShapeRule infer;
    const struct Settings *settings; // the operator's options, for the rule; shared with clones
    uint32_t shape_operands;    // bit i: the rule reads input i's values, so they must be constant by then
    uint32_t measured_operands; // bit i: only input i's shape matters, and the rule drops it

    float low, high; // the result is clamped to these real values; infinite for no activation
    float alpha;
    Function function;
    Reduction reduction;
    Norm norm;
    Resize resize;
    bool asymmetric_inputs; // a hybrid LSTM quantises with a zero point, as the products always do
    bool needs_direct_sums; // of a float product: a reader would magnify the rounding of a faster one

    // Set by the importer, the shape rule, or by the pass that made the node.
    union {
        int axis;
        int groups;    // of adjacent channels, in all pixels of x[images, pixels..., channels]
        uint32_t axes; // bit i for dimension i of the input
        Window window;
        StridedCopy copy;
        Padding pad;
        Product product;
        Attention attention;
        Rotary rotary;
        SiluGate gate;
        Gather gather;
        Cumsum cumsum;
        Shape literal;
        LocalNorm local_norm;
        Lstm lstm;
        Detection detection;
        BoxWindow box;
        SpreadAxes spread;
        IndexedBlocks blocks;
        SequenceAxes sequences;
        RandomBits random;
        FftSize fft;
        ComplexPart part;
        Recurrence recurrence;
        Holder holder;
        const char *failure; // of its shape rule, which has been run ahead of any plan
    };
};

// NULL if the input is absent.
static inline Tensor *node_input(const Node *node, int index) {
    return index < node->input_count ? node->inputs[index] : NULL;
}

// Of an OP_MATMUL, or of a fully connected layer, which is a product with the transpose of its weights.
static inline Product node_product(const Node *node) {
    if (node->op == OP_MATMUL) return node->product;
    const int32_t n = node->inputs[1]->shape.dim[0], k = node->inputs[1]->shape.dim[1];
    return (Product){.m = (int32_t)(tensor_count(node->outputs[0]) / n),
                     .n = n,
                     .k = k,
                     .a = {.row = k, .column = 1},
                     .b = {.row = 1, .column = k},
                     .c = {.row = n, .column = 1}};
}

static inline bool node_is_control(const Node *node) {
    return node->op >= OP_LOAD;
}

// Whether a shape rule reads the values of this input; and whether it reads nothing but its shape.
static inline bool node_shaped_by(const Node *node, int index) {
    return index < 32 && node->shape_operands >> index & 1;
}

static inline bool node_only_measures(const Node *node, int index) {
    return index < 32 && node->measured_operands >> index & 1;
}
