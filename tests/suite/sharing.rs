//! Kernels that differ only in constants share their code.

use migx_tests::prelude::*;

const STEPS: usize = 24;

/// An unrolled recurrence, with `step` giving each state from the input's row and the last state.
fn check(step: impl Fn(&Model, usize, Value, Value) -> Value, most_kernels: usize) {
    let model = Model::new(18);
    let x = model.input("x", F32, &format!("{STEPS},batch,40"));
    let mut states = vec![model.input("first", F32, "batch,40")];
    for number in 0..STEPS {
        let row = model.op("Gather", [x, model.int(number as i64)]);
        states.push(step(&model, number, row, states[number]));
    }
    model.output(model.node("Concat", states).with("axis", 0).output());
    let inputs = [[Tensor::random(F32, &[STEPS, 7, 40], 1), Tensor::random(F32, &[7, 40], 2)]];
    for device in [Some(Device::cpu()), Device::gpu("gfx942")].into_iter().flatten() {
        let built = model.build_for(&device, &[]);
        assert!(built.kernels().len() <= most_kernels, "{} kernels", built.kernels().len());
        let [generic, finished] =
            ["never", "eager"].map(|mode| built.verify_with(&inputs, &["--finish", mode]));
        assert!(generic.outputs == finished.outputs, "finishing changed the bits");
    }
}

#[test]
fn steps_that_differ_in_an_offset_and_a_factor() {
    let step = |model: &Model, number: usize, row, state| {
        let scaled = model.op("Mul", [row, model.float(number as f32 - 30.5)]);
        model.op("Tanh", [model.op("Add", [scaled, state])])
    };
    check(step, 4);
}

#[test]
fn products_that_differ_in_where_their_rows_start() {
    let step = |model: &Model, _, row, state| {
        let product = model.op("MatMul", [row, model.weight_for_sums(&[40, 40], 40)]);
        model.op("Tanh", [model.op("Add", [product, state])])
    };
    // Three forms of the step, each in up to five bands of rows on a GPU, and the last fill.
    check(step, 3 * 5 + 1);
}
