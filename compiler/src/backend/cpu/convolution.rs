//! Convolutions: choosing a method, and products that read their windows in place.

use super::gemm::Gemm;
use super::operands::{Arithmetic, padded_copy};
use super::packing::{Matrices, Right};
use super::{depthwise, winograd};
use crate::graph::{Convolution, Element, Size, Value};
use crate::schedule::{Buffer, Contraction, Kernel, Lowering, Result, channels_last};

const WINDOW: &str = include_str!("../../../kernels/cpu/window.h");

/// With fewer channels, a whole line of the window makes one run.
const SHORT_RUN: usize = 16;

/// One spatial axis.
#[derive(Clone)]
pub struct Axis {
    pub input: Size,
    pub output: Size,
    pub padding: Size,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
}

/// A channels-last image as `window.h` reads it.
pub struct Window {
    pub buffer: Buffer,
    pub axes: Vec<Axis>,
    pub pixel_stride: usize,
    pub group_stride: usize,
    /// A run of zeros.
    pub padding: Buffer,
}

impl Axis {
    /// From the first tap of the first window to past the last tap of the last.
    fn reach(&self) -> Size {
        ((&self.output - 1) * self.stride + (self.taps - 1) * self.dilation + 1).maximum(0)
    }

    /// Whether a window may reach outside the input.
    fn overhangs(&self) -> bool {
        !(self.padding.is(0) && self.reach().at_most(&self.input))
    }
}

impl Window {
    pub fn define(&self, kernel: &mut Kernel) {
        let (zero, one) = (Size::from(0), Size::from(1));
        let unit = Axis {
            input: one.clone(),
            output: one,
            padding: zero,
            taps: 1,
            stride: 1,
            dilation: 1,
        };
        let axes = self.axes.iter().rev().chain(std::iter::repeat(&unit));
        for (name, axis) in ["X", "Y", "Z"].into_iter().zip(axes) {
            kernel.size(&format!("INPUT_{name}"), &axis.input);
            kernel.size(&format!("OUTPUT_{name}"), &axis.output);
            kernel.size(&format!("PADDING_{name}"), &axis.padding);
            kernel.define(&format!("TAPS_{name}"), axis.taps);
            kernel.define(&format!("STRIDE_{name}"), axis.stride);
            kernel.define(&format!("DILATION_{name}"), axis.dilation);
            kernel.define(&format!("OVERHANGS_{name}"), u8::from(axis.overhangs()));
        }
        kernel.define("PIXEL_STRIDE", self.pixel_stride);
        kernel.define("GROUP_STRIDE", self.group_stride);
        kernel.input("LEFT", &self.buffer);
        kernel.input("PADDING", &self.padding);
        kernel.include(WINDOW);
    }
}

/// The order `[taps.., channel, filter]` of weights.
pub fn filters_last(weights: &Value) -> Vec<usize> {
    (2..weights.rank()).chain([1, 0]).collect()
}

pub fn lower(
    lowering: &Lowering,
    job: &Contraction,
    settings: &Convolution,
    arithmetic: Arithmetic,
) -> Result<bool> {
    let (input, weights) = (&job.node.operands[0], &job.node.operands[1]);
    let shape = weights
        .static_shape()
        .filter(|shape| (3..=5).contains(&shape.len()) && !shape.contains(&0));
    let Some(shape) = shape else { return Ok(false) };
    let axis = |axis: usize| Axis {
        input: input.shape()[axis + 2].clone(),
        output: job.node.types[0].shape[axis + 2].clone(),
        padding: settings.padding[axis].clone(),
        taps: shape[axis + 2],
        stride: settings.strides[axis],
        dilation: settings.dilations[axis],
    };
    let axes: Vec<Axis> = (0..shape.len() - 2).map(axis).collect();
    let (groups, filters, channels) = (settings.groups, shape[0], shape[1]);
    if channels == 1 && filters == groups && groups > 1 {
        depthwise::lower(lowering, job, arithmetic, axes, groups)?;
    } else if let Some(side) = winograd::side(lowering, job, &axes, groups) {
        winograd::lower(lowering, job, axes, side)?;
    } else {
        implicit_product(lowering, job, arithmetic, axes, groups)?;
    }
    Ok(true)
}

fn implicit_product(
    lowering: &Lowering,
    job: &Contraction,
    arithmetic: Arithmetic,
    mut axes: Vec<Axis>,
    groups: usize,
) -> Result<()> {
    let (input, weights) = (&job.node.operands[0], &job.node.operands[1]);
    let (filters, channels) = (weights.shape()[0].floor_divide(groups), &weights.shape()[1]);
    let padded = arithmetic.padded(channels).as_usize().expect("the weights have a fixed shape");
    let last = axes.len() - 1;
    let joins_taps =
        padded < SHORT_RUN && groups == 1 && axes[last].taps > 1 && axes[last].dilation == 1;
    // A run must be all inside the image or all outside, so joined taps need real padding.
    let pads_lines = joins_taps && axes[last].overhangs();
    let buffer = if !pads_lines
        && input.element().computed() == arithmetic.left
        && *channels == padded.into()
    {
        lowering.dense(input, &channels_last(input.rank()), arithmetic.left)?.buffer
    } else {
        let line = axes[last].clone();
        let shift = if pads_lines { line.padding.clone() } else { 0.into() };
        if pads_lines {
            (axes[last].input, axes[last].padding) = (line.reach(), 0.into());
        }
        let space = axes.iter().map(|axis| axis.input.clone());
        let shape: Vec<Size> = [input.shape()[0].clone()]
            .into_iter()
            .chain(space)
            .chain([groups.into(), padded.into()])
            .collect();
        padded_copy(lowering, input, arithmetic, (&shape, std::slice::from_ref(&shift)), |at| {
            let [image, outer @ .., x, group, channel] = at else { unreachable!() };
            let x = x - &shift;
            let is_inside = channel.less(channels) * Size::from(-1).less(&x) * x.less(&line.input);
            ([&[image.clone(), group * channels + channel], outer, &[x]].concat(), is_inside)
        })?
    };
    let run = if joins_taps { padded * std::mem::replace(&mut axes[last].taps, 1) } else { padded };
    let segments = axes.iter().map(|axis| axis.taps).product();
    let padding = arithmetic.zeros(lowering, run)?;
    let window =
        Window { buffer, axes, pixel_stride: groups * padded, group_stride: padded, padding };

    let right_offset = |group: &Size, inner: &Size| {
        let (tap, channel) = (inner.floor_divide(padded), inner.remainder(padded));
        channel.less(channels).select(((tap * channels + &channel) * groups + group) * &filters, -1)
    };
    let right = if weights.is_constant() {
        let order: Vec<usize> =
            [0].into_iter().chain(filters_last(weights).iter().map(|axis| axis + 1)).collect();
        Matrices::of(weights)?.split_first(groups).transposed(&order).pack(lowering, arithmetic)?
    } else {
        let view = lowering.dense(weights, &filters_last(weights), weights.element().computed())?;
        Right::Rows(view.buffer, &right_offset)
    };
    let gemm = Gemm {
        kind: "convolution",
        arithmetic,
        batches: groups.into(),
        are_groups: true,
        rows: job.rows.clone(),
        columns: filters.clone(),
        segments,
        run: run.into(),
        right,
        left: &|kernel| window.define(kernel),
    };
    gemm.launch(lowering, job)
}
