// Resizing. The host works out the taps: first and second position, then the bits of the second's weight.

#define PIXEL(y, x) convert_float4(x4(((image * height + (y)) * width + (x)) * x_pitch + c, n))

static float4 blend(float4 first, float4 second, int weight) {
    return first + (second - first) * as_float(weight);
}

kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    const int row = ITEM_Y, c = 4 * ITEM_X, n = columns - c, image = row / out_width / out_height;
    const int3 down = vload3(row / out_width % out_height, taps_y), across = vload3(row % out_width, taps_x);
    float4 result = PIXEL(down.x, across.x);
    if (bilinear)
        result = blend(blend(result, PIXEL(down.x, across.y), across.z),
                       blend(PIXEL(down.y, across.x), PIXEL(down.y, across.y), across.z), down.z);
#if INTEGERS
    result = rint(result) - out_zero;
#endif
    FINISH(result, row, c, n)
}
