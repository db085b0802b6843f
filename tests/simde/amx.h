// AMX's instructions in plain C, as Intel's manual defines them. What would fault there aborts here.
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local struct Matrix {
    int rows, bytes;
    uint8_t data[16][64];
} matrices[8];

static inline struct Matrix *configured(int index) {
    struct Matrix *m = &matrices[index];
    if (m->rows < 1 || m->rows > 16 || m->bytes < 4 || m->bytes > 64 || m->bytes % 4) abort();
    return m;
}

static inline void configure_matrices(const uint8_t shapes[64]) {
    if (shapes[0] != 1) abort();
    for (int i = 0; i < 8; i++)
        matrices[i] = (struct Matrix){shapes[48 + i], shapes[16 + 2 * i] | shapes[17 + 2 * i] << 8};
}

static inline void load_matrix(struct Matrix *to, const char *from, int64_t pitch) {
    for (int r = 0; r < to->rows; r++) memcpy(to->data[r], from + r * pitch, to->bytes);
}

static inline void store_matrix(const struct Matrix *from, void *to, int64_t pitch) {
    for (int r = 0; r < from->rows; r++) memcpy((char *)to + r * pitch, from->data[r], from->bytes);
}

static inline void multiply_matrices(struct Matrix *sums, const struct Matrix *a, const struct Matrix *b) {
    if (sums->rows != a->rows || sums->bytes != b->bytes || a->bytes != 4 * b->rows) abort();
    for (int r = 0; r < sums->rows; r++) {
        uint32_t row[16];
        memcpy(row, sums->data[r], sizeof row);
        for (int k = 0; k < a->bytes; k++)
            for (int c = 0; c < sums->bytes / 4; c++)
                row[c] += a->data[r][k] * (int8_t)b->data[k / 4][4 * c + k % 4];
        memcpy(sums->data[r], row, sizeof row);
    }
}

// Subnormals count as zero, which they also do in a run's float mode.
static inline float widen_bf16(const uint8_t *at) {
    const uint32_t bits = (uint32_t)(at[0] | at[1] << 8) << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return bits & 0x7f800000 ? value : 0;
}

static inline void multiply_bf16_matrices(struct Matrix *sums, const struct Matrix *a,
                                          const struct Matrix *b) {
    if (sums->rows != a->rows || sums->bytes != b->bytes || a->bytes != 4 * b->rows) abort();
    float right[32][16];
    for (int k = 0; k < a->bytes / 2; k++)
        for (int c = 0; c < b->bytes / 4; c++) right[k][c] = widen_bf16(&b->data[k / 2][4 * c + k % 2 * 2]);
    for (int r = 0; r < sums->rows; r++) {
        float row[16], halves[2][16] = {{0}}; // of the even k and of the odd
        memcpy(row, sums->data[r], sizeof row);
        for (int k = 0; k < a->bytes / 2; k++) {
            const float left = widen_bf16(&a->data[r][2 * k]);
            for (int c = 0; c < sums->bytes / 4; c++) halves[k % 2][c] += left * right[k][c];
        }
        for (int c = 0; c < sums->bytes / 4; c++) row[c] += halves[0][c] + halves[1][c];
        memcpy(sums->data[r], row, sizeof row);
    }
}

#define AMX_CONFIGURE(shapes) configure_matrices((const uint8_t *)&(shapes))
#define AMX_RELEASE() memset(matrices, 0, sizeof matrices)
#define AMX_ZERO(to) memset(configured(to)->data, 0, sizeof matrices->data)
#define AMX_LOAD(to, from, pitch) load_matrix(configured(to), from, pitch)
#define AMX_LOAD_ONCE AMX_LOAD
#define AMX_STORE(from, to, pitch) store_matrix(configured(from), to, pitch)
#define AMX_MULTIPLY_BF16(sums, a, b) multiply_bf16_matrices(configured(sums), configured(a), configured(b))
#define AMX_MULTIPLY(sums, a, b) multiply_matrices(configured(sums), configured(a), configured(b))
