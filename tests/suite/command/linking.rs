//! `link`. tests/platforms/linked runs what it writes.

use super::Desk;
use migx_tests::prelude::*;
use object::{Architecture, BinaryFormat, Object, ObjectSection, ObjectSymbol, SectionKind};

fn with_stored_bundle() -> Desk {
    let desk = Desk::new();
    let stored = tools::repository().join("tests/bundles/version-1/dynamic/model.migx");
    desk.write("model.migx", std::fs::read(stored).unwrap());
    desk
}

#[test]
fn each_system_gets_its_format_and_the_same_code() {
    let desk = with_stored_bundle();
    for (name, architecture, alignment) in
        [("x86-64", Architecture::X86_64, 64), ("aarch64", Architecture::Aarch64, 4096)]
    {
        let mut images = Vec::new();
        for (system, format, symbol) in [
            ("linux", BinaryFormat::Elf, "mine"),
            ("ios", BinaryFormat::MachO, "_mine"),
            ("windows", BinaryFormat::Coff, "mine"),
        ] {
            let flags = format!("--system {system} --architecture {name} --symbol mine");
            desk.run(&format!("link model.migx -o model.o {flags}")).succeeds();
            let bytes = desk.read("model.o");
            let file = object::File::parse(&*bytes).unwrap();
            assert_eq!((file.format(), file.architecture()), (format, architecture));
            let symbol = file.symbol_by_name(symbol).unwrap();
            let text = file.section_by_index(symbol.section_index().unwrap()).unwrap();
            assert!(symbol.is_global() && symbol.address() == 0);
            assert_eq!((text.kind(), text.align()), (SectionKind::Text, alignment));
            images.push(text.data().unwrap().to_vec());
        }
        assert!(images[0].starts_with(b"MIGXCODE") && images.iter().all(|it| *it == images[0]));
    }
}

#[test]
fn mistakes_are_named_and_write_nothing() {
    let desk = with_stored_bundle();
    let before = desk.read("model.migx");
    desk.run("link model.migx -o model.migx").fails_with(&["model.migx"]);
    assert!(desk.read("model.migx") == before);
    assert_eq!(desk.run("link model.migx -o model.o --symbol 3d-model").status, Some(2));

    let model = tools::repository().join("samples/digits/model.onnx");
    desk.write("digits.onnx", std::fs::read(model).unwrap());
    desk.run("build digits.onnx").succeeds();
    let other = if cfg!(target_arch = "aarch64") { "x86-64" } else { "aarch64" };
    let refused = desk.run(&format!("link digits.migx -o model.o --architecture {other}"));
    refused.fails_with(&["no code for", &format!("--target cpu:{other}")]);
    desk.run("link digits.onnx -o model.o").fails_with(&["ONNX"]);
    assert!(!desk.0.join("model.o").exists());
}
