// A convolution in which each channel has its own window, on the image of windows.h.
//
// Each of POINTS threads computes one chunk of channels for PIXELS neighbours on the last axis,
// where the result has LINE places and the windows are STRIDE apart. WEIGHTS is [taps, CHANNELS].

constexpr int LAST = AXES - 1;

// Adds one line of the window, which begins at `start` on a line of the image. Loads are clamped
// and not skipped, so that the compiler can share them between pixels.
INLINE void add_line(PARAMETERS, float (&sums)[PIXELS][CHUNK_LENGTH], const Operand *line,
                     int start, const Operand *weights) {
    constexpr int window[] = {WINDOW}, dilations[] = {DILATIONS};
    constexpr int TAPS_AT_ONCE = window[LAST] <= 7 ? window[LAST] : 4;
    const index image[] = {IMAGE}, pitches[] = {PITCHES};
#pragma unroll TAPS_AT_ONCE
    for (int tap = 0; tap < window[LAST]; tap++) {
        Chunk weight = load_chunk(weights + tap * CHANNELS);
#pragma unroll
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            int place = start + (pixel * STRIDE + tap * dilations[LAST]);
            bool is_inside = unsigned(place) < unsigned(image[LAST]);
            Chunk input = load_chunk(line + (is_inside ? place : 0) * pitches[LAST]);
#pragma unroll
            for (int word = 0; word < 4; word++) input.at[word] = is_inside ? input.at[word] : 0;
#pragma unroll
            for (int i = 0; i < CHUNK_LENGTH; i++) {
                sums[pixel][i] = add_product(sums[pixel][i], input, weight, i);
            }
        }
    }
}

INLINE void add_window(PARAMETERS, float (&sums)[PIXELS][CHUNK_LENGTH], index row, int channel) {
    constexpr unsigned window[] = {WINDOW, 1}, dilations[] = {DILATIONS};
    constexpr int LINES = (AXES > 1 ? window[0] : 1) * (AXES > 2 ? window[1] : 1);
    const index image[] = {IMAGE}, pitches[] = {PITCHES};
    const index starts[] = {window_start_0(ARGUMENTS, row), window_start_1(ARGUMENTS, row),
                            window_start_2(ARGUMENTS, row)};
    index corner = left_offset(ARGUMENTS, 0, row) + channel - starts[LAST] * pitches[LAST];
#pragma unroll 1
    for (unsigned line = 0; line < LINES; line++) {
        index offset = corner;
        bool is_inside = image[LAST] > 0;
        unsigned rest = line;
#pragma unroll
        for (int axis = LAST - 1; axis >= 0; axis--) {
            unsigned reach = rest % window[axis] * dilations[axis];
            rest /= window[axis];
            offset += index(reach) * pitches[axis];
            is_inside &= unsigned(starts[axis]) + reach < unsigned(image[axis]);
        }
        if (!is_inside) continue;
        const Operand *weights =
            (const Operand *)WEIGHTS + line * window[LAST] * CHANNELS + channel;
        add_line(ARGUMENTS, sums, (const Operand *)LEFT + offset, starts[LAST], weights);
    }
}

extern "C" __global__ void LAUNCH_BOUNDS(THREADS) KERNEL_NAME(PARAMETERS) {
    release_next_kernel();
    wait_for_previous_kernel();
    index point = index(block_index_x()) * THREADS + thread_index();
    if (point >= POINTS) return;
    index run = divide_sizes(point, CHANNELS / CHUNK_LENGTH), runs = DIVIDE_UP(LINE, PIXELS);
    index line = divide_sizes(run, runs), first = (run - line * runs) * PIXELS;
    int channel = point * CHUNK_LENGTH - run * CHANNELS;

    float sums[PIXELS][CHUNK_LENGTH] = {};
    add_window(ARGUMENTS, sums, line * LINE + first, channel);
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
#pragma unroll
        for (int i = 0; i < CHUNK_LENGTH; i += EPILOGUE_COLUMNS) {
            if (first + pixel >= LINE || channel + i >= COLUMNS) continue;
            finish_and_store(ARGUMENTS, 0, line * LINE + first + pixel, channel + i,
                             &sums[pixel][i]);
        }
    }
}
