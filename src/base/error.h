// Failure reporting. A function that can fail returns false or NULL and leaves its reason in an Error.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// What a caller may want to tell from other failures. The API's entry points class the rest by where they
// are.
typedef enum { CAUSE_OTHER, CAUSE_MEMORY, CAUSE_CANCELLED } Cause;

typedef struct {
    char text[1024];
    Cause cause;
} Error;

// Replaces the error's text. These all accept a NULL error.
void error_set(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
void error_out_of_memory(Error *error);
// Follows error_set, which makes it CAUSE_OTHER. Returns false.
bool error_set_cause(Error *error, Cause cause);
// Puts "context: " in front of the error's text.
void error_prefix(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Copies the error's text to a caller's buffer, if there is one.
void error_copy(const Error *error, char *buffer, size_t size);

// For `return FAIL(error, "...")`.
#define FAIL(...) (error_set(__VA_ARGS__), false)
#define OUT_OF_MEMORY(error) (error_out_of_memory(error), false)
