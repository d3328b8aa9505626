// Runs the epilogue on adjacent sums of one row.

#if STORES_CODES && defined(__AVX512F__)
// Instructions that convert and narrow do the rounding and the saturating of a code, four vectors
// at a time. Compilers do not find them.

#define INSTRUCTION(name, x, y) __asm__(name " %2, %1, %0" : "=v"(x) : "v"(x), "v"(y))

// NaN becomes the lowest integer, as all that is too small does.
INLINE vector round_lanes(const word *floats) {
    vector rounded = broadcast(bits_of_f32(65536.0f));
    INSTRUCTION("vminps", rounded, load(floats));
    __asm__("vcvtps2dq %0, %0" : "+v"(rounded));
    return rounded;
}

INLINE void finish_some(PARAMETERS, index row, index column, const index count,
                        const word *restrict sums) {
    word floats[4 * LANES] = {0};
    INDEPENDENT for (index at = 0; at < count; at++)
        floats[at] = bits_of_f32(unrounded_code(ARGUMENTS, row, column + at, (const i32 *)sums + at));
    const vector zero = broadcast((u16)(int)code_zero(ARGUMENTS, row) * 0x10001u);
    vector halves[2] = {zero, zero};
    UNROLLED for (int half = 0; half < 2; half++) {
        const index first = 2 * half * LANES;
        if (first >= count) break;
        halves[half] = round_lanes(floats + first);
        INSTRUCTION("vpackssdw", halves[half],
                    first + LANES < count ? round_lanes(floats + first + LANES) : zero);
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
