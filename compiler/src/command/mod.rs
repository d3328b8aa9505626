//! The `migx-aot` command. docs/commands.md is its manual.

mod build;
mod cache;
mod calibrate;
mod depfile;
mod doctor;
pub(crate) mod flags;
mod generation_timing;
mod inputs;
mod inspect;
mod interpret;
mod key;
mod link;
mod locate;
mod losses;
mod migraphx;
mod ops;
mod outputs;
mod perf;
mod progress_bar;
mod reference;
mod registry;
mod resident;
mod run;
pub(crate) mod script;
mod session;
mod sign;
mod state;
mod text;
mod tolerance;
mod tune;
mod values;
mod verify;

pub use build::build_and_report;
pub(crate) use session::open_temporary;

use crate::failure::Result;
use clap::{CommandFactory, Parser};
use std::ffi::OsString;
use std::process::ExitCode;

/// Compiles an ONNX model into one bundle of CPU, NVIDIA and AMD code, and runs it
#[derive(Parser)]
#[command(
    name = "migx-aot",
    bin_name = "migx-aot",
    version = crate::build::COMPILER_IDENTITY,
    after_help = "Examples:
  migx-aot build model.onnx
  migx-aot run model.migx --input x=x.npy --output-dir out

Exit status: 0 success, 1 failure, 2 wrong usage.
Running a bundle runs its machine code: trust it as you would a shared library."
)]
enum Command {
    /// Compile a model, or a folder of models, into bundles
    #[command(
        visible_alias = "compile",
        after_help = "Examples:
  migx-aot build model.onnx -o model.migx
  migx-aot build model.onnx --target cuda:sm_90 --target hip:gfx942 --fp16
  migx-aot build model.onnx --dim batch=1 --dim sequence=1..512:128,384
  migx-aot build encoder.onnx decoder.onnx -o model.migx --state auto
  migx-aot build models/ -o bundles/ --remote-cache s3://bucket/prefix"
    )]
    Build(Box<build::Arguments>),
    /// Run a bundle on input files
    #[command(after_help = "Examples:
  migx-aot run model.migx --input x=x.npy --output-dir out
  migx-aot run model.migx --data set_0 --data set_1 --record-shapes shapes.json")]
    Run(Box<run::Arguments>),
    /// Check a bundle's hashes, and its outputs against files or the reference interpreter
    #[command(after_help = "Examples:
  migx-aot verify model.migx --data test_data_set_0
  migx-aot verify model.onnx --device cuda --fp16 --locate")]
    Verify(Box<verify::Arguments>),
    /// Time a bundle, and each of its kernels
    #[command(after_help = "Examples:
  migx-aot perf model.migx --dim batch=8 --dim sequence=128
  migx-aot perf model.migx --data test_data_set_0 --trace trace.json")]
    Perf(Box<perf::Arguments>),
    /// Time other tilings of a model's kernels, and write the best for `build --tuning`
    #[command(after_help = "Example:
  migx-aot tune model.onnx --device cuda --fp16 --dim batch=8 -o tuning.json
  migx-aot build model.onnx --target cuda:sm_90 --fp16 --dim batch=8 --tuning tuning.json",
        mut_arg("file", |file| file.help("An ONNX model")))]
    Tune(Box<tune::Arguments>),
    /// Measure the ranges of a model's activations on samples, for `build --int8` or `--fp8`
    #[command(after_help = "Example:
  migx-aot calibrate model.onnx --data samples -o calibration.json
  migx-aot build model.onnx --int8 --calibration calibration.json",
        mut_arg("file", |file| file.help("An ONNX model")),
        mut_arg("data", |data| data.num_args(1..).help(
            "Samples: folders of input_I.pb or input_I.npy files, or folders of such folders")))]
    Calibrate(Box<calibrate::Arguments>),
    /// Show what a bundle holds, or why two differ, without running any of it
    #[command(after_help = "Examples:
  migx-aot inspect model.migx --launches
  migx-aot inspect model.migx --graph | dot -Tsvg > model.svg
  migx-aot inspect --diff old.migx new.migx")]
    Inspect(inspect::Arguments),
    /// Turn a bundle's CPU code into an object file, for an application that may not map code
    #[command(after_help = "Examples:
  migx-aot link model.migx -o model.o
  migx-aot link model.migx -o model.o --system ios --symbol my_model")]
    Link(link::Arguments),
    /// Sign a bundle with an OpenSSH key, for `--trust` and the loader to check
    #[command(after_help = "Example:
  migx-aot sign model.migx --key release
  migx-aot run model.migx --trust release.pub --input x=x.npy")]
    Sign(sign::Arguments),
    /// Send a bundle and its signature to an OCI registry
    #[command(after_help = "Examples:
  migx-aot push model.migx registry.example.com/team/model:v2
  migx-aot push model.migx registry.example.com/team/model:v2-image --image")]
    Push(registry::PushArguments),
    /// Fetch a bundle and its signatures from an OCI registry
    #[command(after_help = "Example:
  migx-aot pull registry.example.com/team/model:v2 -o model.migx --trust release.pub")]
    Pull(registry::PullArguments),
    /// Print the cache key of a build, without compiling
    #[command(after_help = "Example:
  migx-aot key model.onnx --target cuda:sm_90 --fp16")]
    Key(Box<key::Arguments>),
    /// List, check or trim the local cache
    #[command(after_help = "Example:
  migx-aot cache gc --max-size 2G")]
    Cache(cache::Arguments),
    /// Show the compilers, drivers and devices that this machine has
    Doctor(doctor::Arguments),
    /// List the supported ONNX operators
    Ops(ops::Arguments),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "Example:
  source <(migx-aot completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Run a model in the reference interpreter
    #[command(hide = true)]
    Interpret(Box<interpret::Arguments>),
}

/// Runs the command with the arguments of the process.
pub fn main() -> ExitCode {
    run(std::env::args_os().collect()).into()
}

/// Runs a command line, whose first word is the program, and returns its exit status.
pub fn run(words: Vec<OsString>) -> u8 {
    let words = migraphx::rescue_file_from_lists(words);
    crate::on_deep_stack(|| match execute(&Command::parse_from(&words)) {
        Ok(()) => 0,
        Err(failure) => {
            text::print_error(&failure);
            failure.exit_status()
        }
    })
}

fn execute(command: &Command) -> Result<()> {
    match command {
        Command::Build(arguments) => build::execute(arguments),
        Command::Run(arguments) => run::execute(arguments),
        Command::Verify(arguments) => verify::execute(arguments),
        Command::Perf(arguments) => perf::execute(arguments),
        Command::Tune(arguments) => tune::execute(arguments),
        Command::Calibrate(arguments) => calibrate::execute(arguments),
        Command::Inspect(arguments) => inspect::execute(arguments),
        Command::Link(arguments) => link::execute(arguments),
        Command::Sign(arguments) => sign::execute(arguments),
        Command::Push(arguments) => registry::push(arguments),
        Command::Pull(arguments) => registry::pull(arguments),
        Command::Key(arguments) => key::execute(arguments),
        Command::Cache(arguments) => cache::execute(arguments),
        Command::Doctor(arguments) => doctor::execute(arguments),
        Command::Ops(arguments) => ops::execute(arguments),
        Command::Interpret(arguments) => interpret::execute(arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Command::command(), "migx-aot", &mut script);
            text::print(&String::from_utf8_lossy(&script))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Command::command().debug_assert();
    }

    #[test]
    fn the_examples_in_the_help_parse() {
        let root = Command::command();
        let helps = root.get_subcommands().chain([&root]).filter_map(clap::Command::get_after_help);
        let text: String = helps.map(|help| format!("{help}\n")).collect();
        let examples: Vec<_> =
            text.lines().filter(|line| line.starts_with("  migx-aot ")).collect();
        assert!(examples.len() > 10);
        for example in examples {
            let words = example.split_whitespace().take_while(|word| *word != "|");
            assert!(Command::try_parse_from(words).is_ok(), "{example}");
        }
    }
}
