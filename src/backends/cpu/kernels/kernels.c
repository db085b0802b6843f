#include "backends/cpu/kernels/kernels.h"

#define ADD_SOURCE(name) PER_ISA(add_##name)(kernels);

static int64_t peak(int rounds) {
    enum { SUMS = 12 }; // enough to hide the latency, and few enough for any set's registers
    volatile float opaque = 0.5F;
    const Vec factor = vec_splat(opaque);
    Vec sums[SUMS];
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = vec_splat(opaque);
    for (int i = 0; i < rounds; i++) {
        UNROLL for (int j = 0; j < SUMS; j++) sums[j] = vec_fma(sums[j], factor, factor);
    }
    UNROLL for (int i = 0; i < SUMS; i++) opaque = vec_total(sums[i]);
    return (int64_t)rounds * SUMS * LANES;
}

void PER_ISA(add_kernels)(Kernels *kernels) {
    kernels->peak = peak;
    kernels->products.lanes = LANES;
    kernels->products.mr = MR_FOR(NR_VECTORS);
    kernels->products.nr = NR_VECTORS * LANES;
    kernels->products.plain_cycles = PLAIN_CYCLES;
    PER_ISA(add_microkernels)(kernels);
    KERNEL_SOURCES(ADD_SOURCE)
}
