//! Products with quantised weights, which go from registers to the tensor cores.

use super::cost::overlapped;
use super::left::Left;
use super::tiling::WHOLE_SHARED_BYTES;
use super::{BARRIER_BYTES, CACHED_BYTES, MULTIPROCESSORS, SLICE_BYTES, operand_type};
use crate::backend::gpu::{Joining, Product, Right};
use crate::backend::method::{Band, Method};
use crate::backend::{Lowering, Result, Variant};
use crate::emit::{TensorMap, template};
use crate::graph::{Element, ElementType, Size};
use crate::schedule::Contraction;
use migx_dense::{CODE_SLICE, CODE_TILE};
use migx_format::Target;
use std::fmt;

/// About what a multiprocessor must have in flight to keep memory busy.
const CODE_RING_BYTES: usize = 48 << 10;
const MOST_STAGES: usize = 8;
const PASS_ROWS: usize = 32;

// Cycles, fitted to timings of 40 to 512 rows.
const UNPACK_SLICE: f64 = 170.0;
const UNPACK_COLUMN: f64 = 2.3;
const JOIN: f64 = 1500.0;
const SEND_SUM: f64 = 0.24;
const RECEIVE_SUM: f64 = 0.05;
const STORE_SUM: f64 = 0.17;
/// Bytes in a cycle.
const CACHE_RATE: f64 = 6700.0;

template! {
    struct MainLoop for "hopper/quantized_product.cu" {
        left: TensorMap,
        rows: Size,
        columns: usize,
        tile_rows: usize,
        consumers: usize,
        warp_tiles: usize,
        splits: usize,
        code_stages: usize,
        /// A warp's sums turn into rows in shared memory, this many at a time.
        pass_rows: usize,
        most_blocks: usize,
        /// The tiles that go down before the next column's turn.
        band: usize,
        /// These are 0 unless the producer gives registers away.
        consumer_registers: usize,
        producer_registers: usize,
    }
}

#[derive(Clone, Copy)]
pub struct Tiling {
    rows: usize,
    consumers: usize,
    warp_tiles: usize,
    splits: usize,
}

impl Tiling {
    fn warps(self) -> usize {
        4 * self.consumers
    }

    fn columns(self) -> usize {
        self.warps() * self.warp_tiles * CODE_TILE
    }

    /// Those of a consumer's and of the producer's threads, if the producer must give some away.
    fn registers(self) -> Option<[usize; 2]> {
        match (self.consumers, self.rows * self.warp_tiles) {
            (2, 256) => Some([232, 40]),
            (3, 128..) => Some([160, 32]),
            _ => None,
        }
    }
}

/// The text of tuning files.
impl fmt::Display for Tiling {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{}", self.rows, self.columns())?;
        if self.splits > 1 { write!(formatter, " split={}", self.splits) } else { Ok(()) }
    }
}

pub struct QuantizedProduct {
    portable: Product,
    left: Left,
    columns: usize,
    slices: usize,
    fragment_bytes: usize,
}

impl QuantizedProduct {
    fn new(portable: Product, contraction: &Contraction) -> Option<Self> {
        let Right::Codes(codes) = &portable.right else { return None };
        let takes_halves = operand_type(contraction)?.is_half();
        Some(Self {
            left: Left::of(&portable).filter(|_| takes_halves)?,
            columns: portable.columns.as_usize()?,
            slices: codes.code_slices,
            fragment_bytes: codes.fragment_bytes(),
            portable,
        })
    }

    fn tiles(&self, tiling: Tiling, rows: usize) -> usize {
        rows.div_ceil(tiling.rows) * self.columns.div_ceil(tiling.columns())
    }

    /// The weights of one slice of a tile.
    fn code_bytes(&self, tiling: Tiling) -> usize {
        2 * tiling.columns() * self.fragment_bytes
    }

    fn code_stages(&self, tiling: Tiling) -> usize {
        (CODE_RING_BYTES / self.code_bytes(tiling)).clamp(2, MOST_STAGES)
    }

    /// The stages of the left operand, and all of a block's shared memory.
    fn stages_and_bytes(&self, tiling: Tiling) -> (usize, usize) {
        let passes = PASS_ROWS * (tiling.columns() + 4 * tiling.warps()) * size_of::<f32>();
        let other = self.code_stages(tiling) * self.code_bytes(tiling) + passes + BARRIER_BYTES;
        let stage_bytes = tiling.rows * SLICE_BYTES;
        let stages = ((WHOLE_SHARED_BYTES - other) / stage_bytes).min(MOST_STAGES);
        (stages, other + stages * stage_bytes)
    }
}

impl Method for QuantizedProduct {
    const NAME: &str = "quantized";
    const LEAST_BAND_ROWS: usize = 64;
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        Ok(Product::prepare(lowering, contraction)?.and_then(|it| Self::new(it, contraction)))
    }

    fn tilings(&self) -> Vec<Tiling> {
        // Rows, consumers, and tiles for a warp.
        const SHAPES: [[usize; 3]; 8] = [
            [64, 2, 1],
            [64, 3, 1],
            [64, 2, 2],
            [128, 2, 1],
            [128, 3, 1],
            [128, 2, 2],
            [192, 3, 1],
            [256, 2, 1],
        ];
        let mut all = Vec::new();
        for [rows, consumers, warp_tiles] in SHAPES {
            // Tiles of 192 rows leave no registers for joining.
            let suits = |&splits: &usize| splits == 1 || self.slices >= 2 * splits && rows != 192;
            let splits = [1, 2, 3, 4, 6, 8].into_iter().filter(suits);
            all.extend(splits.map(|splits| Tiling { rows, consumers, warp_tiles, splits }));
        }
        all.retain(|&tiling| self.stages_and_bytes(tiling).0 >= 3);
        all
    }

    fn rows(&self) -> Size {
        self.portable.rows.clone()
    }

    fn cycles(&self, &tiling: &Tiling, rows: usize) -> f64 {
        let jobs = self.tiles(tiling, rows) * tiling.splits;
        let sums = (tiling.rows * tiling.columns()) as f64;
        let slice_bytes = SLICE_BYTES * tiling.rows.min(rows) + self.code_bytes(tiling);
        let slice = overlapped(&[
            sums / 32.0,
            UNPACK_SLICE + UNPACK_COLUMN * tiling.columns() as f64,
            (slice_bytes * jobs.min(MULTIPROCESSORS)) as f64 / CACHE_RATE,
        ]);
        let join = JOIN + sums * (SEND_SUM + tiling.splits as f64 * RECEIVE_SUM);
        let ending = sums * STORE_SUM + if tiling.splits > 1 { join } else { 0.0 };
        let job = self.slices.div_ceil(tiling.splits) as f64 * slice + ending;
        jobs.div_ceil(MULTIPROCESSORS) as f64 * job
    }

    fn is_saturated(&self, &tiling: &Tiling, rows: usize) -> bool {
        tiling.splits == 1 && self.tiles(tiling, rows) >= 8 * MULTIPROCESSORS
    }

    fn problem(&self, _: &Target, _: &Contraction) -> Option<String> {
        let rows = self.portable.rows.as_usize()?;
        let depth = self.slices * CODE_SLICE;
        let bits = self.fragment_bytes as f64 / 4.0;
        Some(format!("sm_90 {} {rows}x{}x{depth} bits={bits}", Self::NAME, self.columns))
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let rows = &self.portable.rows;
        // Each warp of each tile has a counter, and their number is fixed.
        let most_rows = band.most_rows.filter(|_| band.tiling.splits > 1);
        let tiling = Tiling { splits: most_rows.map_or(1, |_| band.tiling.splits), ..band.tiling };
        let threads = 32 * tiling.warps() + if tiling.registers().is_some() { 128 } else { 32 };
        let (stages, shared_bytes) = self.stages_and_bytes(tiling);
        let kernel =
            super::pipelined(lowering.chip, "quantized_wgmma", contraction, stages, shared_bytes);
        let mut kernel = self.portable.kernel(kernel, contraction, threads, 8);

        let across = self.columns.div_ceil(tiling.columns());
        let jobs = rows.ceiling_divide(tiling.rows) * (across * tiling.splits);
        if let Some(most_rows) = most_rows {
            let sums = &jobs * (tiling.rows * tiling.columns()) * &band.guard;
            let counters = self.tiles(tiling, most_rows) * tiling.warps();
            kernel.add(Joining::new(lowering, ElementType::F32, sums, counters)?);
        }
        let [consumer_registers, producer_registers] = tiling.registers().unwrap_or([0, 0]);
        kernel.add(MainLoop {
            left: self.left.map(tiling.rows),
            rows: rows.clone(),
            columns: self.columns,
            tile_rows: tiling.rows,
            consumers: tiling.consumers,
            warp_tiles: tiling.warp_tiles,
            splits: tiling.splits,
            code_stages: self.code_stages(tiling),
            pass_rows: PASS_ROWS,
            most_blocks: MULTIPROCESSORS,
            band: (CACHED_BYTES / (tiling.rows * self.slices * SLICE_BYTES)).clamp(1, 64),
            consumer_registers,
            producer_registers,
        });
        let blocks = super::within_coordinates(jobs.minimum(MULTIPROCESSORS), rows);
        Ok(Variant::new(kernel, blocks, threads).with_scratch(shared_bytes))
    }
}
