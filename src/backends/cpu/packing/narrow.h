// Float weights that a model stores as fp16 or int8, packed in that type. Each panel is widened into a
// PACK_F32 one just before it is multiplied, so the results are the same bits.
//
// The values have PACK_F32's order. A panel of int8 starts with a float scale for each column:
//
//     s0 s1 s2 s3 | b00 b01 b02 b03 | b10 b11 b12 b13 | ...
#pragma once

#include "backends/cpu/packing/packer.h"

// TYPE_F16 or TYPE_I8 if the filter's weights can be packed so; else TYPE_NONE.
Type narrow_type(const Filter *filter);
// `width` is a panel's columns, filled up to whole vectors.
int64_t narrow_panel_bytes(const Filter *filter, int64_t width);
// `to` holds zeros.
void pack_narrow_panel(const PanelSource *source, char *to);
