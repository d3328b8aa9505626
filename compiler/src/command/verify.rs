//! `migx-aot verify`

use super::inputs::{InputFlags, InputSet, Interface, numbered_files};
use super::locate::Search;
use super::progress_bar::ProgressBar;
use super::session::{BundleFile, Loaded, Packed, Purpose, SessionFlags, unpack};
use super::state::InterpretedState;
use super::text::{Page, count, print_json, print_warning};
use super::tolerance::{Comparison, Tolerance};
use crate::build::{ConfiguredModel, Options};
use crate::failure::{Failure, Result, fail};
use crate::graph::{Element, ElementType, Graph, Tensor};
use crate::progress::Progress;
use crate::{files, tensor_file};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The ONNX model behind a bundle, for the interpreter [default: the one beside it]
    #[arg(long = "model", value_name = "FILE")]
    reference: Option<PathBuf>,
    /// After a mismatch, find the first node that goes wrong, by building parts of the model
    #[arg(long, short = 'i', aliases = ["per-instruction", "reduce", "bisect"], short_alias = 'r')]
    locate: bool,
    #[command(flatten)]
    pub(super) session: SessionFlags,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    pub(super) tolerance: Tolerance,
}

/// The model behind a bundle.
pub(super) struct Reference {
    pub(super) path: PathBuf,
    /// The bundle's own options.
    pub(super) options: Options,
}

impl Reference {
    /// The graph as imported, before any pass, and in the model's own precision.
    pub(super) fn graph(&self, outputs: Option<Vec<String>>) -> Result<Graph> {
        let options = Options { outputs, ..self.options.clone() };
        ConfiguredModel::open(&self.path, &options, &print_warning)?.import()
    }
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let flags = &arguments.session;
    let file = flags.bundle_file(true)?;
    if file.built_with.is_some() && arguments.reference.is_some() {
        return Err(Failure::usage(
            "--model names the model behind a bundle, and a model was given in place of the bundle",
        ));
    }
    let interface = file.interface();
    if arguments.locate && interface.option("state").is_some() {
        return Err(Failure::usage(
            "--locate builds parts of a model, so it needs a build without --state",
        ));
    }
    let names: Vec<&str> =
        interface.signature.outputs.iter().map(|output| output.name.as_str()).collect();
    if file.built_with.is_none()
        && arguments.inputs == InputFlags::default()
        && arguments.model_paths().is_empty()
    {
        return report_only_hashes(flags, &file);
    }

    let mut loaded = flags.load(&file, Purpose::Verify)?;
    let mut graph = None;
    let contents = &file.inspected.contents;
    let mut state = InterpretedState::default();
    let (mut page, mut reports, mut mismatches, mut first_wrong) =
        (Page::default(), Vec::new(), Vec::new(), None);
    for set in arguments.inputs.sets(interface, &file.sizes) {
        let set = set?;
        let found = run(&mut loaded, &set)?;
        let mut expected = expected_files(&set, interface)?;
        let against = if expected.is_some() { "files" } else { "the interpreter" };
        if expected.is_none() {
            if graph.is_none() {
                graph = Some(arguments.reference(&file)?.graph(None)?);
            }
            if let Some(graph) = &graph {
                let inputs = state.complete(contents, interface, graph, &set.tensors);
                expected =
                    Some(state.advance(contents, graph, set.blame(interpret(graph, &inputs))?));
            }
        }
        let comparisons =
            compare(&arguments.tolerance, interface, &found, &expected.unwrap_or_default());
        let place = set.folder.as_ref().map(|folder| folder.display().to_string());
        let title = place.clone().unwrap_or_else(|| "The inputs".into());
        let rows = names.iter().zip(&comparisons);
        page.section(
            &format!("{title}, against {against}"),
            rows.clone().map(|(name, result)| row(name, result)),
        );
        let wrong = rows.clone().filter_map(|(name, result)| {
            Some(format!("{title}: {name:?}: {}", result.mismatch.as_ref()?))
        });
        mismatches.extend(wrong);
        let outputs = rows.map(|(name, result)| {
            json!({"name": name, "mismatch": result.mismatch, "max_error": result.max_error, "rms_error": result.rms_error})
        });
        reports.push(
            json!({"data": place, "against": against, "outputs": outputs.collect::<Value>()}),
        );
        if !mismatches.is_empty() && first_wrong.is_none() {
            first_wrong = Some(set);
        }
    }

    let search = |set: InputSet| {
        Search { arguments, reference: arguments.reference(&file)?, set }.first_wrong_node()
    };
    let finding = first_wrong.filter(|_| arguments.locate).map(search).transpose();
    if flags.json {
        let node = finding.as_ref().ok().and_then(|finding| finding.as_ref()?.as_ref());
        print_json(
            &json!({"ok": mismatches.is_empty(), "runs": reports, "first_wrong_node": node}),
        )?;
    } else {
        page.print()?;
    }
    if mismatches.is_empty() {
        return Ok(());
    }
    let ending = match finding {
        Ok(None) => "--locate finds the first node that goes wrong".into(),
        Ok(Some(Some(node))) => node.to_string(),
        Ok(Some(None)) => {
            "the interpreter agrees with a new build, so no node can be blamed".into()
        }
        Err(failure) => format!("cannot find the first wrong node: {failure}"),
    };
    fail!(
        "{}:\n  {}\n{ending}",
        count(mismatches.len(), "output differs", "outputs differ"),
        mismatches.join("\n  ")
    )
}

fn report_only_hashes(flags: &SessionFlags, file: &BundleFile) -> Result<()> {
    flags.open_bundle(file, Purpose::Verify)?;
    if flags.json {
        return print_json(&json!({"ok": true, "runs": [], "first_wrong_node": null}));
    }
    let mut page = Page::default();
    page.line(
        "Every byte matches its hash. Nothing was run: add --data DIR or --model FILE for that.",
    );
    page.print()
}

impl Arguments {
    /// The model that the flag names, or those beside the bundle: `m.onnx`, `m.ONNX` and so on.
    fn model_paths(&self) -> Vec<PathBuf> {
        if let Some(path) = &self.reference {
            return vec![path.clone()];
        }
        let bundle = &self.session.file;
        let entries = std::fs::read_dir(files::folder_of(bundle)).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|it| bundle.with_file_name(it.file_name())).collect();
        paths.retain(|path| path.file_stem() == bundle.file_stem() && files::has_model_name(path));
        paths.retain(|path| path.is_file());
        paths.sort();
        paths
    }

    fn reference(&self, file: &BundleFile) -> Result<Reference> {
        if let Some(options) = &file.built_with {
            return Ok(Reference { path: self.session.file.clone(), options: options.clone() });
        }
        let given = self.session.model.build.options(&Default::default())?;
        let options = given.with_recorded(&file.inspected.provenance)?;
        let open = |path: &PathBuf| {
            let model = ConfiguredModel::open(path, &options, &print_warning)?;
            if model.digest(1)? != file.inspected.provenance.model {
                fail!(
                    "the bundle was not built from {}; name its model with --model",
                    path.display()
                );
            }
            Ok((path.clone(), model))
        };
        let Some(found) = self.model_paths().iter().map(open).reduce(Result::or) else {
            fail!(
                "there is nothing to compare with; put output_I.pb files in the --data folder, or add --model FILE.onnx"
            );
        };
        let (path, model) = found?;
        let (built, now) = (&file.inspected.provenance.options, model.recorded_options());
        if let Some(name) = frozen_only_in(built, &now) {
            fail!("the interpreter needs the --freeze {name}=FILE that the build had");
        }
        if let Some(name) = frozen_only_in(&now, built) {
            fail!("the build did not freeze {name:?}; leave out its --freeze");
        }
        Ok(Reference { path, options })
    }
}

/// An input that the `first` options freeze, and the `second` do not, or with another value.
fn frozen_only_in<'a>(
    first: &'a [(String, String)],
    second: &[(String, String)],
) -> Option<&'a str> {
    let mut own = first.iter().filter(|option| !second.contains(option));
    own.find_map(|(name, _)| name.strip_prefix("freeze "))
}

pub(super) fn run(loaded: &mut Loaded, set: &InputSet) -> Result<Vec<Tensor>> {
    unpack(&set.blame(loaded.runner().run(&Packed::new(&set.tensors).views()))?)
}

pub(super) fn interpret_set(graph: &Graph, set: &InputSet) -> Result<Vec<Tensor>> {
    set.blame(interpret(graph, &set.tensors))
}

fn interpret(graph: &Graph, inputs: &[Tensor]) -> crate::graph::Result<Vec<Tensor>> {
    let progress = ProgressBar::new();
    progress.stage("interpreting");
    let inputs = inputs.iter().zip(&graph.inputs).map(|(tensor, port)| widen(tensor, port.element));
    super::interpret::interpret_tensors(graph, &inputs.collect::<Vec<_>>())
}

/// Undoes `--convert-io`.
fn widen(tensor: &Tensor, wanted: ElementType) -> Tensor {
    if tensor.element().is_half() && wanted == ElementType::F32 {
        Tensor::from_numbers(wanted, tensor.shape().to_vec(), tensor.numbers())
    } else {
        tensor.clone()
    }
}

pub(super) fn compare(
    tolerance: &Tolerance,
    interface: Interface,
    found: &[Tensor],
    expected: &[Tensor],
) -> Vec<Comparison> {
    let narrowest = match interface.option("precision") {
        Some("fp16" | "tf32") => ElementType::F16,
        Some("bf16") => ElementType::BF16,
        _ => ElementType::F32,
    };
    let compare = |(found, expected): (&Tensor, &Tensor)| {
        let wanted = if interface.option("convert-io").is_some() {
            expected.element()
        } else {
            found.element()
        };
        tolerance.compare(&widen(found, wanted), expected, narrowest)
    };
    found.iter().zip(expected).map(compare).collect()
}

/// A folder's outputs in the bundle's order, or `None` if it has none.
fn expected_files(set: &InputSet, interface: Interface) -> Result<Option<Vec<Tensor>>> {
    let Some(folder): Option<&Path> = set.folder.as_deref() else { return Ok(None) };
    let outputs = &interface.signature.outputs;
    let files = numbered_files(folder, "output_")?;
    if files.is_empty() {
        return Ok(None);
    }
    let mut expected = vec![None; outputs.len()];
    for (&number, path) in &files {
        let (name, tensor) =
            tensor_file::read(path, outputs.get(number).map(|output| output.element))?;
        // Two outputs may have one name.
        let named = (0..outputs.len())
            .find(|&position| outputs[position].name == name && expected[position].is_none());
        if let Some(slot) = expected.get_mut(named.unwrap_or(number)) {
            *slot = Some(tensor);
        }
    }
    match expected.into_iter().collect::<Option<Vec<_>>>() {
        Some(all) if files.len() == outputs.len() => Ok(Some(all)),
        _ => {
            let found = count(files.len(), "output file", "output files");
            fail!(
                "{} has {found}; expected one for each of the {} outputs",
                folder.display(),
                outputs.len()
            )
        }
    }
}

fn row(name: &str, comparison: &Comparison) -> [String; 3] {
    let Comparison { mismatch, max_error, rms_error } = comparison;
    let errors = || format!("largest error {max_error:.2e}, relative RMS error {rms_error:.2e}");
    let verdict = if mismatch.is_some() { "DIFFERS" } else { "ok" };
    [name.into(), verdict.into(), mismatch.clone().unwrap_or_else(errors)]
}
