// One elementwise function of integers, which the float registers of an epilogue would round.

kernel void run(PARAMETERS) {
    LEAVE_IF_SPARE;
    const int row = ITEM_Y, c = 4 * ITEM_X, n = columns - c;
    const Four a = A(row, c, n), b = B(row, c, n);
    y4(row * y_pitch + c, to_stored(RESULT), n);
}
