//! The hidden folder in which layers wait until a bundle is whole. It outlives a pull that fails or
//! is killed, so the next one goes on from the same byte.

use super::Meter;
use super::manifest::Descriptor;
use super::repository::Repository;
use super::retry::{Attempt, Trouble, retrying};
use crate::failure::{Explain, Result, fail};
use crate::files;
use crate::progress::Progress;
use migx_format::Digest;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

const LOCK_NAME: &str = "lock";
/// A connection that has brought this much before it broke does not count as a failed attempt.
const HEADWAY_BYTES: u64 = 64 << 10;

pub(super) struct Spool {
    folder: PathBuf,
    _lock: File,
}

impl Spool {
    pub(super) fn beside(output: &Path) -> Result<Self> {
        let mut name = OsString::from(".");
        name.extend([output.file_name().unwrap_or_default(), ".layers".as_ref()]);
        let folder = files::folder_of(output).join(name);
        fs::create_dir_all(&folder).writing(&folder)?;
        let lock = File::options().create(true).append(true).open(folder.join(LOCK_NAME));
        let lock = lock.writing(&folder)?;
        // Where the file system has no locks, the digests still keep two pulls from mixing.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            fail!("another pull is writing {}", output.display());
        }
        Ok(Self { folder, _lock: lock })
    }

    pub(super) fn path(&self, layer: &Descriptor) -> PathBuf {
        self.folder.join(layer.digest.to_string())
    }

    /// How much of a layer is here.
    pub(super) fn length(&self, layer: &Descriptor) -> u64 {
        fs::metadata(self.path(layer)).map_or(0, |found| found.len().min(layer.size))
    }

    /// Completes a layer, and checks it.
    pub(super) fn fetch(
        &self,
        repository: &Repository,
        layer: &Descriptor,
        progress: &dyn Progress,
    ) -> Result<()> {
        let meter = Meter::new(progress, self.length(layer));
        let fetched = retrying(|| {
            loop {
                let before = meter.furthest.get();
                match self.resume(repository, layer, &meter) {
                    Err(Trouble::Transient(_)) if meter.furthest.get() > before + HEADWAY_BYTES => {
                    }
                    outcome => return outcome,
                }
            }
        });
        // The last attempt may fail before its first byte, so the advice goes by what is kept.
        let kept = self.length(layer);
        let mut subject = format!("layer sha256:{}", layer.digest);
        if kept == 0 {
            let _ = fs::remove_file(self.path(layer));
        } else {
            subject += &format!(" was cut off after {kept} bytes (pull again to resume it)");
        }
        fetched.explain(|| subject)
    }

    fn resume(&self, repository: &Repository, layer: &Descriptor, meter: &Meter) -> Attempt<()> {
        let path = self.path(layer);
        let mut file = File::options().create(true).append(true).open(&path).writing(&path)?;
        let kept = self.length(layer);
        if kept < layer.size {
            let (body, start) = repository.open_blob(layer.digest, kept)?;
            if start < kept {
                file = File::create(&path).writing(&path)?;
            }
            let mut body = body.take(layer.size - start);
            let mut buffer = vec![0; 256 << 10];
            while body.limit() > 0 {
                let count = body.read(&mut buffer)?;
                if count == 0 {
                    let shortfall = "it has fewer bytes than the manifest says";
                    return Err(Trouble::Transient(shortfall.into()));
                }
                file.write_all(&buffer[..count]).writing(&path)?;
                meter.reach(layer.size - body.limit());
            }
        }
        drop(file);
        if Digest::of(&files::read(&path)?) == layer.digest {
            return Ok(());
        }
        fs::remove_file(&path).writing(&path)?;
        let damage = "it is damaged: the registry sent bytes with another digest";
        // What was kept may be the damaged part.
        Err(if kept > 0 { Trouble::Transient(damage.into()) } else { Trouble::lasting(damage) })
    }

    /// Also removes what earlier pulls of other versions have left.
    pub(super) fn clear(&self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        if fs::read_dir(&self.folder).is_ok_and(|files| files.count() <= 1) {
            self.clear();
        }
    }
}
