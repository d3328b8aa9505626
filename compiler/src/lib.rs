//! Compiles ONNX models into bundles.

pub mod graph;
