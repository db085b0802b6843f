#include "backends/cpu/product/long_sums.h"

#include <string.h>

enum {
    SAFE_PRODUCTS = 256, // of an int16 and a 9-bit weight, that cannot overflow an int32
    RUN = 8,             // values in an inner loop: a count that the compiler makes vectors of
};

typedef enum { WHOLE, LOW_HALF, HIGH_HALF } Half;

static void take_half(const char *restrict weights, int64_t count, Half half, int16_t *restrict to) {
    INVARIANT(count % RUN == 0);
    for (int64_t first = 0; first < count; first += RUN) {
        int16_t values[RUN];
        memcpy(values, weights + first * sizeof *values, sizeof values);
        if (half == HIGH_HALF)
            for (int i = 0; i < RUN; i++) to[first + i] = (int16_t)(values[i] >> 8);
        else
            for (int i = 0; i < RUN; i++) to[first + i] = (int16_t)(values[i] & 0xff);
    }
}

static void add_sums(const int32_t *restrict sums, int64_t count, double factor, double *restrict totals) {
    for (int64_t first = 0; first < count; first += RUN)
        for (int i = 0; i < RUN; i++) totals[first + i] += sums[first + i] * factor;
}

// `k_bytes` is the size of one k of the panel.
static void add_product(const Linear *linear, Gemm part, int64_t k_bytes, Half half, Buffers *buffers) {
    if (half != WHOLE) {
        take_half(part.weights, part.length * k_bytes / (int64_t)sizeof(int16_t), half,
                  (int16_t *)buffers->gemm);
        part.weights = buffers->gemm;
        part.scratch = NULL;
    }
    linear->kernel->run(&part);
    add_sums(buffers->chunk, (int64_t)part.rows * linear->kernel->nr, half == HIGH_HALF ? 256 : 1,
             buffers->totals);
}

static void requantise(const Linear *linear, const Panel *panel, const Gemm *gemm, const Sink *sink,
                       Buffers *buffers) {
    _Static_assert(CHUNK_ROWS * MAX_NR <= CHAIN_PIECE, "a chunk fits the chain's buffers");
    const Epilogue *epilogue = &gemm->epilogue;
    const int64_t nr = linear->kernel->nr, columns = panel->columns;
    double bias[MAX_NR] = {0};
    float multipliers[MAX_NR] = {0};
    for (int c = 0; c < nr; c++) {
        bias[c] = (double)((const int64_t *)linear->post.bias)[panel->column + c];
        multipliers[c] = epilogue->multipliers[c];
    }
    for (int64_t row = 0; row < gemm->rows * nr; row += nr)
        for (int64_t c = 0; c < nr; c += RUN)
            for (int i = 0; i < RUN; i++)
                buffers->between_links[0][row + c + i] =
                    (float)(buffers->totals[row + c + i] + bias[c + i]) * multipliers[c + i];
    int16_t *levels = (int16_t *)buffers->gemm;
    linear->kernels->quantise(buffers->between_links[0], gemm->rows * nr, 1, &epilogue->rounding, levels);
    for (int64_t i = 0; epilogue->rounding.zero_point && i < gemm->rows * nr; i++)
        levels[i] = (int16_t)(levels[i] + epilogue->rounding.zero_point);
    for (int row = 0; row < gemm->rows; row++)
        memcpy(sink->data + sink->rows[row], levels + row * nr, (size_t)columns * sizeof *levels);
}

void apply_long_sums(const Linear *linear, const Panel *panel, const Gemm *whole, const Sink *sink,
                     Buffers *buffers) {
    const bool splits = linear->filter.tensor->type == TYPE_I16;
    INVARIANT(linear->operand.format == FORMAT_SHORTS && whole->rows <= CHUNK_ROWS);
    INVARIANT(!splits || whole->segments == 1);
    const int64_t k_bytes = panel->bytes / ((int64_t)whole->segments * whole->length);
    const int together = MAX(SAFE_PRODUCTS / whole->length, 1),
              longest = splits ? MIN(SAFE_PRODUCTS, GEMM_SCRATCH_BYTES / (MAX_NR * (int)sizeof(int16_t)))
                               : SAFE_PRODUCTS;
    memset(buffers->totals, 0, (size_t)whole->rows * linear->kernel->nr * sizeof *buffers->totals);
    for (int segment = 0; segment < whole->segments; segment += together) {
        for (int first = 0; first < whole->length; first += longest) {
            Gemm part = *whole;
            part.bias = PANEL_OF_ZEROS;
            part.segments = MIN(together, whole->segments - segment);
            part.length = MIN(longest, whole->length - first);
            part.a += first * sizeof(int16_t);
            part.a_segments += segment;
            part.weights =
                (const char *)whole->weights + ((int64_t)segment * whole->length + first) * k_bytes;
            add_product(linear, part, k_bytes, splits ? LOW_HALF : WHOLE, buffers);
            if (splits) add_product(linear, part, k_bytes, HIGH_HALF, buffers);
        }
    }
    requantise(linear, panel, whole, sink, buffers);
}
