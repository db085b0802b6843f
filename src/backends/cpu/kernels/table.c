#include "backends/cpu/kernels/kernels.h"

#define ADD_SOURCE(name) PER_ISA(add_##name)(kernels);

void PER_ISA(add_kernels)(Kernels *kernels) {
    KERNEL_SOURCES(ADD_SOURCE)
}
