// Runs the epilogue on adjacent sums of one row.

INLINE void finish_piece(PARAMETERS, index row, index column, index first, index count,
                         const word *restrict sums) {
    INDEPENDENT for (index at = first; at < first + count; at++)
        epilogue(ARGUMENTS, row, column + at, (const void *)(sums + at));
}

INLINE void finish_run(PARAMETERS, index row, index column, index count,
                       const word *restrict sums) {
#ifdef INTEGERS
    // A loop that stores codes takes a vector of bytes at a time. gcc follows it with one loop of
    // half that width, and does the rest one by one, so the last eight get a loop of their own.
    if (__builtin_constant_p(count) && count % (2 * LANES) >= 8) {
        const index whole = count / (2 * LANES) * (2 * LANES), most = count / 8 * 8;
        finish_piece(ARGUMENTS, row, column, 0, whole, sums);
        if (LANES > 8 && (count & 16)) finish_piece(ARGUMENTS, row, column, whole, 16, sums);
        if (count & 8) finish_piece(ARGUMENTS, row, column, most - 8, 8, sums);
        finish_piece(ARGUMENTS, row, column, most, count - most, sums);
        return;
    }
#endif
    finish_piece(ARGUMENTS, row, column, 0, count, sums);
}
