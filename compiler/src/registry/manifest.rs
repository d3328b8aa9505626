//! The JSON of the OCI image specification, as far as bundles need it.
//!
//! Nothing here holds a time or a path, so the same bundle gives the same manifest.

use super::reference::parse_digest;
use migx_format::Digest;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub(super) const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
pub(super) const BUNDLE_TYPE: &str = "application/vnd.migx.bundle.v1";
/// The layers of a bundle, which are its bytes when joined in order.
pub(super) const PART_TYPE: &str = "application/vnd.migx.bundle.part.v1";
pub(super) const SIGNATURE_TYPE: &str = "application/vnd.migx.signature.v1";
pub(super) const ARCHIVE_TYPE: &str = "application/vnd.oci.image.layer.v1.tar+gzip";

/// The annotation with a bundle's own digest, as `build --json` prints it.
pub(super) const BUNDLE_DIGEST: &str = "migx.bundle.digest";
/// What other tools call the files that they pull, whatever the names that were pushed.
pub(super) const BUNDLE_NAME: &str = "model.migx";
pub(super) const SIGNATURE_NAME: &str = "model.migx.sig";

/// The configuration of an artifact that has none.
pub(super) const EMPTY_CONFIG: &[u8] = b"{}";
/// What the distribution specification asks every registry to take.
pub(super) const MOST_MANIFEST_BYTES: u64 = 4 << 20;
const MOST_BUNDLE_BYTES: u64 = 1 << 44;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    pub(super) media_type: String,
    #[serde(with = "digest_text")]
    pub(super) digest: Digest,
    pub(super) size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) artifact_type: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) annotations: BTreeMap<String, String>,
}

impl Descriptor {
    pub(super) fn of(media_type: &str, bytes: &[u8]) -> Self {
        let digest = Digest::of(bytes);
        Self { media_type: media_type.into(), digest, size: bytes.len() as u64, ..Self::default() }
    }

    /// Gives the name under which `oras pull` saves it.
    pub(super) fn titled(mut self, title: &str) -> Self {
        self.annotations.insert("org.opencontainers.image.title".into(), title.into());
        self
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Manifest {
    schema_version: u32,
    #[serde(default)]
    media_type: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    artifact_type: Option<String>,
    pub(super) config: Descriptor,
    pub(super) layers: Vec<Descriptor>,
    /// The manifest that this one is attached to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) subject: Option<Descriptor>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) annotations: BTreeMap<String, String>,
}

/// How a manifest holds a bundle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    Parts,
    Image,
}

impl Manifest {
    pub(super) fn image(config: Descriptor, layers: Vec<Descriptor>) -> Self {
        let media_type = MANIFEST_TYPE.into();
        Self { schema_version: 2, media_type, config, layers, ..Self::default() }
    }

    pub(super) fn artifact(artifact_type: &str, layers: Vec<Descriptor>) -> Self {
        let config = Descriptor::of("application/vnd.oci.empty.v1+json", EMPTY_CONFIG);
        Self { artifact_type: Some(artifact_type.into()), ..Self::image(config, layers) }
    }

    /// Reads what `push` wrote for a bundle.
    pub(super) fn of_bundle(json: &[u8]) -> Result<(Self, Form), String> {
        const OTHER: &str = "it is not a bundle that `migx-aot push` has stored";
        let manifest: Self = serde_json::from_slice(json).map_err(|_| OTHER)?;
        if !manifest.annotations.contains_key(BUNDLE_DIGEST) {
            return Err(OTHER.into());
        }
        let bytes = manifest.layers.iter().fold(0, |sum, layer| layer.size.saturating_add(sum));
        if bytes > MOST_BUNDLE_BYTES {
            return Err("its manifest lists over 16 TiB".into());
        }
        let form = match &manifest.layers[..] {
            [only] if only.media_type == ARCHIVE_TYPE => Form::Image,
            all if all.iter().all(|layer| layer.media_type == PART_TYPE) => Form::Parts,
            _ => return Err("it has layers that this release does not know; upgrade it".into()),
        };
        Ok((manifest, form))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.size).sum()
    }

    pub(super) fn json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key is a string")
    }
}

mod digest_text {
    use super::parse_digest;
    use migx_format::Digest;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(digest: &Digest, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&format!("sha256:{digest}"))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Digest, D::Error> {
        parse_digest(&String::deserialize(from)?).map_err(D::Error::custom)
    }
}
