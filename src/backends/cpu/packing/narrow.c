#include "backends/cpu/packing/narrow.h"

#include <string.h>

enum { PATCH_LENGTH = 64 }; // values of k, whose rows of the panel stay in L1 while each column is copied

// Whether all the weights of a column have one scale.
static bool scales_columns(const Filter *filter) {
    const Constant *constant = filter->tensor->constant;
    const int channels = constant->stored_quant.channels;
    return channels <= 1 || (!filter->columns_at && filter->column_stride == constant->channel_stride &&
                             channels == filter->groups * filter->columns);
}

Type narrow_type(const Filter *filter) {
    const Constant *constant = filter->tensor->constant;
    if (!constant || filter->tensor->type != TYPE_F32 || filter->blank) return TYPE_NONE;
    if (constant->stored_type == TYPE_F16) return TYPE_F16;
    const Quantisation *quant = &constant->stored_quant;
    if (constant->stored_type != TYPE_I8 || quant->block || !scales_columns(filter)) return TYPE_NONE;
    for (int c = 0; c < MAX(quant->channels, 1); c++)
        if (channel_zero_point(quant, c)) return TYPE_NONE;
    return TYPE_I8;
}

int64_t narrow_panel_bytes(const Filter *filter, int64_t width) {
    const int64_t depth = (int64_t)filter->segments * filter->length;
    const bool is_f16 = filter->tensor->constant->stored_type == TYPE_F16;
    return width * (is_f16 ? depth * (int64_t)sizeof(uint16_t) : depth + (int64_t)sizeof(float));
}

static inline void copy_values(const PanelSource *source, int64_t width, size_t size, char *to) {
    const Filter filter = *source->filter; // which the stores cannot change
    const char *stored = filter.tensor->constant->stored;
    for (int64_t s = 0; s < filter.segments; s++)
        for (int64_t first = 0; first < filter.length; first += PATCH_LENGTH)
            for (int c = 0; c < source->columns; c++) {
                const char *from =
                    stored +
                    (filter_column(&filter, source->first_column + c) + filter.segments_at[s]) * size;
                char *column = to + (s * filter.length * width + c) * size;
                for (int64_t k = first; k < MIN(first + PATCH_LENGTH, filter.length); k++)
                    memcpy(column + k * width * size, from + k * filter.k_stride * size, size);
            }
}

void pack_narrow_panel(const PanelSource *source, char *to) {
    const Constant *constant = source->filter->tensor->constant;
    const int64_t width = round_up(source->columns, source->kernel->lanes);
    if (constant->stored_type == TYPE_F16) {
        copy_values(source, width, sizeof(uint16_t), to);
        return;
    }
    for (int c = 0; c < source->columns; c++)
        ((float *)to)[c] = channel_scale(&constant->stored_quant, source->first_column + c);
    copy_values(source, width, sizeof(int8_t), to + width * sizeof(float));
}
