// Gathers. x is [batches, slabs, blocks, length], and the output [batches, slabs, picks, length]. Each batch
// has `picks` rows of `depth` indices, and a row picks a block. A work-item moves four elements.

kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    const int row = ITEM_Y, c = 4 * ITEM_X, n = length - c, slab = row / picks;
    const int first_index = (slab / slabs * picks + row % picks) * depth;
    int block = slab;
    for (int d = 0; d < depth; d++) {
        const Index index = indices1(first_index + d);
        if (index < 0 || index >= sizes[d]) {
            REPORT_FAULT;
            return;
        }
        block = block * sizes[d] + (int)index;
    }
    const int start = block * length;
#if DEQUANTISES
    const float2 grid = grids[start / channel_stride % channels]; // the scale and the zero point
    y4(row * length + c, (convert_float4(x4(start + c, n)) - grid.y) * grid.x, n);
#else
    y4(row * length + c, x4(start + c, n), n);
#endif
}
