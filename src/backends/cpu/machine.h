// The processor: which kernels it runs, how large its caches are, and the tuning for its cores.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/tuning.h"

typedef struct {
    const char *isa;
    Kernels kernels;
    Kernels narrow; // with vectors half as wide, or with no lanes if the set has no such sibling
    Tuning tuning;
    int64_t l1, l2; // bytes of data cache that one core can count on
    bool in_order;  // its cores run instructions in order
    bool in_halves; // it has micro-kernels for fp16, and the options allow them
} Machine;

// The best instruction set that this processor has, up to `cap`, which may be empty.
bool machine_detect(Machine *machine, const char *cap, Error *error);

// What some micro-kernels need beyond their set. The first is vdpbf16ps or bfmmla, where it beats FMA.
bool has_fast_bf16(void);
bool has_amx_bf16(void);

// The names of this build's instruction sets, from the plainest; NULL past the last.
const char *isa_name(int index);
