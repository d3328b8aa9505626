// The right operand of a product, a chunk at a time.
//
// A constant is stored in panels, each of them row-major with its own width, and with four rows
// of bytes in a word. All levels read the same panels. Where those do not hold the words that this
// level multiplies, or the operand is no constant, each chunk is staged in scratch memory.

#ifndef RIGHT_IN_ROWS
// A column has STORED_STEPS steps of STORED_BITS each, with PACKED_STEPS of them side by side.
INLINE const void *stored_chunk(PARAMETERS, index batch, index column, index first, index width) {
    u64 before = (batch * round_up(COLUMNS, LEAST_PANEL) + column) * STORED_STEPS;
    u64 within = (u64)first / PACKED_STEPS * PACKED_STEPS * width;
    return (const char *)RIGHT + (before + within) * STORED_BITS / 8;
}
#endif

#if defined(RIGHT_IN_ROWS)

INLINE const void *stored_chunk(PARAMETERS, index batch, index column, index first, index width) {
    return RIGHT;
}

// `right_offset` is negative for a row that only pads the inner index.
INLINE void stage_step(PARAMETERS, const Task *task, index step, word *restrict to) {
#ifdef INTEGERS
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

#elif defined(BLOCK_SIZE)

// Codes of STORED_BITS. The scales and zero points are in panels too, with a row for each block.
// Chunks start on whole words of codes, so each call takes all the steps in one.
#define STAGED_STEPS PACKED_STEPS
INLINE void stage_step(PARAMETERS, const Task *task, index step, word *restrict to) {
    const u32 *codes = stored_chunk(ARGUMENTS, 0, task->column, step, task->width);
    const index block =
        task->column * (STORED_STEPS / BLOCK_SIZE) + (u64)step / BLOCK_SIZE * task->width;
    INDEPENDENT for (index at = 0; at < task->width; at++) {
        const float zero_point = ZERO_POINT(block + at), scale = SCALES[block + at];
        const u32 packed = codes[at];
        UNROLLED for (int part = 0; part < PACKED_STEPS; part++) {
            float code = (i32)(packed >> part * STORED_BITS & ((1 << STORED_BITS) - 1));
            to[part * task->width + at] = (code - zero_point) * scale;
        }
    }
}

#elif STORED_BITS < 32 && defined(INTEGERS)

INLINE void stage_step(PARAMETERS, const Task *task, index step, word *restrict to) {
    const u32 *quads = stored_chunk(ARGUMENTS, task->batch, task->column, step, task->width);
    const int shift = (u64)step * STORED_BITS % 32;
    INDEPENDENT for (index at = 0; at < task->width; at++) {
        u32 bytes = quads[at] >> shift;
        i32 first = RIGHT_IS_SIGNED ? (i32)(bytes << 24) >> 24 : (i32)(bytes & 255);
        i32 second = RIGHT_IS_SIGNED ? (i32)(bytes << 16) >> 24 : (i32)(bytes >> 8 & 255);
        to[at] = INTEGERS == 1 ? (u32)first : (first & 0xffff) | (u32)second << 16;
    }
}

#elif STORED_BITS < 32

INLINE void stage_step(PARAMETERS, const Task *task, index step, word *restrict to) {
    const u16 *from = stored_chunk(ARGUMENTS, task->batch, task->column, step, task->width);
#if RIGHT_IS_HALF && defined(__F16C__)
    typedef u16 halves __attribute__((vector_size(2 * LANES)));
    for (index at = 0; at < task->width; at += LANES) {
        vector floats;
        __asm__("vcvtph2ps %1, %0" : "=v"(floats) : "m"(*(const halves *)(from + at)));
        store(to + at, floats);
    }
#else
    INDEPENDENT for (index at = 0; at < task->width; at++)
        to[at] = RIGHT_IS_HALF ? half_to_float(from[at]) : bfloat_to_float(from[at]);
#endif
}

#else
#define RIGHT_IS_READY
#endif

#ifndef STAGED_STEPS
#define STAGED_STEPS 1
#endif

INLINE const word *right_chunk(PARAMETERS, const Task *task, index first, index steps,
                               word *staged) {
#ifdef RIGHT_IS_READY
    return stored_chunk(ARGUMENTS, task->batch, task->column, first, task->width);
#else
    // A width that the compiler can see keeps the common case free of inner loops.
    Task whole = *task;
    whole.count = whole.width = PANEL;
    ROLLED for (index step = 0; step < steps; step += STAGED_STEPS) {
        if (task->count == PANEL)
            stage_step(ARGUMENTS, &whole, first + step, staged + step * PANEL);
        else stage_step(ARGUMENTS, task, first + step, staged + step * task->width);
    }
    return staged;
#endif
}
