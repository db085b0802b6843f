// Cache sizes are read from folders like those that Linux shows for real processors.
#include "base/linux.h"
#include "base/maths.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct {
    const char *name, *l1, *l1_map, *l2, *l2_map;
    int l1_kilobytes, l2_kilobytes;
} PROCESSORS[] = {
    {"a private L2", "64K", "00000001", "1024K", "00000001", 64, 1024},
    {"an L2 for four cores", "32K", "1", "1024K", "f", 32, 256},
    {"two threads on a core", "48K", "00000001,00000001", "2048K", "00000001,00000001", 48, 2048},
    {"nonsense", "1K", "", "99999999999999999999K", "?", 16, 4096},
};

static void write_entry(int entry, const char *type, const char *level, const char *size, const char *map) {
    const char *const names[] = {"type", "level", "size", "shared_cpu_map"}, *const lines[] = {type, level,
                                                                                               size, map};
    char path[64];
    snprintf(path, sizeof path, "index%d", entry);
    mkdir(path, 0700);
    for (int i = 0; i < COUNT_OF(names); i++) {
        snprintf(path, sizeof path, "index%d/%s", entry, names[i]);
        FILE *file = fopen(path, "w");
        if (!file || fprintf(file, "%s\n", lines[i]) < 0 || fclose(file)) abort();
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int main(void) {
    char folder[] = "/tmp/ablegate-caches-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder)) abort();
    const Caches usual = caches_detect(folder);
    int failed = usual.l1 < 16 << 10 || usual.l2 < usual.l1;
    for (int i = 0; i < COUNT_OF(PROCESSORS); i++) {
        write_entry(0, "Data", "1", PROCESSORS[i].l1, PROCESSORS[i].l1_map);
        write_entry(1, "Instruction", "1", "96K", PROCESSORS[i].l1_map);
        write_entry(2, "Unified", "2", PROCESSORS[i].l2, PROCESSORS[i].l2_map);
        const Caches caches = caches_detect(folder);
        if (caches.l1 >> 10 == PROCESSORS[i].l1_kilobytes && caches.l2 >> 10 == PROCESSORS[i].l2_kilobytes)
            continue;
        printf("%s: %d and %d bytes\n", PROCESSORS[i].name, (int)caches.l1, (int)caches.l2);
        failed++;
    }
    nftw(folder, remove_entry, 4, FTW_DEPTH);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
