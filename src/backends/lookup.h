// A byte has only 256 values, so any run of elementwise nodes that turns one byte into another is a table.
#pragma once

#include "graph/node.h"

// How many of the chained nodes, the first reading `x`, make a table. 0 if none do.
int table_length(const Tensor *x, Node *const *nodes, int count);
void table_fill(const Tensor *x, Node *const *nodes, int length, uint8_t table[256]);
