//! Tensors as ONNX stores them, in models and in `.pb` files.

use super::errors::{invalid, unsupported};
use super::literal::{Literal, StringTensor};
use super::proto::{SparseTensor, TensorProto};
use crate::graph::ElementType::{self, *};
use crate::graph::{Element, Result, Tensor};
use bytes::Bytes;

/// A sparse tensor is stored dense, so a few bytes of a file could ask for any amount of memory.
const MOST_SPARSE_BYTES: usize = 1 << 30;

pub(super) const STRING_CODE: i32 = 8;

const TYPE_CODES: [(i32, ElementType); 25] = [
    (1, F32),
    (2, U8),
    (3, I8),
    (4, U16),
    (5, I16),
    (6, I32),
    (7, I64),
    (9, Bool),
    (10, F16),
    (11, F64),
    (12, U32),
    (13, U64),
    (16, BF16),
    (17, F8E4M3Fn),
    (18, F8E4M3Fnuz),
    (19, F8E5M2),
    (20, F8E5M2Fnuz),
    (21, U4),
    (22, I4),
    (23, F4E2M1),
    (24, F8E8M0),
    (25, U2),
    (26, I2),
    (27, F6E2M3),
    (28, F6E3M2),
];

pub fn element_type(code: i64) -> Result<ElementType> {
    match TYPE_CODES.iter().find(|(known, _)| i64::from(*known) == code) {
        Some(&(_, element)) => Ok(element),
        None if code == i64::from(STRING_CODE) => unsupported!("tensors of strings"),
        None if code == 14 || code == 15 => unsupported!("tensors of complex numbers"),
        None if code <= 0 => invalid!("a tensor has no element type"),
        None => unsupported!("the element type with the number {code}"),
    }
}

/// The inverse of [`decode_literal`], without a name.
pub fn encode(literal: &Literal) -> TensorProto {
    let dims = literal.shape().iter().map(|&size| size as i64).collect();
    let mut proto = TensorProto { dims, ..TensorProto::default() };
    match literal {
        Literal::Numbers(tensor) => {
            let code = TYPE_CODES.iter().find(|(_, element)| *element == tensor.element());
            proto.data_type = code.expect("ONNX has a code for every element type").0;
            proto.raw_data = Some(pack(tensor));
        }
        Literal::Strings(tensor) => {
            proto.data_type = STRING_CODE;
            proto.string_data = tensor.strings.iter().cloned().map(Bytes::from).collect();
        }
    }
    proto
}

/// The elements as ONNX and the loader keep them: types under 8 bits share bytes.
pub fn pack(tensor: &Tensor) -> Bytes {
    let bits = tensor.element().bits();
    if bits >= 8 {
        return tensor.data().clone();
    }
    let length = (tensor.count() * bits).div_ceil(8);
    let mut packed = vec![0; length + 1];
    for (position, &code) in tensor.data().iter().enumerate() {
        let bit = position * bits;
        let [low, high] = ((u16::from(code) & ((1 << bits) - 1)) << (bit % 8)).to_le_bytes();
        packed[bit / 8] |= low;
        packed[bit / 8 + 1] |= high;
    }
    packed.truncate(length);
    packed.into()
}

/// The inverse of [`pack`]. Panics unless there are exactly the bytes that the shape needs.
pub fn unpack(element: ElementType, shape: Vec<usize>, packed: Bytes) -> Tensor {
    let bits = element.bits();
    if bits >= 8 {
        return Tensor::new(element, shape, packed);
    }
    let count = U8.bytes(&shape).unwrap_or(0);
    let codes = (0..count).map(|position| {
        let bit = position * bits;
        let pair = [packed[bit / 8], packed.get(bit / 8 + 1).copied().unwrap_or(0)];
        (u16::from_le_bytes(pair) >> (bit % 8)) as u8 & ((1 << bits) - 1)
    });
    Tensor::new(element, shape, codes.collect::<Vec<_>>())
}

/// How many bytes of raw data the tensor's type and shape call for, if they are sound.
pub(super) fn stored_bytes(proto: &TensorProto) -> Option<usize> {
    element_type(proto.data_type.into()).ok()?.bytes(&shape(&proto.dims).ok()?)
}

fn shape(dims: &[i64]) -> Result<Vec<usize>> {
    if dims.len() > crate::graph::MOST_AXES {
        unsupported!("a tensor of {} axes; the limit is {}", dims.len(), crate::graph::MOST_AXES);
    }
    // Zeros are left out of the product, so that no stride can overflow later.
    let extent = dims.iter().try_fold(64i64, |bits, &size| bits.checked_mul(size.max(1)));
    match dims.iter().map(|&size| usize::try_from(size)).collect() {
        Ok(shape) if extent.is_some() => Ok(shape),
        _ => invalid!("a tensor cannot have the shape {dims:?}"),
    }
}

pub(super) fn decode_literal(proto: &TensorProto) -> Result<Literal> {
    if proto.data_type != STRING_CODE {
        return decode(proto).map(Literal::Numbers);
    }
    StringTensor::from_utf8(shape(&proto.dims)?, &proto.string_data).map(Literal::Strings)
}

pub(super) fn decode(proto: &TensorProto) -> Result<Tensor> {
    let element = element_type(proto.data_type.into())?;
    let shape = shape(&proto.dims)?;
    let raw_data = proto.raw_data.clone().filter(|data| !data.is_empty());
    // In the typed field, 6-bit codes alone are not packed.
    let stored_as = if raw_data.is_none() && element.bits() == 6 { U8 } else { element };
    let mut data = raw_data.unwrap_or_else(|| typed_data(proto, element).into());
    let found = data.len();
    let expected = stored_as.bytes(&shape).unwrap_or(usize::MAX);
    if found != expected {
        invalid!("{element}{shape:?} needs {expected} bytes of data, but has {found}");
    }
    if element == Bool && data.iter().any(|&byte| byte > 1) {
        data = data.iter().map(|&byte| u8::from(byte != 0)).collect();
    }
    Ok(if stored_as == element {
        unpack(element, shape, data)
    } else {
        Tensor::new(element, shape, data)
    })
}

fn typed_data(proto: &TensorProto, element: ElementType) -> Vec<u8> {
    let low_bytes = |bits: u64| bits.to_le_bytes().into_iter().take(element.width());
    match element {
        F32 => proto.float_data.iter().flat_map(|number| number.to_le_bytes()).collect(),
        F64 => proto.double_data.iter().flat_map(|number| number.to_le_bytes()).collect(),
        I64 => proto.int64_data.iter().flat_map(|number| number.to_le_bytes()).collect(),
        U32 | U64 => proto.uint64_data.iter().flat_map(|&number| low_bytes(number)).collect(),
        _ => proto.int32_data.iter().flat_map(|&number| low_bytes(number as u64)).collect(),
    }
}

pub(super) fn decode_sparse(sparse: &SparseTensor) -> Result<Tensor> {
    let (Some(values), Some(indices)) = (&sparse.values, &sparse.indices) else {
        invalid!("a sparse tensor needs values and indices");
    };
    let values = decode(values)?;
    let indices = decode(indices)?;
    let shape = shape(&sparse.dims)?;
    let width = values.element().width();
    let count = shape.iter().product::<usize>();
    if count * width > MOST_SPARSE_BYTES {
        unsupported!("a sparse tensor of more than {MOST_SPARSE_BYTES} bytes when dense");
    }
    let extents = match indices.shape() {
        [length] if *length == values.count() => vec![count],
        [length, rank] if (*length, *rank) == (values.count(), shape.len()) => shape.clone(),
        other => invalid!("{} sparse values have indices of the shape {other:?}", values.count()),
    };
    let mut data = vec![0; count * width];
    let mut indices = indices.numbers();
    for value in values.data().chunks_exact(width) {
        let mut position = 0;
        for (&extent, index) in extents.iter().zip(&mut indices) {
            match usize::try_from(index.to_i64()) {
                Ok(index) if index < extent => position = position * extent + index,
                _ => invalid!("the sparse index {index:?} is outside the shape {shape:?}"),
            }
        }
        data[position * width..][..width].copy_from_slice(value);
    }
    Ok(Tensor::new(values.element(), shape, data))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::GraphError;

    #[test]
    fn narrow_types_are_packed_lowest_bits_first() {
        let cases: [(_, &[u8], &[u8]); 3] = [
            (U4, &[1, 2, 15], &[0x21, 0x0f]),
            (I2, &[1, 2, 3, 0, 3], &[0b0011_1001, 0b11]),
            (F6E2M3, &[0x3f, 0, 0x3f, 1, 2], &[0x3f, 0xf0, 0x07, 0x02]),
        ];
        for (element, codes, packed) in cases {
            let tensor = Tensor::new(element, vec![codes.len()], codes.to_vec());
            assert_eq!(pack(&tensor), packed);
            assert_eq!(decode(&encode(&Literal::Numbers(tensor.clone()))).unwrap(), tensor);
        }
    }

    #[test]
    fn sizes_are_checked_before_use() {
        for dims in [vec![-1], vec![i64::MAX, 2], vec![0, 1 << 40, 1 << 40], vec![3]] {
            let proto =
                TensorProto { dims, data_type: 1, float_data: vec![0.0], ..Default::default() };
            assert!(matches!(decode(&proto), Err(GraphError::Invalid(_))), "{:?}", proto.dims);
        }
    }
}
