//! Fetching a bundle. The old file stays as it is until the new one is whole and checked.

use super::connection::Connection;
use super::manifest::{Descriptor, Form, Manifest};
use super::repository::Repository;
use super::spool::Spool;
use super::{Access, CONNECTIONS, Transfer, attachments, image, layers};
use crate::build::parallel;
use crate::failure::{Explain, Result, fail};
use crate::files::{self, StagedFile};
use crate::progress::Progress;
use bytes::Bytes;
use migx_format::openssh::{
    FileSignature, PublicKey, read_text, signature_path, trusted_signature,
};
use migx_format::{Contents, Digest};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub(crate) struct Pull<'a> {
    pub(crate) output: &'a Path,
    /// Bundles to take layers from, as from the one that is at `output`.
    pub(crate) reuse: &'a [PathBuf],
    /// If there are any, one of them must have signed the bundle.
    pub(crate) trusted: &'a [PublicKey],
}

type LocalLayers = BTreeMap<Digest, Bytes>;

impl Pull<'_> {
    pub(crate) fn fetch(&self, access: &Access) -> Result<Transfer> {
        let progress = access.progress;
        progress.stage("comparing layers");
        let repository = Repository(Connection::open(access, "pull")?);
        let Some(json) = repository.manifest(&access.reference.version)? else {
            fail!("the registry has no such name or tag");
        };
        let (manifest, form) = Manifest::of_bundle(&json).plainly()?;
        let manifest_digest = Digest::of(&json);
        let mut signatures = match form {
            Form::Parts => attachments::fetch(&repository, manifest_digest, progress)?,
            Form::Image => Vec::new(),
        };

        let spool = Spool::beside(self.output)?;
        let local = self.local_layers()?;
        let moved_bytes = fetch_missing(&repository, &manifest, &local, &spool, progress)?;

        progress.stage("checking");
        let staged = StagedFile::create(self.output).writing(self.output)?;
        match form {
            Form::Parts => {
                join(&manifest.layers, local, &spool, staged.file()).writing(self.output)?
            }
            Form::Image => signatures = unpack(&manifest.layers[0], &spool, staged.file())?,
        }
        spool.clear();
        let (bundle_digest, signatures) = self.publish(staged, signatures, progress)?;
        Ok(Transfer {
            manifest_digest,
            bundle_digest,
            layers: manifest.layers.len(),
            bytes: manifest.bytes(),
            moved_bytes,
            signatures,
        })
    }

    fn local_layers(&self) -> Result<LocalLayers> {
        // What is at the output may be anything, or nothing.
        let mut all = layers_of(self.output).unwrap_or_default();
        for path in self.reuse {
            all.extend(layers_of(path)?);
        }
        Ok(all)
    }

    /// Checks the bundle, and puts it and its signatures in place. Returns its digest and their count.
    fn publish(
        &self,
        staged: StagedFile,
        fetched: Vec<FileSignature>,
        progress: &dyn Progress,
    ) -> Result<(Digest, usize)> {
        let bundle = files::map(staged.file()).reading(self.output)?;
        let contents = Contents::read(&bundle).plainly()?;
        contents.verify(&bundle).plainly()?;

        let beside = signature_path(self.output);
        let earlier = read_text(&beside).ok().and_then(|text| FileSignature::list(&text).ok());
        let mut signatures = Vec::new();
        for signature in
            FileSignature::of_file(&bundle, fetched.iter().chain(earlier.iter().flatten()))
        {
            if !signatures.contains(signature) {
                signatures.push(signature.clone());
            }
        }
        for wrong in fetched.iter().filter(|signature| !signatures.contains(signature)) {
            progress.warn(&format!("passing over a signature by {} that does not hold", wrong.key));
        }
        if !self.trusted.is_empty() {
            let trusted = trusted_signature(&bundle, &signatures, self.trusted);
            trusted.explain(|| "the bundle is not trusted")?;
            // ssh-keygen looks only at the first.
            signatures.sort_by_key(|signature| !self.trusted.contains(&signature.key));
        }

        // A server that watches the file would reload it for a new time of change.
        let is_unchanged = files::read(self.output).is_ok_and(|old| old == bundle);
        drop(bundle);
        if !is_unchanged {
            staged.publish().writing(self.output)?;
        }
        if earlier.unwrap_or_default() != signatures {
            match String::from_iter(signatures.iter().map(FileSignature::text)) {
                text if text.is_empty() => fs::remove_file(&beside).writing(&beside)?,
                text => files::write_output(&beside, &text)?,
            }
        }
        Ok((contents.digest, signatures.len()))
    }
}

/// Each is known by its own hash, so a damaged one is simply of no use.
fn layers_of(path: &Path) -> Result<LocalLayers> {
    let file = files::read(path)?;
    let contents = Contents::read(&file).explain(|| path.display())?;
    let layers = layers::cut(&contents, file.len()).into_iter().map(|range| file.slice(range));
    Ok(layers.map(|layer| (Digest::of(&layer), layer)).collect())
}

/// Returns how many bytes this machine lacked.
fn fetch_missing(
    repository: &Repository,
    manifest: &Manifest,
    local: &LocalLayers,
    spool: &Spool,
    progress: &dyn Progress,
) -> Result<u64> {
    let mut missing = Vec::from_iter(&manifest.layers);
    missing.retain(|layer| !local.contains_key(&layer.digest));
    missing.sort_by_key(|layer| layer.digest);
    missing.dedup_by_key(|layer| layer.digest);
    let bytes = missing.iter().map(|layer| layer.size - spool.length(layer)).sum();
    progress.transfer_stage("fetching", bytes);
    parallel::map(&missing, CONNECTIONS, |layer| spool.fetch(repository, layer, progress))?;
    Ok(bytes)
}

fn join(
    layers: &[Descriptor],
    local: LocalLayers,
    spool: &Spool,
    mut bundle: &File,
) -> io::Result<()> {
    let last_uses = BTreeMap::from_iter(layers.iter().map(|layer| layer.digest).zip(0..));
    for (position, layer) in layers.iter().enumerate() {
        if let Some(bytes) = local.get(&layer.digest) {
            bundle.write_all(bytes)?;
            continue;
        }
        io::copy(&mut File::open(spool.path(layer))?, &mut bundle)?;
        // So the disk never holds the bundle twice.
        if last_uses[&layer.digest] == position {
            fs::remove_file(spool.path(layer))?;
        }
    }
    Ok(())
}

fn unpack(layer: &Descriptor, spool: &Spool, mut bundle: &File) -> Result<Vec<FileSignature>> {
    let unpack = |file| image::unpack(file, layer.size, &mut bundle);
    let text = File::open(spool.path(layer)).and_then(unpack).explain(|| "cannot unpack it")?;
    if text.is_empty() {
        return Ok(Vec::new());
    }
    FileSignature::list(&text).explain(|| "cannot use its signature")
}
