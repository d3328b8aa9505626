// A product of rows that round.c has made bytes, with the codes of right/codes.h, on x86-64.
//
// Codes go from their panels straight to the multipliers. The sum over one run is an exact
// integer, which is scaled and added to a float in the order of the runs.

typedef u32 words __attribute__((vector_size(4 * LANES), aligned(4)));
typedef i32 integers __attribute__((vector_size(4 * LANES)));
typedef u16 pairs __attribute__((vector_size(4 * LANES)));

#ifdef __AVX2__
#define MULTIPLY(instruction, result, x, y) \
    __asm__("v" instruction " %2, %1, %0" : "=v"(result) : "v"(x), "v"(y))
#else
#define MULTIPLY(instruction, result, x, y) \
    __asm__(instruction " %2, %0" : "=x"(result) : "0"(x), "x"(y))
#endif

INLINE words everywhere(u32 word) { return (words){0} + word; }

INLINE words dot_pairs(words x, words y) {
    words sums;
    MULTIPLY("pmaddwd", sums, x, y);
    return sums;
}

// A lane's sum starts from what the zero point takes away, gets quads added, and is widened.
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

#define PLANE_BITS CODE_BITS

INLINE words first_sums(words totals, words negated) { return dot_pairs(totals, negated); }

INLINE words add_quads(words sums, words codes, words bytes) {
    __asm__(DOT_BYTES : "+v"(sums) : "v"(codes), "v"(bytes));
    return sums;
}

INLINE words widened(words sums, int plane) { return sums; }

#else

// A lane has two sums of 16 bits, in which a run of 4-bit codes just fits. Wider codes are
// multiplied in two planes.
#define PLANE_BITS (CODE_BITS < 4 ? CODE_BITS : 4)

INLINE words first_sums(words totals, words negated) {
    return (words)((pairs)totals * (pairs)negated);
}

INLINE words add_quads(words sums, words codes, words bytes) {
    words products;
    MULTIPLY("pmaddubsw", products, codes, bytes);
    sums = (words)((pairs)sums + (pairs)products);
    // This keeps gcc from putting the additions off, and spilling the products.
    __asm__("" : "+v"(sums));
    return sums;
}

INLINE words widened(words sums, int plane) {
    return dot_pairs(sums, everywhere(0x10001 << plane));
}

#endif

#define PLANE_MASK ((1u << PLANE_BITS) - 1)
#define RUN_CODE_WORDS (RUN_LENGTH / WORD_CODES)
// How far ahead the codes are fetched. The next task's panel follows this one.
#define BYTES_AHEAD 4096

typedef struct {
    const Run *rows[TILE_ROWS];
    // Where the panel's codes start, and its scales and zero points.
    const u32 *codes;
    index first_scale, width;
    float *sums;
} ByteTile;

INLINE words negated_zero_points(PARAMETERS, index first, int plane) {
    integers points;
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        points[lane] = zero_point_at(ARGUMENTS, first + lane);
    words negated = -((words)points >> plane & PLANE_MASK);
    return (negated & 0xffff) | negated << 16;
}

INLINE void multiply_run(PARAMETERS, const ByteTile *tile, index run, index column, int plane,
                         const index width, const int height, const int vectors) {
    const u32 *codes = tile->codes + run * RUN_CODE_WORDS * width + column;
    const index scale = tile->first_scale + (u64)run / (BLOCK_SIZE / RUN_LENGTH) * width + column;
    words sums[TILE_ROWS][STRIP_VECTORS];
    UNROLLED for (int at = 0; at < vectors; at++) {
        const words negated = negated_zero_points(ARGUMENTS, scale + at * LANES, plane);
        UNROLLED for (int row = 0; row < height; row++)
            sums[row][at] = first_sums(everywhere(tile->rows[row][run].totals), negated);
        if (at * LANES % 16 == 0) prefetch(SCALES + scale + at * LANES + BYTES_AHEAD / 16);
    }
    UNROLLED for (int quad = 0; quad < RUN_LENGTH / 4; quad++) {
        words factors[STRIP_VECTORS];
        UNROLLED for (int at = 0; at < vectors; at++) {
            const u32 *from = codes + quad / BYTE_CODES * width + at * LANES;
            if (quad % BYTE_CODES == 0 && at * LANES % 16 == 0) prefetch(from + BYTES_AHEAD / 4);
            factors[at] = *(const volatile words *)from >> (quad % BYTE_CODES * CODE_BITS + plane) &
                          PLANE_MASK * 0x01010101;
        }
        UNROLLED for (int row = 0; row < height; row++) {
            const words bytes = everywhere(tile->rows[row][run].quads[quad]);
            UNROLLED for (int at = 0; at < vectors; at++)
                sums[row][at] = add_quads(sums[row][at], factors[at], bytes);
        }
    }
    UNROLLED for (int row = 0; row < height; row++) {
        const vector row_scale = broadcast(tile->rows[row][run].scale);
        UNROLLED for (int at = 0; at < vectors; at++) {
            float *total = tile->sums + row * PANEL + column + at * LANES;
            vector exact = __builtin_convertvector((integers)widened(sums[row][at], plane), vector);
            vector scaled = exact * load(SCALES + scale + at * LANES);
            store(total, multiply_add(scaled, row_scale, load(total)));
        }
    }
}

// The panel is read in the order in which it is stored, and the sums stay in the cache.
INLINE void multiply_panel(PARAMETERS, ByteTile tile, const index width, const int height,
                           const int vectors) {
    ROLLED for (index run = 0; run < RUNS; run++) {
        ROLLED for (index column = 0; column < width; column += vectors * LANES) {
            // Otherwise gcc loads the run's bytes ahead of this loop, and spills them.
            __asm__ volatile("" ::: "memory");
            ROLLED for (int plane = 0; plane < CODE_BITS; plane += PLANE_BITS)
                multiply_run(ARGUMENTS, &tile, run, column, plane, width, height, vectors);
        }
    }
}

// Each loop is a function of its own, so that it has all the registers.
#define PANEL_FUNCTION(name, width, height, vectors)                                       \
    static __attribute__((noinline, unused)) void name(PARAMETERS, const ByteTile *tile) { \
        multiply_panel(ARGUMENTS, *tile, width, height, vectors);                          \
    }
PANEL_FUNCTION(panel_of_1, PANEL, 1, STRIP_VECTORS)
PANEL_FUNCTION(panel_of_3, PANEL, 3, STRIP_VECTORS)
PANEL_FUNCTION(panel_of_6, PANEL, TILE_ROWS, STRIP_VECTORS)
PANEL_FUNCTION(narrow_panel, tile->width, TILE_ROWS, 1)

INLINE void run_task(PARAMETERS, i64 number, void *scratch) {
    const Split split = split_rows(ROWS);
    const Task task = find_task(ARGUMENTS, number, split.tiles);
    ByteTile tile = {.codes = RIGHT + task.column * (STORED_STEPS / WORD_CODES),
                     .first_scale = task.column * (STORED_STEPS / BLOCK_SIZE),
                     .width = task.width,
                     .sums = scratch};
    ROLLED for (index at = task.first_tile; at < task.first_tile + task.tiles; at++) {
        const index first = first_row(split, at), height = tile_height(split, at);
        for (int row = 0; row < TILE_ROWS; row++)
            tile.rows[row] = (const Run *)ROUNDED + (first + least(row, height - 1)) * RUNS;
        for (int place = 0; place < TILE_ROWS * PANEL; place += LANES)
            store(tile.sums + place, (vector){0});
        if (HAS_NARROW_PANELS && task.width < PANEL) narrow_panel(ARGUMENTS, &tile);
        else if (height > 3 || LEAST_HEIGHT > 3) panel_of_6(ARGUMENTS, &tile);
        else if (height > 1) panel_of_3(ARGUMENTS, &tile);
        else panel_of_1(ARGUMENTS, &tile);
        ROLLED for (index row = 0; row < height; row++)
            finish_row(ARGUMENTS, first + row, task.column, task.count, tile.sums + row * PANEL);
    }
}
