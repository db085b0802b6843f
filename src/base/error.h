// Failure reporting. A function that can fail returns false or NULL and leaves its reason in an Error.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char text[1024];
} Error;

// Replaces the error's text. Both accept a NULL error.
void error_set(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Puts "context: " in front of the error's text.
void error_prefix(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Copies the error's text to a caller's buffer, if there is one.
void error_copy(const Error *error, char *buffer, size_t size);

// For `return FAIL(error, "...")`.
#define FAIL(...) (error_set(__VA_ARGS__), false)
#define OUT_OF_MEMORY(error) FAIL(error, "out of memory")
