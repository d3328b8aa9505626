//! The left operand of a product as the copy engine reads it: plain rows, or windows of an image.

use super::{RUN, SLICE, SLICE_BYTES, pitch_of, tiled_map};
use crate::backend::gpu::{Product, WindowAxis, Windows};
use crate::graph::Size;
use crate::schedule::{Buffer, Kernel, TensorMap};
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
    outer: (Size, Size),
    /// Across, then down.
    axes: Option<[Axis; 2]>,
}

struct Axis {
    size: Size,
    pitch: Size,
    result: Size,
    taps: usize,
    stride: usize,
    dilation: usize,
    padding: usize,
    /// How far beyond the image's end a window may start; negative if it must start before.
    upper_corner: i32,
}

impl Left {
    pub fn of(product: &Product) -> Option<Self> {
        let (matrix, zero) = (&product.left, Size::from(0));
        let pitch = pitch_of(matrix.pitch(), &product.rows);
        let Some(pitch) = pitch.filter(|_| product.windows.is_none()) else {
            return Self::of_windows(product.windows.as_ref().or(product.pointwise.as_ref())?);
        };
        Some(Self {
            buffer: matrix.buffer.clone(),
            start: matrix.offset(&zero, &zero),
            channels: product.depth.as_usize()?,
            outer: (product.rows.clone(), pitch),
            axes: None,
        })
    }

    fn of_windows(windows: &Windows) -> Option<Self> {
        let (mut across, mut channels) = (windows.axes.last()?.clone(), windows.channels);
        let last = windows.axes.len() - 1;
        // With few channels, the taps across a window can be the channels of one wider tap.
        let starts = (&across.result - 1) * across.stride + 1;
        if !channels.is_multiple_of(SLICE)
            && windows.pitch(last) == channels.into()
            && (across.dilation == 1 && across.padding.is(0))
            && (&starts + across.taps - 1).at_most(&across.image)
        {
            channels *= std::mem::replace(&mut across.taps, 1);
            across.image = starts.maximum(0);
        }
        let down = match last {
            0 => Axis::single(),
            1 => Axis::new(&windows.axes[0], windows.pitch(0))?,
            _ => return None,
        };
        let image = &windows.image;
        Some(Self {
            buffer: image.buffer.clone(),
            start: image.offset(&vec![0.into(); last + 3]),
            channels,
            outer: (windows.images.clone(), pitch_of(image.stride(0), &windows.images)?),
            axes: Some([Axis::new(&across, windows.pitch(last))?, down]),
        })
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().flatten().map(|axis| axis.taps).product()
    }

    /// Defines the map `LEFT`, of which one copy takes `rows`, and the shape of the window.
    pub fn bind(&self, kernel: &mut Kernel, rows: usize) {
        kernel.define("CHANNELS", self.channels);
        kernel.define("TAPS", self.taps());
        kernel.define("CONVOLUTION", u8::from(self.axes.is_some()));
        let (count, pitch) = self.outer.clone();
        let Some([x, y]) = &self.axes else {
            let axes = [(count, pitch, rows)];
            return kernel.tensor_map(
                "LEFT",
                tiled_map(&self.buffer, &self.start, self.channels.into(), &axes),
            );
        };
        kernel.define("WINDOW_WIDTH", x.taps);
        for (name, axis) in [("X", x), ("Y", y)] {
            kernel.size(&format!("RESULTS_{name}"), &axis.result);
            kernel.define(&format!("STRIDE_{name}"), axis.stride);
            kernel.define(&format!("DILATION_{name}"), axis.dilation);
            kernel.define(&format!("PADDING_{name}"), axis.padding);
        }
        let map = TensorMap {
            buffer: self.buffer.clone(),
            byte_offset: &self.start * 2,
            shape: vec![self.channels.into(), x.size.clone(), y.size.clone(), count],
            byte_strides: vec![&x.pitch * 2, &y.pitch * 2, pitch * 2],
            element_strides: vec![1, x.stride as u32, y.stride as u32, 1],
            swizzle_bytes: SLICE_BYTES as u32,
            window: TensorWindow::Im2col {
                lower_corner: vec![-(x.padding as i32), -(y.padding as i32)],
                upper_corner: vec![x.upper_corner, y.upper_corner],
                channels: SLICE as u32,
                pixels: rows as u32,
            },
        };
        kernel.tensor_map("LEFT", map);
    }
}

impl Axis {
    fn single() -> Self {
        let (size, pitch, result) = (1.into(), RUN.into(), 1.into());
        Self { size, pitch, result, taps: 1, stride: 1, dilation: 1, padding: 0, upper_corner: 0 }
    }

    fn new(axis: &WindowAxis, pitch: Size) -> Option<Self> {
        let WindowAxis { image, result, taps, stride, dilation, .. } = axis.clone();
        let (padding, reach) = (axis.padding.as_usize()?, taps.checked_sub(1)? * dilation);
        if stride > MOST_STRIDE || padding.max(reach) > MOST_REACH {
            return None;
        }
        // The corner is a constant, so it must give the result's size at every size of the image.
        let upper_corner = (-(reach as i64)..=padding.max(reach) as i64).find(|&corner| {
            let starts = (&image + Size::from(corner) + padding).ceiling_divide(stride);
            starts == result || starts.maximum(0) == result
        })?;
        // An empty image has no tensor map, so it must not have windows of nothing but padding.
        if upper_corner + padding as i64 > 0 && !Size::from(1).at_most(&image) {
            return None;
        }
        let (pitch, upper_corner) = (pitch_of(Some(pitch), &image)?, upper_corner as i32);
        Some(Self { size: image, pitch, result, taps, stride, dilation, padding, upper_corner })
    }
}
