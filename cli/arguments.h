// The command line.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { COMMAND_RUN, COMMAND_BENCH, COMMAND_INSPECT } Command;

typedef struct {
    const char **items; // ends with NULL
    int count;
} Strings;

typedef struct {
    Command command;
    const char *model, *signature, *output_directory;
    Strings inputs, shapes, options;
    uint64_t seed;
    int runs; // 0 to go by `seconds`
    double seconds;
    bool json, profile;
} Arguments;

// Ends the command after --help, --version or a mistake.
Arguments arguments_parse(int count, char **words);
void arguments_free(Arguments *arguments);
