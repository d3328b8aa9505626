//! Links one WebAssembly object into a module that runs in the loader's memory.
//!
//! The object is position-independent, so its code is right as it is. Only its data would land at
//! address 0. That goes into a custom section at a known offset, where the module reads it in place.

/// Where the constants lie in a code object. The host passes that address as `__memory_base`.
const CONSTANTS_AT: usize = 64;
const PREAMBLE: &[u8] = b"\0asm\x01\0\0\0";
/// The most pages that a 32-bit memory has.
const MOST_PAGES: u32 = 1 << 16;

const CUSTOM: u8 = 0;
const IMPORTS: u8 = 2;
const ELEMENTS: u8 = 9;
const DATA: u8 = 11;
const DATA_COUNT: u8 = 12;

type Result<T> = std::result::Result<T, String>;

pub(crate) fn link(object: &[u8]) -> Result<Vec<u8>> {
    let mut rest = Reader(object.strip_prefix(PREAMBLE).ok_or("its output is no WebAssembly")?);
    let mut constants = Vec::new();
    let mut kept = Vec::new();
    while !rest.0.is_empty() {
        let kind = rest.byte()?;
        let mut content = Reader(rest.counted()?);
        match kind {
            CUSTOM if content.counted()? == b"reloc.DATA" => {
                return Err("the kernel has stored addresses".into());
            }
            ELEMENTS => return Err("the kernel takes the address of a function".into()),
            CUSTOM | DATA_COUNT => {}
            IMPORTS => write_section(&mut kept, kind, &with_shared_memory(content)?),
            DATA => constants = joined_segments(content)?,
            _ => write_section(&mut kept, kind, content.0),
        }
    }
    let name = b"constants";
    let mut custom = [&[name.len() as u8], &name[..]].concat();
    custom.resize(CONSTANTS_AT - PREAMBLE.len() - 1 - number(0).len(), 0);
    custom.extend(constants);
    let mut module = PREAMBLE.to_vec();
    write_section(&mut module, CUSTOM, &custom);
    module.extend(kept);
    Ok(module)
}

/// Threads share the loader's memory, and a module must say that it expects so.
fn with_shared_memory(mut imports: Reader) -> Result<Vec<u8>> {
    const TABLE: u8 = 1;
    const MEMORY: u8 = 2;
    const GLOBAL: u8 = 3;
    const SHARED_WITH_MAXIMUM: u8 = 3;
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
                kept.push([head, &[SHARED_WITH_MAXIMUM, 0], &number(MOST_PAGES)].concat());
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
    Ok([&number(kept.len() as u32)[..], &kept.concat()].concat())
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

fn write_section(module: &mut Vec<u8>, kind: u8, content: &[u8]) {
    module.push(kind);
    module.extend(number(content.len() as u32));
    module.extend(content);
}

/// LEB128 at its full width, so that offsets do not depend on values.
fn number(value: u32) -> [u8; 5] {
    std::array::from_fn(|at| (value >> (7 * at)) as u8 & 0x7f | if at < 4 { 0x80 } else { 0 })
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        Ok(self.0.split_off(..count).ok_or("its output ends early")?)
    }

    fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    fn number(&mut self) -> Result<u32> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.byte()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Ok(value)
    }

    /// Bytes that follow their count.
    fn counted(&mut self) -> Result<&'a [u8]> {
        let count = self.number()?;
        self.take(count as usize)
    }
}
