// Kernels that move elements: copies, fills, and the pass of a resize that runs along x.
#include "backends/cpu/kernels/lanes.h"

enum { VECTOR_BYTES = sizeof(Vec), LONG_RUN = 256 }; // from that many bytes on, memcpy is worth its call

// Calls function(..., piece), `piece` being a constant: the widest move that fits in `bytes`.
#define WITH_PIECE(bytes, function, ...)                                                                     \
    ((bytes) >= VECTOR_BYTES              ? function(__VA_ARGS__, VECTOR_BYTES)                              \
     : (bytes) >= 32 && VECTOR_BYTES > 32 ? function(__VA_ARGS__, VECTOR_BYTES / 2)                          \
     : (bytes) >= 16                      ? function(__VA_ARGS__, 16)                                        \
     : (bytes) >= 8                       ? function(__VA_ARGS__, 8)                                         \
     : (bytes) >= 4                       ? function(__VA_ARGS__, 4)                                         \
     : (bytes) >= 2                       ? function(__VA_ARGS__, 2)                                         \
                                          : function(__VA_ARGS__, 1))

// A memcpy of a whole vector's size may be done in halves unless it goes through a vector.
INLINE void copy_piece(char *to, const char *from, int piece) {
    if (piece == VECTOR_BYTES)
        vec_store((float *)to, vec_load((const float *)from));
    else
        memcpy(to, from, (size_t)piece);
}

// The last piece overlaps the one before, so of all but the widest two are enough. `from` stands still if
// `advance` is 0.
INLINE void copy_run(char *to, const char *from, int64_t bytes, int advance, int piece) {
    const int64_t last = bytes - piece;
    if (piece > 1) copy_piece(to, from, piece);
    int64_t i = piece;
    for (; piece == VECTOR_BYTES && i + 3L * piece < last; i += 4L * piece) {
        UNROLL for (int64_t v = 0; v < 4; v++)
            copy_piece(to + i + v * piece, from + (i + v * piece) * advance, piece);
    }
    for (; piece == VECTOR_BYTES && i < last; i += piece) copy_piece(to + i, from + i * advance, piece);
    copy_piece(to + last, from + last * advance, piece);
}

INLINE void copy_rows(MatrixMove matrix, int64_t bytes, int piece) {
    enum { TOGETHER = 4 };
    int64_t row = 0;
    for (; bytes == piece && row + TOGETHER <= matrix.rows; row += TOGETHER) {
        UNROLL for (int i = 0; i < TOGETHER; i++) copy_piece(
            matrix.to + (row + i) * matrix.to_pitch, matrix.from + (row + i) * matrix.from_pitch, piece);
    }
    for (; row < matrix.rows; row++)
        copy_run(matrix.to + row * matrix.to_pitch, matrix.from + row * matrix.from_pitch, bytes, 1, piece);
}

// Rows that go end to end take one move each, wider than they are: the next row mends its overrun. Leaves
// the last row, after which there may be nothing to read or write.
INLINE void copy_overrunning(MatrixMove *matrix, int64_t bytes, int piece) {
    const int64_t pitch = matrix->from_pitch;
    const char *from = matrix->from;
    char *to = matrix->to;
#pragma GCC unroll 4
    for (int64_t left = matrix->rows - 1; left > 0; left--, from += pitch, to += bytes)
        copy_piece(to, from, piece);
    *matrix = (MatrixMove){1, matrix->columns, matrix->size, from, 0, to, 0};
}

void PER_ISA(copy_matrix)(const MatrixMove *given) {
    MatrixMove rest = *given, *matrix = &rest;
    const int64_t bytes = matrix->columns * matrix->size;
    const bool overruns =
        matrix->rows > 4 && matrix->to_pitch == bytes && matrix->from_pitch >= bytes && bytes & (bytes - 1);
    if (overruns && bytes < 16)
        bytes < 4   ? copy_overrunning(matrix, bytes, 4)
        : bytes < 8 ? copy_overrunning(matrix, bytes, 8)
                    : copy_overrunning(matrix, bytes, 16);
    if (bytes < LONG_RUN)
        WITH_PIECE(bytes, copy_rows, *matrix, bytes);
    else
        for (int64_t row = 0; row < matrix->rows; row++)
            memcpy(matrix->to + row * matrix->to_pitch, matrix->from + row * matrix->from_pitch,
                   (size_t)bytes);
}

INLINE void fill_rows(MatrixMove matrix, int64_t bytes, int piece) {
    VecInt pattern = repeated(matrix.from, matrix.size);
    for (int64_t row = 0; row < matrix.rows; row++) {
        if (matrix.from_pitch) pattern = repeated(matrix.from + row * matrix.from_pitch, matrix.size);
        copy_run(matrix.to + row * matrix.to_pitch, (const char *)&pattern, bytes, 0, piece);
    }
}

void PER_ISA(fill_matrix)(const MatrixMove *matrix) {
    const int64_t bytes = matrix->columns * matrix->size;
    WITH_PIECE(bytes, fill_rows, *matrix, bytes);
}

INLINE void pick_pixels(Resample row, int piece) {
    for (int64_t x = 0; x < row.pixels; x++)
        copy_run(row.to + x * row.to_pitch, row.from + row.taps[x].first * row.from_pitch, row.channels, 1,
                 piece);
}

static void pick(const Resample *row) {
    WITH_PIECE(row->channels, pick_pixels, *row);
}

INLINE float load_stored(Type type, const char *from) {
    return type == TYPE_F32 ? *(const float *)from : (float)load_element(type, from);
}

INLINE Vec blend_lanes(Type type, const char *first, const char *second, float weight) {
    const Vec a = lanes_as_floats(type, load_lanes(type, first, LANES)),
              b = lanes_as_floats(type, load_lanes(type, second, LANES));
    return a + (b - a) * weight;
}

// A wider vector would straddle two cache lines, for nothing.
INLINE void blend_four(float *to, const char *first, const char *second, float weight) {
    float a __attribute__((vector_size(16))), b __attribute__((vector_size(16)));
    memcpy(&a, first, sizeof a);
    memcpy(&b, second, sizeof b);
    a += (b - a) * weight;
    memcpy(to, &a, sizeof a);
}

// A narrow pixel is still done as a vector of `lanes`, which runs over into the next pixels, for as long as
// there are such pixels. Returns how many are done.
INLINE int64_t interpolate_narrow(Type type, Resample row, int lanes) {
    const int64_t overrun = (lanes - 1) / row.channels, end = row.taps[row.pixels - 1].second - overrun;
    if (row.from_pitch != row.channels * element_size(type) ||
        row.to_pitch != row.channels * (int)sizeof(float))
        return 0;
    int64_t x = 0;
    for (; x < row.pixels - overrun && row.taps[x].second <= end; x++) {
        const ResizeTap tap = row.taps[x];
        const char *first = row.from + tap.first * row.from_pitch,
                   *second = row.from + tap.second * row.from_pitch;
        float *to = (float *)row.to + x * row.channels;
        if (lanes == LANES)
            vec_store(to, blend_lanes(type, first, second, tap.weight));
        else
            blend_four(to, first, second, tap.weight);
    }
    return x;
}

INLINE void interpolate(Type type, Resample row) {
    const int64_t size = element_size(type), last = row.channels - LANES;
    const int64_t done = last >= 0                               ? 0
                         : type == TYPE_F32 && row.channels <= 4 ? interpolate_narrow(type, row, 4)
                                                                 : interpolate_narrow(type, row, LANES);
    for (int64_t x = done; x < row.pixels; x++) {
        const ResizeTap tap = row.taps[x];
        const char *first = row.from + tap.first * row.from_pitch,
                   *second = row.from + tap.second * row.from_pitch;
        float *to = (float *)(row.to + x * row.to_pitch);
        if (last < 0) {
            for (int64_t c = 0; c < row.channels; c++)
                to[c] = blend(load_stored(type, first + c * size), load_stored(type, second + c * size),
                              tap.weight);
            continue;
        }
        for (int64_t c = 0; c < last; c += LANES)
            vec_store(to + c, blend_lanes(type, first + c * size, second + c * size, tap.weight));
        vec_store(to + last, blend_lanes(type, first + last * size, second + last * size, tap.weight));
    }
}

#define DEFINE_INTERPOLATE(type, name)                                                                       \
    static void name##_##type(const Resample *row) {                                                         \
        name(type, *row);                                                                                    \
    }
EACH_TYPE(DEFINE_INTERPOLATE, interpolate)

#define ADD_INTERPOLATE(type, name) kernels->elements.name[type] = name##_##type;

void PER_ISA(add_move)(Kernels *kernels) {
    kernels->elements.copy = PER_ISA(copy_matrix);
    kernels->elements.fill = PER_ISA(fill_matrix);
    kernels->elements.pick = pick;
    EACH_TYPE(ADD_INTERPOLATE, interpolate)
}
