// Convolutions of every kind, and fully connected layers. A work-item keeps PIXELS x QUADS sums of four
// channels in registers. The weights are [tap][input channel][quad][4], so neighbours read adjacent memory.
//
// A transpose convolution is one ordinary convolution for each phase of its stride: the outputs of a phase
// are `spread` apart, and so are the taps that reach them. Otherwise the spread is 1.

#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < count; index++)

// A half has 11 bits, so `recent` sums only a few products before it is added to a float.
#if HALVES
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half4 Factor;
#define to_factor convert_half4
#define MOST_RECENT 32
#define SETTLE(products)                                                                                     \
    if ((recent_count += products) >= MOST_RECENT) {                                                         \
        EACH (p, PIXELS)                                                                                     \
            EACH (q, QUADS) sums[p][q] += convert_float4(recent[p][q]), recent[p][q] = (Factor)(0);          \
        recent_count = 0;                                                                                    \
    }
#else
typedef Sum Factor;
#define to_factor to_sum
#define recent sums
#define SETTLE(products)
#endif

#define INPUT(p, c, n) (inside[p] ? to_factor(to_sum(x4(at[p] + c, n)) - x_zero) : (Factor)(0))

typedef struct {
    int phase, first_tap, origin; // the first tap of output i of the phase reads input i * stride + origin
} Phase;

static Phase phase_of(int phase, int spread, int pad) {
    const int first_tap = ((phase + pad) % spread + spread) % spread;
    return (Phase){phase, first_tap, TRANSPOSED ? (phase + pad - first_tap) / spread : -pad};
}

kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    const int blocks = (group_quads + QUADS - 1) / QUADS, group = ITEM_X / blocks;
    const int first_quad = ITEM_X % blocks * QUADS;
    const int phase = TRANSPOSED ? ITEM_Y / tiles : 0, first_pixel = (ITEM_Y - phase * tiles) * PIXELS;
    const Phase down = phase_of(phase / spread_x, spread_y, pad_y);
    const Phase across = phase_of(phase % spread_x, spread_x, pad_x);

    int quad_of[QUADS], image[PIXELS], ys[PIXELS], xs[PIXELS];
    Sum sums[PIXELS][QUADS];
#if HALVES
    Factor recent[PIXELS][QUADS];
    int recent_count = 0;
#endif
    EACH (q, QUADS) quad_of[q] = group * group_quads + min(first_quad + q, group_quads - 1);
    EACH (p, PIXELS) {
        const int pixel = min(first_pixel + p, pixels - 1);
        xs[p] = pixel % phase_width;
        ys[p] = pixel / phase_width % phase_height;
        image[p] = pixel / phase_width / phase_height;
        EACH (q, QUADS) sums[p][q] = (Sum)(0), recent[p][q] = (Factor)(0);
    }

    for (int j = 0, tap_y = down.first_tap; tap_y < size_y; j++, tap_y += spread_y)
        for (int i = 0, tap_x = across.first_tap; tap_x < size_x; i++, tap_x += spread_x) {
            const int tap = tap_y * size_x + tap_x;
            int at[PIXELS];
            bool inside[PIXELS];
            EACH (p, PIXELS) {
                const uint y = ys[p] * stride_y + down.origin + j * dilation_y;
                const uint x = xs[p] * stride_x + across.origin + i * dilation_x;
                inside[p] = POINTWISE || (y < height && x < width);
                at[p] = ((image[p] * height + y) * width + x) * x_pitch + group * depth;
            }
#if DEPTHWISE
            const Factor w = to_factor(w4(tap * quads + quad_of[0]));
            const int c = 4 * quad_of[0];
            EACH (p, PIXELS) recent[p][0] = multiply_add(INPUT(p, c, group_outputs - c), w, recent[p][0]);
            SETTLE(1)
#else
            for (int k = 4 * MEMBER; k < depth; k += 4 * TEAM) {
                Factor w[4][QUADS];
                EACH (lane, 4)
                    EACH (q, QUADS)
                        w[lane][q] = to_factor(w4((tap * padded_depth + k + lane) * quads + quad_of[q]));
                EACH (p, PIXELS) {
                    const Factor v = INPUT(p, k, depth - k);
                    EACH (q, QUADS) {
                        recent[p][q] = multiply_add(v.xxxx, w[0][q], recent[p][q]);
                        recent[p][q] = multiply_add(v.yyyy, w[1][q], recent[p][q]);
                        recent[p][q] = multiply_add(v.zzzz, w[2][q], recent[p][q]);
                        recent[p][q] = multiply_add(v.wwww, w[3][q], recent[p][q]);
                    }
                }
                SETTLE(4)
            }
#endif
        }
    SETTLE(MOST_RECENT)

#if TEAMS
    local Sum shared[LARGEST_GROUP];
    EACH (p, PIXELS) SHARE(sums[p][0], shared, ADD)
    if (IS_SPARE || MEMBER) return;
#endif
    EACH (p, PIXELS) {
        const int y = ys[p] * spread_y + down.phase, x = xs[p] * spread_x + across.phase;
        if (first_pixel + p >= pixels || (TRANSPOSED && (y >= out_height || x >= out_width))) continue;
        const int row = TRANSPOSED ? (image[p] * out_height + y) * out_width + x : first_pixel + p;
        EACH (q, QUADS) {
            const int before = 4 * (first_quad + q), n = group_outputs - before;
            if (n <= 0) continue;
            float4 result = convert_float4(sums[p][q] + biases[quad_of[q]]);
#if INTEGERS
            result *= multipliers[quad_of[q]];
#endif
            FINISH(result, row, group * group_outputs + before, n)
        }
    }
}
