//! No needless bytes: tied weights, `--prefer-size`, and what `inspect` says of both.

use migx_tests::prelude::*;
use serde_json::Value as Json;

/// Neither is a whole panel, tile or cache line, and together they are enough to be narrowed.
const WORDS: usize = 843;
const WIDTH: usize = 80;

fn report(built: &Built) -> Json {
    migx_aot().arg("inspect").arg(&built.bundle).arg("--json").outcome().json()
}

fn weight_bytes(built: &Built) -> usize {
    report(built)["sections"][0]["bytes"].as_u64().unwrap() as usize
}

/// Looks words up, and then scores them all.
fn language_model(embed: impl Fn(&Model, Value) -> [Value; 2]) -> Model {
    let model = Model::new(18);
    let [rows, weights] = embed(&model, model.input("ids", I64, "count"));
    model.output(rows);
    model.output(model.op("MatMul", [model.op("Tanh", [rows]), weights]));
    model
}

/// One word, and then enough to reach every place in a panel and a tile, and the last ones.
fn words() -> [[Tensor; 1]; 2] {
    let many = Vec::from_iter((0..64).map(|word| word * 13).chain([832, 842, -2]));
    [[Tensor::i64(&[1], &[841])], [Tensor::i64(&[many.len()], &many)]]
}

/// The look-up and the product read the same bytes, and no other weight is as large as the table.
#[track_caller]
fn is_stored_once(model: &Model, device: &Device, flags: &[&str], element_bytes: usize) {
    let built = model.build_for(&device.one_level(element_bytes), flags);
    built.verify(&words());
    let largest = &report(&built)["usage"]["largest_weights"];
    let readers = largest[0]["readers"].to_string();
    assert!(readers.contains("\"map ") && readers.contains("matmul"), "on {device}: {largest}");
    let table = WORDS * WIDTH * element_bytes;
    assert!(largest[0]["bytes"].as_u64().unwrap() < 2 * table as u64, "on {device}: {largest}");
    assert!(largest[1]["bytes"].as_u64().unwrap_or(0) < table as u64, "on {device}: {largest}");
}

fn floats() -> Tensor {
    Tensor::random(F32, &[WORDS, WIDTH], 1)
}

fn tied_floats() -> Model {
    language_model(|model, ids| {
        let table = model.constant(floats());
        [model.op("Gather", [table, ids]), model.op("Transpose", [table])]
    })
}

fn codes(model: &Model, element: ElementType) -> Value {
    let least = if element == I8 { -128.0 } else { 0.0 };
    model.constant(Tensor::uniform(element, &[WORDS, WIDTH], least..least + 255.0, 1))
}

/// As ONNX Runtime's `quantize_dynamic` leaves it.
fn tied_codes() -> Model {
    language_model(|model, ids| {
        let table = codes(model, U8);
        let [scale, zero] = [model.float(0.01), model.constant(Tensor::filled(U8, &[], 120.0))];
        [model.op("Gather", [table, ids]), model.op("Transpose", [table])]
            .map(|codes| model.op("DequantizeLinear", [codes, scale, zero]))
    })
}

/// Signed, with a scale for each word, and dequantised before either use.
fn tied_rows_of_codes() -> Model {
    language_model(|model, ids| {
        let scales = model.constant(Tensor::uniform(F32, &[WORDS], 0.005..0.01, 2));
        let zeros = model.constant(Tensor::uniform(I8, &[WORDS], -9.0..9.0, 3));
        let table = model.node("DequantizeLinear", [codes(model, I8), scales, zeros]);
        let table = table.with("axis", 0).output();
        [model.op("Gather", [table, ids]), model.op("Transpose", [table])]
    })
}

#[test]
fn a_tied_table_is_stored_once() {
    let device = Device::chosen();
    is_stored_once(&tied_floats(), &device, &[], 4);
    is_stored_once(&tied_floats(), &device, &["--fp16"], 2);
    is_stored_once(&tied_floats(), &device, &["--bf16"], 2);
    is_stored_once(&tied_codes(), &device, &[], 1);
    is_stored_once(&tied_rows_of_codes(), &device, &[], 1);
}

#[test]
fn a_tied_table_is_stored_once_for_a_gpu() {
    for (chip, model, element_bytes) in [("sm_90", tied_floats(), 2), ("gfx942", tied_codes(), 1)] {
        let Some(device) = Device::gpu(chip) else { continue };
        is_stored_once(&model, &device, &["--fp16"], element_bytes);
    }
}

#[test]
fn a_table_that_is_multiplied_as_integers_is_stored_once() {
    let model = Model::new(18);
    let table = codes(&model, I8);
    let rows = model.op("Gather", [table, model.input("ids", I64, "count")]);
    model.output(model.op("MatMulInteger", [rows, model.op("Transpose", [table])]));
    is_stored_once(&model, &Device::chosen(), &[], 1);
}

#[test]
fn a_copy_that_an_exporter_transposed_is_found_and_a_near_copy_stays_right() {
    let values = floats().values();
    let with_copy = |last: f64| {
        let copy = Tensor::from_fn(F32, &[WIDTH, WORDS], |position| {
            let is_last = position == WIDTH * WORDS - 1;
            values[position % WORDS * WIDTH + position / WORDS] + if is_last { last } else { 0.0 }
        });
        language_model(|model, ids| {
            [model.op("Gather", [model.constant(floats()), ids]), model.constant(copy.clone())]
        })
    };
    is_stored_once(&with_copy(0.0), &Device::chosen(), &[], 4);
    with_copy(5.0).build(&[]).verify(&words());
}

#[test]
fn an_encoder_looks_up_what_its_decoder_multiplies() {
    let encoder = Model::new(18);
    let ids = encoder.input("ids", I64, "count");
    encoder.output(encoder.op("Gather", [encoder.constant(floats()), ids]));
    let folder = Folder::new();
    let decoder = folder.join("decoder.onnx");
    tied_floats().save(&decoder);
    let built = encoder.build(&[decoder.to_str().unwrap()]);
    built.verify(&words());
    assert!(weight_bytes(&built) < 5 * WORDS * WIDTH, "{}", report(&built)["usage"]);
}

#[test]
fn size_is_preferred_to_winograds_method() {
    let model = Model::new(18);
    let image = model.input("image", F32, "1,32,24,24");
    model.output(model.op("Conv", [image, model.weight_for_sums(&[32, 32, 3, 3], 288)]));
    let device = Device::cpu().one_level(0);
    let fast = report(&model.build_for(&device, &[]));
    let parts = fast["usage"]["parts"].as_array().unwrap();
    let transformed = parts.iter().find(|part| part["name"] == "weights of winograd").unwrap();
    assert!(transformed["bytes"].as_u64().unwrap() >= 4 * 32 * 32 * 16);
    assert_eq!(
        parts.iter().map(|part| part["bytes"].as_u64().unwrap()).sum::<u64>(),
        fast["bytes"]
    );

    let small = model.build_for(&device, &["--prefer-size"]);
    small.verify(&[[Tensor::random(F32, &[1, 32, 24, 24], 1)]]);
    assert!(weight_bytes(&small) < 4 * 32 * 32 * 10);
    assert_ne!(report(&small)["key"], fast["key"]);
}

#[test]
fn size_is_preferred_to_dequantised_weights() {
    let model = Model::new(18);
    let codes = model.constant(Tensor::uniform(I8, &[256, 70], -128.0..127.0, 1));
    let scales = model.constant(Tensor::uniform(F32, &[70], 0.005..0.01, 2));
    let weights = model.op("DequantizeLinear", [codes, scales]);
    model.output(model.op("MatMul", [model.input("x", F32, "rows,256"), weights]));
    let small = model.build(&["--prefer-size"]);
    small.verify(&[1, 30].map(|rows| [Tensor::random(F32, &[rows, 256], 3)]));
    assert!(weight_bytes(&small) < 2 * 256 * 70);
}
