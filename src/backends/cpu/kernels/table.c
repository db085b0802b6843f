#include "backends/cpu/kernels/kernels.h"

#define ADD_SOURCE(name) PER_ISA(add_##name)(kernels);

static int64_t peak(int turns) {
    enum { SUMS = 12 }; // enough to hide the latency, and few enough for any set's registers
    volatile float opaque = 0.5F;
    const Vec factor = vec_splat(opaque);
    Vec sums[SUMS];
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = vec_splat(opaque);
    for (int turn = 0; turn < turns; turn++) {
        UNROLL for (int i = 0; i < SUMS; i++) sums[i] = vec_fma(sums[i], factor, factor);
    }
    UNROLL for (int i = 0; i < SUMS; i++) opaque = vec_total(sums[i]);
    return (int64_t)turns * SUMS * LANES;
}

void PER_ISA(add_kernels)(Kernels *kernels) {
    kernels->peak = peak;
    KERNEL_SOURCES(ADD_SOURCE)
}
