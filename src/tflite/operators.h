// The operator table: all that the importer knows about each TFLite operator.
#pragma once

#include "tflite/parameters.h"

// A form is a type, with or without quantisation. A row allows a set of them.
#define PLAIN(type) (1U << (type))
#define QUANTISED(type) (1U << (16 + (type)))

// What a tensor is to its operator. A row lists the roles in TFLite's order. The importer sorts a node's
// inputs into the order of this enum, which puts the data before the weights, and the shape operands last.
typedef enum {
    NO_ROLE,
    BOOLS,
    LEADING_INDICES, // INDICES that the node takes before its data
    DATA,            // in one of the row's forms, the same throughout
    MIXED_DATA,      // in any of the row's forms
    SIZING_DATA,     // DATA whose values decide the output's shape
    OPTIONAL_DATA,   // DATA that may be absent
    WEIGHTS,
    BIAS, // may be absent
    INDICES,
    FLOAT32S,
    COMPLEXES,
    UNCHECKED, // anything that the row's `lower` accepts
    SIZES,     // integers whose values decide the output's shape
    PAD_SIZES, // SIZES that may also be int8 or bool
    OPTIONAL_SIZES,
    MEASURED, // only its shape matters
    AND_MORE, // any number of further tensors in the role before
} Role;

enum { MAX_ROLES = 7 };

typedef struct Operation Operation;

typedef struct {
    const char *name;
    int version;    // the newest that has been reviewed; 0 for a custom operator
    uint32_t forms; // of its data
    Role inputs[MAX_ROLES], outputs[MAX_ROLES];

    // The node that it becomes.
    Op op;
    Function function;
    Reduction reduction;
    OptionsTable table; // NO_TABLE if none of its parameters matters
    ShapeRule rule;
    // Adds the nodes. Without it there is one, with the row's operation and the operator's tensors.
    bool (*lower)(Operation *operation);
} Operator;

extern const Operator OPERATORS[];
extern const int OPERATOR_COUNT;

// NULL if the operator is never imported.
const Operator *find_operator(const NodeView *node);
// The reason to give for such an operator.
const char *why_unsupported(const NodeView *node);
// Whether the operator moves elements without looking at them.
bool only_moves(const Operator *row);
// Whether a tensor in this role is a shape operand.
bool decides_shape(Role role);
