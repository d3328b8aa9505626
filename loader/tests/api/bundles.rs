//! Opening files, trusting them, and picking a target.

use crate::assert_refused;
use crate::builder::{Builder, TARGET};
use crate::models::{Case, affine, open_with, positives, try_open};
use migx_format::{Contents, CpuLevel, SectionKind, Target};
use migx_loader::{Bundle, Device, ErrorKind};
use std::fs;

#[test]
fn a_bundle_comes_from_a_file_or_from_memory_at_any_alignment() {
    let (bytes, folder) = (affine().write(), tempfile::tempdir().unwrap());
    let path = folder.path().join("model.migx");
    fs::write(&path, &bytes).unwrap();
    let mut bundles = vec![Bundle::open(&path).unwrap()];
    for misalignment in [0, 1] {
        let room = vec![0; bytes.len() + 65].leak();
        let start = room.as_ptr().align_offset(64) + misalignment;
        let place = &mut room[start..][..bytes.len()];
        place.copy_from_slice(&bytes);
        bundles.push(Bundle::from_static(place).unwrap());
    }
    for bundle in bundles {
        Case::new(2, 3).check(&open_with(&bundle, |_| {}));
    }
}

#[test]
fn files_that_are_no_bundle_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.migx");
    assert_refused(Bundle::open(&path), ErrorKind::Io, &["model.migx"]);
    assert_refused(Bundle::open(folder.path()), ErrorKind::Io, &["cannot read"]);
    let mut newer = affine().write();
    newer[8] = 9;
    for (bytes, kind, part) in [
        (&[][..], ErrorKind::InvalidBundle, "an empty file"),
        (&affine().write()[..70_000], ErrorKind::InvalidBundle, "truncated"),
        (&newer, ErrorKind::Version, "format version 9"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_refused(Bundle::open(&path), kind, &["model.migx", part]);
        assert_refused(Bundle::from_bytes(bytes), kind, &[part]);
    }
    #[cfg(unix)]
    assert_refused(Bundle::open("/dev/zero"), ErrorKind::InvalidBundle, &["not a bundle"]);
}

#[test]
fn a_small_bundle_cannot_spell_out_endless_names() {
    for (name_bytes, axes) in [(100_000, 1), (60_000, 100_000)] {
        let mut builder = Builder::new(&[&"n".repeat(name_bytes)]);
        builder.input("x", &vec![0; axes]);
        let opened = Bundle::from_bytes(&builder.write());
        assert_refused(opened, ErrorKind::InvalidBundle, &["too long"]);
    }
}

#[test]
fn an_expected_digest_vouches_for_the_weights_too() {
    let mut bytes = affine().write();
    let bundle = Bundle::from_bytes(&bytes).unwrap();
    let digest = bundle.digest();
    bundle.expect_digest(&digest).unwrap();
    assert_refused(bundle.expect_digest("abc"), ErrorKind::Argument, &["64 hexadecimal"]);
    assert_refused(positives().bundle().expect_digest(&digest), ErrorKind::Digest, &[&digest]);

    let sections = Contents::read(&bytes).unwrap().sections;
    let weights = sections.iter().find(|section| section.kind == SectionKind::WEIGHTS).unwrap();
    bytes[weights.range().start] ^= 1;
    let altered = Bundle::from_bytes(&bytes).unwrap();
    assert_refused(altered.verify(), ErrorKind::InvalidBundle, &["weights section"]);
    assert_refused(altered.expect_digest(&digest), ErrorKind::InvalidBundle, &["weights section"]);
}

#[cfg(unix)]
#[test]
fn replacing_the_file_does_not_disturb_an_open_bundle() {
    let folder = tempfile::tempdir().unwrap();
    let (path, next) = (folder.path().join("model.migx"), folder.path().join("next"));
    fs::write(&path, affine().write()).unwrap();
    let session = open_with(&Bundle::open(&path).unwrap(), |_| {});
    fs::write(&next, positives().write()).unwrap();
    fs::rename(&next, &path).unwrap();
    Case::new(2, 3).check(&session);
    session.bundle().verify().unwrap();
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_best_level_that_the_processor_runs_is_chosen() {
    let mut builder = affine();
    builder.other_targets = vec![Target::Cpu(CpuLevel::X86V3), Target::Cpu(CpuLevel::X86V4)];
    let expected = match (is_x86_feature_detected!("avx512vl"), is_x86_feature_detected!("avx2")) {
        (true, _) => "cpu:x86-64-v4",
        (_, true) => "cpu:x86-64-v3",
        _ => "cpu:x86-64-v2",
    };
    let session = open_with(&builder.bundle(), |_| {});
    assert_eq!(session.target(), expected);
    assert!(session.target_reasons()[0].starts_with(&format!("{expected}: chosen for cpu")));
    assert_eq!(session.target_reasons().len(), 3);
}

#[test]
fn a_device_that_is_asked_for_is_never_replaced() {
    let mut builder = affine();
    builder.other_targets = vec![Target::Hip("gfx942".into())];
    let bundle = builder.bundle();
    let session = open_with(&bundle, |options| options.device = Some(Device::Cpu));
    assert_eq!(session.target_reasons()[1], "hip:gfx942: passed over, as cpu was asked for");
    let cuda = try_open(&bundle, |options| options.device = Some(Device::Cuda(0)));
    assert_refused(cuda, ErrorKind::NoDevice, &["cuda:0", "hip:gfx942", "--target cuda:"]);
}

#[test]
fn a_bundle_for_another_processor_says_what_is_lacking() {
    let mut builder = Builder::new(&[]);
    let is_arm = TARGET == Target::Cpu(CpuLevel::Aarch64);
    builder.program.target = Target::Cpu(if is_arm { CpuLevel::X86V3 } else { CpuLevel::Aarch64 });
    let parts = ["lacks the", "instruction set", "--target cpu"];
    assert_refused(try_open(&builder.bundle(), |_| {}), ErrorKind::NoDevice, &parts);
}
