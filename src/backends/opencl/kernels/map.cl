// Chains of elementwise functions. All the work is in the epilogue.

kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    const int row = ITEM_Y, c = 4 * ITEM_X, n = columns - c;
    FINISH(FIRST_OPERAND(row, c, n), row, c, n)
}
