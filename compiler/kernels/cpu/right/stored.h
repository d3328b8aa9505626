// A constant right operand is stored in panels, each of them row-major with its own width, and
// with four rows of bytes or two of bfloat16 in a word. All levels read the same panels.

INLINE const void *stored_chunk(PARAMETERS, index batch, index column, index first, index width) {
    u64 before = (batch * round_up(COLUMNS, LEAST_PANEL) + column) * STORED_STEPS;
    u64 within = (u64)first / PACKED_STEPS * PACKED_STEPS * width;
    return (const char *)RIGHT + (before + within) * STORED_BITS / 8;
}
