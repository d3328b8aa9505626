// Blocks on Arm's i8mm, whose instruction multiplies two rows by two columns, of two words each.

#define GROUP_PAIRS 4
#define STRIP_PAIRS 4

#if LEFT_IS_SIGNED
#define MULTIPLY "smmla"
#elif COLUMNS_ARE_SIGNED
#define MULTIPLY "usmmla"
#else
#define MULTIPLY "ummla"
#endif

// Takes the lower or the upper halves of two vectors in turns, by words or by pairs of them.
#define ZIP(name, instruction, lanes)                                          \
    INLINE vector name(vector x, vector y) {                                   \
        __asm__(instruction " %0." lanes ", %1." lanes ", %2." lanes           \
                : "=w"(x)                                                      \
                : "w"(x), "w"(y));                                             \
        return x;                                                              \
    }
ZIP(zip_lower_words, "zip1", "4s")
ZIP(zip_upper_words, "zip2", "4s")
ZIP(zip_lower_pairs, "zip1", "2d")
ZIP(zip_upper_pairs, "zip2", "2d")

// Runs of bytes are whole words.
INLINE vector load_first_bytes(const void *from, index count) {
    vector loaded = {0};
    ROLLED for (index at = 0; at < count / 4; at++) loaded[at] = ((const word *)from)[at];
    return loaded;
}

INLINE void begin_blocks(void) {}
INLINE void end_blocks(void) {}

// Of every four steps of two rows, the first row gets the first two steps of both.
INLINE void arrange_left(Block *block) {
    ROLLED for (index row = 0; row < block->height; row += 2) {
        word *first = block->left + row * block->left_stride, *second = first + block->left_stride;
        ROLLED for (index step = 0; step < block->steps; step += 4) {
            const vector x = load(first + step), y = load(second + step);
            store(first + step, zip_lower_pairs(x, y));
            store(second + step, zip_upper_pairs(x, y));
        }
    }
}

INLINE void multiply_group(const Block *block, index first, index column, const int pairs) {
    const index stride = block->sums_stride, width = block->width;
    word *corner = block->sums + first * stride + column;
    vector sums[GROUP_PAIRS][STRIP_PAIRS];
    UNROLLED for (int n = 0; n < pairs * STRIP_PAIRS; n += 2) {
        const int pair = n / STRIP_PAIRS, at = n % STRIP_PAIRS;
        const word *line = corner + 2 * pair * stride + 2 * at;
        vector upper = {0}, lower = {0};
        if (block->resumes) upper = load(line), lower = load(line + stride);
        sums[pair][at] = zip_lower_pairs(upper, lower);
        sums[pair][at + 1] = zip_upper_pairs(upper, lower);
    }
    const word *left = block->left + first * block->left_stride, *right = block->right + column;
    ROLLED for (index step = 0; step < block->steps; step += 2, right += 2 * width) {
        vector factors[STRIP_PAIRS];
        UNROLLED for (int at = 0; at < STRIP_PAIRS; at += 2) {
            const vector x = load(right + 2 * at), y = load(right + width + 2 * at);
            factors[at] = zip_lower_words(x, y), factors[at + 1] = zip_upper_words(x, y);
        }
        const word *place = left + (step & ~3) + (step >> 1 & 1) * block->left_stride;
        UNROLLED for (int pair = 0; pair < pairs; pair++) {
            const vector rows = load(place + 2 * pair * block->left_stride);
            UNROLLED for (int at = 0; at < STRIP_PAIRS; at++)
                __asm__(MULTIPLY " %0.4s, %1.16b, %2.16b"
                        : "+w"(sums[pair][at])
                        : "w"(rows), "w"(factors[at]));
        }
    }
    UNROLLED for (int n = 0; n < pairs * STRIP_PAIRS; n += 2) {
        const int pair = n / STRIP_PAIRS, at = n % STRIP_PAIRS;
        word *line = corner + 2 * pair * stride + 2 * at;
        store(line, zip_lower_pairs(sums[pair][at], sums[pair][at + 1]));
        store(line + stride, zip_upper_pairs(sums[pair][at], sums[pair][at + 1]));
    }
}

static __attribute__((noinline)) void multiply_block(Block *block) {
    ROLLED for (index first = 0; first < block->height; first += 2 * GROUP_PAIRS) {
        fetch_share(block, TILE_ROWS / (2 * GROUP_PAIRS));
        ROLLED for (index column = 0; column < block->width; column += 2 * STRIP_PAIRS) {
            if (block->height - first > 2) multiply_group(block, first, column, GROUP_PAIRS);
            else multiply_group(block, first, column, 1);
        }
    }
}
