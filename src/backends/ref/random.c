// Counter-based random bits (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"). The state is a
// key of two words and a counter. Each value of the counter, scrambled by the key, gives a few words.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

#include <string.h>

// Threefry-2x32 with 20 rounds, which adds a part of the key after every fourth.
static inline void threefry(const uint32_t key[2], uint32_t words[2]) {
    static const int ROTATIONS[] = {13, 15, 26, 6, 17, 29, 16, 24};
    const uint32_t schedule[] = {key[0], key[1], key[0] ^ key[1] ^ 0x1bd11bda};
    uint32_t a = words[0] + key[0], b = words[1] + key[1];
#pragma GCC unroll 20
    for (uint32_t round = 0; round < 20; round++) {
        const uint32_t group = round / 4 + 1;
        a += b;
        b = (b << ROTATIONS[round % 8] | b >> (32 - ROTATIONS[round % 8])) ^ a;
        if (round % 4 != 3) continue;
        a += schedule[group % 3];
        b += schedule[(group + 1) % 3] + group;
    }
    words[0] = a;
    words[1] = b;
}

// Philox-4x32 with 10 rounds.
static inline void philox(const uint32_t key[2], uint32_t words[4]) {
#pragma GCC unroll 10
    for (uint32_t round = 0; round < 10; round++) {
        const uint64_t first = UINT64_C(0xd2511f53) * words[0], second = UINT64_C(0xcd9e8d57) * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ (key[0] + round * 0x9e3779b9);
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ (key[1] + round * 0xbb67ae85);
        words[3] = (uint32_t)first;
    }
}

bool ref_random_bits(const Call *call) {
    const Tensor *bits = call->node->outputs[1];
    const size_t bytes = tensor_bytes(bits);
    const bool is_philox = call->node->random.algorithm == RANDOM_PHILOX;
    // Philox's counter has a high half. A state that lacks it lends its key.
    uint64_t state[3];
    memcpy(&state[2], call->x->data, sizeof *state);
    memcpy(state, call->x->data, tensor_bytes(call->x));
    const uint32_t key[] = {(uint32_t)state[0], (uint32_t)(state[0] >> 32)};
    for (size_t done = 0, made = is_philox ? 16 : 8; done < bytes; done += made, state[1]++) {
        uint32_t words[4];
        memcpy(words, &state[1], sizeof words);
        if (is_philox)
            philox(key, words);
        else
            threefry(key, words);
        if (bytes - done >= sizeof words)
            memcpy((char *)bits->data + done, words, sizeof words);
        else
            memcpy((char *)bits->data + done, words, MIN(made, bytes - done));
    }
    memcpy(call->out->data, state, tensor_bytes(call->out));
    return true;
}
