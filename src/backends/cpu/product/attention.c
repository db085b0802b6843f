// softmax(alpha q k + mask) v, a band of queries at a time, so that the scores never leave the cache.
#include "backends/cpu/product/linear.h"
#include "backends/cpu/product/product.h"
#include "backends/cpu/product/schedule.h"

// The keys or the values of one head, as B. They are packed anew on each run.
typedef struct {
    const Microkernel *kernel;
    Filter filter;
    int64_t panel_bytes; // from one panel to the next
    int64_t at;          // in the thread's scratch
} Side;

typedef struct {
    const Node *node;
    const Kernels *kernels;
    Side keys, values;
    Schedule schedule;
    int64_t score_pitch; // in floats
    int64_t scores;      // an offset in the thread's scratch
    const int32_t *query_rows, *score_rows, *output_rows;
} Attend;

static float *matrix_at(const Attention *shape, const Tensor *tensor, const MatrixLayout *layout,
                        int64_t index, int64_t row) {
    return (float *)tensor->data + matrix_offset(&shape->batch, layout, index) + row * layout->row;
}

// Packs the first `length` rows and `columns` columns of the matrix that starts at `origin`.
static void pack_side(const Attend *attend, const Side *side, int64_t origin, int length, int columns,
                      char *scratch) {
    Filter filter = side->filter;
    filter.origin = origin;
    filter.length = length;
    const int nr = side->kernel->nr;
    char *to = scratch + side->at;
    for (int column = 0; column < columns; column += nr, to += side->panel_bytes)
        pack_panel(&(PanelSource){&attend->kernels->products, side->kernel, &filter, column,
                                  MIN(nr, columns - column)},
                   to);
}

// Completes `gemm` for each panel of a side.
static void multiply(const Side *side, const Work *work, Gemm gemm, int columns, float *to) {
    const int nr = side->kernel->nr;
    gemm.rows = (int)work->rows;
    gemm.segments = 1;
    gemm.bias = gemm.a_segments = PANEL_OF_ZEROS;
    gemm.scratch = work->buffers->gemm;
    const char *panel = work->scratch + side->at;
    for (int column = 0; column < columns; column += nr, panel += side->panel_bytes) {
        gemm.columns = MIN(nr, columns - column);
        gemm.weights = panel;
        gemm.c = (char *)(to + column);
        side->kernel->run(&gemm);
    }
}

// How many of the keys matter to a band. Those after them are so far below another in every row of the mask
// that their weight is zero: the future of a causal mask, padding, or the empty part of a cache.
static int visible_keys(const Attend *attend, const Work *work, const float *mask) {
    const float hidden = -1e8F, seen = -1e7F;
    const Attention *shape = &attend->node->attention;
    const ProductKernels *kernels = &attend->kernels->products;
    if (!mask || shape->mask.column != 1) return shape->keys;
    const int64_t rows = shape->mask.row ? work->rows : 1;
    int count = shape->keys;
    while (count && mask[(rows - 1) * shape->mask.row + count - 1] <= hidden) count--;
    count = (int)MIN(round_up(count, attend->keys.kernel->nr), shape->keys);
    for (int64_t row = 0; row < rows && count < shape->keys; row++, mask += shape->mask.row) {
        float low = 0, before = -INFINITY, after = -INFINITY;
        kernels->range(mask, count, &low, &before);
        kernels->range(mask + count, shape->keys - count, &low, &after);
        if (before < seen || after > hidden) return shape->keys;
    }
    return count;
}

static void apply_softmax(const Attend *attend, const Work *work, const float *mask, int keys,
                          float *scores) {
    const Node *node = attend->node;
    const Attention *shape = &node->attention;
    const Rows rows = {work->rows, keys, scores, attend->score_pitch, scores, attend->score_pitch};
    if (!mask || shape->mask.column == 1) {
        attend->kernels->elements.softmax(&rows, node->alpha,
                                          (Mask){mask, shape->mask.row, shape->mask_selects});
        return;
    }
    for (int64_t row = 0; row < work->rows; row++)
        for (int64_t key = 0; key < shape->keys; key++) {
            float *score = &scores[row * attend->score_pitch + key];
            *score = masked_score(shape, node->alpha * *score,
                                  mask[row * shape->mask.row + key * shape->mask.column]);
        }
    attend->kernels->elements.softmax(&rows, 1, (Mask){0});
}

static void attention_task(const void *state, const Work *work) {
    const Attend *attend = state;
    const Node *node = attend->node;
    const Attention *shape = &node->attention;
    float *scores = (float *)(work->scratch + attend->scores);
    const Tensor *given = node_input(node, 3);
    const float *mask = given ? matrix_at(shape, given, &shape->mask, work->image, work->first_row) : NULL;
    const int visible = visible_keys(attend, work, mask),
              packed = attend->schedule.bands > 1 ? shape->keys : visible;
    if (!work->next_band) {
        pack_side(attend, &attend->keys, matrix_offset(&shape->batch, &shape->k, work->image), shape->depth,
                  packed, work->scratch);
        pack_side(attend, &attend->values, matrix_offset(&shape->batch, &shape->v, work->image), packed,
                  shape->width, work->scratch);
    }
    const float *queries = matrix_at(shape, node->inputs[0], &shape->q, work->image, work->first_row);
    multiply(&attend->keys, work,
             (Gemm){.length = shape->depth,
                    .a = (const char *)queries,
                    .a_rows = attend->query_rows,
                    .c_rows = attend->score_rows},
             visible, scores);
    apply_softmax(attend, work, mask, visible, scores);
    multiply(&attend->values, work,
             (Gemm){.length = visible,
                    .a = (const char *)scores,
                    .a_rows = attend->score_rows,
                    .c_rows = attend->output_rows},
             shape->width, matrix_at(shape, node->outputs[0], &shape->out, work->image, work->first_row));
}

static bool attention_run(const Step *step, const Run *run) {
    Attend *attend = step->state;
    schedule_run(&attend->schedule, run, attention_task, attend);
    return true;
}

// Hidden keys are left off the end of each side, so its micro-kernel must be able to stop early.
static Side make_side(const Planner *planner, Step *step, Tensor *tensor, const MatrixLayout *layout,
                      int length, int columns) {
    const Problem problem = {.a = VALUES_REAL,
                             .b = VALUES_REAL,
                             .columns = columns,
                             .segments = 1,
                             .length = length,
                             .needs = CAN_READ_IN_PLACE | CAN_STOP_EARLY,
                             .allowed_error = allowed_error(planner)};
    Side side = {.kernel = microkernel_choose(&product_kernels(planner)->microkernels, &problem),
                 .filter = matrix_filter(tensor, columns, length, layout->column, layout->row)};
    side.panel_bytes = panel_bytes(side.kernel, &side.filter, MIN(side.kernel->nr, columns));
    side.at = reserve(&step->thread_scratch, divide_up(columns, side.kernel->nr) * side.panel_bytes);
    return side;
}

static bool attention_build(Planner *planner, Step *step) {
    Node *node = step->nodes[0];
    if (product_is_degenerate(node)) return hand_to_reference(planner, step);
    for (int i = 0; i < node->input_count; i++)
        if (!planner_keep(planner, node->inputs[i])) return false;
    const Machine *machine = planner_machine(planner);
    const Attention *shape = &node->attention;
    const Tuning *tuning = &machine->tuning;
    const int64_t size = sizeof(float);
    Attend *attend = PLANNER_NEW(planner, Attend, 1);
    if (!attend) return false;
    *attend = (Attend){.node = node, .kernels = &machine->kernels};
    attend->keys = make_side(planner, step, node->inputs[1], &shape->k, shape->depth, shape->keys);
    attend->values = make_side(planner, step, node->inputs[2], &shape->v, shape->keys, shape->width);
    const Microkernel *kernel = attend->keys.kernel;
    attend->score_pitch = round_up(shape->keys, kernel->lanes);
    const int64_t least = (int64_t)tuning->gemm.least_band_tiles * kernel->mr,
                  room = (int64_t)((double)machine->l1 * tuning->memory.scores_share_of_l1);
    const int64_t images = shape_count(&shape->batch);
    const Workload work = {.images = images,
                           .height = shape->queries,
                           .most_rows = MAX(room / (attend->score_pitch * size), least),
                           .least_rows = least,
                           .unit = kernel->mr,
                           .panels = 1,
                           .cycles = (double)images * shape->queries * shape->keys *
                                     ((double)shape->depth + shape->width + tuning->gemm.softmax_multiplies) *
                                     kernel->cycles / kernel->lanes};
    if (!schedule_init(planner, &attend->schedule, &work)) return false;
    const int64_t rows = attend->schedule.band_rows;
    attend->scores = reserve(&step->thread_scratch, rows * attend->score_pitch * size);
    attend->query_rows = row_offsets(planner, rows, shape->q.row * size);
    attend->score_rows = row_offsets(planner, rows, attend->score_pitch * size);
    attend->output_rows = row_offsets(planner, rows, shape->out.row * size);
    step->kernel = "attention";
    step->run = attention_run;
    step->state = attend;
    return attend->query_rows && attend->score_rows && attend->output_rows;
}

static bool attention_supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    return node->outputs[0]->type == TYPE_F32 || FAIL(reason, "attention is in float32 only");
}

const CpuOp CPU_ATTENTION = {.supports = attention_supports, .build = attention_build};
