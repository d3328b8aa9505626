//! Products with quantised weights that round their other operand to bytes.

use super::BYTE_LEVELS;
use super::cases::{Cases, is_present, random};
use migx_tests::prelude::*;

/// Inputs that rounding to bytes leaves as they are, so that the usual tolerance holds.
#[test]
fn weights_of_a_few_bits_multiply_bytes_where_the_model_allows() {
    let mut cases = Cases::new();
    for (bits, block, rows, has_zero_points) in
        [(4, 32, "1|3|20", false), (4, 128, "5", true), (2, 16, "2", true), (8, 32, "7", true)]
    {
        let (x, blocks) = (cases.input(F32, &format!("{rows},150")), usize::div_ceil(150, block));
        for set in &mut cases.sets {
            let input = set.last_mut().unwrap();
            let values = input.values();
            *input = Tensor::from_fn(F32, &input.shape, |place| {
                let (row, depth) = (place / 150, place % 150);
                // The first run of each row has the largest sum that there can be.
                let is_largest = depth < 32 || depth % 16 == 3;
                let byte = if is_largest { 127.0 } else { (values[place] * 127.0).round() };
                byte * [0.5, -1.0, 2.0][(row + depth / 32) % 3]
            });
        }
        let shape = [70, blocks, block * bits / 8];
        let codes = random(U8, &shape, 1).values();
        let codes = Tensor::from_fn(U8, &shape, |at| if at < 64 { 255.0 } else { codes[at] });
        let mut inputs = vec![x, cases.model.constant(codes), cases.constant(F32, &[70, blocks])];
        let zero_points = [70, (blocks * bits).div_ceil(8)];
        inputs.extend(has_zero_points.then(|| cases.constant(U8, &zero_points)));
        let node = cases.model.node("com.microsoft.MatMulNBits", inputs).with("accuracy_level", 4);
        let node = node.with("K", 150).with("N", 70).with("bits", bits).with("block_size", block);
        cases.model.output(node.output());
    }
    cases.check(BYTE_LEVELS, Tolerance::Scaled(1e-5));
}

#[test]
fn accuracy_level_4_rounds_to_the_nearest_byte_and_keeps_nan() {
    if !is_present("x86-64-v2") {
        return;
    }
    let model = Model::new(21);
    let x = model.input("x", F32, "2,32");
    // Every weight is 1.
    let codes = model.constant(Tensor::filled(U8, &[1, 1, 16], 0x99.into()));
    let node = model.node("com.microsoft.MatMulNBits", [x, codes, model.float(1.0)]);
    let node = node.with("K", 32).with("N", 1).with("block_size", 32).with("accuracy_level", 4);
    model.output(node.output());
    let mut values = [0.0; 64];
    values[..4].copy_from_slice(&[254.0, 0.9, 3.2, -7.4]);
    values[40] = f32::NAN;
    let expected = Tensor::f32(&[2, 1], &[250.0, f32::NAN]);
    let built = model.build_for(&Device::Real("cpu:x86-64-v2".into()), &[]);
    built.expect_all(&[vec![Tensor::f32(&[2, 32], &values)]], &[vec![expected]], &[]);
}

#[test]
fn verify_allows_for_the_rounding_that_the_model_allows() {
    let model = Model::new(21);
    let x = model.input("x", F32, "5,64");
    let inputs = [x, model.constant(random(U8, &[20, 2, 16], 1)), model.weight(&[40])];
    let node = model.node("com.microsoft.MatMulNBits", inputs).with("K", 64).with("N", 20);
    model.output(node.with("block_size", 32).with("accuracy_level", 4).output());
    let folder = Folder::new();
    model.save(&folder.join("model.onnx"));
    migx_tests::run(&[&"verify", &folder.join("model.onnx"), &"--cpu"]).succeeds();
}
