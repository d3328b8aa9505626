//! Computes the compiler's identity, which is part of every cache key: a hash of its sources and
//! locked dependencies that is equal on every machine.

use std::path::Path;
use std::{fs, io};
use xxhash_rust::xxh3::Xxh3;

/// What decides the bytes of a bundle in a checkout of the workspace.
const IN_WORKSPACE: &[&str] =
    &["src", "kernels", "dense/src", "../format/src", "../loader/finish/src", "../Cargo.lock"];

/// A package has no siblings, but its lock file names them.
const IN_PACKAGE: &[&str] = &["src", "kernels", "Cargo.lock"];

fn main() -> io::Result<()> {
    let packaged = Path::new("Cargo.toml.orig").exists();
    let mut hash = Xxh3::new();
    for &root in if packaged { IN_PACKAGE } else { IN_WORKSPACE } {
        if Path::new(root).exists() {
            println!("cargo::rerun-if-changed={root}");
            add(&mut hash, root)?;
        }
    }
    println!("cargo::rustc-env=MIGX_COMPILER_IDENTITY={:032x}", hash.digest128());
    Ok(())
}

fn add(hash: &mut Xxh3, path: &str) -> io::Result<()> {
    if Path::new(path).is_file() {
        // Git on Windows may check text out with CRLF.
        let contents = String::from_utf8_lossy(&fs::read(path)?).replace("\r\n", "\n");
        hash.update(format!("{path}\0{}\0{contents}", contents.len()).as_bytes());
        return Ok(());
    }
    let mut names = Vec::new();
    for entry in fs::read_dir(path)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    // Editors and file managers leave files of their own.
    names.retain(|name| !name.starts_with('.') && !name.ends_with('~'));
    names.sort();
    names.iter().try_for_each(|name| add(hash, &format!("{path}/{name}")))
}
