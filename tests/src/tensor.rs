//! Tensors for tests, and their ONNX files.

use half::{bf16, f16};
use migx_format::ElementType::{self, *};
use onnx_protobuf::{Message, TensorProto};
use std::path::Path;

/// Each element type with its number in `TensorProto.DataType`.
const ONNX_TYPES: [(ElementType, i32); 23] = [
    (F32, 1),
    (U8, 2),
    (I8, 3),
    (U16, 4),
    (I16, 5),
    (I32, 6),
    (I64, 7),
    (Bool, 9),
    (F16, 10),
    (F64, 11),
    (U32, 12),
    (U64, 13),
    (BF16, 16),
    (F8E4M3Fn, 17),
    (F8E4M3Fnuz, 18),
    (F8E5M2, 19),
    (F8E5M2Fnuz, 20),
    (U4, 21),
    (I4, 22),
    (F4E2M1, 23),
    (F8E8M0, 24),
    (U2, 25),
    (I2, 26),
];

/// The number that ONNX gives an element type.
pub fn onnx_type(element: ElementType) -> i32 {
    ONNX_TYPES.iter().find(|entry| entry.0 == element).expect("a type that ONNX has").1
}

/// A Rust type that a tensor can be made from.
pub trait Element: Copy {
    const TYPE: ElementType;
    fn append_to(self, bytes: &mut Vec<u8>);
    fn from_bytes(bytes: &[u8]) -> Self;
}

macro_rules! elements {
    ($($rust:ty => $element:ident),*) => {$(
        impl Element for $rust {
            const TYPE: ElementType = $element;
            fn append_to(self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
            fn from_bytes(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().unwrap())
            }
        }
    )*};
}

elements!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32);
elements!(u64 => U64, i64 => I64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);

impl Element for bool {
    const TYPE: ElementType = Bool;
    fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.push(self.into());
    }
    fn from_bytes(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }
}

/// A dense, row-major tensor. Two are equal if they have the same bits.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    pub element: ElementType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Self {
        let mut bytes = Vec::new();
        values.iter().for_each(|value| value.append_to(&mut bytes));
        Self::from_bytes(T::TYPE, shape, bytes)
    }

    pub fn f32(shape: &[usize], values: &[f32]) -> Self {
        Self::new(shape, values)
    }

    pub fn i64(shape: &[usize], values: &[i64]) -> Self {
        Self::new(shape, values)
    }

    pub fn from_bytes(element: ElementType, shape: &[usize], bytes: Vec<u8>) -> Self {
        let bits = shape.iter().product::<usize>() * element.bits();
        assert_eq!(bytes.len(), bits.div_ceil(8), "bytes in a {element} tensor of {shape:?}");
        Self { element, shape: shape.to_vec(), bytes }
    }

    /// Converts the value that `value_at` gives for each position.
    pub fn from_fn(
        element: ElementType,
        shape: &[usize],
        value_at: impl FnMut(usize) -> f64,
    ) -> Self {
        let mut bytes = Vec::new();
        for value in (0..shape.iter().product()).map(value_at) {
            match element {
                Bool => (value != 0.0).append_to(&mut bytes),
                F16 => f16::from_f64(value).append_to(&mut bytes),
                BF16 => bf16::from_f64(value).append_to(&mut bytes),
                F32 => (value as f32).append_to(&mut bytes),
                F64 => value.append_to(&mut bytes),
                U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64 => {
                    bytes.extend(&(value as i64).to_le_bytes()[..element.bits() / 8]);
                }
                _ => panic!("make {element} tensors with Tensor::from_bytes"),
            }
        }
        Self::from_bytes(element, shape, bytes)
    }

    pub fn filled(element: ElementType, shape: &[usize], value: f64) -> Self {
        Self::from_fn(element, shape, |_| value)
    }

    /// Floats in -1..1, signed integers in -10..10, unsigned ones in 0..20, or even odds.
    pub fn random(element: ElementType, shape: &[usize], seed: u64) -> Self {
        let (low, high) = match element {
            Bool => (0.0, 2.0),
            U8 | U16 | U32 | U64 => (0.0, 20.0),
            I8 | I16 | I32 | I64 => (-10.0, 10.0),
            _ => (-1.0, 1.0),
        };
        Self::uniform(element, shape, low..high, seed)
    }

    pub fn uniform(
        element: ElementType,
        shape: &[usize],
        range: std::ops::Range<f64>,
        seed: u64,
    ) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let whole = !is_float(element);
        Self::from_fn(element, shape, |_| {
            let value = range.start + random.f64() * (range.end - range.start);
            if whole { value.floor() } else { value }
        })
    }

    pub fn cast(&self, element: ElementType) -> Self {
        let values = self.values();
        Self::from_fn(element, &self.shape, |index| values[index])
    }

    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        assert_eq!(self.element, T::TYPE, "the tensor's element type");
        self.bytes.chunks(size_of::<T>()).map(T::from_bytes).collect()
    }

    /// The elements as numbers. Types that Rust lacks give their bytes.
    pub fn values(&self) -> Vec<f64> {
        fn widen<T: Element>(tensor: &Tensor, convert: impl Fn(T) -> f64) -> Vec<f64> {
            tensor.to_vec().into_iter().map(convert).collect()
        }
        match self.element {
            F16 => widen(self, f16::to_f64),
            BF16 => widen(self, bf16::to_f64),
            F32 => widen::<f32>(self, f64::from),
            F64 => self.to_vec(),
            I8 => widen::<i8>(self, f64::from),
            I16 => widen::<i16>(self, f64::from),
            U16 => widen::<u16>(self, f64::from),
            I32 => widen::<i32>(self, f64::from),
            U32 => widen::<u32>(self, f64::from),
            I64 => widen(self, |value: i64| value as f64),
            U64 => widen(self, |value: u64| value as f64),
            _ => self.bytes.iter().map(|&byte| byte.into()).collect(),
        }
    }

    pub fn proto(&self, name: &str) -> TensorProto {
        TensorProto {
            name: name.to_owned(),
            data_type: onnx_type(self.element),
            dims: self.shape.iter().map(|&size| size as i64).collect(),
            raw_data: self.bytes.clone(),
            ..Default::default()
        }
    }

    pub fn save(&self, name: &str, path: &Path) {
        std::fs::write(path, self.proto(name).write_to_bytes().unwrap()).unwrap();
    }

    /// Reads a `.pb` file that keeps its elements in `raw_data`.
    pub fn load(path: &Path) -> Self {
        let bytes = std::fs::read(path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        Self::from_proto(TensorProto::parse_from_bytes(&bytes).unwrap())
    }

    pub fn from_proto(proto: TensorProto) -> Self {
        let element = ONNX_TYPES.iter().find(|entry| entry.1 == proto.data_type).unwrap().0;
        let shape: Vec<_> = proto.dims.iter().map(|&size| size as usize).collect();
        Self::from_bytes(element, &shape, proto.raw_data)
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let values = self.values();
        let shown = &values[..values.len().min(24)];
        let rest = if shown.len() < values.len() { "..." } else { "" };
        write!(formatter, "{}{:?} {shown:?}{rest}", self.element, self.shape)
    }
}

pub(crate) fn is_float(element: ElementType) -> bool {
    matches!(element, F16 | BF16 | F32 | F64)
}
