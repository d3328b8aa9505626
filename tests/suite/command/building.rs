//! Reproducible bytes, keys, folders of models and depfiles.

use super::*;

#[test]
fn the_bundle_does_not_depend_on_its_surroundings() {
    let mut targets = vec![(Device::cpu(), "cpu".to_owned())];
    for chip in ["sm_90", "sm_80", "gfx942"] {
        targets.extend(Device::double(chip).map(|device| (device.clone(), device.target())));
    }
    let model = Model::new(18);
    let product = model.op("MatMul", [model.input("x", F32, "batch,16"), model.weight(&[16, 8])]);
    model.output(model.op("Softmax", [product]));
    for (device, target) in targets {
        let (first, second) = (Desk::with(&model), Desk::new());
        second.write("deep er/other name.onnx", first.read("model.onnx"));
        let build = |desk: &Desk, file: &str, flags: &str, variables: &[(&str, &str)]| {
            let mut command = device.command();
            command.current_dir(&*desk.0).envs(variables.iter().copied()).args(["build", file]);
            command.args(["-o", "out.migx", "--json", "--target", &target]).args(flags.split(' '));
            (command.outcome().json()["cache"].clone(), desk.read("out.migx"))
        };
        let (_, expected) = build(&first, "model.onnx", "--no-cache --jobs 1", &[]);
        let temporary = second.0.join("deep er");
        let variables = [
            ("LC_ALL", "de_DE.UTF-8"),
            ("TZ", "Asia/Tokyo"),
            ("USER", "other"),
            ("SOURCE_DATE_EPOCH", "1"),
            ("TMPDIR", temporary.to_str().unwrap()),
        ];
        for state in ["miss", "hit"] {
            let found =
                build(&second, "deep er/other name.onnx", "--cache-dir cache --jobs 3", &variables);
            assert!(found == (state.into(), expected.clone()), "{target}, {state}");
        }
    }
}

#[test]
fn the_key_covers_what_decides_the_bundle_and_nothing_else() {
    let desk = Desk::new();
    scaled_sum(3.0).save(&desk.0.join("other.onnx"));
    desk.write("copy.onnx", desk.read("model.onnx"));
    for (name, value) in [("one.pb", 1.0), ("same.pb", 1.0), ("two.pb", 2.0)] {
        Tensor::filled(F32, &[1, 3], value).save(name, &desk.0.join(name));
    }
    desk.write("4.json", r#"{"version": 1, "shapes": [{"runs": 1, "dimensions": {"batch": 4}}]}"#);
    desk.write(
        "4-often.json",
        r#"{"version": 1, "shapes": [{"runs": 9, "dimensions": {"batch": 4}}]}"#,
    );
    for (name, card, choice) in
        [("a", "one", "64x32"), ("same", "two", "64x32"), ("b", "one", "64x64")]
    {
        let file = serde_json::json!({"version": 1, "measured_on": card, "choices": {"p": choice}});
        desk.write(&format!("{name}.json"), file.to_string());
    }
    let groups: &[&[&str]] = &[
        &["model.onnx", "copy.onnx", "model.onnx --target cpu --jobs 7 --no-cache -o elsewhere"],
        &["other.onnx"],
        &["model.onnx --fp16"],
        &["model.onnx --fp16 --convert-io"],
        &["model.onnx --bf16"],
        &["model.onnx --tf32"],
        &["model.onnx --dim batch=4", "model.onnx --dim-param @batch 4"],
        &["model.onnx --dim batch=1..8"],
        &["model.onnx --dim batch=1..8:2,4", "model.onnx --dim batch=1..8:4,2,4"],
        &["model.onnx --shape x=5,3 --shape y=5,3", "model.onnx --input-dim @y 5 3 @x 5 3"],
        &["model.onnx --batch 6"],
        &["model.onnx --freeze y=one.pb", "model.onnx --freeze y=same.pb"],
        &["model.onnx --freeze y=two.pb"],
        &["model.onnx --tuning a.json", "model.onnx --tuning same.json"],
        &["model.onnx --tuning b.json"],
        &["model.onnx --shapes-from 4.json", "model.onnx --shapes-from 4-often.json"],
    ];
    let mut seen = std::collections::HashSet::new();
    for group in groups {
        let keys: Vec<_> =
            group.iter().map(|line| desk.run(&format!("key {line}")).succeeds().stdout).collect();
        assert!(keys.iter().all(|key| *key == keys[0]), "{group:?}");
        assert!(seen.insert(keys[0].clone()), "{group:?}");
    }
    let key = desk.json(&format!("key model.onnx {ONE_TARGET}"))["key"].clone();
    assert!(seen.insert(format!("{}\n", key.as_str().unwrap())));
    assert_eq!(desk.build("")["key"], key);
}

#[test]
fn a_tuning_file_for_another_build_gives_a_warning() {
    let desk = Desk::new();
    desk.write("tuning.json", r#"{"version": 1, "choices": {"sm_90 product 8x8x64": "64x32"}}"#);
    let outcome =
        desk.run(&format!("build model.onnx {ONE_TARGET} --no-cache --tuning tuning.json"));
    assert!(outcome.succeeds().stderr.contains("no choice in the tuning file"));
}

#[test]
fn another_compiler_gives_another_key() {
    let Some(clang) = tools::clang() else { return };
    let desk = Desk::new();
    let key = |compiler: &std::path::Path| {
        desk.command("key model.onnx").env("MIGX_CC", compiler).outcome().succeeds().stdout
    };
    assert_ne!(key("gcc".as_ref()), key(&clang));
}

#[test]
fn models_that_differ_only_in_external_weights_get_their_own() {
    let desk = Desk::new();
    desk.data("data", 1);
    let mut keys = Vec::new();
    for (factor, compiled, expected) in [(2.0, 1, [1.0, 4.0, 9.0]), (5.0, 0, [1.0, 7.0, 15.0])] {
        let model = scaled_sum(factor);
        desk.write("weights.data", externalize(&model, "weights.data"));
        model.save(&desk.0.join("model.onnx"));
        let report = desk.build("--cache-dir cache");
        assert_eq!((&report["cache"], &report["compiled"]), (&"miss".into(), &compiled.into()));
        keys.push(report["key"].clone());
        desk.run("run model.migx --data data --output-dir out").succeeds();
        assert_eq!(desk.output("out/0"), expected);
    }
    assert_ne!(keys[0], keys[1]);
}

#[test]
fn a_failed_build_leaves_the_earlier_bundle_and_dumps_its_sources() {
    let desk = Desk::new();
    desk.build("");
    let earlier = desk.read("model.migx");
    let mut command = desk.command("build model.onnx --no-cache");
    command.env("MIGX_CC", "no-such-compiler").outcome().fails_with(&["no-such-compiler"]);
    #[cfg(unix)]
    {
        let compiler = script(
            &desk,
            &format!(
                "[ -e '{}/dump' ] && echo broken >&2 && exit 1; exec cc \"$@\"",
                desk.0.display()
            ),
        );
        let mut command =
            desk.command(&format!("build model.onnx --no-cache --dump dump {ONE_TARGET}"));
        command.env("MIGX_CC", compiler).outcome().fails_with(&["broken", "--dump"]);
        assert!(String::from_utf8(desk.read("dump/imported.txt")).unwrap().contains("float32"));
        let of_target = &desk.files("dump")[0];
        assert!(of_target.join("schedule.txt").exists() && of_target.join("tilings.json").exists());
        // The other two are the kernel's source and its options.
        assert_eq!(fs::read_dir(of_target).unwrap().count(), 4);
    }
    assert!(desk.read("model.migx") == earlier);
}

#[cfg(unix)]
#[test]
fn a_model_that_changes_during_its_build_is_not_cached() {
    let desk = Desk::new();
    let change = format!("printf x >> '{}'", desk.0.join("model.onnx").display());
    let compiler = script(&desk, &format!("case $* in *' -c '*) {change}; esac; exec cc \"$@\""));
    let mut command = desk.command("build model.onnx --cache-dir cache");
    command.env("MIGX_CC", compiler).outcome().fails_with(&["changed during the build"]);
    assert!(!desk.0.join("cache/bundles-1").exists() && !desk.0.join("model.migx").exists());
}

#[test]
fn no_output_replaces_an_input() {
    let desk = Desk::new();
    let model = desk.read("model.onnx");
    desk.run("build model.onnx -o ./model.onnx").fails_with(&["is an input"]);
    desk.run("build model.onnx --depfile model.onnx").fails_with(&["is an input"]);
    desk.run("build model.onnx --depfile ./model.migx").fails_with(&["another output"]);
    desk.run("perf model.onnx --trace model.onnx").fails_with(&["is an input"]);
    desk.write("second.onnx", &model);
    desk.run("build -o model.onnx second.onnx").fails_with(&["would replace the model"]);
    desk.run("run model.onnx --record-shapes model.onnx").fails_with(&["not a file of"]);
    assert_eq!(desk.read("model.onnx"), model);
}

#[test]
fn a_folder_is_built_past_its_bad_models() {
    let desk = Desk::new();
    for name in ["models/a.onnx", "models/deep/c.onnx", "models/.hidden/d.onnx"] {
        desk.write(name, desk.read("model.onnx"));
    }
    desk.write("models/b.onnx", "<html>");
    let line =
        format!("build models -o out --depfile out.d --dim batch=2 --dim other=1 {ONE_TARGET}");
    let outcome = desk.run(&format!("{line} --json")).fails_with(&["b.onnx", "HTML", "1 of 3"]);
    assert!(outcome.stderr.contains("c.onnx: the model has no dynamic dimension"), "{outcome}");
    let report: Json = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(report["models"][2]["key"], desk.build("--dim batch=2")["key"]);
    assert!(desk.read("out/a.migx") == desk.read("out/deep/c.migx"));
    assert_eq!(desk.files("out").len(), 2);

    fs::remove_file(desk.0.join("models/b.onnx")).unwrap();
    desk.run(&line).succeeds();
    assert!(desk.read("out.d").starts_with(b"out/a.migx: models/a.onnx\n"));
    desk.run("build out").fails_with(&["no .onnx file"]);
}

#[cfg(unix)]
#[test]
fn make_rebuilds_when_external_weights_change() {
    let Some(make) = tools::program("make") else { return };
    let model = scaled_sum(2.0);
    let weights = externalize(&model, "odd $name #1.data");
    let desk = Desk::with(&model);
    desk.write("odd $name #1.data", weights);
    desk.build("--depfile model.d");
    desk.write("Makefile", "model.migx:\n\ttrue\ninclude model.d\n");
    let is_stale = || Command::new(&make).arg("-q").current_dir(&*desk.0).outcome().status;
    assert_eq!(is_stale(), Some(0));
    let weights = fs::File::open(desk.0.join("odd $name #1.data")).unwrap();
    weights.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(5)).unwrap();
    assert_eq!(is_stale(), Some(1));
}

#[test]
fn wrong_usage_exits_with_2_and_suggests() {
    let desk = Desk::new();
    for (line, phrase) in [
        ("biuld model.onnx", "build"),
        ("build model.onnx --fp61", "--fp16"),
        ("build model.onnx --target sm_90", "Did you mean cuda:sm_90?"),
        ("build model.onnx --fp16 --bf16", "cannot be used"),
        ("build model.onnx --convert-io", "--fp16"),
        ("build model.onnx --dim batch=8..1", "is empty"),
        ("build model.onnx --jobs 0", "--jobs"),
        ("build model.onnx --freeze y", "INPUT=FILE"),
        ("build model.onnx --input-dim 1 3", "@NAME"),
        ("compile model.onnx --gpu", "--gpu-arch"),
        ("run model.onnx --device tpu", "cuda"),
    ] {
        assert_wrong_usage(&desk.run(line), phrase);
    }
}
