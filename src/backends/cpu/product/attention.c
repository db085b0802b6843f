// Float attention, cut into bands of queries for kernels/attention.h. Heads that share their keys and values
// count as one head with more queries, so that those are read once for the whole group.
//
// Where a cache has its positions first, one head's keys are short runs with gaps between. A decoder's step
// then takes a few neighbouring heads together, so that it reads memory in order.
//
// Such a step may have too few bands for the threads. In that case each head's visible keys are cut
// into parts too, and the parts' results are averaged, each weighted by its share of the softmax.
#include "backends/cpu/product/linear.h"
#include "backends/cpu/product/product.h"
#include "backends/cpu/product/schedule.h"

#include <float.h>
#include <math.h>

// The operands that have a row for each query.
enum { ROWS_Q, ROWS_OUT, ROWS_MASK, ROWS_BIAS, ROW_TABLES };

enum { MOST_STAGED_DEPTH = 256 }; // beyond it, staged blocks would crowd L2

typedef struct {
    const Node *node;
    const AttentionKernels *kernels;
    Shape heads;          // the node's batch, with 1 along the axes of a group
    int together;         // heads in a task
    int64_t head_scratch; // in floats
    Schedule schedule;
    const int64_t *rows[ROW_TABLES]; // offsets from a head's start
    const Microkernel *kernel;       // see QueryBand
    int64_t staging;                 // its offset in the thread's scratch
    // If the keys are cut:
    int parts;
    SoftmaxSum *sums;           // [heads, parts, queries]
    const int64_t *result_rows; // in the shared scratch, which is [heads, parts, queries, width]
} Attend;

static float *head_of(const Attend *attend, const Tensor *tensor, const MatrixLayout *layout, int64_t head) {
    return (float *)tensor->data + matrix_offset(&attend->heads, layout, head);
}

static QueryBand band_of(const Attend *attend, int64_t head, int64_t first, int64_t queries, char *scratch) {
    const Node *node = attend->node;
    const Attention *at = &node->attention;
    const Tensor *mask = node_input(node, 3), *bias = node_input(node, 4);
    return (QueryBand){.queries = (int)queries,
                       .keys = at->keys,
                       .depth = at->depth,
                       .width = at->width,
                       .scale = node->alpha,
                       .cap = at->cap,
                       .q = head_of(attend, node->inputs[0], &at->q, head),
                       .out = head_of(attend, node->outputs[0], &at->out, head),
                       .q_rows = attend->rows[ROWS_Q] + first,
                       .out_rows = attend->rows[ROWS_OUT] + first,
                       .k = {head_of(attend, node->inputs[1], &at->k, head), at->k.column, at->k.row},
                       .v = {head_of(attend, node->inputs[2], &at->v, head), at->v.row, at->v.column},
                       .mask = {mask ? head_of(attend, mask, &at->mask, head) : NULL,
                                attend->rows[ROWS_MASK] + first, at->mask.column, at->mask_selects},
                       .bias = {bias ? head_of(attend, bias, &at->bias, head) : NULL,
                                attend->rows[ROWS_BIAS] + first, at->bias.column, false},
                       .scratch = (float *)scratch + head % attend->together * attend->head_scratch,
                       .kernel = attend->kernel,
                       .staging = (char *)scratch + attend->staging};
}

static void attend_together(const Attend *attend, const QueryBand *bands) {
    if (attend->together > 1)
        attend->kernels->attend_few(bands, attend->together, 0, bands->queries);
    else
        attend->kernels->attend(bands);
}

static void attend_band(const void *state, const Work *work) {
    const Attend *attend = state;
    QueryBand bands[MOST_HEADS];
    for (int i = 0; i < attend->together; i++)
        bands[i] =
            band_of(attend, work->image * attend->together + i, work->first_row, work->rows, work->scratch);
    attend_together(attend, bands);
}

static bool run_bands(const Step *step, const Run *run) {
    Attend *attend = step->state;
    schedule_run(&attend->schedule, run, attend_band, attend);
    return true;
}

// ---- Parts of the keys

typedef struct {
    const Attend *attend;
    const Run *run;
} Job;

static KeyRange part_of(KeyRange visible, int part, int parts) {
    const int64_t size = round_up(divide_up(visible.last - visible.first, parts), KEY_BLOCK / 4),
                  first = MIN(visible.first + part * size, visible.last);
    return (KeyRange){(int)first, (int)MIN(first + size, visible.last)};
}

static void keep_keys(QueryBand *band, KeyRange range) {
    band->keys = range.last - range.first;
    band->k.data += range.first * band->k.key_stride;
    band->v.data += range.first * band->v.key_stride;
    if (band->mask.data) band->mask.data += range.first * band->mask.stride;
    if (band->bias.data) band->bias.data += range.first * band->bias.stride;
}

static void attend_part(const void *context, int index, int thread) {
    const Job *job = context;
    const Attend *attend = job->attend;
    const int queries = (int)attend->schedule.band_rows, part = index % attend->parts;
    QueryBand bands[MOST_HEADS];
    KeyRange range = {0};
    for (int i = 0; i < attend->together; i++) {
        const int64_t head = index / attend->parts * attend->together + i,
                      row = (head * attend->parts + part) * queries;
        QueryBand *band = &bands[i];
        *band = band_of(attend, head, 0, queries, step_scratch(job->run, thread));
        if (!i) range = part_of(attend->kernels->visible_keys(band, 0, queries), part, attend->parts);
        band->sums = attend->sums + row;
        band->out = (float *)job->run->shared_scratch + row * band->width;
        band->out_rows = attend->result_rows;
        for (int query = 0; query < queries; query++) band->sums[query] = (SoftmaxSum){-FLT_MAX, 0};
        if (range.first < range.last) keep_keys(band, range);
    }
    if (range.first < range.last) attend_together(attend, bands);
}

// Fails if the query has seen no key, so that the hidden ones count as well.
static bool merge_parts(const QueryBand *band, int query, int parts, const SoftmaxSum *sums,
                        const float *results) {
    const int64_t end = (int64_t)parts * band->queries;
    float highest = -FLT_MAX, total = 0, *out = band->out + band->out_rows[query];
    for (int64_t row = query; row < end; row += band->queries) highest = MAX(highest, sums[row].highest);
    if (highest < seen_score(&band->mask)) return false;
    for (int i = 0; i < band->width; i++) out[i] = 0;
    for (int64_t row = query; row < end; row += band->queries) {
        const float weight = sums[row].total * expf(sums[row].highest - highest);
        if (weight == 0) continue; // its result is no number
        total += weight;
        for (int i = 0; i < band->width; i++) out[i] += weight * results[row * band->width + i];
    }
    for (int i = 0; i < band->width; i++) out[i] /= total;
    return true;
}

static bool run_parts(const Step *step, const Run *run) {
    const Attend *attend = step->state;
    const int64_t heads = shape_count(&attend->heads);
    pool_run(run->pool, (int)attend->schedule.work.images * attend->parts, attend_part, &(Job){attend, run});
    for (int64_t head = 0; head < heads; head++) {
        const QueryBand band = band_of(attend, head, 0, attend->schedule.band_rows, step_scratch(run, 0));
        const int64_t row = head * attend->parts * band.queries;
        const float *results = (const float *)run->shared_scratch + row * band.width;
        bool merged = true;
        for (int query = 0; merged && query < band.queries; query++)
            merged = merge_parts(&band, query, attend->parts, attend->sums + row, results);
        if (!merged) attend->kernels->attend(&band);
    }
    return true;
}

// The fewest that give each thread the same work.
static int count_parts(const Planner *planner, const Schedule *schedule, int keys) {
    const int64_t tasks = schedule->work.images, threads = schedule->threads;
    if (schedule->bands > 1 || tasks >= threads * planner_tuning(planner)->threads.fewest_tasks) return 1;
    int parts = 1;
    while (tasks * parts % threads && parts < keys / KEY_BLOCK) parts++;
    return parts;
}

static bool cut_keys(Planner *planner, Step *step, Attend *attend) {
    const Attention *at = &attend->node->attention;
    const int64_t queries = attend->schedule.band_rows,
                  rows = shape_count(&attend->heads) * attend->parts * queries;
    int64_t *result_rows = PLANNER_NEW(planner, int64_t, queries);
    for (int64_t i = 0; result_rows && i < queries; i++) result_rows[i] = i * at->width;
    attend->result_rows = result_rows;
    attend->sums = PLANNER_NEW(planner, SoftmaxSum, rows);
    step->shared_scratch = (size_t)(rows * at->width) * sizeof(float);
    step->kernel = "attention by parts";
    step->run = run_parts;
    return attend->result_rows && attend->sums;
}

// ---- Building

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

// How many heads to take at a time. They must lie side by side at each position, and share their mask.
static int count_neighbours(const Attention *at, const Shape *heads, int64_t queries) {
    int axis = heads->rank - 1;
    while (axis >= 0 && heads->dim[axis] == 1) axis--;
    if (axis < 0 || queries > FEW_QUERIES || at->k.batch[axis] != at->depth || at->mask.batch[axis]) return 1;
    int count = MOST_HEADS;
    while (heads->dim[axis] % count) count--;
    return count;
}

// Of a block of keys with a band of queries.
static double block_cycles(const Microkernel *kernel, Problem scoring, int width) {
    Problem mixing = scoring;
    mixing.length = mixing.channels = KEY_BLOCK;
    return KEY_BLOCK * microkernel_cycles(kernel, &scoring) + width * microkernel_cycles(kernel, &mixing);
}

// A micro-kernel for bf16, if it gains enough to repay staging each block's weights as well. Otherwise NULL.
static const Microkernel *choose_kernel(const Planner *planner, const Node *node, int queries) {
    const Attention *at = &node->attention;
    const ProductKernels *kernels = product_kernels(planner);
    if (node->needs_direct_sums || at->keys < KEY_BLOCK || queries < MANY_ROWS ||
        MAX(at->depth, at->width) > MOST_STAGED_DEPTH)
        return NULL;
    Problem problem = {.a = VALUES_REAL,
                       .b = VALUES_REAL,
                       .rows = MANY_ROWS,
                       .columns = queries,
                       .segments = 1,
                       .length = at->depth,
                       .channels = at->depth,
                       .nr = kernels->nr};
    const Microkernel *plain = microkernel_choose(&kernels->microkernels, &problem);
    problem.allowed_error = allowed_error(planner);
    const Microkernel *best = microkernel_choose(&kernels->microkernels, &problem);
    const double share = block_cycles(best, problem, at->width) / block_cycles(plain, problem, at->width);
    return best->stage_panel && share < planner_tuning(planner)->gemm.staged_attention_share ? best : NULL;
}

static bool attention_build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    if (product_is_degenerate(node)) return hand_to_reference(planner, step);
    for (int i = 0; i < node->input_count; i++)
        if (!planner_keep(planner, node->inputs[i])) return false;
    const Attention *at = &node->attention;
    Attend *attend = PLANNER_NEW(planner, Attend, 1);
    if (!attend) return false;
    const ProductKernels *kernels = product_kernels(planner);
    *attend = (Attend){.node = node, .kernels = &kernels->attention, .heads = at->batch};
    Shape group = at->batch;
    for (int d = 0; d < group.rank; d++)
        (at->k.batch[d] || at->v.batch[d] ? &group : &attend->heads)->dim[d] = 1;
    const MatrixLayout *layouts[ROW_TABLES] = {&at->q, &at->out, &at->mask, &at->bias};
    for (int i = 0; i < ROW_TABLES; i++)
        if (!(attend->rows[i] = list_rows(planner, &group, at->queries, layouts[i]))) return false;

    const int64_t heads = shape_count(&attend->heads), queries = shape_count(&group) * at->queries;
    // A lone query costs as much as a few, since it waits for memory.
    const double scores = (double)heads * (double)MAX(queries, FEW_QUERIES) * at->keys,
                 multiplies =
                     (double)at->depth + at->width + planner_tuning(planner)->gemm.softmax_multiplies;
    attend->together = count_neighbours(at, &attend->heads, queries);
    const Workload work = {.images = heads / attend->together,
                           .height = queries,
                           .most_rows = (int64_t)BAND_PANELS * kernels->nr,
                           .least_rows = kernels->nr,
                           .unit = kernels->nr,
                           .panels = 1,
                           .cycles = scores * multiplies * kernels->plain_cycles / kernels->lanes};
    if (!schedule_init(planner, &attend->schedule, &work)) return false;
    const int rows = (int)attend->schedule.band_rows;
    attend->kernel = choose_kernel(planner, node, rows);
    const QueryBand tallest = {
        .queries = rows, .keys = at->keys, .depth = at->depth, .width = at->width, .kernel = attend->kernel};
    attend->head_scratch = attention_scratch(&tallest, kernels->nr);
    reserve(&step->thread_scratch, attend->together * attend->head_scratch * (int64_t)sizeof(float));
    if (attend->kernel) attend->staging = reserve(&step->thread_scratch, attention_staging(&tallest));
    step->kernel = "attention";
    step->run = run_bands;
    step->state = attend;
    attend->parts = count_parts(planner, &attend->schedule, at->keys);
    return attend->parts == 1 || cut_keys(planner, step, attend);
}

static bool attention_supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    return node->outputs[0]->type == TYPE_F32 || FAIL(reason, "attention is in float32 only");
}

const CpuOp CPU_ATTENTION = {.supports = attention_supports, .build = attention_build};
