// The weight store: all that an engine makes from constants, whether packed, expanded or rearranged.
//
// A weight is known by a key, which is a digest of the values that it was made from and of how it was made.
// So whoever needs the same bytes finds them: another plan, session, partition or signature, and through a
// file another process. A weight lives for as long as some set holds it.
#pragma once

#include "base/options.h"

typedef struct WeightStore WeightStore;
typedef struct WeightSet WeightSet;

// Opens the options' cache file, unless `kernels`, the name of the set that reads packed weights, is NULL.
// Both must outlive the store. NULL if out of memory.
WeightStore *weight_store_create(const Options *options, const char *kernels);
// Every set must have been released.
void weight_store_destroy(WeightStore *store);

// Writes the file, if the options ask for that and it lacks weights. A model's partitions are planned one by
// one, so SAVE_IF_GROWN waits until the file would grow by half.
typedef enum { SAVE_IF_GROWN, SAVE_IF_CHANGED } SaveWhen;
void weight_store_save(WeightStore *store, SaveWhen when);

// One thread fills a set. Any may retain and release it; creating it is the first retain.
WeightSet *weight_set_create(WeightStore *store);
WeightSet *weight_set_retain(WeightSet *set);
void weight_set_release(WeightSet *set);

// Gets zeroed, aligned memory with WEIGHT_SLACK bytes to spare.
typedef bool (*WeightFill)(const void *context, void *weight);
// Finds the weight or has it filled, and holds it. NULL if `fill` fails or memory runs out.
const void *weight_set_get(WeightSet *set, uint64_t key, size_t size, WeightFill fill, const void *context);

// A guess at the bytes that the set will be asked for.
void weight_set_expect(WeightSet *set, size_t size);
// Call before reading a part of the model: every so often the pages of the earlier parts are given back.
void weight_set_will_read(WeightSet *set, const void *source, size_t size);
// Gives back the last of those pages, and the room that was reserved for more weights.
void weight_set_finish(WeightSet *set);
