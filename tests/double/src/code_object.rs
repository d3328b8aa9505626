//! What a driver reads from a cubin, an hsaco or PTX.

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use rmpv::Value;

#[derive(Clone, Debug)]
pub struct CodeObject {
    pub made_for: MadeFor,
    pub name: String,
    /// The size of each parameter.
    pub parameters: Vec<usize>,
    pub shared_bytes: u32,
    pub most_threads: u32,
    /// Vector registers of a thread; 0 for PTX.
    pub registers: u32,
    /// Known for AMD code only.
    pub spilled_registers: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MadeFor {
    Cubin(u32),
    Ptx(u32),
    Amd(String),
}

const ELF_MAGIC: &[u8] = b"\x7fELF";
const NVIDIA_MACHINE: usize = 190;
const AMD_MACHINE: usize = 224;

fn number(bytes: &[u8], offset: usize, width: usize) -> Option<usize> {
    let digits = bytes.get(offset..offset + width)?;
    Some(digits.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

/// Drivers are given no length, and take it from the image itself.
///
/// # Safety
/// `start` must point to a whole ELF file or to a C string, which outlives the slice.
pub(crate) unsafe fn image_at<'a>(start: *const u8) -> &'a [u8] {
    // SAFETY: the caller vouches for the image, and its header says where its tables end.
    unsafe {
        let text = std::ffi::CStr::from_ptr(start.cast()).to_bytes();
        if !text.starts_with(ELF_MAGIC) {
            return text;
        }
        let header = std::slice::from_raw_parts(start, 64);
        let field = |offset, width| number(header, offset, width).unwrap();
        let segments_end = field(32, 8) + field(54, 2) * field(56, 2);
        let sections_end = field(40, 8) + field(58, 2) * field(60, 2);
        std::slice::from_raw_parts(start, segments_end.max(sections_end))
    }
}

impl CodeObject {
    /// Reads an image that holds one kernel.
    pub fn parse(image: &[u8]) -> Option<Self> {
        if !image.starts_with(ELF_MAGIC) {
            return Self::parse_ptx(std::str::from_utf8(image).ok()?);
        }
        let file = object::File::parse(image).ok()?;
        match number(image, 18, 2)? {
            NVIDIA_MACHINE => Self::parse_cubin(image, &file),
            AMD_MACHINE => Self::parse_hsaco(&file),
            _ => None,
        }
    }

    fn new(made_for: MadeFor, name: &str) -> Self {
        Self {
            made_for,
            name: name.to_owned(),
            parameters: Vec::new(),
            shared_bytes: 0,
            most_threads: 1024,
            registers: 0,
            spilled_registers: 0,
        }
    }

    fn parse_ptx(text: &str) -> Option<Self> {
        let leading_number = |text: &str| -> Option<u32> {
            text.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
        };
        let capability = leading_number(text.split_once(".target sm_")?.1)?;
        let (name, rest) = text.split_once(".entry ")?.1.split_once('(')?;
        let mut code = Self::new(MadeFor::Ptx(capability), name);
        for parameter in rest.split_once(')')?.0.split(".param").skip(1) {
            let mut types = parameter.split_whitespace().filter_map(|word| word.strip_prefix('.'));
            let bits = types.find_map(|word| leading_number(&word[1..]))?;
            let count = parameter.split_once('[').map_or(Some(1), |parts| leading_number(parts.1));
            code.parameters.push((bits / 8 * count?) as usize);
        }
        Some(code)
    }

    fn parse_cubin(image: &[u8], file: &object::File) -> Option<Self> {
        const MOST_THREADS: u8 = 0x05;
        const PARAMETER: u8 = 0x17;
        const REGISTER_COUNT: u8 = 0x2f;
        const LARGE_PARAMETER: u8 = 0x45;
        // Version 8 of the ABI moved the capability up by a byte within the flags.
        let capability = image[48 + usize::from(image[8] >= 8)];
        let entry = file
            .symbols()
            .find(|it| it.kind() == SymbolKind::Text && it.is_global() && !it.is_weak())?;
        let mut code = Self::new(MadeFor::Cubin(capability.into()), entry.name().ok()?);
        if let Some(section) = file.section_by_name(&format!(".nv.shared.{}", code.name)) {
            // From sm_90 on, the section starts with the kibibyte that the system keeps.
            let reserved = if capability >= 90 { 1024 } else { 0 };
            code.shared_bytes = (section.size() as u32).saturating_sub(reserved);
        }
        let mut parameters = Vec::new();
        for section in [".nv.info".to_owned(), format!(".nv.info.{}", code.name)] {
            let mut records = file.section_by_name(&section)?.data().ok()?;
            // A record is a format, an attribute, and a 16-bit value or (format 4) a length.
            while let [format, attribute, ..] = *records {
                let length = if format == 4 { number(records, 2, 2)? } else { 0 };
                let data = records.get(4..4 + length)?;
                let word = |index: usize| number(data, index * 4, 4).unwrap_or(0);
                let is_entry = word(0) == entry.index().0;
                match attribute {
                    PARAMETER => parameters.push((number(data, 4, 2)?, word(2) >> 18)),
                    LARGE_PARAMETER => parameters.push((number(data, 4, 2)?, word(2) & 0xffff)),
                    MOST_THREADS => code.most_threads = (word(0) * word(1) * word(2)) as u32,
                    REGISTER_COUNT if is_entry => code.registers = word(1) as u32,
                    _ => {}
                }
                records = &records[4 + length..];
            }
        }
        parameters.sort();
        code.parameters = parameters.into_iter().map(|(_, size)| size).collect();
        Some(code)
    }

    fn parse_hsaco(file: &object::File) -> Option<Self> {
        // The note is three words, the name "AMDGPU" in eight bytes, and then MessagePack.
        let mut note = file.section_by_name(".note")?.data().ok()?.get(20..)?;
        let metadata = rmpv::decode::read_value(&mut note).ok()?;
        let chip = metadata["amdhsa.target"].as_str()?.rsplit_once("--")?.1;
        let kernel = &metadata["amdhsa.kernels"][0];
        let field = |name: &str| kernel[name].as_u64().unwrap_or(0) as u32;
        let is_visible = |argument: &&Value| {
            !argument[".value_kind"].as_str().is_some_and(|kind| kind.starts_with("hidden"))
        };
        let arguments = kernel[".args"].as_array().into_iter().flatten().filter(is_visible);
        Some(Self {
            parameters: arguments.map(|it| it[".size"].as_u64().unwrap_or(0) as usize).collect(),
            shared_bytes: field(".group_segment_fixed_size"),
            most_threads: field(".max_flat_workgroup_size"),
            registers: field(".vgpr_count"),
            spilled_registers: field(".vgpr_spill_count"),
            ..Self::new(MadeFor::Amd(chip.to_owned()), kernel[".name"].as_str()?)
        })
    }
}
