// Rounds the ROWS of LEFT, which are DEPTH long, into the runs of rounded.h. A task has TASK_ROWS.

INLINE void round_run(const float *restrict values, Run *restrict run) {
    // As integers, infinity and NaN are the largest, and so spoil the scale as they would a sum.
    i32 largest_bits = 0;
    for (int at = 0; at < RUN_LENGTH; at++) {
        i32 bits = bits_of_f32(values[at]) & 0x7fffffff;
        largest_bits = bits > largest_bits ? bits : largest_bits;
    }
    const float largest = f32_from_bits(largest_bits);
    const float factor = largest > 0x1p-120f ? 127 / largest : 0;
    run->scale = largest / 127;

    // The addition rounds to the nearest integer, and leaves it in the lowest bits.
    i8 bytes[RUN_LENGTH];
    for (int at = 0; at < RUN_LENGTH; at++)
        bytes[at] = bits_of_f32(values[at] * factor + 0x1.8p23f);
    i16 totals[2] = {0, 0};
    for (int at = 0; at < RUN_LENGTH; at++) {
        const i16 is_late = -(at / (WORD_CODES / 2) % 2);
        totals[0] += bytes[at] & ~is_late;
        totals[1] += bytes[at] & is_late;
    }
    run->totals = (u16)totals[0] | (u32)(u16)totals[1] << 16;
    UNROLLED for (int at = 0; at < RUN_LENGTH; at++) {
        const int within = at % WORD_CODES;
        ((i8 *)run->quads)[at] = bytes[at - within + within % 4 * BYTE_CODES + within / 4];
    }
}

INLINE void run_task(PARAMETERS, i64 task, void *scratch) {
    for (index row = task * TASK_ROWS; row < least((task + 1) * TASK_ROWS, ROWS); row++) {
        const float *values = LEFT + left_offset(ARGUMENTS, 0, row);
        Run *runs = (Run *)ROUNDED + row * RUNS;
        ROLLED for (index at = 0; at < DEPTH / RUN_LENGTH; at++)
            round_run(values + at * RUN_LENGTH, runs + at);
        if (DEPTH % RUN_LENGTH == 0) continue;
        float last[RUN_LENGTH] = {0};
        for (int at = 0; at < DEPTH % RUN_LENGTH; at++)
            last[at] = values[(RUNS - 1) * RUN_LENGTH + at];
        round_run(last, runs + RUNS - 1);
    }
}
