//! Bundles in OCI registries. docs/shipping.md describes what is stored there.

mod attachments;
mod connection;
mod credentials;
mod image;
mod layers;
mod login;
mod manifest;
mod pull;
mod push;
mod reference;
mod repository;
mod retry;
mod spool;

pub(crate) use connection::Access;
pub(crate) use pull::Pull;
pub(crate) use push::Push;
pub(crate) use reference::Reference;

use crate::progress::Progress;
use migx_format::Digest;
use std::cell::Cell;

/// How many layers move at once.
const CONNECTIONS: usize = 4;

/// What a push or a pull has done.
pub(crate) struct Transfer {
    pub(crate) manifest_digest: Digest,
    pub(crate) bundle_digest: Digest,
    pub(crate) layers: usize,
    /// Of all the layers.
    pub(crate) bytes: u64,
    /// Of those parts that the other side lacked.
    pub(crate) moved_bytes: u64,
    pub(crate) signatures: usize,
}

/// Reports how far one blob has come. What a retry moves again does not count twice.
struct Meter<'a> {
    progress: &'a dyn Progress,
    furthest: Cell<u64>,
}

impl<'a> Meter<'a> {
    fn new(progress: &'a dyn Progress, start: u64) -> Self {
        Self { progress, furthest: start.into() }
    }

    fn reach(&self, position: u64) {
        let before = self.furthest.replace(self.furthest.get().max(position));
        self.progress.moved(position.saturating_sub(before));
    }
}
