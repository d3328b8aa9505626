//! Runs `commands.txt`: command lines that release 0.1.0 took, with the JSON keys that it printed.

use migx_tests::prelude::*;
use serde_json::Value as Json;
use std::collections::BTreeSet;
use std::fs;

/// Has the given command write the keys, as a release does for the lines that it adds.
const RECORD_VARIABLE: &str = "MIGX_TEST_RECORD";

/// Keys beneath these are the machine's or the clock's, and no part of the promise.
const VARYING: [&str; 3] = [".changes", ".passed_over", ".cpu.targets"];

/// Each path that leads to a value, with that value's type.
fn collect_keys(path: &str, value: &Json, keys: &mut BTreeSet<String>) {
    let kind = match value {
        Json::Null => "",
        Json::Bool(_) => " boolean",
        Json::Number(_) => " number",
        Json::String(_) => " string",
        Json::Array(_) => " array",
        Json::Object(_) => " object",
    };
    keys.extend([path.to_owned(), format!("{path}{kind}")]);
    if VARYING.iter().any(|ending| path.ends_with(ending)) {
        return;
    }
    for item in value.as_array().into_iter().flatten() {
        collect_keys(&format!("{path}[]"), item, keys);
    }
    for (key, item) in value.as_object().into_iter().flatten() {
        collect_keys(&format!("{path}.{key}"), item, keys);
    }
}

/// Leaves out the keys that others imply.
fn essential(keys: &BTreeSet<String>) -> Vec<&str> {
    let is_implied = |key: &String| {
        let path = key.trim_end_matches(" object").trim_end_matches(" array");
        let goes_on = |rest: &str| rest.starts_with(['.', '[', ' ']);
        keys.iter().any(|other| other != key && other.strip_prefix(path).is_some_and(goes_on))
    };
    keys.iter().filter(|key| !is_implied(key)).map(String::as_str).collect()
}

fn prepare(folder: &Folder) {
    let model = Model::new(18);
    let [x, y] = ["x", "y"].map(|name| model.input(name, F32, "batch,64"));
    let product = model.op("MatMul", [x, model.weight(&[64, 64])]);
    model.output(model.op("Add", [product, y]));
    fs::create_dir(folder.join("models")).unwrap();
    for name in ["model.onnx", "models/model.onnx"] {
        model.save(&folder.join(name));
    }
    let inputs = [1, 2].map(|seed| Tensor::random(F32, &[2, 64], seed));
    save_inputs(&folder.join("data"), &inputs);
    save_inputs(&folder.join("wrong"), &inputs);
    fs::copy(folder.join("data/input_0.pb"), folder.join("wrong/output_0.pb")).unwrap();
    let tuning = tools::repository().join("tests/bundles/version-1/tuning.json");
    fs::copy(tuning, folder.join("tuning.json")).unwrap();
}

#[test]
fn command_lines_and_json_keys_still_work() {
    let Some(gpu) = Device::double("sm_90") else { return };
    let folder = Folder::new();
    prepare(&folder);
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server_address = server.local_addr().unwrap().to_string();
    let path = tools::repository().join("tests/released/commands.txt");
    let text = fs::read_to_string(&path).unwrap();
    let mut entries = text.split("\n$ ");
    let mut record = entries.next().unwrap().to_owned();
    for entry in entries {
        let mut lines = entry.lines();
        let line = lines.next().unwrap();
        let words = line.trim_start_matches("! ").replace("SERVER", &server_address);
        let mut command = gpu.command();
        command.current_dir(&*folder).env("MIGX_CACHE_DIR", "cache").args(words.split(' '));
        command.env_remove("MIGX_REMOTE_CACHE");
        let outcome = command.outcome();
        assert_eq!(outcome.status, Some(line.starts_with('!').into()), "{outcome}");

        let mut keys = BTreeSet::new();
        if line.ends_with("--json") {
            let json = serde_json::from_str(&outcome.stdout);
            collect_keys("", &json.unwrap_or_else(|_| panic!("no JSON: {outcome}")), &mut keys);
        }
        for key in lines.map(str::trim).filter(|key| !key.is_empty()) {
            assert!(keys.contains(key), "{key} is gone: {outcome}");
        }
        record += &format!("\n$ {line}");
        record.extend(essential(&keys).iter().map(|key| format!("\n    {key}")));
    }
    if std::env::var_os(RECORD_VARIABLE).is_some() {
        fs::write(path, record + "\n").unwrap();
    }
}
