// The sizes of the data caches.
#pragma once

#include <stdint.h>

typedef struct {
    int64_t l1, l2; // bytes that one core can count on
} Caches;

// `folder` is a processor's cache folder in sysfs. What it does not say comes from the C library, or is a
// usual size.
Caches caches_detect(const char *folder);
