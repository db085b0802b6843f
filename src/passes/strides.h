// Arithmetic on strided copies. A StridedCopy is also any box of indices with the place of each in a tensor,
// such as the matrices that a product reads.
#pragma once

#include "graph/node.h"

// With 1s in front, as broadcasting sees it.
Shape shape_with_rank(const Shape *shape, int rank);
// With 1s in place of the axes.
Shape reduced_shape(const Shape *shape, uint32_t axes);

void box_push(StridedCopy *box, int64_t extent, int64_t stride);
// Every element of the shape, in order.
StridedCopy dense_box(const Shape *shape);
// The copy that transposes each of a stack of matrices of this size.
StridedCopy transposition(int64_t matrices, int64_t rows, int64_t columns);

// The same elements in the same order, with as few dimensions as can be.
StridedCopy copy_simplified(const StridedCopy *copy);
bool copies_match(const StridedCopy *a, const StridedCopy *b);

// Turns a box in the copy's output into the same elements in its input. Fails, leaving the box alone, if
// they do not form a box there.
bool trace_back(StridedCopy *box, const StridedCopy *copy);
// The same for a box whose dimensions mean nothing, so that they may be cut to suit the copy.
bool trace_back_freely(StridedCopy *box, const StridedCopy *copy);
// The copy that undoes this one. Fails unless it takes each of `count` elements once.
bool copy_invert(const StridedCopy *copy, int64_t count, StridedCopy *inverse);
