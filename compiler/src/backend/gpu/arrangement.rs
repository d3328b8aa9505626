//! Dense, zero-padded copies of operands, in the layouts that templates read.

use super::Job;
use crate::backend::generic;
use crate::graph::{Element, ElementType, Index, Scalar, Size, Tensor, Value};
use crate::schedule::{Buffer, Result};
use migx_dense::Layout;

/// A row-major array, each of whose axes walks over some axes of a source. It is zero wherever
/// that walk leaves the source.
#[derive(Clone, Hash)]
pub struct Arrangement {
    pub axes: Vec<Axis>,
    /// The source's indices at the first element.
    pub origin: Vec<Size>,
}

#[derive(Clone, Hash)]
pub struct Axis {
    /// Nested loops, outermost first.
    pub walks: Vec<Walk>,
    /// Zeros follow the end of the walks.
    pub extent: Size,
}

/// `extent` steps along an axis of the source.
#[derive(Clone, Hash)]
pub struct Walk {
    pub axis: usize,
    pub extent: Size,
    pub step: usize,
}

impl Walk {
    pub fn new(axis: usize, extent: impl Into<Size>) -> Self {
        Self { axis, extent: extent.into(), step: 1 }
    }

    pub fn by(self, step: usize) -> Self {
        Self { step, ..self }
    }
}

impl Axis {
    pub fn new(walks: impl IntoIterator<Item = Walk>) -> Self {
        let walks: Vec<Walk> = walks.into_iter().collect();
        Self { extent: Size::product(walks.iter().map(|walk| &walk.extent)), walks }
    }

    /// Walks over all of some axes of a source of this shape.
    pub fn over(shape: &[Size], axes: impl IntoIterator<Item = usize>) -> Self {
        Self::new(axes.into_iter().map(|axis| Walk::new(axis, &shape[axis])))
    }

    pub fn padded(self, multiple: usize) -> Self {
        Self { extent: self.extent.ceiling_divide(multiple) * multiple, ..self }
    }

    fn extents(&self) -> Vec<Size> {
        self.walks.iter().map(|walk| walk.extent.clone()).collect()
    }
}

impl Arrangement {
    pub fn new(rank: usize, axes: impl Into<Vec<Axis>>) -> Self {
        Self { axes: axes.into(), origin: vec![0.into(); rank] }
    }

    pub fn shape(&self) -> Vec<Size> {
        self.axes.iter().map(|axis| axis.extent.clone()).collect()
    }

    /// Stores the elements of a constant as a weight. The origin must be zero.
    pub fn pack(&self, job: Job, tensor: &Tensor, element: ElementType) -> Result<Buffer> {
        let fixed = |size: &Size| size.as_usize().expect("constants have fixed shapes");
        let width = element.width();
        let mut bytes = tensor.data().clone();
        if tensor.element() != element {
            let mut converted = vec![0; tensor.count() * width];
            migx_dense::convert((tensor.element(), &bytes), (element, &mut converted));
            bytes = converted.into();
        }

        let walks: Vec<&Walk> = self.axes.iter().flat_map(|axis| &axis.walks).collect();
        let mut reach = vec![1; tensor.shape().len()];
        for walk in &walks {
            reach[walk.axis] += fixed(&walk.extent).saturating_sub(1) * walk.step;
        }
        if reach != tensor.shape() {
            let mut padded = vec![0; reach.iter().product::<usize>() * width];
            let (from, to) = (Layout::row_major(tensor.shape()), Layout::row_major(&reach));
            migx_dense::copy(tensor.shape(), width, (&bytes, &from), (&mut padded, &to));
            bytes = padded.into();
        }

        let shape: Vec<usize> = self.shape().iter().map(fixed).collect();
        let mut to = Layout { offset: 0, strides: Vec::new() };
        for (axis, stride) in self.axes.iter().zip(Layout::row_major(&shape).strides) {
            let extents: Vec<usize> = axis.extents().iter().map(fixed).collect();
            to.strides.extend(Layout::row_major(&extents).strides.iter().map(|it| it * stride));
        }
        let source = Layout::row_major(&reach).strides;
        let strides = walks.iter().map(|walk| source[walk.axis] * walk.step as isize).collect();
        let extents: Vec<usize> = walks.iter().map(|walk| fixed(&walk.extent)).collect();
        let mut packed = vec![0; shape.iter().product::<usize>() * width];
        let from = Layout { offset: 0, strides };
        migx_dense::copy(&extents, width, (&bytes, &from), (&mut packed, &to));
        job.lowering.weight(element, &packed)
    }

    /// Launches a kernel that makes the copy, unless an earlier one has. Where `guard` is 0,
    /// nothing is launched and the buffer is empty.
    pub fn copy(
        &self,
        job: Job,
        value: &Value,
        element: ElementType,
        guard: &Size,
    ) -> Result<Buffer> {
        job.lowering.shared(&(self, value, element, guard), || {
            let shape = self.shape();
            let buffer = job.lowering.scratch(element, Size::product(&shape) * guard);
            let mut kernel = job.lowering.kernel("copy");
            let domain: Vec<Index> = shape.iter().map(|extent| kernel.index(extent)).collect();
            let at: Vec<Size> = domain.iter().map(Size::from).collect();
            let (source, is_inside) = self.source_of(&at, value.shape());
            let inside = kernel.element(value, &source);
            let padded = is_inside.guard(&inside, &Scalar::integer(inside.element(), 0));
            let store = kernel.store(&buffer, Size::flatten(&at, &shape), padded);
            let mut variant = generic::map(job.chip, kernel, domain, store);
            variant.guard = guard.clone();
            job.lowering.launch(vec![variant])?;
            Ok(buffer)
        })
    }

    /// The source's indices for the element at `at`, and whether there is such an element.
    fn source_of(&self, at: &[Size], shape: &[Size]) -> (Vec<Size>, Scalar) {
        let (mut source, mut tests) = (self.origin.clone(), Vec::new());
        for (axis, position) in self.axes.iter().zip(at) {
            let extents = axis.extents();
            tests.push(position.less(Size::product(&extents)));
            for (walk, steps) in axis.walks.iter().zip(position.unflatten(&extents)) {
                source[walk.axis] = &source[walk.axis] + steps * walk.step;
            }
        }
        for (index, extent) in source.iter().zip(shape) {
            tests.extend([Size::from(-1).less(index), index.less(extent)]);
        }
        (source, Scalar::test(Size::product(&tests)))
    }
}
