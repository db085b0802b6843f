#include "fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("ablegate: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

static void *checked(void *memory) {
    if (memory) return memory;
    complain("out of memory");
    exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size) {
    return checked(calloc(count ? count : 1, size));
}

void *reallocate(void *memory, size_t count, size_t size) {
    return checked(reallocarray(memory, count, size));
}
