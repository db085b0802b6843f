// The one place where a product gets its micro-kernel.
#include "backends/cpu/packing/packer.h"

#include <string.h>

void microkernels_add(MicrokernelTable *table, const Microkernel *rows, int count) {
    for (const Microkernel *row = rows; row < rows + count; row++) {
        if (row->available && !row->available()) continue;
        INVARIANT(row->nr <= MAX_NR && row->nr % row->lanes == 0);
        int place = 0;
        while (place < table->count && strcmp(table->rows[place].name, row->name) != 0) place++;
        INVARIANT(place < MAX_MICROKERNELS);
        if (place == MAX_MICROKERNELS) return;
        table->rows[place] = *row;
        table->count = MAX(table->count, place + 1);
    }
}

static bool can_compute(const Microkernel *kernel, const Problem *problem) {
    const bool panels_fit =
        !problem->nr || problem->nr == kernel->nr || problem->columns <= MIN(problem->nr, kernel->nr);
    return kernel->kind == problem->kind && (kernel->a & problem->a) && (kernel->b & problem->b) &&
           !(problem->needs & ~kernel->abilities) && kernel->error <= problem->allowed_error && panels_fit;
}

// Asked last, as it may read them all.
static bool suits_weights(const Microkernel *kernel, const Problem *problem) {
    return !kernel->needs_narrow_range || (problem->weights && constant_has_narrow_range(problem->weights));
}

double microkernel_cycles(const Microkernel *kernel, const Problem *problem) {
    if (kernel->cost) return kernel->cycles * kernel->cost(kernel, problem);
    return kernel->cycles * (double)divide_up(problem->columns, kernel->lanes) * problem->segments *
           problem->length;
}

double staged_depth(const Microkernel *kernel, const Problem *problem) {
    if (problem->is_grouped && problem->channels % kernel->kr) return INFINITY;
    const int taps = problem->length / problem->channels;
    return (double)problem->segments * taps * (double)round_up(problem->channels, kernel->kr);
}

const Microkernel *microkernel_choose(const MicrokernelTable *table, const Problem *problem) {
    const double weights = (double)problem->columns * problem->segments * problem->length;
    const Microkernel *best = NULL;
    double least = INFINITY;
    for (const Microkernel *kernel = table->rows; kernel < table->rows + table->count; kernel++) {
        if (!can_compute(kernel, problem)) continue;
        const double cycles = microkernel_cycles(kernel, problem) +
                              weights * kernel->packer->weight_bits / 8 * problem->byte_cycles;
        if (cycles < least && suits_weights(kernel, problem)) best = kernel, least = cycles;
    }
    INVARIANT(best);
    return best;
}
