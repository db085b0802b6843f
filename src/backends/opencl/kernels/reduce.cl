// Pools and reductions. The host defines START, TERM and COMBINE for the kind of reduction.

#define TAKE(place, n)                                                                                       \
    {                                                                                                        \
        const Sum value = to_sum(x4(place, n)) - x_zero, term = TERM(value);                                 \
        total = COMBINE(total, term);                                                                        \
    }

#if POOL
// The first and the end of the positions that a window covers inside the input.
static int2 covered(int position, int size, int stride, int pad, int limit) {
    const int start = position * stride - pad;
    return (int2)(max(start, 0), min(start + size, limit));
}
#endif

kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    const int row = ITEM_Y, c = lanes * ITEM_X, n = min(lanes, columns - c);
    Sum total = (Sum)(START);
#if POOL
    const int line = row / out_width, slice = line / out_height, image = slice / out_depth;
    const int2 xs = covered(row % out_width, size_x, stride_x, pad_x, width);
    const int2 ys = covered(line % out_height, size_y, stride_y, pad_y, height);
    const int2 zs = covered(slice % out_depth, size_z, stride_z, pad_z, depth);
    const int count = max(xs.y - xs.x, 0) * max(ys.y - ys.x, 0) * max(zs.y - zs.x, 0);
    for (int z = zs.x; z < zs.y; z++)
        for (int y = ys.x; y < ys.y; y++)
            for (int x = xs.x; x < xs.y; x++)
                TAKE((((image * depth + z) * height + y) * width + x) * x_pitch + c, n)
#else
    const int first = locate(kept, row * columns + c), count = runs * run_length;
    for (int r = 0; r < runs; r++) {
        const int start = first + locate(run_starts, r);
        for (int i = MEMBER; i < run_length; i += TEAM) TAKE(start + i * run_step, n)
    }
#endif
#if TEAMS
    local Sum shared[LARGEST_GROUP];
    SHARE(total, shared, COMBINE)
    if (IS_SPARE || MEMBER) return;
#endif

    float4 result = convert_float4(total);
#if INTEGERS
    result *= multipliers[POOL && averages ? count : 0];
#else
    if (averages) result /= (float)count;
    if (roots) result = sqrt(result);
#endif
    FINISH(result, row, c, n)
}
