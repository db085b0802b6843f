#pragma once

#include "graph/node.h"

// By the operator's definition, whatever algorithm the kernel uses.
double multiply_adds(const Node *node);
