// A convolution with one input channel in each group. The channels of a pixel are the lanes.
//
// Weights are [taps, COLUMNS]. Each sum is one chain of multiply-adds in the order of the taps.

#define TAPS (TAPS_Z * TAPS_Y * TAPS_X)
// PIXELS outputs share each load of the weights, of which this many vectors are taken at once.
#define VECTORS 2

#if INTEGERS

#if LEFT_IS_SIGNED
typedef i8 Channel;
#else
typedef u8 Channel;
#endif

// Each code gets a whole word. Where `multiply_add` adds the products of both halves, the upper
// half of a weight must be zero.
INLINE const word *weight_words(PARAMETERS, word *restrict staged) {
    for (index at = 0; at < TAPS * COLUMNS; at++)
        staged[at] = (word)RIGHT[at] & (INTEGERS == 2 ? 0xffffu : ~0u);
    return staged;
}

#define LOAD_CHANNELS(from) load_bytes(from, LEFT_IS_SIGNED)
#define MULTIPLY_ADD_ONE(x, y, sum) ((sum) + (word)((x) * (i16)(y)))

#else

typedef float Channel;

INLINE const word *weight_words(PARAMETERS, word *staged) { return RIGHT; }

#define LOAD_CHANNELS load
#define MULTIPLY_ADD_ONE fma_f32

#endif

// Fills one column of `pixels`, which is [TAPS, PIXELS].
INLINE void find_pixels(PARAMETERS, index row, const void **pixels) {
    const Origin origin = locate(ARGUMENTS, 0, row);
    if (is_inside(ARGUMENTS, &origin, 0) & is_inside(ARGUMENTS, &origin, TAPS - 1)) {
        UNROLLED for (index tap = 0; tap < TAPS; tap++)
            pixels[tap * PIXELS] = LEFT + tap_offset(ARGUMENTS, &origin, tap);
    } else {
        ROLLED for (index tap = 0; tap < TAPS; tap++)
            pixels[tap * PIXELS] = source(ARGUMENTS, &origin, tap);
    }
}

INLINE void sum_vectors(const void *const *pixels, const word *weights, word *sums, index column,
                        const int vectors) {
    vector totals[PIXELS][VECTORS];
    UNROLLED for (int pixel = 0; pixel < PIXELS; pixel++)
        UNROLLED for (int at = 0; at < vectors; at++) totals[pixel][at] = (vector){0};
    ROLLED for (index tap = 0; tap < TAPS; tap++) {
        UNROLLED for (int at = 0; at < vectors; at++) {
            const vector factor = load(weights + tap * COLUMNS + column + at * LANES);
            UNROLLED for (int pixel = 0; pixel < PIXELS; pixel++) {
                const Channel *from = pixels[tap * PIXELS + pixel];
                const vector channels = LOAD_CHANNELS(from + column + at * LANES);
                totals[pixel][at] = multiply_add(channels, factor, totals[pixel][at]);
            }
        }
    }
    UNROLLED for (int pixel = 0; pixel < PIXELS; pixel++)
        UNROLLED for (int at = 0; at < vectors; at++)
            store(sums + pixel * COLUMNS + column + at * LANES, totals[pixel][at]);
}

// Sets `sums`, which is [PIXELS, COLUMNS].
INLINE void sum_pixels(const void *const *pixels, const word *weights, word *restrict sums) {
    if (COLUMNS < LANES) {
        for (index at = 0; at < PIXELS * COLUMNS; at++) sums[at] = 0;
        ROLLED for (index tap = 0; tap < TAPS; tap++)
            UNROLLED for (int pixel = 0; pixel < PIXELS; pixel++)
                INDEPENDENT for (index column = 0; column < COLUMNS; column++)
                    sums[pixel * COLUMNS + column] = MULTIPLY_ADD_ONE(
                        ((const Channel *)pixels[tap * PIXELS + pixel])[column],
                        weights[tap * COLUMNS + column], sums[pixel * COLUMNS + column]);
        return;
    }
    index column = 0;
    ROLLED for (; column + VECTORS * LANES <= COLUMNS; column += VECTORS * LANES)
        sum_vectors(pixels, weights, sums, column, VECTORS);
    // The last vector overlaps the one before, so that it reads nothing past the pixel.
    ROLLED for (; column < COLUMNS; column += LANES)
        sum_vectors(pixels, weights, sums, least(column, COLUMNS - LANES), 1);
}

INLINE void run_task(PARAMETERS, i64 task, void *scratch) {
    word *sums = part_at(scratch, SUMS_AT);
    const void **pixels = part_at(scratch, POINTERS_AT);
    const word *weights = weight_words(ARGUMENTS, part_at(scratch, WEIGHTS_AT));
    const index end = least((task + 1) * TASK_ROWS, ROWS);
    ROLLED for (index first = task * TASK_ROWS; first < end; first += PIXELS) {
        ROLLED for (int pixel = 0; pixel < PIXELS; pixel++)
            find_pixels(ARGUMENTS, least(first + pixel, end - 1), pixels + pixel);
        sum_pixels(pixels, weights, sums);
        ROLLED for (index pixel = 0; pixel < least(PIXELS, end - first); pixel++) {
            const word *own = sums + pixel * COLUMNS;
            INDEPENDENT for (index column = 0; column < COLUMNS; column++)
                epilogue(ARGUMENTS, first + pixel, column, (const void *)(own + column));
        }
    }
}
