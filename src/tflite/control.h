// The operators that call other subgraphs or use variables, and what their options say.
#pragma once

#include "tflite/variables.h"
#include "tflite/view.h"

enum {
    BUILTIN_IF = 118,
    BUILTIN_WHILE = 119,
    BUILTIN_CALL_ONCE = 129,
    BUILTIN_VAR_HANDLE = 142,
    BUILTIN_READ_VARIABLE = 143,
    BUILTIN_ASSIGN_VARIABLE = 144,
    BUILTIN_COMPOSITE = 206,
    BUILTIN_CASE = 209,
};

enum { MAX_CALLEES = 20 };

typedef struct {
    int callee_count;
    int32_t callees[MAX_CALLEES]; // then and else; the condition and the body; each branch; or the only one
    Name name;                    // of a composite or a variable
    Name container;               // of a variable
    Name attributes;              // of a composite: a FlexBuffers map
} ControlOptions;

static inline bool uses_variable(const NodeView *node) {
    return node->builtin_code >= BUILTIN_VAR_HANDLE && node->builtin_code <= BUILTIN_ASSIGN_VARIABLE;
}

bool is_control(const NodeView *node);
// Any other operator has none of these options.
bool read_control_options(const SubgraphView *view, const NodeView *node, ControlOptions *options,
                          Error *error);
