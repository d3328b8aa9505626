// Blocks on AMX. Tiles 0 to 3 hold 32 x 32 sums, 4 and 5 their rows, and 6 and 7 their columns.

_Static_assert(TILE_ROWS == 32 && BLOCK_STEPS == 16, "a tile is 16 rows of 16 words");

#if !INTEGERS
#define MULTIPLY(sums, left, right) MULTIPLY_TILES(tdpbf16ps, sums, left, right)
#elif LEFT_IS_SIGNED && COLUMNS_ARE_SIGNED
#define MULTIPLY(sums, left, right) MULTIPLY_TILES(tdpbssd, sums, left, right)
#elif LEFT_IS_SIGNED
#define MULTIPLY(sums, left, right) MULTIPLY_TILES(tdpbsud, sums, left, right)
#elif COLUMNS_ARE_SIGNED
#define MULTIPLY(sums, left, right) MULTIPLY_TILES(tdpbusd, sums, left, right)
#else
#define MULTIPLY(sums, left, right) MULTIPLY_TILES(tdpbuud, sums, left, right)
#endif

INLINE void begin_blocks(void) {
    static const struct {
        u8 palette, start_row, reserved[14];
        u16 row_bytes[16];
        u8 rows[16];
    } layout = {1, 0, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    configure_tiles(&layout);
}

// The system then has no tiles to save when it switches threads.
INLINE void end_blocks(void) { release_tiles(); }

INLINE void arrange_left(Block *block) {}

INLINE void multiply_corner(Block *block, index column, const int is_tall, const int is_wide) {
    USE_TILES;
    const index left_stride = block->left_stride, width = block->width, lines = block->ahead_lines;
    const index pitch = block->sums_stride * sizeof(word);
    word *upper = block->sums + column, *lower = upper + 16 * block->sums_stride;
    if (block->resumes) {
        LOAD_TILE(tileloadd, 0, upper, pitch);
        if (is_wide) LOAD_TILE(tileloadd, 1, upper + 16, pitch);
        if (is_tall) LOAD_TILE(tileloadd, 2, lower, pitch);
        if (is_tall && is_wide) LOAD_TILE(tileloadd, 3, lower + 16, pitch);
    } else {
        ZERO_TILE(0);
        ZERO_TILE(1);
        ZERO_TILE(2);
        ZERO_TILE(3);
    }
    const word *left = block->left, *end = left + block->steps, *right = block->right + column;
    const char *ahead = block->ahead;
    ROLLED for (; left < end; left += BLOCK_STEPS, right += BLOCK_STEPS * width) {
        LOAD_TILE(tileloadd, 4, left, left_stride * sizeof(word));
        // Columns pass through the first-level cache, and leave it to the rows.
        LOAD_TILE(tileloaddt1, 6, right, width * sizeof(word));
        MULTIPLY(0, 4, 6);
        if (is_wide) LOAD_TILE(tileloaddt1, 7, right + 16, width * sizeof(word));
        if (is_wide) MULTIPLY(1, 4, 7);
        if (is_tall) LOAD_TILE(tileloadd, 5, left + 16 * left_stride, left_stride * sizeof(word));
        if (is_tall) MULTIPLY(2, 5, 6);
        if (is_tall && is_wide) MULTIPLY(3, 5, 7);
        ahead = fetch_lines(ahead, lines);
    }
    block->ahead = ahead;
    STORE_TILE(0, upper, pitch);
    if (is_wide) STORE_TILE(1, upper + 16, pitch);
    if (is_tall) STORE_TILE(2, lower, pitch);
    if (is_tall && is_wide) STORE_TILE(3, lower + 16, pitch);
}

static __attribute__((noinline)) void multiply_block(Block *block) {
    index column = 0;
    ROLLED for (; column + 32 <= block->width; column += 32) {
        if (block->height > 16) multiply_corner(block, column, 1, 1);
        else multiply_corner(block, column, 0, 1);
    }
    if (column < block->width) multiply_corner(block, column, 1, 0);
}
