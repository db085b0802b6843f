// Rules for copies of a part of a tensor.
#include "graph/shape/common.h"

// Sets the node to copy the block of shape `size` at `begin`.
static bool copy_block(Node *node, const int64_t *begin, const Dims *size, Error *error) {
    const Shape *x = input_shape(node, 0);
    node->copy = (StridedCopy){0};
    for (int i = 0; i < x->rank; i++) {
        if (begin[i] < 0 || size->dim[i] < 0 || begin[i] + size->dim[i] > x->dim[i])
            return FAIL(error, "%lld elements from %lld are out of range on axis %d of %s",
                        (long long)size->dim[i], (long long)begin[i], i, shape_text(x).text);
        node->copy.offset += begin[i] * axis_stride(x, i);
        copy_push(node, size->dim[i], axis_stride(x, i));
    }
    return true;
}

bool shape_slice(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    List begins, sizes;
    if (!read_list(node->inputs[1], x->rank, "begin", &begins, error) ||
        !read_list(node->inputs[2], x->rank, "size", &sizes, error))
        return false;
    int64_t begin[MAX_RANK] = {0};
    Dims size = {0};
    for (int i = 0; i < x->rank; i++) {
        begin[i] = list_at(&begins, i);
        dims_push(&size, list_at(&sizes, i) == -1 ? x->dim[i] - begin[i] : list_at(&sizes, i));
        if (node->settings->crops) size.dim[i] = MIN(size.dim[i], x->dim[i] - begin[i]);
    }
    return copy_block(node, begin, &size, error) && set_output(node, &size, error);
}

bool shape_dynamic_slice(Node *node, Error *error) {
    const int rank = input_shape(node, 0)->rank;
    const int64_t origin[MAX_RANK] = {0};
    Dims size;
    return expect_count(node->inputs[1], rank, "begin", error) &&
           expect_count(node->inputs[2], rank, "size", error) && read_dims(node->inputs[2], &size, error) &&
           copy_block(node, origin, &size, error) && set_output(node, &size, error);
}

static bool has_bit(int32_t mask, int bit) {
    return (uint32_t)mask >> bit & 1;
}

// As in Python: counts from the end if negative, and stops just outside the axis.
static int64_t slice_bound(int64_t index, int64_t size, int64_t step) {
    if (index < 0) index += size;
    return step > 0 ? CLAMP(index, 0, size) : CLAMP(index, -1, size - 1);
}

typedef struct {
    List begin, end, step;
} SliceOperands;

// Applies entry `i` of a strided slice to one axis of the input.
static bool slice_axis(Node *node, const SliceOperands *slice, int i, int axis, Dims *dims, Error *error) {
    const Settings *settings = node->settings;
    const Shape *x = input_shape(node, 0);
    const int64_t size = x->dim[axis], step = list_at(&slice->step, i);
    if (step == 0) return FAIL(error, "a stride is 0");

    const int64_t first = step > 0 ? 0 : size - 1, past_last = step > 0 ? size : -1;
    const int64_t begin =
        has_bit(settings->begin_mask, i) ? first : slice_bound(list_at(&slice->begin, i), size, step);
    node->copy.offset += begin * axis_stride(x, axis);
    if (has_bit(settings->shrink_mask, i))
        return (begin >= 0 && begin < size) ||
               FAIL(error, "index %lld is out of range on axis %d of %s",
                    (long long)list_at(&slice->begin, i), axis, shape_text(x).text);

    const int64_t given_end = list_at(&slice->end, i) + (settings->end_is_offset ? begin : 0);
    const int64_t end = has_bit(settings->end_mask, i) ? past_last : slice_bound(given_end, size, step);
    const int64_t count =
        step > 0 ? divide_up(MAX(end - begin, 0), step) : divide_up(MAX(begin - end, 0), -step);
    dims_push(dims, count);
    copy_push(node, count, (count > 1 ? step : 1) * axis_stride(x, axis));
    return true;
}

static void take_whole_axes(Node *node, int first, int last, Dims *dims) {
    const Shape *x = input_shape(node, 0);
    dims_append(dims, x, first, last);
    for (int i = first; i < last; i++) copy_push(node, x->dim[i], axis_stride(x, i));
}

bool shape_strided_slice(Node *node, Error *error) {
    const Settings *settings = node->settings;
    const int rank = input_shape(node, 0)->rank;
    SliceOperands slice;
    if (!read_list(node->inputs[1], ANY_COUNT, "begin", &slice.begin, error) ||
        !read_list(node->inputs[2], slice.begin.count, "end", &slice.end, error) ||
        !read_list(node->inputs[3], slice.begin.count, "strides", &slice.step, error))
        return false;
    const int entries = slice.begin.count;
    if (entries > MAX_RANK) return FAIL(error, "a slice of %d entries is longer than %d", entries, MAX_RANK);
    int spare = rank; // the axes that no entry names, which the first ellipsis takes
    for (int i = 0; i < entries; i++) spare -= !has_bit(settings->ellipsis_mask | settings->new_axis_mask, i);
    spare = MAX(spare, 0);

    node->copy = (StridedCopy){0};
    Dims dims = {0};
    int axis = 0;
    for (int i = 0; i < entries; i++) {
        if (has_bit(settings->ellipsis_mask, i)) {
            take_whole_axes(node, axis, axis + spare, &dims);
            axis += spare;
            spare = 0;
        } else if (has_bit(settings->new_axis_mask, i)) {
            dims_push(&dims, 1);
        } else if (axis < rank && !slice_axis(node, &slice, i, axis++, &dims, error)) {
            return false;
        }
    }
    take_whole_axes(node, axis, rank, &dims);
    return set_output(node, &dims, error);
}

// Where the node's part lies among sizes that add up to `total`, one of which may be -1.
static bool listed_part(const Node *node, int64_t total, int64_t *begin, int64_t *size, Error *error) {
    List sizes;
    if (!read_list(node->inputs[1], node->settings->parts, "sizes", &sizes, error)) return false;
    int64_t rest = total;
    int open = -1;
    for (int i = 0; i < sizes.count; i++) {
        const int64_t listed = list_at(&sizes, i);
        if (listed < -1 || (listed == -1 && open >= 0)) return FAIL(error, "size %d is negative", i);
        if (listed == -1) open = i;
        rest -= MAX(listed, 0);
    }
    if (open >= 0 ? rest < 0 : rest != 0)
        return FAIL(error, "the sizes do not add up to %lld", (long long)total);
    *size = 0;
    for (int i = 0; i <= node->settings->part; i++) {
        *begin += *size;
        *size = i == open ? rest : list_at(&sizes, i);
    }
    return true;
}

bool shape_split(Node *node, Error *error) {
    const int32_t parts = node->settings->parts;
    int64_t begin[MAX_RANK] = {0};
    Dims size = dims_of(input_shape(node, 0));
    int axis;
    if (!(node->input_count > 1 ? read_one_axis(node->inputs[node->input_count - 1], size.rank, &axis, error)
                                : resolve_axis(node->settings->axis, size.rank, &axis, error)))
        return false;
    const int64_t total = size.dim[axis];
    if (node->input_count == 3) {
        if (!listed_part(node, total, &begin[axis], &size.dim[axis], error)) return false;
    } else {
        if (total % parts) return FAIL(error, "cannot split %lld evenly into %d", (long long)total, parts);
        size.dim[axis] = total / parts;
        begin[axis] = size.dim[axis] * node->settings->part;
    }
    return copy_block(node, begin, &size, error) && set_output(node, &size, error);
}

bool shape_unpack(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    int axis;
    if (!resolve_axis(node->settings->axis, x->rank, &axis, error)) return false;
    if (x->dim[axis] != node->settings->parts)
        return FAIL(error, "cannot unpack axis %d of %s into %d outputs", axis, shape_text(x).text,
                    node->settings->parts);
    node->copy = (StridedCopy){.offset = node->settings->part * axis_stride(x, axis)};
    Dims dims = {0};
    take_whole_axes(node, 0, axis, &dims);
    take_whole_axes(node, axis + 1, x->rank, &dims);
    return set_output(node, &dims, error);
}

bool shape_crop(Node *node, Error *error) {
    int64_t begin[MAX_RANK] = {0};
    Dims size = dims_of(input_shape(node, 0));
    List crops;
    if (!read_list(node->inputs[1], 2 * (size.rank - 2), "crops", &crops, error)) return false;
    for (int i = 1; i < size.rank - 1; i++) {
        begin[i] = list_at(&crops, 2 * i - 2);
        size.dim[i] -= begin[i] + list_at(&crops, 2 * i - 1);
    }
    return copy_block(node, begin, &size, error) && set_output(node, &size, error);
}
