#include "base/digest.h"

#include <string.h>

enum { LANES = 4, STRIPE = LANES * 16, PAGE = 4096 };

// Multiplies two words, and folds the halves of the product together. Either factor may be zero, so the words
// are added in as well.
static inline uint64_t absorb(uint64_t lane, const char *bytes) {
    uint64_t words[2];
    memcpy(words, bytes, sizeof words);
    const uint64_t a = words[0] ^ UINT64_C(0x6a09e667f3bcc909), b = words[1] ^ lane;
    __extension__ const unsigned __int128 product = (unsigned __int128)a * b;
    return ((uint64_t)product ^ (uint64_t)(product >> 64)) + (a + b);
}

// The lanes are independent, so their multiplications overlap.
uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t size) {
    uint64_t a = digest_number(digest, (int64_t)size), b = digest_number(a, 1), c = digest_number(a, 2),
             d = digest_number(a, 3);
    char last[STRIPE] = {0};
    if (size % STRIPE) memcpy(last, (const char *)bytes + size - size % STRIPE, size % STRIPE);
    for (size_t at = 0; at < size; at += STRIPE) {
        const char *stripe = size - at >= STRIPE ? (const char *)bytes + at : last;
        __builtin_prefetch(stripe + PAGE); // the processor's own prefetcher stops at the end of a page
        a = absorb(a, stripe);
        b = absorb(b, stripe + 16);
        c = absorb(c, stripe + 32);
        d = absorb(d, stripe + 48);
    }
    const uint64_t lanes[LANES] = {a, b, c, d};
    for (int i = 0; i < LANES; i++) digest = digest_number(digest, (int64_t)lanes[i]);
    return digest;
}
