// The products of gemm.c on the instructions of blocks/, for a constant right operand.
//
// Those instructions want rows at even distances and of whole vectors. So each tile of rows is
// packed, a chunk of the depth at a time, and then meets TASK_PANELS panels while it is in the
// first-level cache. A run is RUN_BYTES long, and may start anywhere in a word of the packed row.

#define DEPTH_BYTES (SEGMENTS * RUN_BYTES)
#define IS_ONE_CHUNK (CHUNK_STEPS >= STORED_STEPS)
#define TASK_COLUMNS (TASK_PANELS * PANEL)
#define TASKS_ACROSS ((COLUMNS + TASK_COLUMNS - 1) / TASK_COLUMNS)

INLINE void pack_rows(PARAMETERS, const Block *block, index batch, index first_row, index step) {
    Origin origins[TILE_ROWS];
    ROLLED for (index row = 0; row < block->height; row++)
        origins[row] = locate(ARGUMENTS, batch, first_row + row);
    const index first = step * sizeof(word);
    const index bytes = IS_ONE_CHUNK ? DEPTH_BYTES : least(block->steps * 4, DEPTH_BYTES - first);
    const int has_whole_runs = IS_ONE_CHUNK || CHUNK_STEPS * 4 % RUN_BYTES == 0;
    index segment = (u64)first / RUN_BYTES, start = has_whole_runs ? 0 : (u64)first % RUN_BYTES;
    ROLLED for (index done = 0; done < bytes; segment++, start = 0) {
        const index count = has_whole_runs ? RUN_BYTES : least(RUN_BYTES - start, bytes - done);
        ROLLED for (index row = 0; row < block->height; row++) {
            const char *from = source(ARGUMENTS, origins + row, segment);
            copy_run((char *)(block->left + row * LEFT_STRIDE) + done, from + start, count);
        }
        done += count;
    }
    ROLLED for (index row = 0; DEPTH_BYTES % 64 && row < block->height; row++)
        pad_row(block->left + row * LEFT_STRIDE, bytes);
}

// The tiles of a task share in fetching a panel's next chunk, or else the next task's first.
INLINE void plan_fetching(PARAMETERS, Block *block, index batch, index column, index step,
                          index tile, index tiles) {
    if (step + CHUNK_STEPS < STORED_STEPS) step += CHUNK_STEPS;
    else step = 0, column += TASK_COLUMNS;
    if (column >= COLUMNS) column %= TASK_COLUMNS;
    const u32 lines = BLOCK_STEPS * 32 * sizeof(word) / 64;
    block->ahead_lines = FETCHES_AHEAD ? (lines + (u32)tiles - 1) / (u32)tiles : 0;
    block->ahead = (const char *)stored_chunk(ARGUMENTS, batch, column, step, block->width) +
                   tile * block->ahead_lines * (CHUNK_STEPS / BLOCK_STEPS) * (PANEL / 32) * 64;
}

INLINE void run_task(PARAMETERS, i64 number, void *scratch) {
    const u64 rest = (u64)number / TASKS_ACROSS, down = rest % TASKS_DOWN;
    const index batch = rest / TASKS_DOWN, first_column = (u64)number % TASKS_ACROSS * TASK_COLUMNS;
    const index end_column = least(first_column + TASK_COLUMNS, COLUMNS);
    const u64 all_tiles = (ROWS + TILE_ROWS - 1) / TILE_ROWS;
    const index first_tile = down * all_tiles / TASKS_DOWN;
    const index tiles = (down + 1) * all_tiles / TASKS_DOWN - first_tile;

    Block block = {.left = part_at(scratch, LEFT_AT), .left_stride = LEFT_STRIDE};
    block.sums_stride = PANEL;
    begin_blocks();
    ROLLED for (index step = 0; step < STORED_STEPS; step += CHUNK_STEPS) {
        const int is_last = step + CHUNK_STEPS >= STORED_STEPS;
        block.steps = least(CHUNK_STEPS, STORED_STEPS - step);
        block.resumes = step > 0;
        block.sums = part_at(scratch, SUMS_AT);
        ROLLED for (index tile = 0; tile < tiles; tile++) {
            const index first_row = (first_tile + tile) * TILE_ROWS;
            block.height = least(ROWS - first_row, TILE_ROWS);
            pack_rows(ARGUMENTS, &block, batch, first_row, step);
            arrange_left(&block);
            ROLLED for (index column = first_column; column < end_column; column += PANEL) {
                const index count = least(COLUMNS - column, PANEL);
                const index row = batch * BATCH_ROWS + first_row;
                const index result_column = batch * BATCH_COLUMNS + column;
                block.width = round_up(count, LEAST_PANEL);
                block.right = stored_chunk(ARGUMENTS, batch, column, step, block.width);
                plan_fetching(ARGUMENTS, &block, batch, column, step, tile, tiles);
                ROLLED for (index at = 0; is_last && at < block.height; at++)
                    prepare_row(ARGUMENTS, row + at, result_column, block.width);
                multiply_block(&block);
                ROLLED for (index at = 0; is_last && at < block.height; at++)
                    finish_row(ARGUMENTS, row + at, result_column, count, block.sums + at * PANEL);
                if (!IS_ONE_CHUNK) block.sums += TILE_ROWS * PANEL;
            }
        }
    }
    end_blocks();
}
