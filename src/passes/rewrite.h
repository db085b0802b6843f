// What the passes share.
//
// A pass is called for each node in order, and looks back from it through the writers of its inputs. On a
// match it drafts, on its stack, one node that computes the same output, and calls `rewrite`. It removes
// nothing itself: the rest of the pattern disappears only if nothing else reads it.
#pragma once

#include "passes/passes.h"

enum { SHORT_ROW = 32 }; // shorter rows leave kernels more to do between vectors than in them

typedef struct {
    Graph *graph;
    NodeRank rank;
    const void *context;
    LiveRows *live; // for find_live_rows, or NULL
    Node **seen;    // for merge_duplicates
    size_t seen_count;
    bool out_of_memory;
} Rewriter;

typedef void Pass(Rewriter *rewriter, Node *node);
Pass restore_dilation, convolve_before_upsampling, simplify_moves, merge_duplicates, recognise_activation,
    recognise_norm, recognise_rotary, recognise_attention, absorb_layouts, pool_to_reduce, sink_view,
    merge_clamp, absorb_padding, flatten_volume, groups_to_depthwise, sink_transpose, hoist_slice,
    split_reduction, find_live_rows, pool_before_convolving;

// Those that need no shapes, and each sweep the whole graph. They fail only when out of memory.
bool update_rows_in_place(Graph *graph);
bool hoist_invariants(Graph *graph);

// A draft with no activation, which takes the place of `node` under its name. `inputs` is not copied.
Node draft_node(const Node *node, Op op, Tensor **inputs, int input_count);

// False if the draft would go to a less preferred backend than the node, or reads a variable, which might
// have changed by then.
bool may_replace(const Rewriter *rewriter, const Node *node, const Node *draft);
// If it may, turns `node` into the draft, keeping its output.
bool rewrite(Rewriter *rewriter, Node *node, Node draft);
// The same for a draft whose result has another shape: it goes before `node`, which becomes a view of it.
bool rewrite_reshaped(Rewriter *rewriter, Node *node, Node draft, const Shape *shape);
void rewrite_as_view(Rewriter *rewriter, Node *node, Tensor *input);

// Puts the draft before a node, and returns its result, which is encoded as its first input is, or as
// `like`. NULL on failure.
Tensor *add_result(Rewriter *rewriter, Node *before, Node draft, const Shape *shape);
Tensor *add_result_like(Rewriter *rewriter, Node *before, Node draft, const Tensor *like, const Shape *shape);
// A tensor with no writer yet, of the type and quantisation of `like`; or NULL.
Tensor *add_blank_tensor(Rewriter *rewriter, const Tensor *like, const Shape *shape);
// Returns `success`, and if it is false ends the passes for lack of memory.
bool allocated(Rewriter *rewriter, bool success);
// A constant stored as `like` is, with room for the caller to put its values; or NULL.
Tensor *add_constant(Rewriter *rewriter, const Tensor *like, const Shape *shape, char **stored);
// Elements of `tensor`, from `offset` on, under another shape, at no cost when running. NULL on failure.
Tensor *add_view(Rewriter *rewriter, Node *before, Tensor *tensor, int64_t offset, const Shape *shape);

// The tensor's writer if it is such a node, or NULL.
static inline Node *written_by(const Tensor *tensor, Op op) {
    return tensor && tensor->writer && tensor->writer->op == op ? tensor->writer : NULL;
}

static inline Node *privately_written_by(const Tensor *tensor, Op op) {
    return tensor && tensor_is_private(tensor) ? written_by(tensor, op) : NULL;
}

// Steps back over private views, or over any.
Tensor *behind_views(Tensor *tensor);
Tensor *behind_shared_views(Tensor *tensor);
// Whether the same stored numbers mean the same in both, wherever they are moved.
bool same_encoding(const Tensor *a, const Tensor *b);
// Whether the node's inputs and output are all float32.
bool is_float(const Node *node);
// Whether the node is this float function, with no activation. Accepts NULL.
bool computes(const Node *node, Function function);
// Whether the tensor is one constant float.
bool read_scalar(const Tensor *tensor, float *value);
// If the node multiplies or divides by one constant float, multiplies `factor` by the same and returns the
// other operand. Otherwise NULL.
Tensor *scaled_operand(const Node *node, double *factor);
// Equal but for the rounding of constants to float32.
bool nearly(double value, double wanted);
