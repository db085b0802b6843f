// The user's options, shared by the delegates and the C API.
#pragma once

#include "base/error.h"

#include <stdint.h>

enum { MAX_BACKENDS = 4, OPTION_NAME_SIZE = 32 };

typedef struct {
    char backends[MAX_BACKENDS][OPTION_NAME_SIZE]; // in order of preference; unused entries are empty
    char isa[OPTION_NAME_SIZE];                    // caps CpuAcc's instruction set; empty for the best
    int threads;                                   // 0 follows the host
    bool optimise;                                 // graph passes and fusion
    bool fast_math;
} Options;

void options_init(Options *options);
bool options_set(Options *options, const char *key, const char *value, Error *error);
