//! Cutting a product into the tasks of `tasks.h`. No result depends on how it is cut.

use super::{LEAST_PANEL, PANEL, TILE_ROWS, VECTOR};
use crate::emit::Writer;
use crate::graph::{ScalarKind, Size};
use crate::schedule::{Contraction, Kernel};

const TILE: &str = include_str!("../../../kernels/cpu/tile.h");
const TASKS: &str = include_str!("../../../kernels/cpu/tasks.h");

/// Blocks shrink until there are this many tasks, which keeps 16 threads evenly busy.
const WANTED_TASKS: usize = 48;
/// For the sake of this many tasks, blocks may shrink to the fewest tiles that pay at all.
const LEAST_TASKS: usize = 6;
const LEAST_BLOCK_TILES: usize = 2;

/// The choices that `tile.h` is compiled for.
#[derive(Clone, Copy)]
pub struct Tiles {
    /// Shorter tiles are computed as if they had this many rows, which saves compiling a loop.
    pub least_height: usize,
    pub fetches_ahead: bool,
}

impl Tiles {
    pub fn include(self, kernel: &mut Kernel, has_narrow_panels: bool) {
        kernel.define("LEAST_HEIGHT", self.least_height);
        kernel.define("FETCHES_AHEAD", u8::from(self.fetches_ahead));
        kernel.define("HAS_NARROW_PANELS", u8::from(has_narrow_panels));
        kernel.header(VECTOR);
        kernel.header(TILE);
    }
}

pub struct Tasks<'a> {
    pub batches: &'a Size,
    pub rows: &'a Size,
    pub columns: &'a Size,
    /// The fewest and the most tiles that a block should have.
    pub block_tiles: [usize; 2],
    /// About how many tiles meet one panel before the next panel's turn.
    pub group_tiles: Size,
}

impl Tasks<'_> {
    /// Adds the tiles, the tasks and the epilogue to a kernel, and returns the number of tasks.
    pub fn include(&self, kernel: &mut Kernel, job: &Contraction, tiles: Tiles) -> Size {
        let padded = self.columns.ceiling_divide(LEAST_PANEL) * LEAST_PANEL;
        tiles.include(kernel, !padded.is_multiple_of(PANEL));
        let (tiles, panels) =
            (self.rows.ceiling_divide(TILE_ROWS), self.columns.ceiling_divide(PANEL));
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
        kernel.size("ROWS", self.rows);
        kernel.size("COLUMNS", self.columns);
        kernel.size("GROUPS", &groups);
        kernel.size("GROUP_BLOCKS", &group_blocks);
        kernel.define("BLOCK_TILES", most);
        kernel.define("HAS_PARTIAL_PANEL", u8::from(!self.columns.is_multiple_of(PANEL)));
        job.epilogue(kernel, "epilogue", 1);
        prefetch_epilogue(kernel, job);
        kernel.include(TASKS);
        self.batches * panels * groups * group_blocks
    }
}

/// Generates a function that asks for the output at one place, and for what is added to it there.
fn prefetch_epilogue(kernel: &mut Kernel, job: &Contraction) {
    let (row, column) = (kernel.index(&job.rows), kernel.index(&job.columns));
    let accumulator = kernel.placeholder(job.accumulator_type(), &[]);
    let store = job.epilogue_at(kernel, &(&row).into(), &(&column).into(), accumulator).store;
    let mut places = vec![(store.slot, store.offset.clone())];
    for scalar in store.value.walk() {
        if let ScalarKind::Load { operand, indices } = scalar.kind()
            && scalar.children().is_empty()
            && indices[0] == store.offset
        {
            places.push((*operand, indices[0].clone()));
        }
    }
    kernel.procedure("void", "prefetch_epilogue", &[&row, &column], &[], |writer: &mut Writer| {
        for (slot, offset) in places.into_iter() {
            let offset = writer.size(&offset);
            writer.line(format!("prefetch(buffer_{slot} + {offset});"));
        }
    });
}
