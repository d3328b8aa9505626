// Blocks on AVX512-BF16, whose instruction adds the products of a pair to each sum.

#define GROUP_ROWS 4
#define STRIP_VECTORS 4

INLINE void begin_blocks(void) {}
INLINE void end_blocks(void) {}
INLINE void arrange_left(Block *block) {}

INLINE void multiply_group(const Block *block, index first, index column, const int height,
                           const int vectors) {
    vector sums[GROUP_ROWS][STRIP_VECTORS];
    word *corner = block->sums + first * block->sums_stride + column;
    UNROLLED for (int n = 0; n < height * vectors; n++) sums[n / vectors][n % vectors] = (vector){0};
    if (block->resumes) {
        UNROLLED for (int row = 0; row < height; row++)
            UNROLLED for (int at = 0; at < vectors; at++)
                sums[row][at] = load(corner + row * block->sums_stride + at * LANES);
    }
    const word *left = block->left + first * block->left_stride, *right = block->right + column;
    ROLLED for (index step = 0; step < block->steps; step++, right += block->width) {
        vector factors[STRIP_VECTORS];
        UNROLLED for (int at = 0; at < vectors; at++) factors[at] = load(right + at * LANES);
        UNROLLED for (int row = 0; row < height; row++) {
            // A pair is no float, so it must not pass through arithmetic on floats.
            const vector pairs = (vector)((bits){0} + ((const u32 *)left)[row * block->left_stride + step]);
            UNROLLED for (int at = 0; at < vectors; at++)
                sums[row][at] = dot_bfloats(pairs, factors[at], sums[row][at]);
        }
    }
    UNROLLED for (int row = 0; row < height; row++)
        UNROLLED for (int at = 0; at < vectors; at++)
            store(corner + row * block->sums_stride + at * LANES, sums[row][at]);
}

INLINE void multiply_rows(const Block *block, index first, const int height) {
    index column = 0;
    ROLLED for (; column + STRIP_VECTORS * LANES <= block->width; column += STRIP_VECTORS * LANES)
        multiply_group(block, first, column, height, STRIP_VECTORS);
    ROLLED for (; column + 2 * LANES <= block->width; column += 2 * LANES)
        multiply_group(block, first, column, height, 2);
    if (column < block->width) multiply_group(block, first, column, height, 1);
}

static __attribute__((noinline)) void multiply_block(Block *block) {
    if (block->height == 1) return multiply_rows(block, 0, 1);
    ROLLED for (index first = 0; first < block->height; first += GROUP_ROWS) {
        fetch_share(block, TILE_ROWS / GROUP_ROWS);
        multiply_rows(block, first, GROUP_ROWS);
    }
}
