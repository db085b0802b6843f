#include "backends/cpu/product/slide.h"

enum { MAX_TAPS = 256 };

bool slide_suits(const Geometry *geometry) {
    return geometry->input->type == TYPE_F32 && (int64_t)geometry->y.size * geometry->x.size <= MAX_TAPS;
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

void slide_rows(const Linear *linear, const Geometry *geometry, const Work *work, bool fetches, char *to,
                int64_t pitch) {
    const Panel *first = &linear->panels[work->first_panel], *last = &linear->panels[work->last_panel - 1];
    const WindowAxis *down = &geometry->y, *across = &geometry->x;
    const int64_t pixel_bytes = geometry->pixel_pitch * (int64_t)sizeof(float),
                  row_bytes = geometry->in_width * pixel_bytes;
    const int64_t image_pixel = work->image * geometry->height * geometry->width,
                  end = work->first_row + work->rows;
    const char *image = (const char *)geometry->input->data + work->image * geometry->in_height * row_bytes +
                        first->column * sizeof(float);
    SlideTap taps[MAX_TAPS];
    Slide slide = {.columns = last->column + last->columns - first->column,
                   .window = linear->filter.segments,
                   .taps = taps,
                   .weights = (const float *)(linear->packed + first->offset),
                   .bias = (const float *)linear->epilogue.bias + first->column,
                   .finish = epilogue_finish(&linear->epilogue, image_pixel, first->column)};
    const Finish finish = slide.finish;

    for (Reach y = {.last = work->first_row}; y.last < end;) {
        y = reach_from(down, geometry->in_height, y.last, end);
        for (Reach x = {0}; x.last < geometry->width;) {
            x = reach_from(across, geometry->in_width, x.last, geometry->width);
            const int64_t top = y.first * down->stride - down->pad,
                          left = x.first * across->stride - across->pad;
            slide.tap_count = 0;
            for (int64_t i = y.first_tap; i < y.last_tap; i++)
                for (int64_t j = x.first_tap; j < x.last_tap; j++)
                    taps[slide.tap_count++] = (SlideTap){
                        (top + i * down->dilation) * row_bytes + (left + j * across->dilation) * pixel_bytes,
                        i * across->size + j,
                        fetches && i >= y.last_tap - down->stride && j >= x.last_tap - across->stride
                            ? down->stride * row_bytes
                            : 0};

            // Lines run along the rows, except in the narrow rectangles at the sides.
            const int64_t height = y.last - y.first, width = x.last - x.first;
            const bool upright = width < MIN(height, linear->kernels->tile_rows);
            const int64_t a_strides[2] = {across->stride * pixel_bytes, down->stride * row_bytes},
                          steps[2] = {1, geometry->width};
            slide.pixels = upright ? height : width;
            slide.a_stride = a_strides[upright];
            slide.c_stride = steps[upright] * pitch;
            slide.finish.addend_pitch = steps[upright] * finish.addend_pitch;
            for (int64_t line = 0; line < (upright ? width : height); line++) {
                const int64_t pixel = y.first * geometry->width + x.first + line * steps[!upright];
                slide.a = slide.tap_count ? image + line * a_strides[!upright] : image;
                slide.c =
                    to + (pixel - work->first_row * geometry->width) * pitch + first->column * sizeof(float);
                if (finish.addend) slide.finish.addend = finish.addend + pixel * finish.addend_pitch;
                linear->kernels->slide(&slide);
            }
        }
    }
}
