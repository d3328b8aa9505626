// Runs the epilogue on adjacent sums of one row.

#if STORES_CODES && defined(__AVX512F__)
// In a loop that stores bytes, compilers take 64 elements at a time or else narrower vectors. So the
// codes are computed as words, and narrowed afterwards.
INLINE void finish_columns(PARAMETERS, index row, index column, const index count,
                           word *restrict sums) {
    INDEPENDENT for (index at = 0; at < count; at++)
        sums[at] = wide_code(ARGUMENTS, row, column + at, (const void *)(sums + at));
    typedef u8 bytes __attribute__((vector_size(LANES), aligned(1)));
    u8 *codes = codes_at(ARGUMENTS, row, column);
    index at = 0;
    for (; at + LANES <= count; at += LANES)
        __asm__("vpmovdb %1, %0" : "=m"(*(bytes *)(codes + at)) : "v"(load(sums + at)));
    for (; at < count; at++) codes[at] = sums[at];
}
#else
INLINE void finish_columns(PARAMETERS, index row, index column, const index count,
                           word *restrict sums) {
    INDEPENDENT for (index at = 0; at < count; at++)
        epilogue(ARGUMENTS, row, column + at, (const void *)(sums + at));
}
#endif
