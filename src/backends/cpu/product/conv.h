// Convolution as a matrix product whose rows are read in place. A band of the input is copied only if it
// needs padding, widening or quantising; after that, each output pixel is an offset and each window row a
// segment. For a 3 x 3 window over pixels of C channels, K is three segments of 3 C:
//
//        a_rows[r]
//        v
//      . a a a . . .    a_segments[0]
//      . b b b . . .    a_segments[1]      row r of A  =  a a a b b b c c c
//      . c c c . . .    a_segments[2]
#pragma once

#include "backends/cpu/product/dynamic.h"
#include "backends/cpu/product/schedule.h"
#include "backends/cpu/product/zero_points.h"

// A window sliding over a stack of images. A matrix is one image, a pixel wide.
typedef struct {
    const Tensor *input;
    int64_t pixel_pitch; // in elements
    int64_t images, in_height, height;
    int in_width, width, channels;
    WindowAxis y, x;
} Geometry;

extern const WindowAxis POINT_WINDOW;

// Of a convolution or fully connected node, as its tensors have it.
Geometry node_geometry(const Node *node);

static inline int64_t window_extent(const WindowAxis *axis) {
    return (int64_t)(axis->size - 1) * axis->dilation + 1;
}

// The input positions that `outputs` adjacent outputs cover.
static inline int64_t window_cover(const WindowAxis *axis, int64_t outputs) {
    return (outputs - 1) * axis->stride + window_extent(axis);
}

static inline int64_t geometry_padded_width(const Geometry *geometry) {
    return MAX(geometry->x.pad + (int64_t)geometry->in_width, window_cover(&geometry->x, geometry->width));
}

// Whether each output pixel reads just the input pixel in its own place.
bool geometry_is_pointwise(const Geometry *geometry);
// Whether any window reaches outside the image.
bool geometry_is_padded(const Geometry *geometry);
// A single row of pixels becomes a column, which bands can cut. The memory is the same.
void geometry_transpose(Geometry *geometry);
// The input that the band below reads, and this one does not.
Prefetch geometry_next_band(const Geometry *geometry, const Work *work);

typedef struct {
    Linear linear;
    Geometry geometry;
    bool staged;
    bool by_windows; // in dynamic range: each window is staged apart, with a range of its own

    // In the band that the kernel reads:
    int64_t pixel_bytes, row_bytes;
    struct {
        int64_t y, x;
    } tap_step, window_step; // in bytes
    const int32_t *rows, *segments;
    int64_t staging, gathered, scales, zero_points; // offsets in the thread's scratch
    RowSums sums;
    float (*ranges)[2]; // of each image, in dynamic range
} Conv;

// `filter` has a segment for each tap, in rows. The weights are not packed yet.
bool conv_init(Planner *planner, Conv *conv, Layer layer, const Geometry *geometry, const Filter *filter);
// For a convolution or fully connected node. Packs the weights.
bool conv_init_node(Planner *planner, Conv *conv, Layer layer, const Geometry *geometry);
// Prepares for bands of up to `rows` output rows.
bool conv_set_band(Planner *planner, Conv *conv, int64_t rows, size_t *scratch);
// The sizes from which a schedule for this convolution alone follows.
Workload conv_workload(const Planner *planner, const Conv *conv);

// Call before each run.
void conv_refresh(const Conv *conv);

// Some output rows of one image.
typedef struct {
    const char *image_data;
    int64_t image, first_row, rows;
    bool staged; // the scratch holds them already
} Band;

static inline Band conv_band(const Conv *conv, const Work *work, int64_t first_row, int64_t rows) {
    const Geometry *geometry = &conv->geometry;
    const int64_t first = work->image * geometry->in_height * geometry->in_width * geometry->pixel_pitch;
    return (Band){(const char *)geometry->input->data + first * type_size(geometry->input->type), work->image,
                  first_row, rows, work->same_band};
}

Operand conv_operand(const Conv *conv, Band band, const Work *work);
