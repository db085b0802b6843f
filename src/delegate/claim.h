// Deciding which nodes of a subgraph to take.
//
// Weights often reach their reader through nodes that read only constants, such as DEQUANTIZE and DENSIFY.
// The host gathers those into the first partition, wherever their readers go. So that a reader always sees a
// constant, each partition imports these "sources" for itself, and their results are written out only if the
// host reads them.
#pragma once

#include "base/memory.h"
#include "base/options.h"
#include "delegate/module.h"
#include "delegate/views.h"
#include "tflite/import.h"

typedef struct {
    Arena arena;
    const SubgraphView *view;
    Module *module;
    ImportRules rules;     // with the facts that it has found
    TfLiteIntArray *nodes; // those to take, sorted
    // By tensor index:
    int32_t *source;  // the node that makes it from constants alone, or -1
    int32_t *readers; // node inputs that name it, whoever takes the node
    bool *host_reads; // a node left to the host reads it, or it is an output of the subgraph
} Claim;

// Logs what is declined; in strict mode, reports it to the host and fails. Free the arena in either case.
bool claim_nodes(Claim *claim, HostModel *model, Module *module, Engine *engine, Error *error);
// Whether, given the module's variables, the claim would take every node that uses one or its handle.
bool would_claim_variables(HostModel *model, Module *module, Engine *engine);

// For qsort.
int compare_indices(const void *a, const void *b);
