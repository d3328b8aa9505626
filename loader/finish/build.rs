//! Hashes this crate's sources into every kernel's cache key, since they shape its code: CPU code
//! is even linked here.

use sha2::{Digest, Sha256};
use std::{fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let paths = fs::read_dir("src")?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "rs" || ending == "hip"));
    paths.sort();
    let mut hash = Sha256::new();
    for path in paths {
        // Git on Windows may check text out with CRLF.
        hash.update(fs::read_to_string(path)?.replace("\r\n", "\n"));
    }
    println!("cargo::rustc-env=MIGX_FINISH_IDENTITY={:x}", hash.finalize());
    Ok(())
}
