// The few structures of TFLite's C interface that a delegate touches, laid out as in every release
// since 2.13. Declaring them here is what lets one binary serve all those releases and link to none.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { STATUS_OK, STATUS_ERROR } Status;

enum { BUILTIN_DELEGATE = 51 };
enum { HOST_TYPE_RESOURCE = 14 };
enum {
    ALLOCATION_CONSTANT = 1,
    ALLOCATION_ARENA = 2,
    ALLOCATION_DYNAMIC = 4,        // sized during a run
    ALLOCATION_SET_IN_PREPARE = 5, // and constant until the next prepare
    ALLOCATION_CUSTOM = 6,
    ALLOCATION_BOUND_LATE = 8, // CompiledModel's inputs and outputs, which get their memory at the run
};
enum { QUANTIZATION_NONE, QUANTIZATION_AFFINE, QUANTIZATION_BLOCKWISE };

// The delegate infers shapes itself. With any other flags some models fail, or silently keep stale shapes.
enum { DELEGATE_ALLOWS_DYNAMIC_TENSORS = 1 };

typedef struct {
    int32_t size;
    int32_t data[];
} TfLiteIntArray;

typedef struct {
    int32_t size;
    float data[];
} TfLiteFloatArray;

typedef struct {
    const TfLiteFloatArray *scales;
    const TfLiteIntArray *zero_points; // some releases keep just one when all channels share it
    int32_t axis;
} TfLiteAffineQuantization;

typedef struct {
    int32_t scales, zero_points; // tensors
    int32_t block_size;
} TfLiteBlockwiseQuantization;

typedef struct {
    int type;
    const void *parameters;
} TfLiteQuantization;

typedef struct {
    int compressed, dense_size;
    const TfLiteIntArray *segments, *indices;
} TfLiteDimensionMetadata;

typedef struct {
    const TfLiteIntArray *traversal_order, *block_map;
    const TfLiteDimensionMetadata *levels;
    int level_count;
} TfLiteSparsity;

// The C++ object that holds a model's file.
typedef struct HostAllocation {
    const struct {
        const void *destructors[2];
        const void *(*base)(const struct HostAllocation *allocation);
        size_t (*bytes)(const struct HostAllocation *allocation);
    } * methods;
} HostAllocation;

typedef struct TfLiteContext TfLiteContext;
typedef struct TfLiteDelegate TfLiteDelegate;

typedef struct {
    int type;
    void *data;
    const TfLiteIntArray *dims;
    float scale;
    int32_t zero_point;
    int allocation_type;
    size_t bytes;
    const struct HostAllocation *allocation; // of a constant
    const char *name;
    TfLiteDelegate *delegate;
    int buffer_handle;
    bool data_is_stale, is_variable;
    TfLiteQuantization quantization;
    const TfLiteSparsity *sparsity;
    const TfLiteIntArray *dims_signature;
} TfLiteTensor;

typedef struct {
    const TfLiteIntArray *inputs, *outputs, *intermediates, *temporaries;
    void *user_data;
    const void *builtin_data, *custom_data;
    int custom_data_size;
    TfLiteDelegate *delegate;
    bool might_have_side_effect;
} TfLiteNode;

typedef struct {
    void *(*init)(TfLiteContext *context, const char *parameters, size_t length);
    void (*free)(TfLiteContext *context, void *user_data);
    Status (*prepare)(TfLiteContext *context, TfLiteNode *node);
    Status (*invoke)(TfLiteContext *context, TfLiteNode *node);
    const void *profiling_string;
    int32_t builtin_code;
    const char *custom_name;
    int version;
    // It is passed by value and has grown between releases: whatever a host reads beyond here must be zero.
    const void *padding[11];
} TfLiteRegistration;

typedef struct {
    TfLiteDelegate *delegate;
    const TfLiteIntArray *nodes, *inputs, *outputs;
} TfLiteDelegateParams;

struct TfLiteContext {
    size_t tensor_count;
    Status (*get_execution_plan)(TfLiteContext *context, const TfLiteIntArray **plan);
    TfLiteTensor *tensors; // may move between any two calls
    void *implementation;
    Status (*resize_tensor)(TfLiteContext *context, TfLiteTensor *tensor, TfLiteIntArray *dims);
    void (*report_error)(TfLiteContext *context, const char *format, ...);
    const void *add_tensors;
    Status (*get_node)(TfLiteContext *context, int index, TfLiteNode **node,
                       TfLiteRegistration **registration);
    Status (*replace_nodes)(TfLiteContext *context, TfLiteRegistration registration,
                            const TfLiteIntArray *nodes, TfLiteDelegate *delegate);
    int recommended_threads;
    const void *unused[9];
    Status (*preview_partitions)(TfLiteContext *context, const TfLiteIntArray *nodes,
                                 TfLiteDelegateParams **partitions, int *count);
    const void *unused_too[3];
    // Before 2.14 these two are other data of the host's.
    Status (*acquire_subgraph)(TfLiteContext *context, int index, TfLiteContext **acquired);
    Status (*release_subgraph)(TfLiteContext *context, int index);
};

struct TfLiteDelegate {
    void *data;
    Status (*prepare)(TfLiteContext *context, TfLiteDelegate *delegate);
    const void *buffer_handle_callbacks[3];
    int64_t flags;
    const void *opaque_builder;
};

_Static_assert(sizeof(void *) == 8,
               "on 32-bit targets TfLiteRegistration would have to match the host's size");
_Static_assert(sizeof(TfLiteTensor) == 112 && offsetof(TfLiteContext, acquire_subgraph) == 184,
               "host layout");
