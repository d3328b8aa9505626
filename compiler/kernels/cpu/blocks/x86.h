// The instructions of AVX512-BF16 and AMX, one to a function. Tests replace this file with an
// emulation, so nothing here may know about products.
#ifndef MIGX_X86
#define MIGX_X86

// Reads only the first `count` bytes, at least one, and gives zeros for the rest.
INLINE vector load_first_bytes(const void *from, index count) {
    vector loaded;
    __asm__("vmovdqu8 %1, %0%{%2%}%{z%}"
            : "=v"(loaded)
            : "m"(*(const char(*)[64])from), "Yk"(~0ULL >> (64 - count)));
    return loaded;
}

// The first LANES halves of a vector, each in the low bits of a word.
INLINE vector widen_halves(vector halves) {
    __asm__("vpmovzxwd %t1, %0" : "=v"(halves) : "v"(halves));
    return halves;
}

INLINE vector floats_to_bfloats(vector first, vector second) {
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(first) : "v"(first), "v"(second));
    return first;
}

INLINE vector dot_bfloats(vector left, vector right, vector sum) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
    return sum;
}

INLINE void configure_tiles(const void *layout) {
    __asm__ volatile("ldtilecfg %0" ::"m"(*(const char(*)[64])layout));
}

INLINE void release_tiles(void) { __asm__ volatile("tilerelease"); }

// Tiles are named by number, within a function that starts with USE_TILES.
#define USE_TILES
#define ZERO_TILE(tile) __asm__ volatile("tilezero %%tmm" #tile ::)
#define LOAD_TILE(instruction, tile, from, pitch)                                            \
    __asm__ volatile(#instruction " (%0,%1,1), %%tmm" #tile ::"r"(from), "r"((i64)(pitch)) \
                     : "memory")
#define STORE_TILE(tile, to, pitch) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(to), "r"((i64)(pitch)) : "memory")
#define MULTIPLY_TILES(instruction, sums, left, right) \
    __asm__ volatile(#instruction " %%tmm" #right ", %%tmm" #left ", %%tmm" #sums ::)

#endif
