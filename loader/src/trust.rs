//! Refusing a bundle that no trusted key has signed.

use crate::{Bundle, Error, ErrorKind, Result};
use migx_format::openssh::{
    FileSignature, PublicKey, read_text, signature_path, trusted_signature,
};
use std::path::Path;

impl Bundle {
    /// As [`open`](Self::open), but refuses the file unless one of the `keys` has signed every
    /// byte of it. Nothing in it is decoded before that. Needs the feature `trust`.
    ///
    /// `keys` is the text of one or more OpenSSH `.pub` files. The signature is in the file that
    /// `migx-aot sign` writes: the bundle's name with `.sig` added.
    pub fn open_signed(path: impl AsRef<Path>, keys: &str) -> Result<Self> {
        let path = path.as_ref();
        let keys = trusted_keys(keys)?;
        Self::open_if(path, &|file| {
            let beside = signature_path(path);
            let signature = read_text(&beside).map_err(|error| {
                untrusted(format!(
                    "cannot read its signature {}: {error}; `migx-aot sign` makes one",
                    beside.display()
                ))
            })?;
            check(file, &signature, &keys)
        })
    }

    /// Refuses the bundle unless `signature`, the text of its `.sig` file, shows that one of the
    /// `keys` has signed every byte of it. Needs the feature `trust`.
    pub fn expect_signature(&self, signature: &str, keys: &str) -> Result<()> {
        check(self.bytes(), signature, &trusted_keys(keys)?)
    }
}

fn trusted_keys(text: &str) -> Result<Vec<PublicKey>> {
    PublicKey::list(text)
        .map_err(|reason| Error::argument(format!("cannot use the text of the keys: {reason}")))
}

fn check(file: &[u8], text: &str, keys: &[PublicKey]) -> Result<()> {
    let signatures = FileSignature::list(text)
        .map_err(|reason| untrusted(format!("cannot use its signature: {reason}")))?;
    trusted_signature(file, &signatures, keys).map(drop).map_err(untrusted)
}

fn untrusted(reason: String) -> Error {
    Error::new(ErrorKind::Untrusted, format!("the bundle is not trusted: {reason}"))
}
