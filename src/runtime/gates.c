#include "runtime/gates.h"

#include "base/maths.h"

#include <math.h>
#include <string.h>

// A key counts as hidden if its mask is lower than another key's by more than their scores can make up. The
// strict gap is out of any score's reach. Fast math also trusts the -10000 of the first BERT, as BERT does.
// Scores grow with the square of the entries, so large entries ask for a wider gap.
#define STRICT_GAP 1e30
#define FAST_GAP 9000.0
#define GAP_PER_SQUARED_ENTRY 100.0

// Not finite if any is not. The bits of magnitudes are in the order of their values, with NaN last.
static float largest_magnitude(const float *values, int64_t count) {
    int32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t bits = 0;
        memcpy(&bits, values + i, sizeof bits);
        largest = MAX(largest, bits & INT32_MAX);
    }
    float magnitude = 0;
    memcpy(&magnitude, &largest, sizeof magnitude);
    return magnitude;
}

static bool is_open(const Gate *gate, const void *values, int64_t first) {
    if (gate->kind == GATE_WEIGHTS) return largest_magnitude((const float *)values + first, gate->unit) != 0;
    for (int64_t i = first; i < first + gate->unit; i++)
        if ((((const uint8_t *)values)[i] != 0) == (gate->kind == GATE_IF_TRUE)) return true;
    return false;
}

// Raises `rows` to take in every position that the sum does.
static int32_t reach_of_sum(const Gate *gate, const void *values, int32_t length, int32_t rows) {
    for (int64_t start = 0; start < tensor_count(gate->tensor); start += length * gate->unit)
        for (int32_t position = length - 1; position >= rows; position--)
            if (is_open(gate, values, start + position * gate->unit)) rows = position + 1;
    return rows;
}

// ---- Masks

// One of the mask's matrices, or NULL past the last. Those that a broadcast repeats count once.
static const float *mask_matrix(const Attention *attention, const float *mask, int64_t index) {
    for (int d = 0; d < attention->batch.rank; d++) {
        if (!attention->mask.batch[d]) continue;
        mask += index % attention->batch.dim[d] * attention->mask.batch[d];
        index /= attention->batch.dim[d];
    }
    return index ? NULL : mask;
}

static float highest(const float *row, int64_t stride, int32_t keys) {
    float top = -INFINITY;
    for (int32_t key = 0; key < keys; key++) top = row[key * stride] > top ? row[key * stride] : top;
    return top;
}

// Raises `rows` to take in every key that a query from `first` on, and below `rows`, can see. A query from
// which all are hidden sees them all.
static int32_t reach_of_queries(const Attention *attention, const float *mask, double gap, int32_t first,
                                int32_t rows) {
    const MatrixLayout *layout = &attention->mask;
    const int32_t end = layout->row ? rows : 1;
    const float *matrix = NULL;
    for (int64_t i = 0; (matrix = mask_matrix(attention, mask, i)); i++)
        for (int32_t query = first; query < end && rows < attention->keys; query++) {
            const float *row = matrix + query * layout->row;
            const double hidden = highest(row, layout->column, attention->keys) - gap;
            for (int32_t key = attention->keys - 1; key >= rows; key--)
                if (!(row[key * layout->column] < hidden)) rows = key + 1;
        }
    return rows;
}

// A query of the padding must come out finite, both with all the keys and with fewer, since a weight of zero
// does not stop a NaN. So it needs a key that is not at minus infinity: a live one, or itself.
static bool padding_stays_finite(const Attention *attention, const float *mask, int32_t rows) {
    const MatrixLayout *layout = &attention->mask;
    const int32_t end = layout->row ? attention->queries : rows; // or the live queries have the same row
    const float *matrix = NULL;
    for (int64_t i = 0; (matrix = mask_matrix(attention, mask, i)); i++)
        for (int32_t query = rows; query < end; query++) {
            const float *row = matrix + query * layout->row;
            bool is_sound = row[query * layout->column] > -INFINITY;
            for (int32_t key = 0; key < rows && !is_sound; key++)
                is_sound = row[key * layout->column] > -INFINITY;
            for (int32_t key = 0; key < attention->keys; key++)
                is_sound &= row[key * layout->column] < INFINITY;
            if (!is_sound) return false;
        }
    return true;
}

int32_t count_live_rows(const LiveRows *live, void *const *values, bool fast_math) {
    const Gate *gates = live->gates;
    int32_t rows = 1;
    for (int i = 0; i < live->gate_count; i++)
        if (gates[i].unit) rows = reach_of_sum(&gates[i], values[i], live->length, rows);

    double gap = fast_math ? FAST_GAP : STRICT_GAP;
    for (int i = 0; i < live->gate_count && rows < live->length; i++) {
        if (gates[i].kind != GATE_ENTRY) continue;
        const double entry = largest_magnitude(values[i], tensor_count(gates[i].tensor)),
                     wanted = GAP_PER_SQUARED_ENTRY * entry * entry;
        if (!(wanted < STRICT_GAP)) return live->length;
        gap = MAX(gap, wanted);
    }

    // A key that a live query sees is live too, and so is a query in the layer before.
    for (int32_t checked = 0; checked < rows && rows < live->length;) {
        const int32_t first = checked;
        checked = rows;
        for (int i = 0; i < live->gate_count; i++)
            if (gates[i].kind == GATE_KEYS)
                rows = reach_of_queries(gates[i].attention, values[i], gap, first, rows);
    }

    for (int i = 0; i < live->gate_count; i++)
        if (gates[i].kind == GATE_KEYS && !padding_stays_finite(gates[i].attention, values[i], rows))
            return live->length;
    return rows;
}
