//! Any bytes as an ONNX model, and as a `.pb` tensor.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| migx_aot::fuzz_onnx(bytes));
