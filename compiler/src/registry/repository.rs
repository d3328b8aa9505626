//! The blobs and manifests of one repository, by the OCI distribution specification.

use super::Meter;
use super::connection::{Call, Connection, location};
use super::manifest::{Descriptor, INDEX_TYPE, MANIFEST_TYPE, MOST_MANIFEST_BYTES};
use super::reference::{Version, parse_digest};
use super::retry::{Attempt, Trouble, retrying};
use crate::failure::{Result, fail};
use crate::http::{Method, Response, StatusCode};
use migx_format::Digest;
use std::io::Read;
use url::Url;

/// Asked for too, so that a container's image is named as such and not as missing.
const DOCKER_TYPES: &str = "application/vnd.docker.distribution.manifest.v2+json, \
                            application/vnd.docker.distribution.manifest.list.v2+json";

pub(super) struct Repository<'a>(pub(super) Connection<'a>);

impl Repository<'_> {
    pub(super) fn has_blob(&self, digest: Digest) -> Result<bool> {
        retrying(|| {
            let response = self.0.call(Call::new(Method::HEAD, self.blob_url(digest)))?;
            // The answer to HEAD cannot say why it refuses. The upload's will.
            if response.is_transient() {
                return self.0.accepted(response).map(|_| false);
            }
            Ok(response.status.is_success())
        })
    }

    pub(super) fn put_blob(&self, bytes: &[u8], meter: Option<&Meter>) -> Result<()> {
        let digest = Version::Digest(Digest::of(bytes)).to_string();
        retrying(|| {
            let uploads = self.0.url("blobs/uploads/");
            let started =
                self.0.accepted(self.0.call(Call::new(Method::POST, uploads.clone()))?)?;
            let mut url = location(&started, &uploads)?;
            url.query_pairs_mut().append_pair("digest", &digest);
            let header = Some(("content-type", "application/octet-stream".into()));
            let call = Call { method: Method::PUT, url, header, body: bytes, meter };
            self.0.accepted(self.0.call(call)?).map(drop)
        })
    }

    /// For configurations and signatures.
    pub(super) fn put_small_blob(&self, bytes: &[u8]) -> Result<()> {
        if self.has_blob(Digest::of(bytes))? { Ok(()) } else { self.put_blob(bytes, None) }
    }

    /// A blob from an offset on, or from its start if the server knows no ranges. Returns which.
    pub(super) fn open_blob(&self, digest: Digest, offset: u64) -> Attempt<(Response, u64)> {
        let header = (offset > 0).then(|| ("range", format!("bytes={offset}-")));
        let call = Call { header, ..Call::new(Method::GET, self.blob_url(digest)) };
        let response = self.0.call(call)?;
        if offset > 0 && response.status == StatusCode::RANGE_NOT_SATISFIABLE {
            return self.open_blob(digest, 0);
        }
        let start = if response.status == StatusCode::PARTIAL_CONTENT { offset } else { 0 };
        Ok((self.0.accepted(response)?, start))
    }

    pub(super) fn small_blob(&self, blob: &Descriptor) -> Result<Vec<u8>> {
        checked(retrying(|| read_small(self.open_blob(blob.digest, 0)?.0))?, blob.digest)
    }

    /// The JSON of a manifest or an index, if there is one.
    pub(super) fn manifest(&self, version: &Version) -> Result<Option<Vec<u8>>> {
        let url = self.0.url(&format!("manifests/{version}"));
        let json = self.json(url, |status| status == StatusCode::NOT_FOUND)?;
        match (json, version) {
            (Some(json), &Version::Digest(digest)) => checked(json, digest).map(Some),
            (json, _) => Ok(json),
        }
    }

    /// The index of what is attached to a manifest, if the registry keeps such lists.
    pub(super) fn referrers(
        &self,
        subject: Digest,
        artifact_type: &str,
    ) -> Result<Option<Vec<u8>>> {
        let mut url = self.0.url(&format!("referrers/{}", Version::Digest(subject)));
        url.query_pairs_mut().append_pair("artifactType", artifact_type);
        // Registries from before this request refuse it in many ways.
        self.json(url, |status| matches!(status.as_u16(), 400..=406 | 501))
    }

    /// Returns whether the registry lists it among the referrers of its subject.
    pub(super) fn put_manifest(&self, version: &Version, kind: &str, json: &[u8]) -> Result<bool> {
        retrying(|| {
            let url = self.0.url(&format!("manifests/{version}"));
            let header = Some(("content-type", kind.into()));
            let call = Call { header, body: json, ..Call::new(Method::PUT, url) };
            Ok(self.0.accepted(self.0.call(call)?)?.header("oci-subject").is_some())
        })
    }

    fn json(&self, url: Url, is_absence: fn(StatusCode) -> bool) -> Result<Option<Vec<u8>>> {
        retrying(|| {
            let header = Some(("accept", format!("{MANIFEST_TYPE}, {INDEX_TYPE}, {DOCKER_TYPES}")));
            let response = self.0.call(Call { header, ..Call::new(Method::GET, url.clone()) })?;
            if is_absence(response.status) {
                return Ok(None);
            }
            let response = self.0.accepted(response)?;
            let stated = response.header("docker-content-digest").map(parse_digest);
            let json = read_small(response)?;
            Ok(Some(if let Some(Ok(digest)) = stated { checked(json, digest)? } else { json }))
        })
    }

    fn blob_url(&self, digest: Digest) -> Url {
        self.0.url(&format!("blobs/{}", Version::Digest(digest)))
    }
}

fn read_small(response: Response) -> Attempt<Vec<u8>> {
    let mut bytes = Vec::new();
    if response.take(MOST_MANIFEST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_MANIFEST_BYTES
    {
        return Err(Trouble::lasting("the registry sent over 4 MiB for a manifest or a signature"));
    }
    Ok(bytes)
}

fn checked(bytes: Vec<u8>, digest: Digest) -> Result<Vec<u8>> {
    if Digest::of(&bytes) != digest {
        fail!("sha256:{digest} is damaged: the registry sent bytes with another digest");
    }
    Ok(bytes)
}
