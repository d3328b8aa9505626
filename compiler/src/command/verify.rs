//! `migx-aot verify`

use super::inputs::{InputFlags, InputSet, Interface, numbered_files};
use super::interpret::interpret_tensors;
use super::locate::Bisection;
use super::reference::{Reference, models_beside};
use super::session::{Purpose, SessionFlags};
use super::state::InterpretedState;
use super::text::{Page, count, print, print_json};
use super::tolerance::{Comparison, Tolerance};
use crate::failure::{Explain, Result, fail, wrong_usage};
use crate::graph::interpret::Draw;
use crate::graph::{ElementType, Tensor};
use crate::onnx::DataKind;
use crate::tensor_file;
use migx_format::Program;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The ONNX model behind a bundle, for the interpreter [default: the one beside it]
    #[arg(long = "model", value_name = "FILE")]
    reference: Option<PathBuf>,
    /// After a mismatch, find the first node that goes wrong, by building parts of the model
    #[arg(long, short = 'i', aliases = ["per-instruction", "reduce", "bisect"], short_alias = 'r')]
    locate: bool,
    /// With --int8, --fp8 or --int4-weights, list the products that lose most, and check nothing else
    #[arg(long, conflicts_with_all = ["locate", "reference"])]
    losses: bool,
    #[command(flatten)]
    session: SessionFlags,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    tolerance: Tolerance,
}

/// How the outputs for one set of inputs compare.
#[derive(serde::Serialize)]
struct CheckedRun {
    data: Option<String>,
    against: &'static str,
    outputs: Vec<Comparison>,
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { session: flags, inputs, tolerance, .. } = arguments;
    if arguments.losses {
        return super::losses::report(flags, inputs);
    }
    let file = flags.bundle_file(true)?;
    let interface = file.interface();
    if file.built_with.is_some() && arguments.reference.is_some() {
        wrong_usage!(
            "--model names the model behind a bundle, and a model was given in place of the bundle"
        );
    }
    if arguments.locate && interface.option("state").is_some() {
        wrong_usage!("--locate builds parts of a model, so it needs a build without --state");
    }
    if arguments.locate && interface.option("quantize").is_some() {
        wrong_usage!("a quantised build differs at every product; --losses lists by how much");
    }
    let beside = || models_beside(&flags.file, &file.inspected);
    let models = arguments.reference.clone().map_or_else(beside, |it| vec![it]);
    if file.built_with.is_none() && *inputs == InputFlags::default() && models.is_empty() {
        flags.open_bundle(&file, Purpose::Verify)?;
        return match flags.json {
            true => print_json(&json!({"ok": true, "runs": [], "first_wrong_node": null})),
            false => print(
                "Every byte matches its hash. Nothing was run: add --data DIR or --model FILE for that.\n",
            ),
        };
    }

    let bundle = &file.inspected;
    let mut imported = None;
    let mut state = InterpretedState::default();
    let mut interpret = |set: &InputSet, draw: Draw| -> Result<Vec<Tensor>> {
        let graph = match &imported {
            Some(graph) => graph,
            None => imported.insert(Reference::find(flags, &file, &models)?.open(None)?.import()?),
        };
        let inputs = state.complete(bundle, graph, &set.tensors);
        Ok(state.advance(bundle, graph, set.blame(interpret_tensors(graph, &inputs, draw))?))
    };
    let mut loaded = flags.load(&file, Purpose::Verify)?;
    let mut runs = Vec::new();
    let mut first_wrong_set = None;
    for (run, set) in (0..).zip(inputs.sets(interface, &file.sizes)) {
        let set = set?;
        let found = loaded.run(&set)?;
        let (against, expected) = match expected_files(&set, interface)? {
            Some(expected) => ("files", expected),
            None => ("the interpreter", interpret(&set, Draw { seed: flags.seed, run })?),
        };
        let data = set.folder.as_ref().map(|folder| folder.display().to_string());
        let outputs = tolerance.compare(&file, &loaded.session.target(), &found, &expected)?;
        let run = CheckedRun { data, against, outputs };
        if run.mismatches().next().is_some() {
            first_wrong_set.get_or_insert(set);
        }
        runs.push(run);
    }

    let mut wrong_node = None;
    let mut ending = "--locate finds the first node that goes wrong".to_owned();
    let differs_from_files =
        runs.iter().any(|run| run.against == "files" && run.mismatches().next().is_some());
    if differs_from_files && file.inspected.entry().programs.iter().any(Program::reads_seed) {
        ending =
            "the model draws random numbers, so only files from `run` with the same --seed can \
                  agree; leave out the output files to compare with the interpreter"
                .into();
    }
    if let Some(set) = first_wrong_set.filter(|_| arguments.locate) {
        let bisect = |reference| Bisection { flags, tolerance, reference, set }.first_wrong_node();
        ending = match Reference::find(flags, &file, &models).and_then(bisect) {
            Ok(Some(node)) => wrong_node.insert(node).description(),
            Ok(None) => "the interpreter agrees with a new build, so no node can be blamed".into(),
            Err(failure) => format!("cannot find the first wrong node: {failure}"),
        };
    }
    let mismatches: Vec<String> = runs.iter().flat_map(CheckedRun::mismatches).collect();
    if flags.json {
        print_json(
            &json!({"ok": mismatches.is_empty(), "runs": runs, "first_wrong_node": wrong_node}),
        )?;
    } else {
        print_runs(&runs)?;
    }
    if !mismatches.is_empty() {
        let number = count(mismatches.len(), "output differs", "outputs differ");
        fail!("{number}:\n  {}\n{ending}", mismatches.join("\n  "));
    }
    Ok(())
}

impl CheckedRun {
    fn title(&self) -> &str {
        self.data.as_deref().unwrap_or("The inputs")
    }

    fn mismatches(&self) -> impl Iterator<Item = String> {
        self.outputs.iter().filter_map(|Comparison { name, mismatch, .. }| {
            Some(format!("{}: {name:?}: {}", self.title(), mismatch.as_ref()?))
        })
    }
}

fn print_runs(runs: &[CheckedRun]) -> Result<()> {
    let row = |Comparison { name, mismatch, max_error, rms_error }: &Comparison| {
        let errors = format!("largest error {max_error:.2e}, relative RMS error {rms_error:.2e}");
        let verdict = if mismatch.is_some() { "DIFFERS" } else { "ok" };
        [name.clone(), verdict.into(), mismatch.clone().unwrap_or(errors)]
    };
    let mut page = Page::default();
    for run in runs {
        let title = format!("{}, against {}", run.title(), run.against);
        page.section(&title, run.outputs.iter().map(row));
    }
    page.print()
}

/// A folder's outputs in the bundle's order, or `None` if it has none.
fn expected_files(set: &InputSet, interface: Interface) -> Result<Option<Vec<Tensor>>> {
    let Some(folder) = &set.folder else { return Ok(None) };
    let outputs = interface.outputs();
    let files = numbered_files(folder, "output_")?;
    if files.is_empty() {
        return Ok(None);
    }
    let mut expected = vec![None; outputs.len()];
    for (&number, path) in &files {
        let (name, data) = match outputs.get(number) {
            Some(output) => output.read(path)?,
            None => tensor_file::read_data(path, DataKind::Tensor, None)?,
        };
        // Two outputs may have one name.
        let named = (0..outputs.len())
            .find(|&position| outputs[position].name == name && expected[position].is_none());
        let position = named.unwrap_or(number);
        if let Some(output) = outputs.get(position) {
            expected[position] = Some(output.tensors_for(data).explain(|| path.display())?);
        }
    }
    if files.len() != outputs.len() || expected.iter().any(Option::is_none) {
        let found = count(files.len(), "output file", "output files");
        let folder = folder.display();
        fail!("{folder} has {found}; expected one for each of the {} outputs", outputs.len());
    }
    let unused = Tensor::new(ElementType::U8, vec![0], Vec::new());
    let tensors = expected.into_iter().flatten().flatten();
    Ok(Some(tensors.map(|tensor| tensor.unwrap_or_else(|| unused.clone())).collect()))
}
