//! The header, the sections and their hashes.

use crate::sample::{self, join, split};
use migx_format::*;
use std::io::Cursor;

fn refusal(file: &[u8]) -> Error {
    Contents::read(file).and_then(|contents| contents.verify(file)).unwrap_err()
}

#[test]
fn what_is_written_is_read() {
    let mut written = None;
    let (file, digest) = sample::edited(|entry| written = Some(entry.clone())).unwrap();
    let contents = Contents::read(&file).unwrap();
    contents.verify(&file).unwrap();
    assert_eq!(contents.entries, [written.unwrap()]);
    assert_eq!(contents.digest, digest);
    assert_eq!(contents.provenance(&file).unwrap(), sample::provenance());
    assert_eq!(contents.section(&file, SectionKind::NOTES), b"notes");
    let kernel = &contents.entries[0].programs[0].kernels[0];
    assert_eq!(contents.code(&file, kernel.listed[0].code), b"listed");
    assert_eq!(contents.source(&file, &kernel.source), "prelude body");
}

#[test]
fn a_writer_made_from_the_specification_agrees() {
    let file = sample::bundle();
    assert_eq!(join(&split(&file)), file);
}

/// If this fails, stored bundles have changed their meaning.
#[test]
fn the_encoding_is_frozen() {
    let digest = sample::edited(|_| {}).unwrap().1;
    assert_eq!(
        digest.to_string(),
        "42376f6be586b1e366a86b003f5212d84fcb9bfa53f65e2d50f92aa9d8bc0ad3"
    );
}

#[test]
fn equal_pieces_are_stored_once_and_aligned() {
    let mut writer = Writer::new(Cursor::new(Vec::new())).unwrap();
    let weights =
        [&b"one"[..], b"two", b"one"].map(|bytes| writer.add_weight(bytes).unwrap().offset);
    assert_eq!(weights, [0, 256, 0]);
    let (x86, arm) = (Target::Cpu(CpuLevel::X86V3), Target::Cpu(CpuLevel::Aarch64));
    let code = [(&x86, b"a"), (&x86, b"b"), (&arm, b"b"), (&x86, b"b")];
    assert_eq!(code.map(|(target, code)| writer.add_code(target, code).offset), [0, 64, 4096, 64]);
    assert_eq!(["a", "bc", "a"].map(|text| writer.add_source(text).offset), [0, 1, 0]);
}

#[test]
fn every_truncation_is_refused() {
    let file = sample::bundle();
    for length in 1..file.len() {
        let error = Contents::read(&file[..length]).unwrap_err();
        assert!(matches!(error, Error::Truncated { .. }), "{length} bytes: {error}");
    }
    assert!(matches!(refusal(&[file, vec![0]].concat()), Error::Damaged(_)));
}

#[test]
fn every_flipped_byte_is_refused() {
    let mut file = sample::bundle();
    let intact = Contents::read(&file).unwrap();
    let header_length = 48 + 56 * intact.sections.len();
    for position in 0..file.len() {
        let section = intact.sections.iter().find(|section| section.range().contains(&position));
        let is_padding = section.is_none() && position >= header_length;
        if is_padding && position % 509 != 0 {
            continue;
        }
        let is_weight = section.is_some_and(|section| section.kind == SectionKind::WEIGHTS);
        for mask in [0x01, 0x80] {
            file[position] ^= mask;
            match Contents::read(&file) {
                Ok(contents) => {
                    assert!(is_padding || is_weight, "byte {position} went unnoticed");
                    assert!(contents.verify(&file).is_err(), "byte {position} went unnoticed");
                }
                Err(error) => assert!(!is_padding && !is_weight, "byte {position}: {error}"),
            }
            file[position] ^= mask;
        }
    }
}

#[test]
fn other_files_are_named() {
    for (file, name) in [
        (&b""[..], "an empty file"),
        (b"\x08\x08\x12\x07pytorch", "ONNX model"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x89MIGX\n\x1a", "unknown kind"),
    ] {
        assert!(refusal(file).to_string().contains(name), "{}", refusal(file));
    }
}

#[test]
fn a_newer_format_is_told_from_damage() {
    let mut file = sample::bundle();
    file[8] = 3;
    assert_eq!(refusal(&file), Error::Version { found: 3, supported: 2 });

    let with_section =
        |flags| join(&[split(&sample::bundle()), vec![(99, flags, vec![1])]].concat());
    assert!(matches!(refusal(&with_section(1)), Error::Newer(_)));
    assert_eq!(Contents::read(&with_section(0)).unwrap().sections.len(), 7);

    // The element type follows the input's name.
    let appended_variant = sample::with_entries(|bytes| {
        let name = bytes.windows(2).position(|pair| pair == b"\x01x").unwrap();
        bytes[name + 2] = 200;
    });
    assert!(matches!(refusal(&appended_variant), Error::Newer(_)));
}

#[test]
fn a_section_may_not_repeat() {
    let mut sections = split(&sample::bundle());
    sections.push(sections[3].clone());
    assert!(refusal(&join(&sections)).to_string().contains("appears twice"));
}

#[test]
fn names_parse_as_they_print() {
    for name in ["cpu:x86-64-v2", "cpu:x86-64-v3+vnni", "cpu:aarch64", "cuda:sm_120", "hip:gfx90a"]
    {
        assert_eq!(name.parse::<Target>().unwrap().to_string(), name);
    }
    assert_eq!("cuda:sm_90a".parse(), Ok(Target::Cuda(90)));
    assert_eq!("hip:gfx942:sramecc+:xnack-".parse(), Ok(Target::Hip("gfx942".into())));
    for name in ["", "cpu", "cpu:v3", "cuda:90", "cuda:sm_+90", "hip:gfx", "hip:gfx942 -o", "tpu"] {
        assert!(name.parse::<Target>().is_err(), "{name}");
    }
    let digest = Digest::of(b"abc");
    assert!(digest.to_string().starts_with("ba7816bf"));
    assert_eq!(digest.to_string().to_uppercase().parse(), Ok(digest));
    assert!(digest.to_string()[1..].parse::<Digest>().is_err());
}

#[test]
fn programs_for_added_targets_stay_out_of_an_earlier_readers_way() {
    let path = "/../tests/bundles/version-2/added-programs/model.migx";
    let file = std::fs::read(format!("{}{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let contents = Contents::read(&file).unwrap();
    let rewritten = |keep: fn(&Target) -> bool| {
        let mut entries = contents.entries.clone();
        entries[0].programs.retain(|program| keep(&program.target));
        let mut writer = Writer::new(Cursor::new(Vec::new())).unwrap();
        writer.add_weight(contents.section(&file, SectionKind::WEIGHTS)).unwrap();
        writer.add_code(&Target::Cuda(80), contents.section(&file, SectionKind::CODE));
        writer.add_source(str::from_utf8(contents.section(&file, SectionKind::SOURCES)).unwrap());
        let file = writer.finish(&entries, &Default::default()).unwrap().0.into_inner();
        let contents = Contents::read(&file).unwrap();
        let added = contents.sections.iter().find(|it| it.kind == SectionKind::ADDED_PROGRAMS);
        let entries = contents.section(&file, SectionKind::ENTRIES).to_vec();
        (contents.version, added.map(|section| section.required), entries)
    };
    fn is_added(target: &Target) -> bool {
        matches!(target, Target::Cpu(level) if *level > CpuLevel::Aarch64)
    }
    let (version, required, first_entries) = rewritten(|target| !is_added(target));
    assert_eq!((version, required), (1, None));
    assert!(rewritten(|_| true) == (1, Some(false), first_entries));
    let (version, required, _) = rewritten(is_added);
    assert_eq!((version, required), (2, Some(true)));
}
