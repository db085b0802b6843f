// Numbers a model's resource variables, which its subgraphs know by name.
#pragma once

#include "base/memory.h"

enum { MAX_VARIABLES = 16384 };

// Not terminated, as a file need not be.
typedef struct {
    const char *text;
    int length;
} Name;

// Zero-initialise one to start, and free its arena at the end.
typedef struct {
    Arena arena;
    struct VariableName *newest;
    int count;
} VariableNames;

// These give a new number to what has none yet, and fail with -1. Whether the subgraph `initialiser` has run
// is a variable too.
int number_variable(VariableNames *names, Name container, Name name, Error *error);
int number_initialiser(VariableNames *names, int initialiser, Error *error);
