// What every kernel starts with. In front of this the host puts the macros that kernel.h describes.
//
// All of a plan's tensors and tables lie in one buffer, which a kernel reads as `in` and writes as `out`.
// Most work-items compute four adjacent channels. `n` says how many of them exist, and may be more than 4.

#if QUANTISED
#pragma OPENCL FP_CONTRACT OFF
#endif

// Products and reductions of quantised values are exact.
#if INTEGERS
typedef int4 Sum;
#define to_sum convert_int4
#define multiply_add mad24
#else
typedef float4 Sum;
#define to_sum convert_float4
#define multiply_add(a, b, c) ((a) * (b) + (c))
#endif

// ---- Reading and writing elements. Halves are floats in registers. A `whole` four is aligned and complete.

#define PLAIN_ACCESS(T)                                                                                      \
    static T get_##T(global const T *p) {                                                                    \
        return *p;                                                                                           \
    }                                                                                                        \
    static void put_##T(global T *p, T v) {                                                                  \
        *p = v;                                                                                              \
    }                                                                                                        \
    static T##4 get_whole_##T(global const T *p, int n) {                                                    \
        return *(global const T##4 *)p;                                                                      \
    }                                                                                                        \
    static void put_whole_##T(global T *p, T##4 v, int n) {                                                  \
        *(global T##4 *)p = v;                                                                               \
    }                                                                                                        \
    PARTIAL_ACCESS(T, T##4)

#define PARTIAL_ACCESS(T, Four)                                                                              \
    static Four get_part_##T(global const T *p, int n) {                                                     \
        Four v = (Four)(0);                                                                                  \
        v.x = get_##T(p);                                                                                    \
        if (n > 1) v.y = get_##T(p + 1);                                                                     \
        if (n > 2) v.z = get_##T(p + 2);                                                                     \
        if (n > 3) v.w = get_##T(p + 3);                                                                     \
        return v;                                                                                            \
    }                                                                                                        \
    static void put_part_##T(global T *p, Four v, int n) {                                                   \
        put_##T(p, v.x);                                                                                     \
        if (n > 1) put_##T(p + 1, v.y);                                                                      \
        if (n > 2) put_##T(p + 2, v.z);                                                                      \
        if (n > 3) put_##T(p + 3, v.w);                                                                      \
    }

static float get_half(global const half *p) {
    return vload_half(0, p);
}

static void put_half(global half *p, float v) {
    vstore_half(v, 0, p);
}

static float4 get_whole_half(global const half *p, int n) {
    return vloada_half4(0, p);
}

static void put_whole_half(global half *p, float4 v, int n) {
    vstorea_half4(v, 0, p);
}

PARTIAL_ACCESS(half, float4)
PLAIN_ACCESS(float)
PLAIN_ACCESS(char)
PLAIN_ACCESS(uchar)
PLAIN_ACCESS(short)
PLAIN_ACCESS(int)
PLAIN_ACCESS(long)

// Where the index-th element of a box lies. `axes` is a count, then the extent and stride of each axis,
// innermost first.
static int locate(global const int *axes, int index) {
    int place = 0;
    for (int axis = 0; axis < axes[0]; axis++) {
        place += index % axes[1 + 2 * axis] * axes[2 + 2 * axis];
        index /= axes[1 + 2 * axis];
    }
    return place;
}

// ---- Results

// NaN stays NaN.
static float4 clamp_result(float4 v, float low, float high) {
    return v < low ? (float4)(low) : v > high ? (float4)(high) : v;
}

// The rule of graph/quantise.h. NaN gives the lowest value.
static float4 round_to(float4 v, float low, float high, float zero_point) {
    const float4 above = v > low ? v : (float4)(low);
    return rint(above < high ? above : (float4)(high)) + zero_point;
}

static float4 look_up(global const float *table, float4 v) {
    const int4 i = convert_int4(v) & 255;
    return (float4)(table[i.x], table[i.y], table[i.z], table[i.w]);
}

// Takes the first node's result, which is real or else scaled for rounding, through the rest of the step.
// The epilogue calls built-in functions, so no variable of a kernel may have the name of one.
#define FINISH_AT(place, result, row, c, n)                                                                  \
    {                                                                                                        \
        float4 v = result;                                                                                   \
        EPILOGUE(v, row, c, n);                                                                              \
        y4(place, to_stored(v), n);                                                                          \
    }
#define FINISH(result, row, c, n) FINISH_AT((row)*y_pitch + (c), result, row, c, n)

// ---- Teams. The work-items along dimension 2, a power of two, share one long loop.

#if TEAMS
#define MEMBER ((int)get_local_id(2))
#define TEAM ((int)get_local_size(2))

// Leaves every member with the `combine` of their values. Every work-item of the group must get here.
#define SHARE(value, shared, combine)                                                                        \
    {                                                                                                        \
        const int teams = get_local_size(0) * get_local_size(1);                                             \
        const int leader = get_local_id(1) * get_local_size(0) + get_local_id(0);                            \
        const int own = MEMBER * teams + leader;                                                             \
        shared[own] = value;                                                                                 \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                        \
        for (int gap = TEAM / 2; gap > 0; gap /= 2) {                                                        \
            if (MEMBER < gap) shared[own] = combine(shared[own], shared[own + gap * teams]);                 \
            barrier(CLK_LOCAL_MEM_FENCE);                                                                    \
        }                                                                                                    \
        value = shared[leader];                                                                              \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                        \
    }
#else
#define MEMBER 0
#define TEAM 1
#define SHARE(value, shared, combine)
#endif

#define ADD(a, b) ((a) + (b))
#define LARGER(a, b) ((a) < (b) ? (b) : (a))

// The range is rounded up to whole groups. A work-item beyond it leaves, unless its team needs it at the
// barriers: it then repeats the last item's work, and stores nothing.
#define ITEM_X min((int)get_global_id(0), items_x - 1)
#define ITEM_Y min((int)get_global_id(1), items_y - 1)
#define IS_SPARE (get_global_id(0) >= items_x || get_global_id(1) >= items_y)
#define LEAVE_IF_SPARE                                                                                       \
    if (!TEAMS && IS_SPARE) return
