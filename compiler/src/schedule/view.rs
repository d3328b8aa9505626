//! Buffers, and where a tensor's elements lie in them.

use crate::graph::{ElementType, Index, Size, Substitution, Tensor, Value};
use std::collections::HashMap;

#[derive(Clone, Debug)]
pub struct Buffer {
    pub id: u32,
    pub role: Role,
    pub element: ElementType,
    /// The number of elements.
    pub count: Size,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Input(u32),
    Output(u32),
    Seed,
    Temporary,
    /// Row-major, unless it has a [`Packing`]. It is computed and stored only if a kernel reads it in that form.
    Constant(Value),
    /// Bytes that a back end has stored in the bundle.
    Packed(migx_format::Span),
    /// This many `U32` counters that are zero before each launch, which must leave them so.
    Counters(usize),
}

/// An order in which a back end wants a constant stored.
pub trait Packing {
    /// The elements that it takes, with its padding.
    fn count(&self) -> usize;

    fn offset(&self, at: &[Size]) -> Size;

    fn pack(&self, constant: &Tensor, element: ElementType) -> Vec<u8>;
}

pub type Packings = HashMap<Value, Box<dyn Packing>>;

/// A tensor whose elements can be read straight from a buffer.
#[derive(Clone, Debug)]
pub struct View {
    pub buffer: Buffer,
    pub axes: Vec<Index>,
    /// In elements, and in terms of the axes.
    pub offset: Size,
}

impl Buffer {
    /// Whether no kernel of the program writes it.
    pub fn is_weight(&self) -> bool {
        matches!(self.role, Role::Constant(_) | Role::Packed(_))
    }
}

impl View {
    pub fn new(buffer: Buffer, shape: &[Size], offset: impl FnOnce(&[Size]) -> Size) -> Self {
        let axes = axes_of(shape);
        Self { buffer, offset: offset(&positions(&axes)), axes }
    }

    /// A tensor that fills the buffer, with its axes in `order`, outermost first.
    pub fn dense(buffer: Buffer, shape: &[Size], order: &[usize]) -> Self {
        Self::new(buffer, shape, |at| dense_offset(shape, order, at))
    }

    pub fn row_major(buffer: Buffer, shape: &[Size]) -> Self {
        Self::dense(buffer, shape, &row_major(shape.len()))
    }

    pub fn shape(&self) -> Vec<Size> {
        self.axes.iter().map(|axis| axis.extent().clone()).collect()
    }

    pub fn offset_at(&self, at: &[Size]) -> Size {
        Substitution::of_indices(&self.axes, at).size(&self.offset)
    }

    /// The distance between neighbours on an axis, if it is the same everywhere. It is zero on
    /// an axis of size 1.
    pub fn stride(&self, axis: usize) -> Option<Size> {
        let (_, stride) = self.offset.linear_in(&self.axes[axis])?;
        stride.is_uniform().then_some(stride)
    }

    /// Whether this is all of the buffer, with the axes in `order`.
    pub fn is_dense(&self, order: &[usize]) -> bool {
        let shape = permuted(&self.shape(), order);
        Size::product(&shape) == self.buffer.count
            && Size::flatten(&permuted(&positions(&self.axes), order), &shape) == self.offset
    }
}

/// Whether a tensor's elements lie along `axis` in aligned runs of this length.
pub fn has_runs(
    shape: &[Size],
    axis: usize,
    run: usize,
    offset: impl FnOnce(&[Size]) -> Size,
) -> bool {
    let mut extents = [shape, &[run.into()]].concat();
    extents[axis] = shape[axis].floor_divide(run);
    let mut indices = axes_of(&extents);
    let within = indices.pop().expect("the run has an index");
    let mut at = positions(&indices);
    at[axis] = &at[axis] * run + &within;
    let is_run = |(start, step): (Size, Size)| step.is(1) && start.is_multiple_of(run);
    shape[axis].is_multiple_of(run) && offset(&at).linear_in(&within).is_some_and(is_run)
}

pub(super) fn axes_of(shape: &[Size]) -> Vec<Index> {
    (0..).zip(shape).map(|(id, size)| Index::new(id, size.clone())).collect()
}

/// Where an element lies in a tensor that has its axes in `order`, outermost first, and no gaps.
pub fn dense_offset(shape: &[Size], order: &[usize], at: &[Size]) -> Size {
    Size::flatten(&permuted(at, order), &permuted(shape, order))
}

/// The indices as sizes.
pub fn positions(indices: &[Index]) -> Vec<Size> {
    indices.iter().map(Size::from).collect()
}

pub fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// The order of an image's axes that has the channels innermost.
pub fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

pub fn permuted(sizes: &[Size], order: &[usize]) -> Vec<Size> {
    order.iter().map(|&axis| sizes[axis].clone()).collect()
}

/// The inverse of [`permuted`].
pub fn unpermuted(sizes: &[Size], order: &[usize]) -> Vec<Size> {
    let mut result = sizes.to_vec();
    order.iter().zip(sizes).for_each(|(&axis, size)| result[axis] = size.clone());
    result
}
