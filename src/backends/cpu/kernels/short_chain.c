// A chain over a few vectors, as in one step of a small recurrent layer. Calling a map kernel for each link
// would take far longer than the arithmetic, so this interprets the links, and keeps each vector in a
// register from the first to the last.
#include "backends/cpu/kernels/map_lanes.h"

INLINE Vec operand(const ShortLink *link, int index, int first, int count, Vec before) {
    if (!link->in[index].values) return before;
    const float *values = *link->in[index].values;
    return link->in[index].is_scalar ? vec_splat(*values) : vec_load_some(values + first, count);
}

static void short_chain(const ShortLink *links, int count, int length, const float *from, float *to) {
    for (int first = 0; first < length; first += LANES) {
        const int left = length - first;
        Vec v = from ? vec_load_some(from + first, left) : vec_splat(0);
        for (const ShortLink *link = links; link < links + count; link++) {
            v = apply(link->function, operand(link, 0, first, left, v), operand(link, 1, first, left, v),
                      link->alpha);
            if (link->clamps) v = vec_clamp(v, vec_splat(link->low), vec_splat(link->high));
        }
        vec_store_some(to + first, v, left);
    }
}

void PER_ISA(add_short_chain)(Kernels *kernels) {
    kernels->elements.short_chain = short_chain;
}
