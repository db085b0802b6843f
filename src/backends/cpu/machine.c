#include "backends/cpu/machine.h"

#include "base/system.h"

#include <stdio.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>

// The builtin also checks that the system saves the wider registers. VNNI adds none.
static bool has_avx2(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

#ifdef EMULATED // the tests' build, in which the later sets are made of AVX2
#define has_avxvnni has_avx2
#define has_avx512 has_avx2
#define has_avx512vnni has_avx2
#define has_amx has_avx2
#define is_double_pumped() false

bool has_fast_bf16(void) {
    return true;
}

bool has_amx_bf16(void) {
    return true;
}
#else
static bool has_avxvnni(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & 1U << 4);
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512vnni(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return has_avx512() && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (c & 1U << 11);
}

static bool has_amx(void) {
    enum { TILES_AND_INT8 = 3U << 24 };
    unsigned a = 0, b = 0, c = 0, d = 0;
    return has_avx512vnni() && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
           (d & TILES_AND_INT8) == TILES_AND_INT8 && request_amx();
}

static bool has_avx512_bf16(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & 1U << 5);
}

// Intel's cores start at most half as many vdpbf16ps as FMAs, and so gain nothing by it.
bool has_fast_bf16(void) {
    return __builtin_cpu_is("amd") && has_avx512_bf16();
}

bool has_amx_bf16(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & 1U << 22) && has_avx512_bf16();
}

// Zen 4 works on 512 bits in two halves.
static bool is_double_pumped(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __builtin_cpu_is("amd") && __get_cpuid(1, &a, &b, &c, &d) &&
           (a >> 8 & 0xf) + (a >> 20 & 0xff) == 0x19;
}
#endif

#define SETS(FULL, EXTENSION)                                                                                \
    FULL(avx2) EXTENSION(avxvnni, avx2) FULL(avx512) EXTENSION(avx512vnni, avx512) EXTENSION(amx, avx512vnni)
#elif defined(__aarch64__)
static bool has_neon(void) {
    return true;
}

// The set includes fp16 arithmetic, which every core with a dot product has.
static bool has_dotprod(void) {
    return has_arm_feature(ARM_DOTPROD) && has_arm_feature(ARM_FP16);
}

static bool has_i8mm(void) {
    return has_dotprod() && has_arm_feature(ARM_I8MM);
}

bool has_fast_bf16(void) {
    return has_arm_feature(ARM_BF16);
}

#define SETS(FULL, EXTENSION) FULL(neon) EXTENSION(dotprod, neon) EXTENSION(i8mm, dotprod)
#else
#define SETS(FULL, EXTENSION)
#endif

static bool has_portable(void) {
    return true;
}

// A full set has every kernel. An extension adds and replaces micro-kernels in the set that it builds on.
#define DECLARE_FULL(isa) void add_kernels_##isa(Kernels *kernels);
#define DECLARE_EXTENSION(isa, base) void add_microkernels_##isa(Kernels *kernels);
#define IF_BUILT(isa, function) (BUILT_##isa ? function : NULL)
#define LIST_FULL(isa) {#isa, NULL, has_##isa, IF_BUILT(isa, add_kernels_##isa)},
#define LIST_EXTENSION(isa, base) {#isa, #base, has_##isa, IF_BUILT(isa, add_microkernels_##isa)},

DECLARE_FULL(portable)
SETS(DECLARE_FULL, DECLARE_EXTENSION)

static const struct {
    const char *name, *base;
    bool (*available)(void);
    void (*add)(Kernels *kernels);
} TABLE[] = {LIST_FULL(portable) SETS(LIST_FULL, LIST_EXTENSION)};

// -1 if there is none.
static int find_set(const char *name) {
    int set = COUNT_OF(TABLE) - 1;
    while (set >= 0 && strcmp(TABLE[set].name, name) != 0) set--;
    return set;
}

// Gives the full set that it builds on.
// NOLINTNEXTLINE(misc-no-recursion): as deep as a set has bases
static int add_set(int set, Kernels *kernels) {
    const int full = TABLE[set].base ? add_set(find_set(TABLE[set].base), kernels) : set;
    TABLE[set].add(kernels);
    return full;
}

// The table has the cycles of a usual core.
static void scale_cycles(ProductKernels *products, const Tuning *tuning) {
    for (int i = 0; i < products->microkernels.count; i++) {
        Microkernel *row = &products->microkernels.rows[i];
        row->cycles *= (float)(tuning->vectors.wide_cycles_factor *
                               (row->is_for_in_order ? tuning->vectors.in_order_rows_factor : 1));
    }
    products->plain_cycles *= (float)tuning->vectors.wide_cycles_factor;
}

#ifdef __x86_64__
static void add_narrow_vectors(Machine *machine) {
    add_kernels_avx2(&machine->narrow);
    if (!is_double_pumped()) return;
    machine->tuning = tuning_for(CORE_DOUBLE_PUMPED);
    machine->kernels.products.plain_cycles = machine->narrow.products.plain_cycles;
}
#endif

const char *isa_name(int index) {
    return index < COUNT_OF(TABLE) ? TABLE[index].name : NULL;
}

bool machine_detect(Machine *machine, const char *cap, Error *error) {
    int set = *cap ? find_set(cap) : COUNT_OF(TABLE) - 1;
    if (set < 0) {
        char names[128] = "";
        for (int i = 0; i < COUNT_OF(TABLE); i++)
            snprintf(names + strlen(names), sizeof names - strlen(names), i ? ", %s" : "%s", TABLE[i].name);
        return FAIL(error, "option isa: '%s' is not one of %s", cap, names);
    }
    while (!TABLE[set].add || !TABLE[set].available()) set--;
    const Core core = system_core();
    memset(machine, 0, sizeof *machine);
    machine->isa = TABLE[set].name;
    machine->l1 = core.caches.l1;
    machine->l2 = core.caches.l2;
    machine->in_order = core.in_order;
    machine->tuning = tuning_for(core.in_order ? CORE_IN_ORDER : CORE_USUAL);
#ifdef __x86_64__
    if (add_set(set, &machine->kernels) == find_set("avx512")) add_narrow_vectors(machine);
#else
    add_set(set, &machine->kernels);
#endif
    scale_cycles(&machine->kernels.products, &machine->tuning);
    return true;
}
