// Float attention, cut into bands of queries for kernels/attention.h. Heads that share their keys and values
// count as one head with more queries, so that those are read once for the whole group.
#include "backends/cpu/product/product.h"
#include "backends/cpu/product/schedule.h"

// The operands that have a row for each query.
enum { ROWS_Q, ROWS_OUT, ROWS_MASK, ROWS_BIAS, ROW_TABLES };

typedef struct {
    const Node *node;
    const ProductKernels *kernels;
    Shape heads; // the node's batch, with 1 along the axes of a group
    Schedule schedule;
    const int64_t *rows[ROW_TABLES]; // offsets from a head's start
} Attend;

static float *head_of(const Attend *attend, const Tensor *tensor, const MatrixLayout *layout, int64_t head) {
    return tensor ? (float *)tensor->data + matrix_offset(&attend->heads, layout, head) : NULL;
}

static void attention_task(const void *state, const Work *work) {
    const Attend *attend = state;
    const Node *node = attend->node;
    const Attention *at = &node->attention;
    const int64_t head = work->image, first = work->first_row;
    attend->kernels->attend(
        &(QueryBand){.queries = (int)work->rows,
                     .keys = at->keys,
                     .depth = at->depth,
                     .width = at->width,
                     .scale = node->alpha,
                     .q = head_of(attend, node->inputs[0], &at->q, head),
                     .out = head_of(attend, node->outputs[0], &at->out, head),
                     .q_rows = attend->rows[ROWS_Q] + first,
                     .out_rows = attend->rows[ROWS_OUT] + first,
                     .k = {head_of(attend, node->inputs[1], &at->k, head), at->k.column, at->k.row},
                     .v = {head_of(attend, node->inputs[2], &at->v, head), at->v.row, at->v.column},
                     .mask = {head_of(attend, node_input(node, 3), &at->mask, head),
                              attend->rows[ROWS_MASK] + first, at->mask.column, at->mask_selects},
                     .bias = {head_of(attend, node_input(node, 4), &at->bias, head),
                              attend->rows[ROWS_BIAS] + first, at->bias.column, false},
                     .scratch = (float *)work->scratch});
}

static bool attention_run(const Step *step, const Run *run) {
    Attend *attend = step->state;
    schedule_run(&attend->schedule, run, attention_task, attend);
    return true;
}

// A group's queries go by position first, so that neighbours see the same keys.
static const int64_t *list_rows(Planner *planner, const Shape *group, int queries,
                                const MatrixLayout *layout) {
    const int64_t members = shape_count(group);
    int64_t *rows = PLANNER_NEW(planner, int64_t, members * queries);
    for (int64_t member = 0; rows && member < members; member++) {
        const int64_t start = matrix_offset(group, layout, member);
        for (int64_t query = 0; query < queries; query++)
            rows[query * members + member] = start + query * layout->row;
    }
    return rows;
}

static bool attention_build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    if (product_is_degenerate(node)) return hand_to_reference(planner, step);
    for (int i = 0; i < node->input_count; i++)
        if (!planner_keep(planner, node->inputs[i])) return false;
    const Attention *at = &node->attention;
    Attend *attend = PLANNER_NEW(planner, Attend, 1);
    if (!attend) return false;
    *attend = (Attend){.node = node, .kernels = product_kernels(planner), .heads = at->batch};
    Shape group = at->batch;
    for (int d = 0; d < group.rank; d++)
        (at->k.batch[d] || at->v.batch[d] ? &group : &attend->heads)->dim[d] = 1;
    const MatrixLayout *layouts[ROW_TABLES] = {&at->q, &at->out, &at->mask, &at->bias};
    for (int i = 0; i < ROW_TABLES; i++)
        if (!(attend->rows[i] = list_rows(planner, &group, at->queries, layouts[i]))) return false;

    const ProductKernels *kernels = attend->kernels;
    const int64_t heads = shape_count(&attend->heads), queries = shape_count(&group) * at->queries;
    // A lone query costs as much as a few, since it waits for memory.
    const double scores = (double)heads * (double)MAX(queries, FEW_QUERIES) * at->keys,
                 multiplies =
                     (double)at->depth + at->width + planner_tuning(planner)->gemm.softmax_multiplies;
    const Workload work = {.images = heads,
                           .height = queries,
                           .most_rows = (int64_t)BAND_PANELS * kernels->nr,
                           .least_rows = kernels->nr,
                           .unit = kernels->nr,
                           .panels = 1,
                           .cycles = scores * multiplies * kernels->plain_cycles / kernels->lanes};
    if (!schedule_init(planner, &attend->schedule, &work)) return false;
    const QueryBand tallest = {
        .queries = (int)attend->schedule.band_rows, .keys = at->keys, .depth = at->depth, .width = at->width};
    step->thread_scratch = (size_t)attention_scratch(&tallest, kernels->nr) * sizeof(float);
    step->kernel = "attention";
    step->run = attention_run;
    step->state = attend;
    return true;
}

static bool attention_supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    return node->outputs[0]->type == TYPE_F32 || FAIL(reason, "attention is in float32 only");
}

const CpuOp CPU_ATTENTION = {.supports = attention_supports, .build = attention_build};
