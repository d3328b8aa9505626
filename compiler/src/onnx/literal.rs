//! Tensors whose elements are known, and may be strings.

use super::errors::{invalid, unsupported};
use crate::graph::{Element, ElementType, Result, Tensor};

/// Every string is padded to the longest, so a small file could ask for any amount of memory.
const MOST_PADDED_BYTES: usize = 1 << 30;

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Numbers(Tensor),
    Strings(StringTensor),
}

#[derive(Clone, Debug, PartialEq)]
pub struct StringTensor {
    pub shape: Vec<usize>,
    /// In row-major order.
    pub strings: Vec<String>,
}

impl Literal {
    /// `tensor` holds padded strings if it `is_text`.
    pub fn of(tensor: &Tensor, is_text: bool) -> Self {
        match is_text {
            true => Self::Strings(StringTensor::from_padded(tensor)),
            false => Self::Numbers(tensor.clone()),
        }
    }

    /// A vector.
    pub fn integers(integers: &[i64]) -> Self {
        let bytes: Vec<u8> = integers.iter().flat_map(|integer| integer.to_le_bytes()).collect();
        Self::Numbers(Tensor::new(ElementType::I64, vec![integers.len()], bytes))
    }

    /// A vector.
    pub fn strings(strings: &[impl AsRef<str>]) -> Self {
        let strings: Vec<String> = strings.iter().map(|one| one.as_ref().to_owned()).collect();
        Self::Strings(StringTensor { shape: vec![strings.len()], strings })
    }

    /// The elements of some items of one type, in a shape that has room for exactly them.
    pub fn joined(items: &[Self], shape: Vec<usize>) -> Self {
        let mut bytes = Vec::new();
        let mut strings = Vec::new();
        for item in items {
            match item {
                Self::Numbers(tensor) => bytes.extend_from_slice(tensor.data()),
                Self::Strings(tensor) => strings.extend_from_slice(&tensor.strings),
            }
        }
        match items.first() {
            Some(Self::Numbers(first)) => Self::Numbers(Tensor::new(first.element(), shape, bytes)),
            _ => Self::Strings(StringTensor { shape, strings }),
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Numbers(tensor) => tensor.count(),
            Self::Strings(tensor) => tensor.strings.len(),
        }
    }

    /// The elements from `start` on that fill a shape. The caller keeps them in range.
    pub fn piece(&self, start: usize, shape: Vec<usize>) -> Self {
        let end = start + ElementType::U8.bytes(&shape).unwrap_or(0);
        match self {
            Self::Numbers(tensor) => {
                let width = tensor.element().width();
                let bytes = tensor.data().slice(start * width..end * width);
                Self::Numbers(Tensor::new(tensor.element(), shape, bytes))
            }
            Self::Strings(tensor) => {
                Self::Strings(StringTensor { shape, strings: tensor.strings[start..end].to_vec() })
            }
        }
    }

    /// The strings, or the integers in decimal.
    pub fn to_strings(&self) -> Vec<String> {
        match self {
            Self::Numbers(tensor) => tensor.numbers().map(|it| it.to_i64().to_string()).collect(),
            Self::Strings(tensor) => tensor.strings.clone(),
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Numbers(tensor) => tensor.shape(),
            Self::Strings(tensor) => &tensor.shape,
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Numbers(tensor) => tensor.element().name(),
            Self::Strings(_) => "string",
        }
    }

    /// The inverse of [`Self::of`].
    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Self::Numbers(tensor) => Ok(tensor),
            Self::Strings(tensor) => tensor.padded(),
        }
    }
}

impl StringTensor {
    pub fn from_utf8(shape: Vec<usize>, strings: &[impl AsRef<[u8]>]) -> Result<Self> {
        if strings.len() != shape.iter().product::<usize>() {
            invalid!("a tensor of the shape {shape:?} has {} strings", strings.len());
        }
        match strings.iter().map(|one| String::from_utf8(one.as_ref().to_vec())).collect() {
            Ok(strings) => Ok(Self { shape, strings }),
            Err(_) => invalid!("a string is not UTF-8"),
        }
    }

    /// The bytes that kernels work on: one more axis, along which zeros follow each string.
    pub fn padded(&self) -> Result<Tensor> {
        let width = self.strings.iter().map(String::len).max().unwrap_or(0).max(1);
        if width.saturating_mul(self.strings.len()) > MOST_PADDED_BYTES {
            unsupported!(
                "strings that take over {MOST_PADDED_BYTES} bytes when padded to the longest"
            );
        }
        let mut bytes = vec![0; width * self.strings.len()];
        for (row, string) in bytes.chunks_exact_mut(width).zip(&self.strings) {
            if string.contains('\0') {
                unsupported!("a string with a NUL character in it");
            }
            row[..string.len()].copy_from_slice(string.as_bytes());
        }
        Ok(Tensor::new(ElementType::U8, [&self.shape[..], &[width]].concat(), bytes))
    }

    /// The inverse of [`Self::padded`].
    pub fn from_padded(bytes: &Tensor) -> Self {
        let (&width, shape) = bytes.shape().split_last().expect("strings have an axis of bytes");
        let string = |position: usize| {
            let row = &bytes.data()[position * width..][..width];
            String::from_utf8_lossy(row.split(|&byte| byte == 0).next().unwrap_or(row)).into_owned()
        };
        Self { shape: shape.to_vec(), strings: (0..shape.iter().product()).map(string).collect() }
    }
}
