// Matrix products and convolutions: ROWS by COLUMNS for each batch or group.
//
// The inner index is SEGMENTS runs of RUN adjacent words, which `locate` and `source` find in the
// left operand. It is taken in chunks, so that a chunk of the right operand stays in cache for all
// of a task's tiles while the next chunk is fetched.

#define IS_ONE_CHUNK (CHUNK_SEGMENTS >= SEGMENTS && CHUNK_STEPS >= RUN)

_Static_assert(sizeof(Origin) <= ORIGIN_BYTES, "origins must fit their part of the scratch memory");

// A file in right/ supplies `stored_chunk` and `stage_step`.
INLINE const word *right_chunk(PARAMETERS, const Task *task, index first, index steps,
                               word *staged) {
#if !IS_STAGED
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

// `first` is the next chunk's first step, or zero if the next task comes first.
INLINE void fetch_next_chunk(PARAMETERS, Tile *tile, const Task *task, index first) {
    const char *next = stored_chunk(ARGUMENTS, task->next_batch, task->next_column, 0, 0);
    index bytes = CHUNK_SEGMENTS * CHUNK_STEPS * task->width * STORED_BITS / 8;
    if (IS_ONE_CHUNK) {
        // The panel stays in cache for the whole group, whose blocks share in fetching the next.
        bytes = (u64)bytes / GROUP_BLOCKS;
        next += task->member * bytes;
    } else if (first > 0 || task->member + 1 < GROUP_BLOCKS) {
        next = stored_chunk(ARGUMENTS, task->batch, task->column, first, task->width);
    }
    fetch_during(tile, task->tiles, next, bytes);
}

#if SKIPS_PADDING
INLINE int is_all(const word *const *rows, const word *padding) {
    int found = 1;
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) found &= rows[row] == padding;
    return found;
}

// Leaves out the first and last segments in which every row reads `padding`.
INLINE void multiply_inside(Tile *tile, index height, const word *padding) {
    Tile inside = *tile;
    while (inside.segments > 0 && is_all(inside.rows, padding)) {
        inside.segments--;
        inside.rows += TILE_ROWS;
        inside.right += inside.steps * inside.width;
    }
    while (inside.segments > 0 && is_all(inside.rows + (inside.segments - 1) * TILE_ROWS, padding))
        inside.segments--;
    if (inside.segments > 0 || !inside.resumes) multiply_tile(&inside, height);
    tile->ahead = inside.ahead;
}
#endif

INLINE void run_task(PARAMETERS, i64 number, void *scratch) {
    const Split split = split_rows(ROWS);
    const Task task = find_task(ARGUMENTS, number, split.tiles);
    const index column = task.batch * BATCH_COLUMNS + task.column;
    word *sums = part_at(scratch, SUMS_AT), *staged = part_at(scratch, STAGED_AT);
    Origin *origins = part_at(scratch, ORIGINS_AT);
    const word **rows = part_at(scratch, POINTERS_AT);

    ROLLED for (index at = 0; at < task.tiles; at++) {
        index first = first_row(split, task.first_tile + at);
        index last = first + tile_height(split, task.first_tile + at) - 1;
        ROLLED for (int row = 0; row < TILE_ROWS; row++)
            origins[at * TILE_ROWS + row] = locate(ARGUMENTS, task.batch, least(first + row, last));
    }

    Tile tile = {.rows = rows, .width = task.width, .sums_stride = PANEL};
    index segment = 0, start = 0;
    for (int is_last = 0; !is_last;) {
        tile.segments = least(CHUNK_SEGMENTS, SEGMENTS - segment);
        tile.steps = least(CHUNK_STEPS, RUN - start);
        const index done = segment * RUN + start, steps = tile.segments * tile.steps;
        is_last = done + steps == SEGMENTS * RUN;
        tile.resumes = done > 0;
        tile.right = right_chunk(ARGUMENTS, &task, done, steps, staged);
        fetch_next_chunk(ARGUMENTS, &tile, &task, is_last ? 0 : done + steps);

        ROLLED for (index at = 0; at < task.tiles; at++) {
            const index first = task.batch * BATCH_ROWS + first_row(split, task.first_tile + at);
            const index height = tile_height(split, task.first_tile + at);
            ROLLED for (index part = 0; part < tile.segments; part++) {
                UNROLLED for (int row = 0; row < TILE_ROWS; row++)
                    rows[part * TILE_ROWS + row] =
                        (const word *)source(ARGUMENTS, origins + at * TILE_ROWS + row,
                                             segment + part) +
                        start;
            }
            if (is_last) {
                ROLLED for (index row = 0; row < height; row++)
                    prepare_row(ARGUMENTS, first + row, column, task.width);
            }
            tile.sums = sums + (IS_ONE_CHUNK ? 0 : at * TILE_ROWS * PANEL);
#if HAS_FIRST_SUMS
            if (done == 0) {
                tile.resumes = 1;
                for (int row = 0; row < TILE_ROWS; row++)
                    for (index lane = 0; lane < task.count; lane++)
                        tile.sums[row * PANEL + lane] =
                            FIRST_SUMS[task.batch * COLUMNS + task.column + lane];
            }
#endif
#if SKIPS_PADDING
            multiply_inside(&tile, height, (const word *)PADDING + start);
#else
            multiply_tile(&tile, height);
#endif
            if (is_last) {
                ROLLED for (index row = 0; row < height; row++)
                    finish_row(ARGUMENTS, first + row, column, task.count, tile.sums + row * PANEL);
            }
        }

        start += CHUNK_STEPS;
        if (start >= RUN) {
            start = 0;
            segment += CHUNK_SEGMENTS;
        }
    }
}
