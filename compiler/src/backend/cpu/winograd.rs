//! 3x3 convolutions by Winograd's method, which trades multiplications for larger weights.

use super::convolution::{Geometry, Window};
use super::operands::Arithmetic;
use super::packing::Matrices;
use super::tasks::Tasks;
use super::{LEAST_PANEL, PANEL, Scratch, TILE_ROWS, WORD_BYTES};
use crate::backend::matrix::dense;
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant};
use crate::emit::template;
use crate::graph::{ElementType::F32, Size, Value};
use crate::schedule::{Buffer, Contraction, Format, WindowAxis, channels_last};
use migx_dense::Numbers;

/// The points for patches of 4 pixels. These two, nearly reciprocal and exact in float32, round
/// several times less than the usual 1 and 2.
const NEAR: f64 = 0.625;
const FAR: f64 = 1.5;
/// A weight takes as long to come from memory as to be multiplied by this many rows.
const ROWS_FOR_A_LOAD: usize = 28;

template! {
    struct MainLoop for "cpu/winograd.c" {
        side: usize,
        near: f32,
        far: f32,
        channels: usize,
        height: Size,
        width: Size,
        right: Buffer,
        /// The floats for each point, among the transformed inputs and among the sums.
        input_plane: usize,
        sums_plane: usize,
        inputs_at: Size,
        sums_at: Size,
        restored_at: Size,
    }
}

tiling! {
    pub struct Tiling {
        /// Of a patch of output pixels.
        side,
        /// In a task. Few keep its transformed patches in the second-level cache.
        tiles,
    }
}

pub struct Winograd {
    geometry: Geometry,
    images: Size,
}

impl Winograd {
    /// The work with patches of this side, where 1 is the plain product.
    fn work(&self, side: usize) -> usize {
        // Where sizes are unknown: one image, as small as networks usually have at this depth.
        let length =
            |it: &WindowAxis| it.output.as_usize().unwrap_or(7168 / self.geometry.channels);
        let patches = self.geometry.axes.iter().map(|axis| length(axis).div_ceil(side));
        let rows = self.images.as_usize().unwrap_or(1) * patches.product::<usize>();
        let products = (side + 2) * (side + 2) * rows.max(ROWS_FOR_A_LOAD);
        // The transforms add about a quarter.
        if side == 1 { 4 * products } else { 5 * products }
    }
}

impl Method for Winograd {
    const NAME: &str = "winograd";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let Some(geometry) = Geometry::of(contraction) else { return Ok(None) };
        let Geometry { groups, filters, channels, ref axes } = geometry;
        let suits = matches!(axes[..], [_, _])
            && axes.iter().all(|axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1))
            && groups == 1
            && !lowering.settings.prefer_size
            && contraction.operands[1].value.is_constant()
            // Narrow weights were asked for to save space, and would lose too much once transformed.
            && matches!(contraction.format, Some(Format::F32 | Format::Tf32))
            && channels.is_multiple_of(LEAST_PANEL)
            && channels.min(filters) >= 32
            && channels <= 2048;
        let this = Self { geometry, images: contraction.shape()[0].clone() };
        Ok((suits && this.work(2).min(this.work(4)) < this.work(1)).then_some(this))
    }

    fn tilings(&self) -> Vec<Tiling> {
        [3, 2, 4].map(|tiles| [2, 4].map(|side| Tiling { side, tiles })).concat()
    }

    fn cycles(&self, tiling: &Tiling, _: usize) -> f64 {
        self.work(tiling.side) as f64
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Tiling { side, tiles } = band.tiling;
        let Geometry { channels, ref axes, .. } = self.geometry;
        let right = lowering.weight(F32, &transformed(&contraction.operands[1].value, side)?)?;
        let patches = Vec::from_iter(axes.iter().map(|axis| WindowAxis {
            output: axis.output.ceiling_divide(side),
            taps: side + 2,
            stride: side,
            ..axis.clone()
        }));
        let image = dense(lowering, &contraction.operands[0], &channels_last(4), F32)?.buffer;
        let padding = Arithmetic::FLOATS.zeros(lowering, channels)?;

        let mut kernel = lowering.chip.kernel("winograd");
        kernel.add(Arithmetic::FLOATS.vectors());
        let tasks = Tasks {
            batches: &1.into(),
            rows: &(&self.images * Size::product(patches.iter().map(|axis| &axis.output))),
            columns: &contraction.columns,
            least_height: 4,
            block_tiles: [tiles; 2],
            group_tiles: 16.into(),
        };
        let tasks = tasks.add_to(&mut kernel, contraction);
        kernel.add(Window::new(image, &patches, channels, padding));
        // One more cache line keeps the points out of each other's cache sets.
        let input_plane = tiles * TILE_ROWS * channels + 16;
        let sums_plane = (tiles + 1) * TILE_ROWS * PANEL + 16;
        let points = (side + 2) * (side + 2);
        let mut scratch = Scratch::new();
        kernel.add(MainLoop {
            side,
            near: NEAR as f32,
            far: FAR as f32,
            channels,
            height: axes[0].output.clone(),
            width: axes[1].output.clone(),
            right,
            input_plane,
            sums_plane,
            inputs_at: scratch.take(points * input_plane * WORD_BYTES),
            sums_at: scratch.take(points * sums_plane * WORD_BYTES),
            restored_at: scratch.take(side * side * PANEL * WORD_BYTES),
        });
        Ok(Variant::new(kernel, tasks, 1).with_scratch(scratch.bytes))
    }
}

/// The panels of the weights at each point.
fn transformed(weights: &Value, side: usize) -> Result<Vec<u8>> {
    let weights = Matrices::of(weights)?.transposed(&[2, 3, 1, 0]);
    let [.., channels, filters] = weights.shape[..] else { unreachable!() };
    let along = tap_transform(side);
    let points = along.len() * along.len();
    let factor =
        |at: usize| along[at / 9 / along.len()][at % 9 / 3] * along[at / 9 % along.len()][at % 3];
    let transform = Numbers::Floats((0..points * 9).map(factor).collect());
    let taps = Numbers::read(F32, &weights.padded(&weights.shape));
    let mut bytes = vec![0; points * channels * filters * WORD_BYTES];
    transform.matmul(&taps, [points, 9, channels * filters]).write(F32, &mut bytes);
    Ok(Matrices::dense(F32, vec![1, points * channels, filters], bytes).panels(1))
}

/// The matrix that takes three taps to their polynomial's scaled values at the points.
fn tap_transform(side: usize) -> Vec<[f64; 3]> {
    let points: &[f64] = if side == 2 { &[0.0, 1.0, -1.0] } else { &[0.0, NEAR, -NEAR, FAR, -FAR] };
    let row = |&point: &f64| {
        let others = points.iter().filter(|&&other| other != point);
        let scale: f64 = others.map(|other| point - other).product();
        [1.0 / scale, point / scale, point * point / scale]
    };
    points.iter().map(row).chain([[0.0, 0.0, 1.0]]).collect()
}
