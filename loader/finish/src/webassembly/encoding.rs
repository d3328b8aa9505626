//! The binary form of WebAssembly's modules.

pub(super) const PREAMBLE: &[u8] = b"\0asm\x01\0\0\0";

// The kinds of section, in their order.
pub(super) const CUSTOM: u8 = 0;
pub(super) const TYPES: u8 = 1;
pub(super) const IMPORTS: u8 = 2;
pub(super) const FUNCTIONS: u8 = 3;
pub(super) const EXPORTS: u8 = 7;
pub(super) const ELEMENTS: u8 = 9;
pub(super) const DATA_COUNT: u8 = 12;
pub(super) const CODE: u8 = 10;
pub(super) const DATA: u8 = 11;

// The kinds of import and export.
pub(super) const FUNCTION: u8 = 0;
pub(super) const TABLE: u8 = 1;
pub(super) const MEMORY: u8 = 2;
pub(super) const GLOBAL: u8 = 3;

pub(super) type Result<T> = std::result::Result<T, String>;

pub(super) fn write_section(module: &mut Vec<u8>, kind: u8, content: &[u8]) {
    module.push(kind);
    module.extend(counted(content));
}

/// A custom section.
pub(super) fn write_named(module: &mut Vec<u8>, name: &[u8], content: &[u8]) {
    write_section(module, CUSTOM, &[&counted(name), content].concat());
}

pub(super) fn counted(bytes: &[u8]) -> Vec<u8> {
    [&number(bytes.len() as u32), bytes].concat()
}

/// Entries that follow their count.
pub(super) fn list(entries: &[Vec<u8>]) -> Vec<u8> {
    [&number(entries.len() as u32)[..], &entries.concat()].concat()
}

/// LEB128 at its full width, so that offsets do not depend on values.
pub(super) fn number(value: u32) -> [u8; 5] {
    std::array::from_fn(|at| (value >> (7 * at)) as u8 & 0x7f | if at < 4 { 0x80 } else { 0 })
}

#[derive(Clone, Copy, Default)]
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        Ok(self.0.split_off(..count).ok_or("its output ends early")?)
    }

    pub(super) fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub(super) fn number(&mut self) -> Result<u32> {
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
    pub(super) fn counted(&mut self) -> Result<&'a [u8]> {
        let count = self.number()?;
        self.take(count as usize)
    }
}
