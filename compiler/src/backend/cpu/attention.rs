//! Attention.

use super::operands::with_runs;
use super::tasks::Tiles;
use super::{LEAST_PANEL, TILE_ROWS};
use crate::graph::{Attention, ElementType, Index, Size};
use crate::schedule::{Contraction, Kernel, Lowering, Result, Variant, View};

const ATTENTION: &str = include_str!("../../../kernels/cpu/attention.c");

/// The keys that are packed at a time. This fixes the order of the sums.
const KEY_BLOCK: usize = 256;
/// The most queries in a task. Each task packs all keys and values anew, so it should have many.
const TASK_ROWS: usize = 22 * TILE_ROWS;
/// Tasks get no smaller than this for the sake of having more of them.
const LEAST_TASK_ROWS: usize = 48;
const WANTED_TASKS: usize = 16;

pub fn lower(lowering: &Lowering, job: &Contraction, settings: &Attention) -> Result<()> {
    let operands = &job.node.operands;
    let [batch @ .., queries, depth] = operands[0].shape() else {
        unreachable!("attention has two axes")
    };
    let keys = &operands[1].shape()[batch.len()];
    let views = operands[..3].iter().map(|operand| with_runs(lowering, operand, ElementType::F32));
    let views = views.collect::<Result<Vec<_>>>()?;

    let mut kernel = lowering.kernel("attention");
    Tiles { least_height: 1, fetches_ahead: false }.include(&mut kernel, true);
    let head = kernel.index(Size::product(batch));
    let at =
        |row: &Index| [Size::from(&head).unflatten(batch), vec![row.into(), 0.into()]].concat();
    for (name, view, rows) in
        [("query", &views[0], queries), ("key", &views[1], keys), ("value", &views[2], keys)]
    {
        let row = kernel.index(rows);
        kernel.input(&name.to_uppercase(), &view.buffer);
        kernel.size_function(&format!("{name}_offset"), &[&head, &row], &view.offset(&at(&row)));
    }
    let query = kernel.index(queries);
    kernel.size_function("result_row", &[&head, &query], &job.row(&at(&query)));
    job.score(&mut kernel, "score");
    job.epilogue(&mut kernel, "epilogue", 1);

    let sharers = sharers(&mut kernel, batch, keys, &views[1..]);
    let (groups, rows) = (Size::product(batch).floor_divide(sharers), queries * sharers);
    let wanted = Size::from(WANTED_TASKS).ceiling_divide(groups.maximum(1));
    let blocks =
        wanted.minimum(rows.floor_divide(LEAST_TASK_ROWS)).maximum(rows.ceiling_divide(TASK_ROWS));
    kernel.size("BLOCKS", &blocks);
    kernel.size("QUERIES", queries);
    kernel.size("KEYS", keys);
    kernel.size("DEPTH", depth);
    kernel.size("COLUMNS", &job.columns);
    kernel.define("SHARERS", sharers);
    kernel.define("KEY_BLOCK", KEY_BLOCK);
    kernel.define("TASK_ROWS", TASK_ROWS);
    kernel.define("ZEROES_MASKED_ROWS", u8::from(settings.zeroes_masked_rows));
    kernel.include(ATTENTION);

    // The state and the sums of each query, a tile of scores, and the packed keys and values.
    let columns = &job.columns + LEAST_PANEL;
    let words = (&columns + 8) * TASK_ROWS
        + TILE_ROWS * (KEY_BLOCK + LEAST_PANEL)
        + (columns + depth) * KEY_BLOCK;
    lowering.launch(vec![Variant {
        scratch_bytes: words * 4,
        ..Variant::new(kernel, groups * blocks, 1)
    }])
}

/// How many neighbouring heads read the same keys and values.
fn sharers(kernel: &mut Kernel, batch: &[Size], keys: &Size, views: &[View]) -> usize {
    let Some((heads, outer)) = batch.split_last() else { return 1 };
    let Some(heads) = heads.as_usize().filter(|&heads| heads <= 1024) else { return 1 };
    let mut any = |extent: &Size| Size::from(&kernel.index(extent));
    let (outer, key): (Vec<Size>, Size) = (outer.iter().map(&mut any).collect(), any(keys));
    let offsets = |head: usize| -> Vec<Size> {
        let at = [&outer[..], &[head.into(), key.clone(), 0.into()]].concat();
        views.iter().map(|view| view.offset(&at)).collect()
    };
    let offsets: Vec<Vec<Size>> = (0..heads).map(offsets).collect();
    let runs = || offsets.chunk_by(|first, second| first == second).map(<[_]>::len);
    runs().min().filter(|&least| runs().all(|length| length == least)).unwrap_or(1)
}
