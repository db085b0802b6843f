// How the command reports a failure.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { EXIT_USAGE = 2 };

// Prints "ablegate: " and the message on standard error.
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

// For `return FAIL("...")`.
#define FAIL(...) (complain(__VA_ARGS__), false)

// Zeroed memory. These end the command if there is none.
void *allocate(size_t count, size_t size);
void *reallocate(void *memory, size_t count, size_t size);
