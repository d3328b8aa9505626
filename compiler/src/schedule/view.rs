//! Buffers, and where a tensor's elements lie in them.

use crate::graph::{ElementType, Index, Size, Substitution};
use migx_format::BufferId;

#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub id: BufferId,
    pub element: ElementType,
    /// The number of elements.
    pub count: Size,
}

/// A tensor whose elements can be read straight from a buffer.
#[derive(Clone, Debug)]
pub struct View {
    pub buffer: Buffer,
    /// One for each axis.
    indices: Vec<Index>,
    offset: Size,
}

impl View {
    /// `offset` is written in terms of [`Self::axes`] of the same shape.
    pub(super) fn new(buffer: Buffer, shape: &[Size], offset: Size) -> Self {
        Self { buffer, indices: Self::axes(shape).0, offset }
    }

    /// A tensor that fills the buffer, with its axes in `order`, outermost first.
    pub fn dense(buffer: Buffer, shape: &[Size], order: &[usize]) -> Self {
        let offset = Size::flatten(&permuted(&Self::axes(shape).1, order), &permuted(shape, order));
        Self::new(buffer, shape, offset)
    }

    /// The same buffer as a row-major tensor of `shape`.
    pub fn row_major(buffer: Buffer, shape: &[Size]) -> Self {
        Self::dense(buffer, shape, &(0..shape.len()).collect::<Vec<_>>())
    }

    pub(super) fn axes(shape: &[Size]) -> (Vec<Index>, Vec<Size>) {
        let indices = shape.iter().zip(0..).map(|(size, axis)| Index::new(axis, size.clone()));
        indices.map(|index| (index.clone(), Size::from(&index))).unzip()
    }

    /// The offset, in elements, of the element at `at`.
    pub fn offset(&self, at: &[Size]) -> Size {
        Substitution::of_indices(&self.indices, at).size(&self.offset)
    }

    /// The distance between neighbours on an axis, if it is the same everywhere. It is zero on
    /// an axis of size 1.
    pub fn stride(&self, axis: usize) -> Option<Size> {
        let (_, stride) = self.offset.linear_in(&self.indices[axis])?;
        stride.is_uniform().then_some(stride)
    }

    /// Whether this is all of the buffer, with the axes in `order`.
    pub fn is_dense(&self, order: &[usize]) -> bool {
        let shape: Vec<Size> = self.indices.iter().map(|index| index.extent().clone()).collect();
        Size::product(&shape) == self.buffer.count
            && Self::dense(self.buffer.clone(), &shape, order).offset == self.offset
    }
}

/// The order of an image's axes that has the channels innermost.
pub fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

pub(super) fn permuted(sizes: &[Size], order: &[usize]) -> Vec<Size> {
    order.iter().map(|&axis| sizes[axis].clone()).collect()
}

/// The inverse of [`permuted`].
pub(super) fn unpermuted(sizes: &[Size], order: &[usize]) -> Vec<Size> {
    let mut result = sizes.to_vec();
    order.iter().zip(sizes).for_each(|(&axis, size)| result[axis] = size.clone());
    result
}
