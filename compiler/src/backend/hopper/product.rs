//! Products with one matrix of weights, and convolutions.

use super::finishing::{self, Ending};
use super::left::Left;
use super::tiling::{Occupancy, Problem, Tiling};
use super::{CACHED_BYTES, MapAxis, SLICE_BYTES, cost, operand_type, pitch_of, slice, tiled_map};
use crate::backend::method::{Band, Method};
use crate::backend::{Lowering, Result, Variant, gpu};
use crate::emit::{TensorMap, template};
use crate::graph::{Element, ElementType, Size};
use crate::schedule::{Contraction, Format, View, WindowAxis};
use migx_format::Target;

template! {
    struct Tiles for "hopper/product_tiles.h" {
        rows: Size,
        columns: usize,
        /// The depth is the taps of a window, or one tap, each with its channels.
        taps: usize,
        channels: usize,
        row_blocks: usize,
        tile_groups: usize,
        turns: usize,
        tile_columns: usize,
        cluster_rows: usize,
        split: usize,
        most_blocks: usize,
        /// The patches that go down before the next column's turn.
        band: usize,
        backward: bool,
        stage_bytes: usize,
        partial_bytes: usize,
    }
}

template! {
    struct MainLoop for "hopper/product.cu" {
        left: TensorMap,
        right: TensorMap,
        /// The axes of a convolution.
        x: Option<WindowAxis>,
        y: Option<WindowAxis>,
        resident_blocks: usize,
        /// These are 0 unless the producer gives registers away.
        consumer_registers: usize,
        producer_registers: usize,
    }
}

pub struct Product {
    portable: gpu::Product,
    element: ElementType,
    left: Left,
    weights: View,
    /// The distance between the weights of two columns.
    weight_pitch: Size,
    /// With any number of rows.
    problem: Problem,
}

impl Product {
    fn new(portable: gpu::Product, contraction: &Contraction) -> Option<Self> {
        let suits = portable.has_packed_weights() && portable.batches.is(1);
        let element = operand_type(contraction).filter(|_| suits)?;
        let left = Left::of(&portable)?;
        let problem = Problem {
            rows: 0,
            columns: portable.columns.as_usize()?,
            slices: left.taps() * left.channels.div_ceil(slice(element)),
            taps: left.taps(),
            ending: Ending::of(contraction)?,
        };
        let weights = portable.right.view()?.clone();
        let weight_pitch = pitch_of(element, weights.stride(1), &portable.columns)?;
        Some(Self { portable, element, left, weights, weight_pitch, problem })
    }

    /// Brings the weights of column `run q + 2 j + e` of each strip to its row `8 j + 2 q + e`. The
    /// sums of those rows end up in thread `q` of a quad, which so holds a run of adjacent columns.
    fn weight_map(&self, columns: usize) -> TensorMap {
        let axis = |size: usize, step: usize, tile| MapAxis {
            size: size.into(),
            stride: &self.weight_pitch * step,
            tile,
        };
        // Packed weights are whole strips.
        let strip = self.problem.ending.strip;
        let strips = axis(self.problem.columns.div_ceil(strip), strip, columns / strip);
        let axes = [axis(2, 1, 2), axis(4, strip / 4, 4), axis(strip / 8, 2, strip / 8), strips];
        tiled_map(&self.weights.buffer, &0.into(), self.portable.depth.clone(), &axes)
    }
}

impl Method for Product {
    const NAME: &str = "product";
    const LEAST_BAND_ROWS: usize = 64;
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        Ok(gpu::Product::prepare(lowering, contraction)?.and_then(|it| Self::new(it, contraction)))
    }

    fn tilings(&self) -> Vec<Tiling> {
        Tiling::all(&self.problem)
    }

    fn rows(&self) -> Size {
        self.portable.rows.clone()
    }

    fn cycles(&self, tiling: &Tiling, rows: usize) -> f64 {
        cost::cycles(&Problem { rows, ..self.problem }, tiling)
    }

    fn is_saturated(&self, tiling: &Tiling, rows: usize) -> bool {
        tiling.rounds(&Problem { rows, ..self.problem }) >= 8
    }

    fn problem(&self, _: &Target, contraction: &Contraction) -> Option<String> {
        let Problem { columns, slices, taps, ending, .. } = self.problem;
        let rows = self.portable.rows.as_usize()?;
        let depth = slices * slice(self.element);
        let taps = if taps > 1 { format!(" taps={taps}") } else { String::new() };
        let residual = if ending.residual_bytes > 0 { " residual" } else { "" };
        let activation = if ending.instructions >= 8 { " activation" } else { "" };
        let Ending { strip, residual_bytes, terms, .. } = ending;
        let format = match self.element.is_half() {
            true => String::new(),
            false => format!(" {} strip={strip},{residual_bytes},{terms}", contraction.format?),
        };
        Some(format!(
            "sm_90 {} {rows}x{columns}x{depth}{taps}{residual}{activation}{format}",
            Self::NAME
        ))
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let rows = &self.portable.rows;
        let tiling = &band.tiling;
        let problem =
            &Problem { rows: band.most_rows.unwrap_or(i32::MAX as usize), ..self.problem };
        let kind = if problem.taps > 1 { "wgmma_convolution" } else { "wgmma" };
        let shared_bytes = tiling.shared_bytes(problem);
        let mut kernel = super::pipelined(
            lowering.chip,
            kind,
            contraction,
            tiling.stages(problem),
            shared_bytes,
        );

        let patch_rows = tiling.rows() * tiling.cluster_rows();
        let row_bytes = problem.slices * SLICE_BYTES;
        let weights_stay = problem.columns * row_bytes <= CACHED_BYTES;
        kernel.add(Tiles {
            rows: rows.clone(),
            columns: problem.columns,
            taps: problem.taps,
            channels: self.left.channels,
            row_blocks: tiling.row_blocks,
            tile_groups: tiling.tile_groups,
            turns: tiling.turns,
            tile_columns: tiling.columns,
            cluster_rows: tiling.cluster_rows(),
            split: tiling.split(),
            most_blocks: tiling.most_blocks(),
            band: if weights_stay { 1 } else { (CACHED_BYTES / (patch_rows * row_bytes)).max(1) },
            // Every other launch starts where the one before ended, whose results are still cached.
            backward: lowering.launch_count() % 2 == 1
                && rows.as_usize().is_some()
                && problem.touched_bytes() > 2.0 * CACHED_BYTES as f64
                && tiling.rounds(problem) > 1,
            stage_bytes: tiling.stage_bytes(),
            partial_bytes: tiling.partial_bytes(),
        });
        finishing::add_to(&mut kernel, contraction, problem, tiling);
        let registers = tiling.registers(problem);
        let [x, y] = [0, 1].map(|axis| self.left.axes.as_ref().map(|it| it[axis].window.clone()));
        kernel.add(MainLoop {
            left: self.left.map(tiling.rows()),
            right: self.weight_map(tiling.columns / tiling.cluster_rows()),
            x,
            y,
            resident_blocks: if tiling.occupancy == Occupancy::Alone { 1 } else { 2 },
            consumer_registers: registers.producer.map_or(0, |_| registers.consumer),
            producer_registers: registers.producer.unwrap_or(0),
        });

        let patches = rows.ceiling_divide(patch_rows) * problem.columns.div_ceil(tiling.columns);
        let jobs = patches * tiling.cluster_blocks();
        let blocks = if tiling.split() > 1 { jobs } else { jobs.minimum(tiling.most_blocks()) };
        let blocks = super::within_coordinates(blocks, rows);
        let variant =
            Variant::new(kernel, blocks, tiling.threads(problem)).with_scratch(shared_bytes);
        let rounds_to_tf32 = contraction.format == Some(Format::Tf32);
        Ok(Variant { cluster_blocks: tiling.cluster_blocks(), rounds_to_tf32, ..variant })
    }
}
