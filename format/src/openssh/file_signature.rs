//! Signatures of whole files, as OpenSSH's PROTOCOL.sshsig lays them out.

use super::wire::{self, ED25519, Fields};
use super::{PrivateKey, PublicKey};
use crate::Digest;
use ed25519_compact::{Signature, sha512};
use std::path::{Path, PathBuf};

/// What `ssh-keygen -n` is given. It keeps a signature of anything else from passing for a bundle's.
pub const NAMESPACE: &str = "migx";

const MAGIC: &[u8] = b"SSHSIG";
const VERSION: u32 = 1;
const LABEL: &str = "SSH SIGNATURE";

/// Where the signatures of a bundle are kept: beside it, with `.sig` added to its name.
pub fn signature_path(bundle: &Path) -> PathBuf {
    let mut path = bundle.as_os_str().to_owned();
    path.push(".sig");
    path.into()
}

/// One key's signature of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileSignature {
    pub key: PublicKey,
    hash: Hash,
    value: Signature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hash {
    /// Ours, since CPUs have instructions for it.
    Sha256,
    /// The default of `ssh-keygen`.
    Sha512,
}

impl Hash {
    fn name(self) -> &'static [u8] {
        match self {
            Self::Sha256 => b"sha256",
            Self::Sha512 => b"sha512",
        }
    }

    /// The message that a key signs for a file.
    fn message(self, file: &[u8]) -> Vec<u8> {
        let hash: &[u8] = match self {
            Self::Sha256 => &Digest::of(file).0,
            Self::Sha512 => &sha512::Hash::hash(file),
        };
        [MAGIC, &wire::strings(&[NAMESPACE.as_bytes(), b"", self.name(), hash])].concat()
    }
}

impl FileSignature {
    /// The same key and file give the same signature.
    pub fn new(file: &[u8], key: &PrivateKey) -> Self {
        let hash = Hash::Sha256;
        Self { key: PublicKey(key.0.pk), hash, value: key.0.sk.sign(hash.message(file), None) }
    }

    /// Reads a `.sig` file, which holds one or more.
    pub fn list(text: &str) -> Result<Vec<Self>, String> {
        wire::blocks(text, LABEL)?.iter().map(|blob| Self::read(blob)).collect()
    }

    fn read(blob: &[u8]) -> Result<Self, String> {
        const DAMAGED: &str = "it is damaged";
        let mut fields = Fields(blob.strip_prefix(MAGIC).ok_or(DAMAGED)?);
        if fields.number() != Some(VERSION) {
            return Err("it is damaged, or of a later version".into());
        }
        let mut next = || fields.string().ok_or(DAMAGED);
        let key = PublicKey::read(next()?).ok_or("its key is not an Ed25519 key")?;
        if next()? != NAMESPACE.as_bytes() {
            return Err(format!("it was not made for a bundle, with `-n {NAMESPACE}`"));
        }
        let reserved = next()?;
        let name = next()?;
        let hash = [Hash::Sha256, Hash::Sha512].into_iter().find(|hash| hash.name() == name);
        let value = wire::ed25519_value(next()?).and_then(|it| Signature::from_slice(it).ok());
        match (hash, value) {
            (Some(hash), Some(value)) if reserved.is_empty() && fields.0.is_empty() => {
                Ok(Self { key, hash, value })
            }
            _ => Err(DAMAGED.into()),
        }
    }

    /// What a `.sig` file holds for it.
    pub fn text(&self) -> String {
        let value = wire::strings(&[ED25519.as_bytes(), &*self.value]);
        let fields = [&self.key.blob(), NAMESPACE.as_bytes(), b"", self.hash.name(), &value];
        wire::block(&[MAGIC, &VERSION.to_be_bytes(), &wire::strings(&fields)].concat(), LABEL)
    }

    /// Those of the signatures that their own keys made for just these bytes.
    pub fn of_file<'list>(
        file: &[u8],
        signatures: impl IntoIterator<Item = &'list Self>,
    ) -> impl Iterator<Item = &'list Self> {
        // However many signatures there are, each hash reads the file once.
        let mut messages = [None, None];
        signatures.into_iter().filter(move |Self { key, hash, value }| {
            let message = messages[*hash as usize].get_or_insert_with(|| hash.message(file));
            key.0.verify(message, value).is_ok()
        })
    }
}

/// The first signature that one of the `keys` made for the file, or why the file is not to be trusted.
pub fn trusted_signature<'list>(
    file: &[u8],
    signatures: &'list [FileSignature],
    keys: &[PublicKey],
) -> Result<&'list FileSignature, String> {
    let by_trusted_keys = || signatures.iter().filter(|signature| keys.contains(&signature.key));
    FileSignature::of_file(file, by_trusted_keys()).next().ok_or_else(|| {
        match (by_trusted_keys().next(), signatures.first()) {
            (Some(FileSignature { key, .. }), _) => format!(
                "it is not the file that the key {key} signed; it was changed or replaced since"
            ),
            (None, Some(FileSignature { key, .. })) => {
                format!("its signature is by the key {key}, which is not a trusted one")
            }
            (None, None) => "it has no signature".into(),
        }
    })
}
