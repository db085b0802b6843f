// The one walker behind broadcasting, reductions and strided copies. It visits a box of indices as rows,
// tracking where each row starts in a few operands. Dimensions that every operand crosses evenly are merged,
// so that rows are as long as they can be:
//
//     Cursor at = walk_seek(walk, first);
//     for (int64_t row = first; row < last; row++, walk_next(walk, &at))
//         for (int64_t i = 0; i < walk_length(walk); i++)
//             out[at.offset[0] + i * walk_step(walk, 0)] = x[at.offset[1] + i * walk_step(walk, 1)];
#pragma once

#include "base/maths.h"
#include "graph/node.h"

enum { WALK_OPERANDS = 4, WALK_RANK = 2 * MAX_RANK + 1 };

// Dimensions are innermost first: the rows run along dimension 0. Strides and offsets count elements.
typedef struct {
    int rank;     // at least 1
    int64_t rows; // 0 if the box is empty
    int64_t extent[WALK_RANK], stride[WALK_RANK][WALK_OPERANDS];
    int64_t origin[WALK_OPERANDS];
} Walk;

typedef struct {
    int64_t offset[WALK_OPERANDS], index[WALK_RANK];
} Cursor;

// A walk over one element, to be grown by walk_extend.
Walk walk_point(void);
// Adds a dimension outside those that the walk has.
void walk_extend(Walk *walk, int64_t extent, const int64_t stride[WALK_OPERANDS]);

// Over an OP_ELEMENTWISE. Operand 0 is the output and operand i + 1 is input i. Respects pitches. The step
// along a row is 1, or 0 for a broadcast input, unless an operand has one column and a wider pitch.
Walk walk_elementwise(const Node *node);
// Over an OP_COPY between tensors without gaps. Operand 0 is the output, with step 1, and 1 the input.
Walk walk_copy(const StridedCopy *copy);
// Over the first halves of an OP_ROTARY's rows. Operand 0 is the output and operand i + 1 is input i, less
// the start of its half.
Walk walk_rotary(const Node *node);
// Over an OP_REDUCE. `kept` visits the output, as operand 0, and the first input element of each result, as
// operand 1. `reduced` visits the elements of one result relative to that, as operand 1. Respects the
// input's pitch.
void walk_reduction(const Node *node, Walk *kept, Walk *reduced);
// The same elements, in rows of one.
Walk walk_singly(const Walk *walk);

static inline int64_t walk_length(const Walk *walk) {
    return walk->extent[0];
}

static inline int64_t walk_step(const Walk *walk, int operand) {
    return walk->stride[0][operand];
}

Cursor walk_seek(const Walk *walk, int64_t row);

// After the last row comes the first.
static inline void walk_next(const Walk *walk, Cursor *at) {
    for (int d = 1; d < walk->rank; d++) {
        for (int i = 0; i < WALK_OPERANDS; i++) at->offset[i] += walk->stride[d][i];
        if (++at->index[d] < walk->extent[d]) return;
        for (int i = 0; i < WALK_OPERANDS; i++) at->offset[i] -= walk->stride[d][i] * walk->extent[d];
        at->index[d] = 0;
    }
}

// For taking the two innermost dimensions at once. These give how many of at most `most` rows lie
// evenly spaced from the cursor on, and step past them.
static inline int64_t walk_run(const Walk *walk, const Cursor *at, int64_t most) {
    return walk->rank > 1 ? MIN(walk->extent[1] - at->index[1], most) : 1;
}

static inline void walk_skip_run(const Walk *walk, Cursor *at, int64_t run) {
    at->index[1] += run - 1;
    for (int i = 0; i < WALK_OPERANDS; i++) at->offset[i] += (run - 1) * walk->stride[1][i];
    walk_next(walk, at);
}

// Copies rows [first, last) from operand 1 to operand 0, in elements of 1, 2, 4 or 8 bytes.
void walk_move(const Walk *walk, int64_t first, int64_t last, size_t size, void *out, const void *in);

// Where matrix `index` of a stack starts.
int64_t matrix_offset(const Shape *batch, const MatrixLayout *layout, int64_t index);
