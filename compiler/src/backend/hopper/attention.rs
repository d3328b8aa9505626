//! Attention with heads of up to 128 elements.

use super::{BARRIER_BYTES, MULTIPROCESSORS, MapAxis, SLICE_BYTES, STRIP};
use super::{chunk, operand_type, pitch_of, slice, tiled_map};
use crate::backend::epilogue::{self, Epilogue};
use crate::backend::gpu::{Heads, KeyRanges, generate_masked_score};
use crate::backend::method::{Band, Method};
use crate::backend::{Lowering, Result, Variant};
use crate::emit::{Kernel, TensorMap, template};
use crate::graph::{Element, ElementType, Size};
use crate::schedule::{Contraction, View};
use migx_format::Target;
use std::fmt;

/// Beyond this, the results do not fit in a thread's registers.
const MOST_DEPTH: usize = 128;

template! {
    struct MainLoop for "hopper/attention.cu" {
        query: TensorMap,
        key: TensorMap,
        value: TensorMap,
        queries: Size,
        keys: Size,
        key_depth: usize,
        value_depth: usize,
        groups: usize,
        key_block: usize,
        resident_blocks: usize,
        whole_keys: bool,
        zeroes_masked_rows: bool,
        rounds_weights: bool,
        query_bytes: usize,
        stage_bytes: usize,
    }
}

#[derive(Clone, Copy)]
pub struct Tiling {
    /// Warpgroups in a block, of 64 queries each.
    groups: usize,
    keys: usize,
    resident_blocks: usize,
}

/// The text of tuning files.
impl fmt::Display for Tiling {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{} blocks={}", 64 * self.groups, self.keys, self.resident_blocks)
    }
}

pub struct Attention {
    heads: Heads,
    element: ElementType,
    /// Of the query, the key and the value.
    pitches: [Size; 3],
}

impl Attention {
    fn new(heads: Heads, contraction: &Contraction) -> Option<Self> {
        let suits =
            heads.depth.max(heads.width) <= MOST_DEPTH && heads.columns == heads.width.into();
        let element = operand_type(contraction).filter(|it| suits && it.is_half())?;
        let pitch = |view: &View| pitch_of(element, view.stride(1), view.axes[1].extent());
        let pitches = [pitch(&heads.query)?, pitch(&heads.key)?, pitch(&heads.value)?];
        Some(Self { heads, element, pitches })
    }

    /// The batches, queries and keys, if they are fixed.
    fn fixed_sizes(&self) -> Option<[usize; 3]> {
        let Heads { rows, keys, .. } = &self.heads;
        Some([self.heads.batches().as_usize()?, rows.as_usize()?, keys.as_usize()?])
    }

    /// The map of an operand, whose last coordinate counts chunks. Generates `name_start(batch)`,
    /// which gives that coordinate.
    fn map(&self, kernel: &mut Kernel, position: usize, tile: usize) -> TensorMap {
        let Heads { query, key, value, depth, width, .. } = &self.heads;
        let (name, view, depth) =
            [("query", query, depth), ("key", key, depth), ("value", value, width)][position];
        let chunk = chunk(self.element);
        let batch = &view.axes[0];
        let start = view.offset_at(&[batch.into(), 0.into()]).floor_divide(chunk);
        kernel.size_function(&format!("{name}_start"), &[batch], &start);
        let size = view.axes[1].extent().clone();
        let rows = MapAxis { size, stride: self.pitches[position].clone(), tile };
        let size = view.buffer.count.ceiling_divide(chunk);
        let chunks = MapAxis { size, stride: chunk.into(), tile: 1 };
        tiled_map(&view.buffer, &0.into(), (*depth).into(), &[rows, chunks])
    }
}

impl Method for Attention {
    const NAME: &str = "attention";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        Ok(Heads::prepare(lowering, contraction)?.and_then(|heads| Self::new(heads, contraction)))
    }

    fn tilings(&self) -> Vec<Tiling> {
        let tiling = |(groups, keys, resident_blocks)| Tiling { groups, keys, resident_blocks };
        let mut ranked = if self.heads.depth.max(self.heads.width) <= slice(self.element) {
            [(1, 128, 3), (2, 128, 2), (2, 64, 2), (1, 64, 4)].map(tiling).to_vec()
        } else {
            [(1, 64, 2), (2, 64, 1), (2, 128, 1)].map(tiling).to_vec()
        };
        if let Some([batches, queries, keys]) = self.fixed_sizes() {
            // Two warpgroups fetch long runs of keys half as often, if there is work to fill the chip.
            let is_large = keys > 512 && batches * queries / 128 >= 2 * MULTIPROCESSORS;
            let groups = if is_large { 2 } else { 1 };
            ranked.sort_by_key(|tiling| (tiling.groups != groups, tiling.keys >= 2 * keys));
        }
        ranked
    }

    fn problem(&self, _: &Target, _: &Contraction) -> Option<String> {
        let [batches, queries, keys] = self.fixed_sizes()?;
        let Heads { depth, width, .. } = self.heads;
        Some(format!("sm_90 {} {batches}x{queries}x{keys} depth={depth},{width}", Self::NAME))
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Heads { rows, keys, depth, width, zeroes_masked_rows, .. } = self.heads.clone();
        let Tiling { groups, keys: key_block, resident_blocks } = band.tiling;
        let block_queries = 64 * groups;
        let row_bytes = |elements: usize| elements.div_ceil(slice(self.element)) * SLICE_BYTES;
        let query_bytes = row_bytes(depth) * block_queries;
        let stage_bytes = (row_bytes(depth) + row_bytes(width)) * key_block;
        // The system keeps a kibibyte of each block's share.
        let share = (228 << 10) / resident_blocks - (1 << 10);
        let most = ((share - query_bytes - BARRIER_BYTES) / stage_bytes).clamp(2, 4);
        let stages = keys.as_usize().map_or(most, |keys| keys.div_ceil(key_block).clamp(1, most));
        let shared_bytes = query_bytes + stages * stage_bytes + BARRIER_BYTES;

        let mut kernel =
            super::pipelined(lowering.chip, "wgmma_attention", contraction, stages, shared_bytes);
        kernel.add(super::Output::of(contraction, STRIP));
        generate_masked_score(lowering, &mut kernel, &contraction.scores())?;
        epilogue::generate_weight_code(&mut kernel, contraction);
        epilogue::generate_result_row(&mut kernel, contraction);
        let Epilogue { row, column, sum, result } = Epilogue::new(kernel.bindings(), contraction);
        kernel.function("finish", &[&row, &column], &[("float sum", Some(&sum))], &result);
        let [query, key, value] = [(0, block_queries), (1, key_block), (2, key_block)]
            .map(|(position, tile)| self.map(&mut kernel, position, tile));
        let most_chunks = query.shape[2].maximum(&key.shape[2]).maximum(&value.shape[2]);
        let blocks = self.heads.batches() * rows.ceiling_divide(block_queries);
        kernel.add(KeyRanges::find(lowering, contraction)?);
        kernel.add(MainLoop {
            query,
            key,
            value,
            whole_keys: keys.is_multiple_of(key_block),
            queries: rows,
            keys,
            key_depth: depth,
            value_depth: width,
            groups,
            key_block,
            resident_blocks,
            zeroes_masked_rows,
            rounds_weights: self.heads.rounds_weights,
            query_bytes,
            stage_bytes,
        });
        let blocks = super::within_coordinates(blocks, &most_chunks);
        Ok(Variant::new(kernel, blocks, 128 * groups).with_scratch(shared_bytes))
    }
}
