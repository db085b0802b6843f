// A 64-bit hash that keeps up with memory, for telling weights apart and finding damage. It is no defence
// against someone who makes collisions on purpose. Files store digests, so the function must never change.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Each continues a digest, which may start from any number.
uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t size);

static inline uint64_t digest_number(uint64_t digest, int64_t number) {
    digest = ((digest ^ (uint64_t)number) + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return digest ^ digest >> 32;
}
