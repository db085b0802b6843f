// A group of claimed nodes, which the host treats as one operator: init, prepare, invoke and free.
#pragma once

#include "delegate/delegate.h"

typedef struct Partition Partition;

// The host has no way to fail here, so a failure is reported now and the result, NULL, fails in prepare.
Partition *partition_create(Delegate *delegate, Host host, const TfLiteIntArray *nodes,
                            const TfLiteIntArray *inputs, const TfLiteIntArray *outputs);
void partition_destroy(Partition *partition);

// Sizes the outputs. The host calls it after every resize, and sometimes in the middle of a run.
Status partition_prepare(Partition *partition, Host host);
Status partition_invoke(Partition *partition, Host host);
