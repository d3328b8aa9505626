//! A bundle as a container image of one layer, for tools that know nothing of bundles.

use super::manifest::{ARCHIVE_TYPE, BUNDLE_NAME, Descriptor, Manifest, SIGNATURE_NAME};
use crate::files;
use bytes::Bytes;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use migx_format::openssh::MOST_TEXT_BYTES;
use migx_format::{Architecture, Contents, Digest};
use serde_json::json;
use sha2::{Digest as _, Sha256};
use std::io::{self, Read, Write};

pub(super) struct Image {
    pub(super) manifest: Manifest,
    pub(super) config: Vec<u8>,
    pub(super) layer: Bytes,
}

impl Image {
    /// `signatures` is the text of the `.sig` file, or empty.
    pub(super) fn pack(bundle: &[u8], contents: &Contents, signatures: &str) -> io::Result<Self> {
        let mut archive_hash = Sha256::new();
        write_archive(&mut archive_hash, bundle, signatures)?;
        // oras unpacks only gzip. Weights hardly shrink, so they are only wrapped.
        let mut wrapper = GzEncoder::new(tempfile::tempfile()?, Compression::none());
        write_archive(&mut wrapper, bundle, signatures)?;
        let layer = files::map(&wrapper.finish()?)?;

        let archive_digest = format!("sha256:{}", Digest(archive_hash.finalize().into()));
        let config = json!({
            "architecture": architecture(contents),
            "os": "linux",
            "rootfs": {"diff_ids": [archive_digest], "type": "layers"},
        });
        let config = config.to_string().into_bytes();
        let mut descriptor = Descriptor::of(ARCHIVE_TYPE, &layer).titled(".");
        descriptor.annotations.insert("io.deis.oras.content.unpack".into(), "true".into());
        let config_descriptor = Descriptor::of("application/vnd.oci.image.config.v1+json", &config);
        Ok(Self { manifest: Manifest::image(config_descriptor, vec![descriptor]), config, layer })
    }
}

/// An image must name one.
fn architecture(contents: &Contents) -> &'static str {
    let programs = contents.entries.iter().flat_map(|entry| &entry.programs);
    let present = Vec::from_iter(programs.filter_map(|program| program.target.architecture()));
    let is_for_arm =
        present.contains(&Architecture::Aarch64) && !present.contains(&Architecture::X86);
    if is_for_arm { "arm64" } else { "amd64" }
}

fn write_archive(output: impl Write, bundle: &[u8], signatures: &str) -> io::Result<()> {
    let mut archive = tar::Builder::new(output);
    for (name, bytes) in [(BUNDLE_NAME, bundle), (SIGNATURE_NAME, signatures.as_bytes())] {
        if !bytes.is_empty() {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(tar::EntryType::Regular);
            header.set_size(bytes.len() as u64);
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            archive.append_data(&mut header, name, bytes)?;
        }
    }
    archive.finish()
}

/// Copies out the bundle, and returns the text of its signatures. No name in the layer becomes a
/// path, and it cannot swell: nothing past its own length is read.
pub(super) fn unpack(layer: impl Read, length: u64, bundle: &mut impl Write) -> io::Result<String> {
    let mut signatures = String::new();
    for entry in tar::Archive::new(GzDecoder::new(layer).take(length)).entries()? {
        let mut entry = entry?;
        let is_plain = entry.header().entry_type().is_file();
        if is_plain && *entry.path_bytes() == *BUNDLE_NAME.as_bytes() {
            io::copy(&mut entry, bundle)?;
        } else if is_plain && *entry.path_bytes() == *SIGNATURE_NAME.as_bytes() {
            signatures.clear();
            entry.take(MOST_TEXT_BYTES).read_to_string(&mut signatures)?;
        }
    }
    Ok(signatures)
}
