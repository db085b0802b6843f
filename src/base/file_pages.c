#include "base/file_pages.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// MADV_DONTNEED would zero a model that is held in ordinary memory, and only this file tells the two apart.
void release_file_pages(const void *inside) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return;
    const uintptr_t address = (uintptr_t)inside;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0) { // as in "7f00a000-7f00c000 r--s ...", in rising order
        char *rest = NULL;
        const uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        if (end <= address) continue;
        if (start <= address && !strncmp(rest, " r--s", 5))
            madvise((char *)inside - (address - start), end - start, MADV_DONTNEED);
        break;
    }
    free(line);
    fclose(maps);
}
