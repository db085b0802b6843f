#include "backends/cpu/caches.h"

#include "base/maths.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LINE = 512, MOST_ENTRIES = 3 }; // both halves of L1, and L2

// Empty if there is no such file.
static const char *read_line(const char *folder, int entry, const char *name, char line[LINE]) {
    char path[LINE];
    snprintf(path, sizeof path, "%s/index%d/%s", folder, entry, name);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, LINE, file)) *line = 0;
    if (file) fclose(file);
    return line;
}

// The bits set in a mask such as 00000000,0000000f.
static int count_processors(const char *mask) {
    int count = 0;
    for (; *mask; mask++)
        if (isxdigit((unsigned char)*mask))
            count += __builtin_popcountl(strtoul((char[]){*mask, 0}, NULL, 16));
    return MAX(count, 1);
}

// glibc asks an x86 processor itself, which serves where a sandbox hides sysfs.
static Caches usual_caches(void) {
    long l1 = 0, l2 = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE), l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return (Caches){l1 > 0 ? l1 : 32 << 10, l2 > 0 ? l2 : 256 << 10};
}

Caches caches_detect(const char *folder) {
    Caches caches = usual_caches();
    int threads = 1; // of one core: those that share its L1
    for (int entry = 0; entry < MOST_ENTRIES; entry++) {
        char line[LINE];
        if (*read_line(folder, entry, "type", line) == 'I') continue;
        const char level = *read_line(folder, entry, "level", line);
        const int64_t kilobytes = strtol(read_line(folder, entry, "size", line), NULL, 10);
        const int sharers = count_processors(read_line(folder, entry, "shared_cpu_map", line));
        const int64_t size = CLAMP(kilobytes, 0, 1 << 20) << 10;
        if (level == '1') threads = sharers;
        if (level == '1' && size) caches.l1 = size;
        if (level == '2' && size) caches.l2 = size / MAX(sharers / threads, 1);
    }
    // A virtual machine may claim anything.
    return (Caches){CLAMP(caches.l1, 16 << 10, 128 << 10), CLAMP(caches.l2, 128 << 10, 4 << 20)};
}
