// Runs any model on made-up inputs, for the programs that work under a sanitizer.
#pragma once

#include "base/error.h"

#include <ablegate.h>

// Ends the program, in a way that libFuzzer notices, unless the condition holds.
#define REQUIRE(condition) require(condition, #condition, __FILE__, __LINE__)
void require(bool holds, const char *condition, const char *file, int line);

typedef struct {
    bool ran;
    uint64_t digest; // of the outputs
    int allocations; // by a second run
    Error error;
} Outcome;

// Plans one signature and runs it twice, unless that takes more than `most_multiply_adds`; 0 for no
// such bound. With one, a long run is cancelled too. Each input and output is an allocation of its own, with
// nothing to spare.
Outcome exercise(ablegate_model *model, const char *signature, double most_multiply_adds);

// Mostly small values, which serve as indices too.
void fill_input(ablegate_type type, void *data, size_t bytes);
uint64_t digest_of(uint64_t digest, const void *data, size_t bytes);
