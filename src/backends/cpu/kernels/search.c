// Arg-max and arg-min, for many lines side by side: one to a lane.
#include "backends/cpu/kernels/lanes.h"

enum { SEARCH_VECTORS = 2 };

// Backwards, so that the first of equal values wins.
INLINE void search(Type type, Search lines) {
    const int64_t size = element_size(type), sign = lines.largest ? 1 : -1;
    for (int64_t first = 0; first < lines.count; first += (int64_t)SEARCH_VECTORS * LANES) {
        int64_t line[SEARCH_VECTORS];
        Vec best[SEARCH_VECTORS], place[SEARCH_VECTORS];
        UNROLL for (int64_t v = 0; v < SEARCH_VECTORS; v++) {
            line[v] = MIN(first + v * LANES, lines.count - LANES);
            best[v] = vec_splat(-INFINITY);
            place[v] = vec_splat(0);
        }
        VecInt here = (VecInt){0} + lines.length;
        for (int32_t i = lines.length - 1; i >= 0; i--) {
            here -= 1;
            UNROLL for (int v = 0; v < SEARCH_VECTORS; v++) {
                const VecInt stored = load_lanes(type, lines.from + i * lines.step + line[v] * size, LANES);
                const Vec value = lanes_as_floats(type, stored) * (float)sign;
                place[v] = vec_select(value >= best[v], (Vec)here, place[v]);
                best[v] = vec_max(value, best[v]);
            }
        }
        UNROLL for (int v = 0; v < SEARCH_VECTORS; v++)
            vec_store_i32(lines.places + line[v], (VecInt)place[v]);
    }
}

#define DEFINE_SEARCH(type, name)                                                                            \
    static void name##_##type(const Search *lines) {                                                         \
        name(type, *lines);                                                                                  \
    }
EACH_TYPE(DEFINE_SEARCH, search)

#define ADD_SEARCH(type, name) kernels->elements.name[type] = name##_##type;

void PER_ISA(add_search)(Kernels *kernels) {
    EACH_TYPE(ADD_SEARCH, search)
}
