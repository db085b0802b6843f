// Failure reporting. A function that can fail returns false or NULL and leaves its reason in an Error.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// As ablegate_error_code. Most failures leave theirs open, for the API's entry point to tell from where it
// was.
typedef enum {
    CAUSE_OPEN,
    CAUSE_BAD_MODEL,
    CAUSE_UNSUPPORTED,
    CAUSE_BAD_ARGUMENT,
    CAUSE_MEMORY,
    CAUSE_CANCELLED
} Cause;

typedef struct {
    char text[1024];
    Cause cause;
} Error;

// Replaces the error's text. These all accept a NULL error.
void error_set(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
void error_out_of_memory(Error *error);
// Follows error_set, which leaves the cause open, and does nothing if it is not. Returns false.
bool error_set_cause(Error *error, Cause cause);
// Puts "context: " in front of the error's text.
void error_prefix(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Hands a failure to the API's caller: the text to its buffer, if there is one, and the cause to its thread.
// `cause` is for an error that has left that open. Returns false.
bool error_publish(const Error *error, Cause cause, char *buffer, size_t size);
Cause published_cause(void);

// For `return FAIL(error, "...")`.
#define FAIL(...) (error_set(__VA_ARGS__), false)
#define OUT_OF_MEMORY(error) (error_out_of_memory(error), false)
