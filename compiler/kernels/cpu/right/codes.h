// Stages codes of STORED_BITS. The scales and zero points are in panels too, with a row for each
// block. Chunks start on whole words of codes, so each call takes all the steps in one.

INLINE float zero_point_at(PARAMETERS, index at) {
#if !HAS_ZERO_POINTS
    return ZERO_POINT;
#elif ZERO_POINTS_ARE_BFLOAT
    return bfloat_to_float(ZERO_POINTS[at]);
#else
    return ZERO_POINTS[at];
#endif
}

#define STAGED_STEPS PACKED_STEPS
INLINE void stage_step(PARAMETERS, const Task *task, index step, word *restrict to) {
    const u32 *codes = stored_chunk(ARGUMENTS, 0, task->column, step, task->width);
    const index block =
        task->column * (STORED_STEPS / BLOCK_SIZE) + (u64)step / BLOCK_SIZE * task->width;
    INDEPENDENT for (index at = 0; at < task->width; at++) {
        const float zero_point = zero_point_at(ARGUMENTS, block + at), scale = SCALES[block + at];
        const u32 packed = codes[at];
        UNROLLED for (int part = 0; part < PACKED_STEPS; part++) {
            float code = (i32)(packed >> part * STORED_BITS & ((1 << STORED_BITS) - 1));
            to[part * task->width + at] = (code - zero_point) * scale;
        }
    }
}
