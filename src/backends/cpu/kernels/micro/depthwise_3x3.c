// The usual 8-bit depthwise window, 3 x 3 with no stride, by Arm's dot product. depthwise_bytes.c spends more
// on interleaving taps than on multiplying them. Here four adjacent pixels are interleaved once, and serve
// six outputs: two side by side, in each of the three lines whose windows hold them.
//
//     pixels of one channel          a  b  c  d
//     weights of the left output     w0 w1 w2 0
//     weights of the right output    0  w0 w1 w2
#if DOT_GROUP == 4 && defined(__aarch64__)
#include "backends/cpu/kernels/micro/depthwise_bytes.h"

enum { SIDE = 3 };

// For the left output and the right one, and each row of the window.
typedef Quarters Weights[2][SIDE];

// Two columns of outputs, on their way down.
typedef struct {
    const Gemm *gemm;
    Weights *window;
    const char *a; // the next four pixels
    int64_t pixel_bytes, line_bytes, line;
    const int32_t *c_rows, *end;
    char *c;
    Vec multipliers[4];
    SmallRounding rounding;
} Descent;

INLINE void read_line(Descent *descent, Quarters x) {
    EACH_QUARTER (i) x[i] = vec_load_i32((const int32_t *)(descent->a + i * descent->pixel_bytes));
    interleave(x);
    descent->a += descent->line_bytes;
}

// Reads the lowest line of the window into `bottom`, and gives two outputs. False if they are the last.
INLINE bool descend(Descent *descent, Quarters top, Quarters middle, Quarters bottom, bool small) {
    const Gemm *gemm = descent->gemm;
    const int32_t *bias = gemm->bias;
    const VecInt *const lines[SIDE] = {top, middle, bottom};
    read_line(descent, bottom);
    VecByte bytes[2];
    UNROLL for (int side = 0; side < 2; side++) {
        KEEP_LOADS_HERE();
        Quarters sums;
        EACH_QUARTER (i) sums[i] = vec_load_i32(bias + i * LANES);
        UNROLL for (int y = 0; y < SIDE; y++) {
            Quarters w;
            EACH_QUARTER (i) w[i] = (*descent->window)[side][y][i];
            EACH_QUARTER (i) sums[i] = vec_dot_bytes(lines[y][i], w[i], sums[i]);
        }
        bytes[side] = small ? pack_small(sums, descent->multipliers, descent->rounding.rounder)
                            : pack_sums(sums, descent->multipliers, &gemm->epilogue.rounding);
    }
    if (small && !descent->rounding.fills_int8)
        UNROLL for (int side = 0; side < 2; side++) bytes[side] =
            bound_small(bytes[side], &descent->rounding);
    UNROLL for (int side = 0; side < 2; side++)
        vec_store_piece(descent->c + descent->c_rows[side], bytes[side], 0, NR);
    if (descent->c_rows == descent->end) return false;
    descent->c_rows += descent->line;
    return true;
}

// The three lines take turns, so that none is copied. In an odd width the last two columns overlap those
// before.
INLINE void run_columns(const Gemm *gemm, Weights *window, bool small) {
    Descent descent = {.gemm = gemm,
                       .window = window,
                       .pixel_bytes = gemm->a_segments[1] - gemm->a_segments[0],
                       .line_bytes = gemm->a_segments[SIDE] - gemm->a_segments[0],
                       .line = gemm->line,
                       .c = gemm->c,
                       .rounding = gemm->epilogue.small_rounding};
    EACH_QUARTER (i) descent.multipliers[i] = vec_load(gemm->epilogue.multipliers + i * LANES);
    for (int column = 0; column < gemm->line; column += 2) {
        const int first = MIN(column, gemm->line - 2);
        descent.a = gemm->a + gemm->a_rows[first] + gemm->a_segments[0];
        descent.c_rows = gemm->c_rows + first;
        descent.end = descent.c_rows + (gemm->rows - gemm->line);
        Quarters x, y, z;
        read_line(&descent, x);
        read_line(&descent, y);
        while (descend(&descent, x, y, z, small) && descend(&descent, y, z, x, small) &&
               descend(&descent, z, x, y, small)) {
        }
    }
}

void PER_ISA(depthwise_3x3)(const Gemm *gemm) {
    INVARIANT(gemm->line >= 2 && gemm->rows % gemm->line == 0 && gemm->columns == NR && gemm->length == 1);
    Weights *window = gemm->scratch;
    UNROLL for (int64_t y = 0; y < SIDE; y++) {
        Quarters w = {{0}};
        UNROLL for (int x = 0; x < SIDE; x++) w[x] =
            vec_load_i32((const int32_t *)gemm->weights + (y * SIDE + x) * LANES);
        interleave(w);
        EACH_QUARTER (i) (*window)[0][y][i] = w[i], (*window)[1][y][i] = (VecInt)((VecBits)w[i] << 8);
    }
    if (gemm->epilogue.small_sums)
        run_columns(gemm, window, true);
    else
        run_columns(gemm, window, false);
}
#endif
