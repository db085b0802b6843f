// Makes the graph of one partition of a claim.
#pragma once

#include "delegate/claim.h"

// The lists are the host's. The graph's inputs and outputs leave out constants and handles, so find the
// host's tensor for each by its `source`.
Graph *extract_partition(const Claim *claim, const TfLiteIntArray *nodes, const TfLiteIntArray *inputs,
                         const TfLiteIntArray *outputs, Error *error);
