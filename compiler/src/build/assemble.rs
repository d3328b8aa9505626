//! The compiler's stages, in order, ending in a bundle.

use super::compile::{Compiler, Piece};
use super::file_names::{extensions, file_stem, folder_name};
use super::notes::{Notes, ProgramNotes};
use super::{BuildEnvironment, Recipe, listed};
use crate::backend::{self, LowerError, Lowered};
use crate::failure::{Explain, Result};
use crate::graph::{ElementType, Graph, Node, Operation};
use crate::schedule::schedule;
use crate::settings::Settings;
use migx_finish::{Code, Toolchain};
use migx_format::{Digest, Entry, Kernel, ListedCode, Program, Writer};
use std::collections::BTreeSet;
use std::fs;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;

/// One target's program, before its kernels are compiled.
struct Draft<'a> {
    lowered: Lowered,
    toolchain: &'a Toolchain,
    /// For each kernel, the sizes to compile it for besides the generic form.
    listed: Vec<BTreeSet<Vec<i64>>>,
}

/// Writes the bundle into an empty file. Returns its digest, and how many kernels were compiled.
pub(super) fn assemble(
    recipe: &Recipe,
    settings: &Settings,
    file: impl Write + Seek,
    path: &Path,
    environment: &BuildEnvironment,
) -> Result<(Digest, usize)> {
    let model = &recipe.model;
    let progress = &*environment.progress;
    progress.stage("importing");
    let graph = model.import()?;
    dump(environment, "imported.txt", || graph.to_string())?;
    progress.stage("optimising");
    let (graph, state) = model.separate_state(graph)?;
    let graph = model.optimize(graph)?;
    dump(environment, "optimized.txt", || graph.to_string())?;
    let signature = backend::signature(&graph);
    let recorded = &model.recorded_shapes;
    let shapes = model.bounds.listed_shapes(&signature, &state.lengths, recorded, progress)?;

    let mut writer = Writer::new(BufWriter::new(file)).writing(path)?;
    let mut drafts = Vec::new();
    for toolchain in toolchains_for(recipe, &graph) {
        progress.stage(&format!("scheduling for {}", toolchain.target()));
        let lowered = lower(settings, &graph, toolchain, &mut writer, path, environment)?;
        dump_sources(environment, &lowered)?;
        let tilings = || format!("{:#}\n", serde_json::json!(settings.tuning.survey()));
        dump(environment, &format!("{}/tilings.json", folder_name(toolchain.target())), tilings)?;
        let macros: Vec<_> = lowered.kernels.iter().map(|kernel| &kernel.size_macros[..]).collect();
        let listed = listed::sizes_by_kernel(&lowered.program, &macros, &shapes, &state.lengths);
        drafts.push(Draft { lowered, toolchain, listed });
    }
    drop(graph);

    let compiler = Compiler::new(environment);
    let codes = compiler.compile_all(&drafts.iter().flat_map(Draft::pieces).collect::<Vec<_>>())?;
    progress.stage("writing");
    let mut codes = codes.into_iter();
    let mut notes = Notes::default();
    let programs =
        drafts.into_iter().map(|draft| draft.complete(&mut codes, &mut writer, &mut notes));
    let entry = Entry { name: "main".into(), signature, programs: programs.collect() };
    writer.set_states(vec![state]);
    writer.set_metadata(vec![model.onnx.metadata.clone()]);
    writer.set_notes(serde_json::json!(notes).to_string());
    let (_, digest) = writer.finish(&[entry], &recipe.provenance).writing(path)?;
    Ok((digest, compiler.compiled()))
}

fn toolchains_for<'a>(recipe: &'a Recipe, graph: &Graph) -> impl Iterator<Item = &'a Toolchain> {
    let integers = multiplies_integers(&graph.nodes);
    let targets: BTreeSet<_> =
        recipe.model.targets.iter().flat_map(|choice| choice.targets(integers)).collect();
    targets
        .into_iter()
        .filter_map(|target| recipe.toolchains.iter().find(|tool| *tool.target() == target))
}

fn multiplies_integers(nodes: &[Node]) -> bool {
    nodes.iter().any(|node| match &node.operation {
        Operation::MatMul | Operation::Convolution(_) => {
            matches!(node.operands[0].element(), ElementType::I8 | ElementType::U8)
        }
        Operation::If(choice) => {
            choice.branches.iter().any(|branch| multiplies_integers(&branch.nodes))
        }
        Operation::Loop(repetition) => multiplies_integers(&repetition.body.nodes),
        _ => false,
    })
}

/// Weights go to the file as they are packed, so only one at a time is in memory.
fn lower(
    settings: &Settings,
    graph: &Graph,
    toolchain: &Toolchain,
    writer: &mut Writer<impl Write + Seek>,
    path: &Path,
    environment: &BuildEnvironment,
) -> Result<Lowered> {
    let target = toolchain.target();
    let cannot_build = || format!("cannot build for {target}");
    let schedule = schedule(graph, settings.precision, !target.is_cpu()).explain(cannot_build)?;
    dump(environment, &format!("{}/schedule.txt", folder_name(target)), || schedule.to_string())?;
    let mut store = |bytes: &[u8]| writer.add_weight(bytes);
    let mut lowered = match backend::lower(graph, &schedule, target, &settings.tuning, &mut store) {
        Err(LowerError::Weights(error)) => return Err(error).writing(path),
        other => other.explain(cannot_build)?,
    };
    lowered.program.options = migx_finish::default_options(target);
    lowered.program.least_driver = toolchain.least_driver();
    Ok(lowered)
}

impl Draft<'_> {
    /// Each kernel's generic form, followed by its listed ones.
    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        self.lowered.kernels.iter().zip(&self.listed).flat_map(move |(kernel, listed)| {
            let sizes = [&[][..]].into_iter().chain(listed.iter().map(Vec::as_slice));
            let toolchain = self.toolchain;
            let options = &self.lowered.program.options[..];
            sizes.map(move |sizes| Piece { toolchain, options, kernel, sizes })
        })
    }

    /// Takes the code of [`Self::pieces`], in their order.
    fn complete(
        self,
        codes: &mut impl Iterator<Item = Code>,
        writer: &mut Writer<impl Write + Seek>,
        notes: &mut Notes,
    ) -> Program {
        let Lowered { mut program, kernels, nodes, missed_fusions } = self.lowered;
        let target = program.target.clone();
        notes.programs.insert(target.to_string(), ProgramNotes { nodes, missed_fusions });
        for (kernel, listed) in kernels.into_iter().zip(self.listed) {
            let generic = codes.next().expect("each kernel has been compiled");
            let mut add_code = |bytes: &[u8]| writer.add_code(&target, bytes);
            let code = add_code(&generic.object);
            let portable_code = generic.portable.as_deref().map(&mut add_code);
            let listed = listed.into_iter().zip(&mut *codes);
            let listed = listed
                .map(|(sizes, code)| ListedCode { sizes, code: add_code(&code.object) })
                .collect();
            let source = kernel.pieces.iter().map(|piece| writer.add_source(piece)).collect();
            let name = kernel.name;
            let size_macros = kernel.size_macros;
            program.kernels.push(Kernel { name, code, portable_code, source, size_macros, listed });
        }
        program
    }
}

fn dump_sources(environment: &BuildEnvironment, lowered: &Lowered) -> Result<()> {
    let Program { target, options, .. } = &lowered.program;
    let (folder, (extension, _)) = (folder_name(target), extensions(target));
    dump(environment, &format!("{folder}/options.txt"), || options.join(" ") + "\n")?;
    for (position, kernel) in lowered.kernels.iter().enumerate() {
        let name = format!("{folder}/{}.{extension}", file_stem(position, &kernel.name));
        dump(environment, &name, || kernel.pieces.concat())?;
    }
    Ok(())
}

fn dump(environment: &BuildEnvironment, name: &str, text: impl FnOnce() -> String) -> Result<()> {
    let Some(folder) = &environment.dump else { return Ok(()) };
    let path = folder.join(name);
    fs::create_dir_all(crate::files::folder_of(&path))
        .and_then(|()| fs::write(&path, text()))
        .writing(&path)
}
