// The values that sessions carry from an output to an input, such as a language model's cache. Sessions that
// share these find the same buffer under the same input name.
#pragma once

#include "base/memory.h"

#include <ablegate.h>

typedef struct Carried Carried;

// They are freed by the last release; creating them is the first retain.
Carried *carried_create(Budget budget, Error *error);
Carried *carried_retain(Carried *carried);
void carried_release(Carried *carried);

// The buffer for this input, which starts as real zeros. The name must outlive it. NULL on failure.
void *carried_buffer(Carried *carried, const ablegate_tensor *input, Error *error);
void carried_reset(const Carried *carried);

// Whether the same bytes mean the same in both.
static inline bool ports_encode_alike(const ablegate_tensor *a, const ablegate_tensor *b) {
    return a->type == b->type && a->scale == b->scale && a->zero_point == b->zero_point;
}
