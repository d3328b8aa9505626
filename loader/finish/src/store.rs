//! Compiled code on disk, so that the next process compiles nothing.
//!
//! An entry is a file named by its key. It holds a magic number, a SHA-256 of the key and the
//! contents, and the contents. It appears by rename, so a reader sees all of it or none.

use sha2::{Digest, Sha256};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// The last byte is the version of the layout.
const MAGIC: &[u8; 8] = b"MIGXOBJ1";
const TEMPORARY_PREFIX: &str = ".migx-partial-";
/// A temporary file this old belongs to a writer that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// A SHA-256 that names an entry. It prints as hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub [u8; 32]);

impl Key {
    /// Hashes each part with its length, so that no two lists share a key.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    fn parse(name: &str) -> Option<Self> {
        let mut key = Self([0; 32]);
        for (index, byte) in key.0.iter_mut().enumerate() {
            *byte = u8::from_str_radix(name.get(2 * index..2 * index + 2)?, 16).ok()?;
        }
        (key.to_string() == name).then_some(key)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(formatter, "{byte:02x}"))
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredEntry {
    pub key: Key,
    pub path: PathBuf,
    pub bytes: u64,
    pub last_used: SystemTime,
}

/// A folder of entries, which any number of processes may share.
#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
}

impl Store {
    /// Touches nothing: the folder is made by the first `put`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The contents under a key. An entry that is damaged, or that another user could have
    /// written, is a miss.
    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        let (file, contents) = self.read(key)?;
        // The time orders eviction only, so a read-only store does without.
        let _ = file.set_modified(SystemTime::now());
        Some(contents)
    }

    /// Whether `get` would succeed. It does not count as a use.
    pub fn is_sound(&self, key: &Key) -> bool {
        self.read(key).is_some()
    }

    fn read(&self, key: &Key) -> Option<(File, Vec<u8>)> {
        let mut file = open_private(&self.folder.join(key.to_string()))?;
        let mut header = [0; MAGIC.len() + 32];
        file.read_exact(&mut header).ok()?;
        let mut contents = Vec::new();
        file.read_to_end(&mut contents).ok()?;
        (header[..] == Self::header(key, &contents)).then_some((file, contents))
    }

    fn header(key: &Key, contents: &[u8]) -> Vec<u8> {
        [&MAGIC[..], &Key::of([&key.0[..], contents]).0].concat()
    }

    /// Adds or replaces an entry.
    pub fn put(&self, key: &Key, contents: &[u8]) -> io::Result<()> {
        let mut folders = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(&self.folder)?;
        // The file is made for its owner alone.
        let mut file =
            tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(&self.folder)?;
        file.write_all(&Self::header(key, contents))?;
        file.write_all(contents)?;
        file.as_file().sync_data()?;
        file.persist(self.folder.join(key.to_string()))?;
        Ok(())
    }

    /// Every entry, sound or not, the least recently used first.
    pub fn entries(&self) -> Vec<StoredEntry> {
        let describe = |file: fs::DirEntry| {
            let key = Key::parse(file.file_name().to_str()?)?;
            let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
            let last_used = metadata.modified().ok()?;
            Some(StoredEntry { key, path: file.path(), bytes: metadata.len(), last_used })
        };
        let mut entries: Vec<_> = self.files().filter_map(describe).collect();
        entries.sort_unstable_by_key(|entry| entry.last_used);
        entries
    }

    /// Removes the least recently used entries until the rest fit, and what dead writers left.
    /// Files that are not the store's are never touched.
    pub fn trim(&self, most_bytes: u64) {
        for file in self.files() {
            let age = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
            let temporary = file.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX);
            if temporary && age().is_some_and(|age| age > ABANDONED_AFTER) {
                let _ = fs::remove_file(file.path());
            }
        }
        let entries = self.entries();
        let mut total: u64 = entries.iter().map(|entry| entry.bytes).sum();
        for entry in entries {
            if total <= most_bytes {
                break;
            }
            // Another process may have been quicker.
            let _ = fs::remove_file(&entry.path);
            total -= entry.bytes;
        }
    }

    fn files(&self) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten()
    }
}

/// Opens a plain file that only this user or root can have written.
#[cfg(unix)]
fn open_private(path: &Path) -> Option<File> {
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
    // Without the flag, opening a named pipe would wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let metadata = file.metadata().ok()?;
    // SAFETY: `geteuid` has no preconditions.
    let trusted_owner = [0, unsafe { libc::geteuid() }].contains(&metadata.uid());
    (metadata.is_file() && trusted_owner && metadata.mode() & 0o022 == 0).then_some(file)
}

/// On Windows an entry is as private as its folder, which by default lies in the user's profile.
#[cfg(windows)]
fn open_private(path: &Path) -> Option<File> {
    use std::os::windows::fs::OpenOptionsExt;
    const READ_AND_SET_TIMES: u32 = 0x8000_0000 | 0x100;
    File::options().access_mode(READ_AND_SET_TIMES).open(path).or_else(|_| File::open(path)).ok()
}
