#include "backends/cpu/kernels/kernels.h"

void PER_ISA(add_operands)(Kernels *kernels) {
    kernels->products.lanes = LANES;
}
