//! `migx-aot build`

use super::depfile;
use super::flags::{ModelFlags, parse_flags};
use super::progress_bar::ProgressBar;
use super::state;
use super::text::{byte_size, count, print_error, print_json, print_note};
use crate::build::{BuildEnvironment, Built, Options, Recipe, entries};
use crate::cache::{EntryKind, Origin};
use crate::failure::{Explain, Failure, Result, fail};
use crate::files;
use crate::progress::Progress;
use clap::Args;
use migx_format::Contents;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Instant;

#[derive(Args)]
pub(super) struct Arguments {
    /// An ONNX model, or a folder to build every .onnx file under. Several models become the
    /// entries of one bundle, named by their files' stems or as NAME=FILE
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// The bundle, or the folder for the bundles [default: beside the first model, ending in .migx]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the files that were read, as rules for make and ninja
    #[arg(long, value_name = "FILE")]
    depfile: Option<PathBuf>,
    /// Write the graph's text and the generated sources into this folder, even if the build fails
    #[arg(long, value_name = "DIR")]
    dump: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: ModelFlags,
}

/// Builds models one after the other, and gathers what the command reports.
struct Batch<'a> {
    arguments: &'a Arguments,
    options: Options,
    environment: BuildEnvironment,
    /// The text of the depfile.
    rules: String,
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let report = build_all(arguments, ProgressBar::new())?;
    if arguments.json {
        print_json(&report)?;
    }
    check_each_model(&report)
}

/// `migx-aot build WORDS --json` for the Python package. It returns the report, and adds the
/// cache's folder for finished kernels.
pub fn build_and_report(
    words: Vec<OsString>,
    on_warning: impl Fn(&str) + Clone + Send + Sync + 'static,
) -> Result<Value> {
    let arguments = parse_flags("migx-aot build", words).map_err(Failure::usage)?;
    let arguments = Arguments { json: true, ..arguments };
    let mut report = crate::on_deep_stack(|| build_all(&arguments, on_warning.clone()))?;
    check_each_model(&report)?;
    let cache = arguments.flags.environment.local_cache()?;
    let store = cache.map(|cache| cache.store(EntryKind::Finished));
    report["finished_kernels"] = json!(store.as_ref().and_then(|store| store.folder().to_str()));
    Ok(report)
}

fn check_each_model(report: &Value) -> Result<()> {
    let models = report["models"].as_array().map_or(&[][..], Vec::as_slice);
    let failures = models.iter().filter(|model| model["error"].is_string()).count();
    if failures > 0 {
        fail!("{failures} of {} failed", count(models.len(), "model", "models"));
    }
    Ok(())
}

fn build_all(arguments: &Arguments, progress: impl Progress + 'static) -> Result<Value> {
    let options = arguments.flags.options()?;
    let environment = arguments.flags.environment.open(progress)?;
    let mut batch = Batch { arguments, options, environment, rules: String::new() };
    let beside = match &arguments.models[..] {
        [folder] if folder.is_dir() => return batch.build_folder(folder),
        [model] => model.with_extension("migx"),
        several => entries::path_in(&several[0]).with_extension("migx"),
    };
    let output = match &arguments.output {
        Some(path) if names_folder(path) => path.join(beside.file_name().unwrap_or_default()),
        other => other.clone().unwrap_or(beside),
    };
    batch.environment.dump.clone_from(&arguments.dump);
    let report = batch.build(&arguments.models, &output)?;
    batch.write_depfile()?;
    Ok(report)
}

fn names_folder(path: &Path) -> bool {
    path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator)
}

impl Batch<'_> {
    /// One bad model does not keep the others from being built.
    fn build_folder(&mut self, root: &Path) -> Result<Value> {
        self.options.sizes.names_are_optional = true;
        let mut reports = Vec::new();
        let mut failures = 0;
        let mut models_by_output = HashMap::new();
        for model in models_under(root)? {
            let relative = model.strip_prefix(root).unwrap_or(&model);
            let output = self.arguments.output.as_deref().unwrap_or(root).join(relative);
            self.environment.dump = self.arguments.dump.as_ref().map(|dump| dump.join(relative));
            let output = output.with_extension("migx");
            let report = match models_by_output.entry(output.clone()).or_insert(model.clone()) {
                first if *first == model => self.build(std::slice::from_ref(&model), &output),
                first => Err(Failure::new(format!(
                    "{} and {} would both become {}; rename one of them",
                    first.display(),
                    model.display(),
                    output.display()
                ))),
            };
            reports.push(report.unwrap_or_else(|failure| {
                print_error(&failure);
                failures += 1;
                json!({"model": model.display().to_string(), "error": failure.to_string()})
            }));
        }
        if failures == 0 {
            self.write_depfile()?;
        }
        Ok(json!({"models": reports}))
    }

    fn write_depfile(&self) -> Result<()> {
        self.arguments.depfile.iter().try_for_each(|path| files::write_output(path, &self.rules))
    }

    fn build(&mut self, models: &[PathBuf], output: &Path) -> Result<Value> {
        let start = Instant::now();
        let outcome = self.build_quietly(models, output);
        self.environment.progress.clear();
        let (recipe, Built { digest, bytes, origin, compiled }) = outcome?;
        let contents = Contents::read(&bytes).explain(|| output.display())?;
        if !self.arguments.json {
            for (position, entry) in contents.entries.iter().enumerate() {
                let owner = if models.len() > 1 { format!("{}: ", entry.name) } else { "".into() };
                for [pair, update] in state::rows(&contents, position) {
                    print_note(&format!("{owner}state {pair}: {update}"));
                }
            }

            let how = match origin {
                Some(Origin::Local) => "from the cache".into(),
                Some(Origin::Remote) => "from the remote cache".into(),
                None => format!("{} compiled", count(compiled, "kernel", "kernels")),
            };
            let size = byte_size(bytes.len() as u64);
            let seconds = start.elapsed().as_secs_f32();
            // Standard output may be where the bundle went.
            print_note(&format!("{}: {size}, {how}, {seconds:.1} s", output.display()));
        }
        let cache = match origin {
            Some(_) => "hit",
            None if self.environment.cache.is_off() => "off",
            None => "miss",
        };
        let entries = contents.entries.iter().enumerate().map(|(position, entry)| {
            json!({"name": entry.name, "state": state::json(&contents, position)})
        });
        Ok(json!({
            "model": models[0].display().to_string(),
            "entries": entries.collect::<Value>(),
            "output": output.display().to_string(),
            "key": recipe.provenance.key.to_string(),
            "digest": digest.to_string(),
            "bytes": bytes.len(),
            "cache": cache,
            "remote": origin == Some(Origin::Remote),
            "compiled": compiled,
            "state": state::json(&contents, 0),
        }))
    }

    fn build_quietly(&mut self, models: &[PathBuf], output: &Path) -> Result<(Recipe, Built)> {
        let recipe = Recipe::open_all(models, &self.options, &self.environment)?;
        if let Some(path) = &self.arguments.depfile {
            let inputs = recipe.files();
            files::check_output(path, &[&inputs[..], &[output.into()]].concat())?;
            self.rules += &depfile::rule(output, &inputs)?;
        }
        let built = recipe.build(output, &self.environment)?;
        Ok((recipe, built))
    }
}

/// In order of name, passing over hidden files and folders, and links to folders.
fn models_under(root: &Path) -> Result<Vec<PathBuf>> {
    let is_visible =
        |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut models = Vec::new();
    let walk = walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(is_visible) {
        let path = entry.reading(root)?.into_path();
        if files::has_model_name(&path) && !path.is_dir() {
            models.push(path);
        }
    }
    if models.is_empty() {
        fail!("there is no .onnx file under {}", root.display());
    }
    Ok(models)
}
