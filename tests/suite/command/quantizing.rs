//! `calibrate`, `--int8`, `--int4-weights` and `verify --losses`.

use super::*;

/// Whole numbers in `least..=most`, with `least` at the start of each run of `period`.
fn whole(shape: &[usize], [least, most]: [i32; 2], period: usize) -> Tensor {
    let mut random = fastrand::Rng::with_seed(shape.iter().product::<usize>() as u64);
    Tensor::from_fn(F32, shape, |position| match position % period {
        0 => least.into(),
        1 => most.into(),
        _ => random.i32(least..=most).into(),
    })
}

fn relative_error(found: &[f64], expected: &[f64]) -> f64 {
    let squares = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2));
    (squares.sum::<f64>() / expected.iter().map(|it| it * it).sum::<f64>()).sqrt()
}

fn devices() -> impl Iterator<Item = Device> {
    [Some(Device::chosen()), Device::double("sm_90"), Device::double("gfx942")]
        .into_iter()
        .flatten()
}

/// Calibrates on the first input, whose 256 values then each have a code, so nothing is rounded.
fn assert_exact_in_int8(model: &Model, inputs: &[Tensor]) {
    let desk = Desk::with(model);
    save_inputs(&desk.0.join("sample"), &inputs[..1]);
    desk.run("calibrate model.onnx --data sample --method min-max -o ranges.json").succeeds();
    let calibration = format!("--calibration={}", desk.0.join("ranges.json").display());
    desk.build(&format!("--int8 {calibration} --dump dump"));
    assert!(String::from_utf8(desk.read("dump/optimized.txt")).unwrap().contains("int32"));
    let sets = Vec::from_iter(inputs.iter().map(|input| vec![input.clone()]));
    for device in devices() {
        model.build_for(&device, &["--int8", &calibration]).expect_all(
            &sets,
            &model.interpret(&sets),
            &[],
        );
    }
}

#[test]
fn convolutions_of_exact_codes_are_exact() {
    for range in [[0, 255], [-55, 200]] {
        let model = Model::new(18);
        let image = model.input("image", F32, "batch,8,height,width");
        let filters = |shape: [usize; 4]| {
            model.constant(whole(&shape, [-127, 127], shape[1..].iter().product()))
        };
        let convolution = |shape| model.node("Conv", [image, filters(shape)]);
        let padded = convolution([8, 8, 3, 3]).with("pads", [1; 4]).output();
        model.output(model.op("Add", [padded, image]));
        model.output(convolution([5, 8, 1, 1]).with("strides", [2, 2]).output());
        let depthwise = convolution([8, 1, 3, 3]).with("group", 8).with("dilations", [2, 1]);
        model.output(depthwise.with("strides", [1, 2]).with("pads", [2, 0, 3, 1]).output());
        assert_exact_in_int8(&model, &[[2, 8, 9, 7], [1, 8, 2, 4]].map(|it| whole(&it, range, 99)));
    }
}

#[test]
fn products_of_exact_codes_are_exact() {
    let model = Model::new(18);
    let x = model.input("x", F32, "rows,37");
    let weights = model.constant(whole(&[21, 37], [-127, 127], 37));
    model.output(model.node("Gemm", [x, weights, model.weight(&[21])]).with("transB", 1).output());
    assert_exact_in_int8(&model, &[40, 1, 0].map(|rows| whole(&[rows, 37], [-55, 200], 99)));
}

#[test]
fn weights_that_have_sixteen_values_are_exact_in_four_bits() {
    let model = Model::new(18);
    let x = model.input("x", F32, "rows,208");
    let weights = model.constant(whole(&[48, 208], [-8, 7], 16));
    model.output(model.node("Gemm", [x, weights]).with("transB", 1).output());
    let sets = [1, 19].map(|rows| vec![Tensor::random(F32, &[rows, 208], 1)]);
    for device in devices() {
        model.build_for(&device, &["--int4-weights"]).expect_all(
            &sets,
            &model.interpret(&sets),
            &[],
        );
    }
    let desk = Desk::with(&model);
    desk.build("--int4-weights --dump dump");
    assert!(
        String::from_utf8(desk.read("dump/optimized.txt")).unwrap().contains("DequantizeBlocks")
    );
}

/// Channel 5 of its input is 100 times as large as the others, and its weights that much smaller.
fn with_outlier() -> Model {
    let model = Model::new(18);
    let x = model.input("x", F32, "rows,64");
    let size = |channel: usize| if channel == 5 { 100.0 } else { 1.0 };
    let uneven = model.op("Mul", [x, model.constant(Tensor::from_fn(F32, &[64], size))]);
    let random = Tensor::random(F32, &[64, 32], 1).values();
    let weights = model.constant(Tensor::from_fn(F32, &[64, 32], |at| random[at] / size(at / 32)));
    let first = model.node("MatMul", [uneven, weights]).named("/layer/first").output();
    let hidden = model.op("Relu", [first]);
    model.output(model.node("MatMul", [hidden, model.weight(&[32, 16])]).named("second").output());
    model
}

/// With three samples in `samples/`, another in `unseen`, and the file `model.calibration.json`.
fn calibrated() -> Desk {
    let desk = Desk::with(&with_outlier());
    for (folder, seed) in ["samples/a", "samples/b", "samples/c", "unseen"].into_iter().zip(2..) {
        save_inputs(&desk.0.join(folder), &[Tensor::random(F32, &[50, 64], seed)]);
    }
    let report = desk.json("calibrate model.onnx --data samples");
    assert_eq!((&report["samples"], &report["activations"]), (&3.into(), &2.into()));
    desk
}

const INT8: &str = "--int8 --calibration model.calibration.json";

fn error_with(desk: &Desk, flags: &str) -> f64 {
    desk.run("run model.onnx --data unseen -o exact").succeeds();
    desk.run(&format!("run model.onnx --data unseen -o rounded {flags}")).succeeds();
    relative_error(&desk.output("rounded/0"), &desk.output("exact/0"))
}

fn edit_calibration(desk: &Desk, change: impl FnOnce(&mut Json)) {
    let text = String::from_utf8(desk.read("model.calibration.json")).unwrap();
    let mut file = serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap();
    change(&mut file);
    // As an editor on Windows might save it.
    desk.write("model.calibration.json", format!("\u{feff}{file:#}").replace('\n', "\r\n"));
}

#[test]
fn outliers_move_into_the_weights() {
    let desk = calibrated();
    let key = desk.build(INT8)["key"].clone();
    assert!((0.001..0.02).contains(&error_with(&desk, INT8)));
    edit_calibration(&desk, |_| {});
    assert_eq!(desk.build(INT8)["key"], key);

    edit_calibration(&desk, |file| {
        let first = &mut file["activations"][0];
        assert_eq!(Vec::from_iter(first["outliers"].as_object().unwrap().keys()), ["5"]);
        first["outliers"] = serde_json::json!({});
        first["range"] = serde_json::json!([-100, 100]);
    });
    assert_ne!(desk.build(INT8)["key"], key);
    assert!(error_with(&desk, INT8) > 0.2);

    let losses = desk.json(&format!("verify model.onnx --data unseen --losses {INT8}"));
    assert_eq!(losses["losses"][0]["name"], "/layer/first");
    let [first, second] = [0, 1].map(|place| losses["losses"][place]["error"].as_f64().unwrap());
    assert!(first > 0.2 && (0.001..0.02).contains(&second), "{losses}");
    assert!(error_with(&desk, &format!("{INT8} --keep-float /layer/*")) < 0.02);
    assert_eq!(error_with(&desk, &format!("{INT8} --keep-float *")), 0.0);
}

#[test]
fn samples_may_be_named_one_by_one() {
    let desk = calibrated();
    desk.run("calibrate model.onnx --data samples/c samples/a --data samples/b -o each.json")
        .succeeds();
    assert_eq!(desk.read("each.json"), desk.read("model.calibration.json"));
}

#[test]
fn mistakes_are_named() {
    let desk = calibrated();
    desk.run(&format!("build model.onnx {INT8} --keep-float secnd"))
        .fails_with(&["mean \"second\""]);
    scaled_sum(2.0).save(&desk.0.join("other.onnx"));
    desk.run(&format!("build other.onnx {INT8}")).fails_with(&[
        "model.calibration.json was made for another model, \"model.onnx\"",
        "other.onnx",
    ]);
    desk.run("calibrate other.onnx --data samples").fails_with(&["nothing to calibrate"]);
    desk.run("calibrate model.onnx --data samples -o model.onnx")
        .fails_with(&["choose another name"]);
    desk.write("empty/notes.txt", "");
    desk.run("calibrate model.onnx --data empty").fails_with(&["empty has no input_I.pb"]);
    assert_wrong_usage(&desk.run("calibrate model.onnx"), "--data");
    assert_wrong_usage(
        &desk.run("build model.onnx --calibration model.calibration.json"),
        "--int8",
    );
    assert_wrong_usage(&desk.run("build model.onnx --int8 --int4-weights"), "--int4-weights");

    let earlier = desk.read("model.calibration.json");
    save_inputs(&desk.0.join("samples/d"), &[Tensor::filled(F32, &[1, 64], f64::NAN)]);
    desk.run("calibrate model.onnx --data samples").fails_with(&["d: ", "/layer/first", "NaN"]);
    assert_eq!(desk.read("model.calibration.json"), earlier);

    edit_calibration(&desk, |file| drop(file["activations"].as_array_mut().unwrap().pop()));
    // A bundle from the cache comes without the warning.
    let outcome = desk.run(&format!("build model.onnx {ONE_TARGET} {INT8} --no-cache")).succeeds();
    assert!(
        outcome.stderr.contains("1 of 2 products stay in floats, such as \"second\""),
        "{outcome}"
    );
    edit_calibration(&desk, |file| file["activations"][0]["outliers"]["64"] = 2.into());
    desk.run(&format!("build model.onnx {INT8}")).fails_with(&["outlier 64"]);
}

#[test]
fn without_a_calibration_int8_warns_and_takes_random_inputs() {
    let desk = calibrated();
    // The second takes its bundle from the cache.
    for _ in 0..2 {
        let outcome = desk.run("perf model.onnx --int8 -n 1").succeeds();
        assert!(outcome.stderr.contains("good for timing only"), "{outcome}");
    }
    assert!((0.001..0.5).contains(&error_with(&desk, "--int8 --dim rows=50")));
}

/// The file is never remade.
#[test]
fn a_stored_calibration_still_builds() {
    let desk = calibrated();
    let stored = tools::repository().join("tests/bundles/version-2/calibration.json");
    desk.write("model.calibration.json", fs::read(stored).unwrap());
    assert!((0.001..0.02).contains(&error_with(&desk, INT8)));
}
