//! The input of a convolution, as `window.h` reads it in place.

use super::LEAST_PANEL;
use crate::backend::matrix::dense;
use crate::backend::{Lowering, Result};
use crate::emit::template;
use crate::graph::{ElementType, Size};
use crate::schedule::{Buffer, Operand, View, WindowAxis, channels_last, dense_offset, positions};

template! {
    pub struct Window for "cpu/window.h" {
        x: WindowAxis,
        y: WindowAxis,
        z: WindowAxis,
        /// These four are the fields of each [`Part`].
        left: Vec<Buffer>,
        part_offsets: Vec<usize>,
        part_strides: Vec<usize>,
        part_channels: Vec<usize>,
        /// The channels from one group to the next, or 0 if there is only one.
        group_stride: usize,
        pixel_runs: usize,
        run_channels: usize,
        /// A run of zeros.
        padding: Buffer,
    }
}

/// A channels-last image, whose channels may lie in several buffers.
pub struct Image(Vec<Part>);

/// Some adjacent channels of each pixel.
struct Part {
    buffer: Buffer,
    /// Of the first pixel, in elements.
    offset: usize,
    /// From one pixel to the next.
    stride: usize,
    channels: usize,
}

impl Window {
    /// For an image of one group, with one run at each pixel.
    pub fn new(Image(parts): &Image, axes: &[WindowAxis], padding: Buffer) -> Self {
        let mut axes = axes.iter().rev().cloned();
        let [x, y, z] = std::array::from_fn(|_| axes.next().unwrap_or_else(WindowAxis::unit));
        Self {
            x,
            y,
            z,
            left: parts.iter().map(|part| part.buffer.clone()).collect(),
            part_offsets: parts.iter().map(|part| part.offset).collect(),
            part_strides: parts.iter().map(|part| part.stride).collect(),
            part_channels: parts.iter().map(|part| part.channels).collect(),
            group_stride: 0,
            pixel_runs: 1,
            run_channels: 0,
            padding,
        }
    }
}

impl Image {
    /// The image that is all of a buffer.
    pub fn filling(buffer: Buffer, channels: usize) -> Self {
        Self(vec![Part { buffer, offset: 0, stride: channels, channels }])
    }

    /// With nothing between its pixels.
    pub fn dense(lowering: &mut Lowering, input: &Operand, element: ElementType) -> Result<Self> {
        let view = dense(lowering, input, &channels_last(input.shape().len()), element)?;
        Ok(Self::filling(view.buffer, channels_of(input)))
    }

    /// In one buffer, whose pixels may have other channels too.
    pub fn whole(lowering: &mut Lowering, input: &Operand, element: ElementType) -> Result<Self> {
        let view = input.definition.view().filter(|view| view.buffer.element == element);
        match view.and_then(|view| Part::of(view, channels_of(input))) {
            Some(part) => Ok(Self(vec![part])),
            None => Self::dense(lowering, input, element),
        }
    }

    /// For an operand that has a [`Self::common_run`].
    pub fn in_parts(
        lowering: &mut Lowering,
        input: &Operand,
        element: ElementType,
    ) -> Result<Self> {
        let mut parts = Vec::new();
        for part in &input.parts {
            parts.extend(Self::whole(lowering, part, element)?.0);
        }
        Ok(Self(parts))
    }

    /// The most channels that divide each part of a concatenation, if that is whole vectors.
    pub fn common_run(input: &Operand) -> Option<usize> {
        let counts = input.parts.iter().map(|part| part.shape()[1].as_usize().filter(|&it| it > 0));
        let run = common_divisor(&counts.collect::<Option<Vec<_>>>()?)?;
        run.is_multiple_of(LEAST_PANEL).then_some(run)
    }

    /// The pixels as the rows of one matrix, if they are in one buffer.
    pub fn rows(&self, count: &Size) -> Option<View> {
        let [Part { buffer, offset, stride, .. }] = &self.0[..] else { return None };
        Some(View::new(buffer.clone(), &[1.into(), count.clone()], |at| &at[1] * *stride + *offset))
    }

    /// The most channels that divide each part.
    pub fn run(&self) -> usize {
        let counts = Vec::from_iter(self.0.iter().map(|part| part.channels));
        common_divisor(&counts).expect("an image has channels")
    }
}

impl Part {
    fn of(view: View, channels: usize) -> Option<Self> {
        let shape = view.shape();
        let mut pixel_axes = channels_last(shape.len());
        pixel_axes.pop();
        let innermost = pixel_axes.iter().rfind(|&&axis| !shape[axis].is(1));
        let stride = innermost.map_or(Some(channels), |&axis| view.stride(axis)?.as_usize())?;
        let offset = view.offset_at(&vec![0.into(); shape.len()]).as_usize()?;
        let at = positions(&view.axes);
        let pixel = dense_offset(&shape, &pixel_axes, &at);
        let is_regular = view.offset == pixel * stride + &at[1] + offset;
        is_regular.then_some(Self { buffer: view.buffer, offset, stride, channels })
    }
}

fn channels_of(image: &Operand) -> usize {
    image.shape()[1].as_usize().expect("the weights fix the channels")
}

fn common_divisor(counts: &[usize]) -> Option<usize> {
    let divides = |divisor: &usize| counts.iter().all(|count| count.is_multiple_of(*divisor));
    (1..=*counts.iter().min()?).rfind(divides)
}
