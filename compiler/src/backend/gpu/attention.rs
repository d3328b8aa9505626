//! Attention on tiles, and the operands that all of a GPU's methods for attention share.

use super::multiplier::Unit;
use super::tiling::{BlockTile, TILE};
use super::{CHUNK_BYTES, KeyRanges, Multiplier, generate_masked_score};
use crate::backend::chip::Family;
use crate::backend::matrix::MatrixAxes;
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant, epilogue};
use crate::emit::{Kernel, source, template};
use crate::graph::Size;
use crate::schedule::{Contraction, Operand, View};

const MOST_HEAD_SIZE: usize = 256;

template! {
    /// For each of the batches, `query` [rows, depth], `key` [keys, depth] and `value` [keys, width].
    pub struct Heads for "gpu/heads.h" {
        rows: Size,
        keys: Size,
        /// In whole chunks, as is `width`.
        depth: usize,
        width: usize,
        /// The width without its padding.
        columns: Size,
        query: View,
        key: View,
        value: View,
        /// The distances between their rows.
        query_pitch: Size,
        key_pitch: Size,
        value_pitch: Size,
        zeroes_masked_rows: bool,
        /// Whether each weight goes through `weight_code`, which takes two passes over the keys.
        rounds_weights: bool,
    }
}

template! {
    pub struct Steps for "gpu/attention_tiles.h" {
        block_keys: usize,
        warp_keys: usize,
        /// Otherwise their rows are padded.
        swizzles_keys: bool,
        swizzles_values: bool,
        transposes_values: bool,
        /// In registers.
        keeps_queries: bool,
        /// Whether `score` takes a bit of `mask_word`.
        packs_mask: bool,
    }
}

impl Heads {
    /// Copies the operands that templates cannot read where they are. Gives `None`, having done
    /// nothing, if this is no attention, or its heads have a size that is dynamic or too large.
    pub fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let Some(attention) = contraction.attention() else { return Ok(None) };
        let multiplier = Multiplier::of(lowering.chip, contraction);
        let operands = &contraction.operands;
        let axes = MatrixAxes::of_left(contraction);
        let head_size = |operand: usize| {
            let size = operands[operand].shape()[axes.depth].as_usize();
            let size = size.filter(|size| (1..=MOST_HEAD_SIZE).contains(size))?;
            Some(size.next_multiple_of(multiplier.chunk()))
        };
        let Some((depth, width)) = head_size(0).zip(head_size(2)) else { return Ok(None) };
        let [query, key, value] = [0, 1, 2].map(|position| -> Result<(View, Size)> {
            let operand = &operands[position];
            let view = match Self::in_place(multiplier, contraction, operand) {
                Some(view) => view,
                None => {
                    let dimensions = axes.dimensions(operand.shape());
                    multiplier.arranged(lowering, operand, 0, dimensions)?
                }
            };
            let pitch = view.stride(1).expect("a copy has a pitch");
            Ok((view, pitch))
        });
        let [(query, query_pitch), (key, key_pitch), (value, value_pitch)] = [query?, key?, value?];
        Ok(Some(Self {
            rows: query.axes[1].extent().clone(),
            keys: key.axes[1].extent().clone(),
            depth,
            width,
            columns: contraction.columns.clone(),
            query,
            key,
            value,
            query_pitch,
            key_pitch,
            value_pitch,
            zeroes_masked_rows: attention.zeroes_masked_rows,
            rounds_weights: attention.weight_code.is_some(),
        }))
    }

    /// The operand's rows, if templates can read them where they are.
    pub(super) fn in_place(
        multiplier: Multiplier,
        attention: &Contraction,
        operand: &Operand,
    ) -> Option<View> {
        let view = multiplier.in_place(operand, 0, &MatrixAxes::of_left(attention));
        view.filter(|view| view.stride(1).is_some())
    }

    pub fn batches(&self) -> &Size {
        self.query.axes[0].extent()
    }

    /// Wide heads are shared among blocks, each of which computes the scores again, so that their
    /// sums fit in registers.
    pub(super) fn tile(&self, multiplier: Multiplier, warps: usize) -> BlockTile {
        let has_few_registers =
            multiplier.gpu.family == Family::Rdna && multiplier.unit() == Unit::Fma;
        let parts = self.width.div_ceil(if has_few_registers { 64 } else { 128 });
        let columns = self.width.div_ceil(parts).next_multiple_of(TILE);
        BlockTile { rows: warps * TILE, columns, warps_down: warps, warps_across: 1 }
    }

    /// The chunks of a query or key, in whole steps.
    pub(super) fn depth_chunks(&self, multiplier: Multiplier) -> usize {
        (self.depth / multiplier.chunk()).next_multiple_of(multiplier.unit().step_chunks().max(2))
    }

    /// The size of the three operands in shared memory, if they are padded. Templates check it.
    pub(super) fn operand_bytes(
        &self,
        multiplier: Multiplier,
        tile: BlockTile,
        keys: usize,
        transposes_values: bool,
    ) -> usize {
        let stack =
            |rows: usize, chunks: usize| rows / TILE * (TILE * (chunks + 1) + 2) * CHUNK_BYTES;
        let values = match transposes_values {
            true => stack(tile.columns, keys / multiplier.chunk()),
            false => stack(keys, tile.columns / multiplier.chunk()),
        };
        stack(tile.rows + keys, self.depth_chunks(multiplier)) + values
    }

    /// Continues a kernel that has its `score`. The epilogue takes up to `most_columns` columns.
    pub(super) fn kernel(
        &self,
        mut kernel: Kernel,
        multiplier: Multiplier,
        contraction: &Contraction,
        threads: usize,
        most_columns: usize,
    ) -> Kernel {
        let shape = [self.batches(), &self.rows, &self.columns];
        let place =
            |[batch, row, column]: [Size; 3]| [contraction.row_of_query(&batch, &row), column];
        let epilogue =
            epilogue::generate_vector(&mut kernel, contraction, shape, most_columns, place);
        kernel.add(multiplier.common(threads, epilogue));
        kernel.add(self.clone());
        kernel
    }
}

tiling! {
    pub struct Tiling {
        /// In a block, each with a tile of queries.
        warps,
        /// Those that a block takes at a time.
        keys,
    }
}

pub struct TiledAttention {
    multiplier: Multiplier,
    heads: Heads,
}

impl TiledAttention {
    fn shared_bytes(&self, Tiling { warps, keys }: Tiling) -> usize {
        let Self { multiplier, heads } = self;
        let tile = heads.tile(*multiplier, warps);
        heads.operand_bytes(*multiplier, tile, keys, multiplier.transposes_values())
    }

    /// Where the registers suffice.
    fn keeps_queries(&self) -> bool {
        let most_chunks = match self.multiplier.unit() {
            Unit::Mfma => 32,
            Unit::Wmma | Unit::Mma => 8,
            Unit::Fma => 0,
        };
        self.heads.depth_chunks(self.multiplier) <= most_chunks
    }
}

impl Method for TiledAttention {
    const NAME: &str = "attention";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let multiplier = Multiplier::of(lowering.chip, contraction);
        Ok(Heads::prepare(lowering, contraction)?.map(|heads| Self { multiplier, heads }))
    }

    fn tilings(&self) -> Vec<Tiling> {
        let Self { multiplier, heads } = self;
        let most_keys = match multiplier.unit() {
            Unit::Mma | Unit::Mfma if multiplier.element_bytes() == 2 && heads.depth <= 128 => 64,
            Unit::Fma | Unit::Wmma if heads.depth.max(heads.tile(*multiplier, 1).columns) > 64 => {
                16
            }
            _ => 32,
        };
        let least_keys = multiplier.least_keys();
        let mut all = Vec::new();
        for (warps, keys) in [(4, most_keys), (4, least_keys), (2, least_keys), (2, most_keys)] {
            let tiling = Tiling { warps, keys };
            // The smallest block takes the largest head.
            if self.shared_bytes(tiling) <= multiplier.gpu.shared_bytes && !all.contains(&tiling) {
                all.push(tiling);
            }
        }
        all
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Self { multiplier, heads } = self;
        let tile = heads.tile(*multiplier, band.tiling.warps);
        let threads = tile.warps() * multiplier.gpu.warp_size();
        let mut kernel = lowering.chip.kernel("attention");
        generate_masked_score(lowering, &mut kernel, &contraction.scores())?;
        epilogue::generate_weight_code(&mut kernel, contraction);
        let mut kernel = heads.kernel(kernel, *multiplier, contraction, threads, 8);
        let shared_bytes =
            tile.add_to(&mut kernel, multiplier.unit(), self.shared_bytes(band.tiling));
        let keys = band.tiling.keys;
        kernel.add(KeyRanges::find(lowering, contraction)?);
        kernel.add(Steps {
            block_keys: keys,
            warp_keys: keys,
            swizzles_keys: false,
            swizzles_values: false,
            transposes_values: multiplier.transposes_values(),
            keeps_queries: self.keeps_queries(),
            packs_mask: true,
        });
        if multiplier.transposes_values() {
            kernel.include(source!("gpu/tiles/transposing.h"));
        }
        kernel.include(source!("gpu/attention.cu"));
        let across = heads.columns.ceiling_divide(tile.columns);
        let blocks = heads.batches() * heads.rows.ceiling_divide(tile.rows) * across;
        Ok(Variant::new(kernel, blocks, threads).with_scratch(shared_bytes))
    }
}
