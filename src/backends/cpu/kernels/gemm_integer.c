#include "backends/cpu/kernels/kernels.h"

void PER_ISA(add_gemm_integer)(Kernels *kernels) {
    kernels->products.lanes = LANES;
}
