//! Dense, zero-padded copies of operands, in the layouts that templates read.

use super::{Lowering, Result, Variant, generic};
use crate::graph::{self, Element, ElementType, Scalar, Size, Value, interpret};
use crate::schedule::{Buffer, Definition, Fill, Operand};
use migx_dense::Layout;

/// A row-major array, each of whose dimensions walks over some axes of a source. It is zero
/// wherever that walk leaves the source.
#[derive(Clone, Hash)]
pub struct Arrangement {
    pub dimensions: Vec<Dimension>,
    /// The source's indices at the first element.
    pub origin: Vec<Size>,
    pub element: ElementType,
    /// Whether 128 is added to each byte of a copy, which turns signed ones into unsigned and back.
    pub flips_sign: bool,
    /// Zero at the sizes where nothing reads the copy.
    pub guard: Size,
}

#[derive(Clone, Hash)]
pub struct Dimension {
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

impl Dimension {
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
    /// For a source of this rank.
    pub fn new(rank: usize, dimensions: impl Into<Vec<Dimension>>, element: ElementType) -> Self {
        let origin = vec![0.into(); rank];
        Self { dimensions: dimensions.into(), origin, element, flips_sign: false, guard: 1.into() }
    }

    pub fn transposed(shape: &[Size], order: &[usize], element: ElementType) -> Self {
        let dimensions = Vec::from_iter(order.iter().map(|&axis| Dimension::over(shape, [axis])));
        Self::new(shape.len(), dimensions, element)
    }

    pub fn shape(&self) -> Vec<Size> {
        self.dimensions.iter().map(|dimension| dimension.extent.clone()).collect()
    }

    /// Packs a constant, for which the origin must be zero, and copies anything else.
    pub fn apply(&self, lowering: &mut Lowering, operand: &Operand) -> Result<Buffer> {
        if !operand.value.is_constant() {
            return self.copy(lowering, operand);
        }
        self.pack(lowering, &operand.value)
    }

    pub fn pack(&self, lowering: &mut Lowering, constant: &Value) -> Result<Buffer> {
        lowering.packed_once(&(self, constant), |lowering| {
            lowering.weight(self.element, &self.packed(constant)?)
        })
    }

    /// The bytes for a constant.
    pub fn packed(&self, constant: &Value) -> Result<Vec<u8>> {
        let fixed = |size: &Size| size.as_usize().expect("constants have fixed shapes");
        let tensor = interpret::constant(constant)?;
        let width = self.element.width();
        let mut bytes = tensor.bytes_as(self.element);

        let walks: Vec<&Walk> = self.dimensions.iter().flat_map(|it| &it.walks).collect();
        let mut reach = vec![1; tensor.shape().len()];
        for walk in &walks {
            reach[walk.axis] += fixed(&walk.extent).saturating_sub(1) * walk.step;
        }
        let source = Layout::row_major(&reach);
        if reach != tensor.shape() {
            let from = Layout::row_major(tensor.shape());
            bytes = zero_padded((&bytes, &from), width, tensor.shape(), &reach).into();
        }

        let shape: Vec<usize> = self.shape().iter().map(fixed).collect();
        let mut to = Layout { offset: 0, strides: Vec::new() };
        for (dimension, stride) in self.dimensions.iter().zip(Layout::row_major(&shape).strides) {
            let extents: Vec<usize> = dimension.extents().iter().map(fixed).collect();
            to.strides.extend(Layout::row_major(&extents).strides.iter().map(|it| it * stride));
        }
        let strides = walks.iter().map(|walk| source.strides[walk.axis] * walk.step as isize);
        let from = Layout { offset: 0, strides: strides.collect() };
        let extents: Vec<usize> = walks.iter().map(|walk| fixed(&walk.extent)).collect();
        let mut packed = vec![0; shape.iter().product::<usize>() * width];
        migx_dense::copy(&extents, width, (&bytes, &from), (&mut packed, &to));
        Ok(packed)
    }

    /// Launches a kernel that makes the copy, unless an earlier one has.
    pub fn copy(&self, lowering: &mut Lowering, operand: &Operand) -> Result<Buffer> {
        lowering.shared(&(self, &operand.value), |lowering| {
            let buffer = lowering.temporary(self.element, Size::product(&self.shape()))?;
            if !buffer.count.is(0) && !self.guard.is(0) {
                let fill = Fill::row_major(self.definition(operand), buffer.clone());
                let variant = generic::fills(lowering.chip, "copy", &[fill]);
                lowering
                    .launch(vec![Variant { blocks: &variant.blocks * &self.guard, ..variant }])?;
            }
            Ok(buffer)
        })
    }

    fn definition(&self, operand: &Operand) -> Definition {
        Definition::new(&self.shape(), |bindings, at| {
            let mut source = self.origin.clone();
            let mut is_inside = Size::from(1);
            for (dimension, position) in self.dimensions.iter().zip(at) {
                let extents = dimension.extents();
                is_inside = is_inside * position.less(Size::product(&extents));
                for (walk, steps) in dimension.walks.iter().zip(position.unflatten(&extents)) {
                    source[walk.axis] = &source[walk.axis] + steps * walk.step;
                }
            }
            for (index, extent) in source.iter().zip(operand.shape()) {
                is_inside = is_inside * graph::is_inside(index, extent);
            }
            let inside = operand.definition.at(bindings, &source);
            let zero = Scalar::integer(inside.element(), 0);
            let element = Scalar::test(is_inside).guard(&inside, &zero);
            let element = element.cast(self.element.computed());
            if self.flips_sign { element + Scalar::integer(self.element, 128) } else { element }
        })
    }
}

/// A row-major copy of an array of `shape`, with zeros up to the shape `to`.
pub fn zero_padded(from: (&[u8], &Layout), width: usize, shape: &[usize], to: &[usize]) -> Vec<u8> {
    let mut bytes = vec![0; to.iter().product::<usize>() * width];
    migx_dense::copy(shape, width, from, (&mut bytes, &Layout::row_major(to)));
    bytes
}
