//! The compiler's stages, in order, ending in a bundle.

use super::compile::{Piece, compile_all};
use super::dump::Dump;
use super::file_names::{file_stem, folder_name};
use super::notes::{Notes, ProgramNotes};
use super::shape_file::NamedShape;
use super::{BuildEnvironment, ConfiguredModel, Products, Recipe, listed};
use crate::backend::{self, LowerError, Lowered, TiedTables};
use crate::failure::{Explain, Result, fail};
use crate::graph::Graph;
use crate::progress::Progress;
use crate::schedule::schedule;
use crate::settings::Settings;
use migx_finish::{Code, Toolchain};
use migx_format::{
    Digest, Entry, Kernel, ListedCode, Program, Roles, Signature, StateLayout, Writer,
};
use std::collections::BTreeSet;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;

/// A model whose graph is ready for any target.
struct OptimizedModel<'a> {
    model: &'a ConfiguredModel,
    graph: Graph,
    state: StateLayout,
    dump: Dump,
}

/// One entry, before its kernels are compiled.
struct EntryDraft<'a> {
    name: String,
    signature: Signature,
    roles: Roles,
    state: StateLayout,
    programs: Vec<Draft<'a>>,
}

/// One target's program, before its kernels are compiled.
struct Draft<'a> {
    lowered: Lowered,
    toolchain: &'a Toolchain,
    /// For each kernel, the sizes to compile it for besides the generic form.
    listed: Vec<BTreeSet<Vec<i64>>>,
}

/// A bundle that is being written.
struct Assembly<'a, W: Write> {
    recipe: &'a Recipe,
    settings: &'a Settings,
    progress: &'a dyn Progress,
    writer: Writer<BufWriter<W>>,
    /// For messages.
    path: &'a Path,
}

/// Writes the bundle into an empty file. Returns its digest, and how many kernels were compiled.
pub(super) fn assemble(
    recipe: &Recipe,
    settings: &Settings,
    file: impl Write + Seek,
    path: &Path,
    environment: &BuildEnvironment,
) -> Result<(Digest, usize)> {
    let progress = &*environment.progress;
    let mut models = Vec::new();
    for (position, model) in recipe.models.iter().enumerate() {
        let folder = (recipe.models.len() > 1).then(|| file_stem(position, &model.entry_name));
        models.push(optimize(model, Dump::new(environment, folder), progress)?);
    }
    check_recorded_shapes(&models)?;

    let writer = Writer::new(BufWriter::new(file)).writing(path)?;
    let mut assembly = Assembly { recipe, settings, progress, writer, path };
    let tables = TiedTables::find(&Vec::from_iter(models.iter().map(|model| &model.graph)));
    let drafts = models.into_iter().zip(tables).map(|(it, tied)| assembly.draft_entry(it, &tied));
    let drafts = drafts.collect::<Result<Vec<_>>>()?;

    let pieces = drafts.iter().flat_map(|entry| &entry.programs).flat_map(Draft::pieces);
    let (codes, compiled) = compile_all(&pieces.collect::<Vec<_>>(), environment)?;
    let mut codes = codes.into_iter();
    progress.stage("writing");
    let mut writer = assembly.writer;
    writer.set_states(drafts.iter().map(|entry| entry.state.clone()).collect());
    writer.set_roles(drafts.iter().map(|entry| entry.roles.clone()).collect());
    writer.set_metadata(recipe.models.iter().map(|model| model.onnx.metadata.clone()).collect());
    let mut notes = Notes::default();
    let mut entries = Vec::new();
    for (position, draft) in drafts.into_iter().enumerate() {
        let mut programs = Vec::new();
        for program in draft.programs {
            let (program, program_notes) = program.complete(&mut codes, &mut writer);
            notes.programs.insert(Notes::key(position, &program.target), program_notes);
            programs.push(program);
        }
        entries.push(Entry { name: draft.name, signature: draft.signature, programs });
    }
    writer.set_notes(serde_json::json!(notes).to_string());
    let (_, digest) = writer.finish(&entries, &recipe.provenance).writing(path)?;
    Ok((digest, compiled))
}

fn optimize<'a>(
    model: &'a ConfiguredModel,
    dump: Dump,
    progress: &dyn Progress,
) -> Result<OptimizedModel<'a>> {
    progress.stage("importing");
    let graph = model.import()?;
    dump.write("imported.txt", || graph.to_string())?;
    progress.stage("optimising");
    let (graph, state) = model.separate_state(model.quantize(graph, progress)?)?;
    let graph = model.optimize(graph)?;
    dump.write("optimized.txt", || graph.to_string())?;
    Ok(OptimizedModel { model, graph, state, dump })
}

/// Each of several entries takes the recorded shapes that have its dimensions, so some entry must.
fn check_recorded_shapes(models: &[OptimizedModel]) -> Result<()> {
    let is_unused = |it: &OptimizedModel| it.own_recorded_shapes().is_empty();
    if models.len() > 1
        && !models[0].model.recorded_shapes.is_empty()
        && models.iter().all(is_unused)
    {
        fail!("no recorded shape has the dimensions of an entry; record them with these models");
    }
    Ok(())
}

impl OptimizedModel<'_> {
    fn own_recorded_shapes(&self) -> BTreeSet<NamedShape> {
        let mut shapes = self.model.recorded_shapes.clone();
        shapes.retain(|shape| self.model.bounds.has_dimensions_of(shape, &self.graph.symbols));
        shapes
    }
}

impl<'a, W: Write + Seek> Assembly<'a, W> {
    fn draft_entry(
        &mut self,
        optimized: OptimizedModel,
        tied: &TiedTables,
    ) -> Result<EntryDraft<'a>> {
        let recorded = match self.recipe.models.len() {
            1 => optimized.model.recorded_shapes.clone(),
            _ => optimized.own_recorded_shapes(),
        };
        let OptimizedModel { model, graph, state, dump } = optimized;
        let signature = backend::signature(&graph);
        let roles = backend::roles(&graph);
        let lengths = &state.lengths;
        let shapes = model.bounds.listed_shapes(&signature, lengths, &recorded, self.progress)?;
        let mut programs = Vec::new();
        for toolchain in toolchains_for(self.recipe, model, &graph) {
            self.progress.stage(&format!("scheduling for {}", toolchain.target()));
            let lowered = self.lower(&graph, tied, toolchain, &dump)?;
            dump.write_sources(&lowered)?;
            let tilings = || format!("{:#}\n", serde_json::json!(self.settings.tuning.survey()));
            dump.write(&format!("{}/tilings.json", folder_name(toolchain.target())), tilings)?;
            let macros = Vec::from_iter(lowered.kernels.iter().map(|it| &it.size_macros[..]));
            let listed = listed::sizes_by_kernel(&lowered.program, &macros, &shapes, lengths);
            programs.push(Draft { lowered, toolchain, listed });
        }
        Ok(EntryDraft { name: model.entry_name.clone(), signature, roles, state, programs })
    }

    /// Weights go to the file as they are packed, so only one at a time is in memory.
    fn lower(
        &mut self,
        graph: &Graph,
        tied: &TiedTables,
        toolchain: &Toolchain,
        dump: &Dump,
    ) -> Result<Lowered> {
        let settings = self.settings;
        let target = toolchain.target();
        let cannot_build = || format!("cannot build for {target}");
        let packings = tied.packings(target, settings.precision);
        let schedule =
            schedule(graph, settings.precision, target, packings).explain(cannot_build)?;
        dump.write(&format!("{}/schedule.txt", folder_name(target)), || schedule.to_string())?;
        let mut store = |bytes: &[u8]| self.writer.add_weight(bytes);
        let lowered = backend::lower(graph, &schedule, target, settings, &mut store);
        let mut lowered = match lowered {
            Err(LowerError::Weights(error)) => return Err(error).writing(self.path),
            other => other.explain(cannot_build)?,
        };
        lowered.program.options = migx_finish::default_options(target);
        lowered.program.least_driver = toolchain.least_driver();
        Ok(lowered)
    }
}

fn toolchains_for<'a>(
    recipe: &'a Recipe,
    model: &ConfiguredModel,
    graph: &Graph,
) -> Vec<&'a Toolchain> {
    let products = Products::of(graph, model.settings.precision);
    let targets = BTreeSet::from_iter(model.targets.iter().flat_map(|it| it.targets(products)));
    let find = |target| recipe.toolchains.iter().find(|tool| *tool.target() == target);
    targets.into_iter().filter_map(find).collect()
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
    ) -> (Program, ProgramNotes) {
        let Lowered { mut program, kernels, nodes, missed_fusions } = self.lowered;
        let target = program.target.clone();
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
        (program, ProgramNotes { nodes, missed_fusions })
    }
}
