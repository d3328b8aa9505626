// Takes the place of compiler/kernels/cpu/blocks/x86.h, in plain C for vectors of any length.
// It follows the pseudocode of Intel's manual, apart from subnormals.

INLINE vector load_first_bytes(const void *from, index count) {
    if (count < 1 || count > (index)sizeof(vector)) __builtin_trap();
    vector loaded = {0};
    for (index at = 0; at < count; at++) ((u8 *)&loaded)[at] = ((const volatile u8 *)from)[at];
    return loaded;
}

INLINE vector widen_halves(vector halves) {
    bits words;
    for (int at = 0; at < LANES; at++) words[at] = ((const u16 *)&halves)[at];
    return (vector)words;
}

INLINE vector floats_to_bfloats(vector first, vector second) {
    vector both;
    for (int at = 0; at < LANES; at++) {
        ((u16 *)&both)[at] = float_to_bfloat(first[at]);
        ((u16 *)&both)[LANES + at] = float_to_bfloat(second[at]);
    }
    return both;
}

INLINE u32 tdpbf16ps(u32 sum, u32 left, u32 right) {
    float total = f32_from_bits(sum) + bfloat_to_float(left >> 16) * bfloat_to_float(right >> 16);
    return bits_of_f32(total + bfloat_to_float(left) * bfloat_to_float(right));
}

#define DOT_OF_BYTES(name, Left, Right)                                    \
    INLINE u32 name(u32 sum, u32 left, u32 right) {                        \
        for (int shift = 0; shift < 32; shift += 8)                        \
            sum += (Left)(left >> shift) * (Right)(right >> shift);        \
        return sum;                                                        \
    }
DOT_OF_BYTES(tdpbssd, i8, i8)
DOT_OF_BYTES(tdpbsud, i8, u8)
DOT_OF_BYTES(tdpbusd, u8, i8)
DOT_OF_BYTES(tdpbuud, u8, u8)

static __attribute__((noinline, unused)) vector dot_bfloats(vector left, vector right, vector sum) {
    bits sums = (bits)sum;
    for (int at = 0; at < LANES; at++)
        sums[at] = tdpbf16ps(sums[at], ((bits)left)[at], ((bits)right)[at]);
    return (vector)sums;
}

// Only tiles of the full size are emulated.
INLINE void configure_tiles(const void *layout) {
    const u8 *bytes = layout;
    if (bytes[0] != 1) __builtin_trap();
    for (int tile = 0; tile < 8; tile++)
        if (bytes[16 + 2 * tile] != 64 || bytes[48 + tile] != 16) __builtin_trap();
}

INLINE void release_tiles(void) {}

#define USE_TILES u32 tmm[8][16][16]
#define EACH_WORD for (int y = 0; y < 16; y++) ROLLED for (int x = 0; x < 16; x++)
#define WORD_AT(start, pitch) ((u32 *)((char *)(start) + y * (pitch)))[x]
#define ZERO_TILE(tile) EACH_WORD tmm[tile][y][x] = 0
#define LOAD_TILE(instruction, tile, from, pitch) EACH_WORD tmm[tile][y][x] = WORD_AT(from, pitch)
#define STORE_TILE(tile, to, pitch) EACH_WORD WORD_AT(to, pitch) = tmm[tile][y][x]
#define MULTIPLY_TILES(instruction, sums, left, right) \
    EACH_WORD ROLLED for (int step = 0; step < 16; step++) \
        tmm[sums][y][x] = instruction(tmm[sums][y][x], tmm[left][y][step], tmm[right][step][x])
