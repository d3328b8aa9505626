//! Any bytes as a reference, as a manifest and as the layer of an image.
#![no_main]
#![allow(dead_code, reason = "the rest of the compiler uses it")]

#[path = "../../../compiler/src/files/mapping.rs"]
mod files;
#[path = "../../../compiler/src/registry/image.rs"]
mod image;
#[path = "../../../compiler/src/registry/manifest.rs"]
mod manifest;
#[path = "../../../compiler/src/registry/reference.rs"]
mod reference;

use flate2::{Compression, read::GzEncoder};
use manifest::Manifest;
use reference::Reference;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(reference) = Reference::parse(&String::from_utf8_lossy(bytes)) {
        assert!(reference.api.path() == "/v2/" && reference.api.username().is_empty());
        assert_eq!(Reference::parse(&reference.to_string()), Ok(reference));
    }
    if let Ok((manifest, form)) = Manifest::of_bundle(bytes) {
        let _ = manifest.bytes();
        assert_eq!(Manifest::of_bundle(&manifest.json()), Ok((manifest, form)));
    }
    // Gzip's checks would stop most mutations at the door, so the bytes are also tried within it.
    unpack(bytes, bytes.len());
    unpack(GzEncoder::new(bytes, Compression::none()), bytes.len());
});

fn unpack(layer: impl std::io::Read, length: usize) {
    let mut bundle = Vec::new();
    let _ = image::unpack(layer, length as u64, &mut bundle);
    assert!(bundle.len() <= length);
}
