//! Reading a bundle. Safe for any bytes.

use crate::encoding::decode;
use crate::validate::{SectionLengths, validate};
use crate::{
    Digest, Entry, Error, Metadata, Provenance, Roles, Section, SectionKind, Span, StateLayout,
    added_programs, header,
};

/// The checked and decoded parts of a bundle.
///
/// It borrows nothing, so it can live beside the map that it describes. Each method that takes
/// `file` must be given the bytes that were read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Contents {
    pub version: u32,
    /// The hash of the header, which holds the hash of every section.
    pub digest: Digest,
    pub sections: Vec<Section>,
    /// At least one.
    pub entries: Vec<Entry>,
    /// One for each entry.
    pub states: Vec<StateLayout>,
    /// One for each entry.
    pub metadata: Vec<Metadata>,
    /// One for each entry.
    pub roles: Vec<Roles>,
}

impl Contents {
    /// Checks every section but the weights against its hash, and validates the programs.
    pub fn read(file: &[u8]) -> Result<Self, Error> {
        let (version, sections, digest) = header::read(file)?;
        let mut contents = Self {
            version,
            digest,
            sections,
            entries: Vec::new(),
            states: Vec::new(),
            metadata: Vec::new(),
            roles: Vec::new(),
        };
        contents.check_hashes(file, |kind| kind != SectionKind::WEIGHTS)?;
        contents.entries =
            decode(SectionKind::ENTRIES, contents.section(file, SectionKind::ENTRIES))?;
        let added = contents.section(file, SectionKind::ADDED_PROGRAMS);
        added_programs::restore(added, &mut contents.entries)?;
        contents.states = match contents.section(file, SectionKind::STATES) {
            [] => vec![StateLayout::default(); contents.entries.len()],
            bytes => decode(SectionKind::STATES, bytes)?,
        };
        contents.metadata = match contents.section(file, SectionKind::METADATA) {
            [] => vec![Metadata::default(); contents.entries.len()],
            bytes => decode(SectionKind::METADATA, bytes)?,
        };
        if contents.metadata.len() != contents.entries.len() {
            return Err(Error::Invalid(
                "its metadata does not have one item for each entry".into(),
            ));
        }
        contents.roles = match contents.section(file, SectionKind::ROLES) {
            [] => contents.entries.iter().map(|_| Roles::default()).collect(),
            bytes => decode(SectionKind::ROLES, bytes)?,
        };
        let length = |kind| contents.section(file, kind).len() as u64;
        let lengths = SectionLengths {
            weights: length(SectionKind::WEIGHTS),
            code: length(SectionKind::CODE),
            sources: length(SectionKind::SOURCES),
        };
        validate(&contents.entries, &contents.states, &contents.roles, lengths)?;
        Ok(contents)
    }

    /// Checks the bytes that `read` passes over: the weights and the padding.
    /// After this, the digest vouches for every byte of the file.
    pub fn verify(&self, file: &[u8]) -> Result<(), Error> {
        self.check_hashes(file, |kind| kind == SectionKind::WEIGHTS)?;
        let mut end = header::length(self.sections.len());
        for section in &self.sections {
            if file[end..section.range().start].iter().any(|&byte| byte != 0) {
                let fault = format!("the padding before its {} section is not zero", section.kind);
                return Err(Error::Damaged(fault));
            }
            end = section.range().end;
        }
        Ok(())
    }

    /// The position of the first entry with this name, or a message that lists the names.
    pub fn find_entry(&self, name: &str) -> Result<usize, String> {
        self.entries.iter().position(|entry| entry.name == name).ok_or_else(|| {
            let names = Vec::from_iter(self.entries.iter().map(|entry| &entry.name));
            format!("the bundle has no entry {name:?}; it has {names:?}")
        })
    }

    /// A section's bytes; empty if the bundle has no such section.
    pub fn section<'file>(&self, file: &'file [u8], kind: SectionKind) -> &'file [u8] {
        let section = self.sections.iter().find(|section| section.kind == kind);
        section.map_or(&[], |section| &file[section.range()])
    }

    /// A code object that one of the programs names.
    pub fn code<'file>(&self, file: &'file [u8], span: Span) -> &'file [u8] {
        &self.section(file, SectionKind::CODE)[span.range()]
    }

    /// A kernel's source, joined from its pieces.
    pub fn source(&self, file: &[u8], pieces: &[Span]) -> String {
        let sources = self.section(file, SectionKind::SOURCES);
        pieces.iter().map(|piece| String::from_utf8_lossy(&sources[piece.range()])).collect()
    }

    /// What the bundle was made from; all empty if it does not say.
    pub fn provenance(&self, file: &[u8]) -> Result<Provenance, Error> {
        match self.section(file, SectionKind::PROVENANCE) {
            [] => Ok(Provenance::default()),
            bytes => decode(SectionKind::PROVENANCE, bytes),
        }
    }

    fn check_hashes(&self, file: &[u8], chosen: fn(SectionKind) -> bool) -> Result<(), Error> {
        for section in self.sections.iter().filter(|section| chosen(section.kind)) {
            if Digest::of(&file[section.range()]) != section.hash {
                return Err(Error::SectionHash(section.kind));
            }
        }
        Ok(())
    }
}
