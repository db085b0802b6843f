// Sparse constants. The values are the leaves of a tree with a level for each axis and for each axis of a
// block. A dense level has every index; a compressed one lists, for each parent, the indices that it has.
#include "tflite/tensors.h"

#include <string.h>

typedef struct {
    const TensorView *view;
    int64_t extent[MAX_SPARSE_LEVELS], stride[MAX_SPARSE_LEVELS]; // of each level, in the dense tensor
    size_t element, next_value;
    int64_t visits_left; // bounds the work on a tree whose branches are shared
    char *dense;
} Expansion;

// -1 beyond the end.
static int64_t index_at(const IndexList *list, int64_t position) {
    if (position < 0 || position >= list->count) return -1;
    int32_t value = 0; // little-endian, as the file is
    memcpy(&value, (const char *)list->data + position * list->width, (size_t)list->width);
    return value;
}

static bool measure_levels(Expansion *expansion) {
    const SparsityView *sparsity = &expansion->view->sparsity;
    const Shape *shape = &expansion->view->shape;
    if (sparsity->levels > MAX_SPARSE_LEVELS || sparsity->levels != shape->rank + sparsity->block_map.count)
        return false;
    int level_of[MAX_SPARSE_LEVELS] = {0};
    uint32_t seen = 0;
    for (int level = 0; level < sparsity->levels; level++) {
        const int64_t axis = index_at(&sparsity->traversal_order, level);
        if (axis < 0 || axis >= sparsity->levels || seen >> axis & 1) return false;
        seen |= 1U << axis;
        level_of[axis] = level;
    }
    for (int axis = 0; axis < shape->rank; axis++) {
        expansion->extent[level_of[axis]] = shape->dim[axis];
        expansion->stride[level_of[axis]] = shape_span(shape, axis + 1, shape->rank);
    }
    for (int block = 0; block < sparsity->block_map.count; block++) {
        const int64_t axis = index_at(&sparsity->block_map, block);
        if (axis < 0 || axis >= shape->rank) return false;
        const int inner = level_of[shape->rank + block], outer = level_of[axis];
        const int32_t side = sparsity->level[inner].dense_size;
        if (side < 1 || expansion->extent[outer] % side) return false;
        expansion->extent[inner] = side;
        expansion->stride[inner] = expansion->stride[outer];
        expansion->extent[outer] /= side;
        expansion->stride[outer] *= side;
    }
    return true;
}

// `parent` counts the nodes of the level above; `offset` is where its part of the dense tensor starts.
// NOLINTNEXTLINE(misc-no-recursion): as deep as there are levels
static bool expand_level(Expansion *expansion, int level, int64_t parent, int64_t offset) {
    const TensorView *view = expansion->view;
    if (expansion->visits_left-- == 0) return false;
    if (level == view->sparsity.levels) {
        const size_t size = expansion->element, at = expansion->next_value++ * size;
        if (at + size > view->bytes) return false;
        memcpy(expansion->dense + (size_t)offset * size, (const char *)view->data + at, size);
        return true;
    }
    const bool compressed = view->sparsity.level[level].compressed;
    const IndexList *segments = &view->sparsity.level[level].segments;
    const int64_t extent = expansion->extent[level];
    const int64_t first = compressed ? index_at(segments, parent) : parent * extent;
    const int64_t last = compressed ? index_at(segments, parent + 1) : first + extent;
    if (first < 0 || last < first) return false;
    for (int64_t child = first; child < last; child++) {
        const int64_t index =
            compressed ? index_at(&view->sparsity.level[level].indices, child) : child - first;
        if (index < 0 || index >= extent ||
            !expand_level(expansion, level + 1, child, offset + index * expansion->stride[level]))
            return false;
    }
    return true;
}

bool expand_sparse(const TensorView *view, void *dense, Error *error) {
    if (type_bits(view->type) < 8) return FAIL(error, "it is sparse %s", type_name(view->type));
    const int64_t count = shape_count(&view->shape);
    if (count == 0) return true;
    Expansion expansion = {view, .element = type_size(view->type), .dense = dense,
                           .visits_left = count * (MAX_SPARSE_LEVELS + 1)};
    return (measure_levels(&expansion) && expand_level(&expansion, 0, 0, 0)) ||
           FAIL(error, "its sparse encoding is malformed");
}
