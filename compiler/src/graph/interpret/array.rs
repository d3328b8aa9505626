//! Strided views of shared bytes, so that remaps copy nothing.

use crate::graph::{Element, ElementType, GraphError, Result, Tensor};
use bytes::Bytes;
use migx_dense::Layout;

#[derive(Clone)]
pub struct Array {
    pub element: ElementType,
    pub shape: Vec<usize>,
    pub layout: Layout,
    pub data: Bytes,
}

/// The most bytes that one tensor may take.
#[derive(Clone, Copy)]
pub struct MemoryLimit(usize);

/// Saturates.
pub fn byte_count(element: ElementType, shape: &[usize]) -> usize {
    shape.iter().fold(element.width(), |all, &one| all.saturating_mul(one))
}

impl MemoryLimit {
    pub const UNLIMITED: Self = Self(usize::MAX);

    /// Any amount of stored weights may be widened, but a few bytes may not fill the memory.
    pub fn for_folding(stored_elements: usize) -> Self {
        Self(stored_elements.saturating_mul(32).max(1 << 30))
    }

    pub fn check(self, element: ElementType, shape: &[usize]) -> Result<usize> {
        let bytes = byte_count(element, shape);
        let limit = if bytes > self.0 {
            format!("the {} that a computed constant may take", self.0)
        } else if Vec::<u8>::new().try_reserve_exact(bytes).is_err() {
            "this machine can allocate".into()
        } else {
            return Ok(bytes);
        };
        let message = format!("the tensor {element}{shape:?} has {bytes} bytes, more than {limit}");
        Err(GraphError::Unsupported(message))
    }

    pub fn zeros(self, element: ElementType, shape: &[usize]) -> Result<Vec<u8>> {
        Ok(vec![0; self.check(element, shape)?])
    }
}

impl Array {
    pub fn dense(element: ElementType, shape: Vec<usize>, data: impl Into<Bytes>) -> Self {
        Self { element, layout: Layout::row_major(&shape), shape, data: data.into() }
    }

    pub fn count(&self) -> usize {
        byte_count(ElementType::U8, &self.shape)
    }

    pub fn matrix_shape(&self) -> [usize; 2] {
        *self.shape.last_chunk().expect("a matrix has two axes")
    }

    /// The elements in row-major order, shared if they already are so.
    pub fn bytes(&self, memory: MemoryLimit) -> Result<Bytes> {
        let width = self.element.width();
        if self.count() == 0 {
            return Ok(Bytes::new());
        } else if self.layout.is_dense(&self.shape) {
            let start = self.layout.offset as usize * width;
            return Ok(self.data.slice(start..start + self.count() * width));
        }
        let mut bytes = memory.zeros(self.element, &self.shape)?;
        self.copy_to(&mut bytes, &Layout::row_major(&self.shape));
        Ok(bytes.into())
    }

    pub fn copy_to(&self, bytes: &mut [u8], layout: &Layout) {
        let from = (&self.data[..], &self.layout);
        migx_dense::copy(&self.shape, self.element.width(), from, (bytes, layout));
    }

    pub fn to_tensor(&self, memory: MemoryLimit) -> Result<Tensor> {
        Ok(Tensor::new(self.element, self.shape.clone(), self.bytes(memory)?))
    }

    pub fn transposed(&self, permutation: &[usize]) -> Self {
        let shape = permutation.iter().map(|&axis| self.shape[axis]).collect();
        let strides = permutation.iter().map(|&axis| self.layout.strides[axis]).collect();
        Self { shape, layout: Layout { strides, ..self.layout }, ..self.clone() }
    }

    /// The last `rank` axes, at a row-major position in the axes before them.
    pub fn item(&self, rank: usize, mut position: usize) -> Self {
        let outer = self.shape.len() - rank;
        let mut offset = self.layout.offset;
        for axis in (0..outer).rev() {
            offset += (position % self.shape[axis]) as isize * self.layout.strides[axis];
            position /= self.shape[axis];
        }
        let layout = Layout { offset, strides: self.layout.strides[outer..].to_vec() };
        Self { shape: self.shape[outer..].to_vec(), layout, ..self.clone() }
    }
}
