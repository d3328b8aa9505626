//! Convolutions of stride 1 that read their image in patches. This pays where a product would spend
//! its time fetching each pixel again for each tap, as it does when the filters are few.

use super::multiplier::Unit;
use super::tiling::{
    BlockTile, CACHE_BYTES_PER_CYCLE, MEMORY_LATENCY, SHARED_BYTES_PER_CYCLE, TILE, overlapped,
};
use super::windows::Windows;
use super::{CHUNK_BYTES, Multiplier, product};
use crate::backend::arrangement::{Arrangement, Dimension, Walk, zero_padded};
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant, epilogue};
use crate::emit::template;
use crate::graph::Size;
use crate::schedule::{Buffer, Contraction, View, WindowAxis};
use migx_dense::Layout;

const MOST_TAPS: usize = 25;
/// Stand for sizes that are not known.
const LIKELY_SIDE: usize = 96;
const LIKELY_IMAGES: usize = 4;
/// With fewer results for each processor, a product that splits the depth is faster.
const LEAST_PROCESSOR_RESULTS: usize = 2048;
/// With more filters, a product has enough to do with each pixel that it fetches.
const MOST_COLUMNS: usize = 128;
/// The cycles in which Hopper's copy engine gathers a slice of one window, and a part of one.
const GATHER: f64 = 4.3;
const GATHER_PART: f64 = 5.5;
/// How much longer this kernel takes there than its arithmetic alone would.
const SLOWDOWN: f64 = 2.4;
/// The cycles of a processor that a block takes to find its pixels.
const BLOCK_START: f64 = 400.0;

template! {
    struct MainLoop for "gpu/patch_convolution.cu" {
        left: View,
        weights: Buffer,
        groups: usize,
        columns: usize,
        packed_columns: usize,
        result_height: Size,
        result_width: Size,
        depth_chunks: usize,
        stages: usize,
    }
}

tiling! {
    pub struct Tiling { lines, columns, warps_down, warps_across, depth_chunks, stages }
}

pub struct PatchConvolution {
    multiplier: Multiplier,
    windows: Windows,
    /// A group stands for this many of the model's, whose weights lie along its diagonal.
    members: usize,
    groups: usize,
    /// Of one group.
    columns: usize,
}

impl PatchConvolution {
    fn taps(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.windows.axes[axis].taps)
    }

    /// The images, lines and pixels of the result.
    fn likely_shape(&self) -> [usize; 3] {
        let side = |axis: usize| self.windows.axes[axis].output.as_usize().unwrap_or(LIKELY_SIDE);
        [self.windows.images.as_usize().unwrap_or(LIKELY_IMAGES), side(0), side(1)]
    }

    fn chunks(&self) -> usize {
        self.windows.channels / self.multiplier.chunk()
    }

    /// The chunks of the patch and of the weights in one stage.
    fn stage_chunks(&self, tiling: &Tiling) -> usize {
        let [down, across] = self.taps();
        let pixels = (tiling.lines + down - 1) * (TILE + across - 1);
        tiling.depth_chunks * (pixels.next_multiple_of(8) + down * across * tiling.columns)
    }

    fn operand_bytes(&self, tiling: &Tiling) -> usize {
        tiling.stages * self.stage_chunks(tiling) * CHUNK_BYTES
    }

    fn blocks(&self, tiling: &Tiling, [images, height, width]: [&Size; 3]) -> Size {
        let patches = images * height.ceiling_divide(tiling.lines) * width.ceiling_divide(TILE);
        patches * (self.groups * self.columns.div_ceil(tiling.columns))
    }

    fn pays(&self) -> bool {
        let Self { multiplier, groups, columns, .. } = *self;
        let [images, height, width] = self.likely_shape();
        let taps = self.taps().iter().product::<usize>();
        let step = multiplier.unit().step_chunks();
        let padded_pixels = height.next_multiple_of(4) * width.next_multiple_of(TILE);
        let waste = padded_pixels as f64 / (height * width).max(1) as f64;
        let results =
            [images, height, width, groups].into_iter().fold(columns, usize::saturating_mul);
        if results < LEAST_PROCESSOR_RESULTS * multiplier.gpu.processors
            || self.tilings().is_empty()
        {
            return false;
        } else if groups > 1 {
            return waste <= 2.0;
        } else if !multiplier.gpu.is_hopper {
            return waste <= 1.4 && columns <= MOST_COLUMNS;
        }
        let depth = taps * self.chunks().next_multiple_of(step) * multiplier.chunk();
        let own =
            waste * (depth * columns.next_multiple_of(TILE)) as f64 / multiplier.rate() as f64;
        // Without padding, the copy engine takes the taps across a window as one.
        let [down, across] = self.taps();
        let slices = match self.windows.axes[1].overhangs() {
            true => taps * self.chunks().div_ceil(8),
            false => down * (across * self.chunks()).div_ceil(8),
        };
        let gather = if self.chunks() < 8 && self.windows.axes[1].overhangs() {
            GATHER_PART
        } else {
            GATHER
        };
        own * SLOWDOWN < slices as f64 * gather
    }

    /// `[group, slice, tap, chunk, column]` chunks.
    fn weights(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        depth_chunks: usize,
    ) -> Result<Buffer> {
        let &Self { multiplier, members, groups, columns, .. } = self;
        let filters = &contraction.operands[1].value;
        let [taps, channels] = self.windows.taps_and_channels();
        let dimensions = [
            Dimension::new([Walk::new(0, groups).by(columns)]),
            Dimension::new([Walk::new(0, columns)]).padded(TILE),
            taps,
            channels.padded(depth_chunks * multiplier.chunk()),
        ];
        let rows = Arrangement::new(filters.rank(), dimensions, multiplier.element(1));
        lowering.packed_once(&(Self::NAME, &rows, filters), |lowering| {
            let mut bytes = rows.packed(filters)?;
            let taps: usize = self.taps().iter().product();
            let slices = self.chunks().div_ceil(depth_chunks);
            let padded_columns = columns.next_multiple_of(TILE);
            // Each tap starts with its own member's channels, which move to where the image has them.
            let member_bytes = self.chunks() * CHUNK_BYTES / members;
            for (number, tap) in bytes.chunks_mut(slices * depth_chunks * CHUNK_BYTES).enumerate() {
                let member = number / taps % padded_columns * members / columns;
                tap.rotate_right(member.min(members - 1) * member_bytes);
            }
            let shape = [groups, padded_columns, taps, slices, depth_chunks, CHUNK_BYTES];
            let order = [0, 3, 2, 4, 1, 5];
            let strides = Layout::row_major(&shape).strides;
            let from = Layout { offset: 0, strides: order.map(|axis| strides[axis]).into() };
            let shape = order.map(|axis| shape[axis]);
            lowering.weight(multiplier.element(1), &zero_padded((&bytes, &from), 1, &shape, &shape))
        })
    }
}

/// How many small groups fill one step of the matrix instructions.
fn members(multiplier: Multiplier, contraction: &Contraction, groups: usize) -> usize {
    let channels = contraction.operands[1].shape()[1].as_usize().expect("the weights are fixed");
    let step = multiplier.unit().step_chunks() * multiplier.chunk();
    let members = step.checked_div(channels).unwrap_or(1);
    if members * channels == step && groups.is_multiple_of(members) { members } else { 1 }
}

impl Method for PatchConvolution {
    const NAME: &str = "patches";
    const LEAST_BAND_ROWS: usize = 4096;
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let multiplier = Multiplier::of(lowering.chip, contraction);
        let Some((groups, axes)) = contraction.window() else { return Ok(None) };
        if axes.len() != 2
            || axes.iter().all(|axis| axis.taps == 1)
            || multiplier.unit() == Unit::Fma
            || multiplier.element_bytes() > 2
            // Only matmul.cu makes up for the types that CDNA's instructions lack.
            || multiplier.element_bytes() == 1 && multiplier.unit() == Unit::Mfma
            || !contraction.operands[1].value.is_constant()
            || product::is_trivial(contraction)
        {
            return Ok(None);
        }
        let is_plain = |axis: &WindowAxis| axis.stride == 1 && axis.dilation == 1;
        let members =
            if axes.iter().all(is_plain) { members(multiplier, contraction, groups) } else { 1 };
        let groups = groups / members;
        let windows = Windows::prepare(lowering, contraction, axes, groups)?;
        let is_forward = |axis| windows.pitch(axis).is_nonnegative();
        let suits = windows.axes.iter().all(is_plain) && (0..2).all(is_forward);
        let columns = contraction.columns.as_usize().expect("the weights are fixed") / groups;
        let method = Self { multiplier, windows, members, groups, columns };
        let taps = method.taps().iter().product();
        Ok(Some(method).filter(|it| suits && (2..=MOST_TAPS).contains(&taps) && it.pays()))
    }

    fn tilings(&self) -> Vec<Tiling> {
        let gpu = self.multiplier.gpu;
        let step = self.multiplier.unit().step_chunks();
        let mut all = Vec::new();
        for depth_chunks in
            [2, 4].into_iter().filter(|it| (step..self.chunks() + step).contains(it))
        {
            for (lines, warps_down) in [(16, 4), (8, 4), (8, 2)] {
                for (columns, warps_across) in
                    [(16, 1), (32, 1), (48, 1), (64, 1), (64, 2), (128, 2)]
                {
                    let all_stages = 1..=self.chunks().div_ceil(depth_chunks).min(2);
                    all.extend(all_stages.map(|stages| Tiling {
                        lines,
                        columns,
                        warps_down,
                        warps_across,
                        depth_chunks,
                        stages,
                    }));
                }
            }
        }
        // AMD's chips hold a stage in registers on its way, so they have fewer left for sums.
        let most_tiles = if gpu.copies_by_itself { 16 } else { 8 };
        let most_bytes = gpu.shared_bytes.min(gpu.processor_shared_bytes / 2);
        all.retain(|it| {
            let warps = it.warps_down * it.warps_across;
            it.columns <= self.columns.next_multiple_of(TILE)
                && it.lines * it.columns / TILE / warps <= most_tiles
                && warps >= 4
                && self.operand_bytes(it) <= most_bytes
        });
        all
    }

    fn rows(&self) -> Size {
        Size::product(self.windows.axes.iter().map(|axis| &axis.output)) * &self.windows.images
    }

    fn is_saturated(&self, _: &Tiling, rows: usize) -> bool {
        rows >= 4096 * self.multiplier.gpu.processors
    }

    fn cycles(&self, tiling: &Tiling, rows: usize) -> f64 {
        let Tiling { lines, columns, warps_down, warps_across, depth_chunks, .. } = *tiling;
        let gpu = self.multiplier.gpu;
        let [down, across] = self.taps();
        let depth = down * across * depth_chunks * self.multiplier.chunk();
        let arithmetic = (lines * TILE * columns * depth) as f64 / self.multiplier.rate() as f64;
        let line_reads = (lines + warps_down * (down - 1)) * TILE * warps_across;
        let reads = across * depth_chunks * (line_reads + down * columns * warps_down);
        let shared =
            ((reads + self.stage_chunks(tiling)) * CHUNK_BYTES) as f64 / SHARED_BYTES_PER_CYCLE;
        // Short pieces of pixels take the cache as long as whole half lines do.
        let pieces = if depth_chunks < self.chunks().min(4) { 1.5 } else { 1.0 };
        let cache =
            pieces * (self.stage_chunks(tiling) * CHUNK_BYTES) as f64 / CACHE_BYTES_PER_CYCLE;
        let slice = overlapped(arithmetic, shared, cache);
        let results = (lines * TILE * columns * 2) as f64 / CACHE_BYTES_PER_CYCLE;
        let block = self.chunks().div_ceil(depth_chunks) as f64 * slice + results + BLOCK_START;

        let [_, height, width] = self.likely_shape();
        let of_image = self.blocks(tiling, [1, height, width].map(Size::from).each_ref());
        let blocks =
            of_image.as_usize().unwrap_or(1).saturating_mul(rows) / (height * width).max(1);
        let own_blocks = blocks.div_ceil(gpu.processors);
        let registers = lines * TILE * columns + 96 * warps_down * warps_across * gpu.warp_size();
        let together =
            (gpu.processor_shared_bytes / self.operand_bytes(tiling)).min((1 << 16) / registers);
        let waits = 1 + self.chunks().div_ceil(depth_chunks).pow(2 - tiling.stages as u32);
        own_blocks as f64 * block
            + (own_blocks.div_ceil(together.max(1)) * waits) as f64 * MEMORY_LATENCY
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Self { multiplier, windows, groups, columns, .. } = self;
        let Tiling { lines, warps_down, warps_across, depth_chunks, stages, .. } = band.tiling;
        let tile = BlockTile {
            rows: lines * TILE,
            columns: band.tiling.columns,
            warps_down,
            warps_across,
        };
        let threads = tile.warps() * multiplier.gpu.warp_size();
        let rows = &contraction.rows;

        let mut kernel = lowering.chip.kernel("patch_convolution");
        let shape = [&Size::from(*groups), rows, &Size::from(*columns)];
        let place = |[group, row, column]: [Size; 3]| [row, group * *columns + column];
        let epilogue =
            epilogue::generate_vector(&mut kernel, contraction, shape, tile.run(), place);
        let (run, operand_bytes) = (epilogue.width, self.operand_bytes(&band.tiling));
        kernel.add(multiplier.common(threads, epilogue));
        let shared_bytes = tile.add_permuting(&mut kernel, multiplier.unit(), operand_bytes, run);
        windows.add_to(&mut kernel, rows);
        let [height, width] = [0, 1].map(|axis| &windows.axes[axis].output);
        kernel.add(MainLoop {
            left: windows.starts(*groups, rows),
            weights: self.weights(lowering, contraction, depth_chunks)?,
            groups: *groups,
            columns: *columns,
            packed_columns: columns.next_multiple_of(TILE),
            result_height: height.clone(),
            result_width: width.clone(),
            depth_chunks,
            stages,
        });
        let blocks = self.blocks(&band.tiling, [&windows.images, height, width]);
        Ok(Variant::new(kernel, blocks, threads).with_scratch(shared_bytes))
    }
}
