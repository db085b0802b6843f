// A float depthwise convolution that reads its tensor in place, all the channels of a few pixels at a time.
// Nothing is padded: the output is cut into rectangles whose pixels have the same taps inside the image.
// For a 3 x 3 window, by the number of those taps:
//
//     4 | 6 6 6 6 | 4
//     --+---------+--
//     6 | 9 9 9 9 | 6
//     6 | 9 9 9 9 | 6
//     --+---------+--
//     4 | 6 6 6 6 | 4
#pragma once

#include "backends/cpu/product/conv.h"

bool slide_suits(const Geometry *geometry);
// The work's rows and panels, without the chain. `to` is the first pixel's first channel, `pitch` in bytes.
// It `prefetches` the next row of input if asked to.
void slide_rows(const Linear *linear, const Geometry *geometry, const Work *work, bool prefetches, char *to,
                int64_t pitch);
