// One TFLite operator on its way into the graph: its tensors checked against its row, and the means to add
// nodes for it. Whatever fails leaves its reason in the operation's error.
#pragma once

#include "graph/graph.h"
#include "tflite/operators.h"

struct Operation {
    Graph *graph;
    const SubgraphView *subgraph;
    const NodeView *view;
    int index; // in the subgraph
    const Operator *row;
    Settings *settings;
    Error *error;

    // Put in the node's order by arrange_operands. Optional data and biases keep their places, as NULL.
    Tensor **inputs, **outputs;
    int input_count, output_count;
    uint32_t shape_operands, measured_operands;
};

// Checks the tensors, which come in TFLite's order, against the row's roles, and rearranges them.
bool arrange_operands(Operation *operation);
// Whether the tensor has one of these forms; if not, fails with "tensor N is T, which `problem`".
bool expect_form(const Operation *operation, const Tensor *tensor, uint32_t forms, const char *problem);

// The model's description of its tensor `index`.
bool view_tensor_at(const Operation *operation, int index, TensorView *view);
// The quantisation that the model gives tensor `index`, even one of a type that has none in the graph.
bool stated_quantisation(const Operation *operation, int index, Quantisation *quant);

// Adds the row's node, with the operation's inputs, outputs and settings.
Node *emit(Operation *operation);
// The same, for a kernel that needs 8- and 16-bit tensors to be plain (a scale of 0) or quantised (1): those
// that are not are viewed so, on the way in and out.
Node *emit_with_scale(Operation *operation, float scale);
// Adds another node, with a new tensor like `like` as its result.
Node *emit_step(Operation *operation, Op op, ShapeRule rule, Tensor *const *inputs, int count,
                const Tensor *like);
// The same for an elementwise function; `b` is ignored if it is unary. Returns the result, and passes on a
// NULL operand, so that a formula can be written as one expression.
Tensor *emit_function(Operation *operation, Function function, Tensor *a, Tensor *b, const Tensor *like);
// The real values of `x`, as float32.
Tensor *emit_floats(Operation *operation, Tensor *x);
// The same values as int16, with no zero point, for an 8-bit `x`.
Tensor *emit_widened(Operation *operation, Tensor *x);
// Writes the real values of `x`, which may be NULL, to one of the operator's outputs.
bool emit_result(Operation *operation, Tensor *x, Tensor *output);
// Adds a node of any kind, or passes on a NULL output.
Node *emit_node(Operation *operation, Op op, ShapeRule rule, Tensor *const *inputs, int count,
                Tensor *output);
// A copy of the operation, for the node that makes one of several parts.
bool take_part(const Operation *operation, int index, int count, Operation *part);
// Makes `tensor` a constant over the stored values of another.
bool share_values(Operation *operation, Tensor *tensor, const Tensor *source);
// If the tensor is quantised by blocks, replaces it by one whose quantisation says so.
bool read_blocks(Operation *operation, Tensor **tensor);
// Weights under a float input that are typed uint8 hold int8 values: they date from before TFLite had that
// type.
bool read_as_signed(Operation *operation, Tensor **weights);

extern const Tensor FLOATS; // to pass as `like`
// A new tensor with the type and quantisation of `like`.
Tensor *add_tensor_like(Operation *operation, const Tensor *like);
// A new float32 constant of rank 0.
Tensor *add_number(Operation *operation, float number);

// Returns NULL, for `return REFUSE(operation, "...")` where a node or a tensor is wanted.
#define REFUSE(operation, ...) (error_set((operation)->error, __VA_ARGS__), NULL)

enum { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_RELU_N1_TO_1, ACTIVATION_RELU6, ACTIVATION_TANH };
// An activation that is no clamp has no bounds: the host ignores it too.
void activation_bounds(int activation, float *low, float *high);
