//! Files that are not what they should be.

use super::*;
use migx_loader::{Bundle, Options, Session, TensorView};

#[test]
fn the_usual_accidents_are_named() {
    let desk = Desk::new();
    let model = desk.read("model.onnx");
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 12\n";
    let cases: &[(&[u8], &str)] = &[
        (pointer, "Git LFS"),
        (b"<!DOCTYPE html>\n<html lang=\"en\">", "HTML"),
        (b"", "empty"),
        (b"PK\x03\x04\0\0\x08\x08model/data.pkl", "PyTorch"),
        (b"\x0a\x14\x0a\x05input\x12\x0bPlaceholder", "TensorFlow"),
        (b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite"),
    ];
    for (bytes, name) in cases {
        for (command, file) in [
            ("build", "bad.onnx"),
            ("run", "bad.onnx"),
            ("run", "bad.migx"),
            ("inspect", "bad.migx"),
        ] {
            desk.write(file, bytes);
            desk.run(&format!("{command} {file}")).fails_with(&[file, name]);
        }
    }
    desk.write("short.onnx", &model[..model.len() / 2]);
    desk.run("build short.onnx").fails_with(&["truncated"]);
    desk.run("build missing.onnx").fails_with(&["cannot read missing.onnx"]);
    desk.run("inspect model.onnx").fails_with(&["ONNX model", "migx-aot build"]);
    desk.build("");
    desk.run("build model.migx -o again.migx").fails_with(&["a bundle already"]);

    let external = scaled_sum(2.0);
    externalize(&external, "model.onnx.data");
    external.save(&desk.0.join("model.onnx"));
    desk.run("build model.onnx").fails_with(&["model.onnx.data is missing"]);
    desk.write("model.onnx.data", pointer);
    desk.run("build model.onnx").fails_with(&["model.onnx.data", "Git LFS"]);
}

#[test]
fn every_truncation_and_flipped_byte_of_a_bundle_is_refused() {
    let desk = Desk::new();
    desk.build("");
    let mut file = desk.read("model.migx");
    let sections = migx_format::Contents::read(&file).unwrap().sections;
    let is_padding = |position: usize| {
        position > 512 && !sections.iter().any(|section| section.range().contains(&position))
    };
    let weights = sections
        .iter()
        .find(|section| section.kind == migx_format::SectionKind::WEIGHTS)
        .unwrap()
        .range();
    for position in 0..file.len() {
        assert!(migx_format::Contents::read(&file[..position]).is_err(), "cut at {position}");
        if is_padding(position) && position % 997 != 0 {
            continue;
        }
        file[position] ^= 1 << (position % 8);
        // Opening passes over only what no code comes from, and `verify` finds that.
        if let Ok(contents) = migx_format::Contents::read(&file) {
            assert!(
                position < sections[0].range().start
                    || is_padding(position)
                    || weights.contains(&position)
            );
            assert!(contents.verify(&file).is_err(), "flip at {position}");
        }
        file[position] ^= 1 << (position % 8);
    }
}

#[test]
fn altered_weights_and_other_bundles_are_refused_on_request() {
    let desk = Desk::new();
    desk.data("data", 1);
    let digest = desk.build("")["digest"].as_str().unwrap().to_owned();
    let pinned = format!("run model.migx --data data --expect-digest {digest}");
    desk.run(&pinned).succeeds();

    let mut file = desk.read("model.migx");
    let weights = desk.json("inspect model.migx")["sections"][0]["offset"].as_u64().unwrap();
    file[weights as usize] ^= 1;
    desk.write("model.migx", &file);
    desk.run("run model.migx --data data").succeeds();
    for line in ["run model.migx --data data --verify-weights", "verify model.migx", &pinned] {
        desk.run(line).fails_with(&["weights", "hash"]);
    }
    desk.write("model.migx", &file[..file.len() - 1]);
    desk.run("run model.migx --data data").fails_with(&["truncated"]);
    file[8] = 3;
    desk.write("model.migx", &file);
    desk.run("run model.migx --data data").fails_with(&["version 3", "upgrade"]);
    desk.build("--dim batch=1");
    desk.run(&pinned).fails_with(&["another bundle", &digest]);
}

#[test]
fn rebuilding_a_bundle_does_not_disturb_a_process_that_has_it_open() {
    let desk = Desk::new();
    desk.build("");
    let bundle = Bundle::open(desk.0.join("model.migx")).unwrap();
    // SAFETY: this test has built the bundle.
    let session = unsafe { Session::new(&bundle, &Options::default()) }.unwrap();
    scaled_sum(7.0).save(&desk.0.join("model.onnx"));
    desk.build("");
    let outputs = session.run(&[TensorView::new(&[1, 3], &[1_f32; 3]); 2]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [3.0, 4.0, 5.0]);
}

#[test]
fn seeded_damage_to_a_model_or_a_tensor_is_an_error_at_worst() {
    let sample = tools::repository().join("samples/digits");
    let mut random = fastrand::Rng::with_seed(1);
    let desk = Desk::new();
    for file in ["model.onnx", "image.npy", "test_data_set_0/input_0.pb"] {
        let original = fs::read(sample.join(file)).unwrap();
        desk.write("model.onnx", fs::read(sample.join("model.onnx")).unwrap());
        desk.write("image", fs::read(sample.join("image.npy")).unwrap());
        for _ in 0..60 {
            let mut bytes = original.clone();
            // The structure comes before the numbers.
            bytes[random.usize(..if file == "model.onnx" { 400 } else { 64 })] = random.u8(..);
            desk.write(if file == "model.onnx" { file } else { "image" }, bytes);
            let outcome = desk.run("interpret model.onnx --optimized --input image=image");
            assert!(matches!(outcome.status, Some(0 | 1)), "{outcome}");
        }
    }
}
