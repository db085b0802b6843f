#include "passes/strides.h"

#include <string.h>

Shape shape_with_rank(const Shape *shape, int rank) {
    Shape longer = {.rank = rank};
    const int added = rank - shape->rank;
    for (int d = 0; d < rank; d++) longer.dim[d] = d < added ? 1 : shape->dim[d - added];
    return longer;
}

Shape reduced_shape(const Shape *shape, uint32_t axes) {
    Shape reduced = *shape;
    for (int d = 0; d < shape->rank; d++)
        if (axes >> d & 1) reduced.dim[d] = 1;
    return reduced;
}

void box_push(StridedCopy *box, int64_t extent, int64_t stride) {
    box->extent[box->rank] = extent;
    box->stride[box->rank++] = stride;
}

StridedCopy dense_box(const Shape *shape) {
    StridedCopy box = {0};
    for (int d = 0; d < shape->rank; d++)
        box_push(&box, shape->dim[d], shape_span(shape, d + 1, shape->rank));
    return box;
}

StridedCopy transposition(int64_t matrices, int64_t rows, int64_t columns) {
    return (StridedCopy){3, 0, {matrices, columns, rows}, {rows * columns, 1, columns}};
}

StridedCopy copy_simplified(const StridedCopy *copy) {
    StridedCopy simple = {.offset = copy->offset};
    for (int d = 0; d < copy->rank; d++) {
        int64_t extent = copy->extent[d];
        if (extent == 1) continue;
        if (simple.rank && simple.stride[simple.rank - 1] == extent * copy->stride[d])
            extent *= simple.extent[--simple.rank];
        box_push(&simple, extent, copy->stride[d]);
    }
    return simple;
}

bool copies_match(const StridedCopy *a, const StridedCopy *b) {
    const StridedCopy x = copy_simplified(a), y = copy_simplified(b);
    return x.rank == y.rank && x.offset == y.offset && !memcmp(x.extent, y.extent, sizeof x.extent) &&
           !memcmp(x.stride, y.stride, sizeof x.stride);
}

// A position in the copy's output is a number with one digit for each of its dimensions. Returns what moving
// by `distance` does in the input, and adds `times` such moves to the digits.
static int64_t move_digits(const StridedCopy *copy, int64_t distance, int64_t times, int64_t *digits) {
    int64_t moved = 0;
    for (int d = copy->rank - 1; d >= 0; d--) {
        const int64_t digit = distance % copy->extent[d];
        distance /= copy->extent[d];
        digits[d] += digit * times;
        moved += digit * copy->stride[d];
    }
    return moved;
}

// Moves add up in the input just as in the output, as long as no digit carries.
bool trace_back(StridedCopy *box, const StridedCopy *copy) {
    const StridedCopy simple = copy_simplified(copy);
    StridedCopy traced = *box;
    int64_t digits[2 * MAX_RANK] = {0};
    traced.offset = simple.offset + move_digits(&simple, box->offset, 1, digits);
    for (int d = 0; d < box->rank; d++) {
        if (box->stride[d] < 0) return false;
        traced.stride[d] = move_digits(&simple, box->stride[d], box->extent[d] - 1, digits);
    }
    for (int d = 0; d < simple.rank; d++)
        if (digits[d] >= simple.extent[d]) return false;
    *box = traced;
    return true;
}

// A dimension is cut wherever it runs from one digit into the next.
bool trace_back_freely(StridedCopy *box, const StridedCopy *copy) {
    const StridedCopy simple = copy_simplified(copy), given = copy_simplified(box);
    StridedCopy cut = {.offset = given.offset};

    for (int d = 0; d < given.rank; d++) {
        const int64_t stride = given.stride[d];
        int64_t extent = given.extent[d];
        for (int digit = 1; digit < simple.rank && stride > 0; digit++) {
            int64_t unit = 1;
            for (int lower = digit; lower < simple.rank; lower++) unit *= simple.extent[lower];
            const int64_t steps = unit / stride;
            if (unit % stride || steps == 1 || steps >= extent || extent % steps) continue;
            if (cut.rank + given.rank - d >= 2 * MAX_RANK) return false;
            box_push(&cut, extent / steps, unit);
            extent = steps;
        }
        box_push(&cut, extent, stride);
    }
    if (!trace_back(&cut, &simple)) return false;
    *box = copy_simplified(&cut);
    return true;
}

bool copy_invert(const StridedCopy *copy, int64_t count, StridedCopy *inverse) {
    const StridedCopy simple = copy_simplified(copy);
    *inverse = (StridedCopy){.rank = simple.rank};
    int64_t covered = 1;
    for (int position = simple.rank - 1; position >= 0; position--) {
        int d = simple.rank - 1;
        int64_t output_stride = 1;
        while (d >= 0 && simple.stride[d] != covered) output_stride *= simple.extent[d--];
        if (d < 0) return false;
        inverse->extent[position] = simple.extent[d];
        inverse->stride[position] = output_stride;
        covered *= simple.extent[d];
    }
    return covered == count;
}
