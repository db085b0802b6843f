// A .tflite file, through import, planning and a run.
#include "base/flatbuffer.h"
#include "base/maths.h"
#include "exercise.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

// The choice follows from the input, so that a finding can be replayed.
static const char *choose_option(const uint8_t *data, size_t size) {
    static const char *const CHOICES[] = {"optimise=true", "isa=portable", "number-of-threads=3",
                                          "backends=CpuRef", "optimise=true"};
    return CHOICES[size ? (size + data[size - 1]) % COUNT_OF(CHOICES) : 0];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *const options[] = {"max-memory-mb=4", choose_option(data, size), NULL};
    char error[256] = "";
    ablegate_model *model = ablegate_model_open_memory(data, size, options, error, sizeof error);
    REQUIRE(model || *error);
    for (int i = 0; model && i < 4 && ablegate_model_signature(model, i); i++)
        exercise(model, ablegate_model_signature(model, i)->name, 3e6);
    ablegate_model_close(model);
    return 0;
}

// Changing bytes at random mostly hits weights or breaks the FlatBuffer. Most mutations therefore keep the
// file well formed and change one of its numbers instead. The fields are numbered as in tflite/file.c.

static uint32_t below(uint32_t count) {
    return count ? (uint32_t)random() % count : 0;
}

static int32_t awkward(int32_t old) {
    const uint32_t power = 1U << below(32), near = (uint32_t)old;
    const uint32_t values[] = {0,         1,        below(9), below(70), -below(9), near + 1, near - 1,
                               near * 2U, near / 2, power,    power - 1, power + 1, -power,   INT32_MAX};
    return (int32_t)values[below(COUNT_OF(values))];
}

static void change_word(const void *word) {
    int32_t value = 0;
    if (!word) return;
    memcpy(&value, word, sizeof value);
    memcpy((void *)word, &(int32_t){awkward(value)}, sizeof value);
}

static void *any_of(FlatVector vector, size_t size) {
    return vector.count ? (uint8_t *)vector.data + below(vector.count) * size : NULL;
}

static FlatTable any_table(FlatTable table, int id) {
    const FlatVector tables = flat_vector(table, id, 4);
    return tables.count ? flat_element(tables, below(tables.count)) : (FlatTable){table.buffer, NULL};
}

static void change_scale(void *scale) {
    const float values[] = {
        0, INFINITY, NAN, -1, ldexpf(1.3F, (int)below(277) - 150), ldexpf(1, -(int)below(40))};
    if (scale) memcpy(scale, &values[below(COUNT_OF(values))], sizeof *values);
}

// Changes a dimension wherever it occurs, so that the shapes may still fit each other.
static void change_everywhere(FlatTable subgraph, const int32_t *dimension) {
    if (!dimension) return;
    const int32_t old = *dimension, changed = awkward(old);
    const FlatVector tensors = flat_vector(subgraph, 0, 4);
    for (uint32_t t = 0; t < tensors.count; t++) {
        const FlatVector shape = flat_vector(flat_element(tensors, t), 0, 4);
        for (int32_t *at = (int32_t *)shape.data, left = (int32_t)shape.count; left > 0; at++, left--)
            if (*at == old) *at = changed;
    }
}

static void change_byte(const void *byte, uint32_t bound) {
    if (byte) *(uint8_t *)byte = (uint8_t)below(bound);
}

static void shorten(FlatVector vector) {
    if (vector.count) memcpy((uint8_t *)vector.data - 4, &(uint32_t){below(vector.count)}, 4);
}

static void change_operator(FlatTable code) {
    const int32_t builtin = (int32_t)below(210);
    void *narrow = (void *)flat_field(code, 0, 1), *wide = (void *)flat_field(code, 3, 4);
    if (narrow) *(int8_t *)narrow = (int8_t)MIN(builtin, INT8_MAX);
    if (wide) memcpy(wide, &builtin, sizeof builtin);
}

static void change_a_number(FlatTable model) {
    const FlatTable subgraph = any_table(model, 2), tensor = any_table(subgraph, 0),
                    node = any_table(subgraph, 3);
    const FlatVector values = flat_vector(any_table(model, 4), 0, 1), shape = flat_vector(tensor, 0, 4);
    const FlatTable options = flat_table(node, flat_field(node, 12, 4) ? 12 : 4),
                    quantisation = flat_table(tensor, 4);
    int32_t *operand = any_of(flat_vector(below(4) ? node : subgraph, 1 + !below(4), 4), 4);
    switch (below(19)) {
    case 0:
    case 1:
    case 2: change_word(any_of(shape, 4)); break;
    case 3:
    case 4: change_everywhere(subgraph, any_of(shape, 4)); break;
    case 5:
    case 6:
    case 7: change_word(flat_field(options, (int)below(7), 4)); break;
    case 8: change_byte(flat_field(options, (int)below(7), 1), 6); break;
    case 9:
    case 10: change_word(any_of((FlatVector){values.buffer, values.data, values.count / 4}, 4)); break;
    case 11: change_scale(any_of(flat_vector(quantisation, 2, 4), 4)); break;
    case 12: change_word(any_of(flat_vector(quantisation, 3, 8), 8)); break;
    case 13: change_byte(flat_field(tensor, 1, 1), 19); break;
    case 14:
        if (operand) *operand = (int32_t)below(flat_vector(subgraph, 0, 4).count + 1) - 1;
        break;
    case 15: shorten(flat_vector(node, 1 + (int)below(2), 4)); break;
    case 16: change_operator(any_table(model, 1)); break;
    case 17: change_word(flat_field(quantisation, 6, 4)); break;
    default: shorten(shape); break;
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    srandom(seed);
    if (size < 8 || !below(5)) return LLVMFuzzerMutate(data, size, capacity);
    FlatBuffer buffer;
    for (uint32_t left = 1 + below(3); left > 0; left--) change_a_number(flat_root(&buffer, data, size));
    return size;
}
