//! Links one ELF object into a blob that runs wherever it is mapped.
//!
//! The blob starts with the entry function, followed by the code and constants that it reaches.
//! It must be placed at a multiple of 64 bytes on x86-64, and of 4 KiB on aarch64.

use object::elf::{self, FileHeader64, Rela64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex};

type Header = FileHeader64<LE>;

struct Object<'a> {
    bytes: &'a [u8],
    machine: u16,
    sections: SectionTable<'a, Header>,
    symbols: SymbolTable<'a, Header>,
}

fn malformed(error: object::Error) -> String {
    format!("its output is no 64-bit ELF object: {error}")
}

pub(crate) fn flatten(bytes: &[u8], entry: &str) -> Result<Vec<u8>, String> {
    let object = Object::parse(bytes).map_err(malformed)?;
    let mut blob = Vec::new();
    let mut placed = Vec::new();
    object.place(object.entry_section(entry)?, &mut blob, &mut placed)?;

    // Resolving a section's references places the sections that they lead to.
    let mut next = 0;
    while let Some(&(section, start)) = placed.get(next) {
        next += 1;
        for relocation in object.relocations(section).map_err(malformed)? {
            let (home, offset) = object.definition(relocation.r_sym(LE, false))?;
            let home = object.place(home, &mut blob, &mut placed)?;
            let target =
                (home as i64).wrapping_add(offset).wrapping_add(relocation.r_addend.get(LE));
            let position = start.saturating_add(relocation.r_offset.get(LE) as usize);
            let field = blob.get_mut(position..).and_then(|rest| rest.first_chunk_mut());
            let field = field.ok_or("a relocation lies outside its section")?;
            let kind = relocation.r_type(LE, false);
            let word =
                relocate(object.machine, kind, u32::from_le_bytes(*field), position as i64, target);
            *field = word?.to_le_bytes();
        }
    }
    Ok(blob)
}

impl<'a> Object<'a> {
    fn parse(bytes: &'a [u8]) -> object::Result<Self> {
        let header = Header::parse(bytes)?;
        let sections = header.sections(header.endian()?, bytes)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB)?;
        Ok(Self { bytes, machine: header.e_machine(LE), sections, symbols })
    }

    fn entry_section(&self, entry: &str) -> Result<SectionIndex, String> {
        let named = |symbol| self.symbols.symbol_name(LE, symbol) == Ok(entry.as_bytes());
        let index = self.symbols.iter().position(named);
        let index = index.ok_or_else(|| format!("the kernel defines no function `{entry}`"))?;
        match self.definition(index as u32)? {
            (section, 0) => Ok(section),
            _ => Err(format!("`{entry}` does not start its section")),
        }
    }

    /// The section that holds a symbol, and its offset there.
    fn definition(&self, index: u32) -> Result<(SectionIndex, i64), String> {
        let index = SymbolIndex(index as usize);
        let symbol = self.symbols.symbol(index).map_err(malformed)?;
        match self.symbols.symbol_section(LE, symbol, index).map_err(malformed)? {
            Some(section) => Ok((section, symbol.st_value(LE) as i64)),
            None => {
                let name = self.symbols.symbol_name(LE, symbol).map_err(malformed)?;
                let name = String::from_utf8_lossy(name);
                Err(format!("the kernel needs `{name}`, which it does not define"))
            }
        }
    }

    fn relocations(&self, section: SectionIndex) -> object::Result<&'a [Rela64<LE>]> {
        for header in self.sections.iter() {
            if header.sh_type(LE) == elf::SHT_RELA && header.info_link(LE) == section {
                return header.data_as_array(LE, self.bytes);
            }
        }
        Ok(&[])
    }

    /// The offset of a section in the blob, to which it is appended the first time.
    fn place(
        &self,
        section: SectionIndex,
        blob: &mut Vec<u8>,
        placed: &mut Vec<(SectionIndex, usize)>,
    ) -> Result<usize, String> {
        if let Some(&(_, start)) = placed.iter().find(|(earlier, _)| *earlier == section) {
            return Ok(start);
        }
        let header = self.sections.section(section).map_err(malformed)?;
        let name = self.sections.section_name(LE, header).map_err(malformed)?;
        let name = String::from_utf8_lossy(name);
        if header.sh_flags(LE) & u64::from(elf::SHF_WRITE) != 0 {
            return Err(format!("the kernel has writable data or stored addresses in {name}"));
        }
        let alignment = header.sh_addralign(LE).max(1);
        if alignment > if self.machine == elf::EM_AARCH64 { 4096 } else { 64 } {
            return Err(format!("{name} needs an alignment of {alignment}, more than a blob has"));
        }
        let start = blob.len().next_multiple_of(alignment as usize);
        blob.resize(start, 0);
        blob.extend(header.data(LE, self.bytes).map_err(malformed)?);
        placed.push((section, start));
        Ok(start)
    }
}

/// The 32 bits at `position` once they refer to `target`.
fn relocate(machine: u16, kind: u32, word: u32, position: i64, target: i64) -> Result<u32, String> {
    let distance = target.wrapping_sub(position);
    let signed = |value: i64, bits: u32| {
        let fits = (-1 << (bits - 1)..1 << (bits - 1)).contains(&value);
        fits.then_some(value as u32).ok_or("the kernel is too large for one of its references")
    };
    let insert = |value: u32, bits: u32, shift: u32| {
        let mask = ((1 << bits) - 1) << shift;
        word & !mask | (value << shift) & mask
    };
    let branch = |bits, shift| signed(distance >> 2, bits).map(|value| insert(value, bits, shift));
    // ADR and ADRP keep the lowest two bits apart from the other nineteen.
    let address = |value| {
        signed(value, 21).map(|value| insert(value >> 2, 19, 5) & !(3 << 29) | (value & 3) << 29)
    };
    let within_page = |scale: u32| insert((target as u32 & 0xfff) >> scale, 12, 10);

    Ok(match (machine, kind) {
        (elf::EM_X86_64, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32)
        | (elf::EM_AARCH64, elf::R_AARCH64_PREL32) => signed(distance, 32)?,
        (elf::EM_AARCH64, elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26) => branch(26, 0)?,
        (elf::EM_AARCH64, elf::R_AARCH64_CONDBR19 | elf::R_AARCH64_LD_PREL_LO19) => branch(19, 5)?,
        (elf::EM_AARCH64, elf::R_AARCH64_TSTBR14) => branch(14, 5)?,
        (elf::EM_AARCH64, elf::R_AARCH64_ADR_PREL_LO21) => address(distance)?,
        (elf::EM_AARCH64, elf::R_AARCH64_ADR_PREL_PG_HI21) => {
            address((target >> 12) - (position >> 12))?
        }
        (elf::EM_AARCH64, elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC) => {
            within_page(0)
        }
        (elf::EM_AARCH64, elf::R_AARCH64_LDST16_ABS_LO12_NC) => within_page(1),
        (elf::EM_AARCH64, elf::R_AARCH64_LDST32_ABS_LO12_NC) => within_page(2),
        (elf::EM_AARCH64, elf::R_AARCH64_LDST64_ABS_LO12_NC) => within_page(3),
        (elf::EM_AARCH64, elf::R_AARCH64_LDST128_ABS_LO12_NC) => within_page(4),
        _ => {
            return Err(format!(
                "the kernel has a relocation of type {kind}, which needs a linker"
            ));
        }
    })
}
