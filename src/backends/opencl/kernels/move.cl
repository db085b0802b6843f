// Strided copies, padding and the parts of a concatenation. A work-item moves one element of a box, or four.

// Each axis of the box, innermost first. Positions outside [before, before + size) are padding.
#define EXTENT s0
#define BEFORE s1
#define SIZE s2
#define STRIDE s3

// From an index that ignores the gaps between rows.
#define PLACE(index, columns, pitch) (pitch == columns ? index : index / columns * pitch + index % columns)

kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    const int index = ITEM_X * (FOURS ? 4 : 1);
    int rest = index, from = origin;
    bool inside = true;
    for (int a = 0; a < rank; a++) {
        const int4 axis = dims[a];
        int position = rest % axis.EXTENT - axis.BEFORE;
        rest /= axis.EXTENT;
        if (mirrors && position < 0) position = skip - 1 - position;
        if (mirrors && position >= axis.SIZE) position = 2 * axis.SIZE - 1 - skip - position;
        inside = inside && position >= 0 && position < axis.SIZE;
        from += position * axis.STRIDE;
    }
    const int to = index / length * width + column + index % length;
#if FOURS
    y4(PLACE(to, y_columns, y_pitch), inside ? x4(PLACE(from, x_columns, x_pitch), 4) : to_four(filler1(0)),
       4);
#else
    y1(PLACE(to, y_columns, y_pitch), inside ? x1(PLACE(from, x_columns, x_pitch)) : filler1(0));
#endif
}
