//! The build cache: whole bundles and single kernels, in a folder and on a server.
//!
//! Nothing that goes wrong in a cache fails a build. It is a miss and a warning.

mod entry;
mod local;
#[cfg(feature = "command")]
pub(crate) mod remote;

pub(crate) use local::LocalCache;

use crate::progress::Progress;
use migx_finish::Key;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    Bundle,
    Kernel,
    /// Kernels that the loader finished. It writes these itself, and they never leave the machine.
    Finished,
}

impl EntryKind {
    pub(crate) const ALL: [Self; 3] = [Self::Bundle, Self::Kernel, Self::Finished];

    pub(crate) fn name(self) -> &'static str {
        ["bundle", "kernel", "finished"][self as usize]
    }

    /// The number is the version of the entries' layout.
    fn folder(self) -> &'static str {
        ["bundles-1", "kernels-1", "finished"][self as usize]
    }
}

/// Where a hit came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Local,
    Remote,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CacheError {
    #[error("{0}")]
    Damaged(&'static str),
    /// The next attempt may go better.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
    /// The payload could not be written where it was wanted.
    #[error("{0}")]
    Sink(io::Error),
}

impl From<io::Error> for CacheError {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

type Attempt<T> = Result<T, CacheError>;

/// A place that keeps entries.
pub(crate) trait Storage: Send + Sync {
    /// Such as `the cache in /home/me/.cache`.
    fn name(&self) -> String;

    /// Copies an entry's payload out, and says whether there was one.
    fn get(&self, kind: EntryKind, key: Key, payload: &mut dyn Sink) -> Attempt<bool>;

    /// `is_missing` says that this storage has just been asked for the entry, in vain.
    fn put(&self, kind: EntryKind, key: Key, payload: &[u8], is_missing: bool) -> Attempt<()>;
}

/// Receives a payload, which may turn out to be damaged after much of it has arrived.
pub(crate) trait Sink: Write {
    fn restart(&mut self) -> io::Result<()>;
}

impl Sink for Vec<u8> {
    fn restart(&mut self) -> io::Result<()> {
        self.clear();
        Ok(())
    }
}

impl Sink for &std::fs::File {
    fn restart(&mut self) -> io::Result<()> {
        self.set_len(0)?;
        io::Seek::rewind(self)
    }
}

pub(crate) struct Cache {
    pub(crate) local: Option<LocalCache>,
    pub(crate) remote: Option<Box<dyn Storage>>,
    progress: Arc<dyn Progress>,
    /// The storages that have been warned of, each with whether that was for damage.
    warned: Mutex<BTreeSet<(String, bool)>>,
}

impl Cache {
    /// One that keeps nothing yet.
    pub(crate) fn new(progress: Arc<dyn Progress>) -> Self {
        Self { local: None, remote: None, progress, warned: Mutex::default() }
    }

    pub(crate) fn is_off(&self) -> bool {
        self.storages().next().is_none()
    }

    /// Copies an entry into `payload`, or leaves that empty. The only errors are `payload`'s own.
    pub(crate) fn get(
        &self,
        kind: EntryKind,
        key: Key,
        payload: &mut dyn Sink,
    ) -> io::Result<Option<Origin>> {
        for (origin, storage) in self.storages() {
            match storage.get(kind, key, payload) {
                Ok(true) => return Ok(Some(origin)),
                Ok(false) => {}
                Err(CacheError::Sink(error)) => return Err(error),
                Err(error) => self.warn_once(storage, "read from", error),
            }
            payload.restart()?;
        }
        Ok(None)
    }

    /// Stores a payload in the caches that lack it. `origin` is the one that it came from.
    pub(crate) fn put(&self, kind: EntryKind, key: Key, payload: &[u8], origin: Option<Origin>) {
        for (_, storage) in self.storages().filter(|(place, _)| Some(*place) != origin) {
            if let Err(error) = storage.put(kind, key, payload, origin != Some(Origin::Local)) {
                self.warn_once(storage, "write to", error);
            }
        }
    }

    /// Removes what a build has pushed past the size bound.
    pub(crate) fn trim_to_bound(&self) {
        if let Some(local) = &self.local
            && let Err(error) = local.trim_to_bound()
        {
            self.warn_once(local, "trim", error.into());
        }
    }

    /// In the order in which they are asked.
    fn storages(&self) -> impl Iterator<Item = (Origin, &dyn Storage)> {
        let local = self.local.iter().map(|local| (Origin::Local, local as &dyn Storage));
        local.chain(self.remote.as_deref().map(|remote| (Origin::Remote, remote)))
    }

    fn warn_once(&self, storage: &dyn Storage, action: &str, error: CacheError) {
        let name = storage.name();
        let is_damage = matches!(error, CacheError::Damaged(_));
        let message = match is_damage {
            true => format!("passing over a damaged entry of {name}: {error}"),
            false => format!("cannot {action} {name}: {error}"),
        };
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert((name, is_damage)) {
            self.progress.warn(&message);
        }
    }
}
