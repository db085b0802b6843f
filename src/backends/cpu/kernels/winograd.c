#include "backends/cpu/kernels/kernels.h"

void PER_ISA(add_winograd)(Kernels *kernels) {
    kernels->products.lanes = LANES;
}
