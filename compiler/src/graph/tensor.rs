//! A tensor whose elements are known.

use super::{Element, ElementType, Number};
use bytes::Bytes;

/// Dense, row-major and little-endian. Cloning shares the bytes, which may be unaligned.
/// Types under 8 bits take one byte for each element, in its low bits.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    element: ElementType,
    shape: Vec<usize>,
    data: Bytes,
}

impl Tensor {
    /// Panics unless `data` has exactly the size of the shape.
    pub fn new(element: ElementType, shape: Vec<usize>, data: impl Into<Bytes>) -> Self {
        let tensor = Self { element, shape, data: data.into() };
        let expected =
            tensor.shape.iter().fold(element.width(), |all, &one| all.saturating_mul(one));
        assert_eq!(tensor.data.len(), expected, "wrong number of bytes for {tensor:?}");
        tensor
    }

    /// The numbers must have the type that `element` is computed in.
    pub fn from_numbers(
        element: ElementType,
        shape: Vec<usize>,
        numbers: impl IntoIterator<Item = Number>,
    ) -> Self {
        let mut data = Vec::new();
        for number in numbers {
            data.extend_from_slice(&number.to_stored(element).to_le_bytes()[..element.width()]);
        }
        Self::new(element, shape, data)
    }

    /// A vector of the numbers, converted to `element`.
    pub fn of_floats(element: ElementType, numbers: &[f64]) -> Self {
        let converted = numbers.iter().map(|&number| Number::from_f64(element, number));
        Self::from_numbers(element, vec![numbers.len()], converted)
    }

    pub fn element(&self) -> ElementType {
        self.element
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// The bytes of the elements in a type that is theirs, or another type of float.
    pub fn bytes_as(&self, element: ElementType) -> Bytes {
        if element == self.element {
            return self.data.clone();
        }
        let mut bytes = vec![0; self.count() * element.width()];
        migx_dense::convert((self.element, &self.data), (element, &mut bytes));
        bytes.into()
    }

    pub fn count(&self) -> usize {
        self.data.len() / self.element.width()
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Number {
        Number::load(self.element, &self.data, position)
    }

    pub fn numbers(&self) -> impl Iterator<Item = Number> + '_ {
        (0..self.count()).map(|position| self.get(position))
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}{:?}", self.element, self.shape)?;
        if self.count() <= 8 {
            write!(formatter, " {:?}", self.numbers().collect::<Vec<_>>())?;
        }
        Ok(())
    }
}
