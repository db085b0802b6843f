// A float depthwise convolution that reads its tensor in place, all the channels of a few pixels at a time.
// Nothing is padded: the output is cut into rectangles whose pixels have the same taps inside the image.
#pragma once

#include "backends/cpu/product/conv.h"

bool slide_suits(const Geometry *geometry);
// The work's rows and panels, without the chain. `to` is the first pixel's first channel, `pitch` in bytes.
// It `fetches` each row of input ahead of time.
void slide_rows(const Linear *linear, const Geometry *geometry, const Work *work, bool fetches, char *to,
                int64_t pitch);
