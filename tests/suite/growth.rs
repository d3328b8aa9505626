//! Small models whose sizes or constants could grow without bound.

use migx_tests::prelude::*;

/// The expressions in the bundle, where each size that the compiler kept ends up.
fn expressions(built: &Built) -> usize {
    let file = std::fs::read(&built.bundle).unwrap();
    migx_format::Contents::read(&file).unwrap().entries[0].programs[0].expressions.len()
}

/// Asserts that a model of three times the size has at most six times the expressions, and is right.
fn check_growth(size: usize, make: impl Fn(usize) -> (Model, Vec<Tensor>)) {
    let [few, many] = [size, 3 * size].map(|size| {
        let (model, inputs) = make(size);
        let built = model.build_for(&Device::cpu().one_level(0), &[]);
        built.verify(&[inputs]);
        expressions(&built)
    });
    assert!(many <= 6 * few, "{few} expressions grew to {many}");
}

#[test]
fn rows_are_appended_one_by_one() {
    check_growth(34, |steps| {
        let model = Model::new(18);
        let mut rows = model.input("x", F32, "n,4");
        for _ in 0..steps {
            let last = model.op("Slice", [rows, model.ints(&[-1]), model.ints(&[i64::MAX])]);
            rows = model.node("Concat", [rows, model.op("Tanh", [last])]).with("axis", 0).output();
        }
        model.output(rows);
        (model, vec![Tensor::random(F32, &[2, 4], 1)])
    });
}

#[test]
fn a_sum_of_many_inputs_broadcasts_their_unnamed_dimensions() {
    check_growth(20, |count| {
        let model = Model::new(18);
        let inputs = (0..count).map(|at| model.input(&format!("x{at}"), F32, "?,?"));
        model.output(model.op("Sum", inputs.collect::<Vec<_>>()));
        let tensor =
            |at: usize| Tensor::random(F32, &[[1, 3][at / 11 % 2], [2, 1][at % 2]], at as u64);
        (model, (0..count).map(tensor).collect())
    });
}

#[test]
fn many_dynamic_axes_are_padded_and_flattened() {
    const RANK: usize = 24;
    let model = Model::new(18);
    let names: Vec<String> = (0..RANK).map(|axis| format!("d{axis}")).collect();
    // Every dimension changes, but most of them shrink, which keeps the tensors small.
    let ends = (0..RANK).map(|axis| if axis % 2 == 0 { 1 } else { -1 });
    let pads: Vec<i64> = [0; RANK].into_iter().chain(ends).collect();
    let padded = model.op("Pad", [model.input("x", F32, &names.join(",")), model.ints(&pads)]);
    model.output(model.op("Flatten", [padded]));
    let shape: Vec<usize> = (0..RANK).map(|axis| 1 + axis % 2).collect();
    let built = model.build_for(&Device::cpu().one_level(0), &[]);
    built.verify(&[[Tensor::random(F32, &shape, 1)]]);
    assert!(expressions(&built) < 20_000, "{} expressions", expressions(&built));
}

#[test]
fn a_long_chain_of_shuffles_keeps_its_offsets_in_range() {
    for rounds in [27, 75] {
        let model = Model::new(18);
        let mut x = model.input("x", F32, "n,30");
        for _ in 0..rounds {
            let groups = model.op("Reshape", [x, model.ints(&[-1, 5, 6])]);
            let turned = model.node("Transpose", [groups]).with("perm", [0, 2, 1]).output();
            x = model.op("Reshape", [turned, model.ints(&[-1, 30])]);
        }
        model.output(x);
        model.verify(&[Tensor::random(F32, &[3, 30], 1)]);
    }
}

#[test]
fn a_size_that_is_nested_too_deeply_is_refused() {
    let model = Model::new(18);
    let [mut size, other] =
        ["x", "y"].map(|name| model.op("Shape", [model.input(name, F32, name)]));
    for _ in 0..4200 {
        size = model.op("Div", [model.op("Add", [size, model.ints(&[1])]), other]);
    }
    model.output(model.op("ConstantOfShape", [size]));
    model.try_build(&[]).fails_with(&["unsupported", "4096 steps", "--dim"]);
}

#[test]
fn constants_that_are_too_much_work_are_refused() {
    let ones = |model: &Model| model.op("Expand", [model.float(1.0), model.ints(&[16000, 16000])]);
    let costly: [fn(&Model, Value) -> Value; 3] = [
        |model, x| model.op("MatMul", [x, x]),
        |model, x| (0..100).fold(x, |x, _| model.op("CumSum", [x, model.int(0)])),
        |model, x| {
            let image = model.op("Unsqueeze", [x, model.ints(&[0, 1])]);
            model.node("MaxPool", [image]).with("kernel_shape", [8000, 8000]).output()
        },
    ];
    for make in costly {
        for is_shape in [false, true] {
            let model = Model::new(18);
            let x = model.input("x", F32, "1");
            let total = model.node("ReduceSum", [make(&model, ones(&model))]).with("keepdims", 0);
            model.output(if is_shape {
                let size = model.node("Cast", [total.output()]).with("to", I64).output();
                model.op("Expand", [x, model.op("Reshape", [size, model.ints(&[1])])])
            } else {
                model.op("Add", [x, total.output()])
            });
            model.try_build(&[]).fails_with(&["unsupported", "constants", "limit"]);
        }
    }
}
