//! Hashes this crate's sources into every kernel's cache key, since they shape its code: CPU code
//! is even linked here.

use sha2::{Digest, Sha256};
use std::path::PathBuf;
use std::{fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let mut paths = files_within("src".into())?;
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

fn files_within(path: PathBuf) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let within = fs::read_dir(path)?.map(|entry| files_within(entry?.path()));
    Ok(within.collect::<io::Result<Vec<_>>>()?.concat())
}
