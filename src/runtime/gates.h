// Reads the gates of passes/live_rows.h.
#pragma once

#include "passes/live_rows.h"

// How many of the first positions can reach an output, given each gate's values. Where that is in any doubt,
// all of them.
int32_t count_live_rows(const LiveRows *live, void *const *values, bool fast_math);
