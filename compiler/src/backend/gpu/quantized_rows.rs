//! Products of a few rows with quantised weights, as in decoding.

use super::{Codes, Product, Right};
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant};
use crate::emit::template;
use crate::graph::Size;
use crate::schedule::{Buffer, Contraction, View};
use migx_dense::{CODE_SLICE, CODE_TILE};

/// The threads that share a slice.
const SUBGROUP: usize = 32;
/// For dynamic rows, the most that each variant takes. The work grows with that number.
const LIMITS_ON_TENSOR_CORES: &[usize] = &[1, 8, 16];
const LIMITS: &[usize] = &[1, 4];

template! {
    struct MainLoop for "gpu/quantized_rows.cu" {
        left: View,
        sibling_codes: Option<Buffer>,
        sibling_scales: Option<Buffer>,
        rows: Size,
        columns: Size,
        depth: Size,
        most_rows: usize,
        column_tiles: usize,
        slices_at_once: usize,
        on_tensor_cores: bool,
        shared_bytes: usize,
    }
}

tiling! {
    pub struct Tiling {
        /// Those of 16 columns in a block.
        tiles,
        /// Those that share a block's depth.
        subgroups,
        /// Those that a subgroup has in flight.
        slices,
    }
}

/// `STEP` counts through the limits on rows.
pub struct QuantizedRows<const STEP: usize> {
    product: Product,
    codes: Codes,
    sibling: Option<Codes>,
    most_rows: usize,
}

impl<const STEP: usize> QuantizedRows<STEP> {
    fn blocks(&self, tiles: usize) -> usize {
        self.product.columns.as_usize().expect("weights are fixed").div_ceil(tiles * CODE_TILE)
    }

    fn shared_bytes(&self, tiling: Tiling) -> usize {
        let row_bytes = tiling.slices * CODE_SLICE * self.product.multiplier.element_bytes();
        tiling.subgroups * self.most_rows * row_bytes
    }

    /// The tiling with no more subgroups than have work, and the most slices that waste the fewest.
    fn tiling(&self, tiles: usize, most_subgroups: usize) -> Tiling {
        let gpu = self.product.multiplier.gpu;
        let own_slices = self.codes.code_slices.div_ceil(most_subgroups);
        let subgroups = self.codes.code_slices.div_ceil(own_slices);
        let subgroups = subgroups.next_multiple_of(gpu.warp_size() / SUBGROUP);
        let products = 1 + usize::from(self.sibling.is_some());
        // A block that has its processor to itself can take more registers.
        let most = if self.blocks(tiles) <= gpu.processors { 8 / (tiles * products) } else { 4 };
        let all =
            (1..=most.min(own_slices)).rev().map(|slices| Tiling { tiles, subgroups, slices });
        // With one slice at a time, too little is in flight.
        let waste = |it: &Tiling| {
            own_slices.next_multiple_of(it.slices) + if it.slices == 1 { 2 } else { 0 }
        };
        let fitting = all.filter(|&tiling| self.shared_bytes(tiling) <= gpu.shared_bytes);
        fitting.min_by_key(waste).expect("one slice fits")
    }
}

impl<const STEP: usize> Method for QuantizedRows<STEP> {
    const NAME: &str = "quantized_rows";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        if contraction.operands[1].quantized().is_none() {
            return Ok(None);
        }
        let Some(product) = Product::prepare(lowering, contraction)? else { return Ok(None) };
        let Right::Codes(codes) = product.right.clone() else { return Ok(None) };
        let sibling = match &product.sibling {
            None => None,
            Some(Right::Codes(sibling)) if sibling.is_packed_like(&codes) => Some(sibling.clone()),
            Some(_) => return Ok(None),
        };
        let on_tensor_cores = product.multiplier.takes_fragments();
        let limits = if on_tensor_cores { LIMITS_ON_TENSOR_CORES } else { LIMITS };
        // With a larger factor there are never so few rows, unless there are none to compute.
        let limit = limits.get(STEP).filter(|&&limit| product.rows.content() <= limit as i64);
        Ok(limit.map(|&limit| {
            let most_rows = product.rows.as_usize().unwrap_or(limit);
            Self { product, codes, sibling, most_rows }
        }))
    }

    fn guard(&self) -> Size {
        self.product.rows.less_or_equal(self.most_rows)
    }

    /// The likeliest follows timings of Llama's layers on an H100.
    fn tilings(&self) -> Vec<Tiling> {
        let processors = self.product.multiplier.gpu.processors;
        // Many rows take as long to read as the weights, unless two tiles share them.
        let is_tall = self.most_rows > 8;
        let tiles = if is_tall && self.blocks(2) >= processors * 9 / 10 { 2 } else { 1 };
        let processor_subgroups = if is_tall { 11 } else { 20 };
        let wanted = (processors * processor_subgroups).div_ceil(self.blocks(tiles));
        let subgroups = wanted.next_power_of_two().clamp(if is_tall { 4 } else { 8 }, 16);
        let mut all = vec![self.tiling(tiles, subgroups)];
        for (tiles, subgroups) in [(1, 8), (1, 16), (2, 4), (2, 8), (2, 16), (1, 4)] {
            let tiling = self.tiling(tiles, subgroups);
            all.extend((!all.contains(&tiling)).then_some(tiling));
        }
        // A sibling's tile takes the place of the second.
        all.retain(|tiling| tiling.tiles == 1 || self.sibling.is_none());
        all
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Product { left, rows, columns, depth, .. } = &self.product;
        let Tiling { tiles, subgroups, slices } = band.tiling;
        let shared_bytes = self.shared_bytes(band.tiling);
        let kernel = lowering.chip.kernel(Self::NAME);
        let mut kernel = self.product.kernel(kernel, contraction, subgroups * SUBGROUP, 1);
        self.product.add_norm(&mut kernel, subgroups * SUBGROUP, self.most_rows);
        kernel.add(MainLoop {
            left: left.clone(),
            sibling_codes: self.sibling.as_ref().map(|it| it.codes.clone()),
            sibling_scales: self.sibling.as_ref().map(|it| it.scales.clone()),
            rows: rows.clone(),
            columns: columns.clone(),
            depth: depth.clone(),
            most_rows: self.most_rows,
            column_tiles: tiles,
            slices_at_once: slices,
            on_tensor_cores: self.product.multiplier.takes_fragments(),
            shared_bytes,
        });
        let blocks = rows.minimum(1) * self.blocks(tiles);
        Ok(Variant::new(kernel, blocks, subgroups * SUBGROUP).with_scratch(shared_bytes))
    }
}
