//! `migx-aot link`

use super::inspect::Inspected;
use super::text::{byte_size, print, print_json};
use crate::failure::{Explain, Result, fail};
use crate::files;
use migx_format::{Architecture, Target, linked};
use object::write::{MachOBuildVersion, Object, StandardSection, Symbol, SymbolSection};
use object::{BinaryFormat, Endianness, SectionKind, SymbolFlags, SymbolKind, SymbolScope, macho};
use serde_json::json;
use std::collections::BTreeSet;
use std::path::PathBuf;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The bundle
    bundle: PathBuf,
    /// The object file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The system that the application is for; by default, this one
    #[arg(long, value_enum)]
    system: Option<System>,
    /// Whose code to take, if the bundle has both; by default, this machine's
    #[arg(long, value_parser = ["x86-64", "aarch64"])]
    architecture: Option<String>,
    /// The name that the object defines, for `migx_bundle_with_linked_code`
    #[arg(long, value_name = "NAME", default_value = "migx_linked_code", value_parser = identifier)]
    symbol: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum System {
    Linux,
    Android,
    Macos,
    Ios,
    IosSimulator,
    Windows,
}

const THIS_SYSTEM: System = if cfg!(windows) {
    System::Windows
} else if cfg!(target_os = "macos") {
    System::Macos
} else {
    System::Linux
};

fn identifier(name: &str) -> std::result::Result<String, &'static str> {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let starts_well = name.bytes().next().is_some_and(|first| !first.is_ascii_digit());
    if is_word && starts_well { Ok(name.into()) } else { Err("expected a C identifier") }
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { bundle: path, output, symbol, .. } = arguments;
    files::check_output(output, std::slice::from_ref(path))?;
    let bundle = Inspected::open_whole(path)?;
    let contents = &bundle.contents;
    let programs = || contents.entries.iter().flat_map(|entry| &entry.programs);
    let architecture = choose_architecture(arguments, programs().map(|it| &it.target))?;
    let programs = programs().filter(|it| it.target.architecture() == Some(architecture));

    let mut targets = BTreeSet::new();
    let mut spans = BTreeSet::new();
    for program in programs {
        targets.insert(program.target.to_string());
        for kernel in &program.kernels {
            spans.extend(kernel.listed.iter().map(|listed| listed.code).chain([kernel.code]));
        }
    }
    let code = |span: migx_format::Span| (span.offset, bundle.code(span));
    let objects = Vec::from_iter(spans.into_iter().map(code));
    let image = linked::write(contents.digest, &objects, architecture.code_alignment() as usize);
    let file = object_file(&image, architecture, arguments.system.unwrap_or(THIS_SYSTEM), symbol)?;
    files::staged::write_whole(output, &file).writing(output)?;

    let output = output.display().to_string();
    if arguments.json {
        let digest = contents.digest.to_string();
        let bytes = file.len();
        return print_json(&json!({
            "output": output, "symbol": symbol, "digest": digest, "targets": targets, "bytes": bytes
        }));
    }
    let targets = Vec::from_iter(targets).join(", ");
    let size = byte_size(file.len() as u64);
    print(&format!("{output}: {size} of code for {targets}, as {symbol}\n"))
}

fn choose_architecture<'a>(
    arguments: &Arguments,
    targets: impl Iterator<Item = &'a Target>,
) -> Result<Architecture> {
    let mut present = BTreeSet::from_iter(targets.filter_map(Target::architecture));
    present.remove(&Architecture::Wasm32);
    let (wanted, flag) = match arguments.architecture.as_deref() {
        None if present.len() == 1 => return Ok(*present.first().expect("there is one")),
        Some("aarch64") => (Architecture::Aarch64, "cpu:aarch64"),
        None if cfg!(target_arch = "aarch64") => (Architecture::Aarch64, "cpu:aarch64"),
        _ => (Architecture::X86, "cpu:x86-64"),
    };
    if !present.contains(&wanted) {
        let bundle = arguments.bundle.display();
        fail!("{bundle} has no code for {}; build it with --target {flag}", wanted.name());
    }
    Ok(wanted)
}

fn object_file(
    image: &[u8],
    architecture: Architecture,
    system: System,
    symbol: &str,
) -> Result<Vec<u8>> {
    // Apple's linker wants to know the platform, and the least version of it.
    let (format, apple) = match system {
        System::Linux | System::Android => (BinaryFormat::Elf, None),
        System::Windows => (BinaryFormat::Coff, None),
        System::Macos => (BinaryFormat::MachO, Some((macho::PLATFORM_MACOS, 11))),
        System::Ios => (BinaryFormat::MachO, Some((macho::PLATFORM_IOS, 12))),
        System::IosSimulator => (BinaryFormat::MachO, Some((macho::PLATFORM_IOSSIMULATOR, 14))),
    };
    let machine = match architecture {
        Architecture::Aarch64 => object::Architecture::Aarch64,
        _ => object::Architecture::X86_64,
    };
    let mut object = Object::new(format, machine, Endianness::Little);
    if let Some((platform, major)) = apple {
        let mut version = MachOBuildVersion::default();
        version.platform = platform;
        version.minos = major << 16;
        object.set_macho_build_version(version);
    }
    let text = object.section_id(StandardSection::Text);
    let value = object.append_section_data(text, image, architecture.code_alignment());
    object.add_symbol(Symbol {
        name: symbol.into(),
        value,
        size: image.len() as u64,
        kind: SymbolKind::Data,
        scope: SymbolScope::Linkage,
        weak: false,
        section: SymbolSection::Section(text),
        flags: SymbolFlags::None,
    });
    if format == BinaryFormat::Elf {
        // Without this, a linker makes the application's stack executable.
        object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
    }
    object.write().plainly()
}
