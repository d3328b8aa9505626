//! Signatures, as manifests whose subject is a bundle's. Signing so leaves that one's digest alone.

use super::manifest::{
    Descriptor, EMPTY_CONFIG, INDEX_TYPE, MANIFEST_TYPE, Manifest, SIGNATURE_NAME, SIGNATURE_TYPE,
};
use super::reference::Version;
use super::repository::Repository;
use crate::failure::{Explain, Result};
use crate::progress::Progress;
use migx_format::Digest;
use migx_format::openssh::FileSignature;
use serde_json::{Value, json};

/// A pull fetches this many, from the end of the list.
const MOST_SIGNATURES: usize = 64;

/// Where clients keep the list of a manifest's attachments, if the registry does not.
fn list_tag(subject: Digest) -> Version {
    Version::Tag(format!("sha256-{subject}"))
}

/// The items are left as they are, since other tools add theirs.
fn items_of(index: Option<Vec<u8>>) -> Result<Vec<Value>> {
    let Some(json) = index else { return Ok(Vec::new()) };
    let index: Value = serde_json::from_slice(&json).explain(|| "its list of signatures")?;
    Ok(index["manifests"].as_array().cloned().unwrap_or_default())
}

pub(super) fn attach(
    repository: &Repository,
    subject: &Descriptor,
    signature: &FileSignature,
) -> Result<()> {
    let text = signature.text();
    repository.put_small_blob(EMPTY_CONFIG)?;
    repository.put_small_blob(text.as_bytes())?;
    let layer = Descriptor::of(SIGNATURE_TYPE, text.as_bytes()).titled(SIGNATURE_NAME);
    let mut manifest = Manifest::artifact(SIGNATURE_TYPE, vec![layer]);
    manifest.subject = Some(subject.clone());
    let json = manifest.json();
    let mut item = Descriptor::of(MANIFEST_TYPE, &json);
    item.artifact_type = Some(SIGNATURE_TYPE.into());
    if repository.put_manifest(&Version::Digest(item.digest), MANIFEST_TYPE, &json)? {
        return Ok(());
    }

    let tag = list_tag(subject.digest);
    let mut items = items_of(repository.manifest(&tag)?)?;
    let item = json!(item);
    if items.iter().all(|listed| listed["digest"] != item["digest"]) {
        items.push(item);
        let index = json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": items});
        repository.put_manifest(&tag, INDEX_TYPE, index.to_string().as_bytes())?;
    }
    Ok(())
}

/// The newest come first. None has been checked against the bundle.
pub(super) fn fetch(
    repository: &Repository,
    subject: Digest,
    progress: &dyn Progress,
) -> Result<Vec<FileSignature>> {
    let signatures_in = |index| {
        let items = items_of(index)?.into_iter().rev();
        let items = items.filter(|item| item["artifactType"] == SIGNATURE_TYPE);
        Result::Ok(Vec::from_iter(items.flat_map(serde_json::from_value::<Descriptor>)))
    };
    let mut items = signatures_in(repository.referrers(subject, SIGNATURE_TYPE)?)?;
    if items.is_empty() {
        items = signatures_in(repository.manifest(&list_tag(subject))?)?;
    }
    let mut signatures = Vec::new();
    for item in items.iter().take(MOST_SIGNATURES) {
        // A list under a tag still names a signature that was deleted.
        let Some(json) = repository.manifest(&Version::Digest(item.digest))? else { continue };
        let manifest: Manifest = serde_json::from_slice(&json).explain(|| "a signature")?;
        let Some(layer) = manifest.layers.first() else { continue };
        match FileSignature::list(&String::from_utf8_lossy(&repository.small_blob(layer)?)) {
            Ok(listed) => signatures.extend(listed),
            Err(reason) => progress.warn(&format!("passing over a signature: {reason}")),
        }
    }
    Ok(signatures)
}
