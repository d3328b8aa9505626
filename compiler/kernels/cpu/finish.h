// Runs the epilogue on adjacent sums of one row.

#if STORES_CODES && defined(__AVX512F__)
// Instructions that convert and narrow do the rounding and the saturating of a code, four vectors
// at a time. Compilers do not find them.

#define INSTRUCTION(name, x, y) __asm__(name " %2, %1, %0" : "=v"(x) : "v"(x), "v"(y))

// A word for each code that is added. Among words alone, a compiler keeps to whole vectors.
INLINE void widen_residual(PARAMETERS, index row, index column, const index count, word *to) {
#if HAS_RESIDUAL
    UNROLLED for (index at = 0; at < count; at += LANES) {
        const u8 *from = residual_at(ARGUMENTS, row, column + at);
        typedef u8 bytes __attribute__((vector_size(LANES)));
        bytes some;
        if (count - at < LANES) MASKED_LOAD(some, from, count - at);
        store(to + at, load_bytes(count - at < LANES ? (u8 *)&some : from, RESIDUAL_IS_SIGNED));
    }
#endif
}

INLINE void find_unrounded(PARAMETERS, index row, index column, const index count,
                           const word *restrict sums, word *restrict floats) {
    word residuals[4 * LANES] = {0};
    widen_residual(ARGUMENTS, row, column, count, residuals);
    INDEPENDENT for (index at = 0; at < count; at++)
        floats[at] = bits_of_f32(
            unrounded_code(ARGUMENTS, row, column + at, (const i32 *)sums + at, residuals[at]));
}

// NaN becomes the lowest integer, as all that is too small does.
INLINE vector round_lanes(const word *floats, const index count) {
    vector lanes = load(floats), rounded = broadcast(bits_of_f32(65536.0f));
    // A load that is wider than the store before it would wait for the cache.
    if (count == LANES / 2)
        __asm__("vbroadcasti64x4 %1, %0" : "=v"(lanes) : "m"(*(const word(*)[LANES / 2])floats));
    INSTRUCTION("vminps", rounded, lanes);
    __asm__("vcvtps2dq %0, %0" : "+v"(rounded));
    return rounded;
}

INLINE void finish_some(PARAMETERS, index row, index column, const index count,
                        const word *restrict sums) {
    const index whole = count / LANES * LANES;
    word floats[4 * LANES], rest[LANES] = {0};
    find_unrounded(ARGUMENTS, row, column, whole, sums, floats);
    find_unrounded(ARGUMENTS, row, column + whole, count - whole, sums + whole, rest);
    const vector zero = broadcast((u16)(int)code_zero(ARGUMENTS, row) * 0x10001u);
    vector words[4] = {zero, zero, zero, zero}, halves[2] = {zero, zero};
    UNROLLED for (index at = 0; at < count; at += LANES)
        words[at / LANES] = round_lanes(at < whole ? floats + at : rest, count - at);
    UNROLLED for (int half = 0; 2 * half * LANES < count; half++) {
        halves[half] = words[2 * half];
        INSTRUCTION("vpackssdw", halves[half], words[2 * half + 1]);
        if (HAS_CODE_ZERO) INSTRUCTION("vpaddsw", halves[half], zero);
    }
    if (CODES_ARE_SIGNED) INSTRUCTION("vpacksswb", halves[0], halves[1]);
    else INSTRUCTION("vpackuswb", halves[0], halves[1]);
    // Packing works within quarters of a vector.
    vector codes = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    INSTRUCTION("vpermd", codes, halves[0]);
    u8 *to = codes_at(ARGUMENTS, row, column);
    if (count == 4 * LANES) return store((word *)to, codes);
    __asm__("vmovdqu8 %1, %0%{%2%}" : "+m"(*(u8(*)[64])to) : "v"(codes), "Yk"((1ULL << count) - 1));
}

INLINE void finish_columns(PARAMETERS, index row, index column, const index count,
                           word *restrict sums) {
    const index rest = count % (4 * LANES), whole = count - rest;
    ROLLED for (index at = 0; at < whole; at += 4 * LANES)
        finish_some(ARGUMENTS, row, column + at, 4 * LANES, sums + at);
    if (rest > 0) finish_some(ARGUMENTS, row, column + whole, rest, sums + whole);
}
#else
INLINE void finish_columns(PARAMETERS, index row, index column, const index count,
                           word *restrict sums) {
    INDEPENDENT for (index at = 0; at < count; at++)
        epilogue(ARGUMENTS, row, column + at, (const void *)(sums + at));
}
#endif
