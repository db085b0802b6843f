// Rewrites that make a graph cheaper to run. They leave quantised results the same bits.
#pragma once

#include "graph/graph.h"
#include "passes/live_rows.h"

// The position, in order of preference, of the backend that would run the node; negative if none would.
typedef int (*NodeRank)(const void *context, const Node *node);

// The rewrites that need no shapes, for the graph of a whole program. Fails only when out of memory.
bool passes_run_once(Graph *graph, Error *error);

// The others, for a plan's graph, which has no control flow. `live` may be NULL. Fails only when out of
// memory.
bool passes_run(Graph *graph, NodeRank rank, const void *context, LiveRows *live, Error *error);

// Sets `needs_direct_sums` where readers would magnify the rounding of Winograd or of bf16. It rewrites
// nothing, and is needed with or without the passes. Fails only when out of memory.
bool mark_fragile_convolutions(Graph *graph, Error *error);
