// The tasks of a product. Each is a block of tiles times one panel of columns.
//
// A thread gets consecutive tasks. They pass over a group of blocks with one panel, then with the
// next, so that both the group's rows and the panel stay in its cache.

#define PANELS ((COLUMNS + PANEL - 1) / PANEL)

typedef struct {
    index batch, first_tile, tiles;
    // The first column, the number of them, and that number with the padding.
    index column, count, width;
    // The block's place in its group, and the panel that the group meets next.
    index member, next_batch, next_column;
} Task;

INLINE Task find_task(PARAMETERS, u64 number, index tiles) {
    u64 member = number % GROUP_BLOCKS, panel = number / GROUP_BLOCKS % PANELS;
    u64 rest = number / GROUP_BLOCKS / PANELS, group = rest % GROUPS;
    u64 block = group * GROUP_BLOCKS + member, blocks = GROUPS * GROUP_BLOCKS;
    Task task = {
        .batch = rest / GROUPS, .first_tile = block * tiles / blocks, .column = panel * PANEL};
    task.tiles = (block + 1) * tiles / blocks - task.first_tile;
    task.count = COLUMNS % PANEL ? least(COLUMNS - task.column, PANEL) : PANEL;
    task.width = round_up(task.count, LEAST_PANEL);
    task.member = member;
    task.next_batch = task.batch;
    task.next_column = task.column + PANEL;
    if (task.next_column >= COLUMNS) {
        task.next_batch += group + 1 == GROUPS;
        task.next_column = 0;
    }
    return task;
}

// Runs the epilogue on one row of a panel's sums.
INLINE void finish_row(PARAMETERS, index row, index column, index count, word *restrict sums) {
    if (count == PANEL) finish_columns(ARGUMENTS, row, column, PANEL, sums);
    else if (HAS_PARTIAL_PANEL) finish_columns(ARGUMENTS, row, column, COLUMNS % PANEL, sums);
}

// Asks early for what `finish_row` will read and write.
INLINE void prepare_row(PARAMETERS, index row, index column, index width) {
    for (index at = 0; at < width; at += LEAST_PANEL)
        prefetch_epilogue(ARGUMENTS, row, column + at);
}
