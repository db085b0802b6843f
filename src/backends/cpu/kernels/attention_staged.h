// Attention's two products, on a micro-kernel that takes its operands in a format of its own, such as bf16.
//
// A block of keys or of values is the left operand. It is staged when the first panel of queries asks for it,
// and serves the band's other panels as it is.
#pragma once

#include "backends/cpu/kernels/tiles.h"

// c = c * factors + a b, where b and c have NR columns. One of a's strides is 1.
typedef struct {
    int rows, length;
    const float *a;
    int64_t row_stride, k_stride;
    const float *b;
    float *c;
    const Vec *factors; // NULL if c holds nothing yet
} PanelProduct;

typedef struct {
    PanelProduct made_for;
    char *data;
} StagedBlock;

// How QueryBand.staging is used.
typedef struct {
    const Microkernel *kernel;
    void *gemm_scratch;
    int64_t pitch; // of a block's rows, in bytes
    StagedBlock keys, values;
    char *panel;
    const int32_t *a_rows, *c_rows;
} Stager;

static inline Stager start_stager(const QueryBand *band) {
    INVARIANT(band->kernel->nr == NR && NR % band->kernel->kr == 0);
    const int64_t side = staged_side(band), pitch = side * (int64_t)sizeof(float);
    char *keys = band->staging + GEMM_SCRATCH_BYTES, *values = keys + side * pitch,
         *panel = values + side * pitch;
    int32_t *a_rows = (int32_t *)(panel + NR * pitch), *c_rows = a_rows + side;
    for (int64_t row = 0; row < side; row++) {
        a_rows[row] = (int32_t)(row * pitch);
        c_rows[row] = (int32_t)(row * NR * sizeof(float));
    }
    return (Stager){band->kernel,     band->staging, pitch,  {.data = keys},
                    {.data = values}, panel,         a_rows, c_rows};
}

// Copies a left operand whose rows, and not its k, are adjacent. It writes whole squares.
static inline void transpose_left(const PanelProduct *p, char *to, int64_t pitch) {
    for (int64_t k = 0; k < p->length; k += LANES)
        for (int64_t row = 0; row < p->rows; row += LANES) {
            VecInt square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] = (VecInt)vec_load_some(
                p->a + MIN(k + i, p->length - 1) * p->k_stride + row, p->rows - (int)row);
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++)
                vec_store((float *)(to + (row + i) * pitch) + k, (Vec)square[i]);
        }
}

static inline void stage_block(const Stager *stager, StagedBlock *block, const PanelProduct *p) {
    const PanelProduct *last = &block->made_for;
    if (last->a == p->a && last->rows == p->rows && last->length == p->length) return;
    block->made_for = *p;
    Staging rows = {p->rows,     p->length,
                    p->a,        p->row_stride * (int64_t)sizeof(float),
                    block->data, .to_pitch = stager->pitch};
    if (p->k_stride != 1) {
        transpose_left(p, block->data, stager->pitch);
        rows.from = block->data;
        rows.from_pitch = stager->pitch;
    }
    stager->kernel->stage(&rows);
}

// Converts a right operand into `stager->panel`, and gives the bytes that it takes.
static inline size_t stage_right(const Stager *stager, const float *b, int length, int vectors) {
    const Microkernel *kernel = stager->kernel;
    const int64_t columns = (int64_t)vectors * LANES, pitch = columns * kernel->a_size;
    kernel->stage_panel(&(Staging){length, columns, b, NR * sizeof(float), stager->panel, .to_pitch = pitch});
    return (size_t)(round_up(length, kernel->kr) * pitch);
}

// `b` is staged already.
static inline void multiply_staged(const Stager *stager, StagedBlock *left, const PanelProduct *p,
                                   const void *b, int vectors) {
    static const int32_t ZEROS[NR] = {0};
    stage_block(stager, left, p);
    for (float *row = p->c; p->factors && row < p->c + (int64_t)p->rows * NR; row += NR)
        for (int64_t v = 0; v < vectors; v++)
            vec_store(row + v * LANES, vec_load(row + v * LANES) * p->factors[v]);
    stager->kernel->run(&(Gemm){.rows = p->rows,
                                .columns = vectors * LANES,
                                .segments = 1,
                                .length = (int)round_up(p->length, stager->kernel->kr),
                                .a = left->data,
                                .a_rows = stager->a_rows,
                                .a_segments = ZEROS,
                                .weights = b,
                                .bias = ZEROS,
                                .c = (char *)p->c,
                                .c_rows = stager->c_rows,
                                .epilogue = {.addend = p->factors ? p->c : NULL, .addend_pitch = NR},
                                .scratch = stager->gemm_scratch});
}
