//! Attention in a QDQ file, which rounds its operands, its scores and its weights.

use migx_tests::prelude::*;

/// Scales are powers of two, so that every device rounds products alike.
fn coded(model: &Model, value: Value, exponent: i32) -> Value {
    let coding = [model.float(2f32.powi(exponent)), model.constant(Tensor::filled(I8, &[], 0.0))];
    let codes = model.op("QuantizeLinear", [value, coding[0], coding[1]]);
    model.op("DequantizeLinear", [codes, coding[0], coding[1]])
}

/// As ONNX Runtime quantises BERT's. There are two heads of 32.
fn layer(length: &str) -> Model {
    let model = Model::new(20);
    let x = coded(&model, model.input("x", F32, &format!("2,{length},64")), -7);
    let is_shown = model.input("mask", Bool, &format!("2,1,{length},{length}"));
    let project = |x, seed| {
        let codes = model.constant(Tensor::uniform(I8, &[64, 64], -127.0..128.0, seed));
        let weights = model.op("DequantizeLinear", [codes, model.float(1.0 / 256.0)]);
        let bias = Tensor::from_fn(F32, &[64], |column| (column as u64 + seed) as f64 / 128.0);
        let product = coded(&model, model.op("MatMul", [x, weights]), -5);
        model.op("Add", [model.constant(bias), product])
    };
    let transposed = |x, order: [i64; 4]| model.node("Transpose", [x]).with("perm", order).output();
    let heads = |seed, order| {
        transposed(model.op("Reshape", [project(x, seed), model.ints(&[0, 0, 2, 32])]), order)
    };
    let halved = |x| coded(&model, model.op("Mul", [x, model.float(0.5)]), -6);
    let [query, keys] = [heads(1, [0, 2, 1, 3]), heads(2, [0, 2, 3, 1])].map(halved);
    let values = coded(&model, heads(3, [0, 2, 1, 3]), -5);

    let scores = coded(&model, model.op("MatMul", [query, keys]), -4);
    let mask = model.op("Where", [is_shown, model.float(0.0), model.float(f32::NEG_INFINITY)]);
    let weights = model.op("Softmax", [model.op("Add", [scores, mask])]);
    let weights = model.op("Where", [model.op("IsNaN", [weights]), model.float(0.0), weights]);
    // Most weights round to zero, and the largest saturate.
    let mixed = coded(&model, model.op("MatMul", [coded(&model, weights, -8), values]), -6);
    let merged = model.op("Reshape", [transposed(mixed, [0, 2, 1, 3]), model.ints(&[0, 0, 64])]);
    model.output(project(coded(&model, merged, -6), 4));
    model
}

/// A causal window, but the third query sees nothing.
fn inputs(length: usize) -> Vec<Tensor> {
    let is_shown = |place: usize| {
        let [query, key] = [place / length % length, place % length];
        f64::from(query != 2 && key <= query && query < key + 400)
    };
    let mask = Tensor::from_fn(Bool, &[2, 1, length, length], is_shown);
    vec![Tensor::random(F32, &[2, length, 64], 1), mask]
}

fn check(device: &Device, flags: &[&str], length: &str, lengths: &[usize]) {
    let model = layer(length);
    let dump = model.dump_for(device, flags);
    assert_eq!(dump.dispatches(), ["fill", "matmul", "attention", "matmul"]);
    let sets = Vec::from_iter(lengths.iter().copied().map(inputs));
    // A weight may be near a tie. Without their rounding the error would be 0.05 and more.
    let built = dump.built.within(Tolerance::RelativeL2(2e-3));
    built.expect_all(&sets, &model.interpret(&sets), &[]);
}

/// Folding the codes' scale into the GELU's one half would leave a slow error function.
#[test]
fn a_spelled_out_activation_before_codes_is_still_known() {
    let model = Model::new(18);
    let x = coded(&model, model.input("x", F32, "20,64"), -7);
    let codes = model.constant(Tensor::uniform(I8, &[64, 64], -127.0..128.0, 1));
    let y = model.op("MatMul", [x, model.op("DequantizeLinear", [codes, model.float(0.01)])]);
    let erf = model.op("Erf", [model.op("Div", [y, model.float(std::f32::consts::SQRT_2)])]);
    let doubled = model.op("Mul", [y, model.op("Add", [erf, model.float(1.0)])]);
    model.output(coded(&model, model.op("Mul", [doubled, model.float(0.5)]), -4));
    assert!(model.dump_for(&Device::cpu(), &[]).optimized().contains("Gelu"));
}

#[test]
fn a_cpu_rounds_weights_over_any_number_of_keys() {
    check(&Device::cpu(), &[], "length", &[1, 37, 256, 530]);
}

#[test]
fn a_gpu_rounds_weights_over_any_number_of_keys() {
    for device in ["sm_80", "sm_90", "gfx942", "gfx1100"].into_iter().filter_map(Device::gpu) {
        check(&device, &["--fp16"], "length", &[1, 70, 530]);
    }
}

#[test]
fn hopper_rounds_weights_in_one_or_two_blocks_of_keys() {
    let Some(device) = Device::gpu("sm_90") else { return };
    check(&device, &["--fp16"], "128", &[128]);
    check(&device, &["--fp16"], "150", &[150]);
}
