// The user's options, shared by the delegates and the C API.
#pragma once

#include "base/error.h"
#include "base/log.h"

#include <stdint.h>

enum { MAX_BACKENDS = 8, OPTION_NAME_SIZE = 32, OPTION_VALUE_SIZE = 1024 };

typedef enum { PROFILE_TIMES, PROFILE_DETAILS_AND_TIMES, PROFILE_DETAILS } ProfileDetail;

typedef struct {
    char device[OPTION_VALUE_SIZE]; // an index or part of a name; empty for the first GPU
    char tuning_file[OPTION_VALUE_SIZE];
    int tuning_level;
    bool times_kernels;
} GpuOptions;

typedef struct {
    char backends[MAX_BACKENDS][OPTION_NAME_SIZE]; // in order of preference; unused entries are empty
    char isa[OPTION_NAME_SIZE];                    // caps CpuAcc's instruction set; empty for the best
    int threads;                                   // 0 follows the host
    bool optimise;                                 // graph passes and fusion
    bool fast_math, bf16, fp16;
    int max_memory_mb;
    LogLevel log_level;
    char cache_file[OPTION_VALUE_SIZE]; // of packed weights and compiled kernels
    bool saves_cache;

    bool strict;        // a declined operator is an error
    int max_nodes;      // in each subgraph; -1 for no limit
    int max_partitions; // in each subgraph; 0 for no limit

    bool profile, debug_data;
    ProfileDetail profile_detail;
    char profile_file[OPTION_VALUE_SIZE], dot_file[OPTION_VALUE_SIZE];

    GpuOptions gpu; // after every other option

    uint64_t asked; // bit i: the i-th option is true, or a number or a text other than 0 or empty
} Options;

void options_init(Options *options);
// Whether GpuAcc is among the backends.
bool options_list_gpu(const Options *options);
// Space around a key or a value is ignored.
bool options_set(Options *options, const char *key, const char *value, Error *error);
// Sets each "key=value" of a list that ends with NULL. Accepts NULL.
bool options_set_list(Options *options, const char *const *list, Error *error);
// Sets each of "key=value,key=value". What follows a comma belongs to the value before unless it has a "=".
bool options_set_text(Options *options, const char *text, Error *error);
// Logs what will not be heeded. It comes after the last option, which may be the log level.
void options_warn(const Options *options);

// An option, for people to read.
typedef struct {
    const char *key, *values, *default_value, *help;
} OptionText;

// NULL past the last.
const OptionText *option_text(int index);
