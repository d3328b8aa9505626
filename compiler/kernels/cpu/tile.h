// The inner loop of every product: a few rows times a panel, with the sums in registers.
//
// Each sum is one chain of multiply-adds in the order of the inner index. So no choice of tiles,
// chunks or threads changes a result.

_Static_assert(TILE_ROWS == 6, "there is a function for each height");

// A strip is the part of a panel that the registers hold.
#if defined(__AVX512F__) || defined(__aarch64__) || defined(__wasm__)
#define STRIP_VECTORS 4
#else
#define STRIP_VECTORS 2
#endif
#define STRIP (STRIP_VECTORS * LANES)
// On x86, a WebAssembly engine has 15 registers, and loads all of a step's operands first.
#ifdef __wasm__
#define ROWS_AT_ONCE 2
#else
#define ROWS_AT_ONCE TILE_ROWS
#endif
// In each step of a strip. With two tiles, these cover a chunk as large as the current one.
#define PREFETCHES (FETCHES_AHEAD ? (STRIP + 31) / 32 : 0)

typedef struct {
    // For each segment of the inner index, TILE_ROWS pointers to `steps` words.
    const word *const *rows;
    index segments, steps;
    // A row of `width` words for each step.
    const word *right;
    index width;
    // TILE_ROWS rows, all of which may be written. They start from zero unless `resumes`.
    word *sums;
    index sums_stride;
    int resumes;
    // What will be needed next is fetched a little at each step, to keep memory evenly busy.
    const char *ahead;
    index ahead_step;
} Tile;

INLINE void multiply_step(vector sums[][STRIP_VECTORS], const word *const *rows, index step,
                          const word *right, const int height, const int vectors) {
    vector factors[STRIP_VECTORS];
    UNROLLED for (int at = 0; at < vectors; at++) factors[at] = load(right + at * LANES);
    UNROLLED for (int row = 0; row < height; row++) {
        vector left = broadcast(rows[row][step]);
        UNROLLED for (int at = 0; at < vectors; at++)
            sums[row][at] = multiply_add(left, factors[at], sums[row][at]);
    }
}

INLINE void multiply_strip(Tile *tile, index column, const int first, const int height,
                           const int vectors) {
    vector sums[TILE_ROWS][STRIP_VECTORS];
    const index steps = tile->steps, width = tile->width;
    if (tile->resumes) {
        const word *line = tile->sums + first * tile->sums_stride + column;
        UNROLLED for (int row = 0; row < height; row++, line += tile->sums_stride)
            UNROLLED for (int at = 0; at < vectors; at++) sums[row][at] = load(line + at * LANES);
    } else {
        UNROLLED for (int row = 0; row < height; row++)
            UNROLLED for (int at = 0; at < vectors; at++) sums[row][at] = (vector){0};
    }
    const word *right = tile->right + column;
    const char *ahead = tile->ahead;
    const index ahead_step = tile->ahead_step;
    ROLLED for (index segment = 0; segment < tile->segments; segment++) {
        const word *rows[TILE_ROWS];
        UNROLLED for (int row = 0; row < height; row++)
            rows[row] = tile->rows[segment * TILE_ROWS + first + row] + steps;
        ROLLED for (index step = -steps; step < 0; step++, right += width) {
            UNROLLED for (int at = 0; at < PREFETCHES; at++, ahead += ahead_step)
                __builtin_prefetch(ahead, 0, FETCHES_TO_FIRST_LEVEL ? 3 : 2);
            multiply_step(sums, rows, step, right, height, vectors);
#ifdef __wasm__
            // An engine's quick compiler, which serves the first run, spills every sum at each turn
            // of a loop. The branch keeps its other compiler from loading both steps' operands first.
            right += width;
            if (++step == 0) break;
            multiply_step(sums, rows, step, right, height, vectors);
#endif
        }
    }
    tile->ahead = ahead;
    // This keeps gcc from working out every address ahead of the loop, and spilling them.
    __asm__("" : "+r"(tile));
    const index stride = tile->sums_stride;
    word *line = tile->sums + first * stride + column;
    UNROLLED for (int row = 0; row < height; row++, line += stride)
        UNROLLED for (int at = 0; at < vectors; at++) store(line + at * LANES, sums[row][at]);
}

// Each loop is a function of its own, so that it has all the registers.
#define STRIP_FUNCTION(name, height, vectors)                                                  \
    static __attribute__((noinline, unused)) void name(Tile *tile, index column) {             \
        UNROLLED for (int first = 0; first < height; first += ROWS_AT_ONCE)                    \
            multiply_strip(tile, column, first,                                                \
                           least(height - first, ROWS_AT_ONCE), vectors);                      \
    }
STRIP_FUNCTION(strip_of_1, 1, STRIP_VECTORS)
STRIP_FUNCTION(strip_of_2, 2, STRIP_VECTORS)
STRIP_FUNCTION(strip_of_3, 3, STRIP_VECTORS)
STRIP_FUNCTION(strip_of_4, 4, STRIP_VECTORS)
STRIP_FUNCTION(strip_of_5, 5, STRIP_VECTORS)
STRIP_FUNCTION(strip_of_6, 6, STRIP_VECTORS)
STRIP_FUNCTION(strip_of_two_vectors, TILE_ROWS, 2)
STRIP_FUNCTION(strip_of_one_vector, TILE_ROWS, 1)

// Computes at least the first `height` rows.
INLINE void multiply_tile(Tile *tile, index height) {
    index column = 0;
    ROLLED for (; column + STRIP <= tile->width; column += STRIP) {
        if (height > 5) strip_of_6(tile, column);
        else if (height > 4 || LEAST_HEIGHT > 4) strip_of_5(tile, column);
        else if (height > 3 || LEAST_HEIGHT > 3) strip_of_4(tile, column);
        else if (height > 2) strip_of_3(tile, column);
        else if (height > 1) strip_of_2(tile, column);
        else strip_of_1(tile, column);
    }
    if (HAS_NARROW_PANELS && STRIP > LEAST_PANEL) {
        if (tile->width & 2 * LANES) strip_of_two_vectors(tile, column);
        if (tile->width & LANES) strip_of_one_vector(tile, tile->width - LANES);
    }
}

// Spreads the fetching of some bytes over the next `count` tiles.
INLINE void fetch_during(Tile *tile, index count, const void *from, index bytes) {
    u32 turns =
        count * tile->segments * tile->steps * PREFETCHES * ((tile->width + STRIP - 1) / STRIP);
    tile->ahead = from;
    tile->ahead_step = least(((u32)bytes + turns) / (turns + 1), 64);
}
