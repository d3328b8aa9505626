//! 3x3 convolutions by Winograd's method, which trades multiplications for larger weights.

use super::convolution::{Axis, Window};
use super::operands::Arithmetic;
use super::packing::Matrices;
use super::tasks::{Tasks, Tiles};
use super::{LEAST_PANEL, PANEL, TILE_ROWS};
use crate::graph::{ElementType::F32, Size};
use crate::schedule::{Contraction, Lowering, Result, Variant, channels_last};
use migx_dense::Numbers;

const WINOGRAD: &str = include_str!("../../../kernels/cpu/winograd.c");

/// The points for patches of 4 pixels. These two, nearly reciprocal and exact in float32, round
/// several times less than the usual 1 and 2.
const NEAR: f64 = 0.625;
const FAR: f64 = 1.5;
/// Few tiles at a time keep a block's transformed patches in the second-level cache.
const BLOCK_TILES: usize = 3;

/// The side of the patches that suit a convolution, if the method pays at all.
pub fn side(lowering: &Lowering, job: &Contraction, axes: &[Axis], groups: usize) -> Option<usize> {
    /// A weight takes as long to come from memory as to be multiplied by this many rows.
    const ROWS_FOR_A_LOAD: usize = 28;
    let weights = &job.node.operands[1];
    let (filters, channels) = (weights.shape()[0].as_usize()?, weights.shape()[1].as_usize()?);
    let suits = matches!(axes, [_, _])
        && axes.iter().all(|axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1))
        && groups == 1
        && weights.is_constant()
        // Narrow weights were asked for to save space, and would lose too much once transformed.
        && weights.element() == F32
        && lowering.settings.precision.narrow().is_none()
        && channels.is_multiple_of(LEAST_PANEL)
        && channels.min(filters) >= 32
        && channels <= 2048;
    if !suits {
        return None;
    }
    // Where sizes are unknown: one image, as small as networks usually have at this depth.
    let images = job.node.types[0].shape[0].as_usize().unwrap_or(1);
    let length = |axis: &Axis| axis.output.as_usize().unwrap_or(7168 / channels);
    let cost = |side: usize| {
        let rows = images * axes.iter().map(|axis| length(axis).div_ceil(side)).product::<usize>();
        let work = (side + 2) * (side + 2) * rows.max(ROWS_FOR_A_LOAD);
        // The transforms add about a quarter.
        if side == 1 { 4 * work } else { 5 * work }
    };
    [1, 2, 4].into_iter().min_by_key(|&side| cost(side)).filter(|&side| side > 1)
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

pub fn lower(lowering: &Lowering, job: &Contraction, axes: Vec<Axis>, side: usize) -> Result<()> {
    let input = &job.node.operands[0];
    let weights = Matrices::of(&job.node.operands[1])?.transposed(&[2, 3, 1, 0]);
    let (channels, filters, points) = (weights.shape[2], weights.shape[3], (side + 2) * (side + 2));
    let along = tap_transform(side);
    let factor =
        |at: usize| along[at / 9 / along.len()][at % 9 / 3] * along[at / 9 % along.len()][at % 3];
    let transform = Numbers::Floats((0..points * 9).map(factor).collect());
    let taps = Numbers::read(F32, &weights.padded(&weights.shape));
    let mut bytes = vec![0; points * channels * filters * 4];
    transform.matmul(&taps, [points, 9, channels * filters]).write(F32, &mut bytes);
    let transformed = Matrices::dense(F32, vec![1, points * channels, filters], bytes);
    let right = lowering.weight(F32, &transformed.float_panels())?;

    let patches = |axis: &Axis| Axis {
        output: axis.output.ceiling_divide(side),
        taps: side + 2,
        stride: side,
        ..axis.clone()
    };
    let window = Window {
        buffer: lowering.dense(input, &channels_last(input.rank()), F32)?.buffer,
        axes: axes.iter().map(patches).collect(),
        pixel_stride: channels,
        group_stride: 0,
        padding: Arithmetic::FLOATS.zeros(lowering, channels)?,
    };
    let rows = &input.shape()[0] * Size::product(window.axes.iter().map(|axis| &axis.output));
    let tasks = Tasks {
        batches: &1.into(),
        rows: &rows,
        columns: &job.columns,
        block_tiles: [BLOCK_TILES; 2],
        group_tiles: 16.into(),
    };

    let mut kernel = lowering.kernel("winograd");
    let tasks = tasks.include(&mut kernel, job, Tiles { least_height: 4, fetches_ahead: true });
    kernel.define("SIDE", side);
    kernel.define("NEAR", format!("{NEAR}f"));
    kernel.define("FAR", format!("{FAR}f"));
    kernel.define("CHANNELS", channels);
    kernel.size("HEIGHT", &axes[0].output);
    kernel.size("WIDTH", &axes[1].output);
    kernel.input("RIGHT", &right);
    window.define(&mut kernel);
    kernel.include(WINOGRAD);
    let plane = TILE_ROWS * (BLOCK_TILES * channels + (BLOCK_TILES + 1) * PANEL) + 32;
    let scratch_bytes = (4 * (points * plane + side * side * PANEL)).into();
    lowering.launch(vec![Variant { scratch_bytes, ..Variant::new(kernel, tasks, 1) }])
}
