// Deciding which nodes of a subgraph to take.
//
// Weights often reach their reader through constant nodes: those that read only constants, such as
// DEQUANTIZE and DENSIFY. The host gathers them into the first partition, wherever their readers go. So that
// a reader always sees a constant, each partition imports the constant nodes that it needs for itself, and
// their results are written out only if the host reads them.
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
    int32_t *constant_writer; // the constant node that writes it, or -1
    int32_t *readers;         // node inputs that name it, whoever takes the node
    bool *host_reads;         // a node left to the host reads it, or it is an output of the subgraph
} Claim;

// Logs what is declined; in strict mode, reports it to the host and fails. Free the arena in either case.
bool claim_nodes(Claim *claim, HostModel *model, Module *module, Engine *engine, Error *error);
// Whether, given the module's variables, the claim would take every node that uses one or its handle.
bool would_claim_variables(HostModel *model, Module *module, Engine *engine);

// For qsort.
int compare_indices(const void *a, const void *b);
