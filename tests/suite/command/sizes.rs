//! The flags that fix, bound and list sizes, in both spellings.

use super::*;
use serde_json::json;

#[test]
fn each_spelling_gives_its_signature() {
    let desk = Desk::new();
    let ranged = json!([{"name": "batch", "min": 1, "max": 64}]);
    for (flags, first_axis, dimensions, listed) in [
        ("", json!("batch"), json!([{"name": "batch", "min": 0, "max": null}]), 0),
        ("--dim batch=8", json!(8), json!([]), 0),
        ("--shape x=8,3", json!(8), json!([]), 0),
        ("--batch 8", json!(8), json!([]), 0),
        ("--input-dim @x 8 3 --onnx", json!(8), json!([]), 0),
        ("--dim-param @batch {min:1,max:64}", json!("batch"), ranged.clone(), 0),
        ("--default-dyn-dim {min:1,max:64} --batch 8", json!("batch"), ranged.clone(), 0),
        ("--dim batch=1..64:1,8", json!("batch"), ranged.clone(), 2),
        ("--shape x=1..64:1,8,3", json!("batch"), ranged.clone(), 2),
        ("--dyn-input-dim @x [{min:1,max:64,optimals:[1,8]},3]", json!("batch"), ranged.clone(), 2),
    ] {
        desk.run(&format!("compile {flags} model.onnx --output out.migx {ONE_TARGET}")).succeeds();
        let report = desk.json("inspect out.migx");
        assert_eq!(report["inputs"][1]["shape"], json!([first_axis, 3]), "{flags}");
        assert_eq!(report["dimensions"], dimensions, "{flags}");
        let kernels = report["programs"][0]["kernels"].as_array().unwrap();
        let found: usize =
            kernels.iter().map(|kernel| kernel["listed"].as_array().unwrap().len()).sum();
        assert_eq!(found, listed, "{flags}");
    }
}

#[test]
fn names_and_sizes_that_do_not_fit_the_model_are_refused() {
    let desk = Desk::new();
    for (flags, phrase) in [
        ("--dim bacth=8", "Did you mean \"batch\"?"),
        ("--shape z=1,3", "The inputs are \"x\", \"y\""),
        ("--shape x=1,3,1", "has 2 axes"),
        ("--dim batch=2 --dim batch=3", "given twice"),
        ("--dim batch=2 --shape x=3,3", "--dim gives \"batch\" as 2"),
        ("--freeze z=model.onnx", "no such input"),
        ("--freeze y=missing.npy", "missing.npy"),
    ] {
        desk.run(&format!("build model.onnx {flags}")).fails_with(&[phrase]);
    }
}

#[test]
fn listed_sizes_that_the_model_rules_out_give_a_warning() {
    let model = Model::new(18);
    model.output(model.op("MatMul", [model.input("x", F32, "2,a"), model.input("y", F32, "b,2")]));
    let line = format!("build model.onnx {ONE_TARGET} --no-cache --dim a=1..8:4 --dim b=1..8:5");
    assert!(Desk::with(&model).run(&line).succeeds().stderr.contains("allows no combination"));
}

#[test]
fn recorded_shapes_add_up_and_run_without_generic_kernels() {
    let desk = Desk::new();
    [2, 5, 7].into_iter().for_each(|batch| desk.data(&batch.to_string(), batch));
    desk.build("");
    for data in ["--data 2 --data 5", "--data 2"] {
        desk.run(&format!("run model.migx {data} --finish never --record-shapes shapes.json"))
            .succeeds();
    }
    let shapes =
        json!([{"runs": 2, "dimensions": {"batch": 2}}, {"runs": 1, "dimensions": {"batch": 5}}]);
    let file: Json = serde_json::from_slice(&desk.read("shapes.json")).unwrap();
    assert_eq!(file, json!({"version": 1, "shapes": shapes}));

    // As PowerShell saves it.
    let text = format!("\u{feff}{file}\r\n");
    desk.write("utf16.json", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    desk.build("--shapes-from utf16.json");
    let report = desk.json("run model.migx --data 2 --data 5 --data 7 --finish never");
    let generic: Vec<_> =
        (0..3).map(|run| report["runs"][run]["generic_launches"].clone()).collect();
    assert_eq!(generic, [0, 0, 1]);

    let build =
        |flags: &str| desk.run(&format!("build model.onnx {ONE_TARGET} --shapes-from {flags}"));
    // A bundle from the cache comes without the warning.
    let narrower = build("shapes.json --dim batch=1..4 --no-cache").succeeds();
    assert!(narrower.stderr.contains("1 of the 2 recorded"));
    build("shapes.json --dim batch=8..9").fails_with(&["2 of the 2 recorded"]);
    let with_size = |size: &str| {
        desk.write(
            "typed.json",
            format!(r#"{{"version": 1.0, "shapes": [{{"dimensions": {{"batch": {size}}}}}]}}"#),
        );
        desk.run("key model.onnx --shapes-from typed.json")
    };
    assert_eq!(with_size("4.0").succeeds().stdout, with_size("4").stdout);
    with_size("4.5").fails_with(&["found 4.5 for the dimension \"batch\""]);
    desk.write("newer.json", r#"{"version": 2, "forms": []}"#);
    build("newer.json").fails_with(&["version 2", "upgrade"]);
}

#[test]
fn the_command_keeps_finished_kernels_for_the_next_process() {
    let desk = Desk::new();
    desk.data("data", 4);
    desk.build("");
    let compiled = |flags: &str| {
        let mut command =
            desk.command(&format!("run model.migx --data data --finish eager --json {flags}"));
        command.env("XDG_CACHE_HOME", desk.0.join("home")).outcome().json()["runs"][0]["compiled"]
            .clone()
    };
    assert_eq!([compiled(""), compiled(""), compiled("--no-cache")], [1, 0, 1]);
    assert_eq!(desk.json("cache ls --cache-dir home/migx-aot")["entries"][0]["kind"], "finished");
}

#[test]
fn generated_inputs_take_the_sizes_that_the_flags_give() {
    let model = Model::new(18);
    for (name, shape) in [("square", "n,n"), ("row", "m")] {
        model.output(model.op("Neg", [model.input(name, F32, shape)]));
    }
    let desk = Desk::with(&model);
    desk.build("");
    let inputs = [Tensor::f32(&[2, 2], &[1.0, 2.0, 3.0, 4.0]), Tensor::filled(F32, &[5], 7.0)];
    save_inputs(&desk.0.join("data"), &inputs);
    desk.run("run model.migx --data data --output-dir out").succeeds();
    assert_eq!(desk.output("out/0"), [-1.0, -2.0, -3.0, -4.0]);
    let perf =
        |flags: &str| desk.run(&format!("perf model.migx -n 1 --finish never --json {flags}"));
    for (flags, n, m) in [
        ("--shape square=4,4", 4, 1),
        ("--dim n=8..16", 8, 1),
        ("--dim n=1..16 --shape square=3,3", 3, 1),
        ("--batch 6 --dim m=9", 6, 9),
        ("--data data --fill0 row", 2, 5),
    ] {
        assert_eq!(perf(flags).json()["inputs"], json!({"square": [n, n], "row": [m]}), "{flags}");
    }
    perf("--shape square=4,5").fails_with(&["\"n\" as 4 and as 5"]);
    perf("--batch 6 --dim n=2 --dim m=2").fails_with(&["--batch 6"]);
}
