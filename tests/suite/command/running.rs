//! `run` and `perf`, and the files that they read and write.

use super::*;

fn npy(type_code: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{type_code}', 'fortran_order': {fortran_order}, 'shape': {shape}}}\n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn npy_files_in_any_order_give_the_same_outputs() {
    let desk = Desk::new();
    let columns = [0_f32, 3.0, 1.0, 4.0, 2.0, 5.0].map(f32::to_be_bytes);
    desk.write("x=1.npy", npy(">f4", "True", "(2, 3)", columns.as_flattened()));
    desk.run("run model.onnx --input x=x=1.npy --fill1 y --output-dir out").succeeds();
    let expected = [1_f32, 4.0, 9.0, 7.0, 13.0, 21.0];
    assert_eq!(desk.output("out/0"), expected.map(f64::from));
    assert!(
        desk.read("out/0/output_0.npy").ends_with(expected.map(f32::to_le_bytes).as_flattened())
    );

    // An output may be the next run's input, even in the same place.
    desk.run("run model.onnx --input x=out/0/output_0.npy --fill0 @y --output-dir out").succeeds();
    assert_eq!(desk.output("out/0"), [2.0, 12.0, 36.0, 14.0, 39.0, 84.0]);
}

#[test]
fn files_in_a_folder_go_by_name_and_else_by_number() {
    let desk = Desk::new();
    desk.build("");
    let (ones, tens) = (Tensor::filled(F32, &[1, 3], 1.0), Tensor::filled(F32, &[1, 3], 10.0));
    for (folder, names) in [("named", ["y", "x"]), ("numbered", ["first", ""])] {
        fs::create_dir(desk.0.join(folder)).unwrap();
        ones.save(names[0], &desk.0.join(folder).join("input_0.pb"));
        tens.save(names[1], &desk.0.join(folder).join("input_1.pb"));
    }
    desk.run("run model.migx --data named --data numbered --output-dir out").succeeds();
    assert_eq!(
        [desk.output("out/0"), desk.output("out/1")],
        [[21.0, 31.0, 41.0], [12.0, 13.0, 14.0]]
    );
}

#[test]
fn a_frozen_input_may_be_in_the_folder_only_with_its_value() {
    let desk = Desk::new();
    desk.data("both", 1);
    save_inputs(&desk.0.join("only-y"), &[Tensor::filled(F32, &[1, 3], 1.0)]);
    save_inputs(
        &desk.0.join("other"),
        &[7.0, 1.0].map(|value| Tensor::filled(F32, &[1, 3], value)),
    );
    desk.build("--freeze x=both/input_0.pb");
    desk.run("run model.migx --data both --data only-y --output-dir out").succeeds();
    assert_eq!([desk.output("out/0"), desk.output("out/1")], [[1.0, 4.0, 9.0]; 2]);
    desk.run("run model.migx --data other").fails_with(&["frozen with another value"]);
    desk.run("run model.migx --input x=both/input_0.pb").fails_with(&["was frozen"]);
}

#[test]
fn convert_io_narrows_float32_files() {
    let desk = Desk::new();
    desk.data("data", 1);
    desk.run("run model.onnx --fp16 --convert-io --data data --output-dir out").succeeds();
    assert_eq!(
        load_outputs(&desk.0.join("out/0")),
        [Tensor::f32(&[1, 3], &[1.0, 4.0, 9.0]).cast(F16)]
    );
}

#[test]
fn wrong_inputs_are_named() {
    let desk = Desk::new();
    desk.build("--dim batch=1..4");
    desk.data("good", 2);
    desk.data("large", 5);
    desk.write("wide.npy", npy("<f4", "False", "(2, 4)", &[0; 32]));
    desk.write("double.npy", npy("<f8", "False", "(2, 3)", &[0; 48]));
    desk.write("short.npy", npy("<f4", "False", "(2, 3)", &[0; 20]));
    desk.write("arrays.npz", b"PK\x03\x04\0\0x.npy");
    fs::create_dir(desk.0.join("empty")).unwrap();
    let cases: &[(&str, &[&str])] = &[
        ("--input X=wide.npy", &["Did you mean \"x\"?"]),
        ("--input x=good/input_0.pb", &["\"y\" is missing"]),
        ("--input x=wide.npy --input x=wide.npy", &["given twice"]),
        ("--input x=wide.npy --fill0 y", &["\"x\"", "4"]),
        ("--input x=double.npy --fill0 y", &["float64", "expected float32"]),
        ("--input x=short.npy --fill0 y", &["short.npy", "truncated"]),
        ("--input x=arrays.npz --fill0 y", &[".npz archive"]),
        ("--input x=good/input_0.pb --input y=large/input_1.pb", &["batch"]),
        ("--data good --data large", &["large", "batch", "5"]),
        ("--data empty", &["no file for the input \"x\""]),
        ("--data missing", &["cannot read missing"]),
        ("--data good --device cuda", &["cuda"]),
    ];
    for (flags, phrases) in cases {
        desk.run(&format!("run model.migx {flags}")).fails_with(phrases);
    }
    assert_wrong_usage(&desk.run("run model.migx --output-dir out"), "no inputs");
    assert_wrong_usage(&desk.run("run model.migx --data good --fp16"), "already built");
}

#[test]
fn perf_reports_times_a_profile_and_a_trace() {
    let desk = Desk::new();
    desk.build("");
    for (flags, form) in [("--dim batch=6", "finished"), ("--batch 6 --finish never", "generic")] {
        let report = desk.json(&format!("perf model.migx {flags} -n 3 --trace new/trace.json"));
        for time in ["load_ms", "first_run_ms", "median_ms"] {
            assert!(report[time].as_f64().unwrap() > 0.0, "{report}");
        }
        assert_eq!((&report["iterations"], &report["inputs"]["y"][0]), (&3.into(), &6.into()));
        assert_eq!(report["profile"][0]["form"], form);
        let trace: Json = serde_json::from_slice(&desk.read("new/trace.json")).unwrap();
        assert_eq!(trace["traceEvents"][1]["args"]["kernel"], report["profile"][0]["kernel"]);
    }
    desk.run("perf model.migx --dim bach=6").fails_with(&["Did you mean \"batch\"?"]);
    desk.run("perf model.migx --shape x=6,4").fails_with(&["fixed at 3"]);
    desk.data("data", 2);
    desk.run("perf model.migx --data data --dim batch=6").fails_with(&["= 2, and the flags say 6"]);
    desk.build("--dim batch=6");
    desk.run("perf model.migx --dim batch=6 -n 1").succeeds();
}

#[test]
fn a_model_is_built_for_the_gpu_that_runs_it() {
    for chip in ["sm_80", "gfx1100"] {
        let Some(device) = Device::double(chip) else { continue };
        let desk = Desk::new();
        desk.data("data", 2);
        for line in
            ["verify model.onnx --data data", "perf model.onnx --data data -n 2 --finish never"]
        {
            let mut command = device.command();
            command.current_dir(&*desk.0).args(line.split(' ')).args(["--device", device.kind()]);
            let outcome = command.outcome().succeeds();
            assert_eq!(outcome.stderr, "");
            assert!(outcome.stdout.contains(&device.target()) || line.starts_with("verify"));
        }
    }
}

#[cfg(unix)]
#[test]
fn a_bundle_may_come_from_a_pipe_and_a_model_may_not() {
    let desk = Desk::new();
    desk.data("data", 1);
    desk.build("");
    let piped = |file: &str| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let bytes = desk.read(file);
        std::thread::spawn(move || std::io::Write::write_all(&mut writer, &bytes));
        desk.command("run /dev/stdin --data data --output-dir out").stdin(reader).outcome()
    };
    piped("model.migx").succeeds();
    assert_eq!(desk.output("out/0"), [1.0, 4.0, 9.0]);
    piped("model.onnx").fails_with(&["from a pipe"]);
}
