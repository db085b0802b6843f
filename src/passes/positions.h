// Follows the positions of a sequence through a node.
//
// However a tensor is reshaped, it is [outer, length, unit] in memory, so that one number, the unit, says
// where its positions are.
#pragma once

#include "graph/node.h"

// In place of a unit:
enum {
    ALL_POSITIONS = 0,    // the input is needed whole, like weights or whatever is broadcast
    MIXED_POSITIONS = -1, // a position of the output does not come from just that position of the input
};

// The dimension that holds the positions, perhaps merged with its neighbours; or -1.
int position_axis(const Tensor *tensor, int32_t length, int64_t unit);
// The unit of an input, given that of the node's output. An attention's keys and values have their own.
int64_t input_unit(const Node *node, int input, int32_t length, int64_t unit);
// The unit of the copy's input, if it reads nothing but the first position; else ALL_POSITIONS.
int64_t first_position_unit(const Node *copy, int32_t length);

// Restates how the node reads an input, and how it writes its output, for when those have only `rows`
// positions. The output comes last, and its shape changes too.
void shorten_input(Node *node, int input, int32_t length, int64_t unit, int32_t rows);
void shorten_output(Node *node, int32_t length, int64_t unit, int32_t rows);
Shape shortened_shape(const Tensor *tensor, int32_t length, int64_t unit, int32_t rows);
