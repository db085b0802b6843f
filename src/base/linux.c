// system.h on Linux. It spells out the kernel's numbers, as musl and old C libraries have no names for them.
#include "base/linux.h"

#include "base/maths.h"

#include <ctype.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// ---- Processors ----

// The number at `position` in a file of one line, or 0 for anything else, such as "max".
static int64_t read_number(const char *mount, const char *hierarchy, const char *group, const char *name,
                           int position) {
    char text[1024];
    snprintf(text, sizeof text, "%s/%s%s/%s", mount, hierarchy, group, name);
    FILE *file = fopen(text, "re");
    if (!file) return 0;
    int64_t number = 0;
    char *rest = fgets(text, sizeof text, file);
    for (int i = 0; rest && i <= position; i++) number = strtoll(rest, &rest, 10);
    fclose(file);
    return number;
}

// Version 2 has one hierarchy, with no name. Version 1 mounts each under the names of its controllers.
static int group_cpus(const char *mount, const char *hierarchy, const char *group) {
    const int64_t quota =
        read_number(mount, hierarchy, group, *hierarchy ? "cpu.cfs_quota_us" : "cpu.max", 0);
    if (quota <= 0) return INT_MAX;
    const int64_t period = *hierarchy ? read_number(mount, hierarchy, group, "cpu.cfs_period_us", 0)
                                      : read_number(mount, hierarchy, group, "cpu.max", 1);
    return period > 0 ? (int)MIN((quota - 1) / period + 1, INT_MAX) : INT_MAX;
}

// A container often sees its own group at the root of the mount, so folders on the way may be missing.
int cgroup_cpus(const char *membership, const char *mount) {
    FILE *file = fopen(membership, "re");
    if (!file) return INT_MAX;
    int cpus = INT_MAX;
    char line[1024];
    while (fgets(line, sizeof line, file)) { // as in "0::/a/b" or "4:cpu,cpuacct:/a/b"
        char *group = line;
        strsep(&group, ":");
        const char *hierarchy = strsep(&group, ":");
        if (!group || (*hierarchy && !strstr(hierarchy, "cpu"))) continue;
        for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
            *end = 0;
            const int limit = group_cpus(mount, hierarchy, group);
            cpus = MIN(cpus, limit);
        }
    }
    fclose(file);
    return cpus;
}

int allowed_cpus(void) {
    cpu_set_t set;
    const int listed = sched_getaffinity(0, sizeof set, &set) ? INT_MAX : CPU_COUNT(&set);
    const int quota = cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup");
    return MIN(listed, quota);
}

// ---- Caches ----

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

// Where cores differ, the first is usually a small one, and what fits its caches fits all.
Caches system_caches(void) {
    return caches_detect("/sys/devices/system/cpu/cpu0/cache");
}

// ---- Instruction sets ----

#ifdef __x86_64__
bool request_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#elif defined(__aarch64__)
bool has_arm_feature(ArmFeature feature) {
    static const struct {
        int word, bit;
    } CAPABILITIES[] = {
        [ARM_DOTPROD] = {AT_HWCAP, 20}, [ARM_I8MM] = {AT_HWCAP2, 13}, [ARM_BF16] = {AT_HWCAP2, 14}};
    return getauxval((unsigned long)CAPABILITIES[feature].word) >> CAPABILITIES[feature].bit & 1;
}
#endif

// ---- Threads ----

enum { FUTEX_PRIVATE_WAIT = 128, FUTEX_PRIVATE_WAKE = 129 };

void sleep_while(_Atomic int *word, int value) {
    syscall(SYS_futex, word, FUTEX_PRIVATE_WAIT, value, NULL, NULL, 0);
}

void wake_all(_Atomic int *word) {
    syscall(SYS_futex, word, FUTEX_PRIVATE_WAKE, INT_MAX, NULL, NULL, 0);
}

// ---- Memory ----

void prefer_huge_pages(void *start, size_t size) {
    madvise(start, size, MADV_HUGEPAGE);
}

Mapping find_mapping(const void *inside) {
    Mapping mapping = {0};
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return mapping;
    const uintptr_t address = (uintptr_t)inside;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0) { // as in "7f00a000-7f00c000 r--s ...", in rising order
        char *rest = NULL;
        const uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        if (end <= address) continue;
        if (start <= address)
            mapping = (Mapping){(char *)inside - (address - start), end - start, !strncmp(rest, " r--s", 5)};
        break;
    }
    free(line);
    fclose(maps);
    return mapping;
}

void drop_pages(void *start, size_t size) {
    const size_t page = (size_t)getpagesize(), skipped = -(uintptr_t)start % page;
    if (size > skipped) madvise((char *)start + skipped, (size - skipped) / page * page, MADV_DONTNEED);
}
