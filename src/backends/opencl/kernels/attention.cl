// softmax(alpha * q k + bias + mask) v, without storing the scores. A team takes four queries, which are the
// lanes of its vectors, through the keys block by block. In each block a member first scores four keys. Then
// it weighs four columns of v by all the block's scores, which the team has shared in local memory.
//
// The softmax is online: weights are relative to the largest score so far, and the sums shrink when that
// grows.

#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < count; index++)

// The `n` elements, at most four, that lie `step` apart from `i` on.
#define STRIDED(get, i, step, n)                                                                             \
    (float4)(get(i), n > 1 ? get(i + step) : 0, n > 2 ? get(i + 2 * step) : 0, n > 3 ? get(i + 3 * step) : 0)
#define KEY(i, n) (STRIDED_KEYS ? STRIDED(k1, i, k_row, n) : k4(i, n))
#define VALUE(i, n) (STRIDED_VALUES ? STRIDED(v1, i, v_column, n) : v4(i, n))
#define FOR_QUERIES(get, at) (float4)(get((at).x), get((at).y), get((at).z), get((at).w))

kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    // A team's part of local memory. Without teams, a work-item needs no more than registers.
#if TEAMS
    local float4 all_peaks[LARGEST_GROUP], all_weights[4 * LARGEST_GROUP];
    const int team_start = (get_local_id(1) * get_local_size(0) + get_local_id(0)) * TEAM;
    local float4 *peaks = all_peaks + team_start, *shares = all_weights + 4 * team_start;
#define WAIT_FOR_TEAM barrier(CLK_LOCAL_MEM_FENCE)
#else
    float4 peaks[1], shares[4];
#define WAIT_FOR_TEAM
#endif
    const int batch = ITEM_Y, first_query = 4 * ITEM_X;
    const int4 query = min(first_query + (int4)(0, 1, 2, 3), (int4)(queries - 1));
    const int4 q_at = q_starts[batch] + query * q_row;
    const int k_at = k_starts[batch], v_at = v_starts[batch];
#if MASKED
    const int4 mask_at = mask_starts[batch] + query * mask_row;
#endif
#if BIASED
    const int4 bias_at = bias_starts[batch] + query * bias_row;
#endif

    // This goes round more than once only if the team is too small for the width.
    for (int first_column = 0; first_column < width; first_column += 4 * TEAM) {
        const int c = first_column + 4 * MEMBER, n = width - c;
        float4 peak = -FLT_MAX, total = 0, sums[4]; // of each column
        EACH (i, 4) sums[i] = 0;

        for (int first_key = 0; first_key < keys; first_key += 4 * TEAM) {
            int key[4];
            float4 scores[4];
            EACH (j, 4) key[j] = min(first_key + j * TEAM + MEMBER, keys - 1), scores[j] = 0;
            for (int d = 0; d < depth; d += 4) {
                const int left = depth - d;
                const float4 q[4] = {q4(q_at.x + d, left), q4(q_at.y + d, left), q4(q_at.z + d, left),
                                     q4(q_at.w + d, left)};
                EACH (j, 4) {
                    const float4 k = KEY(k_at + key[j] * k_column + d * k_row, left);
                    scores[j] += (float4)(dot(q[0], k), dot(q[1], k), dot(q[2], k), dot(q[3], k));
                }
            }
            float4 highest = peak;
            EACH (j, 4) {
                scores[j] *= alpha;
                if (CAPPED) scores[j] = cap * tanh(scores[j]);
#if BIASED
                scores[j] += FOR_QUERIES(bias1, bias_at + key[j] * bias_column);
#endif
#if MASKED
                const float4 mask = FOR_QUERIES(mask1, mask_at + key[j] * mask_column);
                scores[j] = SELECTS ? (mask < 0 ? mask : scores[j]) : scores[j] + mask;
#endif
                highest = fmax(highest, scores[j]);
            }
            peaks[MEMBER] = highest;
            WAIT_FOR_TEAM;
            for (int member = 0; member < TEAM; member++) highest = fmax(highest, peaks[member]);
            EACH (j, 4) shares[j * TEAM + MEMBER] = exp(scores[j] - highest);
            WAIT_FOR_TEAM;

            const float4 shrink = exp(peak - highest);
            peak = highest;
            total *= shrink;
            EACH (i, 4) sums[i] *= shrink;
            const int count = n > 0 ? min(keys - first_key, 4 * TEAM) : 0;
            for (int j = 0; j < count; j++) {
                const float4 share = shares[j], row = VALUE(v_at + (first_key + j) * v_row + c * v_column, n);
                total += share;
                sums[0] += share * row.x;
                sums[1] += share * row.y;
                sums[2] += share * row.z;
                sums[3] += share * row.w;
            }
        }

        EACH (i, 4) sums[i] /= total;
        const float4 results[4] = {(float4)(sums[0].x, sums[1].x, sums[2].x, sums[3].x),
                                   (float4)(sums[0].y, sums[1].y, sums[2].y, sums[3].y),
                                   (float4)(sums[0].z, sums[1].z, sums[2].z, sums[3].z),
                                   (float4)(sums[0].w, sums[1].w, sums[2].w, sums[3].w)};
        const int start = y_starts[batch] + c;
        EACH (i, 4)
            if (!IS_SPARE && n > 0 && first_query + i < queries)
                FINISH_AT(start + (first_query + i) * y_row, results[i], 0, c, n)
    }
}
