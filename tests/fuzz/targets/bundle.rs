//! Any bytes as a bundle. Hashes would stop nearly every mutation at the door, so the bytes are
//! also tried as a header, and as the sections that are decoded, with the hashes made right.
#![no_main]

use migx_format::{Contents, Digest, FORMAT_VERSION, SectionKind, describe};
use migx_loader::Bundle;

const MAGIC: &[u8] = b"\x89MIGX\r\n\x1a";
const ALIGNMENT: usize = 64 << 10;

/// Stands in for the weights, the code and the sources, which the programs only point into.
static FILLER: [u8; ALIGNMENT] = [0; ALIGNMENT];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    look_at(bytes);
    look_at(&as_header(bytes));
    look_at(&as_sections(bytes));
});

fn as_header(bytes: &[u8]) -> Vec<u8> {
    let rows = usize::from(bytes.first().unwrap_or(&0) % 8);
    let (table, rest) =
        bytes.get(1..).and_then(|all| all.split_at_checked(rows * 56)).unwrap_or_default();
    [&sealed(table), rest].concat()
}

fn as_sections(bytes: &[u8]) -> Vec<u8> {
    static FILLER_HASH: std::sync::LazyLock<Digest> =
        std::sync::LazyLock::new(|| Digest::of(&FILLER));
    let fillers = [SectionKind::WEIGHTS, SectionKind::CODE, SectionKind::SOURCES];
    let decoded = [SectionKind::ENTRIES, SectionKind::PROVENANCE];
    let fillers = fillers.map(|kind| (kind, &FILLER[..], *FILLER_HASH));
    let decoded = decoded.map(|kind| (kind, bytes, Digest::of(bytes)));
    let (mut table, mut file) = (Vec::new(), vec![0; ALIGNMENT]);
    for (kind, section, hash) in fillers.into_iter().chain(decoded) {
        table.extend([kind.0, 1].map(u32::to_le_bytes).as_flattened());
        table
            .extend([file.len() as u64, section.len() as u64].map(u64::to_le_bytes).as_flattened());
        table.extend(hash.0);
        file.extend_from_slice(section);
    }
    let header = sealed(&table);
    file[..header.len()].copy_from_slice(&header);
    file
}

fn sealed(table: &[u8]) -> Vec<u8> {
    let length = (16 + table.len() + 32) as u32;
    let header = [MAGIC, &FORMAT_VERSION.to_le_bytes(), &length.to_le_bytes(), table].concat();
    [&header[..], &Digest::of(&header).0].concat()
}

/// Follows every reference that validation vouches for.
fn look_at(file: &[u8]) {
    let Ok(contents) = Contents::read(file) else { return };
    let _ = (contents.verify(file), contents.provenance(file));
    let bundle = Bundle::from_bytes(file).expect("the loader opens what the reader accepts");
    bundle.inputs().iter().chain(bundle.outputs()).for_each(|port| drop(port.to_string()));
    for entry in &contents.entries {
        for program in &entry.programs {
            let mut sizes = migx_format::Sizes::new(&[3, i64::MAX]);
            for id in 0..program.expressions.len() as u32 {
                let _ = sizes.evaluate(&program.expressions, id);
                describe(&program.expressions, &entry.signature.symbols, id);
            }
            for kernel in &program.kernels {
                contents.source(file, &kernel.source);
                let listed = kernel.listed.iter().map(|listed| listed.code);
                for span in listed.chain(kernel.portable_code).chain([kernel.code]) {
                    contents.code(file, span);
                }
            }
        }
    }
}
