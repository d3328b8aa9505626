//! Attention for a few queries over many keys, as in decoding.

use super::append::Append;
use super::attention::Steps;
use super::matmul::Joining;
use super::tiling::{BlockTile, TILE};
use super::{Heads, KeyRanges, Multiplier};
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant, epilogue};
use crate::emit::template;
use crate::graph::{ElementType, Index, Size};
use crate::schedule::{Contraction, View};

/// The most heads that share a block. Each then has room for two queries.
const MOST_GROUP: usize = TILE / 2;
/// The most blocks that share one cache.
const MOST_SPLITS: usize = 32;
/// Caches are split until each processor has this many blocks.
const PROCESSOR_BLOCKS: usize = 2;

template! {
    struct MainLoop for "gpu/decode_attention.cu" {
        group: usize,
        splits: Size,
        /// The size of a `Summary`.
        summary_floats: usize,
        /// The points of `append` for one cache, if the kernel does that.
        appended: Option<Size>,
        computes_query: bool,
    }
}

tiling! {
    pub struct Tiling {
        /// In a block.
        warps,
        /// Those that a warp takes at a time.
        keys,
    }
}

pub struct DecodeAttention {
    multiplier: Multiplier,
    heads: Heads,
    /// How many adjacent batches have the same keys and values.
    group: usize,
    append: Option<Append>,
}

impl DecodeAttention {
    fn tile(&self) -> BlockTile {
        self.heads.tile(self.multiplier, 1)
    }

    /// A summary has two more numbers than columns, and is whole chunks.
    fn summary_floats(&self) -> usize {
        self.tile().columns + 4
    }

    /// The summaries of the warps take the place of the operands.
    fn shared_bytes(&self, Tiling { warps, keys }: Tiling) -> usize {
        let summaries = warps * TILE * self.summary_floats() * size_of::<f32>();
        self.heads.operand_bytes(self.multiplier, self.tile(), warps * keys, false).max(summaries)
    }
}

fn largest_group(heads: &Heads) -> usize {
    let is_shared = |&group: &usize| {
        // The axes of the views have lower ids.
        let outer = Index::new(2, heads.batches().floor_divide(group));
        let member = Index::new(3, group.into());
        let start = [Size::from(&outer) * group + &member, 0.into()];
        let is_same = |view: &View| !view.offset_at(&start).depends_on(&member);
        heads.batches().is_multiple_of(group) && is_same(&heads.key) && is_same(&heads.value)
    };
    (2..=MOST_GROUP).rev().find(is_shared).unwrap_or(1)
}

impl Method for DecodeAttention {
    const NAME: &str = "decode_attention";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let multiplier = Multiplier::of(lowering.chip, contraction);
        let append = Append::of(multiplier, contraction);
        if !multiplier.decodes_on_tiles() || contraction.leader.is_some() && append.is_none() {
            return Ok(None);
        }
        // In an encoder, so few rows also mean so few keys, and any kernel is quick.
        let may_decode =
            |heads: &Heads| heads.rows != heads.keys || heads.rows.at_most(TILE / MOST_GROUP);
        let heads = Heads::prepare(lowering, contraction)?.filter(may_decode);
        let heads = heads.filter(|heads| !heads.rounds_weights);
        let method =
            heads.map(|heads| Self { multiplier, group: largest_group(&heads), heads, append });
        // Blocks that share wide heads would all store the same rows.
        Ok(method.filter(|it| {
            let is_narrow = it.heads.columns.at_most(it.tile().columns);
            it.append.iter().all(|append| is_narrow && append.is_by_slab(&it.heads, it.group))
        }))
    }

    fn guard(&self) -> Size {
        self.heads.rows.less_or_equal(TILE / self.group)
    }

    fn tilings(&self) -> Vec<Tiling> {
        let least_keys = self.multiplier.least_keys();
        let takes_more = least_keys == TILE && self.multiplier.element_bytes() == 2;
        let mut all = Vec::from_iter(takes_more.then_some(Tiling { warps: 8, keys: 2 * TILE }));
        all.extend([8, 4, 2, 1].map(|warps| Tiling { warps, keys: least_keys }));
        // One warp takes the largest head.
        all.retain(|&tiling| self.shared_bytes(tiling) <= self.multiplier.gpu.shared_bytes);
        all
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Self { multiplier, heads, group, append } = self;
        let Tiling { warps, keys } = band.tiling;
        let tile = self.tile();
        let across = heads.columns.ceiling_divide(tile.columns);
        let tiles = heads.batches().floor_divide(*group) * across * heads.rows.minimum(1);
        let wanted_blocks = PROCESSOR_BLOCKS * multiplier.gpu.processors;
        let splits = Size::from(wanted_blocks).floor_divide(tiles.maximum(1)).clamp(1, MOST_SPLITS);
        let blocks = tiles * &splits;

        let threads = warps * multiplier.gpu.warp_size();
        let mut kernel = lowering.chip.kernel(Self::NAME);
        append.iter().for_each(|append| append.generate(&mut kernel));
        epilogue::generate_score(&mut kernel, &contraction.scores(), None);
        let mut kernel = heads.kernel(kernel, *multiplier, contraction, threads, 4);
        let shared_bytes =
            tile.add_to(&mut kernel, multiplier.unit(), self.shared_bytes(band.tiling));
        kernel.add(KeyRanges::find(lowering, contraction)?);
        // Copies into padded rows are slower, which matters when there is little else to do.
        kernel.add(Steps {
            block_keys: warps * keys,
            warp_keys: keys,
            swizzles_keys: heads.depth_chunks(*multiplier).is_multiple_of(8),
            swizzles_values: (tile.columns / multiplier.chunk()).is_multiple_of(8),
            transposes_values: false,
            keeps_queries: false,
            packs_mask: false,
        });
        let summary_floats = self.summary_floats();
        let floats = blocks.minimum(wanted_blocks) * (TILE * summary_floats) * &band.guard;
        kernel.add(Joining::new(lowering, ElementType::F32, floats, wanted_blocks / 2)?);
        kernel.add(MainLoop {
            group: *group,
            splits,
            summary_floats,
            appended: append.as_ref().map(Append::points),
            computes_query: append.as_ref().is_some_and(Append::has_query),
        });
        Ok(Variant::new(kernel, blocks, threads).with_scratch(shared_bytes))
    }
}
