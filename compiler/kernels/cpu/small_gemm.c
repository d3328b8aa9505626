// The product of gemm.c, for bytes and few weights. The inner index is taken whole, and the
// epilogue takes the sums from their registers, which hold a whole panel.

_Static_assert(STRIP == PANEL, "a tile is one strip");

// Rows past a short tile's end repeat its first, and are dropped.
INLINE int has_row(int row, index height) { return row < LEAST_HEIGHT || row < height; }

INLINE void run_tile(PARAMETERS, const Task *task, index first, index height, const word *right,
                     const index count) {
    const int vectors = (count + LANES - 1) / LANES;
    vector sums[TILE_ROWS][STRIP_VECTORS];
    Origin origins[TILE_ROWS];
    word line[PANEL] = {0};
#if HAS_FIRST_SUMS
    for (index at = 0; at < count; at++)
        line[at] = FIRST_SUMS[task->batch * COLUMNS + task->column + at];
#endif
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        origins[row] = locate(ARGUMENTS, task->batch, first + (has_row(row, height) ? row : 0));
        UNROLLED for (int at = 0; at < vectors; at++) sums[row][at] = load(line + at * LANES);
    }
    // This keeps gcc from loading the panel once for all tiles, and spilling it.
    __asm__("" : "+r"(right));
    ROLLED for (index segment = 0; segment < SEGMENTS; segment++) {
        const word *rows[TILE_ROWS];
        UNROLLED for (int row = 0; row < TILE_ROWS; row++)
            rows[row] = source(ARGUMENTS, origins + row, segment);
        _Pragma("GCC unroll 2") for (index step = 0; step < RUN; step++, right += vectors * LANES)
            multiply_step(sums, rows, step, right, TILE_ROWS, vectors);
    }
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        if (!has_row(row, height)) break;
        UNROLLED for (int at = 0; at < vectors; at++) store(line + at * LANES, sums[row][at]);
        finish_columns(ARGUMENTS, task->batch * BATCH_ROWS + first + row,
                       task->batch * BATCH_COLUMNS + task->column, count, line);
    }
}

INLINE void run_tiles(PARAMETERS, const Task *task, Split split, const index count) {
    const word *right = stored_chunk(ARGUMENTS, task->batch, task->column, 0, task->width);
    // The blocks of a group share in fetching the next panel, a few lines with each tile.
    const char *ahead = stored_chunk(ARGUMENTS, task->next_batch, task->next_column, 0, 0);
    const u32 lines = SEGMENTS * RUN * PANEL * sizeof(word) / 64 / GROUP_BLOCKS;
    const u32 tile_lines = PANELS > 1 ? (lines + task->tiles) / (u32)(task->tiles + 1) : 0;
    ahead += task->member * lines * 64;
    ROLLED for (index tile = task->first_tile; tile < task->first_tile + task->tiles; tile++) {
        ROLLED for (u32 line = 0; line < tile_lines; line++, ahead += 64)
            __builtin_prefetch(ahead, 0, 2);
        run_tile(ARGUMENTS, task, first_row(split, tile), tile_height(split, tile), right, count);
    }
}

INLINE void run_task(PARAMETERS, i64 number, void *scratch) {
    const Split split = split_rows(ROWS);
    const Task task = find_task(ARGUMENTS, number, split.tiles);
    if (task.count == PANEL) run_tiles(ARGUMENTS, &task, split, PANEL);
    else if (HAS_PARTIAL_PANEL) run_tiles(ARGUMENTS, &task, split, COLUMNS % PANEL);
}
