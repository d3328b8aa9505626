//! ONNX Runtime's own operators, which its optimisers and quantisers write into models.

mod attention;
mod experts;
mod fused;
mod grouped_attention;
mod normalization;
mod quantized;

use super::operator::Operator;

pub const FAMILIES: &[&[Operator]] = &[
    attention::OPERATORS,
    experts::OPERATORS,
    fused::OPERATORS,
    grouped_attention::OPERATORS,
    normalization::OPERATORS,
    quantized::OPERATORS,
];
