//! Programs for targets that version 1 lacks.
//!
//! An unknown target among the entries would make a reader refuse the whole bundle. These lie in a
//! section of their own, each behind its length, so a reader runs the targets that it knows.

use crate::encoding::{decode, encode};
use crate::{Entry, Error, Program, SectionKind, Target};
use bincode::{Decode, Encode};
use std::io;

#[derive(Encode, Decode)]
struct AddedProgram {
    entry: u32,
    target: String,
    program: Vec<u8>,
}

/// Takes such programs out of the entries, and gives their section if there are any.
pub(crate) fn take(entries: &mut [Entry]) -> io::Result<Option<Vec<u8>>> {
    let mut added = Vec::new();
    for (Entry { programs, .. }, entry) in entries.iter_mut().zip(0..) {
        for program in programs.extract_if(.., |program| !program.target.is_in_version_1()) {
            let target = program.target.to_string();
            added.push(AddedProgram { entry, target, program: encode(program)? });
        }
    }
    (!added.is_empty()).then(|| encode(added)).transpose()
}

/// Gives the entries those programs of the section whose targets this release knows.
pub(crate) fn restore(section: &[u8], entries: &mut [Entry]) -> Result<(), Error> {
    if section.is_empty() {
        return Ok(());
    }
    for added in decode::<Vec<AddedProgram>>(SectionKind::ADDED_PROGRAMS, section)? {
        let Ok(target) = added.target.parse::<Target>() else { continue };
        let program: Program = decode(SectionKind::ADDED_PROGRAMS, &added.program)?;
        match entries.get_mut(added.entry as usize) {
            Some(entry) if program.target == target => entry.programs.push(program),
            _ => return Err(Error::Invalid(format!("its program for {target} is misplaced"))),
        }
    }
    Ok(())
}
