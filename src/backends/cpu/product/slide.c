#include "backends/cpu/product/slide.h"

bool slide_suits(const Geometry *geometry) {
    return geometry->input->type == TYPE_F32 &&
           (int64_t)geometry->y.size * geometry->x.size <= MAX_SLIDE_TAPS;
}

// Adjacent outputs of one axis, and the taps that fall inside the image for each of them.
typedef struct {
    int64_t first, last;
    int first_tap, last_tap;
} Reach;

static Reach reach_from(const WindowAxis *axis, int64_t inputs, int64_t first, int64_t last) {
    Reach reach = {first, first + 1, 0, axis->size};
    int64_t low = first * axis->stride - axis->pad, high = low + window_extent(axis) - 1;
    for (; reach.first_tap < reach.last_tap && low < 0; low += axis->dilation) reach.first_tap++;
    for (; reach.first_tap < reach.last_tap && high >= inputs; high -= axis->dilation) reach.last_tap--;
    if (reach.first_tap == reach.last_tap) return reach;
    // Until the last tap leaves the image, or the one before the first enters it.
    int64_t room = inputs - 1 - high;
    if (reach.first_tap) room = MIN(room, axis->dilation - 1 - low);
    reach.last = MIN(last, first + 1 + (axis->stride == 1 ? room : room / axis->stride));
    return reach;
}

// Outputs whose windows meet the image in the same way.
typedef struct {
    Reach y, x;
} Rectangle;

// The taps of the first pixel, at offsets from the image's start. Those that meet rows and columns which no
// earlier pixel has met are the ones to prefetch for.
static int list_taps(const Geometry *geometry, Rectangle part, bool prefetches, SlideTap *taps) {
    const WindowAxis *y = &geometry->y, *x = &geometry->x;
    const int64_t pixel_bytes = geometry->pixel_pitch * (int64_t)sizeof(float),
                  row_bytes = geometry->in_width * pixel_bytes;
    const int64_t top = part.y.first * y->stride - y->pad, left = part.x.first * x->stride - x->pad;
    int count = 0;
    for (int64_t i = part.y.first_tap; i < part.y.last_tap; i++) {
        for (int64_t j = part.x.first_tap; j < part.x.last_tap; j++) {
            const bool fresh = i >= part.y.last_tap - y->stride && j >= part.x.last_tap - x->stride;
            taps[count++] = (SlideTap){.offset = (top + i * y->dilation) * row_bytes +
                                                 (left + j * x->dilation) * pixel_bytes,
                                       .number = i * x->size + j,
                                       .prefetch = prefetches && fresh ? y->stride * row_bytes : 0};
        }
    }
    return count;
}

// Lines run along the rows, except in the narrow rectangles at the sides. `line` is aimed at the image's
// input and at the rectangle's first result, and its strides and addend are those of adjacent pixels.
static void slide_rectangle(const Microkernel *kernel, const Geometry *geometry, Rectangle part, Slide line) {
    const int64_t height = part.y.last - part.y.first, width = part.x.last - part.x.first;
    const bool upright = width < MIN(height, kernel->mr);
    const int64_t inputs[2] = {geometry->x.stride, (int64_t)geometry->y.stride * geometry->in_width},
                  outputs[2] = {1, geometry->width};
    const Slide first = line;
    line.pixels = upright ? height : width;
    line.a_stride *= inputs[upright];
    line.c_stride *= outputs[upright];
    line.epilogue.addend_pitch *= outputs[upright];
    for (int64_t i = 0; i < (upright ? width : height); i++) {
        if (line.tap_count) line.a = first.a + i * inputs[!upright] * first.a_stride;
        line.c = first.c + i * outputs[!upright] * first.c_stride;
        if (first.epilogue.addend)
            line.epilogue.addend =
                first.epilogue.addend + i * outputs[!upright] * first.epilogue.addend_pitch;
        kernel->slide(&line);
    }
}

void slide_rows(const Linear *linear, const Geometry *geometry, const Work *work, bool prefetches, char *to,
                int64_t pitch) {
    const Panel *first = &linear->panels[work->first_panel], *last = &linear->panels[work->last_panel - 1];
    const int64_t image_start =
        work->image * geometry->in_height * geometry->in_width * geometry->pixel_pitch;
    const int64_t end = work->first_row + work->rows;
    SlideTap *taps = work->buffers->taps;
    Slide line = {.columns = last->column + last->columns - first->column,
                  .window = linear->filter.segments,
                  .taps = taps,
                  .a = (const char *)((const float *)geometry->input->data + image_start + first->column),
                  .a_stride = geometry->pixel_pitch * (int64_t)sizeof(float),
                  .c_stride = pitch,
                  .weights = (const float *)(linear->packed + first->offset),
                  .bias = (const float *)linear->post.bias + first->column,
                  .epilogue = linear->post.epilogue};
    for (Reach y = {.last = work->first_row}; y.last < end;) {
        y = reach_from(&geometry->y, geometry->in_height, y.last, end);
        for (Reach x = {0}; x.last < geometry->width;) {
            x = reach_from(&geometry->x, geometry->in_width, x.last, geometry->width);
            const int64_t pixel = (work->image * geometry->height + y.first) * geometry->width + x.first;
            line.tap_count = list_taps(geometry, (Rectangle){y, x}, prefetches, taps);
            line.c = to + ((y.first - work->first_row) * geometry->width + x.first) * pitch +
                     first->column * sizeof(float);
            post_ops_aim(&linear->post, pixel, first->column, &line.epilogue);
            slide_rectangle(linear->kernel, geometry, (Rectangle){y, x}, line);
        }
    }
}
