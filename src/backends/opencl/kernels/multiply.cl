// Products of two stacks of matrices, in any layout. A work-item computes four rows of four columns.

kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    const int tiles = (rows + 3) / 4, batch = ITEM_Y / tiles, first_row = ITEM_Y % tiles * 4, c = 4 * ITEM_X;
    const int4 lanes = (int4)(0, 1, 2, 3);
    const int4 i = locate(a_batches, batch) + min(first_row + lanes, (int4)(rows - 1)) * a_row;
    const int4 j = locate(b_batches, batch) + min(c + lanes, (int4)(columns - 1)) * b_column;

    Sum sums[4] = {(Sum)(0), (Sum)(0), (Sum)(0), (Sum)(0)};
    for (int k = 0; k < depth; k++) {
        const int4 from_a = i + k * a_column, from_b = j + k * b_row;
        const Sum left = (Sum)(a1(from_a.x), a1(from_a.y), a1(from_a.z), a1(from_a.w)) - a_zero;
        const Sum right = (Sum)(b1(from_b.x), b1(from_b.y), b1(from_b.z), b1(from_b.w)) - b_zero;
        sums[0] = multiply_add(left.xxxx, right, sums[0]);
        sums[1] = multiply_add(left.yyyy, right, sums[1]);
        sums[2] = multiply_add(left.zzzz, right, sums[2]);
        sums[3] = multiply_add(left.wwww, right, sums[3]);
    }
    const int start = locate(y_batches, batch) + c;
#pragma unroll
    for (int r = 0; r < 4; r++)
        if (first_row + r < rows)
            FINISH_AT(start + (first_row + r) * y_row, convert_float4(sums[r]) * multiplier, 0, c,
                      columns - c)
}
