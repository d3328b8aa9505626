//! The command as users and pipelines drive it: flags, files, caches and faults.

mod bad_files;
mod building;
mod caching;
#[cfg(target_os = "linux")]
mod crashes;
mod in_memory;
mod inspecting;
#[cfg(unix)]
mod linking;
mod manual;
mod quantizing;
#[cfg(unix)]
mod registry;
#[cfg(unix)]
mod remote;
#[cfg(unix)]
mod remote_mocks;
mod running;
#[cfg(target_os = "linux")]
mod self_test;
mod signals;
#[cfg(unix)]
mod signing;
mod sizes;
mod verifying;

use migx_tests::prelude::*;
use onnx_protobuf::{StringStringEntryProto, tensor_proto::DataLocation};
use serde_json::Value as Json;
use std::fs;
use std::process::Command;

/// One program is enough for most of these tests, and halves their time.
const ONE_TARGET: &str =
    if cfg!(target_arch = "aarch64") { "--target cpu:aarch64" } else { "--target cpu:x86-64-v3" };

/// A folder in which commands run, with `model.onnx` in it.
struct Desk(Folder);

impl Desk {
    /// The model is [`scaled_sum`] with a factor of 2.
    fn new() -> Self {
        Self::with(&scaled_sum(2.0))
    }

    fn with(model: &Model) -> Self {
        let desk = Self(Folder::new());
        model.save(&desk.0.join("model.onnx"));
        desk
    }

    /// The words of `line` are parted by spaces. No setting of the user's reaches the command.
    fn command(&self, line: &str) -> Command {
        let mut command = migx_aot();
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            let is_setting =
                ["AWS_", "MIGX_CACHE", "MIGX_REMOTE"].iter().any(|start| upper.starts_with(start));
            if is_setting || upper.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.env("DOCKER_CONFIG", self.0.join("docker"));
        command.current_dir(&*self.0).args(line.split_whitespace());
        command
    }

    fn run(&self, line: &str) -> Outcome {
        self.command(line).outcome()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Json {
        self.run(&format!("{line} --json")).json()
    }

    /// Builds `model.onnx` for one target.
    #[track_caller]
    fn build(&self, flags: &str) -> Json {
        self.json(&format!("build model.onnx {ONE_TARGET} {flags}"))
    }

    #[track_caller]
    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.0.join(name).parent().unwrap()).unwrap();
        fs::write(self.0.join(name), contents).unwrap();
    }

    /// Makes a `--data` folder for [`scaled_sum`], in which `x` counts from 0 and `y` is all 1.
    fn data(&self, name: &str, batch: usize) {
        let x = Tensor::from_fn(F32, &[batch, 3], |position| position as f64);
        save_inputs(&self.0.join(name), &[x, Tensor::filled(F32, &[batch, 3], 1.0)]);
    }

    fn output(&self, folder: &str) -> Vec<f64> {
        load_outputs(&self.0.join(folder))[0].values()
    }

    /// The paths of the files in a folder.
    fn files(&self, folder: &str) -> Vec<std::path::PathBuf> {
        let mut paths: Vec<_> =
            fs::read_dir(self.0.join(folder)).unwrap().map(|file| file.unwrap().path()).collect();
        paths.sort();
        paths
    }
}

/// `x * [factor, factor + 1, factor + 2] + y`, for inputs of shape `[batch, 3]`: one kernel.
fn scaled_sum(factor: f32) -> Model {
    let model = Model::new(18);
    let [x, y] = ["x", "y"].map(|name| model.input(name, F32, "batch,3"));
    let weights = model.constant(Tensor::f32(&[3], &[factor, factor + 1.0, factor + 2.0]));
    let product = model.node("Mul", [x, weights]).named("scale").output();
    model.output(model.node("Add", [product, y]).named("shift").output());
    model
}

/// Moves a model's one weight into the file at `location`, and returns that file's contents.
fn externalize(model: &Model, location: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    model.edit(|graph| {
        let weight = &mut graph.initializer[0];
        bytes = std::mem::take(&mut weight.raw_data);
        weight.data_location = DataLocation::EXTERNAL.into();
        let (key, value) = ("location".into(), location.into());
        weight.external_data.push(StringStringEntryProto { key, value, ..Default::default() });
    });
    bytes
}

#[track_caller]
fn assert_wrong_usage(outcome: &Outcome, phrase: &str) {
    assert!(outcome.status == Some(2) && outcome.stderr.contains(phrase), "{outcome}");
}

/// Writes a shell script that stands in for the C compiler.
#[cfg(unix)]
fn script(desk: &Desk, body: &str) -> std::path::PathBuf {
    desk.write("compiler.txt", format!("#!/bin/sh\n{body}\n"));
    // Another thread's fork could hold a file that this process wrote, which keeps it from running.
    Command::new("install")
        .args(["compiler.txt", "compiler"])
        .current_dir(&*desk.0)
        .outcome()
        .succeeds();
    desk.0.join("compiler")
}
