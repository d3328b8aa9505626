//! The left operand of a product as the copy engine reads it: plain rows, or windows of an image.

use super::{MapAxis, chunk, pitch_of, slice, tiled_map};
use crate::backend::gpu::{Product, Windows};
use crate::emit::TensorMap;
use crate::graph::{ElementType, Size};
use crate::schedule::{Buffer, WindowAxis};
use migx_format::TensorWindow;

/// The copy engine's limits for two spatial axes.
const MOST_STRIDE: usize = 8;
const MOST_REACH: usize = 127;

pub(super) struct Left {
    buffer: Buffer,
    start: Size,
    /// The elements of a row, or of one tap of a window.
    pub channels: usize,
    /// How many rows or images there are, and the distance between them.
    count: Size,
    pitch: Size,
    /// Across, then down.
    pub axes: Option<[GatheredAxis; 2]>,
}

/// A spatial axis along which the copy engine gathers windows.
pub(super) struct GatheredAxis {
    pub window: WindowAxis,
    pitch: Size,
    /// Where the first window starts, and how far beyond the image's end the last one may.
    lower_corner: i32,
    upper_corner: i32,
}

impl Left {
    pub fn of(product: &Product) -> Option<Self> {
        let Product { left, rows, depth, .. } = product;
        let pitch = pitch_of(left.buffer.element, left.stride(1), rows);
        let Some(pitch) = pitch.filter(|_| product.scattered_rows().is_none()) else {
            return Self::of_windows(product.windows.as_ref()?);
        };
        Some(Self {
            buffer: left.buffer.clone(),
            start: left.offset_at(&[0.into(), 0.into()]),
            channels: depth.as_usize()?,
            count: rows.clone(),
            pitch,
            axes: None,
        })
    }

    fn of_windows(windows: &Windows) -> Option<Self> {
        let Windows { image, images, axes, .. } = windows;
        let element = image.buffer.element;
        let last = axes.len().checked_sub(1)?;
        let mut across = axes[last].clone();
        let mut channels = windows.channels;
        // With few channels, the taps across a window can be the channels of one wider tap.
        let starts = (&across.output - 1) * across.stride + 1;
        if !channels.is_multiple_of(slice(element))
            && windows.pitch(last) == channels.into()
            && (across.dilation == 1 && across.padding.is(0))
            && (&starts + across.taps - 1).at_most(&across.input)
        {
            channels *= std::mem::replace(&mut across.taps, 1);
            across.input = starts.maximum(0);
        }
        let down = match last {
            0 => GatheredAxis::new(element, WindowAxis::unit(), chunk(element).into())?,
            1 => GatheredAxis::new(element, axes[0].clone(), windows.pitch(0))?,
            _ => return None,
        };
        Some(Self {
            buffer: image.buffer.clone(),
            start: image.offset_at(&vec![0.into(); last + 3]),
            channels,
            count: images.clone(),
            pitch: pitch_of(element, image.stride(0), images)?,
            axes: Some([GatheredAxis::new(element, across, windows.pitch(last))?, down]),
        })
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().flatten().map(|axis| axis.window.taps).product()
    }

    /// The map of which one copy takes `rows`.
    pub fn map(&self, rows: usize) -> TensorMap {
        let outer = MapAxis { size: self.count.clone(), stride: self.pitch.clone(), tile: rows };
        let map = |axes: &[_]| tiled_map(&self.buffer, &self.start, self.channels.into(), axes);
        let Some([x, y]) = &self.axes else { return map(&[outer]) };
        let [across, down] = [x, y].map(|it| MapAxis {
            size: it.window.input.clone(),
            stride: it.pitch.clone(),
            tile: 1,
        });
        TensorMap {
            element_strides: vec![1, x.window.stride as u32, y.window.stride as u32, 1],
            window: TensorWindow::Im2col {
                lower_corner: vec![x.lower_corner, y.lower_corner],
                upper_corner: vec![x.upper_corner, y.upper_corner],
                channels: slice(self.buffer.element) as u32,
                pixels: rows as u32,
            },
            ..map(&[across, down, outer])
        }
    }
}

impl GatheredAxis {
    fn new(element: ElementType, window: WindowAxis, pitch: Size) -> Option<Self> {
        let WindowAxis { input, output, taps, stride, dilation, .. } = &window;
        let padding = window.padding.as_usize()?;
        let reach = taps.checked_sub(1)? * dilation;
        if *stride > MOST_STRIDE || padding.max(reach) > MOST_REACH {
            return None;
        }
        // The corner is a constant, so it must give the result's size at every size of the image.
        let upper_corner = (-(reach as i32)..=padding.max(reach) as i32).find(|&corner| {
            let starts = (input + corner + padding).ceiling_divide(*stride);
            starts == *output || starts.maximum(0) == *output
        })?;
        // An empty image has no tensor map, so it must not have windows of nothing but padding.
        if upper_corner + padding as i32 > 0 && !Size::from(1).at_most(input) {
            return None;
        }
        let pitch = pitch_of(element, Some(pitch), input)?;
        Some(Self { window, pitch, lower_corner: -(padding as i32), upper_corner })
    }
}
