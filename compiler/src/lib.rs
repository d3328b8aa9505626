//! Compiles ONNX models into bundles.
