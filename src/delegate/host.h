// What the delegate needs from the interpreter, its host. The classic and the opaque adapter each fill in one
// table of calls; everything else in this folder is written once, over that table.
#pragma once

#include "delegate/abi.h"
#include "tflite/view.h"

// What may change between two runs.
typedef struct {
    Shape shape; // only the rank, if that is above MAX_RANK
    void *data;
    size_t bytes;
    int allocation;
} HostBuffer;

// What never does.
typedef struct {
    const char *name;
    int type;
    bool is_variable;
    TfLiteQuantization quantization;
    const TfLiteSparsity *sparsity;
    uint32_t open_axes; // bit i is set if the model leaves dimension i for the user to choose
} HostTensor;

typedef struct Delegate Delegate;

// `context` is the host's handle on one subgraph.
typedef struct {
    // These work only while the delegate is being applied.
    bool (*plan)(void *context, const TfLiteIntArray **nodes);
    bool (*node)(void *context, int index, NodeView *node);
    bool (*mark_outputs)(void *context, bool *is_output); // the subgraph's own, by tensor index
    bool (*replace)(void *context, const TfLiteIntArray *nodes, Delegate *delegate);
    // Another subgraph's context, on which they work too until it is released. Fails in silence if there is
    // none, or the host is older than 2.14.
    bool (*acquire)(void *context, int subgraph, void **acquired);
    void (*release)(void *context, int subgraph);
    // An interface has one of these. The second gives the model's file, or NULL.
    bool (*ports)(void *context, Ports *ports);
    const void *(*model_bytes)(void *context, size_t *size);
    // Stops later delegates from reordering the partitions. NULL if the interface cannot.
    void (*keep_order)(void *context);

    int (*tensor_count)(void *context);
    void (*tensor)(void *context, int index, HostTensor *tensor);
    void (*buffer)(void *context, int index, HostBuffer *buffer);
    bool (*resize)(void *context, int index, TfLiteIntArray *dims); // takes `dims`, which is from malloc
    void (*make_dynamic)(void *context, int index);
    void (*make_set_in_prepare)(void *context, int index); // NULL if the interface cannot
    void (*clear_data)(void *context, int index);          // likewise
    int (*threads)(void *context);                         // below 1 if not set
    void (*report)(void *context, const char *message);
} HostCalls;

typedef struct {
    const HostCalls *calls;
    void *context;
} Host;

bool host_resize(const Host *host, int tensor, const Shape *shape, Error *error);
// Adds a line to the error that the host will give its user.
void host_report(const Host *host, const Error *error);
