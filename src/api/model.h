// What sessions know of a model.
#pragma once

#include "runtime/runtime.h"
#include "tflite/file.h"
#include "tflite/variables.h"

#include <ablegate.h>

typedef struct {
    ablegate_signature signature;
    const FileSubgraph *subgraph;
    Graph *graph;
    Program *program; // NULL if it cannot run
    Error refusal;    // and then why
} Entry;

// Nothing in it changes once it is open, except the count of users.
struct ablegate_model {
    _Atomic int users; // the caller and each session
    Arena arena;
    Options options;
    Budget budget; // what the programs of its signatures have left
    ModelFile file;
    ablegate_section *sections; // those of the file's container
    VariableNames variables;
    Engine *engine;
    Entry *entries;
    int entry_count;
};

// Sets the shape and the size that follows from it, unless that is too large.
bool port_set_shape(ablegate_tensor *port, const int32_t *shape, int rank, Error *error);
size_t port_element_size(const ablegate_tensor *port);
