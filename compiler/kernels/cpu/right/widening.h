// Stages panels whose elements are narrower than those that this level multiplies.

#define STAGED_STEPS 1

#if STORED_BITS < 32 && INTEGERS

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

#elif STORED_BITS < 32 && !RIGHT_IS_HALF

INLINE void stage_step(PARAMETERS, const Task *task, index step, word *restrict to) {
    const u32 *pairs = stored_chunk(ARGUMENTS, task->batch, task->column, step, task->width);
    const int shift = step % 2 ? 0 : 16;
    INDEPENDENT for (index at = 0; at < task->width; at++)
        to[at] = f32_from_bits(pairs[at] << shift & 0xffff0000);
}

#elif STORED_BITS < 32

INLINE void stage_step(PARAMETERS, const Task *task, index step, word *restrict to) {
    const u16 *from = stored_chunk(ARGUMENTS, task->batch, task->column, step, task->width);
#ifdef __F16C__
    typedef u16 halves __attribute__((vector_size(2 * LANES)));
    for (index at = 0; at < task->width; at += LANES) {
        vector floats;
        __asm__("vcvtph2ps %1, %0" : "=v"(floats) : "m"(*(const halves *)(from + at)));
        store(to + at, floats);
    }
#else
    INDEPENDENT for (index at = 0; at < task->width; at++) to[at] = half_to_float(from[at]);
#endif
}

#endif
