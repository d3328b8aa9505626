//! The CPU's templates on every level that this processor runs, under gcc and clang.

mod blocks;
mod byte_products;
mod bytes;
mod cases;
mod convolutions;

use cases::{Cases, is_present};
use migx_tests::prelude::*;

const FLOAT_LEVELS: &[&str] =
    &["wasm32-simd", "wasm32-relaxed-simd", "aarch64", "x86-64-v2", "x86-64-v3", "x86-64-v4"];
const BYTE_LEVELS: &[&str] = &[
    "wasm32-simd",
    "aarch64",
    "aarch64+dotprod",
    "aarch64+i8mm",
    "x86-64-v2",
    "x86-64-v3",
    "x86-64-v3+vnni",
    "x86-64-v4",
    "x86-64-v4+vnni",
    "x86-64-v4+amx",
];

#[test]
fn products() {
    let mut cases = Cases::new();
    let x = cases.input(F32, "301|4|13,790");
    cases.output("MatMul", [x, cases.constant(F32, &[790, 175])]);
    let x = cases.input(F32, "2,3,7,5");
    cases.output("MatMul", [x, cases.constant(F32, &[3, 5, 70])]);
    let inputs = [cases.input(F32, "2,20|2|3,400|0|1"), cases.input(F32, "2,400|0|1,65|3|48")];
    cases.output("MatMul", inputs);
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

#[test]
fn narrow_weights() {
    let mut cases = Cases::new();
    for (element, shape) in [(F16, "25,100"), (BF16, "2,100")] {
        let x = cases.input(element, shape);
        cases.output("MatMul", [x, cases.constant(element, &[100, 81])]);
    }
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-2));
}

/// From some step on, every other one takes its tasks backwards.
#[test]
fn a_long_recurrence() {
    let mut cases = Cases::new();
    let x = cases.input(F32, "40,1,8");
    // Larger ones would make the series chaotic, and amplify each rounding.
    let small = |width| Tensor::uniform(F32, &[1, 4 * 80, width], -0.2..0.2, 1);
    let weights = [8, 80].map(|width| cases.model.constant(small(width)));
    let layer = cases.model.node("LSTM", [x, weights[0], weights[1]]).with("hidden_size", 80);
    cases.model.output(layer.output());
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

#[test]
fn attention() {
    let mut cases = Cases::new();
    // Three heads share each key. The mask leaves some rows nothing, or nothing in early blocks.
    let query = cases.input(F32, "2,6,50|1|3,20");
    let [key, value] = [20, 70].map(|size| cases.input(F32, &format!("2,2,1,530|300|1,{size}")));
    let (limits, order) = (cases.input(F32, "2,1,50|1|3,1"), cases.input(F32, "530|300|1"));
    let model = &cases.model;
    let shared = |x: Value, size: i64| {
        let repeated = model.op("Expand", [x, model.ints(&[1, 1, 3, 1, 1])]);
        model.op("Reshape", [repeated, model.ints(&[2, 6, -1, size])])
    };
    let key = model.node("Transpose", [shared(key, 20)]).with("perm", [0, 1, 3, 2]).output();
    let is_kept = model
        .op("Greater", [model.op("Abs", [order]), model.op("Add", [limits, model.float(0.5)])]);
    let bias = model.op("Where", [is_kept, model.float(0.0), model.float(f32::NEG_INFINITY)]);
    let weights = model.op("Softmax", [model.op("Add", [model.op("MatMul", [query, key]), bias])]);
    let weights = model.op("Where", [model.op("IsNaN", [weights]), model.float(0.0), weights]);
    cases.output("MatMul", [weights, shared(value, 70)]);
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

#[test]
fn a_vector_lies_within_one_part_of_a_concatenation() {
    for (parts, width) in [([128, 64, 64], 64), ([64, 32, 96], 32), ([48, 16, 80], 16)] {
        let mut cases = Cases::new();
        let inputs = parts.map(|columns| cases.input(F32, &format!("9|1|0,{columns}")));
        let joined = cases.model.node("Concat", inputs).with("axis", 1).output();
        cases.output("Mul", [joined, cases.constant(F32, &[parts.iter().sum()])]);
        let kernels = cases.model.build_for(&Device::cpu(), &[]).kernels();
        let (_, task) = kernels[0].source.split_once("void run_task").unwrap();
        assert!(task.contains(&format!(" < {width}; at_")), "{task}");
        cases.check(FLOAT_LEVELS, Tolerance::Exact);
    }
}

#[test]
fn levels_share_their_weights() {
    let mut cases = Cases::new();
    let x = cases.input(F32, "32,512");
    cases.output("MatMul", [x, cases.constant(F32, &[512, 512])]);
    let flags = ["--target", "cpu:x86-64-v2", "--target", "cpu:x86-64-v4"];
    let flags = if is_present("x86-64-v2") { &flags[..] } else { &[] };
    let built = cases.model.build_for(&Device::cpu(), flags);
    assert!(built.bundle.metadata().unwrap().len() < 3 << 19);
}

#[test]
fn weights_of_a_few_bits() {
    let mut cases = Cases::new();
    for (bits, shape, has_zero_points) in
        [(4, "1,90", false), (4, "20,90", true), (2, "3,90", true), (8, "3,90", false)]
    {
        let x = cases.input(F32, shape);
        let mut inputs =
            vec![x, cases.constant(U8, &[70, 3, 4 * bits]), cases.constant(F32, &[70, 3])];
        inputs.extend(has_zero_points.then(|| cases.constant(U8, &[70, (3 * bits).div_ceil(8)])));
        let node =
            cases.model.node("com.microsoft.MatMulNBits", inputs).with("K", 90).with("N", 70);
        cases.model.output(node.with("bits", bits).with("block_size", 32).output());
    }
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

/// Fixed, small sizes let a compiler unroll inner loops and vectorise the ones around them.
#[test]
fn small_products_of_two_inputs() {
    let shapes = [("2,6,16", "2,16,8"), ("3,1,33", "3,33,4"), ("7,64", "64,2"), ("5,19", "19,81")];
    let products = |operator: &str, types: [[ElementType; 2]; 4]| {
        let mut cases = Cases::new();
        for ([left, right], (left_shape, right_shape)) in types.into_iter().zip(shapes) {
            let inputs = [cases.input(left, left_shape), cases.input(right, right_shape)];
            cases.output(operator, inputs);
        }
        cases
    };
    products("MatMulInteger", [[I8, I8], [U8, I8], [I8, U8], [U8, U8]])
        .check(BYTE_LEVELS, Tolerance::Exact);
    products("MatMul", [[F32; 2]; 4]).check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
    products("MatMul", [[F16; 2], [BF16; 2], [BF16; 2], [F16; 2]])
        .check(FLOAT_LEVELS, Tolerance::Scaled(1e-2));
}

#[test]
fn small_convolutions_of_two_inputs() {
    for (operator, element, levels, tolerance) in [
        ("Conv", F32, FLOAT_LEVELS, Tolerance::Scaled(1e-5)),
        ("ConvInteger", I8, BYTE_LEVELS, Tolerance::Exact),
    ] {
        let mut cases = Cases::new();
        for (weights, groups) in [("8,8,2,2", 1), ("8,1,3,3", 8)] {
            let inputs = [cases.input(element, "2,8,5,4"), cases.input(element, weights)];
            cases.convolve(operator, inputs, 2, groups, [1, 1, 1, 0]);
        }
        cases.check(levels, tolerance);
    }
}

#[test]
fn small_attention_with_constant_keys_and_narrow_types() {
    let mut cases = Cases::new();
    for (element, columns) in [(F32, 4), (F16, 8), (BF16, 19)] {
        let query = cases.input(element, "2,5,8");
        let key = cases.constant(element, &[2, 8, 16]);
        let value = cases.input(element, &format!("2,16,{columns}"));
        let weights = cases.model.op("Softmax", [cases.model.op("MatMul", [query, key])]);
        cases.output("MatMul", [weights, value]);
    }
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(2e-2));
}

/// No template has these types.
#[test]
fn generic_products() {
    let mut cases = Cases::new();
    for element in [F64, I32, I64, U32, U64] {
        let inputs = [cases.input(element, "2,6,16"), cases.input(element, "2,16,8")];
        cases.output("MatMul", inputs);
        let x = cases.input(element, "7|1|18,33");
        cases.output("MatMul", [x, cases.constant(element, &[33, 67])]);
    }
    let inputs = [cases.input(F64, "1,4,7,6"), cases.input(F64, "6,2,3,2")];
    cases.convolve("Conv", inputs, 2, 2, [1, 1, 1, 1]);
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-12));
}
