//! The cache in a folder. Any number of processes may use it at once, and none takes a lock:
//! entries appear by rename, and a reader keeps what it has opened.

use super::{Attempt, CacheError, EntryKind, Sink, Storage, entry};
use crate::files::{StagedFile, folder_of, write_whole};
use migx_finish::{Key, Store, StoredEntry};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The sizes of the entries added since the last trimming, after the total that it left. With
/// it, a build learns whether the cache is too large without walking the folder.
const LEDGER: &str = "ledger-1";

/// Races can lose lines of the ledger, so it is rebuilt from the folder at this many.
const LEDGER_LINES: usize = 16_384;

pub(crate) struct LocalCache {
    pub(crate) root: PathBuf,
    pub(crate) size_bound: u64,
}

/// What trimming did.
#[derive(Default, serde::Serialize)]
pub(crate) struct Trimmed {
    pub(crate) removed_entries: usize,
    pub(crate) removed_bytes: u64,
    pub(crate) kept_entries: usize,
    pub(crate) kept_bytes: u64,
}

impl Storage for LocalCache {
    fn name(&self) -> String {
        format!("the cache in {}", self.root.display())
    }

    fn get(&self, kind: EntryKind, key: Key, payload: &mut dyn Sink) -> Attempt<bool> {
        let Some(file) = read(&self.path(kind, key), key, payload)? else { return Ok(false) };
        // The time orders the entries for trimming; a read-only cache does without.
        let _ = file.set_modified(SystemTime::now());
        Ok(true)
    }

    fn put(&self, kind: EntryKind, key: Key, payload: &[u8], _: bool) -> Attempt<()> {
        let length = entry::length_for(payload.len() as u64);
        if length > self.size_bound {
            return Ok(());
        }
        let path = self.path(kind, key);
        create_private_folder(folder_of(&path))?;
        let staged = StagedFile::create(&path)?;
        let mut writer = io::BufWriter::with_capacity(1 << 18, staged.file());
        io::copy(&mut entry::Sealed::new(key, payload).bytes(0..length), &mut writer)?;
        writer.into_inner().map_err(io::Error::from)?;
        staged.publish()?;
        let mut ledger = File::options().append(true).create(true).open(self.root.join(LEDGER))?;
        Ok(ledger.write_all(format!("{length}\n").as_bytes())?)
    }
}

impl LocalCache {
    fn path(&self, kind: EntryKind, key: Key) -> PathBuf {
        self.root.join(kind.folder()).join(key.to_string())
    }

    /// Every kind is laid out as the loader's store is, but for the contents of its files.
    pub(crate) fn store(&self, kind: EntryKind) -> Store {
        Store::new(self.root.join(kind.folder()))
    }

    /// The entries, most recently used first. Files of other names are not ours, and stay out.
    pub(crate) fn entries(&self) -> Vec<(EntryKind, StoredEntry)> {
        let of_kind = |kind| self.store(kind).entries().into_iter().map(move |entry| (kind, entry));
        let mut entries: Vec<_> = EntryKind::ALL.into_iter().flat_map(of_kind).collect();
        entries.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.last_used));
        entries
    }

    /// Checks an entry, and removes it if it is damaged.
    pub(crate) fn check(&self, kind: EntryKind, entry: &StoredEntry) -> Attempt<()> {
        if kind != EntryKind::Finished {
            return read(&entry.path, entry.key, &mut io::sink()).map(drop);
        }
        if self.store(kind).is_sound(&entry.key) || !entry.path.exists() {
            return Ok(());
        }
        fs::remove_file(&entry.path)?;
        Err(CacheError::Damaged("it is damaged, or not the user's own"))
    }

    /// Trims a cache that has outgrown its bound, leaving room so that the next build need not.
    pub(super) fn trim_to_bound(&self) -> io::Result<()> {
        let ledger = fs::read_to_string(self.root.join(LEDGER)).unwrap_or_default();
        let sizes = ledger.lines().map(|line| line.parse().unwrap_or(u64::MAX));
        if sizes.fold(0, u64::saturating_add) > self.size_bound {
            self.trim(self.size_bound - self.size_bound / 10)?;
        } else if ledger.lines().count() > LEDGER_LINES {
            self.trim(self.size_bound)?;
        }
        Ok(())
    }

    /// Removes the least recently used entries until at most `size` bytes remain. Kernels have
    /// first call on a quarter of that: byte for byte they save far more work than bundles.
    pub(crate) fn trim(&self, size: u64) -> io::Result<Trimmed> {
        // With no limit, this removes only the temporary files of killed processes.
        EntryKind::ALL.into_iter().for_each(|kind| self.store(kind).trim(u64::MAX));
        let mut kernel_bytes = 0;
        let (favoured, rest): (Vec<_>, _) =
            self.entries().into_iter().partition(|(kind, entry)| {
                let is_kernel = *kind != EntryKind::Bundle;
                kernel_bytes += if is_kernel { entry.bytes } else { 0 };
                is_kernel && kernel_bytes <= size / 4
            });
        let mut trimmed = Trimmed::default();
        for (_, entry) in favoured.into_iter().chain(rest) {
            if trimmed.kept_bytes + entry.bytes <= size {
                trimmed.kept_entries += 1;
                trimmed.kept_bytes += entry.bytes;
                continue;
            }
            match fs::remove_file(&entry.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other?,
            }
            trimmed.removed_entries += 1;
            trimmed.removed_bytes += entry.bytes;
        }
        let ledger = self.root.join(LEDGER);
        if ledger.exists() {
            write_whole(&ledger, format!("{}\n", trimmed.kept_bytes).as_bytes())?;
        }
        Ok(trimmed)
    }
}

/// Copies an entry's payload out, and gives its file if there is one. A damaged entry is removed.
fn read(path: &Path, key: Key, payload: &mut dyn Write) -> Attempt<Option<File>> {
    // Windows changes a file's time only through a handle that may write.
    let opened = OpenOptions::new().read(true).write(cfg!(windows)).open(path);
    let mut file = match opened.or_else(|_| File::open(path)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let outcome = entry::open(key, &mut file, payload);
    if let Err(CacheError::Damaged(_)) = outcome {
        let _ = fs::remove_file(path);
    }
    outcome.map(|()| Some(file))
}

/// Entries hold code that will be run, so a folder that we make is the user's alone.
fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::staged::TEMPORARY_PREFIX;
    use std::time::Duration;

    fn put_at(cache: &LocalCache, kind: EntryKind, name: &str, bytes: usize, second: u64) {
        let key = Key::of([name.as_bytes()]);
        cache.put(kind, key, &vec![0; bytes - entry::length_for(0) as usize], true).unwrap();
        let file = File::options().write(true).open(cache.path(kind, key)).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    }

    fn has(cache: &LocalCache, kind: EntryKind, name: &str) -> bool {
        cache.get(kind, Key::of([name.as_bytes()]), &mut Vec::new()).unwrap()
    }

    #[test]
    fn the_least_recently_used_bundle_goes_first() {
        let folder = tempfile::tempdir().unwrap();
        let cache = LocalCache { root: folder.path().into(), size_bound: 2500 };
        put_at(&cache, EntryKind::Kernel, "kernel", 100, 1);
        put_at(&cache, EntryKind::Bundle, "used again", 1000, 2);
        put_at(&cache, EntryKind::Bundle, "stale", 1000, 3);
        assert!(has(&cache, EntryKind::Bundle, "used again"));
        put_at(&cache, EntryKind::Bundle, "new", 1000, 4);
        cache.trim_to_bound().unwrap();
        assert!(!has(&cache, EntryKind::Bundle, "stale"));
        assert!(
            has(&cache, EntryKind::Bundle, "used again") && has(&cache, EntryKind::Bundle, "new")
        );
        assert!(has(&cache, EntryKind::Kernel, "kernel"));
    }

    #[test]
    fn trimming_removes_only_our_files() {
        let folder = tempfile::tempdir().unwrap();
        let cache = LocalCache { root: folder.path().into(), size_bound: 1000 };
        put_at(&cache, EntryKind::Bundle, "entry", 100, 1);
        let bundles = folder.path().join(EntryKind::Bundle.folder());
        let names = [
            "notes.txt".into(),
            format!("{TEMPORARY_PREFIX}old"),
            format!("{TEMPORARY_PREFIX}new"),
        ];
        let [foreign, abandoned, in_progress] = names.map(|name| bundles.join(name));
        for path in [&foreign, &abandoned] {
            File::create(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        File::create(&in_progress).unwrap();
        assert_eq!(cache.trim(0).unwrap().removed_entries, 1);
        assert!(foreign.exists() && in_progress.exists() && !abandoned.exists());
    }
}
