// softmax(alpha q k + mask) v, a band of queries at a time, so that the scores never leave the cache.
#include "backends/cpu/product/linear.h"
#include "backends/cpu/product/product.h"
#include "backends/cpu/product/schedule.h"

typedef struct {
    const Node *node;
    const Kernels *kernels;
    Schedule schedule;
    int64_t score_pitch;          // in floats
    int64_t keys, values, scores; // offsets in the thread's scratch
    const int32_t *query_rows, *score_rows, *output_rows;
} Attend;

static float *matrix_at(const Attention *shape, const Tensor *tensor, const MatrixLayout *layout,
                        int64_t index, int64_t row) {
    return (float *)tensor->data + matrix_offset(&shape->batch, layout, index) + row * layout->row;
}

static void pack_matrix(const ProductKernels *kernels, const float *from, const MatrixLayout *layout,
                        int rows, int columns, float *to) {
    for (int64_t column = 0; column < columns; column += kernels->panel)
        kernels->pack(from + column * layout->column, layout->row, layout->column, rows,
                      (int)MIN(kernels->panel, columns - column), to + column * rows);
}

// Completes `gemm` for each panel of a packed matrix.
static void multiply(const ProductKernels *kernels, Gemm gemm, const float *packed, int packed_rows,
                     int columns, float *to) {
    gemm.segments = 1;
    gemm.bias = gemm.a_segments = PANEL_OF_ZEROS;
    for (int64_t column = 0; column < columns; column += kernels->panel) {
        gemm.columns = (int)MIN(kernels->panel, columns - column);
        gemm.weights = packed + column * packed_rows;
        gemm.c = (char *)(to + column);
        kernels->gemm(&gemm);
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
    count = (int)MIN(round_up(count, kernels->panel), shape->keys);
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
    const ProductKernels *kernels = &attend->kernels->products;
    float *keys = (float *)(work->scratch + attend->keys),
          *values = (float *)(work->scratch + attend->values);
    float *scores = (float *)(work->scratch + attend->scores);
    const Tensor *given = node_input(node, 3);
    const float *mask = given ? matrix_at(shape, given, &shape->mask, work->image, work->first_row) : NULL;
    const int visible = visible_keys(attend, work, mask),
              packed = attend->schedule.bands > 1 ? shape->keys : visible;
    if (!work->next_band) {
        pack_matrix(kernels, matrix_at(shape, node->inputs[1], &shape->k, work->image, 0), &shape->k,
                    shape->depth, packed, keys);
        pack_matrix(kernels, matrix_at(shape, node->inputs[2], &shape->v, work->image, 0), &shape->v, packed,
                    shape->width, values);
    }
    const float *queries = matrix_at(shape, node->inputs[0], &shape->q, work->image, work->first_row);
    multiply(kernels,
             (Gemm){.rows = (int)work->rows,
                    .length = shape->depth,
                    .a = (const char *)queries,
                    .a_rows = attend->query_rows,
                    .c_rows = attend->score_rows},
             keys, shape->depth, visible, scores);
    apply_softmax(attend, work, mask, visible, scores);
    multiply(kernels,
             (Gemm){.rows = (int)work->rows,
                    .length = visible,
                    .a = (const char *)scores,
                    .a_rows = attend->score_rows,
                    .c_rows = attend->output_rows},
             values, packed, shape->width,
             matrix_at(shape, node->outputs[0], &shape->out, work->image, work->first_row));
}

static bool attention_run(const Step *step, const Run *run) {
    Attend *attend = step->state;
    schedule_run(&attend->schedule, run, attention_task, attend);
    return true;
}

static bool attention_build(Planner *planner, Step *step) {
    Node *node = step->nodes[0];
    if (product_is_degenerate(node)) return CPU_REF.build(planner, step);
    for (int i = 0; i < node->input_count; i++)
        if (!planner_keep(planner, node->inputs[i])) return false;
    const Machine *machine = planner_machine(planner);
    const Attention *shape = &node->attention;
    const int64_t size = sizeof(float), lanes = machine->kernels.products.lanes,
                  tile = machine->kernels.products.tile_rows;
    Attend *attend = PLANNER_NEW(planner, Attend, 1);
    if (!attend) return false;
    *attend =
        (Attend){.node = node, .kernels = &machine->kernels, .score_pitch = round_up(shape->keys, lanes)};
    const int64_t images = shape_count(&shape->batch);
    const Workload work = {.images = images,
                           .height = shape->queries,
                           .most_rows = MAX(machine->l1 / 2 / (attend->score_pitch * size), 4 * tile),
                           .least_rows = 4 * tile,
                           .unit = (int)tile,
                           .panels = 1,
                           .cycles = (double)images * shape->queries * shape->keys *
                                     (shape->depth + shape->width + 32.0) / 2 / (double)lanes};
    if (!schedule_init(planner, &attend->schedule, &work)) return false;
    const int64_t rows = attend->schedule.band_rows;
    attend->keys = reserve(&step->thread_scratch, shape->depth * attend->score_pitch * size);
    attend->values = reserve(&step->thread_scratch, shape->keys * round_up(shape->width, lanes) * size);
    attend->scores = reserve(&step->thread_scratch, rows * attend->score_pitch * size);
    attend->query_rows = row_offsets(planner, rows, shape->q.row * size);
    attend->score_rows = row_offsets(planner, rows, attend->score_pitch * size);
    attend->output_rows = row_offsets(planner, rows, shape->out.row * size);
    step->kernel = "attention";
    step->run = attention_run;
    step->state = attend;
    return attend->query_rows && attend->score_rows && attend->output_rows;
}

static bool attention_supports(const Node *node, Error *reason) {
    return node->outputs[0]->type == TYPE_F32 || FAIL(reason, "attention is in float32 only");
}

const CpuOp CPU_ATTENTION = {.supports = attention_supports, .build = attention_build};
