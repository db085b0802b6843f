// Group normalisation, in three launches. A group has too many values for one team, so each image is cut into
// slices of pixels, whose statistics are then combined. Squares are of distances from a mean, never of the
// values themselves, whose difference from the squared mean would cancel.

#if MEASURE
// The mean of four channels in one slice, and their squared distances from it, by Welford's method.
kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    const int c = 4 * ITEM_X, n = channels - c, image = ITEM_Y / slices,
              first = ITEM_Y % slices * slice_pixels;
    float4 mean = 0, squares = 0;
    for (int i = 0; i < min(slice_pixels, pixels - first); i++) {
        const float4 value = x4((image * pixels + first + i) * x_pitch + c, n), distance = value - mean;
        mean += distance * (1.0f / (i + 1));
        squares += distance * (value - mean);
    }
    put_part_float(slice_means + ITEM_Y * channels + c, mean, n);
    put_part_float(slice_squares + ITEM_Y * channels + c, squares, n);
}

#elif COMBINE
// A team combines the parts of one group: each of its channels in each slice. Every channel gets the result.
#define EACH_PART for (int part = MEMBER; part < slices * width; part += TEAM)
#define PART(table) table[(image * slices + part / width) * channels + first + part % width]
#define PART_PIXELS (float)min(slice_pixels, pixels - part / width * slice_pixels)

kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    local float shared[LARGEST_GROUP];
    const int image = ITEM_Y, first = ITEM_X * width;
    const float count = (float)pixels * width;
    float mean = 0, squares = 0;
    EACH_PART mean += PART(slice_means) * PART_PIXELS;
    SHARE(mean, shared, ADD)
    mean /= count;
    EACH_PART {
        const float distance = PART(slice_means) - mean;
        squares += PART(slice_squares) + distance * distance * PART_PIXELS;
    }
    SHARE(squares, shared, ADD)
    if (IS_SPARE) return;
    for (int c = first + MEMBER; c < first + width; c += TEAM) {
        means[image * channels + c] = mean;
        factors[image * channels + c] = rsqrt(squares / count + epsilon);
    }
}

#else
kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    const int row = ITEM_Y, c = 4 * ITEM_X, n = channels - c, at = row / pixels * channels + c;
    const float4 distance = x4(row * x_pitch + c, n) - get_part_float(means + at, n);
    FINISH(distance * get_part_float(factors + at, n) * GAIN + SHIFT, row, c, n)
}
#endif
