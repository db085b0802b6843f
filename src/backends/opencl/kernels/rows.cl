// Functions of a whole row: softmax and the normalisations. A team shares each row.

#define EACH_COLUMN for (int c = MEMBER; c < columns; c += TEAM)
#define X ((float)x1(start + c))

// Correctly rounded, which OpenCL's division is not. The lowest bit of the quotient marks a remainder.
static float exact_reciprocal(float x) {
    const uint bits = as_uint(x);
    const ulong one = 1UL << 62, significand = (bits & 0x7fffff) | 0x800000;
    return ldexp(convert_float_rte(one / significand | (one % significand != 0)), 88 - (int)(bits >> 23));
}

kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    local float shared[LARGEST_GROUP];
    const int row = ITEM_Y, start = row * x_pitch;
#if NORMALISE
    float mean = 0, squares = 0;
    if (centres) EACH_COLUMN mean += X;
    SHARE(mean, shared, ADD)
    mean /= columns;
    EACH_COLUMN squares += (X - mean) * (X - mean);
    SHARE(squares, shared, ADD)
    const float size = is_l2 ? fmax(sqrt(squares), alpha) : sqrt(squares / columns + alpha);
#define RESULT(v) ((v - mean) / size * GAIN + SHIFT)
#else
    const float direction = alpha < 0 ? -1 : 1;
    float peak = -INFINITY;
    EACH_COLUMN peak = LARGER(peak, direction * X);
    SHARE(peak, shared, LARGER)
    peak *= direction;
#if INTEGERS
    local long shared_sums[LARGEST_GROUP];
    long sum = 0;
    EACH_COLUMN sum += (long)powers[(int)(peak - X)];
    SHARE(sum, shared_sums, ADD)
    const float multiplier = exact_reciprocal(convert_float_rte(sum) * out_scale);
#define RESULT(v) (look_up(powers, peak - v) * multiplier)
#else
    float sum = 0;
    EACH_COLUMN sum += exp((X - peak) * alpha);
    SHARE(sum, shared, ADD)
#define RESULT(v) (logarithm ? v - peak - log(sum) : exp((v - peak) * alpha) / sum)
#endif
#endif
    if (IS_SPARE) return;
    for (int c = 4 * MEMBER; c < columns; c += 4 * TEAM) {
        const int n = columns - c;
        const float4 values = convert_float4(x4(start + c, n));
        FINISH(RESULT(values), row, c, n)
    }
}
