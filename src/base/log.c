#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

void log_message(LogLevel threshold, LogLevel level, const char *format, ...) {
    static const char *const NAMES[] = {"trace", "debug", "info", "warning", "error", "fatal"};
    if (level < threshold) return;
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr);
    fprintf(stderr, "ablegate %s: ", NAMES[level]);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    funlockfile(stderr);
    va_end(arguments);
}
