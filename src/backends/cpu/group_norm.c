// Group and instance norms, with the elementwise nodes that follow. The image is read twice, in bands of
// pixels: once to measure each channel, and once to normalise it. In between, the measures of all bands and
// of a group's channels are pooled.
#include "backends/cpu/chain.h"
#include "backends/cpu/elements.h"

enum {
    TALLEST_BAND = 2048, // rows, which keeps the rounding of its float sums small
    SHORTEST_ROW = 64,   // values, for which narrower pixels are taken several at a time
};

typedef struct {
    const Node *node;
    const Tensor *out;
    const ElementKernels *kernels;
    const Chain *chain;          // or NULL
    int64_t images, bands, rows; // the last two of an image
    int together, columns;       // pixels and values in a row
    int threads;
} GroupNorm;

typedef struct {
    const GroupNorm *norm;
    const Run *run;
} Job;

// The shared scratch has these arrays of `columns` floats for each band, and then for each image.
enum { BAND_MEANS, BAND_SQUARES, BAND_ARRAYS };
enum { MEANS, FACTORS, SHIFTS, IMAGE_ARRAYS };

static float *band_array(const Job *job, int64_t band, int which) {
    return (float *)job->run->shared_scratch + (band * BAND_ARRAYS + which) * job->norm->columns;
}

static float *image_array(const Job *job, int64_t image, int which) {
    return band_array(job, job->norm->images * job->norm->bands, 0) +
           (image * IMAGE_ARRAYS + which) * job->norm->columns;
}

// Bands and rows are counted through all the images.
static int64_t band_start(const GroupNorm *norm, int64_t band) {
    return band * norm->rows / norm->bands;
}

static Rows rows_at(const GroupNorm *norm, int64_t first, int64_t count) {
    const Tensor *x = norm->node->inputs[0];
    const int64_t from_pitch = x->pitch * norm->together, to_pitch = norm->out->pitch * norm->together;
    return (Rows){count,
                  norm->columns,
                  (const float *)x->data + first * from_pitch,
                  from_pitch,
                  (float *)norm->out->data + first * to_pitch,
                  to_pitch};
}

static void measure_band(const void *context, int band, int thread) {
    (void)thread;
    const Job *job = context;
    const int64_t first = band_start(job->norm, band);
    const Rows rows = rows_at(job->norm, first, band_start(job->norm, band + 1) - first);
    job->norm->kernels->measure_columns(&rows, band_array(job, band, BAND_MEANS),
                                        band_array(job, band, BAND_SQUARES));
}

typedef struct {
    double mean, variance;
} Moments;

// Of some channels. Means are taken from one of them, so that a large one does not swamp the variance.
static Moments pool_measures(const Job *job, int64_t image, int first_channel, int members) {
    const GroupNorm *norm = job->norm;
    const int channels = norm->columns / norm->together;
    const double origin = band_array(job, image * norm->bands, BAND_MEANS)[first_channel];
    double sum = 0, squares = 0;
    for (int64_t band = image * norm->bands; band < (image + 1) * norm->bands; band++) {
        const double rows = (double)(band_start(norm, band + 1) - band_start(norm, band));
        for (int first = first_channel; first < norm->columns; first += channels)
            for (int c = first; c < first + members; c++) {
                const double distance = band_array(job, band, BAND_MEANS)[c] - origin;
                sum += rows * distance;
                squares += rows * distance * distance + band_array(job, band, BAND_SQUARES)[c];
            }
    }
    const double count = (double)norm->rows * norm->together * members, distance = sum / count;
    return (Moments){origin + distance, squares / count - distance * distance};
}

static void prepare_image(const Job *job, int64_t image) {
    const Node *node = job->norm->node;
    const Tensor *gain = node_input(node, 1), *shift = node_input(node, 2);
    const int channels = tensor_columns(node->inputs[0]), members = channels / node->groups;
    for (int first = 0; first < channels; first += members) {
        const Moments moments = pool_measures(job, image, first, members);
        const float factor = 1 / sqrtf((float)moments.variance + node->alpha);
        for (int c = first; c < first + members; c++)
            for (int column = c; column < job->norm->columns; column += channels) {
                image_array(job, image, MEANS)[column] = (float)moments.mean;
                image_array(job, image, FACTORS)[column] =
                    gain ? factor * ((const float *)gain->data)[c] : factor;
                image_array(job, image, SHIFTS)[column] = shift ? ((const float *)shift->data)[c] : 0;
            }
    }
}

// A piece at a time, so that the chain finds it in the cache.
static void normalise_band(const void *context, int band, int thread) {
    const Job *job = context;
    const GroupNorm *norm = job->norm;
    const int64_t image = band / norm->bands, end = band_start(norm, band + 1),
                  piece = MAX(CHAIN_PIECE / norm->columns, 1);
    const ColumnNorm columns = {image_array(job, image, MEANS), image_array(job, image, FACTORS),
                                image_array(job, image, SHIFTS)};
    for (int64_t first = band_start(norm, band); first < end; first += piece) {
        const Rows rows = rows_at(norm, first, MIN(piece, end - first));
        norm->kernels->normalise_columns(&rows, columns);
        const Patch patch = {
            rows.to, norm->out->pitch,         first * norm->together, rows.rows * norm->together,
            0,       tensor_columns(norm->out)};
        if (norm->chain) chain_apply(norm->chain, &patch, thread_buffers(job->run, thread));
    }
}

static bool run_norm(const Step *step, const Run *run) {
    const GroupNorm *norm = step->state;
    const Job job = {norm, run};
    Pool *pool = norm->threads > 1 ? run->pool : NULL;
    pool_run(pool, (int)(norm->images * norm->bands), measure_band, &job);
    for (int64_t image = 0; image < norm->images; image++) prepare_image(&job, image);
    pool_run(pool, (int)(norm->images * norm->bands), normalise_band, &job);
    return true;
}

static bool supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    return node->outputs[0]->type == TYPE_F32 || FAIL(reason, "a group norm is in float32 only");
}

static bool joins(const Planner *planner, const Step *step, const Node *next) {
    (void)planner;
    return chain_accepts(step_output(step), next);
}

// The chain runs after the norm has been written, and so must not read what that has replaced.
static bool may_overwrite(const Step *step) {
    for (int i = 1; i < step->node_count; i++)
        if (chain_operand_kind(step->nodes[i - 1]->outputs[0], step->nodes[i]) >= OPERAND_FULL) return false;
    return true;
}

static bool build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    const Tensor *x = node->inputs[0], *out = step_output(step);
    GroupNorm *norm = PLANNER_NEW(planner, GroupNorm, 1);
    if (!norm) return false;
    for (int i = 0; i < node->input_count; i++)
        if (!planner_keep(planner, node->inputs[i])) return false;
    const Tuning *tuning = planner_tuning(planner);
    const int64_t images = x->shape.dim[0];
    *norm = (GroupNorm){.node = node,
                        .out = out,
                        .kernels = element_kernels(planner),
                        .images = images,
                        .rows = tensor_rows(x) / images,
                        .together = 1,
                        .columns = tensor_columns(x),
                        .threads =
                            threads_for(planner, tuning->element_cycles.normalise * (double)tensor_count(x))};
    const bool dense = x->pitch == norm->columns && out->pitch == norm->columns;
    for (; dense && norm->columns < SHORTEST_ROW && norm->rows % 2 == 0; norm->rows /= 2) {
        norm->together *= 2;
        norm->columns *= 2;
    }
    const int64_t tasks = norm->threads > 1 ? norm->threads * tuning->threads.shares_of_long_work : 1;
    norm->bands = CLAMP(divide_up(tasks, images), divide_up(norm->rows, TALLEST_BAND), norm->rows);

    step->kernel = "group norm";
    step->run = run_norm;
    step->state = norm;
    step->overwrites = may_overwrite(step) ? x : NULL;
    step->shared_scratch =
        (size_t)(images * (norm->bands * BAND_ARRAYS + IMAGE_ARRAYS) * norm->columns) * sizeof(float);
    if (step->node_count == 1) return true;
    norm->chain = chain_build(planner, node->outputs[0], step->nodes + 1, step->node_count - 1);
    return norm->chain != NULL;
}

const CpuOp CPU_GROUP_NORM = {supports, joins, takes_any_pitch, build};
