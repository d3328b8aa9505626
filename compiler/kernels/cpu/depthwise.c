// A convolution with one input channel in each group. The channels of a pixel are the lanes.
//
// Weights are [taps, COLUMNS]. BUNDLE taps, which divides their number, go into one pass.

#ifdef INTEGERS
#define MULTIPLY_ADD_ONE(x, y, sum) ((sum) + (word)((x) * (y)))
#else
#define MULTIPLY_ADD_ONE fma_f32
#endif
#define TAPS (TAPS_Z * TAPS_Y * TAPS_X)

INLINE void run_task(PARAMETERS, i64 task, void *scratch) {
    word *restrict sums = scratch;
    const index end = least((task + 1) * TASK_ROWS, ROWS);
    ROLLED for (index row = task * TASK_ROWS; row < end; row++) {
        const Origin origin = locate(ARGUMENTS, 0, row);
        ROLLED for (index first = 0; first < TAPS; first += BUNDLE) {
            __typeof__(*LEFT) *pixels[BUNDLE];
            UNROLLED for (int tap = 0; tap < BUNDLE; tap++)
                pixels[tap] = source(ARGUMENTS, &origin, first + tap);
            INDEPENDENT for (index column = 0; column < COLUMNS; column++) {
                word sum = first == 0 ? 0 : sums[column];
                UNROLLED for (int tap = 0; tap < BUNDLE; tap++)
                    sum = MULTIPLY_ADD_ONE(pixels[tap][column],
                                           RIGHT[(first + tap) * COLUMNS + column], sum);
                if (BUNDLE == TAPS) epilogue(ARGUMENTS, row, column, (const void *)&sum);
                else sums[column] = sum;
            }
        }
        if (BUNDLE < TAPS) {
            INDEPENDENT for (index column = 0; column < COLUMNS; column++)
                epilogue(ARGUMENTS, row, column, (const void *)(sums + column));
        }
    }
}
