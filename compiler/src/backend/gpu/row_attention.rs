//! Attention for one query at a time, for decoding where tiles do not suit.

use super::matmul::Joining;
use super::{Heads, KeyRanges, Multiplier};
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant, epilogue};
use crate::emit::template;
use crate::graph::{ElementType, Size};
use crate::schedule::Contraction;

/// Up to this many queries, each reads the keys by itself.
const MOST_ROWS: usize = 2;
const THREADS: usize = 256;
/// Blocks share a row of more keys than this, if there are few rows in all batches.
const MOST_UNSPLIT_KEYS: usize = 512;
const MOST_SPLIT_ROWS: usize = 64;

template! {
    struct MainLoop for "gpu/attention_row.cu" {
        key_threads: usize,
        keys_at_once: usize,
        splits: usize,
        /// The size of a block's `Summary`.
        summary_floats: usize,
    }
}

tiling! {
    pub struct Tiling {
        /// The chunks of keys that a thread has in flight.
        loads,
        /// The blocks that share a row.
        splits,
    }
}

pub struct RowAttention<const IS_SPLIT: bool>(Heads);

impl<const IS_SPLIT: bool> Method for RowAttention<IS_SPLIT> {
    const NAME: &str = "attention_row";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        if Multiplier::of(lowering.chip, contraction).decodes_on_tiles() {
            return Ok(None);
        }
        // In an encoder, so few rows also mean so few keys, and any kernel is quick.
        let may_decode =
            |heads: &Heads| heads.rows != heads.keys || heads.rows.as_usize().is_some();
        let heads = Heads::prepare(lowering, contraction)?.filter(may_decode);
        Ok(heads.filter(|heads| !heads.rounds_weights).map(Self))
    }

    fn guard(&self) -> Size {
        let Heads { rows, keys, .. } = &self.0;
        let is_long = Size::from(MOST_UNSPLIT_KEYS).less(keys)
            * (self.0.batches() * rows).less_or_equal(MOST_SPLIT_ROWS);
        rows.less_or_equal(MOST_ROWS) * if IS_SPLIT { is_long } else { 1.into() }
    }

    fn tilings(&self) -> Vec<Tiling> {
        let splits: &[usize] = if IS_SPLIT { &[8, 16, 4] } else { &[1] };
        let with = |loads| splits.iter().map(move |&splits| Tiling { loads, splits });
        [4, 8, 2].into_iter().flat_map(with).collect()
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Self(heads) = self;
        let Tiling { loads, splits } = band.tiling;
        let multiplier = Multiplier::of(lowering.chip, contraction);
        let chunks = heads.depth.max(heads.width) / multiplier.chunk();
        let key_threads = chunks.next_power_of_two().clamp(4, 32);
        let blocks = heads.batches() * &heads.rows * splits;
        // A summary has two more numbers, and is whole chunks.
        let summary_floats = heads.width + 4;
        let mut kernel = lowering.chip.kernel("attention_row");
        epilogue::generate_score(&mut kernel, &contraction.scores(), None);
        let mut kernel = heads.kernel(kernel, multiplier, contraction, THREADS, 1);
        kernel.add(KeyRanges::find(lowering, contraction)?);
        if IS_SPLIT {
            let floats = &blocks * summary_floats * &band.guard;
            kernel.add(Joining::new(lowering, ElementType::F32, floats, MOST_SPLIT_ROWS)?);
        }
        let keys_at_once = loads / chunks.div_ceil(key_threads);
        kernel.add(MainLoop { key_threads, keys_at_once, splits, summary_floats });
        Ok(Variant::new(kernel, blocks, THREADS))
    }
}
