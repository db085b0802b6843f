// Transposes. Bytes, and images of a few channels, are shuffled like cards: a riffle of n elements takes the
// one at place i to 2i mod (n - 1), and transposing r rows takes it to ri mod (n - 1). So k riffles transpose
// 2^k rows of any length, and k riffles undone transpose any number of rows that are 2^k long.
#include "backends/cpu/kernels/lanes.h"

// 16 bytes is as far as one instruction shuffles on every processor.
enum { HAND = 16 };
typedef uint8_t Bytes __attribute__((vector_size(HAND)));
typedef uint16_t Shorts __attribute__((vector_size(HAND)));
typedef uint32_t Words __attribute__((vector_size(HAND)));

#ifdef __clang__
#define SHUFFLE(T, a, b, ...) (Bytes) __builtin_shufflevector((T)(a), (T)(b), __VA_ARGS__)
#else
#define SHUFFLE(T, a, b, ...) (Bytes) __builtin_shuffle((T)(a), (T)(b), (T){__VA_ARGS__})
#endif

// The elements of the low halves of a and b in turn, or of the high halves.
INLINE Bytes zip(Bytes a, Bytes b, int size, bool high) {
    switch (size) {
    case 1:
        return high ? SHUFFLE(Bytes, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
                    : SHUFFLE(Bytes, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    case 2:
        return high ? SHUFFLE(Shorts, a, b, 4, 12, 5, 13, 6, 14, 7, 15)
                    : SHUFFLE(Shorts, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
    case 4: return high ? SHUFFLE(Words, a, b, 2, 6, 3, 7) : SHUFFLE(Words, a, b, 0, 4, 1, 5);
    default: return high ? SHUFFLE(Words, a, b, 2, 3, 6, 7) : SHUFFLE(Words, a, b, 0, 1, 4, 5);
    }
}

// Interleaves the first half of the elements with the second.
INLINE void riffle(Bytes hands[], int count, int size) {
    Bytes old[HAND];
    UNROLL for (int i = 0; i < count; i++) old[i] = hands[i];
    UNROLL for (int i = 0; i < count; i++) hands[i] = zip(old[i / 2], old[(count + i) / 2], size, i % 2);
}

// Of elements of 1 or 4 bytes.
INLINE void undo_riffle(Bytes hands[], int count, int size) {
    Bytes old[HAND];
    UNROLL for (int i = 0; i < count; i++) old[i] = hands[i];
    UNROLL for (int i = 0; i < count; i += 2) {
        const Bytes a = old[i], b = old[i + 1];
        hands[i / 2] = size == 1
                           ? SHUFFLE(Bytes, a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30)
                           : SHUFFLE(Words, a, b, 0, 2, 4, 6);
        hands[(count + i) / 2] =
            size == 1 ? SHUFFLE(Bytes, a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31)
                      : SHUFFLE(Words, a, b, 1, 3, 5, 7);
    }
}

// `count` rows of `width` hands.
INLINE void load_hands(Bytes hands[], const char *from, int64_t pitch, int count, int64_t width) {
    UNROLL for (int i = 0; i < count * width; i++)
        memcpy(&hands[i], from + i / width * pitch + i % width * HAND, HAND);
}

INLINE void store_hands(const Bytes hands[], char *to, int64_t pitch, int count, int64_t width) {
    UNROLL for (int i = 0; i < count * width; i++)
        memcpy(to + i / width * pitch + i % width * HAND, &hands[i], HAND);
}

// From adjacent pixels to a plane for each channel, two hands of each at a time.
INLINE void split_channels(MatrixMove matrix, int channels, int size) {
    const int pixels = 2 * HAND / size;
    for (int64_t first = 0; first < matrix.columns; first += pixels) {
        const int64_t at = MIN(first, matrix.columns - pixels) * size;
        Bytes hands[HAND];
        load_hands(hands, matrix.from + at * channels, HAND, 2 * channels, 1);
        UNROLL for (int rows = 1; rows < pixels; rows *= 2) riffle(hands, 2 * channels, size);
        store_hands(hands, matrix.to + at, matrix.to_pitch, channels, 2);
    }
}

INLINE void merge_channels(MatrixMove matrix, int channels, int size) {
    const int pixels = 2 * HAND / size;
    for (int64_t first = 0; first < matrix.rows; first += pixels) {
        const int64_t at = MIN(first, matrix.rows - pixels) * size;
        Bytes hands[HAND];
        load_hands(hands, matrix.from + at, matrix.from_pitch, channels, 2);
        if (channels == 3) {
            UNROLL for (int length = 1; length < pixels; length *= 2) undo_riffle(hands, 2 * channels, size);
        } else {
            UNROLL for (int rows = 1; rows < channels; rows *= 2) riffle(hands, 2 * channels, size);
        }
        store_hands(hands, matrix.to + at * channels, HAND, 2 * channels, 1);
    }
}

// Does nothing, and returns false, unless one side of the matrix is enough pixels of so many channels.
INLINE bool transpose_channels(MatrixMove matrix, int channels, int size) {
    const int64_t pixel = (int64_t)channels * size;
    if (MAX(matrix.rows, matrix.columns) < 2 * HAND / size) return false;
    if (matrix.rows == channels && matrix.from_pitch == pixel)
        split_channels(matrix, channels, size);
    else if (matrix.columns == channels && matrix.to_pitch == pixel)
        merge_channels(matrix, channels, size);
    else
        return false;
    return true;
}

// For what no tile fits: the longer side makes the inner loop.
INLINE void move_singly(MatrixMove matrix, int size) {
    const bool wide = matrix.columns >= matrix.rows;
    const int64_t length = wide ? matrix.columns : matrix.rows, lines = wide ? matrix.rows : matrix.columns;
    const int64_t to_step = wide ? size : matrix.to_pitch, to_line = wide ? matrix.to_pitch : size;
    const int64_t from_step = wide ? matrix.from_pitch : size, from_line = wide ? size : matrix.from_pitch;
    const int64_t stretch = 256; // keeps what the lines share in the cache
    for (int64_t first = 0; first < length; first += stretch)
        for (int64_t line = 0; line < lines; line++) {
            const char *from = matrix.from + line * from_line + first * from_step;
            char *to = matrix.to + line * to_line + first * to_step;
            int64_t left = MIN(stretch, length - first);
            for (; left >= 4; left -= 4, from += 4 * from_step, to += 4 * to_step) {
                UNROLL for (int i = 0; i < 4; i++)
                    memcpy(to + i * to_step, from + i * from_step, (size_t)size);
            }
            for (int64_t i = 0; i < left; i++) memcpy(to + i * to_step, from + i * from_step, (size_t)size);
        }
}

static void transpose_singly(const MatrixMove *matrix) {
    switch (matrix->size) {
    case 1: move_singly(*matrix, 1); break;
    case 2: move_singly(*matrix, 2); break;
    case 3: move_singly(*matrix, 3); break;
    case 4: move_singly(*matrix, 4); break;
    default: move_singly(*matrix, 8); break;
    }
}

INLINE int tile_side(Type type) {
    return element_size(type) == 1 ? HAND : LANES;
}

INLINE void transpose_tile(Type type, const char *from, int64_t from_pitch, char *to, int64_t to_pitch) {
    if (element_size(type) == 1) {
        Bytes hands[HAND];
        load_hands(hands, from, from_pitch, HAND, 1);
        UNROLL for (int rows = 1; rows < HAND; rows *= 2) riffle(hands, HAND, 1);
        store_hands(hands, to, to_pitch, HAND, 1);
    } else {
        VecInt tile[LANES];
        UNROLL for (int i = 0; i < LANES; i++) tile[i] = load_lanes(type, from + i * from_pitch, LANES);
        vec_transpose(tile);
        UNROLL for (int i = 0; i < LANES; i++) store_lanes(type, to + i * to_pitch, tile[i], LANES);
    }
}

// A band of columns at a time, one cache line wide, so that every line is written whole.
INLINE bool transpose_tiles(MatrixMove matrix, Type type) {
    const int64_t size = element_size(type), band = 64 / size, side = tile_side(type);
    if (matrix.rows < side || matrix.columns < side) return false;
    for (int64_t first = 0; first < matrix.columns; first += band)
        for (int64_t r = 0; r < matrix.rows; r += side)
            for (int64_t c = first; c < MIN(first + band, matrix.columns); c += side) {
                const int64_t row = MIN(r, matrix.rows - side), column = MIN(c, matrix.columns - side);
                transpose_tile(type, matrix.from + column * matrix.from_pitch + row * size, matrix.from_pitch,
                               matrix.to + row * matrix.to_pitch + column * size, matrix.to_pitch);
            }
    return true;
}

INLINE bool transpose_vectors(MatrixMove matrix, Type type) {
    const int size = element_size(type);
    if ((size < 8 && transpose_tiles(matrix, type)) || transpose_channels(matrix, 2, size)) return true;
    return (size == 1 || size == 4) &&
           (transpose_channels(matrix, 3, size) || transpose_channels(matrix, 4, size));
}

// Four rows of four elements of 3 bytes, which travel as words. Reads and writes 4 bytes more in each row.
INLINE void transpose_triples_tile(const char *from, int64_t from_pitch, char *to, int64_t to_pitch) {
    Bytes hands[4];
    load_hands(hands, from, from_pitch, 4, 1);
    UNROLL for (int i = 0; i < 4; i++) hands[i] =
        SHUFFLE(Bytes, hands[i], hands[i], 0, 1, 2, 3, 3, 4, 5, 6, 6, 7, 8, 9, 9, 10, 11, 12);
    UNROLL for (int rows = 1; rows < 4; rows *= 2) riffle(hands, 4, 4);
    UNROLL for (int i = 0; i < 4; i++) hands[i] =
        SHUFFLE(Bytes, hands[i], hands[i], 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 15, 15, 15, 15);
    store_hands(hands, to, to_pitch, 4, 1);
}

// The tiles stop two elements short of each edge, and what comes after a tile mends its overrun.
INLINE bool transpose_triples(MatrixMove matrix) {
    const int64_t rows = (matrix.rows - 2) / 4 * 4, columns = (matrix.columns - 2) / 4 * 4;
    if (!rows || !columns || !SHUFFLES_BYTES) return false;
    for (int64_t r = 0; r < rows; r += 4)
        for (int64_t c = 0; c < columns; c += 4)
            transpose_triples_tile(matrix.from + c * matrix.from_pitch + r * 3, matrix.from_pitch,
                                   matrix.to + r * matrix.to_pitch + c * 3, matrix.to_pitch);
    transpose_singly(&(MatrixMove){rows, matrix.columns - columns, 3,
                                   matrix.from + columns * matrix.from_pitch, matrix.from_pitch,
                                   matrix.to + columns * 3, matrix.to_pitch});
    transpose_singly(&(MatrixMove){matrix.rows - rows, matrix.columns, 3, matrix.from + rows * 3,
                                   matrix.from_pitch, matrix.to + rows * matrix.to_pitch, matrix.to_pitch});
    return true;
}

static void transpose(const MatrixMove *matrix) {
    const bool done = matrix->size == 1   ? transpose_vectors(*matrix, TYPE_U8)
                      : matrix->size == 2 ? transpose_vectors(*matrix, TYPE_I16)
                      : matrix->size == 3 ? transpose_triples(*matrix)
                      : matrix->size == 4 ? transpose_vectors(*matrix, TYPE_F32)
                                          : transpose_vectors(*matrix, TYPE_I64);
    if (!done) transpose_singly(matrix);
}

// Narrow elements are exchanged within words, and then the words are.
#define DEFINE_REVERSE(name, Whole)                                                                          \
    INLINE Whole name(Whole words, int size) {                                                               \
        typedef uint16_t Halves __attribute__((vector_size(sizeof(Whole))));                                 \
        enum { COUNT = sizeof(Whole) / 4 };                                                                  \
        Whole reversed = {0};                                                                                \
        if (size == 1) words = (Whole)((Halves)words << 8 | (Halves)words >> 8);                             \
        if (size <= 2) words = words << 16 | words >> 16;                                                    \
        UNROLL for (int i = 0; i < COUNT; i++) reversed[i] = words[COUNT - 1 - i];                           \
        return reversed;                                                                                     \
    }
DEFINE_REVERSE(reverse_hand, Words)
DEFINE_REVERSE(reverse_vector, VecBits)

// `piece` is the size of a hand or of a vector.
INLINE void reverse_piece(char *to, const char *from, int size, int piece) {
    if (piece == sizeof(Vec)) {
        vec_store_i32((int32_t *)to,
                      (VecInt)reverse_vector((VecBits)vec_load_i32((const int32_t *)from), size));
        return;
    }
    Words words;
    memcpy(&words, from, HAND);
    words = reverse_hand(words, size);
    memcpy(to, &words, HAND);
}

INLINE void reverse_rows(MatrixMove matrix, int size, int piece) {
    const int64_t last = matrix.columns * size - piece;
    for (int64_t row = 0; row < matrix.rows;
         row++, matrix.from += matrix.from_pitch, matrix.to += matrix.to_pitch) {
        const char *end = matrix.from + size - piece;
#pragma GCC unroll 2
        for (int64_t at = 0; at < last; at += piece) reverse_piece(matrix.to + at, end - at, size, piece);
        reverse_piece(matrix.to + last, end - last, size, piece);
    }
}

static void reverse(const MatrixMove *matrix) {
    if (matrix->columns * matrix->size < (int)sizeof(Vec))
        reverse_rows(*matrix, matrix->size, HAND);
    else if (matrix->size == 4)
        reverse_rows(*matrix, 4, sizeof(Vec));
    else if (matrix->size == 2)
        reverse_rows(*matrix, 2, sizeof(Vec));
    else
        reverse_rows(*matrix, 1, sizeof(Vec));
}

void PER_ISA(add_transpose)(Kernels *kernels) {
    kernels->elements.transpose = transpose;
    kernels->elements.reverse = reverse;
}
