// A depthwise convolution of bytes, with AVX-512's instruction that adds up four products.
//
// The taps that lie above each other in a window are taken four at a time. For a stretch of one
// line of the output and a panel of channels, their bytes are first interleaved as quads. Then
// every window that covers a place of the line reads the same quads.
//
// The weights are panels of [TAPS_X, QUADS] steps.

#define STACKED_TAPS (TAPS_Z * TAPS_Y)
#define QUADS ((STACKED_TAPS + 3) / 4)
#define PANEL_VECTORS (PANEL / LANES)
#define LINE_STRETCHES ((OUTPUT_X + STRETCH - 1) / STRETCH)

_Static_assert(sizeof(vector) == PANEL, "one load takes a panel's channels");

// Interleaving works within quarters of a vector, so the channels are first dealt out among those.
INLINE vector load_channels(const u8 *from, const index count) {
    vector channels, order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    if (count == PANEL) channels = load((const word *)from);
    else MASKED_LOAD(channels, from, count);
    if (FLIPS_SIGN) channels ^= 0x80808080;
    __asm__("vpermd %2, %1, %0" : "=v"(channels) : "v"(order), "vm"(channels));
    return channels;
}

#define INTERLEAVE(parts, both, x, y) \
    __asm__("vpunpck" parts " %2, %1, %0" : "=v"(both) : "v"(x), "v"(y))

// Writes one place's quads. A tap that fills a quad up has no weight, so any bytes serve for it.
INLINE void interleave(const u8 *const *pixels, word *to, const index count) {
    const int vectors = (count + LANES - 1) / LANES;
    UNROLLED for (int first = 0; first < STACKED_TAPS; first += 4, to += vectors * LANES) {
        vector taps[4], pairs[2][2], quads[PANEL_VECTORS];
        UNROLLED for (int at = 0; at < 4; at++)
            taps[at] = first + at < STACKED_TAPS ? load_channels(pixels[first + at], count) : *taps;
        UNROLLED for (int pair = 0; pair < 2; pair++) {
            INTERLEAVE("lbw", pairs[0][pair], taps[2 * pair], taps[2 * pair + 1]);
            INTERLEAVE("hbw", pairs[1][pair], taps[2 * pair], taps[2 * pair + 1]);
        }
        UNROLLED for (int half = 0; half < 2; half++) {
            INTERLEAVE("lwd", quads[2 * half], pairs[half][0], pairs[half][1]);
            INTERLEAVE("hwd", quads[2 * half + 1], pairs[half][0], pairs[half][1]);
        }
        UNROLLED for (int at = 0; at < vectors; at++) store(to + at * LANES, quads[at]);
    }
}

// Fills `quads` for this many places from the origin on.
INLINE void stage(PARAMETERS, Origin origin, index places, index column, const index count,
                  word *quads) {
    const Channels channels = channels_from(ARGUMENTS, column);
    const index before = least(origin.x < 0 ? -origin.x : 0, places);
    const index inside = least(places, INPUT_X - origin.x);
    const u8 *pixels[STACKED_TAPS], *zeros[STACKED_TAPS];
    index strides[STACKED_TAPS];
    origin.x += before, origin.pixel += before;
    UNROLLED for (int tap = 0; tap < STACKED_TAPS; tap++) {
        const Tap at = place_in_window(tap * TAPS_X);
        pixels[tap] = any_pixel(ARGUMENTS, channels, &origin, at), zeros[tap] = (const u8 *)PADDING;
        strides[tap] = is_inside(ARGUMENTS, &origin, at) ? channels.stride : 0;
    }
    const index words = QUADS * round_up(count, LANES);
    index place = 0;
    ROLLED for (; place < before; place++) interleave(zeros, quads + place * words, count);
    ROLLED for (; place < inside; place++) {
        interleave(pixels, quads + place * words, count);
        UNROLLED for (int tap = 0; tap < STACKED_TAPS; tap++) pixels[tap] += strides[tap];
    }
    ROLLED for (; place < places; place++) interleave(zeros, quads + place * words, count);
}

INLINE void run_stretch(PARAMETERS, index row, index pixels, index column, const index count,
                        word *restrict quads) {
    const int vectors = (count + LANES - 1) / LANES;
    const index places = (pixels - 1) * STRIDE_X + (TAPS_X - 1) * DILATION_X + 1;
    stage(ARGUMENTS, locate(ARGUMENTS, 0, row), places, column, count, quads);
    const word *weights = stored_chunk(ARGUMENTS, 0, column, 0, 0);
    ROLLED for (index pixel = 0; pixel < pixels; pixel++) {
        word line[PANEL] = {0};
#if HAS_FIRST_SUMS
        for (index at = 0; at < count; at++) line[at] = FIRST_SUMS[column + at];
#endif
        vector sums[PANEL_VECTORS];
        UNROLLED for (int at = 0; at < vectors; at++) sums[at] = load(line + at * LANES);
        _Pragma("GCC unroll 16") for (index step = 0; step < TAPS_X * QUADS; step++) {
            const index place = pixel * STRIDE_X + step / QUADS * DILATION_X;
            const word *from = quads + (place * QUADS + step % QUADS) * vectors * LANES;
            UNROLLED for (int at = 0; at < vectors; at++) {
                const vector factor = load(weights + (step * vectors + at) * LANES);
                sums[at] = multiply_add(load(from + at * LANES), factor, sums[at]);
            }
        }
        UNROLLED for (int at = 0; at < vectors; at++) store(line + at * LANES, sums[at]);
        finish_columns(ARGUMENTS, row + pixel, column, count, line);
    }
}

INLINE void run_task(PARAMETERS, i64 task, void *scratch) {
    const index end = least((task + 1) * TASK_STRETCHES, STRETCHES), rest = COLUMNS % PANEL;
    ROLLED for (u64 stretch = task * TASK_STRETCHES; stretch < end; stretch++) {
        const index x = stretch % LINE_STRETCHES * STRETCH, pixels = least(STRETCH, OUTPUT_X - x);
        const index row = stretch / LINE_STRETCHES * OUTPUT_X + x;
        ROLLED for (index column = 0; column < COLUMNS - rest; column += PANEL)
            run_stretch(ARGUMENTS, row, pixels, column, PANEL, scratch);
        if (rest > 0) run_stretch(ARGUMENTS, row, pixels, COLUMNS - rest, rest, scratch);
    }
}
