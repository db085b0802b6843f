// Messages on standard error. The threshold is the caller's, so each delegate logs as its own options say.
#pragma once

typedef enum { LOG_TRACE, LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERROR, LOG_FATAL } LogLevel;

// Writes one line if `level` is at least `threshold`.
void log_message(LogLevel threshold, LogLevel level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
