#include "backends/cpu/machine.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

void add_kernels_portable(Kernels *kernels);
void add_kernels_avx2(Kernels *kernels);

static bool always(void) {
    return true;
}

#ifdef __x86_64__
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
#endif

static const struct {
    const char *name;
    bool (*available)(void);
    void (*add_kernels)(Kernels *kernels);
} SETS[] = {
    {"portable", always, add_kernels_portable},
#ifdef __x86_64__
    {"avx2", has_avx2, add_kernels_avx2},
#endif
};

const char *isa_name(int index) {
    return index < COUNT_OF(SETS) ? SETS[index].name : NULL;
}

static int64_t cache_size(int name, int64_t usual) {
    const long size = sysconf(name);
    return size > 0 ? size : usual;
}

bool machine_detect(Machine *machine, const char *cap, Error *error) {
    int set = COUNT_OF(SETS) - 1;
    while (*cap && set >= 0 && strcmp(SETS[set].name, cap) != 0) set--;
    if (set < 0) {
        char names[128] = "";
        for (int i = 0; i < COUNT_OF(SETS); i++)
            snprintf(names + strlen(names), sizeof names - strlen(names), i ? ", %s" : "%s", SETS[i].name);
        return FAIL(error, "option isa: '%s' is not one of %s", cap, names);
    }
    while (!SETS[set].available()) set--;
    *machine = (Machine){.isa = SETS[set].name,
                         .l1 = cache_size(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
                         .l2 = cache_size(_SC_LEVEL2_CACHE_SIZE, 512 << 10)};
    SETS[set].add_kernels(&machine->kernels);
    return true;
}
