// The inner loop of a level that has instructions for whole matrices, or for pairs of bfloat16:
// up to TILE_ROWS packed rows times a panel. No choice of tiles or chunks changes a result.
//
// A file beside this one gives `multiply_block`, `arrange_left`, which follows the packing of rows,
// and `begin_blocks` and `end_blocks`, which a task calls first and last.

typedef struct {
    // TILE_ROWS rows, all of which may be read, and of which the first `height` count.
    word *left;
    index left_stride, height;
    // A row of `width` words for each step. The steps are a multiple of BLOCK_STEPS.
    const word *right;
    index width, steps;
    // TILE_ROWS rows, all of which may be written. They start from zero unless `resumes`.
    word *sums;
    index sums_stride;
    int resumes;
    // What will be needed next, and the cache lines of it that go with BLOCK_STEPS of 32 columns.
    const char *ahead;
    index ahead_lines;
} Block;

INLINE const char *fetch_lines(const char *ahead, index count) {
    ROLLED for (; count > 0; count--, ahead += 64) __builtin_prefetch(ahead, 0, 2);
    return ahead;
}

// For a loop that has no better moment to spread them over.
INLINE void fetch_share(Block *block, index shares) {
    const index lines = block->ahead_lines * (block->steps / BLOCK_STEPS) * (PANEL / 32);
    block->ahead = fetch_lines(block->ahead, (lines + shares - 1) / shares);
}

typedef u32 bits __attribute__((vector_size(4 * LANES)));
#ifdef __aarch64__
#define VECTOR_OPERAND "+w"
#else
#define VECTOR_OPERAND "+v"
#endif

INLINE vector load_first_bytes(const void *from, index count);

// Zeros follow the copy, up to the end of a vector.
INLINE void copy_run(void *to, const void *from, index bytes) {
    const index size = sizeof(vector);
    index at = 0;
    _Pragma("GCC unroll 4") for (; at + size <= bytes; at += size) {
        vector part = load((const word *)((const char *)from + at));
        // Else the compiler calls memmove.
        __asm__("" : VECTOR_OPERAND(part));
        store((word *)((char *)to + at), part);
    }
    if (at < bytes)
        store((word *)((char *)to + at), load_first_bytes((const char *)from + at, bytes - at));
}

// Fills a packed row up to a whole number of BLOCK_STEPS, and may write as far again.
INLINE void pad_row(word *row, index bytes) {
    if (bytes % (BLOCK_STEPS * sizeof(word)) == 0) return;
    UNROLLED for (int at = 0; at < BLOCK_STEPS; at += LANES)
        store((word *)((char *)row + bytes) + at, (vector){0});
}
