//! Writing a bundle, with the weights streamed.

use crate::encoding::encode;
use crate::validate::{SectionLengths, validate};
use crate::{
    Digest, Entry, Metadata, Program, Provenance, Roles, Section, SectionKind, Span, StateLayout,
    Target, added_programs, header,
};
use sha2::{Digest as _, Sha256};
use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};

/// Every weight starts at a multiple of this within its section.
pub const WEIGHT_ALIGNMENT: u64 = 256;

/// Writes one bundle. Weights go straight to the output; the rest is kept until `finish`.
///
/// Equal pieces are stored once, in the order in which they were first added. The header is
/// written last, so an unfinished file is never taken for a bundle.
pub struct Writer<W> {
    output: W,
    weights: Pieces,
    weights_hash: Sha256,
    code: Pieces,
    code_bytes: Vec<u8>,
    sources: Pieces,
    source_bytes: Vec<u8>,
    notes: String,
    states: Vec<StateLayout>,
    metadata: Vec<Metadata>,
    roles: Vec<Roles>,
}

impl<W: Write + Seek> Writer<W> {
    /// Starts a bundle in an empty output.
    pub fn new(mut output: W) -> io::Result<Self> {
        write_zeros(&mut output, SectionKind::WEIGHTS.alignment())?;
        Ok(Self {
            output,
            weights: Pieces::default(),
            weights_hash: Sha256::new(),
            code: Pieces::default(),
            code_bytes: Vec::new(),
            sources: Pieces::default(),
            source_bytes: Vec::new(),
            notes: String::new(),
            states: Vec::new(),
            metadata: Vec::new(),
            roles: Vec::new(),
        })
    }

    /// Stores a weight for a `Buffer::Weight`.
    pub fn add_weight(&mut self, bytes: &[u8]) -> io::Result<Span> {
        let (span, padding) = self.weights.place(bytes, WEIGHT_ALIGNMENT);
        if let Some(padding) = padding {
            for part in [&[0; WEIGHT_ALIGNMENT as usize][..padding], bytes] {
                self.weights_hash.update(part);
                self.output.write_all(part)?;
            }
        }
        Ok(span)
    }

    /// Stores a code object, or PTX.
    pub fn add_code(&mut self, target: &Target, bytes: &[u8]) -> Span {
        self.code.append(&mut self.code_bytes, bytes, target.code_alignment())
    }

    /// Stores a piece of source. A prelude that many kernels share should be its own piece.
    pub fn add_source(&mut self, text: &str) -> Span {
        self.sources.append(&mut self.source_bytes, text.as_bytes(), 1)
    }

    /// Stores text for `inspect`, such as which nodes went into which kernel.
    pub fn set_notes(&mut self, notes: String) {
        self.notes = notes;
    }

    /// Gives the first entries their states.
    pub fn set_states(&mut self, states: Vec<StateLayout>) {
        self.states = states;
    }

    /// Gives the first entries their metadata.
    pub fn set_metadata(&mut self, metadata: Vec<Metadata>) {
        self.metadata = metadata;
    }

    /// Gives the tensors of the first entries their roles.
    pub fn set_roles(&mut self, roles: Vec<Roles>) {
        self.roles = roles;
    }

    /// Validates the entries, writes the rest, and returns the output and the bundle's digest.
    pub fn finish(mut self, entries: &[Entry], provenance: &Provenance) -> io::Result<(W, Digest)> {
        let lengths = SectionLengths {
            weights: self.weights.length,
            code: self.code.length,
            sources: self.sources.length,
        };
        self.states.resize(entries.len(), StateLayout::default());
        self.roles.resize(entries.len(), Roles::default());
        validate(entries, &self.states, &self.roles, lengths).map_err(io::Error::other)?;

        let weights = Section {
            kind: SectionKind::WEIGHTS,
            required: true,
            offset: SectionKind::WEIGHTS.alignment(),
            length: self.weights.length,
            hash: Digest(self.weights_hash.finalize().into()),
        };
        let mut end = weights.offset + weights.length;
        let mut sections = vec![weights];
        let mut first_programs = entries.to_vec();
        let added_programs = added_programs::take(&mut first_programs)?;
        let mut rest = vec![
            (SectionKind::CODE, true, self.code_bytes),
            (SectionKind::SOURCES, true, self.source_bytes),
            (SectionKind::ENTRIES, true, encode(&first_programs)?),
            (SectionKind::PROVENANCE, false, encode(provenance)?),
            (SectionKind::NOTES, false, self.notes.into_bytes()),
        ];
        if self.states.iter().any(|state| !state.tensors.is_empty()) {
            rest.push((SectionKind::STATES, true, encode(&self.states)?));
        }
        self.metadata.resize(entries.len(), Metadata::default());
        if self.metadata.iter().any(|metadata| *metadata != Metadata::default()) {
            rest.push((SectionKind::METADATA, false, encode(&self.metadata)?));
        }
        if !self.roles.iter().all(Roles::is_empty) {
            rest.push((SectionKind::ROLES, true, encode(&self.roles)?));
        }
        if let Some(bytes) = added_programs {
            // A reader that would be left with nothing to run should ask for a newer one.
            let required = first_programs.iter().any(|entry| entry.programs.is_empty());
            rest.push((SectionKind::ADDED_PROGRAMS, required, bytes));
        }
        for (kind, required, bytes) in rest {
            let offset = end.next_multiple_of(kind.alignment());
            let length = bytes.len() as u64;
            write_zeros(&mut self.output, offset - end)?;
            self.output.write_all(&bytes)?;
            sections.push(Section { kind, required, offset, length, hash: Digest::of(&bytes) });
            end = offset + length;
        }

        let mut programs = entries.iter().flat_map(|entry| &entry.programs);
        let least_version = if programs.any(Program::needs_version_2) { 2 } else { 1 };
        let (header, digest) = header::write(&sections, least_version);
        self.output.seek(SeekFrom::Start(0))?;
        self.output.write_all(&header)?;
        self.output.flush()?;
        Ok((self.output, digest))
    }
}

/// Where the distinct pieces of one section lie.
#[derive(Default)]
struct Pieces {
    length: u64,
    known: HashMap<(Digest, u64), Span>,
}

impl Pieces {
    /// The piece's place and, if it is new, the padding that goes before it.
    fn place(&mut self, bytes: &[u8], alignment: u64) -> (Span, Option<usize>) {
        let mut padding = None;
        let span = *self.known.entry((Digest::of(bytes), alignment)).or_insert_with(|| {
            let offset = self.length.next_multiple_of(alignment);
            padding = Some((offset - self.length) as usize);
            self.length = offset + bytes.len() as u64;
            Span { offset, length: bytes.len() as u64 }
        });
        (span, padding)
    }

    fn append(&mut self, section: &mut Vec<u8>, bytes: &[u8], alignment: u64) -> Span {
        let (span, padding) = self.place(bytes, alignment);
        if padding.is_some() {
            section.resize(span.offset as usize, 0);
            section.extend_from_slice(bytes);
        }
        span
    }
}

fn write_zeros(output: &mut impl Write, count: u64) -> io::Result<()> {
    io::copy(&mut io::repeat(0).take(count), output).map(drop)
}
