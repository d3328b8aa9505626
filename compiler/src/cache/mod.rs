//! The build cache: whole bundles and single kernels, in a folder and on a server.
//!
//! Nothing that goes wrong in a cache fails a build. It is a miss and a warning.

mod address;
mod client;
mod entry;
mod local;
mod proxy;
mod remote;

pub(crate) use local::LocalCache;
pub(crate) use remote::RemoteOptions;

use crate::failure::Result;
use crate::progress::Progress;
use client::RemoteError;
use entry::Fault;
use migx_finish::Key;
use remote::RemoteCache;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Bundle,
    Kernel,
    /// Kernels that the loader finished. It writes these itself, and they never leave the machine.
    Finished,
}

impl Level {
    pub(crate) const ALL: [Self; 3] = [Self::Bundle, Self::Kernel, Self::Finished];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bundle => "bundle",
            Self::Kernel => "kernel",
            Self::Finished => "finished",
        }
    }

    /// The number is the version of the entries' layout.
    fn folder(self) -> &'static str {
        match self {
            Self::Bundle => "bundles-1",
            Self::Kernel => "kernels-1",
            Self::Finished => "finished",
        }
    }
}

/// Where a hit came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Local,
    Remote,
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
    local: Option<LocalCache>,
    remote: Option<RemoteCache>,
    progress: Progress,
    /// The kinds of failure that have been reported.
    reported: Mutex<BTreeSet<&'static str>>,
}

impl Cache {
    pub(crate) fn new(
        local: Option<LocalCache>,
        remote: Option<&RemoteOptions>,
        progress: &Progress,
    ) -> Result<Self> {
        let remote = remote.map(RemoteCache::new).transpose()?;
        Ok(Self { local, remote, progress: progress.clone(), reported: Mutex::default() })
    }

    pub(crate) fn is_off(&self) -> bool {
        self.local.is_none() && self.remote.is_none()
    }

    /// Copies an entry into `payload`, or leaves that empty. The only errors are `payload`'s own.
    pub(crate) fn get(
        &self,
        level: Level,
        key: Key,
        payload: &mut dyn Sink,
    ) -> io::Result<Option<Origin>> {
        if let Some(local) = &self.local {
            let root = local.root().display();
            match local.get(level, key, payload) {
                Ok(true) => return Ok(Some(Origin::Local)),
                Ok(false) => {}
                Err(Fault::Writing(error)) => return Err(error),
                Err(Fault::Reading(error)) => {
                    self.warn("local", format!("cannot read the cache in {root}: {error}"));
                }
                Err(Fault::Damaged(reason)) => self.warn_of_damage(&root, reason),
            }
        }
        if let Some(remote) = &self.remote {
            match remote.get(level, key, payload) {
                Ok(true) => return Ok(Some(Origin::Remote)),
                Ok(false) => {}
                Err(RemoteError::Sink(error)) => return Err(error),
                Err(error) => self.warn_of_remote(remote, "read from", error),
            }
        }
        payload.restart()?;
        Ok(None)
    }

    /// Stores a payload in the caches that lack it. `origin` is the one that it came from.
    pub(crate) fn put(&self, level: Level, key: Key, payload: &[u8], origin: Option<Origin>) {
        if let Some(local) = &self.local
            && origin != Some(Origin::Local)
            && let Err(error) = local.put(level, key, payload)
        {
            let root = local.root().display();
            self.warn("local", format!("cannot write to the cache in {root}: {error}"));
        }
        let Some(remote) = &self.remote else { return };
        let is_wanted = match origin {
            None => Ok(true),
            Some(Origin::Local) => remote.wants(level, key),
            Some(Origin::Remote) => Ok(false),
        };
        match is_wanted.map(|is_wanted| is_wanted.then(|| remote.put(level, key, payload))) {
            Err(error) => self.warn_of_remote(remote, "read from", error),
            Ok(Some(Err(error))) => self.warn_of_remote(remote, "write to", error),
            Ok(_) => {}
        }
    }

    /// Evicts what a build has pushed past the size bound.
    pub(crate) fn keep_to_bound(&self) {
        if let Some(local) = &self.local
            && let Err(error) = local.keep_to_bound()
        {
            let root = local.root().display();
            self.warn("local", format!("cannot trim the cache in {root}: {error}"));
        }
    }

    fn warn_of_damage(&self, place: &dyn std::fmt::Display, reason: &str) {
        self.warn("damage", format!("passing over a damaged cache entry in {place}: {reason}"));
    }

    fn warn_of_remote(&self, remote: &RemoteCache, action: &'static str, error: RemoteError) {
        let name = remote.name();
        let reason = match error {
            RemoteError::Damaged(reason) => return self.warn_of_damage(&name, reason),
            RemoteError::Unreachable(reason) | RemoteError::Refused(reason) => reason,
            RemoteError::Sink(error) => error.to_string(),
        };
        self.warn(action, format!("cannot {action} the remote cache {name}: {reason}"));
    }

    fn warn(&self, kind: &'static str, message: String) {
        if self.reported.lock().unwrap_or_else(PoisonError::into_inner).insert(kind) {
            self.progress.warn(message);
        }
    }
}
