// The Fourier transform of real numbers, and the parts of complex ones.
//
// Four rows, or four columns, are transformed at once, one in each lane of a vector. So every butterfly is
// plain vector arithmetic, whatever its stride.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

#include <string.h>

typedef struct {
    Lanes re, im;
} Complex;

// roots[2k] + i roots[2k + 1] is exp(-2 pi i k / period).
typedef struct {
    const float *roots;
    int64_t period;
    Complex *buffers[2];
} Transform;

static int64_t period_of(const Node *node) {
    return MAX(node->fft.height, node->fft.width);
}

bool ref_fft_tables(const Node *node, Arena *arena, Tables *tables) {
    const int64_t period = period_of(node);
    float *roots = ARENA_NEW(arena, float, 2 * (size_t)period);
    for (int64_t k = 0; roots && k < period; k++) {
        const double angle = -2 * M_PI * (double)k / (double)period;
        roots[2 * k] = (float)cos(angle);
        roots[2 * k + 1] = (float)sin(angle);
    }
    tables->roots = roots;
    return roots;
}

static int64_t longest_transform(const Node *node) {
    return MAX(node->fft.height, node->fft.width / 2);
}

size_t ref_fft_scratch(const Node *node) {
    return 2 * (size_t)longest_transform(node) * sizeof(Complex);
}

static inline Complex plus(Complex a, Complex b) {
    return (Complex){a.re + b.re, a.im + b.im};
}

static inline Complex minus(Complex a, Complex b) {
    return (Complex){a.re - b.re, a.im - b.im};
}

static inline Complex times(Complex a, Complex b) {
    return (Complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

static inline Complex times_i(Complex a) {
    return (Complex){-a.im, a.re};
}

static inline Complex root(const Transform *fft, int64_t k) {
    const float re = fft->roots[2 * k], im = fft->roots[2 * k + 1];
    return (Complex){{re, re, re, re}, {im, im, im, im}};
}

// Transforms the `count` numbers in the first buffer, and returns the buffer that holds the result.
//
// This is Stockham's form. Each pass splits `ways` interleaved sequences of length n into four times as many
// of length n / 4, from one buffer into the other, so the result comes out in order with no bit reversal.
static const Complex *transform(const Transform *fft, int64_t count) {
    Complex *from = fft->buffers[0], *to = fft->buffers[1];
    const int64_t quarter = count / 4;
    int64_t n = count, ways = 1;
    for (; n >= 4; n /= 4, ways *= 4) {
        const int64_t root_step = fft->period / n;
        for (int64_t p = 0; p < n / 4; p++) {
            const Complex w1 = root(fft, p * root_step), w2 = root(fft, 2 * p * root_step),
                          w3 = root(fft, 3 * p * root_step);
            const Complex *x = from + p * ways;
            Complex *y = to + 4 * p * ways;
            for (int64_t q = 0; q < ways; q++) {
                const Complex a = x[q], b = x[q + quarter], c = x[q + 2 * quarter], d = x[q + 3 * quarter];
                const Complex even = plus(a, c), odd = plus(b, d);
                const Complex even_rest = minus(a, c), odd_rest = times_i(minus(b, d));
                y[q] = plus(even, odd);
                y[q + ways] = times(minus(even_rest, odd_rest), w1);
                y[q + 2 * ways] = times(minus(even, odd), w2);
                y[q + 3 * ways] = times(plus(even_rest, odd_rest), w3);
            }
        }
        Complex *const written = to;
        to = from;
        from = written;
    }
    for (int64_t q = 0; n == 2 && q < ways; q++) {
        const Complex a = from[q], b = from[q + ways];
        from[q] = plus(a, b);
        from[q + ways] = minus(a, b);
    }
    return from;
}

static inline void store_lanes(Complex value, float *const out[LANES], int64_t at) {
    for (int lane = 0; lane < LANES; lane++) {
        const float parts[] = {value.re[lane], value.im[lane]};
        memcpy(out[lane] + 2 * at, parts, sizeof parts);
    }
}

// A real row of `width` is transformed as half as many complex numbers, z = even + i odd. The transforms of
// the even and the odd elements are then the conjugate-symmetric and antisymmetric parts of Z.
static void transform_rows(const Transform *fft, const float *const in[LANES], int64_t given, int64_t width,
                           float *const out[LANES]) {
    const int64_t half = MAX(width / 2, 1), root_step = fft->period / width;
    Lanes *values = (Lanes *)fft->buffers[0];
    for (int64_t j = 0; j < given; j++) values[j] = (Lanes){in[0][j], in[1][j], in[2][j], in[3][j]};
    memset(values + given, 0, (size_t)(2 * half - given) * sizeof *values);
    const Complex *z = transform(fft, half);
    store_lanes((Complex){.re = z[0].re - z[0].im}, out, width / 2);
    store_lanes((Complex){.re = z[0].re + z[0].im}, out, 0);
    for (int64_t k = 1; k <= half / 2; k++) {
        const Complex a = z[k], b = z[half - k];
        const Complex even = {0.5f * (a.re + b.re), 0.5f * (a.im - b.im)};
        const Complex odd =
            times((Complex){0.5f * (a.im + b.im), 0.5f * (b.re - a.re)}, root(fft, k * root_step));
        store_lanes(plus(even, odd), out, k);
        store_lanes((Complex){even.re - odd.re, odd.im - even.im}, out, half - k);
    }
}

// In place. Lanes past the last column repeat it.
static void transform_columns(const Transform *fft, float *image, int64_t height, int64_t columns) {
    for (int64_t first = 0; first < columns; first += LANES) {
        float *column[LANES];
        for (int lane = 0; lane < LANES; lane++) column[lane] = image + 2 * MIN(first + lane, columns - 1);
        for (int64_t y = 0, at = 0; y < height; y++, at += 2 * columns)
            fft->buffers[0][y] =
                (Complex){{column[0][at], column[1][at], column[2][at], column[3][at]},
                          {column[0][at + 1], column[1][at + 1], column[2][at + 1], column[3][at + 1]}};
        const Complex *result = transform(fft, height);
        for (int64_t y = 0; y < height; y++) store_lanes(result[y], column, y * columns);
    }
}

bool ref_fft(const Call *call) {
    const Shape *shape = &call->x->shape;
    const FftSize size = call->node->fft;
    const int64_t images = shape_span(shape, 0, shape->rank - 2), columns = tensor_columns(call->out);
    const int64_t in_height = shape->dim[shape->rank - 2], in_width = tensor_columns(call->x);
    const int64_t height = in_width ? MIN(in_height, size.height) : 0, rows = images * height;
    Complex *scratch = call->scratch;
    const Transform fft = {
        call->tables->roots, period_of(call->node), {scratch, scratch + longest_transform(call->node)}};
    if (height < size.height) memset(call->out->data, 0, tensor_bytes(call->out));
    for (int64_t first = 0; first < rows; first += LANES) {
        const float *in[LANES];
        float *out[LANES];
        for (int lane = 0; lane < LANES; lane++) { // lanes past the last row repeat it
            const int64_t row = MIN(first + lane, rows - 1), image = row / height, y = row % height;
            in[lane] = element(call->x, (image * in_height + y) * in_width);
            out[lane] = element(call->out, (image * size.height + y) * columns);
        }
        transform_rows(&fft, in, MIN(in_width, size.width), size.width, out);
    }
    for (int64_t image = 0; image < images && size.height > 1; image++)
        transform_columns(&fft, element(call->out, image * size.height * columns), size.height, columns);
    return true;
}

// Doubles hold the square of any float.
bool ref_complex_part(const Call *call) {
    const float *z = call->x->data;
    float *out = call->out->data;
    const int64_t count = tensor_count(call->out);
    if (call->node->part == PART_MAGNITUDE) {
        for (int64_t i = 0; i < count; i++)
            out[i] = (float)sqrt((double)z[2 * i] * z[2 * i] + (double)z[2 * i + 1] * z[2 * i + 1]);
    } else {
        z += call->node->part == PART_IMAGINARY;
        for (int64_t i = 0; i < count; i++) out[i] = z[2 * i];
    }
    return true;
}
