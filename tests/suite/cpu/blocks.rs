//! The levels that multiply whole blocks: AMX, AVX512-BF16 and i8mm.

use super::cases::{Cases, chooses_compilers, is_present};
use migx_tests::prelude::*;

/// The plain levels read the same weights.
const BFLOAT_LEVELS: &[&str] = &["aarch64", "x86-64-v3", "x86-64-v4+bf16", "x86-64-v4+amx"];

/// Few machines have x86's levels for blocks, so any other with AVX2 emulates them.
fn check(cases: &Cases, levels: &[&str], tolerance: Tolerance) {
    cases.check(levels, tolerance);
    let expected = cases.model.interpret(&cases.sets);
    for level in levels.iter().filter(|it| it.starts_with("x86-64-v4+") && !is_present(it)) {
        if chooses_compilers() && is_present("x86-64-v3") {
            let built = build_emulated(cases, level).within(tolerance);
            let ran = built.try_run(&cases.sets, &[]);
            assert_eq!(built.judge(&ran, &expected), None, "on emulated {level}");
        }
    }
}

/// The level's kernels, with plain C for its own instructions, as a program for AVX2.
fn build_emulated(cases: &Cases, level: &str) -> Built {
    let device = Device::Real(format!("cpu:{level}"));
    // The real instructions must at least assemble.
    cases.model.build_for(&device, cases.flags);
    if let Some(clang) = tools::clang() {
        cases.build_with(clang.into(), &device, cases.flags);
    }
    let folder = Folder::new();
    let script = folder.join("cc.sh");
    let header = concat!(env!("CARGO_MANIFEST_DIR"), "/emulator/include/x86.h");
    let replace = format!(r##"sed 's|^#ifndef MIGX_X86|#include "{header}"\n#if 0|'"##);
    std::fs::write(&script, format!("{replace} | cc \"$@\" -march=x86-64-v3 -mno-avx512f"))
        .unwrap();
    let flags = [cases.flags, &["--no-cache"]].concat();
    let built = cases.build_with(format!("sh {}", script.display()).into(), &device, &flags);
    built.rewrite(|entry| entry.programs[0].target = "cpu:x86-64-v3".parse().unwrap());
    built
}

/// Under `--bf16`, with operands that it does not round.
fn bfloat16_cases(operator: &str, table: &[(&str, &[usize], usize, [usize; 4])]) -> Cases {
    let mut cases = Cases::new();
    cases.flags = &["--bf16"];
    for &(left, right, groups, window) in table {
        let inputs = [cases.input(BF16, left), cases.constant(BF16, right)];
        let inputs = inputs.map(|it| cases.model.node("Cast", [it]).with("to", 1).output());
        match operator {
            "Conv" => cases.convolve(operator, inputs, right.len() - 2, groups, window),
            _ => cases.output(operator, inputs),
        }
    }
    cases
}

#[test]
fn products_of_bfloat16() {
    let table: [(&str, &[usize]); 4] = [
        ("101|1|17,1301", &[1301, 175]),
        ("2,3,7,5", &[3, 5, 70]),
        ("70,64", &[64, 600]),
        ("16|0|33,33", &[33, 3]),
    ];
    let cases = bfloat16_cases("MatMul", &table.map(|(left, right)| (left, right, 1, [0; 4])));
    check(&cases, BFLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

#[test]
fn convolutions_of_bfloat16() {
    let cases = bfloat16_cases(
        "Conv",
        &[
            ("1|2|0,3,30|7|9,17|7|8", &[20, 3, 5, 5], 1, [2, 1, 2, 1]),
            ("2,101,9,8", &[70, 101, 3, 3], 1, [2, 2, 2, 3]),
            ("1,96,9,8", &[40, 96, 3, 3], 1, [1, 1, 1, 1]),
            ("2,6,4,5,6", &[9, 2, 2, 3, 2], 3, [1, 1, 1, 1]),
            ("1,18,9,8", &[18, 1, 3, 3], 18, [1, 1, 1, 1]),
        ],
    );
    // The results are bfloat16 until they are transposed into the outputs.
    check(&cases, BFLOAT_LEVELS, Tolerance::Scaled(1.0 / 256.0));
}

#[test]
fn bytes_of_any_signs() {
    let mut cases = Cases::new();
    for (left, right, rows) in [(U8, I8, "45|3|27"), (I8, I8, "2"), (U8, U8, "17"), (I8, U8, "1")] {
        let x = cases.input(left, &format!("{rows},1602"));
        cases.output("MatMulInteger", [x, cases.constant(right, &[1602, 150])]);
    }
    for (channels, filters) in [(3, 20), (18, 10), (132, 70)] {
        let image = cases.input(U8, &format!("1,{channels},9|3,8"));
        let weights = cases.constant(I8, &[filters, channels, 3, 3]);
        cases.convolve("ConvInteger", [image, weights], 2, 1, [1, 1, 1, 1]);
    }
    check(&cases, &["aarch64+i8mm", "x86-64-v4+amx"], Tolerance::Exact);
}

#[test]
fn attention_in_bfloat16() {
    let mut cases = Cases::new();
    for (queries, keys, depth, columns) in [("70|1|33", "530|31|1", 21, 70), ("40", "64", 64, 32)] {
        let query = cases.input(BF16, &format!("2,{queries},{depth}"));
        let [key, value] = [depth, columns].map(|it| cases.input(BF16, &format!("2,{keys},{it}")));
        let key = cases.model.node("Transpose", [key]).with("perm", [0, 2, 1]).output();
        let weights = cases.model.op("Softmax", [cases.model.op("MatMul", [query, key])]);
        cases.output("MatMul", [weights, value]);
    }
    check(&cases, BFLOAT_LEVELS, Tolerance::Scaled(2e-2));
}

#[test]
fn a_model_gets_the_levels_that_help_it_with_one_copy_of_its_weights() {
    let model = Model::new(21);
    let x = model.input("x", F32, "32,512");
    model.output(model.op("MatMul", [x, model.constant(Tensor::random(F32, &[512, 1024], 1))]));
    let built = |flag: &str| model.build_for(&Device::cpu(), &["--target", "cpu", flag]);
    let levels = |built: &Built| {
        let file = std::fs::read(&built.bundle).unwrap();
        migx_format::Contents::read(&file).unwrap().entries[0].programs.len()
    };
    let added = if cfg!(target_arch = "x86_64") { 2 } else { 0 };
    let narrow = built("--bf16");
    assert_eq!(levels(&narrow), levels(&built("--fp16")) + added);
    assert!(narrow.bundle.metadata().unwrap().len() < 3 << 19);
}
