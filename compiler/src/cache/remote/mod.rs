//! A cache on an HTTP or S3 server.

mod address;
mod client;

use super::entry::{self, Sealed};
use super::{Attempt, CacheError, EntryKind, Sink, Storage};
use crate::failure::Result;
use address::{Address, Method, S3Store, SIGNATURE_LIFETIME};
use client::Client;
use migx_finish::Key;
use rusty_s3::S3Action;
use rusty_s3::actions::CreateMultipartUpload;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// The pauses before the second and the third attempt.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

/// S3 takes at most 5 GB in one request. Smaller parts make a retry cheap.
const LEAST_PART_BYTES: u64 = 64 << 20;
const MOST_PARTS: u64 = 10_000;

/// Gives up on a direction at its first failure, so that a dead server delays a build once and
/// not once for each kernel.
pub(crate) struct RemoteCache {
    address: Address,
    client: Client,
    readable: AtomicBool,
    writable: AtomicBool,
}

impl Storage for RemoteCache {
    fn name(&self) -> String {
        format!("the remote cache {}", self.address.public_name())
    }

    fn get(&self, kind: EntryKind, key: Key, payload: &mut dyn Sink) -> Attempt<bool> {
        let url = self.address.url(Method::Get, &object_name(kind, key));
        self.with_retries(&self.readable, || {
            payload.restart().map_err(CacheError::Sink)?;
            let Some(mut body) = self.client.get(&url)? else { return Ok(false) };
            entry::open(key, &mut body, payload).map(|()| true)
        })
    }

    fn put(&self, kind: EntryKind, key: Key, payload: &[u8], is_missing: bool) -> Attempt<()> {
        let name = object_name(kind, key);
        // A GET whose body is left unread, since a server need not know HEAD.
        let ask = || Ok(self.client.get(&self.address.url(Method::Get, &name))?.is_none());
        if !self.writable.load(Relaxed)
            || !(is_missing || self.with_retries(&self.readable, ask)?)
        {
            return Ok(());
        }
        let entry = Sealed::new(key, payload);
        let length = entry::length_for(payload.len() as u64);
        match &self.address {
            Address::S3(store) if length > LEAST_PART_BYTES => {
                self.put_in_parts(store, &store.path_of(&name), &entry, length)
            }
            address => {
                let url = address.url(Method::Put, &name);
                self.write(|| self.client.put(&url, entry.bytes(0..length), length)).map(drop)
            }
        }
    }
}

impl RemoteCache {
    /// `timeout` is the longest wait for a connection or an answer. A transfer may take longer.
    pub(crate) fn new(url: &str, read_only: bool, timeout: Duration) -> Result<Self> {
        let address = Address::parse(url, &crate::http::variable)?;
        let client = Client::new(address.authorization(), timeout)?;
        Ok(Self { address, client, readable: true.into(), writable: (!read_only).into() })
    }

    fn put_in_parts(
        &self,
        store: &S3Store,
        path: &str,
        entry: &Sealed,
        length: u64,
    ) -> Attempt<()> {
        let bucket = &store.bucket;
        let keys = store.credentials.as_ref();
        let url = bucket.create_multipart_upload(keys, path).sign(SIGNATURE_LIFETIME);
        let upload =
            CreateMultipartUpload::parse_response(self.write(|| self.client.post(&url, ""))?);
        let upload = upload.map_err(|_| CacheError::Refused("it started no upload".into()))?;
        let id = upload.upload_id();

        let part_bytes = LEAST_PART_BYTES.max(length.div_ceil(MOST_PARTS));
        let put_part = |(number, start): (u16, u64)| {
            let url = bucket.upload_part(keys, path, number, id).sign(SIGNATURE_LIFETIME);
            let end = length.min(start + part_bytes);
            self.write(|| self.client.put(&url, entry.bytes(start..end), end - start))
        };
        let complete = |tags: Vec<String>| {
            let tags = tags.iter().map(String::as_str);
            let action = bucket.complete_multipart_upload(keys, path, id, tags);
            let url = action.sign(SIGNATURE_LIFETIME);
            let list = action.body();
            self.write(|| self.client.post(&url, &list)).map(drop)
        };
        let parts = (1..).zip((0..length).step_by(part_bytes as usize));
        let outcome = parts.map(put_part).collect::<Attempt<_>>().and_then(complete);
        // Another thread's failure ends the writing too, without an error here.
        if outcome.is_err() || !self.writable.load(Relaxed) {
            // The parts would be kept, and billed, unseen.
            let abort = bucket.abort_multipart_upload(keys, path, id);
            let _ = self.client.delete(&abort.sign(SIGNATURE_LIFETIME));
        }
        outcome
    }

    fn write(&self, attempt: impl FnMut() -> Attempt<String>) -> Attempt<String> {
        self.with_retries(&self.writable, attempt)
    }

    fn with_retries<T: Default>(
        &self,
        enabled: &AtomicBool,
        mut attempt: impl FnMut() -> Attempt<T>,
    ) -> Attempt<T> {
        let mut pauses = PAUSES.into_iter();
        while enabled.load(Relaxed) {
            let outcome = attempt();
            match (&outcome, pauses.next()) {
                (Err(CacheError::Unavailable(_)), Some(pause)) => {
                    std::thread::sleep(pause);
                    continue;
                }
                (Err(CacheError::Unavailable(_)), None) => {
                    self.readable.store(false, Relaxed);
                    self.writable.store(false, Relaxed);
                }
                (Err(CacheError::Refused(_)), _) => enabled.store(false, Relaxed),
                _ => {}
            }
            return outcome;
        }
        Ok(T::default())
    }
}

/// Flat, because a WebDAV server does not make folders on its own.
fn object_name(kind: EntryKind, key: Key) -> String {
    format!("{}-{key}", kind.folder())
}
