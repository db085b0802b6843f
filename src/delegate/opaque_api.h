// The functions of TFLite's stable delegate interface, found in whichever library of the process exports
// them.
#pragma once

#include "delegate/abi.h"

typedef struct OpaqueNode OpaqueNode;
typedef struct OpaqueTensor OpaqueTensor;
typedef struct Operator Operator;

typedef struct {
    void *data;
    Status (*prepare)(void *context, TfLiteDelegate *handle, void *data);
    const void *buffer_handle_callbacks[3];
    int64_t flags;
} OpaqueDelegateBuilder;

typedef struct {
    TfLiteDelegate *handle;
    void *data;
    const TfLiteIntArray *nodes, *inputs, *outputs;
} OpaqueDelegateParams;

// X(result, family, name, parameters) stands for TfLiteOpaque<family><name>, or TfLiteOperator<name>.
// Older hosts take no fourth argument in OperatorCreate, and ignore it.
// clang-format off
#define OPAQUE_FUNCTIONS(X)                                                                                    \
    X(TfLiteDelegate *, Delegate, Create, (const OpaqueDelegateBuilder *))                                     \
    X(void, Delegate, Delete, (TfLiteDelegate *))                                                              \
    X(void *, Delegate, GetData, (const TfLiteDelegate *))                                                     \
    X(Status, Context, GetExecutionPlan, (void *, const TfLiteIntArray **))                                    \
    X(Status, Context, GetNodeAndRegistration, (void *, int, OpaqueNode **, Operator **))                      \
    X(Status, Context, AcquireSubgraphContext, (void *, int, void **))                                         \
    X(Status, Context, ReleaseSubgraphContext, (void *, int))                                                  \
    X(Status, Context, GetInputs, (void *, const int32_t **, int *))                                           \
    X(Status, Context, GetOutputs, (void *, const int32_t **, int *))                                          \
    X(Status, Context, ReplaceNodeSubsetsWithDelegateKernels,                                                  \
      (void *, Operator *, const TfLiteIntArray *, TfLiteDelegate *))                                          \
    X(size_t, Context, GetNumTensors, (void *))                                                                \
    X(OpaqueTensor *, Context, GetOpaqueTensor, (void *, int))                                                 \
    X(Status, Context, ResizeTensor, (void *, OpaqueTensor *, TfLiteIntArray *))                               \
    X(void, Context, ReportError, (void *, const char *, ...))                                                 \
    X(Status, Node, Inputs, (const OpaqueNode *, const int32_t **, int *))                                     \
    X(Status, Node, Outputs, (const OpaqueNode *, const int32_t **, int *))                                    \
    X(void *, Node, GetUserData, (const OpaqueNode *))                                                         \
    X(void *, Node, GetBuiltinData, (const OpaqueNode *))                                                      \
    X(Status, Node, GetCustomInitialData, (const OpaqueNode *, const void **, int *))                          \
    X(const char *, Tensor, Name, (const OpaqueTensor *))                                                      \
    X(int, Tensor, Type, (const OpaqueTensor *))                                                               \
    X(int, Tensor, IsVariable, (const OpaqueTensor *))                                                         \
    X(TfLiteQuantization, Tensor, GetQuantization, (const OpaqueTensor *))                                     \
    X(int32_t, Tensor, NumDims, (const OpaqueTensor *))                                                        \
    X(int32_t, Tensor, Dim, (const OpaqueTensor *, int32_t))                                                   \
    X(Status, Tensor, GetNumDimsSignature, (const OpaqueTensor *, int32_t *))                                  \
    X(Status, Tensor, GetDimSignature, (const OpaqueTensor *, int32_t, int32_t *))                             \
    X(void *, Tensor, Data, (const OpaqueTensor *))                                                            \
    X(size_t, Tensor, ByteSize, (const OpaqueTensor *))                                                        \
    X(int, Tensor, GetAllocationType, (const OpaqueTensor *))                                                  \
    X(void, Tensor, SetAllocationTypeToDynamic, (OpaqueTensor *))                                              \
    X(Operator *, Operator, Create, (int, const char *, int, void *))                                          \
    X(void, Operator, SetInit, (Operator *, void *(*)(void *, const char *, size_t)))                          \
    X(void, Operator, SetFree, (Operator *, void (*)(void *, void *)))                                         \
    X(void, Operator, SetPrepare, (Operator *, Status (*)(void *, OpaqueNode *)))                              \
    X(void, Operator, SetInvoke, (Operator *, Status (*)(void *, OpaqueNode *)))                               \
    X(int, Operator, GetBuiltInCode, (const Operator *))                                                       \
    X(int, Operator, GetVersion, (const Operator *))                                                           \
    X(const char *, Operator, GetCustomName, (const Operator *))
// clang-format on

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration
#define DECLARE(result, family, name, parameters) result(*family##name) parameters;
    OPAQUE_FUNCTIONS(DECLARE)
#undef DECLARE
} OpaqueApi;

// The host calls a kernel with nothing but opaque handles, so there can be only one table in a process.
extern OpaqueApi tflite;

// Fills the table from the first library that has every function, and keeps that library loaded.
bool opaque_find_host(void);
