//! The two files that `ssh-keygen -t ed25519` makes.

use super::wire::{self, ED25519, Fields};
use crate::Digest;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use ed25519_compact::{KeyPair, Seed};
use std::fmt;

/// Displays as the fingerprint that `ssh-keygen -l` prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(pub(super) ed25519_compact::PublicKey);

impl PublicKey {
    /// Reads the lines of one or more `.pub` files. Comments and keys of other kinds are passed
    /// over. A line with options is refused, since they would be limits that nothing enforces.
    pub fn list(text: &str) -> Result<Vec<Self>, String> {
        if text.contains("PRIVATE KEY-----") {
            return Err("it is a private key; give the .pub file beside it".into());
        }
        let mut keys = Vec::new();
        for (number, line) in (1_usize..).zip(wire::lines(text)?) {
            let mut words = line.split_ascii_whitespace();
            let Some(kind) = words.next() else { continue };
            if kind == ED25519 {
                let key = words.next().and_then(wire::decode).and_then(|blob| Self::read(&blob));
                keys.push(key.ok_or_else(|| format!("the key in line {number} is damaged"))?);
            } else if !["#", "ssh-", "ecdsa-", "sk-"].iter().any(|start| kind.starts_with(start)) {
                return Err(format!("line {number} does not start with {ED25519}"));
            }
        }
        if keys.is_empty() {
            return Err(format!("it holds no {ED25519} key; `ssh-keygen -t ed25519` makes one"));
        }
        Ok(keys)
    }

    pub(super) fn read(blob: &[u8]) -> Option<Self> {
        ed25519_compact::PublicKey::from_slice(wire::ed25519_value(blob)?).ok().map(Self)
    }

    pub(super) fn blob(&self) -> Vec<u8> {
        wire::strings(&[ED25519.as_bytes(), &*self.0])
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Digest::of(&self.blob()).0))
    }
}

pub struct PrivateKey(pub(super) KeyPair);

impl PrivateKey {
    /// Reads a key file, as OpenSSH's PROTOCOL.key lays it out. `None` if it has a passphrase.
    pub fn read(text: &str) -> Result<Option<Self>, String> {
        const DAMAGED: &str = "it is damaged";
        let blocks = wire::blocks(text, "OPENSSH PRIVATE KEY")?;
        let mut fields = Fields(blocks[0].strip_prefix(b"openssh-key-v1\0").ok_or(DAMAGED)?);
        let cipher = fields.string().ok_or(DAMAGED)?;
        let _derivation = fields.string();
        let _derivation_options = fields.string();
        let _key_count = fields.number();
        let public = PublicKey::read(fields.string().ok_or(DAMAGED)?);
        let public = public.ok_or("it is not an Ed25519 key; `ssh-keygen -t ed25519` makes one")?;
        if cipher != b"none" {
            return Ok(None);
        }
        let pair = fields.string().and_then(key_pair).filter(|pair| pair.pk == public.0);
        Ok(Some(Self(pair.ok_or(DAMAGED)?)))
    }
}

fn key_pair(private_part: &[u8]) -> Option<KeyPair> {
    let mut fields = Fields(private_part);
    let _check_numbers = [fields.number()?, fields.number()?];
    let _algorithm = fields.string()?;
    let _public_key = fields.string()?;
    let seed = Seed::from_slice(fields.string()?.get(..Seed::BYTES)?).ok()?;
    KeyPair::try_from_seed(seed).ok()
}
