// The state behind either kind of delegate. It may serve several interpreters at once.
#pragma once

#include "delegate/claim.h"

#include <stdatomic.h>

#define DELEGATE_NAME "ablegate"

struct Delegate {
    Engine *engine;
    Module *modules;

    TfLiteDelegate *handle; // what the user holds
    void (*free_handle)(TfLiteDelegate *handle);

    // The user's, and one for each partition: Python may destroy the delegate before the interpreter.
    atomic_int references;
};

// Returns the handle that the adapter's `new_handle` makes for it, or NULL.
TfLiteDelegate *delegate_create(const Options *options, TfLiteDelegate *(*new_handle)(Delegate *),
                                void (*free_handle)(TfLiteDelegate *), Error *error);
void delegate_retain(Delegate *delegate);
void delegate_release(Delegate *delegate);

// Takes over what it can of one subgraph.
Status delegate_apply(Delegate *delegate, Host host);
// The claim that the calling thread is applying. The host creates partitions from inside delegate_apply, and
// has no way to pass it along.
const Claim *current_claim(void);
