// Stages a right operand that is known only at run time, and so has no panels to fetch ahead.

#define STORED_BITS 0
#define STAGED_STEPS 1

INLINE const void *stored_chunk(PARAMETERS, index batch, index column, index first, index width) {
    return RIGHT;
}

// `right_offset` is negative for a row that only pads the inner index.
INLINE void stage_step(PARAMETERS, const Task *task, index step, word *restrict to) {
#if INTEGERS
    const u32 bits = 32 / INTEGERS, mask = ~0u >> (32 - bits);
    for (index at = 0; at < task->width; at++) to[at] = 0;
    UNROLLED for (int part = 0; part < INTEGERS; part++) {
        index offset = right_offset(ARGUMENTS, task->batch, step * INTEGERS + part);
        if (offset < 0) continue;
        KEEP_BRANCH;
        for (index at = 0; at < task->count; at++)
            to[at] |= (RIGHT[offset + task->column + at] & mask) << bits * part;
    }
#else
    for (index at = task->count; at < task->width; at++) to[at] = 0;
    index offset = right_offset(ARGUMENTS, task->batch, step);
    INDEPENDENT for (index at = 0; at < task->count; at++)
        to[at] = RIGHT[offset + task->column + at];
#endif
}
