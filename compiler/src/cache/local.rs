//! The cache in a folder. Any number of processes may use it at once, and none takes a lock:
//! entries appear by rename, and a reader keeps what it has opened.

use super::Level;
use super::entry::{self, Fault};
use crate::files::{StagedFile, folder_of, write_whole};
use migx_finish::{Key, Store};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The sizes of the entries added since the last collection, after the total that it left. With
/// it, a build learns whether the cache is too large without walking the folder.
const LEDGER: &str = "ledger-1";

/// Races can lose lines of the ledger, so it is rebuilt from the folder at this many.
const LEDGER_LINES: usize = 16_384;

pub(crate) struct LocalCache {
    root: PathBuf,
    size_bound: u64,
}

/// An entry found in the folder.
pub(crate) struct StoredEntry {
    pub(crate) level: Level,
    pub(crate) key: Key,
    pub(crate) bytes: u64,
    pub(crate) last_used: SystemTime,
}

/// What a collection did.
#[derive(Default)]
pub(crate) struct Collection {
    pub(crate) removed_entries: usize,
    pub(crate) removed_bytes: u64,
    pub(crate) kept_entries: usize,
    pub(crate) kept_bytes: u64,
}

impl LocalCache {
    pub(crate) fn new(root: PathBuf, size_bound: u64) -> Self {
        Self { root, size_bound }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn size_bound(&self) -> u64 {
        self.size_bound
    }

    fn path(&self, level: Level, key: Key) -> PathBuf {
        self.root.join(level.folder()).join(key.to_string())
    }

    /// Copies an entry's payload out, and says whether there was one. A damaged entry is removed.
    pub(super) fn get(
        &self,
        level: Level,
        key: Key,
        payload: &mut dyn Write,
    ) -> Result<bool, Fault> {
        let Some(file) = self.read(level, key, payload)? else { return Ok(false) };
        // The time orders evictions; a read-only cache has none.
        let _ = file.set_modified(SystemTime::now());
        Ok(true)
    }

    fn read(&self, level: Level, key: Key, payload: &mut dyn Write) -> Result<Option<File>, Fault> {
        let path = self.path(level, key);
        // Windows changes a file's time only through a handle that may write.
        let opened = OpenOptions::new().read(true).write(cfg!(windows)).open(&path);
        let mut file = match opened.or_else(|_| File::open(&path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(Fault::Reading)?,
        };
        let outcome = entry::open(key, &mut file, payload);
        if let Err(Fault::Damaged(_)) = outcome {
            let _ = fs::remove_file(&path);
        }
        outcome.map(|()| Some(file))
    }

    pub(super) fn put(&self, level: Level, key: Key, payload: &[u8]) -> io::Result<()> {
        let length = entry::length_for(payload.len() as u64);
        if length > self.size_bound {
            return Ok(());
        }
        let path = self.path(level, key);
        create_private_folder(folder_of(&path))?;
        let staged = StagedFile::create(&path)?;
        let mut writer = io::BufWriter::with_capacity(1 << 18, staged.file());
        io::copy(&mut entry::Sealed::new(key, payload).bytes(0..length), &mut writer)?;
        writer.into_inner()?;
        staged.publish()?;
        let mut ledger =
            OpenOptions::new().append(true).create(true).open(self.root.join(LEDGER))?;
        ledger.write_all(format!("{length}\n").as_bytes())
    }

    /// Checks an entry, removes it if it is damaged, and says what was wrong.
    pub(crate) fn check(&self, stored: &StoredEntry) -> io::Result<Option<&'static str>> {
        if stored.level == Level::Finished {
            let path = self.path(stored.level, stored.key);
            if self.store(stored.level).is_sound(&stored.key) || !path.exists() {
                return Ok(None);
            }
            return fs::remove_file(path).map(|()| Some("it is damaged, or not the user's own"));
        }
        match self.read(stored.level, stored.key, &mut io::sink()) {
            Ok(_) => Ok(None),
            Err(Fault::Damaged(reason)) => Ok(Some(reason)),
            Err(Fault::Reading(error) | Fault::Writing(error)) => Err(error),
        }
    }

    /// The entries, most recently used first. Files of other names are not ours, and stay out.
    pub(crate) fn entries(&self) -> Vec<StoredEntry> {
        let mut entries = Vec::new();
        for level in Level::ALL {
            entries.extend(self.store(level).entries().into_iter().map(|entry| StoredEntry {
                level,
                key: entry.key,
                bytes: entry.bytes,
                last_used: entry.last_used,
            }));
        }
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_used));
        entries
    }

    /// Every level is laid out as the loader's store is, but for the contents of its files.
    pub(crate) fn store(&self, level: Level) -> Store {
        Store::new(self.root.join(level.folder()))
    }

    /// Collects if the cache has outgrown its bound, leaving room so that the next build need not.
    pub(super) fn keep_to_bound(&self) -> io::Result<()> {
        let ledger = fs::read_to_string(self.root.join(LEDGER)).unwrap_or_default();
        let sizes = ledger.lines().map(|line| line.parse().unwrap_or(u64::MAX));
        if sizes.fold(0, u64::saturating_add) > self.size_bound {
            self.collect(self.size_bound - self.size_bound / 10)?;
        } else if ledger.lines().count() > LEDGER_LINES {
            self.collect(self.size_bound)?;
        }
        Ok(())
    }

    /// Removes the least recently used entries until at most `size` bytes remain. Kernels have
    /// first call on a quarter of that: byte for byte they save far more work than bundles.
    pub(crate) fn collect(&self, size: u64) -> io::Result<Collection> {
        // With no limit, this removes only the temporary files of killed processes.
        Level::ALL.into_iter().for_each(|level| self.store(level).trim(u64::MAX));
        let share_of_kernels = size / 4;
        let mut kernel_bytes = 0;
        let (mut ordered, rest): (Vec<_>, Vec<_>) = self.entries().into_iter().partition(|entry| {
            kernel_bytes += if entry.level != Level::Bundle { entry.bytes } else { 0 };
            entry.level != Level::Bundle && kernel_bytes <= share_of_kernels
        });
        ordered.extend(rest);

        let mut collection = Collection::default();
        for entry in ordered {
            if collection.kept_bytes + entry.bytes <= size {
                collection.kept_entries += 1;
                collection.kept_bytes += entry.bytes;
                continue;
            }
            match fs::remove_file(self.path(entry.level, entry.key)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other?,
            }
            collection.removed_entries += 1;
            collection.removed_bytes += entry.bytes;
        }
        let ledger = self.root.join(LEDGER);
        if ledger.exists() {
            write_whole(&ledger, format!("{}\n", collection.kept_bytes).as_bytes())?;
        }
        Ok(collection)
    }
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

    fn put_at(cache: &LocalCache, level: Level, name: &str, bytes: usize, second: u64) {
        let key = Key::of([name.as_bytes()]);
        cache.put(level, key, &vec![0; bytes - entry::length_for(0) as usize]).unwrap();
        let file = File::options().write(true).open(cache.path(level, key)).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    }

    fn has(cache: &LocalCache, level: Level, name: &str) -> bool {
        cache.get(level, Key::of([name.as_bytes()]), &mut io::sink()).unwrap()
    }

    #[test]
    fn the_least_recently_used_bundle_goes_first() {
        let folder = tempfile::tempdir().unwrap();
        let cache = LocalCache::new(folder.path().into(), 2500);
        put_at(&cache, Level::Kernel, "kernel", 100, 1);
        put_at(&cache, Level::Bundle, "used again", 1000, 2);
        put_at(&cache, Level::Bundle, "stale", 1000, 3);
        assert!(has(&cache, Level::Bundle, "used again"));
        put_at(&cache, Level::Bundle, "new", 1000, 4);
        cache.keep_to_bound().unwrap();
        assert!(!has(&cache, Level::Bundle, "stale"));
        assert!(has(&cache, Level::Bundle, "used again") && has(&cache, Level::Bundle, "new"));
        assert!(has(&cache, Level::Kernel, "kernel"));
    }

    #[test]
    fn collecting_removes_only_our_files() {
        let folder = tempfile::tempdir().unwrap();
        let cache = LocalCache::new(folder.path().into(), 1000);
        put_at(&cache, Level::Bundle, "entry", 100, 1);
        let bundles = folder.path().join(Level::Bundle.folder());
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
        assert_eq!(cache.collect(0).unwrap().removed_entries, 1);
        assert!(foreign.exists() && in_progress.exists() && !abandoned.exists());
    }
}
