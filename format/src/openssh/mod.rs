//! Ed25519 keys and signatures of bundles, in OpenSSH's formats. Reading is safe for any text.
//!
//! Errors are the reason alone, as in "it holds no key", for the caller to say of what.

mod file_signature;
mod keys;
mod wire;

pub use file_signature::{FileSignature, NAMESPACE, signature_path, trusted_signature};
pub use keys::{PrivateKey, PublicKey};

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Thousands of keys or signatures fit.
pub const MOST_TEXT_BYTES: u64 = 1 << 20;

/// Reads a file of keys or signatures. A device that never ends is refused quickly.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MOST_TEXT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_TEXT_BYTES
    {
        return Err(io::Error::other("it has over 1 MiB, which no key or signature has"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
