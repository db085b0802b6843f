// Two GEMMs of floats on AMX, which multiplies bf16 and sums in float32.
//
// One rounds both sides to bf16. The other splits each float into a high and a low bf16, which hold 16 of its
// bits, and adds three products. The fourth is no larger than the rounding:
//
//     a b  =  a.high b.low  +  a.high b.high  +  a.low b.high  [+  a.low b.low]
//
// In that order each product shares one side with the one before, so 12 multiplies need only 8 loads.
//
// The registers are not renamed: a load waits for the last multiply that reads its register. So each load
// stands just before its first use, and the multiplies go in the order that frees the next one soonest. While
// they run the vector units are idle, and work through the epilogue of the strips before.
#if AMX
#include "backends/cpu/kernels/epilogue.h"
#include "backends/cpu/kernels/micro/amx.h"

enum { BLOCK = STEP_BYTES / sizeof(uint16_t), TILE_BYTES = STRIP_ROWS * STEP_BYTES, EPILOGUE_ROWS = 4 };

// A step has up to two strips and two vectors of columns. It skips the multiplies of those that it lacks.
typedef struct {
    const char *strips[2];
    int64_t pitch;
    bool tall, wide;
} Step;

// A passes through the cache once for each panel, and should not push the panel out.
INLINE void load_and_multiply(const Step *step, int64_t at, const char *weights) {
    AMX_LOAD_ONCE(4, step->strips[0] + at, step->pitch);
    AMX_LOAD(6, weights, STEP_BYTES);
    AMX_MULTIPLY_BF16(0, 4, 6);
    if (step->tall) {
        AMX_LOAD_ONCE(5, step->strips[1] + at, step->pitch);
        AMX_MULTIPLY_BF16(2, 5, 6);
    }
    if (!step->wide) return;
    AMX_LOAD(7, weights + TILE_BYTES, STEP_BYTES);
    AMX_MULTIPLY_BF16(1, 4, 7);
    if (step->tall) AMX_MULTIPLY_BF16(3, 5, 7);
}

INLINE void multiply_by_other_weights(const Step *step, const char *weights) {
    AMX_LOAD(6, weights, STEP_BYTES);
    AMX_MULTIPLY_BF16(0, 4, 6);
    if (step->tall) AMX_MULTIPLY_BF16(2, 5, 6);
    if (!step->wide) return;
    AMX_LOAD(7, weights + TILE_BYTES, STEP_BYTES);
    AMX_MULTIPLY_BF16(1, 4, 7);
    if (step->tall) AMX_MULTIPLY_BF16(3, 5, 7);
}

INLINE void multiply_other_strips(const Step *step, int64_t at) {
    AMX_LOAD_ONCE(4, step->strips[0] + at, step->pitch);
    AMX_MULTIPLY_BF16(0, 4, 6);
    if (step->wide) AMX_MULTIPLY_BF16(1, 4, 7);
    if (!step->tall) return;
    AMX_LOAD_ONCE(5, step->strips[1] + at, step->pitch);
    AMX_MULTIPLY_BF16(2, 5, 6);
    if (step->wide) AMX_MULTIPLY_BF16(3, 5, 7);
}

// The strips whose sums lie in the scratch, and how many of their rows have had their epilogue.
typedef struct {
    Strips strips;
    int done;
} Backlog;

INLINE void epilogue_of_rows(const Gemm *gemm, const Strips *found, int first, int rows, int vectors) {
    const RowOfSums *stored = gemm->scratch;
    Sums sums;
    EACH_ACCUMULATOR (r, v)
        sums[r][v] =
            (Vec)stored[found->places[first + r]][v] + vec_load((const float *)gemm->bias + v * LANES);
    run_epilogue(gemm, sums, found->first_row + first, rows, vectors);
}

INLINE void epilogue_until(const Gemm *gemm, const Strips *found, int row, int last, int vectors) {
    for (; row + EPILOGUE_ROWS <= last; row += EPILOGUE_ROWS)
        epilogue_of_rows(gemm, found, row, EPILOGUE_ROWS, vectors);
    for (; row < last; row++) epilogue_of_rows(gemm, found, row, 1, vectors);
}

static __attribute__((noinline)) void work_off(const Gemm *gemm, Backlog *backlog, int rows) {
    const int first = backlog->done, last = backlog->done = MIN(first + rows, backlog->strips.rows);
    if (gemm->columns > LANES)
        epilogue_until(gemm, &backlog->strips, first, last, NR_VECTORS);
    else
        epilogue_until(gemm, &backlog->strips, first, last, 1);
}

// What is spread evenly over the steps.
typedef struct {
    Prefetcher prefetcher;
    Backlog backlog;
    int rows_per_step; // of the backlog
} SideWork;

INLINE void multiply_strips(const Gemm *gemm, const Step *step, SideWork *side, bool splits) {
    const int64_t parts = 1 + splits, part_bytes = step->wide ? 2 * TILE_BYTES : TILE_BYTES;
    const char *weights = gemm->weights;
    zero_sums();
    for (int segment = 0; segment < gemm->segments; segment++) {
        const int64_t start = gemm->a_segments[segment],
                      end = start + parts * gemm->length * (int64_t)sizeof(uint16_t);
        for (int64_t at = start; at < end; at += parts * STEP_BYTES, weights += parts * part_bytes) {
            load_and_multiply(step, at, weights);
            if (splits) {
                multiply_by_other_weights(step, weights + part_bytes);
                multiply_other_strips(step, at + STEP_BYTES);
            }
            prefetch_step(&side->prefetcher);
            if (side->backlog.done < side->backlog.strips.rows)
                work_off(gemm, &side->backlog, side->rows_per_step);
        }
    }
}

INLINE void run_strips(const Gemm *gemm, bool splits) {
    INVARIANT(gemm->length % BLOCK == 0);
    Loads loads = loads_for(gemm, STEP_BYTES);
    const int rows = gemm->rows;
    if (rows <= STRIP_ROWS && gemm->a_rows[rows - 1] - gemm->a_rows[0] == (rows - 1) * loads.pitch)
        loads.height = rows;
    configure(&loads);
    Strips found;
    find_strips(gemm, &loads, 0, &found);

    const int64_t steps = (int64_t)gemm->segments * gemm->length / BLOCK;
    SideWork side = {.prefetcher = {gemm->prefetch.start, 0},
                     .rows_per_step = (int)round_up(divide_up(2L * STRIP_ROWS, steps), EPILOGUE_ROWS)};
    if (gemm->prefetch.start)
        side.prefetcher.step =
            round_up(gemm->prefetch.bytes / (divide_up(rows, MAX(found.rows, 1)) * steps), CACHE_LINE);
    do {
        for (int row = 0; gemm->prefetch_c_bytes && row < found.rows; row++)
            prefetch_results(gemm, found.first_row + row, 1);
        const Step step = {{found.starts[0], found.starts[1]},
                           loads.pitch,
                           found.places[found.rows - 1] >= STRIP_ROWS,
                           gemm->columns > LANES};
        multiply_strips(gemm, &step, &side, splits);
        store_sums(gemm->scratch);
        side.backlog = (Backlog){found, 0};
    } while (find_next_strips(gemm, &loads, &found));
    AMX_RELEASE();
    work_off(gemm, &side.backlog, found.rows);
}

void PER_ISA(gemm_amx_bf16)(const Gemm *gemm) {
    run_strips(gemm, false);
}

void PER_ISA(gemm_amx_split)(const Gemm *gemm) {
    run_strips(gemm, true);
}

// In cycles. These are fitted to a trial of plain 32 x 32 tiles on a Xeon, and not to this code: see
// docs/bf16.md. Fewer rows take as long as a whole strip, and leave the set-up of a call to fewer.
double PER_ISA(gemm_amx_bf16_cost)(const Microkernel *kernel, const Problem *problem) {
    enum { STORE_CYCLES = 380, ROUNDED_STEP = 96, SPLIT_STEP = 333, ROUND_BLOCK = 4, SPLIT_BLOCK = 10 };
    const bool splits = kernel->a_size > (int)sizeof(uint16_t);
    const double steps = staged_depth(kernel, problem) / BLOCK, strips = problem->rows > STRIP_ROWS ? 2 : 1;
    const double tile = STORE_CYCLES * (problem->rows < MANY_ROWS ? 2 : 1) +
                        steps * (splits ? SPLIT_STEP : ROUNDED_STEP) * strips / 2;
    return (double)divide_up(problem->columns, NR) * tile / problem->rows +
           (double)divide_up(problem->channels, BLOCK) * (splits ? SPLIT_BLOCK : ROUND_BLOCK);
}
#endif
