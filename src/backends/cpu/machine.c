#include "backends/cpu/machine.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>

static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avxvnni(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & 1U << 4);
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512vnni(void) {
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}

#define SETS(FULL, EXTENSION) FULL(avx2) EXTENSION(avxvnni, avx2) FULL(avx512) EXTENSION(avx512vnni, avx512)
#elif defined(__aarch64__)
#include <sys/auxv.h>

static bool has_neon(void) {
    return true;
}

static bool has_dotprod(void) {
    return getauxval(AT_HWCAP) & 1UL << 20;
}

static bool has_i8mm(void) {
    return has_dotprod() && (getauxval(AT_HWCAP2) & 1UL << 13);
}

#define SETS(FULL, EXTENSION) FULL(neon) EXTENSION(dotprod, neon) EXTENSION(i8mm, neon)
#else
#define SETS(FULL, EXTENSION)
#endif

static bool has_portable(void) {
    return true;
}

// A full set has every kernel. An extension replaces the integer products of the set that it builds on.
#define DECLARE_FULL(isa) void add_kernels_##isa(Kernels *kernels);
#define DECLARE_EXTENSION(isa, base) void add_gemm_integer_##isa(Kernels *kernels);
#define LIST_FULL(isa) {#isa, has_##isa, add_kernels_##isa, NULL},
#define LIST_EXTENSION(isa, base) {#isa, has_##isa, add_kernels_##base, add_gemm_integer_##isa},

DECLARE_FULL(portable)
SETS(DECLARE_FULL, DECLARE_EXTENSION)

static const struct {
    const char *name;
    bool (*available)(void);
    void (*add_kernels)(Kernels *kernels), (*extend)(Kernels *kernels);
} TABLE[] = {LIST_FULL(portable) SETS(LIST_FULL, LIST_EXTENSION)};

const char *isa_name(int index) {
    return index < COUNT_OF(TABLE) ? TABLE[index].name : NULL;
}

static int64_t cache_size(int name, int64_t usual) {
    const long size = sysconf(name);
    return size > 0 ? size : usual;
}

bool machine_detect(Machine *machine, const char *cap, Error *error) {
    int set = COUNT_OF(TABLE) - 1;
    while (*cap && set >= 0 && strcmp(TABLE[set].name, cap) != 0) set--;
    if (set < 0) {
        char names[128] = "";
        for (int i = 0; i < COUNT_OF(TABLE); i++)
            snprintf(names + strlen(names), sizeof names - strlen(names), i ? ", %s" : "%s", TABLE[i].name);
        return FAIL(error, "option isa: '%s' is not one of %s", cap, names);
    }
    while (!TABLE[set].available()) set--;
    *machine = (Machine){.isa = TABLE[set].name,
                         .l1 = cache_size(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
                         .l2 = cache_size(_SC_LEVEL2_CACHE_SIZE, 512 << 10)};
    TABLE[set].add_kernels(&machine->kernels);
    if (TABLE[set].extend) TABLE[set].extend(&machine->kernels);
    return true;
}
