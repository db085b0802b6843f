// The elementwise part of an LSTM's time step.
#include "backends/cpu/kernels/lanes.h"
#include "backends/cpu/vector/functions.h"

INLINE Vec activate(const Lstm *lstm, Vec x) {
    return lstm->activation == FN_TANH ? vec_tanh(x)
                                       : vec_clamp(x, vec_splat(lstm->low), vec_splat(lstm->high));
}

static void add_product(float *to, const float *a, const float *b, int length) {
    EACH_PART(length, {
        const Vec sum =
            vec_fma(vec_load_some(a + i, count), vec_load_some(b + i, count), vec_load_some(to + i, count));
        vec_store_some(to + i, sum, count);
    });
}

static void update_cells(const Cells *given) {
    const Cells cells = *given;
    const Vec limit = vec_splat(cells.lstm->cell_clip > 0 ? cells.lstm->cell_clip : INFINITY);
    EACH_PART(cells.count, {
        const Vec forget = vec_sigmoid(vec_load_some(cells.gates[FORGET_GATE] + i, count));
        const Vec input = cells.gates[INPUT_GATE]
                              ? vec_sigmoid(vec_load_some(cells.gates[INPUT_GATE] + i, count))
                              : 1 - forget;
        const Vec candidate = activate(cells.lstm, vec_load_some(cells.gates[CELL_GATE] + i, count));
        const Vec state = vec_fma(forget, vec_load_some(cells.state + i, count), input * candidate);
        vec_store_some(cells.state + i, vec_clamp(state, -limit, limit), count);
    });
}

static void read_cells(const Cells *given) {
    const Cells cells = *given;
    EACH_PART(cells.count, {
        const Vec output = vec_sigmoid(vec_load_some(cells.gates[OUTPUT_GATE] + i, count));
        vec_store_some(cells.hidden + i, output * activate(cells.lstm, vec_load_some(cells.state + i, count)),
                       count);
    });
}

void PER_ISA(add_cells)(Kernels *kernels) {
    kernels->elements.add_product = add_product;
    kernels->elements.update_cells = update_cells;
    kernels->elements.read_cells = read_cells;
}
