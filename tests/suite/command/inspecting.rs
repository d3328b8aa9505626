//! `inspect`, `doctor`, `ops` and completions.

use super::*;

#[test]
fn a_bundle_shows_how_it_was_made() {
    let desk = Desk::new();
    let built = desk.build("--dim batch=1..8:4");
    let report = desk.json("inspect model.migx --extract parts");
    assert_eq!((&report["key"], &report["digest"]), (&built["key"], &built["digest"]));
    assert_eq!(report["model_hash"], migx_format::Digest::of(&desk.read("model.onnx")).to_string());
    assert_eq!(report["options"]["dim batch"], "1..8:4");
    assert_eq!(report["tools"].as_object().unwrap().len(), 2);
    let nodes = report["programs"][0]["launches"][0]["nodes"].to_string();
    assert!(nodes.contains("scale") && nodes.contains("shift"), "{nodes}");
    assert!(desk.run("inspect model.migx --launches").succeeds().stdout.contains("scale"));
    assert!(desk.run("inspect model.migx").succeeds().stdout.contains("float32[batch, 3]"));

    let files = fs::read_dir(&desk.files("parts")[0]).unwrap().map(|file| file.unwrap().path());
    let mut endings: Vec<_> = files.map(|file| file.extension().unwrap().to_owned()).collect();
    endings.sort();
    assert_eq!(endings, ["bin", "bin", "c", "txt"]);

    let drawing = desk.run("inspect model.migx --graph").succeeds().stdout;
    assert!(
        drawing.starts_with("digraph")
            && drawing.ends_with("n1 -> n3;\n  n2 -> n3;\n  n3 -> n4;\n}\n"),
        "{drawing}"
    );
}

#[test]
fn a_difference_has_causes_and_effects() {
    let desk = Desk::new();
    desk.build("-o first.migx");
    assert_eq!(desk.json("inspect --diff first.migx first.migx")["same"], true);
    desk.build("-o listed.migx --dim batch=..:4");
    let text = desk.run("inspect first.migx --diff listed.migx").succeeds().stdout;
    assert!(
        text.contains("option dim batch: none and 0..:4") && text.contains("other listed sizes"),
        "{text}"
    );
    scaled_sum(3.0).save(&desk.0.join("model.onnx"));
    desk.build("-o retrained.migx");
    let report = desk.json("inspect --diff first.migx retrained.migx");
    assert!(report["causes"][0].as_str().unwrap().starts_with("the model"));
    assert_eq!(report["effects"], serde_json::json!(["the weights differ"]));
}

#[test]
fn names_from_a_model_cannot_drive_the_terminal() {
    let model = Model::new(18);
    let x = model.input("x\x1b[2J\"", F32, "n\x1b[0m");
    model.output(model.node("Relu", [x]).named("../\x1b]0;").output());
    let desk = Desk::with(&model);
    desk.build("");
    for line in
        ["inspect", "inspect --launches", "inspect --graph", "run", "perf -n 1", "run --fill0=z"]
    {
        let outcome = desk.run(&format!("{line} model.migx"));
        let printed = outcome.stdout + &outcome.stderr;
        assert!(!printed.is_empty() && !printed.contains('\x1b'), "{printed}");
    }
}

#[test]
fn doctor_says_what_is_there_and_what_is_not() {
    let desk = Desk::new();
    let report = desk.command("doctor --json").env("MIGX_NVRTC", "missing").outcome().json();
    assert!(
        report["compilers"][0]["version"].is_string() && report["cpu"]["targets"][0].is_string()
    );
    assert!(report["compilers"][1]["error"].as_str().unwrap().contains("MIGX_NVRTC"));
    let Some(device) = Device::double("gfx942") else { return };
    assert!(
        device.command().arg("doctor").outcome().succeeds().stdout.contains("--target hip:gfx942")
    );
}

#[test]
fn operators_and_completions_are_listed() {
    let desk = Desk::new();
    assert_eq!(desk.json("ops logsoftmax")["operators"][0]["name"], "LogSoftmax");
    desk.run("ops Softmux").fails_with(&["Did you mean \"Softmax\"?"]);
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(
            desk.run(&format!("completions {shell}")).succeeds().stdout.contains("remote-cache")
        );
    }
}
