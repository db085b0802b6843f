#include "graph/derive.h"

#include "base/digest.h"
#include "base/maths.h"

#include <stdatomic.h>

enum { PIECE = 1 << 20 };

static size_t stored_bytes(const Constant *constant) {
    return (size_t)divide_up(constant->count * type_bits(constant->stored_type), 8);
}

void constant_will_read(WeightSet *set, const Constant *constant, int parts) {
    if (!constant->is_derived)
        weight_set_will_read(set, constant->stored, stored_bytes(constant) / (size_t)parts);
}

static uint64_t digest_quantisation(uint64_t digest, const Quantisation *quant) {
    const bool per_channel = quant->channels > 1;
    const size_t count = per_channel ? (size_t)quant->channels : 1;
    digest = digest_bytes(digest, per_channel ? quant->scales : &quant->scale, count * sizeof(float));
    digest =
        digest_bytes(digest, per_channel ? quant->zero_points : &quant->zero_point, count * sizeof(int32_t));
    return digest_number(digest, per_channel ? quant->axis : 0);
}

static uint64_t digest_constant(WeightSet *set, const Constant *constant) {
    const Quantisation *quant = &constant->stored_quant;
    const int64_t facts[] = {constant->stored_type, quant->block, constant->count, constant->channel_stride};
    uint64_t digest = digest_quantisation(digest_bytes(0, facts, sizeof facts), quant);
    if (quant->block)
        digest = digest_bytes(digest, quant->block_scales,
                              (size_t)(constant->count / quant->block) * sizeof *quant->block_scales);
    const size_t size = stored_bytes(constant);
    for (size_t at = 0; at < size; at += PIECE) {
        const char *piece = (const char *)constant->stored + at;
        weight_set_will_read(set, piece, MIN(PIECE, size - at));
        digest = digest_bytes(digest, piece, MIN(PIECE, size - at));
    }
    return digest;
}

uint64_t constant_key(WeightSet *set, const Tensor *tensor) {
    Constant *constant = tensor->constant;
    uint64_t key = atomic_load(&constant->digest);
    if (!key) atomic_store(&constant->digest, key = digest_constant(set, constant));
    key = digest_number(key, tensor->type);
    for (int d = 0; d < tensor->shape.rank; d++) key = digest_number(key, tensor->shape.dim[d]);
    return tensor_is_quantised(tensor) ? digest_quantisation(key, &tensor->quant) : key;
}

bool derive_constant(Graph *graph, Tensor *tensor, const Tensor *source, uint64_t recipe, size_t size,
                     WeightFill fill, const void *context) {
    if (!budget_charge(&graph->budget, size)) return false;
    const uint64_t key = digest_number(constant_key(graph->weights, source), (int64_t)recipe);
    constant_will_read(graph->weights, source->constant, 1);
    const void *values = weight_set_get(graph->weights, key, size, fill, context);
    if (!values || !graph_set_constant(graph, tensor, values)) return false;
    tensor->constant->digest = key;
    tensor->constant->is_derived = true;
    return true;
}
