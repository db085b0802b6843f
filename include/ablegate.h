// ablegate: a delegate and inference engine for TensorFlow Lite and LiteRT models.
//
// `options` is a list of "key=value" strings that ends with NULL, or NULL for the defaults; docs/options.md
// has the keys. It is read during the call only. A function that creates something returns NULL on failure
// and writes the reason to `error`, a buffer of `error_size` bytes, unless that is NULL. One that destroys
// accepts NULL. The structs are the library's: read them through the pointers it returns, as they may grow.
#ifndef ABLEGATE_H
#define ABLEGATE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ABLEGATE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

// As in "1.2.3".
ABLEGATE_API const char *ablegate_version(void);

typedef enum {
    ABLEGATE_NO_ERROR,
    ABLEGATE_BAD_MODEL,         // the file is no model, is damaged, or contradicts itself
    ABLEGATE_UNSUPPORTED_MODEL, // it needs an interpreter
    ABLEGATE_BAD_ARGUMENT,      // a path, an option, a name, a buffer, or an input's shape or values
    ABLEGATE_OUT_OF_MEMORY,     // the system's, or what the option max-memory-mb allows
    ABLEGATE_CANCELLED
} ablegate_error_code;

// Of the calling thread's last failed call, as errno is.
ABLEGATE_API ablegate_error_code ablegate_last_error_code(void);

// An option, for people to read.
typedef struct {
    const char *key, *values, *default_value, *help;
} ablegate_option;

// NULL past the last.
ABLEGATE_API const ablegate_option *ablegate_option_at(int index);

// Writes the name of the OpenCL device that option gpu-device knows by this index. False past the last.
ABLEGATE_API bool ablegate_gpu_name(int index, char *name, size_t size);

// ---- Inside a TensorFlow Lite or LiteRT interpreter ----

struct TfLiteDelegate;

// A delegate for TfLiteInterpreterOptionsAddDelegate or Interpreter::ModifyGraphWithDelegate. It may serve
// several interpreters at once, on any threads.
ABLEGATE_API struct TfLiteDelegate *ablegate_delegate_create(const char *const *options, char *error,
                                                             size_t error_size);

// The same as an opaque delegate, which reaches the runtime through its stable TfLiteOpaque* functions alone.
// Fails if no library in the process exports them.
ABLEGATE_API struct TfLiteDelegate *ablegate_opaque_delegate_create(const char *const *options, char *error,
                                                                    size_t error_size);

// Destroys either kind, once no interpreter will run with it again.
ABLEGATE_API void ablegate_delegate_destroy(struct TfLiteDelegate *delegate);

// ---- On its own: models ----

// A .tflite model, or the language model in a .litertlm file, and its packed weights. Any number of threads
// may use one at once.
typedef struct ablegate_model ablegate_model;

typedef enum {
    ABLEGATE_UNSUPPORTED,
    ABLEGATE_FLOAT32,
    ABLEGATE_FLOAT16,
    ABLEGATE_INT8,
    ABLEGATE_UINT8,
    ABLEGATE_INT16,
    ABLEGATE_INT32,
    ABLEGATE_INT64,
    ABLEGATE_BOOL,
    ABLEGATE_UINT16,
    ABLEGATE_UINT32,
    ABLEGATE_UINT64,
    ABLEGATE_COMPLEX64 // two floats: the real part, then the imaginary one
} ablegate_type;

enum { ABLEGATE_MAX_RANK = 8 };

// An input or an output. Its elements are dense and in row-major order.
typedef struct {
    const char *name; // the signature's name for it, or else the tensor's
    ablegate_type type;
    int rank;
    int32_t shape[ABLEGATE_MAX_RANK];
    uint32_t dynamic_axes; // bit i is set if the model leaves dimension i open
    float scale;           // real = scale * (value - zero_point); 0 if it is not quantised
    int32_t zero_point;
    size_t bytes;
    const void *data;     // in a session: the bound buffer, or an output's own once planned; otherwise NULL
    bool is_sized_by_run; // of a planned output: its shape depends on values, and each run sets it
} ablegate_tensor;

// An operator of the model.
typedef struct {
    const char *name;     // as in "CONV_2D"
    const char *declined; // why ablegate cannot run it, or NULL if it can
} ablegate_node;

// An entry point. Inputs and outputs are in the order that an interpreter lists them.
typedef struct {
    const char *name; // "" in a model that declares no signature
    int input_count, output_count, node_count;
    const ablegate_tensor *const *inputs, *const *outputs;
    const ablegate_node *const *nodes;
} ablegate_signature;

// Maps the file, which must not change while the model is open. A model with declined nodes opens too.
ABLEGATE_API ablegate_model *ablegate_model_open(const char *path, const char *const *options, char *error,
                                                 size_t error_size);

// The same from memory, which is not copied: it must be aligned to 4 bytes and outlive the model.
ABLEGATE_API ablegate_model *ablegate_model_open_memory(const void *data, size_t size,
                                                        const char *const *options, char *error,
                                                        size_t error_size);

// The model is freed once its sessions are destroyed too, in either order.
ABLEGATE_API void ablegate_model_close(ablegate_model *model);

// Signature 0 is the main graph. NULL past the last. The result lives as long as the model.
ABLEGATE_API const ablegate_signature *ablegate_model_signature(const ablegate_model *model, int index);

// A part of a .litertlm file, such as its tokenizer. docs/language-models.md lists the kinds.
typedef struct {
    int kind;
    const char *model_type; // the model that it is or belongs to, as in "tf_lite_embedder"; or ""
    const void *data;
    size_t bytes;
} ablegate_section;

// NULL past the last, and so always for a .tflite file. The result lives as long as the model.
ABLEGATE_API const ablegate_section *ablegate_model_section(const ablegate_model *model, int index);

// ---- On its own: sessions ----

// The shapes, working memory and state with which one signature runs. A session is for one thread at a time;
// the sessions of a model share its weights and may run at once. Its functions return false on failure, and
// it stays usable.
typedef struct ablegate_session ablegate_session;

// A NULL signature picks the main graph. Fails, naming them, if any of its nodes are declined.
ABLEGATE_API ablegate_session *ablegate_session_create(ablegate_model *model, const char *signature,
                                                       char *error, size_t error_size);
// The same, for a session that has the variables and the carried values of another, as inference has those
// that training changes, and decoding the cache that a prefill wrote. Sessions that share are for one thread
// at a time between them, and may be destroyed in any order.
ABLEGATE_API ablegate_session *ablegate_session_create_sharing(ablegate_session *other, const char *signature,
                                                               char *error, size_t error_size);
ABLEGATE_API void ablegate_session_destroy(ablegate_session *session);

// Why the session's last failed call failed.
ABLEGATE_API const char *ablegate_last_error(const ablegate_session *session);

// NULL past the last. The result lives as long as the session, and follows its resizing, binding and
// planning.
ABLEGATE_API const ablegate_tensor *ablegate_input(const ablegate_session *session, int index);
ABLEGATE_API const ablegate_tensor *ablegate_output(const ablegate_session *session, int index);

ABLEGATE_API bool ablegate_resize_input(ablegate_session *session, int index, const int32_t *shape, int rank);

// Runs then use the caller's buffer directly, until another is bound; NULL unbinds. A buffer is aligned to
// its element, and no output overlaps another buffer. An input's size is exactly the tensor's, an output's at
// least that. Every input must be bound; an output that is not is written to the session's own memory, where
// it stays until the next plan or run.
ABLEGATE_API bool ablegate_bind_input(ablegate_session *session, int index, const void *data, size_t bytes);
ABLEGATE_API bool ablegate_bind_output(ablegate_session *session, int index, void *data, size_t bytes);

// From now on the output is the input's value for the next run, and is updated in place where the graph
// allows. Both have one buffer of the session's, which starts as zeros; sessions that share have one for each
// input name. Binding the input copies a value into it, once. The input cannot be resized any more, nor the
// output bound.
ABLEGATE_API bool ablegate_carry(ablegate_session *session, int output, int input);

// Works out the output shapes and prepares weights and memory, as a run otherwise does first. No buffer need
// be bound yet.
ABLEGATE_API bool ablegate_plan(ablegate_session *session);

// Allocates only to plan for shapes that have no kept plan, and to start threads: in the first run that uses
// them, and whenever more of the model's sessions run at once than ever before.
ABLEGATE_API bool ablegate_run(ablegate_session *session);

// Makes the session's run fail before its next step, if it is running. Any thread may call it, and so may a
// signal handler. State is left as far as the run had come.
ABLEGATE_API void ablegate_cancel(ablegate_session *session);

// Returns recurrent state, variables and carried values, which otherwise last from run to run, to their
// start.
ABLEGATE_API void ablegate_reset(ablegate_session *session);

// What one kernel does: a node, or several that were fused.
typedef struct {
    int node;              // the first of them
    const char *operators; // as in "CONV_2D+ADD"; this and the next three are for people to read
    const char *backend, *kernel, *shapes;
    double multiply_adds;
    double seconds; // the mean of the runs since the plan's steps were first asked for
} ablegate_step;

// The steps of the current plan, in order. NULL past the last, or without a plan. The result lives until the
// next call on the session.
ABLEGATE_API const ablegate_step *ablegate_session_step(ablegate_session *session, int index);

#ifdef __cplusplus
}
#endif

#endif
