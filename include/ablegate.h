// ablegate: a delegate and inference engine for TensorFlow Lite and LiteRT models.
//
// `options` is a list of "key=value" strings that ends with NULL, or NULL for the defaults; docs/options.md
// has the keys. It is read during the call only.
#ifndef ABLEGATE_H
#define ABLEGATE_H

#include <stddef.h>

#define ABLEGATE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

struct TfLiteDelegate;

// A delegate for TfLiteInterpreterOptionsAddDelegate or Interpreter::ModifyGraphWithDelegate. It may serve
// several interpreters at once, on any threads. On failure the result is NULL, and the reason is written to
// `error`, a buffer of `error_size` bytes, unless that is NULL.
ABLEGATE_API struct TfLiteDelegate *ablegate_delegate_create(const char *const *options, char *error,
                                                             size_t error_size);

// The same as an opaque delegate, which reaches the runtime through its stable TfLiteOpaque* functions alone.
// Fails if no library in the process exports them.
ABLEGATE_API struct TfLiteDelegate *ablegate_opaque_delegate_create(const char *const *options, char *error,
                                                                    size_t error_size);

// Destroys either kind, once no interpreter will run with it again. Accepts NULL.
ABLEGATE_API void ablegate_delegate_destroy(struct TfLiteDelegate *delegate);

#ifdef __cplusplus
}
#endif

#endif
