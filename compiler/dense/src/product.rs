//! Matrix products and convolutions in 64 bits. Every sum runs in the order of its index.

use migx_format::ElementType;
use std::num::Wrapping;
use std::ops::{Add, Mul};

/// The elements of a dense array, widened.
pub enum Numbers {
    Floats(Vec<f64>),
    Integers(Vec<Wrapping<i64>>),
}

/// One spatial axis of a convolution.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: i64,
}

impl Numbers {
    /// Bytes become floats, in which their sums are exact and quicker.
    pub fn read(element: ElementType, bytes: &[u8]) -> Self {
        use ElementType::{BF16, F16, F32, F64, I8, U8};
        let count = bytes.len() / (element.bits() / 8);
        if matches!(element, F16 | BF16 | F32 | F64 | I8 | U8) {
            let mut floats = vec![0.0; count];
            crate::read_floats(element, bytes, &mut floats);
            return Self::Floats(floats);
        }
        let mut integers = vec![0; count];
        crate::read_integers(element, bytes, &mut integers);
        Self::Integers(integers.into_iter().map(Wrapping).collect())
    }

    /// Rounds or wraps.
    pub fn write(&self, element: ElementType, bytes: &mut [u8]) {
        use ElementType::{BF16, F16, F32, F64};
        let integers: Vec<i64> = match self {
            Self::Floats(floats) if matches!(element, F16 | BF16 | F32 | F64) => {
                return crate::write_floats(element, floats, bytes);
            }
            Self::Floats(floats) => floats.iter().map(|&float| float as i64).collect(),
            Self::Integers(integers) => integers.iter().map(|integer| integer.0).collect(),
        };
        crate::write_integers(element, &integers, bytes);
    }

    /// `[rows, depth]` times `[depth, columns]`.
    pub fn matmul(&self, right: &Self, sizes: [usize; 3]) -> Self {
        match (self, right) {
            (Self::Floats(left), Self::Floats(right)) => Self::Floats(matmul(left, right, sizes)),
            (Self::Integers(left), Self::Integers(right)) => {
                Self::Integers(matmul(left, right, sizes))
            }
            _ => unreachable!("the operands of a product are of one kind"),
        }
    }

    /// One image `[channels, space..]` and weights `[filters, channels / groups, taps..]`, none
    /// of them empty, give `[filters, space..]`.
    pub fn convolve(&self, weights: &Self, groups: usize, windows: &[Window]) -> Self {
        match (self, weights) {
            (Self::Floats(image), Self::Floats(weights)) => {
                Self::Floats(convolve(image, weights, groups, windows))
            }
            (Self::Integers(image), Self::Integers(weights)) => {
                Self::Integers(convolve(image, weights, groups, windows))
            }
            _ => unreachable!("the operands of a product are of one kind"),
        }
    }
}

trait Lane: Copy + Default + Add<Output = Self> + Mul<Output = Self> {}
impl<T: Copy + Default + Add<Output = T> + Mul<Output = T>> Lane for T {}

fn matmul<T: Lane>(left: &[T], right: &[T], sizes: [usize; 3]) -> Vec<T> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide<T: Lane>(left: &[T], right: &[T], sizes: [usize; 3]) -> Vec<T> {
            tiled_matmul(left, right, sizes)
        }
        // SAFETY: the processor has AVX2, as was just checked.
        return unsafe { wide(left, right, sizes) };
    }
    tiled_matmul(left, right, sizes)
}

#[inline(always)]
fn tiled_matmul<T: Lane>(left: &[T], right: &[T], [rows, depth, columns]: [usize; 3]) -> Vec<T> {
    const ROWS: usize = 4;
    const COLUMNS: usize = 8;
    let mut result = vec![T::default(); rows * columns];
    let mut panel = vec![[T::default(); COLUMNS]; depth];
    for column in (0..columns).step_by(COLUMNS) {
        let width = COLUMNS.min(columns - column);
        for (step, to) in panel.iter_mut().enumerate() {
            to[..width].copy_from_slice(&right[step * columns + column..][..width]);
        }
        for first in (0..rows).step_by(ROWS) {
            let lines: [&[T]; ROWS] =
                std::array::from_fn(|row| &left[(first + row).min(rows - 1) * depth..][..depth]);
            let mut sums = [[T::default(); COLUMNS]; ROWS];
            for (step, factors) in panel.iter().enumerate() {
                for (sums, line) in sums.iter_mut().zip(lines) {
                    *sums = std::array::from_fn(|lane| sums[lane] + line[step] * factors[lane]);
                }
            }
            for (row, sums) in (first..rows).zip(sums) {
                result[row * columns + column..][..width].copy_from_slice(&sums[..width]);
            }
        }
    }
    result
}

/// Where in a channel the output at `position` reads for `tap`, unless that is padding.
fn source(windows: &[Window], mut position: usize, mut tap: usize) -> Option<usize> {
    let mut offset = 0;
    let mut stride = 1;
    for window in windows.iter().rev() {
        let reach = (position % window.output) as i128 * window.stride as i128
            + (tap % window.taps) as i128 * window.dilation as i128;
        let index = usize::try_from(reach - i128::from(window.padding)).ok();
        offset += stride * index.filter(|&index| index < window.input)?;
        (position, tap) = (position / window.output, tap / window.taps);
        stride *= window.input;
    }
    Some(offset)
}

fn convolve<T: Lane>(image: &[T], weights: &[T], groups: usize, windows: &[Window]) -> Vec<T> {
    const CHUNK: usize = 256;
    let product = |size: fn(&Window) -> usize| windows.iter().map(size).product::<usize>();
    let inputs = product(|axis| axis.input);
    let outputs = product(|axis| axis.output);
    let taps = product(|axis| axis.taps);
    let depth = image.len() / inputs / groups * taps;
    let filters = weights.len() / depth / groups;
    let mut result = vec![T::default(); groups * filters * outputs];
    for first in (0..outputs).step_by(CHUNK) {
        let count = CHUNK.min(outputs - first);
        let sources: Vec<Option<usize>> =
            (0..taps * count).map(|at| source(windows, first + at % count, at / count)).collect();
        for (group, image) in image.chunks(image.len() / groups).enumerate() {
            let mut patches = Vec::with_capacity(depth * count);
            for channel in image.chunks(inputs) {
                patches.extend(sources.iter().map(|at| at.map_or(T::default(), |at| channel[at])));
            }
            let sums =
                matmul(&weights[group * filters * depth..], &patches, [filters, depth, count]);
            for (filter, sums) in (group * filters..).zip(sums.chunks(count)) {
                result[filter * outputs + first..][..count].copy_from_slice(sums);
            }
        }
    }
    result
}
