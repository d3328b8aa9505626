//! Products and convolutions of bytes, and the codes that their sums become.

use super::BYTE_LEVELS;
use super::cases::{Cases, is_present};
use migx_tests::prelude::*;
use serde_json::json;
use std::collections::BTreeMap;

#[test]
fn bytes_are_exact() {
    let mut cases = Cases::new();
    for (left, right, shape) in
        [(U8, I8, "27,1602"), (I8, I8, "2,1602"), (U8, U8, "7,1602"), (I8, U8, "1,1602")]
    {
        let x = cases.input(left, shape);
        cases.output("MatMulInteger", [x, cases.constant(right, &[1602, 70])]);
    }
    let inputs = [cases.input(U8, "2,5,21|8|0"), cases.input(I8, "2,21|8|0,66")];
    cases.output("MatMulInteger", inputs);
    let table: [(ElementType, &str, &[usize], usize); 3] = [
        (I8, "1,3,9,8", &[20, 3, 3, 3], 1),
        (I8, "1,36,6,7", &[10, 18, 3, 2], 2),
        (U8, "1,19,6,7", &[19, 1, 3, 3], 19),
    ];
    for (left, image, weights, groups) in table {
        let inputs = [cases.input(left, image), cases.constant(I8, weights)];
        cases.convolve("ConvInteger", inputs, 2, groups, [1, 1, 1, 1]);
    }
    // Padding that is read with a flipped sign cannot be skipped.
    for left in [U8, I8] {
        let inputs = [cases.input(left, "1,20,13,15"), cases.constant(I8, &[18, 20, 3, 3])];
        cases.convolve("ConvInteger", inputs, 2, 1, [1, 8, 8, 8]);
    }
    cases.check(BYTE_LEVELS, Tolerance::Exact);
}

/// Scales that are powers of two make every result exact, and many of them ties.
#[test]
fn sums_round_and_saturate_to_codes() {
    let mut cases = Cases::new();
    for (element, zero, columns, scale) in
        [(U8, 0.0, 150, 64.0), (I8, -5.0, 24, 2.0), (U8, 131.0, 115, 64.0), (I8, 0.0, 40, 1e-7)]
    {
        let inputs = [cases.input(U8, "9|1|40,2"), cases.constant(I8, &[2, columns])];
        let model = &cases.model;
        let sums = model.node("Cast", [model.op("MatMulInteger", inputs)]).with("to", 1).output();
        let zero = model.constant(Tensor::filled(element, &[], zero));
        model.output(model.op("QuantizeLinear", [sums, model.float(scale), zero]));
    }
    cases.check(BYTE_LEVELS, Tolerance::Exact);
}

#[test]
fn depthwise_bytes_take_any_signs_and_channels() {
    let mut cases = Cases::new();
    for (left, right, channels) in [(I8, I8, 56), (I8, U8, 3), (U8, U8, 24), (U8, I8, 91)] {
        let image = cases.input(left, &format!("1,{channels},7|1|40,5"));
        let weights = match right {
            I8 => cases.constant(right, &[channels, 1, 3, 3]),
            _ => cases.input(right, &format!("{channels},1,3,3")),
        };
        cases.convolve("ConvInteger", [image, weights], 2, channels, [1, 1, 1, 1]);
    }
    cases.check(BYTE_LEVELS, Tolerance::Exact);
}

/// Checks a method that only AVX-512 with VNNI has, and that each case takes it.
fn check_on_vnni(cases: &Cases, method: &str) {
    const LEVEL: &str = "x86-64-v4+vnni";
    if !is_present(LEVEL) {
        return tools::say_skipped(&format!("this processor has no {LEVEL}"));
    }
    let dump = cases.model.dump_for(&Device::Real(format!("cpu:{LEVEL}")), &[]);
    let kernels = dump.built.kernels();
    let count = kernels.iter().filter(|kernel| kernel.name.starts_with(method)).count();
    assert_eq!(count, cases.model.proto().graph.unwrap().output.len());
    cases.check(&[LEVEL], Tolerance::Exact);

    let tilings = dump.tilings();
    assert!(tilings.keys().any(|problem| problem.contains(method)), "{tilings:?}");
    let last = BTreeMap::from_iter(tilings.iter().map(|(problem, all)| (problem, all.last())));
    let folder = Folder::new();
    let file = folder.join("tuning.json");
    std::fs::write(&file, json!({"version": 1, "choices": last}).to_string()).unwrap();
    let tuned = cases.model.build_for(&dump.built.device, &["--tuning", file.to_str().unwrap()]);
    let [usual, other] = [&dump.built, &tuned].map(|built| built.run(&cases.sets[0]));
    assert!(usual == other, "other tilings change the results");
}

/// Scales integer sums to codes. With a residual, it adds the values of other codes first.
fn requantize(cases: &Cases, sums: Value, residual: Option<Value>, element: ElementType) {
    let model = &cases.model;
    let mut real = model.node("Cast", [sums]).with("to", 1).output();
    if let Some(codes) = residual {
        real = model.op("Add", [real, model.op("DequantizeLinear", [codes, model.float(256.0)])]);
    }
    let zero = model.constant(Tensor::filled(element, &[], 9.0));
    model.output(model.op("QuantizeLinear", [real, model.float(1024.0), zero]));
}

#[test]
fn few_weights_take_any_rows_columns_and_residuals() {
    let mut cases = Cases::new();
    // Tiles of four to six rows, and a last panel that ends anywhere in a vector.
    let table = [
        ([U8, I8], "19|18|67", 16, 24, Some(U8)),
        ([I8, I8], "50", 37, 147, Some(I8)),
        ([U8, U8], "23|1|0", 5, 7, Some(U8)),
        ([I8, U8], "200", 250, 80, None),
        ([U8, I8], "513|512|40", 520, 40, Some(I8)),
    ];
    for ([left, right], rows, depth, columns, residual) in table {
        let x = cases.input(left, &format!("{rows},{depth}"));
        let sums = cases.model.op("MatMulInteger", [x, cases.constant(right, &[depth, columns])]);
        let residual = residual.map(|element| cases.input(element, &format!("{rows},{columns}")));
        requantize(&cases, sums, residual, left);
    }
    let table: [(ElementType, &str, &[usize], usize); 2] =
        [(I8, "2,3,17|4|9,12", &[32, 3, 3, 3], 1), (U8, "1,24,11,12", &[140, 12, 2, 3], 2)];
    for (left, image, weights, groups) in table {
        let inputs = [cases.input(left, image), cases.constant(I8, weights)];
        cases.convolve("ConvInteger", inputs, 2, groups, [2, 1, 1, 1]);
    }
    check_on_vnni(&cases, "small_gemm");
}

#[test]
fn depthwise_quads_take_many_geometries() {
    let mut cases = Cases::new();
    let table: [(_, _, &[usize], _); 6] = [
        ([U8, I8], "2|1|0,144,5,61|1|28", &[144, 1, 3, 3], [1, 1, 1, 1]),
        ([I8, I8], "1,72,9|1|4,60", &[72, 1, 5, 5], [2, 1, 2, 2]),
        ([U8, U8], "1,5,8,7|3|33", &[5, 1, 4, 2], [3, 2, 4, 0]),
        ([I8, U8], "3,32,100|2|29", &[32, 1, 9], [1, 4, 16, 16]),
        ([I8, I8], "1,20,4,3,5", &[20, 1, 3, 3, 3], [1, 1, 1, 1]),
        // Whole stretches lie in the padding.
        ([U8, I8], "1,64,3|1|30", &[64, 1, 2], [1, 1, 40, 40]),
    ];
    for ([left, right], image, weights, window) in table {
        let inputs = [cases.input(left, image), cases.constant(right, weights)];
        cases.convolve("ConvInteger", inputs, weights.len() - 2, weights[0], window);
    }
    let inputs = [cases.input(U8, "1,88,6,31"), cases.constant(I8, &[88, 1, 3, 3])];
    let sums = cases.model.node("ConvInteger", inputs).with("group", 88).output();
    requantize(&cases, sums, None, U8);
    check_on_vnni(&cases, "byte_depthwise");
}
