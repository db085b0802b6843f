// Checks each row of the table of micro-kernels against the contract, and every other kernel against its
// portable twin, on each instruction set that this processor has.
//
//     kernels [--time] [part of a name]
//
// With --time it prints each kernel's speed, in multiply-adds or elements, as a share of the core's peak.
#include "base/float_mode.h"
#include "kernels/harness.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { SEEDS = 60, ROW_SEEDS = 200, MOST_SETS = 8, PATTERN = 0xa5 };
enum { SLOTS = 24, SLOT_BYTES = 4 << 20, GUARD_BYTES = 1 << 16, MOST_RECORDED = 1 << 20 };

struct Trial {
    uint64_t seed, random;
    int slots;
    bool twin; // the portable run has recorded its values, and this one compares
    int recorded;
    char failure[128];
    double started, batch_started, best_rate;
    int64_t runs;
};

static struct {
    Machine sets[MOST_SETS];
    int set_count, tried, failed;
    const char *filter;
    double peak; // multiply-adds a second; 0 unless timing
    char *slots;
    double values[MOST_RECORDED];
} harness;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static uint32_t next_random(const Bench *bench) {
    bench->trial->random = bench->trial->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(bench->trial->random >> 32);
}

int pick(const Bench *bench, int low, int high, int timed) {
    return bench->timing ? timed : low + (int)(next_random(bench) % (uint32_t)(high - low + 1));
}

float pick_float(const Bench *bench, float low, float high) {
    return low + (high - low) * (float)(next_random(bench) >> 8) * 0x1p-24F;
}

static char *slot(int64_t index) {
    return harness.slots + GUARD_BYTES + index * (SLOT_BYTES + GUARD_BYTES);
}

// Most seeds put the guard after the memory, and the others before it.
void *take(const Bench *bench, int64_t bytes) {
    Trial *trial = bench->trial;
    if (trial->slots == SLOTS || bytes > SLOT_BYTES) abort();
    const int64_t start = bench->timing ? trial->slots * 320 : trial->seed % 4 ? SLOT_BYTES - bytes : 0;
    return memset(slot(trial->slots++) + start, PATTERN, (size_t)bytes);
}

static char *grid_element(const Grid *grid, int64_t row, int64_t column) {
    return grid->data + row * grid->pitch + column * (int64_t)type_size(grid->type);
}

double grid_value(const Grid *grid, int64_t row, int64_t column) {
    const void *at = grid_element(grid, row, column);
    switch (grid->type) {
    case TYPE_F32: return *(const float *)at;
    case TYPE_I8: return *(const int8_t *)at;
    case TYPE_U8: return *(const uint8_t *)at;
    case TYPE_I16: return *(const int16_t *)at;
    case TYPE_I32: return *(const int32_t *)at;
    default: return (double)*(const int64_t *)at;
    }
}

void grid_set(const Grid *grid, int64_t row, int64_t column, double value) {
    void *at = grid_element(grid, row, column);
    switch (grid->type) {
    case TYPE_F32: *(float *)at = (float)value; break;
    case TYPE_I8: *(int8_t *)at = (int8_t)CLAMP(value, INT8_MIN, INT8_MAX); break;
    case TYPE_U8: *(uint8_t *)at = (uint8_t)CLAMP(value + 128, 0, UINT8_MAX); break;
    case TYPE_I16: *(int16_t *)at = (int16_t)CLAMP(value, INT16_MIN, INT16_MAX); break;
    case TYPE_I32: *(int32_t *)at = (int32_t)value; break;
    default: *(int64_t *)at = (int64_t)value; break;
    }
}

Grid blank_grid(const Bench *bench, Type type, int64_t rows, int64_t columns) {
    const int64_t size = (int64_t)type_size(type), gap = pick(bench, 0, 1, 0) ? pick(bench, 1, 9, 0) : 0;
    const int64_t pitch = (columns + gap) * size;
    return (Grid){type, rows, columns, pitch, take(bench, (rows - 1) * pitch + columns * size)};
}

static void randomise(const Bench *bench, const Grid *grid, float limit) {
    const bool whole = grid->type != TYPE_F32;
    for (int64_t row = 0; row < grid->rows; row++)
        for (int64_t column = 0; column < grid->columns; column++) {
            const float value = pick_float(bench, -limit, limit) * (whole ? 1.25F : 1);
            grid_set(grid, row, column, CLAMP(value, -limit, limit));
        }
}

Grid random_grid(const Bench *bench, Type type, int64_t rows, int64_t columns, float limit) {
    const Grid grid = blank_grid(bench, type, rows, columns);
    randomise(bench, &grid, limit);
    return grid;
}

void *random_array(const Bench *bench, Type type, int64_t count, float limit) {
    const Grid grid = random_grid(bench, type, 1, count, limit);
    return grid.data;
}

void add_special_floats(const Bench *bench, const Grid *grid) {
    static const float SPECIALS[] = {0,      -0.0F,  INFINITY, -INFINITY, NAN,        5e29F,
                                     -5e29F, 1e-30F, -1e-6F,   0.5F,      -2.5F,      88.5F,
                                     -87.0F, -104,   1000,     1e5F,      8388607.5F, 3e38F};
    for (int i = 0; grid->type == TYPE_F32 && i < pick(bench, 0, 40, 0); i++) {
        const int row = pick(bench, 0, (int)grid->rows - 1, 0),
                  column = pick(bench, 0, (int)grid->columns - 1, 0);
        grid_set(grid, row, column, SPECIALS[pick(bench, 0, COUNT_OF(SPECIALS) - 1, 0)]);
    }
}

const int32_t *grid_offsets(const Bench *bench, const Grid *grid) {
    int32_t *offsets = take(bench, grid->rows * (int64_t)sizeof *offsets);
    for (int64_t row = 0; row < grid->rows; row++) offsets[row] = (int32_t)(row * grid->pitch);
    return offsets;
}

void expect(const Bench *bench, double actual, double wanted, double tolerance) {
    if (actual == wanted || (isnan(actual) && isnan(wanted)) || bench->timing) return;
    if (isfinite(wanted) && fabs(actual - wanted) <= tolerance * fmax(1, fabs(wanted))) return;
    char *failure = bench->trial->failure;
    if (!*failure) snprintf(failure, sizeof bench->trial->failure, "%.9g instead of %.9g", actual, wanted);
}

void record(const Bench *bench, const Grid *grid, double tolerance) {
    Trial *trial = bench->trial;
    for (int64_t row = 0; row < grid->rows && !bench->timing; row++) {
        for (int64_t column = 0; column < grid->columns; column++) {
            if (trial->recorded == MOST_RECORDED) abort();
            double *kept = &harness.values[trial->recorded++];
            if (!trial->twin) *kept = grid_value(grid, row, column);
            expect(bench, grid_value(grid, row, column), *kept, tolerance);
        }
        const char *gap = grid_element(grid, row, grid->columns);
        for (; row + 1 < grid->rows && gap < grid_element(grid, row + 1, 0); gap++)
            if ((uint8_t)*gap != PATTERN)
                snprintf(trial->failure, sizeof trial->failure, "it wrote between rows");
    }
}

// The clock is read once for each batch of about a million units of work. The best batch counts.
bool run_again(const Bench *bench, double work) {
    Trial *trial = bench->trial;
    if (!bench->timing) return false;
    if ((double)++trial->runs * work < 1e6) return true;
    const double now = seconds();
    trial->best_rate = fmax(trial->best_rate, (double)trial->runs * work / (now - trial->batch_started));
    trial->runs = 0;
    trial->batch_started = now;
    if (trial->started == 0) trial->started = now;
    return now - trial->started < (work > 1e7 ? 0.3 : 0.01);
}

static Trial run_trial(Check *check, int a, int b, int set, const Microkernel *row, int seed) {
    Trial trial = {
        .seed = (uint64_t)seed, .random = (uint64_t)seed * 0x9e3779b97f4a7c15U, .twin = set > 0 && !row};
    const Kernels *kernels = &harness.sets[set].kernels;
    check(&(Bench){&trial, &kernels->products, &kernels->elements, harness.peak > 0, row}, a, b);
    return trial;
}

static void time_kernel(Check *check, int a, int b, const char *name) {
    printf("%-32s", name);
    for (int set = 0; set < harness.set_count; set++) {
        const double rate = run_trial(check, a, b, set, NULL, 1).best_rate;
        printf("  %s %6.2f G/s %5.1f%%", harness.sets[set].isa, rate * 1e-9, 100 * rate / harness.peak);
    }
    printf("\n");
}

static bool check_kernel(Check *check, int a, int b, const char *name) {
    for (int seed = 0; seed < SEEDS; seed++)
        for (int set = 0; set < harness.set_count; set++) {
            const Trial trial = run_trial(check, a, b, set, NULL, seed);
            if (!*trial.failure && trial.recorded) continue;
            printf("%s, %s, seed %d: %s\n", name, harness.sets[set].isa, seed,
                   *trial.failure ? trial.failure : "no result");
            return false;
        }
    return true;
}

void try_kernel(Check *check, int a, int b, const char *name, ...) {
    char text[64];
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(text, sizeof text, name, arguments);
    va_end(arguments);
    if (!strstr(text, harness.filter)) return;
    harness.tried++;
    if (harness.peak > 0)
        time_kernel(check, a, b, text);
    else if (!check_kernel(check, a, b, text))
        harness.failed++;
}

void try_row(Check *check, int a, int b, int set, const Microkernel *kernel, const char *suffix) {
    char name[96];
    snprintf(name, sizeof name, "%s%s on %s", kernel->name, suffix, harness.sets[set].isa);
    if (!strstr(name, harness.filter)) return;
    harness.tried++;
    if (harness.peak > 0) {
        const double rate = run_trial(check, a, b, set, kernel, 1).best_rate;
        printf("%-40s %2d x %2d x %d %7.2f G/s %5.1f%%\n", name, kernel->mr, kernel->nr, kernel->kr,
               rate * 1e-9, 100 * rate / harness.peak);
        return;
    }
    for (int seed = 0; seed < ROW_SEEDS; seed++) {
        const Trial trial = run_trial(check, a, b, set, kernel, seed);
        if (!*trial.failure && trial.recorded) continue;
        printf("%s, seed %d: %s\n", name, seed, *trial.failure ? trial.failure : "no result");
        harness.failed++;
        return;
    }
}

static bool is_inherited(int set, const Microkernel *kernel) {
    for (const Machine *earlier = harness.sets; earlier < harness.sets + set; earlier++) {
        const MicrokernelTable *table = &earlier->kernels.products.microkernels;
        for (int i = 0; i < table->count; i++)
            if (table->rows[i].run == kernel->run && strcmp(table->rows[i].name, kernel->name) == 0)
                return true;
    }
    return false;
}

static void try_microkernels(void) {
    for (int set = 0; set < harness.set_count; set++) {
        const MicrokernelTable *table = &harness.sets[set].kernels.products.microkernels;
        for (int i = 0; i < table->count; i++)
            if (!is_inherited(set, &table->rows[i])) try_microkernel(set, &table->rows[i]);
    }
}

// The best of several runs of nothing but independent multiply-adds.
static double measure_peak(const Kernels *kernels) {
    double best = 0;
    for (int run = 0; run < 200; run++) {
        const double start = seconds(), work = (double)kernels->peak(100000);
        best = fmax(best, work / (seconds() - start));
    }
    return best;
}

static bool set_up(void) {
    for (int i = 0; isa_name(i); i++) {
        Machine *machine = &harness.sets[harness.set_count];
        if (machine_detect(machine, isa_name(i), NULL) && strcmp(machine->isa, isa_name(i)) == 0)
            harness.set_count++;
    }
    const size_t bytes = (size_t)SLOTS * (SLOT_BYTES + GUARD_BYTES) + GUARD_BYTES;
    harness.slots = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bool mapped = harness.slots != MAP_FAILED;
    for (int i = 0; mapped && i < SLOTS; i++)
        mapped = mprotect(slot(i), SLOT_BYTES, PROT_READ | PROT_WRITE) == 0;
    return mapped;
}

int main(int count, char **arguments) {
    const bool timing = count > 1 && strcmp(arguments[1], "--time") == 0;
    harness.filter = count > 1 + timing ? arguments[1 + timing] : "";
    if (!set_up()) {
        perror("mapping the buffers");
        return EXIT_FAILURE;
    }
    float_mode_enter(true);
    if (timing) {
        harness.peak = measure_peak(&harness.sets[harness.set_count - 1].kernels);
        printf("peak: %.2f G multiply-adds a second\n", harness.peak * 1e-9);
    }
    try_microkernels();
    try_products();
    try_elements(&harness.sets[0].kernels.elements);
    printf("%d kernels, %d failed, on", harness.tried, harness.failed);
    for (int set = 0; set < harness.set_count; set++) printf(" %s", harness.sets[set].isa);
    printf("\n");
    return harness.failed || !harness.tried ? EXIT_FAILURE : EXIT_SUCCESS;
}
