//! What nearly every family needs.

pub(super) use super::axes::{normalize_axes, normalize_axis, replaced, sizes, spliced};
pub(super) use super::operator::{Operator, items, many, one};
pub(super) use crate::graph::ElementType::{self, *};
pub(super) use crate::graph::{
    Binary, Element, Operand, Operation, Reduction, Result, Scalar, Size, TensorType, Unary, Value,
    is_inside,
};
pub(super) use crate::onnx::errors::{invalid, malformed, unsupported};
pub(super) use crate::onnx::lowering::{Call, Item, Strings};
pub(super) use crate::onnx::proto::GraphProto;
