#include "backends/cpu/packing/packer.h"

#include <string.h>

int padded_length(const Microkernel *kernel, const Filter *filter) {
    const int64_t steps = kernel->k_step ? MAX(divide_up(filter->length, kernel->k_step), 1) : 1;
    return (int)round_up(filter->length, steps * kernel->kr);
}

int64_t padded_bytes(const Microkernel *kernel, const Filter *filter, int columns) {
    return round_up(columns, kernel->lanes) * filter->segments * padded_length(kernel, filter) *
           kernel->packer->weight_bits / 8;
}

int64_t panel_bytes(const Microkernel *kernel, const Filter *filter, int columns) {
    const int64_t sums = kernel->packer->has_column_sums ? round_up(columns, kernel->lanes) : 0;
    return kernel->packer->bytes(kernel, filter, columns) + sums * (int64_t)sizeof(int32_t);
}

void pack_panel(const PanelSource *source, char *to) {
    INVARIANT(source->columns >= 1 && source->columns <= source->kernel->nr);
    if (source->filter->blank)
        memset(to, 0, (size_t)panel_bytes(source->kernel, source->filter, source->columns));
    else
        source->kernel->packer->pack(source, to);
}

uint64_t packed_layout(const Microkernel *kernel, const Filter *filter) {
    const int64_t facts[] = {kernel->nr,
                             kernel->kr,
                             kernel->lanes,
                             kernel->k_step,
                             filter->groups,
                             filter->columns,
                             filter->segments,
                             filter->length,
                             filter->merged_taps,
                             filter->origin,
                             filter->column_stride,
                             filter->k_stride,
                             filter->channels,
                             filter->blank,
                             filter->tensor->type,
                             filter->tensor->quant.zero_point,
                             filter->tensor->quant.block};
    uint64_t hash = kernel->packer->reorder != NULL;
    for (const char *letter = kernel->name; *letter; letter++) hash = digest_number(hash, *letter);
    for (int i = 0; i < COUNT_OF(facts); i++) hash = digest_number(hash + 1, facts[i]);
    for (int s = 0; s < filter->segments; s++) hash = digest_number(hash, filter->segments_at[s]);
    for (int c = 0; filter->columns_at && c < filter->groups * filter->columns; c++)
        hash = digest_number(hash, filter->columns_at[c]);
    return hash;
}
