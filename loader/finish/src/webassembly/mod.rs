//! Links one WebAssembly object into a module that runs in the loader's memory.
//!
//! The object is position-independent, so its code is right as it is. Only its data would land at
//! address 0. That goes into a custom section at a known offset, where the module reads it in place.

mod encoding;
mod functions;

use encoding::*;
use functions::Functions;

/// Where the constants lie in a code object. The host passes that address as `__memory_base`.
const CONSTANTS_AT: usize = 64;
/// The most pages that a 32-bit memory has.
const MOST_PAGES: u32 = 1 << 16;

pub(crate) fn link(object: &[u8]) -> Result<Vec<u8>> {
    let mut rest = Reader(object.strip_prefix(PREAMBLE).ok_or("its output is no WebAssembly")?);
    let mut constants = Vec::new();
    let mut imports = Vec::new();
    let mut functions = Functions::default();
    while !rest.0.is_empty() {
        let kind = rest.byte()?;
        let mut content = Reader(rest.counted()?);
        match kind {
            CUSTOM => match content.counted()? {
                b"reloc.DATA" => return Err("the kernel has stored addresses".into()),
                b"reloc.CODE" => functions.relocations = Some(content),
                _ => {}
            },
            TYPES => functions.types = content,
            IMPORTS => imports = with_shared_memory(content)?,
            FUNCTIONS => functions.declarations = content,
            EXPORTS => functions.exports = content,
            CODE => functions.code = content,
            DATA => constants = joined_segments(content)?,
            DATA_COUNT => {}
            ELEMENTS => return Err("the kernel takes the address of a function".into()),
            _ => return Err(format!("the kernel has a section of kind {kind}")),
        }
    }
    let name = b"constants";
    let header_bytes = PREAMBLE.len() + 1 + number(0).len() + counted(name).len();
    let mut module = PREAMBLE.to_vec();
    write_named(&mut module, name, &[vec![0; CONSTANTS_AT - header_bytes], constants].concat());
    functions.write(&mut module, imports)?;
    Ok(module)
}

/// Threads share the loader's memory, and a module must say that it expects so.
fn memory_import() -> Vec<u8> {
    const SHARED_WITH_MAXIMUM: u8 = 3;
    let limits = [&[MEMORY, SHARED_WITH_MAXIMUM, 0], &number(MOST_PAGES)[..]].concat();
    [counted(b"env"), counted(b"__linear_memory"), limits].concat()
}

fn with_shared_memory(mut imports: Reader) -> Result<Vec<Vec<u8>>> {
    let mut kept = Vec::new();
    for _ in 0..imports.number()? {
        let start = imports.0;
        let _module = imports.counted()?;
        let name = imports.counted()?;
        let kind = imports.byte()?;
        let head = &start[..start.len() - imports.0.len()];
        match (kind, name) {
            // clang asks for a table of functions, though nothing is in it.
            (TABLE, _) => _ = (imports.take(2)?, imports.number()?),
            (MEMORY, _) => {
                let _flags_and_pages = (imports.byte()?, imports.number()?);
                kept.push(memory_import());
            }
            (GLOBAL, b"__stack_pointer" | b"__memory_base") => {
                kept.push([head, imports.take(2)?].concat());
            }
            _ => {
                let name = String::from_utf8_lossy(name);
                return Err(format!("the kernel needs `{name}`, which it does not define"));
            }
        }
    }
    Ok(kept)
}

/// Each segment at the offset that the code expects.
fn joined_segments(mut segments: Reader) -> Result<Vec<u8>> {
    const ACTIVE_AT_CONSTANT: &[u8] = &[0, 0x41];
    let mut constants = Vec::new();
    for _ in 0..segments.number()? {
        if segments.take(2)? != ACTIVE_AT_CONSTANT {
            return Err("the kernel has data that needs a linker".into());
        }
        constants.resize(segments.number()? as usize, 0);
        let _end_of_offset = segments.byte()?;
        constants.extend(segments.counted()?);
    }
    Ok(constants)
}
