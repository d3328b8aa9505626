//! The local cache.

use super::*;

#[test]
fn damage_is_a_miss_that_heals() {
    let desk = Desk::new();
    assert_eq!(desk.build("--no-cache")["cache"], "off");
    let expected = desk.read("model.migx");
    assert_eq!(desk.build("--cache-dir cache")["cache"], "miss");
    let entries = [desk.files("cache/bundles-1"), desk.files("cache/kernels-1")].concat();
    let damages: [fn(&mut Vec<u8>); 4] =
        [Vec::clear, |bytes| bytes.truncate(100), |bytes| bytes[100] ^= 1, |bytes| bytes.push(0)];
    for damage in damages {
        for path in &entries {
            let mut bytes = fs::read(path).unwrap();
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        let outcome = desk.run(&format!("build model.onnx {ONE_TARGET} --cache-dir cache --json"));
        assert!(outcome.json()["compiled"] == 1 && outcome.stderr.contains("damaged"), "{outcome}");
        assert!(desk.read("model.migx") == expected);
        assert_eq!(desk.build("--cache-dir cache")["cache"], "hit");
    }
}

#[test]
fn an_entry_under_another_key_is_not_taken() {
    let desk = Desk::new();
    let entry = |report: Json| desk.0.join("cache/bundles-1").join(report["key"].as_str().unwrap());
    let first = entry(desk.build("--cache-dir cache"));
    scaled_sum(3.0).save(&desk.0.join("model.onnx"));
    let second = entry(desk.build("--cache-dir cache"));
    let expected = desk.read("model.migx");
    fs::copy(first, second).unwrap();
    assert_eq!(desk.build("--cache-dir cache")["cache"], "miss");
    assert!(desk.read("model.migx") == expected);
}

#[test]
fn a_cache_that_cannot_be_written_costs_one_warning() {
    let desk = Desk::new();
    // Permissions would not stop root; a file in the way stops everybody.
    let outcome = desk.run("build model.onnx --cache-dir model.onnx/cache --json");
    assert_eq!(outcome.json()["cache"], "miss");
    assert_eq!(outcome.stderr.matches("warning:").count(), 1, "{outcome}");
}

#[test]
fn builds_keep_the_cache_to_its_bound() {
    let desk = Desk::new();
    let bound = desk.build("")["bytes"].as_u64().unwrap() * 7 / 2;
    for factor in 2..8 {
        scaled_sum(factor as f32).save(&desk.0.join("model.onnx"));
        let mut command = desk.command(&format!("build model.onnx {ONE_TARGET} --json"));
        command.env("MIGX_CACHE_DIR", "cache").env("MIGX_CACHE_MAX_SIZE", bound.to_string());
        assert_eq!(command.outcome().json()["compiled"], u8::from(factor == 2));
        assert!(desk.json("cache ls --cache-dir cache")["bytes"].as_u64().unwrap() <= bound);
    }
    assert_eq!(desk.build("--cache-dir cache")["cache"], "hit");
}

#[test]
fn the_cache_commands_list_check_and_trim() {
    let desk = Desk::new();
    assert_eq!(desk.json("cache --cache-dir cache ls")["bytes"], 0);
    let key = desk.build("--cache-dir cache")["key"].clone();
    assert!(
        desk.run("cache ls --cache-dir cache").succeeds().stdout.contains(key.as_str().unwrap())
    );
    assert_eq!(desk.json("cache verify --cache-dir cache")["checked"], 2);
    fs::write(&desk.files("cache/kernels-1")[0], "junk").unwrap();
    desk.run("cache verify --cache-dir cache").fails_with(&["1 damaged entry"]);
    assert_eq!(desk.json("cache verify --cache-dir cache")["checked"], 1);
    assert_eq!(desk.json("cache gc --cache-dir cache --max-size 1G")["removed_entries"], 0);
    assert_eq!(desk.json("cache gc --cache-dir cache --max-size 0")["removed_entries"], 1);
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(fs::metadata(desk.0.join("cache")).unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn eight_builds_race_with_a_collector() {
    let desk = Desk::new();
    let expected = [2.0, 3.0].map(|factor| {
        scaled_sum(factor).save(&desk.0.join(format!("{factor}.onnx")));
        desk.run(&format!("build {factor}.onnx {ONE_TARGET}")).succeeds();
        (factor, desk.read(&format!("{factor}.migx")))
    });
    let race = |(factor, bundle): &(f32, Vec<u8>)| {
        for _ in 0..4 {
            let outcome =
                desk.run(&format!("build {factor}.onnx {ONE_TARGET} --cache-dir cache --json"));
            assert_eq!(outcome.succeeds().stderr, "");
            assert!(desk.read(&format!("{factor}.migx")) == *bundle);
        }
    };
    std::thread::scope(|scope| {
        let builders: Vec<_> =
            expected.iter().cycle().take(8).map(|model| scope.spawn(move || race(model))).collect();
        while !builders.iter().all(|builder| builder.is_finished()) {
            desk.run("cache verify --cache-dir cache").succeeds();
            desk.run("cache gc --cache-dir cache --max-size 0").succeeds();
        }
    });
    desk.run("cache verify --cache-dir cache").succeeds();
}
