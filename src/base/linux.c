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

// ---- Quotas ----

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

// ---- Processors ----

enum {
    // Linux rates the fastest processor 1024. One with less than this share of the best would hold up the end
    // of every step by about as much as it had helped.
    FAST_PERCENT = 60,
    IN_ORDER_CAPACITY = 400, // for the kernels that give no rating
    FULL_CAPACITY = 1024,
};

// By two fields of the MIDR register.
static bool runs_in_order(long implementer, long part) {
    enum { ARM = 0x41, QUALCOMM = 0x51 };
    static const struct {
        int implementer, part;
    } CORES[] = {
        {ARM, 0xd02},      // Cortex-A34
        {ARM, 0xd03},      // Cortex-A53
        {ARM, 0xd04},      // Cortex-A35
        {ARM, 0xd05},      // Cortex-A55
        {ARM, 0xd46},      // Cortex-A510
        {ARM, 0xd80},      // Cortex-A520
        {QUALCOMM, 0x801}, // Kryo 2xx Silver, an A53
        {QUALCOMM, 0x803}, // Kryo 3xx Silver, an A55
        {QUALCOMM, 0x805}, // Kryo 4xx Silver, an A55
    };
    for (int i = 0; i < COUNT_OF(CORES); i++)
        if (CORES[i].implementer == implementer && CORES[i].part == part) return true;
    return false;
}

// Each processor has a paragraph, with lines such as "CPU part\t: 0xd05".
static void find_in_order(const char *cpuinfo, cpu_set_t *in_order) {
    CPU_ZERO(in_order);
    FILE *file = fopen(cpuinfo, "re");
    if (!file) return;
    long cpu = 0, implementer = 0;
    for (char line[LINE]; fgets(line, sizeof line, file);) {
        char *value = line;
        const char *key = strsep(&value, ":");
        const long number = value ? strtol(value, NULL, 0) : 0;
        if (strstr(key, "processor") == key) cpu = CLAMP(number, 0, CPU_SETSIZE - 1);
        if (strstr(key, "CPU implementer")) implementer = number;
        if (strstr(key, "CPU part") && runs_in_order(implementer, number)) CPU_SET(cpu, in_order);
    }
    fclose(file);
}

FastCpus fast_cpus(const char *folder, const char *cpuinfo, const cpu_set_t *allowed) {
    cpu_set_t in_order;
    find_in_order(cpuinfo, &in_order);
    int16_t capacities[CPU_SETSIZE] = {0};
    FastCpus fast = {0};
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, allowed)) continue;
        char name[16];
        snprintf(name, sizeof name, "cpu%d", cpu);
        int64_t capacity = read_number(folder, name, "", "cpu_capacity", 0);
        if (capacity <= 0) capacity = CPU_ISSET(cpu, &in_order) ? IN_ORDER_CAPACITY : FULL_CAPACITY;
        capacities[cpu] = (int16_t)MIN(capacity, FULL_CAPACITY);
        if (capacities[cpu] > capacities[fast.fastest]) fast.fastest = cpu;
    }
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        fast.count += 100 * capacities[cpu] >= FAST_PERCENT * capacities[fast.fastest];
    fast.in_order = CPU_ISSET(fast.fastest, &in_order);
    return fast;
}

#define CPU_FOLDER "/sys/devices/system/cpu"
static FastCpus allowed_fast_cpus(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return (FastCpus){.count = INT_MAX};
#ifdef __aarch64__
    return fast_cpus(CPU_FOLDER, "/proc/cpuinfo", &allowed);
#else
    return (FastCpus){.count = CPU_COUNT(&allowed)}; // x86's small cores are fast enough to help
#endif
}

int usable_cpus(void) {
    const int fast = allowed_fast_cpus().count, quota = cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup");
    return MIN(fast, quota);
}

Core system_core(void) {
    const FastCpus fast = allowed_fast_cpus();
    char folder[64];
    snprintf(folder, sizeof folder, CPU_FOLDER "/cpu%d/cache", fast.fastest);
    return (Core){caches_detect(folder), fast.in_order};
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
    } CAPABILITIES[] = {[ARM_DOTPROD] = {AT_HWCAP, 20},
                        [ARM_FP16] = {AT_HWCAP, 10},
                        [ARM_I8MM] = {AT_HWCAP2, 13},
                        [ARM_BF16] = {AT_HWCAP2, 14}};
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
