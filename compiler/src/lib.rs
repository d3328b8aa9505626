//! Compiles ONNX models into bundles.

pub mod backend;
pub mod emit;
pub mod graph;
pub mod onnx;
pub mod passes;
pub mod schedule;
pub mod settings;
