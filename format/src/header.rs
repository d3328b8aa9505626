//! The prefix and the section table.

use crate::{Digest, Error};
use std::fmt;
use std::ops::Range;

/// The latest version that this release reads. It writes the earliest that can hold a bundle.
pub const FORMAT_VERSION: u32 = 2;

/// The high bit and the line ending show a transfer that treated the file as text.
const MAGIC: [u8; 8] = *b"\x89MIGX\r\n\x1a";
const PREFIX_BYTES: usize = 16;
const ROW_BYTES: usize = 56;
const DIGEST_BYTES: usize = 32;
const MOST_SECTIONS: usize = 1024;
const REQUIRED: u32 = 1;

/// The largest page size, and Windows's mapping granularity.
const MAPPED_ALIGNMENT: u64 = 64 << 10;

/// What a section holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SectionKind(pub u32);

impl SectionKind {
    pub const WEIGHTS: Self = Self(1);
    pub const CODE: Self = Self(2);
    pub const SOURCES: Self = Self(3);
    pub const ENTRIES: Self = Self(4);
    pub const PROVENANCE: Self = Self(5);
    pub const NOTES: Self = Self(6);
    pub const STATES: Self = Self(7);
    pub const METADATA: Self = Self(8);
    pub const ROLES: Self = Self(9);
    pub const ADDED_PROGRAMS: Self = Self(10);

    pub(crate) fn name(self) -> Option<&'static str> {
        Some(match self {
            Self::WEIGHTS => "weights",
            Self::CODE => "code",
            Self::SOURCES => "sources",
            Self::ENTRIES => "entries",
            Self::PROVENANCE => "provenance",
            Self::NOTES => "notes",
            Self::STATES => "states",
            Self::METADATA => "metadata",
            Self::ROLES => "roles",
            Self::ADDED_PROGRAMS => "added programs",
            _ => return None,
        })
    }

    /// The format version that brought it.
    pub(crate) fn version(self) -> u32 {
        if self.0 >= Self::STATES.0 { 2 } else { 1 }
    }

    pub(crate) fn alignment(self) -> u64 {
        if self == Self::WEIGHTS || self == Self::CODE { MAPPED_ALIGNMENT } else { 1 }
    }
}

impl fmt::Display for SectionKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => formatter.pad(name),
            None => write!(formatter, "kind {}", self.0),
        }
    }
}

/// A row of the section table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Section {
    pub kind: SectionKind,
    /// Whether a reader that does not know the kind must refuse the bundle.
    pub required: bool,
    pub offset: u64,
    pub length: u64,
    pub hash: Digest,
}

impl Section {
    /// Where the section lies in the file.
    pub fn range(&self) -> Range<usize> {
        self.offset as usize..(self.offset + self.length) as usize
    }
}

/// The length of a header with this many sections.
pub(crate) fn length(sections: usize) -> usize {
    PREFIX_BYTES + sections * ROW_BYTES + DIGEST_BYTES
}

/// The earliest version whose readers know every required section.
pub(crate) fn version(sections: &[Section]) -> u32 {
    let required = sections.iter().filter(|section| section.required);
    required.map(|section| section.kind.version()).max().unwrap_or(1)
}

/// The header's bytes, and the digest with which they end.
pub(crate) fn write(sections: &[Section], least_version: u32) -> (Vec<u8>, Digest) {
    let mut bytes = MAGIC.to_vec();
    bytes.extend(version(sections).max(least_version).to_le_bytes());
    bytes.extend((length(sections.len()) as u32).to_le_bytes());
    for section in sections {
        bytes.extend(section.kind.0.to_le_bytes());
        bytes.extend(if section.required { REQUIRED } else { 0 }.to_le_bytes());
        bytes.extend(section.offset.to_le_bytes());
        bytes.extend(section.length.to_le_bytes());
        bytes.extend(section.hash.0);
    }
    let digest = Digest::of(&bytes);
    bytes.extend(digest.0);
    (bytes, digest)
}

/// The version, the sections, known to lie in order within the file, and the bundle's digest.
pub(crate) fn read(file: &[u8]) -> Result<(u32, Vec<Section>, Digest), Error> {
    let truncated =
        |expected: usize| Error::Truncated { found: file.len() as u64, expected: expected as u64 };
    if file.is_empty() || !MAGIC.starts_with(&file[..file.len().min(MAGIC.len())]) {
        return Err(Error::NotABundle { found: guess_content(file) });
    }
    let mut prefix = file.get(MAGIC.len()..PREFIX_BYTES).ok_or(truncated(PREFIX_BYTES))?;
    let version = u32::from_le_bytes(take(&mut prefix));
    if !(1..=FORMAT_VERSION).contains(&version) {
        return Err(Error::Version { found: version, supported: FORMAT_VERSION });
    }
    let header_length = u32::from_le_bytes(take(&mut prefix)) as usize;
    let count = header_length.saturating_sub(length(0)) / ROW_BYTES;
    if count > MOST_SECTIONS || length(count) != header_length {
        return Err(Error::Damaged(format!("no header is {header_length} bytes long")));
    }
    let header = file.get(..header_length).ok_or(truncated(header_length))?;
    let (hashed, stored) = header.split_at(header_length - DIGEST_BYTES);
    let digest = Digest::of(hashed);
    if digest.0 != stored {
        return Err(Error::Damaged("its header does not match its hash".into()));
    }
    let rows = hashed[PREFIX_BYTES..].chunks_exact(ROW_BYTES);
    let sections = rows.map(read_row).collect::<Result<Vec<_>, _>>()?;
    check_layout(&sections, header_length as u64, file.len() as u64)?;
    Ok((version, sections, digest))
}

fn read_row(mut row: &[u8]) -> Result<Section, Error> {
    let kind = SectionKind(u32::from_le_bytes(take(&mut row)));
    let required = u32::from_le_bytes(take(&mut row)) & REQUIRED != 0;
    if required && kind.name().is_none() {
        return Err(Error::Newer(format!("a required section of {kind}")));
    }
    let offset = u64::from_le_bytes(take(&mut row));
    let length = u64::from_le_bytes(take(&mut row));
    Ok(Section { kind, required, offset, length, hash: Digest(take(&mut row)) })
}

fn check_layout(sections: &[Section], header_length: u64, file_length: u64) -> Result<(), Error> {
    let mut end = header_length;
    for (index, section) in sections.iter().enumerate() {
        let invalid = |fault| Error::Invalid(format!("its {} section {fault}", section.kind));
        if sections[..index].iter().any(|earlier| earlier.kind == section.kind) {
            return Err(invalid("appears twice"));
        }
        if section.offset < end || !section.offset.is_multiple_of(section.kind.alignment()) {
            return Err(invalid("is misplaced"));
        }
        end = section.offset.checked_add(section.length).ok_or_else(|| invalid("is too long"))?;
    }
    if file_length < end {
        return Err(Error::Truncated { found: file_length, expected: end });
    }
    if file_length > end {
        return Err(Error::Damaged(format!("found {file_length} bytes, expected {end}")));
    }
    Ok(())
}

/// Removes a field from the front of a row whose length has been checked.
fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (field, rest) = bytes.split_at(N);
    *bytes = rest;
    std::array::from_fn(|index| field[index])
}

/// Names the files that people pass by accident.
fn guess_content(file: &[u8]) -> &'static str {
    match file {
        [] => "an empty file",
        [0x08, 1..=32, ..] => "what looks like an ONNX model",
        [b'<', ..] => "an HTML or XML page",
        [b'P', b'K', 3, 4, ..] => "a ZIP archive",
        _ if file.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer (`git lfs pull` fetches the file)"
        }
        _ => "an unknown kind of file",
    }
}
