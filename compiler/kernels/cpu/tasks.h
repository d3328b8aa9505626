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
