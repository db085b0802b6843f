// What the subgraphs of one interpreter have in common: its variables, and who calls whom. The host offers
// them to the delegate one at a time, the main one first.
#pragma once

#include "delegate/host.h"
#include "runtime/runtime.h"
#include "tflite/variables.h"

// How a subgraph comes to run. Of several ways, the last in this list counts.
typedef enum {
    ENTRY,     // the user runs it
    INLINED,   // in its caller's partition, so that its own is never used
    LOOP_PART, // the host's WHILE or CALL_ONCE calls it; or the host is too old to tell
    BRANCH,    // the host's IF, CASE or composite calls it
} Calling;

typedef struct Module {
    struct Module *next;
    const void *main; // the context of subgraph 0, or NULL if the host is too old to tell
    int users;
    bool is_surveyed;
    VariableNames names;
    Variables *variables; // NULL unless all their users are ours
    Arena arena;
    struct Callee *callees;
} Module;

// The module of the host's interpreter, from this list of a delegate's or added to it. NULL if out of memory.
Module *module_open(Module **list, const Host *host);
void module_retain(Module *module);
// A module that no partition uses may still be needed for the next subgraph, which `lingers` allows.
void module_release(Module **list, Module *module, bool lingers);
void modules_free(Module *list);

bool module_note_call(Module *module, const void *context, Calling calling);
Calling module_calling(const Module *module, const void *context);
