#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(Error *error, const char *format, ...) {
    if (!error) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    error->cause = CAUSE_OPEN;
}

bool error_set_cause(Error *error, Cause cause) {
    if (error && !error->cause) error->cause = cause;
    return false;
}

void error_out_of_memory(Error *error) {
    error_set(error, "out of memory");
    error_set_cause(error, CAUSE_MEMORY);
}

void error_prefix(Error *error, const char *format, ...) {
    if (!error) return;
    const Error inner = *error;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    const size_t used = strlen(error->text);
    snprintf(error->text + used, sizeof error->text - used, ": %.*s", (int)sizeof inner.text - 3, inner.text);
}

static _Thread_local Cause published;

bool error_publish(const Error *error, Cause cause, char *buffer, size_t size) {
    if (buffer) snprintf(buffer, size, "%s", error->text);
    published = error->cause ? error->cause : cause;
    return false;
}

Cause published_cause(void) {
    return published;
}
