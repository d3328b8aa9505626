//! Takes a model through a saved bundle: build, run, compare.

use crate::command::{CommandExt, Outcome, migx_aot};
use crate::compare::{Tolerance, difference};
use crate::{Device, Folder, Model, Tensor};
use migx_format::{Contents, ElementType, Entry, Kernel, SectionKind, Writer};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

impl Model {
    /// Builds for the device that `MIGX_TEST_DEVICE` chooses.
    #[track_caller]
    pub fn build(&self, flags: &[&str]) -> Built {
        self.build_for(&Device::chosen(), flags)
    }

    #[track_caller]
    pub fn build_for(&self, device: &Device, flags: &[&str]) -> Built {
        let built = Built::new(self, device, flags);
        built.outcome.clone().succeeds();
        built
    }

    /// For builds that should fail, as in `try_build(&[]).fails_with(&["unsupported"])`.
    pub fn try_build(&self, flags: &[&str]) -> Outcome {
        Built::new(self, &Device::chosen(), flags).outcome
    }

    /// Asserts that a bundle gives these outputs.
    #[track_caller]
    pub fn expect(&self, inputs: &[Tensor], expected: &[Tensor]) {
        self.build(&[]).expect(inputs, expected);
    }

    /// Asserts that a bundle agrees with the reference interpreter.
    #[track_caller]
    pub fn verify(&self, inputs: &[Tensor]) {
        self.build(&[]).verify(&[inputs]);
    }

    /// The outputs of the reference interpreter for each set of inputs.
    #[track_caller]
    pub fn interpret(&self, sets: &[impl AsRef<[Tensor]>]) -> Vec<Vec<Tensor>> {
        let folder = Folder::new();
        let file = folder.join("model.onnx");
        self.save(&file);
        try_interpret(&file, sets).succeeds().outputs
    }
}

fn try_interpret(model: &Path, sets: &[impl AsRef<[Tensor]>]) -> Ran {
    Ran::new(migx_aot().arg("interpret").arg(model), &model.with_file_name("reference"), sets)
}

/// A saved model and its bundle.
pub struct Built {
    pub folder: Folder,
    pub model: PathBuf,
    pub bundle: PathBuf,
    pub device: Device,
    /// How the build went.
    pub outcome: Outcome,
    /// `None` judges each output by its type.
    pub tolerance: Option<Tolerance>,
}

impl Built {
    /// Tries to build; `outcome` says whether it worked.
    pub fn new(source: &Model, device: &Device, flags: &[&str]) -> Self {
        Self::by(device.command(), source, device, flags)
    }

    /// The same, with a command whose environment has been changed.
    pub fn by(mut command: Command, source: &Model, device: &Device, flags: &[&str]) -> Self {
        let folder = Folder::new();
        let (model, bundle) = (folder.join("model.onnx"), folder.join("model.migx"));
        source.save(&model);
        command.arg("build").arg(&model).arg("-o").arg(&bundle).args(flags);
        if !flags.contains(&"--target") {
            command.args(["--target", &device.target()]);
        }
        let tolerance = flags.iter().find_map(|&flag| match flag {
            "--fp16" | "--tf32" => Some(Tolerance::of(ElementType::F16)),
            "--bf16" => Some(Tolerance::of(ElementType::BF16)),
            _ => None,
        });
        let outcome = command.outcome();
        Self { folder, model, bundle, device: device.clone(), outcome, tolerance }
    }

    /// A bundle that was built before, whose model is not at hand.
    pub fn stored(bundle: &Path, device: &Device) -> Self {
        let folder = Folder::new();
        let outcome = migx_aot().arg("inspect").arg(bundle).outcome().succeeds();
        let (model, bundle) = (PathBuf::new(), bundle.to_owned());
        Self { folder, model, bundle, device: device.clone(), outcome, tolerance: None }
    }

    /// Writes the bundle again with another entry over the same weights, code and sources.
    pub fn rewrite(&self, edit: impl FnOnce(&mut Entry)) {
        let file = std::fs::read(&self.bundle).unwrap();
        let contents = Contents::read(&file).unwrap();
        let mut entry = contents.entries[0].clone();
        edit(&mut entry);
        let mut writer = Writer::new(File::create(&self.bundle).unwrap()).unwrap();
        writer.add_weight(contents.section(&file, SectionKind::WEIGHTS)).unwrap();
        writer.add_code(&entry.programs[0].target, contents.section(&file, SectionKind::CODE));
        writer.add_source(str::from_utf8(contents.section(&file, SectionKind::SOURCES)).unwrap());
        writer.finish(&[entry], &Default::default()).unwrap();
    }

    pub fn within(mut self, tolerance: Tolerance) -> Self {
        self.tolerance = Some(tolerance);
        self
    }

    /// `migx-aot SUBCOMMAND BUNDLE --device DEVICE`, to add arguments to.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = self.device.command();
        command.arg(subcommand).arg(&self.bundle).args(["--device", self.device.kind()]);
        command
    }

    /// Runs the sets of inputs in one session, with `--finish never` unless the flags say else.
    pub fn try_run(&self, sets: &[impl AsRef<[Tensor]>], flags: &[&str]) -> Ran {
        let mut command = self.command("run");
        command.args(flags);
        if !flags.contains(&"--finish") {
            command.args(["--finish", "never"]);
        } else if !flags.contains(&"--cache-dir") && !flags.contains(&"--no-cache") {
            command.arg("--no-cache");
        }
        self.run_command(&mut command, sets)
    }

    /// Adds the sets of inputs to a command from `command("run")`, and runs it.
    pub fn run_command(&self, command: &mut Command, sets: &[impl AsRef<[Tensor]>]) -> Ran {
        Ran::new(command.arg("--json"), &self.folder.join("run"), sets)
    }

    #[track_caller]
    pub fn run(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.try_run(&[inputs], &[]).succeeds().outputs.remove(0)
    }

    #[track_caller]
    pub fn expect(&self, inputs: &[Tensor], expected: &[Tensor]) {
        self.expect_all(&[inputs], &[expected], &[]);
    }

    #[track_caller]
    pub fn expect_all(
        &self,
        sets: &[impl AsRef<[Tensor]>],
        expected: &[impl AsRef<[Tensor]>],
        flags: &[&str],
    ) -> Ran {
        let ran = self.try_run(sets, flags);
        if let Some(problem) = self.judge(&ran, expected) {
            panic!("{problem}");
        }
        ran
    }

    /// Asserts that each set of inputs gives the reference interpreter's outputs.
    #[track_caller]
    pub fn verify(&self, sets: &[impl AsRef<[Tensor]>]) -> Ran {
        self.verify_with(sets, &[])
    }

    #[track_caller]
    pub fn verify_with(&self, sets: &[impl AsRef<[Tensor]>], flags: &[&str]) -> Ran {
        self.expect_all(sets, &try_interpret(&self.model, sets).succeeds().outputs, flags)
    }

    /// Says what is wrong with the build, or with a run beside the interpreter, if anything is.
    pub fn problem(&self, sets: &[impl AsRef<[Tensor]>], flags: &[&str]) -> Option<String> {
        let reference = try_interpret(&self.model, sets);
        match [&self.outcome, &reference.outcome].into_iter().find(|it| !it.is_success()) {
            Some(failure) => Some(failure.to_string()),
            None => self.judge(&self.try_run(sets, flags), &reference.outputs),
        }
    }

    /// Says what is wrong with a run, if anything is.
    pub fn judge(&self, ran: &Ran, expected: &[impl AsRef<[Tensor]>]) -> Option<String> {
        if let Some(problem) = ran.failure() {
            return Some(format!("on {}: {problem}", self.device));
        }
        assert_eq!(ran.outputs.len(), expected.len(), "sets of outputs");
        for (set, (found, expected)) in ran.outputs.iter().zip(expected).enumerate() {
            assert_eq!(found.len(), expected.as_ref().len(), "the number of outputs");
            for (output, (found, expected)) in found.iter().zip(expected.as_ref()).enumerate() {
                let tolerance = self.tolerance.unwrap_or(Tolerance::of(expected.element));
                if let Some(difference) = difference(found, expected, tolerance) {
                    let (device, command) = (&self.device, &ran.outcome.command);
                    return Some(format!(
                        "on {device}, set {set}, output {output}: {difference}\nfrom: {command}"
                    ));
                }
            }
        }
        None
    }

    /// The kernels of the bundle's first program.
    pub fn kernels(&self) -> Vec<BuiltKernel> {
        let file = std::fs::read(&self.bundle).unwrap();
        let contents = Contents::read(&file).unwrap();
        let read = |kernel: &Kernel| BuiltKernel {
            name: kernel.name.clone(),
            source: contents.source(&file, &kernel.source),
            code: contents.code(&file, kernel.code).to_vec(),
        };
        contents.entries[0].programs[0].kernels.iter().map(read).collect()
    }
}

pub struct BuiltKernel {
    pub name: String,
    pub source: String,
    pub code: Vec<u8>,
}

/// The result of running sets of inputs.
pub struct Ran {
    pub outcome: Outcome,
    /// For each set; empty if the command failed.
    pub outputs: Vec<Vec<Tensor>>,
}

impl Ran {
    fn new(command: &mut Command, folder: &Path, sets: &[impl AsRef<[Tensor]>]) -> Self {
        let _ = std::fs::remove_dir_all(folder);
        for (number, inputs) in sets.iter().enumerate() {
            let data = folder.join(format!("data_{number}"));
            save_inputs(&data, inputs.as_ref());
            command.arg("--data").arg(data);
        }
        let outcome = command.arg("--output-dir").arg(folder).outcome();
        let written = if outcome.is_success() { sets.len() } else { 0 };
        let outputs = (0..written).map(|set| load_outputs(&folder.join(set.to_string())));
        Self { outcome, outputs: outputs.collect() }
    }

    fn failure(&self) -> Option<&Outcome> {
        (!self.outcome.is_success() || self.outcome.has_complaint()).then_some(&self.outcome)
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        if let Some(outcome) = self.failure() {
            panic!("{outcome}");
        }
        self
    }

    /// One counter of `run --json`, such as `launches` or `compiled`, for each set.
    #[track_caller]
    pub fn counter(&self, name: &str) -> Vec<u64> {
        let report = self.outcome.json();
        let runs = report["runs"].as_array().expect("a list of runs");
        runs.iter().map(|run| run[name].as_u64().expect("a counter")).collect()
    }
}

/// Writes a folder for `--data`. The tensors have no names, so they go by position.
pub fn save_inputs(folder: &Path, inputs: &[Tensor]) {
    save_tensors(folder, "input", inputs);
}

pub fn load_outputs(folder: &Path) -> Vec<Tensor> {
    load_tensors(folder, "output")
}

/// Writes `KIND_0.pb`, `KIND_1.pb` and so on.
pub fn save_tensors(folder: &Path, kind: &str, tensors: &[Tensor]) {
    std::fs::create_dir_all(folder).unwrap();
    for (position, tensor) in tensors.iter().enumerate() {
        tensor.save("", &folder.join(format!("{kind}_{position}.pb")));
    }
}

pub fn load_tensors(folder: &Path, kind: &str) -> Vec<Tensor> {
    (0..)
        .map(|position| folder.join(format!("{kind}_{position}.pb")))
        .take_while(|file| file.exists())
        .map(|file| Tensor::load(&file))
        .collect()
}
