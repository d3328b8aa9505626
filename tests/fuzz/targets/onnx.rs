//! Any bytes as an ONNX model, and as a `.pb` file of data.
#![no_main]
#![allow(dead_code, unused_imports, reason = "the rest of the compiler uses them")]

#[path = "../../../compiler/src/graph/mod.rs"]
mod graph;
#[path = "../../../compiler/src/files/mapping.rs"]
mod mapping;
#[path = "../../../compiler/src/files/mistaken.rs"]
mod mistaken;
#[path = "../../../compiler/src/onnx/mod.rs"]
mod onnx;
#[path = "../../../compiler/src/files/staged.rs"]
mod staged;

/// What the importer takes from the compiler's module of this name.
mod files {
    pub(crate) use crate::{mapping::map, mistaken::recognize_placeholder, staged::folder_of};
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let bytes = bytes::Bytes::copy_from_slice(bytes);
    for kind in [onnx::DataKind::Sequence, onnx::DataKind::Map, onnx::DataKind::Optional] {
        let _ = onnx::Data::decode(bytes.clone(), kind);
    }
    if let Ok(model) = onnx::Model::decode(bytes, None, false) {
        let _ = onnx::import(&model, &onnx::ImportOptions::default());
    }
});
