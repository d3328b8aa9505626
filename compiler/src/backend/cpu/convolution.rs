//! The operands of a convolution, whose windows are read in place.

use super::TILE_ROWS;
use super::gemm::{Gemm, Left, Rows};
use super::operands::Arithmetic;
use super::packing::{Matrices, Right};
use super::window::{Image, Window};
use crate::backend::arrangement::{Dimension, Walk};
use crate::backend::matrix::dense;
use crate::backend::{Lowering, Result};
use crate::graph::{Element, Size};
use crate::schedule::{Contraction, Operand, View, WindowAxis};

/// With fewer channels, a whole line of the window makes one run.
const SHORT_RUN: usize = 16;
/// Finding a further run costs about as much as copying a channel that this many products read.
const READS_FOR_A_RUN: usize = 8;

/// A convolution that `window.h` can read.
pub struct Geometry {
    pub groups: usize,
    pub axes: Vec<WindowAxis>,
    /// Of one group, as are the channels.
    pub filters: usize,
    pub channels: usize,
}

impl Geometry {
    pub fn of(contraction: &Contraction) -> Option<Self> {
        let (groups, axes) = contraction.window()?;
        let weights = contraction.operands[1].value.static_shape()?;
        let suits = (1..=3).contains(&axes.len()) && !weights.contains(&0);
        suits.then(|| Self { groups, axes, filters: weights[0] / groups, channels: weights[1] })
    }

    /// The order `[taps.., channel, filter]` of the weights.
    pub fn filters_last(&self) -> Vec<usize> {
        (2..self.axes.len() + 2).chain([1, 0]).collect()
    }
}

/// Whether all the rows of a tile are often in the padding at once.
fn has_wide_padding(axis: &WindowAxis) -> bool {
    axis.taps > 1 && axis.dilation >= TILE_ROWS && axis.overhangs()
}

/// About what share of an axis's taps `gemm.c` multiplies, as far as the sizes tell.
pub fn multiplied_share(axis: &WindowAxis) -> f64 {
    let sizes = [&axis.input, &axis.output, &axis.padding].map(Size::as_usize);
    let (true, [Some(input), Some(output @ 1..), Some(padding)]) = (has_wide_padding(axis), sizes)
    else {
        return 1.0;
    };
    let outputs_before = |edge: usize, tap: usize| {
        edge.saturating_sub(tap * axis.dilation).div_ceil(axis.stride).min(output)
    };
    let inside = |tap| outputs_before(padding + input, tap) - outputs_before(padding, tap);
    (0..axis.taps).map(|tap| inside(tap) as f64 / output as f64).sum::<f64>() / axis.taps as f64
}

pub fn prepare(
    lowering: &mut Lowering,
    contraction: &Contraction,
    arithmetic: Arithmetic,
) -> Result<Option<Gemm>> {
    let Some(mut geometry) = Geometry::of(contraction) else { return Ok(None) };
    let Geometry { groups, filters, channels, .. } = geometry;
    let [input, weights] = &contraction.operands[..] else { unreachable!("a convolution has two") };
    let padded = channels.next_multiple_of(arithmetic.run_multiple());
    let line = geometry.axes.last().expect("there is an axis").clone();
    let joins_taps = padded < SHORT_RUN && groups == 1 && line.taps > 1 && line.dilation == 1;
    // A run must be all inside the image or all outside, so joined taps need real padding.
    let pads_lines = joins_taps && line.overhangs();
    let taps: usize = geometry.axes.iter().map(|axis| axis.taps).product();
    let is_ready = arithmetic.reads(input) && channels == padded;
    let image = match Image::common_run(input) {
        _ if pads_lines || !is_ready => {
            padded_copy(lowering, input, arithmetic, &mut geometry, pads_lines)?
        }
        Some(run) if groups == 1 && run * READS_FOR_A_RUN >= filters * taps => {
            Image::in_parts(lowering, input, arithmetic.left)?
        }
        _ if joins_taps => Image::dense(lowering, input, arithmetic.left)?,
        _ => Image::whole(lowering, input, arithmetic.left)?,
    };

    let order = geometry.filters_last();
    let mut axes = geometry.axes;
    let last = axes.len() - 1;
    let run = match joins_taps {
        true => padded * std::mem::replace(&mut axes[last].taps, 1),
        false => image.run().min(padded),
    };
    let segments = taps * padded / run;
    let is_pointwise = groups == 1 && axes.iter().all(WindowAxis::is_pointwise);
    // Rows are found without the divisions that windows take, which a shallow product notices.
    let left = match image.rows(&contraction.rows).filter(|_| is_pointwise) {
        Some(left) => Left::Rows(Rows { left }),
        None => Left::Windows(Box::new(Window {
            group_stride: if groups > 1 { padded } else { 0 },
            pixel_runs: padded.div_ceil(run),
            run_channels: run,
            ..Window::new(&image, &axes, arithmetic.zeros(lowering, run)?)
        })),
    };

    let mut skips_padding = false;
    let right = if weights.value.is_constant() {
        let order: Vec<usize> = [0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect();
        let matrices = Matrices::of(&weights.value)?.split_first(groups).transposed(&order);
        // The padding must add nothing, or else a result would depend on the rest of its tile.
        skips_padding =
            axes.iter().any(has_wide_padding) && !arithmetic.flips_sign && matrices.is_finite();
        matrices.pack(lowering, contraction, arithmetic)?
    } else {
        let buffer = dense(lowering, weights, &order, weights.value.element().computed())?.buffer;
        Right::Rows(View::new(buffer, &[groups.into(), (run * segments).into()], |place| {
            let tap = place[1].floor_divide(padded);
            let channel = place[1].remainder(padded);
            let offset = ((tap * channels + &channel) * groups + &place[0]) * filters;
            channel.less(channels).select(offset, -1)
        }))
    };
    Ok(Some(Gemm {
        chip: lowering.chip,
        arithmetic,
        batches: groups.into(),
        rows: contraction.rows.clone(),
        columns: filters.into(),
        segments,
        run: run.into(),
        skips_padding,
        left,
        right,
    }))
}

/// The input in the kernel's type, channels last, with each group's channels padded to a run. With
/// `pads_lines` it also holds the padding of its last axis, which the geometry then loses.
fn padded_copy(
    lowering: &mut Lowering,
    input: &Operand,
    arithmetic: Arithmetic,
    geometry: &mut Geometry,
    pads_lines: bool,
) -> Result<Image> {
    let Geometry { groups, channels, axes, .. } = geometry;
    let rank = axes.len() + 2;
    let mut start = Size::from(0);
    if pads_lines {
        let line = &mut axes[rank - 3];
        start = -&std::mem::replace(&mut line.padding, 0.into());
        line.input = line.reach();
    }
    let mut dimensions = vec![Dimension::over(input.shape(), [0])];
    dimensions
        .extend((2..).zip(axes).map(|(at, axis)| Dimension::new([Walk::new(at, &axis.input)])));
    dimensions.push(Dimension::new([Walk::new(1, *groups).by(*channels)]));
    dimensions.push(Dimension::new([Walk::new(1, *channels)]).padded(arithmetic.run_multiple()));
    let mut arrangement = arithmetic.arrangement(rank, dimensions);
    arrangement.origin[rank - 1] = start;
    let padded = channels.next_multiple_of(arithmetic.run_multiple());
    Ok(Image::filling(arrangement.copy(lowering, input)?, *groups * padded))
}
