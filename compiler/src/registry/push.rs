//! Sending a bundle.

use super::connection::Connection;
use super::image::Image;
use super::manifest::{
    BUNDLE_DIGEST, BUNDLE_NAME, BUNDLE_TYPE, Descriptor, EMPTY_CONFIG, MANIFEST_TYPE, Manifest,
    PART_TYPE,
};
use super::reference::Version;
use super::repository::Repository;
use super::{Access, CONNECTIONS, Meter, Transfer, attachments, layers};
use crate::build::parallel;
use crate::failure::{Explain, Result};
use crate::progress::Progress;
use migx_format::openssh::FileSignature;
use migx_format::{Contents, Digest};
use std::collections::BTreeMap;

pub(crate) struct Push<'a> {
    pub(crate) bundle: &'a [u8],
    pub(crate) contents: &'a Contents,
    pub(crate) signatures: &'a [FileSignature],
    pub(crate) as_image: bool,
}

impl Push<'_> {
    pub(crate) fn send(&self, access: &Access) -> Result<Transfer> {
        let progress = access.progress;
        progress.stage("comparing layers");
        let repository = Repository(Connection::open(access, "pull,push")?);
        let image;
        let (mut manifest, config, layers) = if self.as_image {
            let signatures = String::from_iter(self.signatures.iter().map(FileSignature::text));
            let packed = Image::pack(self.bundle, self.contents, &signatures);
            image = packed.writing(&std::env::temp_dir())?;
            (image.manifest, &image.config[..], vec![&image.layer[..]])
        } else {
            let ranges = layers::cut(self.contents, self.bundle.len());
            let layers = Vec::from_iter(ranges.into_iter().map(|range| &self.bundle[range]));
            (manifest_of_parts(&layers), EMPTY_CONFIG, layers)
        };
        manifest.annotations.insert(BUNDLE_DIGEST.into(), self.contents.digest.to_string());

        repository.put_small_blob(config)?;
        let by_digest = manifest.layers.iter().map(|layer| layer.digest).zip(layers).collect();
        let moved_bytes = send_missing(&repository, by_digest, progress)?;

        progress.stage("storing the manifest");
        let json = manifest.json();
        let subject = Descriptor::of(MANIFEST_TYPE, &json);
        if !self.as_image && !self.signatures.is_empty() {
            repository.put_manifest(&Version::Digest(subject.digest), MANIFEST_TYPE, &json)?;
            for signature in self.signatures.iter().rev() {
                attachments::attach(&repository, &subject, signature)?;
            }
        }
        // The tag moves last, so whoever follows it finds every layer and signature.
        repository.put_manifest(&access.reference.version, MANIFEST_TYPE, &json)?;
        Ok(Transfer {
            manifest_digest: subject.digest,
            bundle_digest: self.contents.digest,
            layers: manifest.layers.len(),
            bytes: manifest.bytes(),
            moved_bytes,
            signatures: self.signatures.len(),
        })
    }
}

fn manifest_of_parts(layers: &[&[u8]]) -> Manifest {
    let describe = |(number, layer): (usize, &&[u8])| {
        Descriptor::of(PART_TYPE, layer).titled(&format!("{BUNDLE_NAME}.part{number:04}"))
    };
    Manifest::artifact(BUNDLE_TYPE, layers.iter().enumerate().map(describe).collect())
}

/// Returns how many bytes the registry lacked.
fn send_missing(
    repository: &Repository,
    layers: BTreeMap<Digest, &[u8]>,
    progress: &dyn Progress,
) -> Result<u64> {
    let missing = parallel::map(&Vec::from_iter(layers), CONNECTIONS, |&(digest, layer)| {
        Ok((!repository.has_blob(digest)?).then_some(layer))
    })?;
    let missing = Vec::from_iter(missing.into_iter().flatten());
    let bytes = missing.iter().map(|layer| layer.len() as u64).sum();
    progress.transfer_stage("sending", bytes);
    parallel::map(&missing, CONNECTIONS, |layer| {
        repository.put_blob(layer, Some(&Meter::new(progress, 0)))
    })?;
    Ok(bytes)
}
