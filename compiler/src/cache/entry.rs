//! The bytes of one entry, which are the same on disk and in a remote store: a magic number with
//! a version, the key, the payload's length, the payload, and the payload's SHA-256.

use super::{Attempt, CacheError};
use bytes::Buf;
use migx_finish::Key;
use sha2::{Digest, Sha256};
use std::io::{self, Read, Write};
use std::ops::Range;

const MAGIC: &[u8; 8] = b"MIGXENT1";
const HEADER_BYTES: usize = 48;
const HASH_BYTES: usize = 32;
const CHUNK_BYTES: usize = 1 << 18;

/// The length of the entry that holds a payload of this length.
pub(super) fn length_for(payload_length: u64) -> u64 {
    payload_length + (HEADER_BYTES + HASH_BYTES) as u64
}

/// A payload as an entry, without a copy of it.
pub(super) struct Sealed<'a> {
    header: Vec<u8>,
    payload: &'a [u8],
    hash: [u8; HASH_BYTES],
}

impl<'a> Sealed<'a> {
    pub(super) fn new(key: Key, payload: &'a [u8]) -> Self {
        let header = [MAGIC.as_slice(), &key.0, &(payload.len() as u64).to_le_bytes()].concat();
        Self { header, payload, hash: Sha256::digest(payload).into() }
    }

    pub(super) fn bytes(&self, range: Range<u64>) -> impl Read {
        let mut bytes = Buf::chain(&self.header[..], self.payload).chain(&self.hash[..]);
        bytes.advance(range.start as usize);
        bytes.take((range.end - range.start) as usize).reader()
    }
}

/// Copies an entry's payload out. After an error, what was written must be thrown away.
pub(super) fn open(key: Key, entry: &mut dyn Read, payload: &mut dyn Write) -> Attempt<()> {
    let mut header = [0; HEADER_BYTES];
    fill(entry, &mut header)?;
    if !header.starts_with(MAGIC) {
        return Err(CacheError::Damaged("it is not a cache entry"));
    }
    if header[8..40] != key.0 {
        return Err(CacheError::Damaged("it belongs to another key"));
    }
    let mut remaining = u64::from_le_bytes(std::array::from_fn(|i| header[40 + i]));
    let mut hash = Sha256::new();
    let mut buffer = vec![0; remaining.min(CHUNK_BYTES as u64) as usize];
    while remaining > 0 {
        let chunk = &mut buffer[..remaining.min(CHUNK_BYTES as u64) as usize];
        fill(entry, chunk)?;
        hash.update(&*chunk);
        payload.write_all(chunk).map_err(CacheError::Sink)?;
        remaining -= chunk.len() as u64;
    }
    let mut recorded = [0; HASH_BYTES];
    fill(entry, &mut recorded)?;
    if recorded != <[u8; HASH_BYTES]>::from(hash.finalize()) {
        return Err(CacheError::Damaged("its contents do not match its checksum"));
    }
    match entry.read(&mut [0])? {
        0 => Ok(()),
        _ => Err(CacheError::Damaged("it is longer than it says")),
    }
}

fn fill(entry: &mut dyn Read, buffer: &mut [u8]) -> Attempt<()> {
    entry.read_exact(buffer).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => CacheError::Damaged("it is truncated"),
        _ => error.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_truncation_flip_and_extension_is_damage() {
        let key = Key::of(["key".as_bytes()]);
        let mut entry = Vec::new();
        for part in [0..50, 50..length_for(7)] {
            Sealed::new(key, b"payload").bytes(part).read_to_end(&mut entry).unwrap();
        }
        assert_eq!(entry.len() as u64, length_for(7));
        let mut payload = Vec::new();
        open(key, &mut entry.as_slice(), &mut payload).unwrap();
        assert_eq!(payload, b"payload");

        let is_damaged = |key, mut bytes: &[u8]| {
            matches!(open(key, &mut bytes, &mut io::sink()), Err(CacheError::Damaged(_)))
        };
        for position in 0..entry.len() {
            assert!(is_damaged(key, &entry[..position]));
            let mut flipped = entry.clone();
            flipped[position] ^= 1;
            assert!(is_damaged(key, &flipped));
        }
        assert!(is_damaged(key, &[&entry[..], b"!"].concat()));
        assert!(is_damaged(Key::of(["other".as_bytes()]), &entry));
    }
}
