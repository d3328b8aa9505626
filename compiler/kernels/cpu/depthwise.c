// A convolution whose groups have one channel, or a few, and as many filters. The channels of a
// pixel are the lanes.
//
// Weights are [taps, GROUP_CHANNELS, COLUMNS]. Each sum is one chain of multiply-adds in that order.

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

INLINE vector load_channels(const Channel *pixel, index column, int member) {
    return load_bytes(pixel + column, LEFT_IS_SIGNED);
}

#define MULTIPLY_ADD_ONE(x, y, sum) ((sum) + (word)((x) * (i16)(y)))

#else

typedef float Channel;

INLINE const word *weight_words(PARAMETERS, word *staged) { return RIGHT; }

// Gives each lane that member of its group.
INLINE vector load_channels(const Channel *pixel, index column, const int member) {
    if (GROUP_CHANNELS >= LANES) return broadcast(pixel[(column & -GROUP_CHANNELS) + member]);
    const vector channels = load(pixel + column);
    if (GROUP_CHANNELS == 1) return channels;
#ifdef __clang__
    vector members;
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        members[lane] = channels[(lane & -GROUP_CHANNELS) + member];
    return members;
#else
    typedef int lanes __attribute__((vector_size(4 * LANES)));
    static const int IN_ORDER[] __attribute__((aligned(64))) = {0, 1, 2,  3,  4,  5,  6,  7,
                                                                8, 9, 10, 11, 12, 13, 14, 15};
    return __builtin_shuffle(channels, (*(const lanes *)IN_ORDER & -GROUP_CHANNELS) + member);
#endif
}

#define MULTIPLY_ADD_ONE fma_f32

#endif

// Fills one column of `pixels`, which is [TAPS, PIXELS].
INLINE void find_pixels(PARAMETERS, index row, const void **pixels) {
    const Origin origin = locate(ARGUMENTS, 0, row);
    const Tap first = place_in_window(0), last = place_in_window(TAPS - 1);
    if (is_inside(ARGUMENTS, &origin, first) & is_inside(ARGUMENTS, &origin, last)) {
        const Channels all = channels_from(ARGUMENTS, 0);
        UNROLLED for (index tap = 0; tap < TAPS; tap++)
            pixels[tap * PIXELS] = inner_pixel(ARGUMENTS, all, &origin, place_in_window(tap));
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
        UNROLLED for (int member = 0; member < GROUP_CHANNELS; member++) {
            const word *factors = weights + (tap * GROUP_CHANNELS + member) * COLUMNS + column;
            UNROLLED for (int at = 0; at < vectors; at++) {
                const vector factor = load(factors + at * LANES);
                UNROLLED for (int pixel = 0; pixel < PIXELS; pixel++) {
                    const vector channels =
                        load_channels(pixels[tap * PIXELS + pixel], column + at * LANES, member);
                    totals[pixel][at] = multiply_add(channels, factor, totals[pixel][at]);
                }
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
        ROLLED for (index pixel = 0; pixel < least(PIXELS, end - first); pixel++)
            finish_columns(ARGUMENTS, first + pixel, 0, COLUMNS, sums + pixel * COLUMNS);
    }
}
