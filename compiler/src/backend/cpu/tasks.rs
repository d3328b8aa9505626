//! Cutting a product into the tasks of `tasks.h`. No result depends on how it is cut.

use super::{LEAST_PANEL, PANEL, TILE_ROWS};
use crate::backend::epilogue;
use crate::emit::{Kernel, template};
use crate::graph::Size;
use crate::schedule::Contraction;

/// Blocks shrink until there are this many tasks, which keeps 16 threads evenly busy.
const WANTED_TASKS: usize = 48;
/// For the sake of this many tasks, blocks may shrink to the fewest tiles that pay at all.
const LEAST_TASKS: usize = 6;
const LEAST_BLOCK_TILES: usize = 2;

template! {
    pub struct Shapes for "cpu/split.h" { tile_rows: usize, panel: usize, least_panel: usize }
}

template! {
    pub struct InnerLoop for "cpu/tile.h" {
        /// Shorter tiles are computed as if they had this many rows, which saves compiling a loop.
        least_height: usize,
        /// Whether the right operand comes from afar.
        fetches_ahead: bool,
        /// Else it stops in the second-level cache, and leaves the first to the present chunk.
        fetches_to_first_level: bool,
        /// Whether some width is no multiple of a panel.
        has_narrow_panels: bool,
    }
}

template! {
    struct TaskOrder for "cpu/tasks.h" { groups: Size, group_blocks: Size }
}

template! {
    struct Results for "cpu/results.h" { rows: Size, columns: Size, has_partial_panel: bool }
}

/// Gives the kernel `finish_columns`, and `finish_row` for a product of this size.
pub fn add_results(kernel: &mut Kernel, contraction: &Contraction, rows: &Size, columns: &Size) {
    let finish = epilogue::generate_scalar(kernel, contraction);
    kernel.add(finish);
    let has_partial_panel = !columns.is_multiple_of(PANEL);
    kernel.add(Results { rows: rows.clone(), columns: columns.clone(), has_partial_panel });
}

impl Shapes {
    pub fn with_rows(tile_rows: usize) -> Self {
        Self { tile_rows, panel: PANEL, least_panel: LEAST_PANEL }
    }
}

impl InnerLoop {
    /// The loop for any height and width, with its operands near.
    pub const GENERAL: Self = Self {
        least_height: 1,
        fetches_ahead: false,
        fetches_to_first_level: false,
        has_narrow_panels: true,
    };
}

pub struct Tasks<'a> {
    pub batches: &'a Size,
    pub rows: &'a Size,
    pub columns: &'a Size,
    pub least_height: usize,
    pub fetches_to_first_level: bool,
    /// The fewest and the most tiles that a block should have.
    pub block_tiles: [usize; 2],
    /// About how many tiles meet one panel before the next panel's turn.
    pub group_tiles: Size,
}

impl Tasks<'_> {
    /// Adds the tiles, the tasks and the epilogue to a kernel, and returns the number of tasks.
    pub fn add_to(&self, kernel: &mut Kernel, contraction: &Contraction) -> Size {
        let tiles = self.rows.ceiling_divide(TILE_ROWS);
        let panels = self.columns.ceiling_divide(PANEL);
        let [fewest, most] = self.block_tiles;
        let blocks_for = |tasks: usize, block_tiles: usize| {
            let wanted = Size::from(tasks).ceiling_divide((self.batches * &panels).maximum(1));
            wanted.minimum(tiles.floor_divide(block_tiles))
        };
        let blocks = blocks_for(WANTED_TASKS, fewest)
            .maximum(blocks_for(LEAST_TASKS, LEAST_BLOCK_TILES))
            .maximum(tiles.ceiling_divide(most));
        let groups = tiles.ceiling_divide(&self.group_tiles).minimum(&blocks);
        let group_blocks = blocks.ceiling_divide(groups.maximum(1));
        let tasks = self.batches * panels * &groups * &group_blocks;

        let padded = self.columns.ceiling_divide(LEAST_PANEL) * LEAST_PANEL;
        kernel.add(Shapes::with_rows(TILE_ROWS));
        kernel.add(InnerLoop {
            least_height: self.least_height,
            fetches_ahead: true,
            fetches_to_first_level: self.fetches_to_first_level,
            has_narrow_panels: !padded.is_multiple_of(PANEL),
        });
        add_results(kernel, contraction, self.rows, self.columns);
        kernel.add(TaskOrder { groups, group_blocks });
        tasks
    }
}
