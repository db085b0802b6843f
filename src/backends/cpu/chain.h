// A chain of elementwise nodes, applied in place to part of a step's result while that is still in the cache.
// The result is seen as [rows, columns], its last dimension being the columns.
#pragma once

#include "backends/cpu/cpu.h"

typedef struct Chain Chain;

// How a node's other operand lies against the result.
typedef enum {
    OPERAND_NONE, // the node has only one
    OPERAND_SCALAR,
    OPERAND_COLUMNS, // one value for each column
    OPERAND_FULL,    // one for each element, with a pitch of its own
    OPERAND_OTHER,
} OperandKind;

// The input of `node` that is not `result`, or NULL.
Tensor *chain_operand(const Tensor *result, const Node *node);
OperandKind chain_operand_kind(const Tensor *result, const Node *node);

// Whether there is a kernel for an elementwise node.
bool chain_supports(const ElementKernels *kernels, const Node *node);
// Whether `node`, which is supported and reads `result`, is elementwise and keeps its rows and columns.
bool chain_continues(const Tensor *result, const Node *node);
// Whether `node`, which reads `result`, can follow it in a chain. If so, its output has the same element
// count, last dimension and element size. Its other operand may be of any kind.
bool chain_accepts(const Tensor *result, const Node *node);

// For count >= 1 accepted nodes, the first reading `result`. NULL, with the planner's error set, on failure.
// Without a `result` the first node reads its own inputs, patches are only written, and the other nodes need
// only continue the chain.
Chain *chain_build(Planner *planner, const Tensor *result, Node *const *nodes, int count);

// Part of the result, wherever it is held. `data` is its first element; the pitch is in elements.
typedef struct {
    void *data;
    int64_t pitch;
    int64_t first_row, rows;
    int first_column, columns;
} Patch;

// Thread safe. Touches nothing between the patch's rows.
void chain_apply(const Chain *chain, const Patch *patch, Buffers *buffers);
// Whether the result is a few vectors, with no gaps. Then the second does all of it, with the least ado.
bool chain_is_short(const Chain *chain);
void chain_apply_short(const Chain *chain, void *data);
