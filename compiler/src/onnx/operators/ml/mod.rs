//! The classical models of `ai.onnx.ml`. Where the specification is silent, as it is on binary
//! classifiers, they do what ONNX Runtime does with the exports of the usual converters.

mod coupling;
mod encoders;
mod features;
mod linear;
mod scores;
mod support_vectors;
mod tables;
mod trees;

use super::operator::Operator;

pub(super) use support_vectors::squared_distances;

pub const FAMILIES: &[&[Operator]] = &[
    encoders::OPERATORS,
    features::OPERATORS,
    super::maps::OPERATORS,
    linear::OPERATORS,
    support_vectors::OPERATORS,
    trees::OPERATORS,
];
