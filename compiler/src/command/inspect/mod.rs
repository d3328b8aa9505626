//! `migx-aot inspect`, which is safe for any file: it runs none of a bundle's code.

mod difference;
mod drawing;
mod extract;
mod metadata;
mod summary;
mod usage;

use super::inputs::Interface;
use super::text::{Page, print, print_json};
use crate::build::{Products, TargetChoice, entries};
use crate::failure::{Explain, Result, fail};
use crate::files;
use bytes::Bytes;
use migx_format::{
    Contents, Entry, Kernel, Metadata, Program, Provenance, Signature, Span, StateLayout, Target,
};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The bundle
    file: PathBuf,
    /// The second bundle, for --diff
    #[arg(requires = "diff", conflicts_with_all = ["launches", "graph", "extract", "target", "entry"])]
    other: Option<PathBuf>,
    /// Say why two bundles differ
    #[arg(long, requires = "other")]
    diff: bool,
    /// List each launch with the ONNX nodes in it, and the fusions that were missed
    #[arg(long, visible_alias = "kernels")]
    launches: bool,
    /// Print the program as a graph for Graphviz
    #[arg(long, short, visible_alias = "graphviz", conflicts_with_all = ["json", "launches"])]
    graph: bool,
    /// Write the code objects and their sources into this folder
    #[arg(long, value_name = "DIR")]
    extract: Option<PathBuf>,
    /// Which of the bundle's models to show [default: the first]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// Show only this target [default: all; for --launches and --graph, the last]
    #[arg(long)]
    target: Option<TargetChoice>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// A bundle, opened to look at one of its entries.
pub(super) struct Inspected {
    pub(super) bytes: Bytes,
    pub(super) contents: Contents,
    pub(super) provenance: Provenance,
    /// Of the chosen entry, which the rest describes.
    pub(super) position: usize,
    /// The inputs and outputs that a caller sees.
    pub(super) signature: Signature,
    pub(super) entry_provenance: Provenance,
}

impl Inspected {
    fn open(path: &Path) -> Result<Self> {
        Self::new(path, files::read(path)?)
    }

    /// Checks the weights too, before the bundle is vouched for or sent.
    pub(super) fn open_whole(path: &Path) -> Result<Self> {
        let inspected = Self::open(path)?;
        inspected.contents.verify(&inspected.bytes).explain(|| path.display())?;
        Ok(inspected)
    }

    pub(super) fn new(path: &Path, bytes: Bytes) -> Result<Self> {
        let contents = Contents::read(&bytes).map_err(|error| match error {
            migx_format::Error::NotABundle { .. } => {
                files::explain_unreadable(&bytes, "a bundle", error)
            }
            _ => error.to_string(),
        });
        let contents = contents.explain(|| path.display())?;
        let provenance = contents.provenance(&bytes).explain(|| path.display())?;
        let mut bundle = Self {
            bytes,
            contents,
            provenance,
            position: 0,
            signature: Signature::default(),
            entry_provenance: Provenance::default(),
        };
        bundle.turn_to(0);
        Ok(bundle)
    }

    pub(super) fn choose_entry(&mut self, path: &Path, name: Option<&str>) -> Result<()> {
        if let Some(name) = name {
            self.turn_to(self.contents.find_entry(name).explain(|| path.display())?);
        }
        Ok(())
    }

    fn turn_to(&mut self, position: usize) {
        self.position = position;
        self.signature = self.state().outside(&self.entry().signature);
        self.entry_provenance = entries::provenance_of(&self.provenance, &self.entry().name);
    }

    pub(super) fn interface(&self) -> Interface<'_> {
        let roles = &self.contents.roles[self.position];
        Interface { signature: &self.signature, roles, provenance: &self.entry_provenance }
    }

    pub(super) fn entry(&self) -> &Entry {
        &self.contents.entries[self.position]
    }

    fn metadata(&self) -> &Metadata {
        &self.contents.metadata[self.position]
    }

    pub(super) fn state(&self) -> &StateLayout {
        &self.contents.states[self.position]
    }

    fn program(&self, target: &Target) -> Option<&Program> {
        self.entry().programs.iter().find(|program| program.target == *target)
    }

    pub(super) fn code(&self, span: Span) -> &[u8] {
        self.contents.code(&self.bytes, span)
    }

    fn source(&self, kernel: &Kernel) -> String {
        self.contents.source(&self.bytes, &kernel.source)
    }
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let mut bundle = Inspected::open(&arguments.file)?;
    if let Some(other) = &arguments.other {
        return show_differences(bundle, Inspected::open(other)?, arguments.json);
    }
    bundle.choose_entry(&arguments.file, arguments.entry.as_deref())?;
    let all = &bundle.entry().programs;
    let chosen = arguments.target.as_ref().map(|choice| choice.targets(Products::ALL));
    let is_chosen = |program: &&Program| chosen.iter().all(|it| it.contains(&program.target));
    let programs: Vec<&Program> = all.iter().filter(is_chosen).collect();
    let Some(&last) = programs.last() else {
        let targets: Vec<_> = all.iter().map(|program| program.target.to_string()).collect();
        let file = arguments.file.display();
        fail!("{file} has no program for that target; it has {}", targets.join(", "));
    };
    if let Some(folder) = &arguments.extract {
        programs.iter().try_for_each(|program| extract::write(&bundle, program, folder))?;
    }
    if arguments.graph {
        print(&drawing::draw(&bundle.entry().signature, last))
    } else if arguments.json {
        print_json(&summary::json(&bundle, &programs))
    } else if arguments.launches {
        summary::launches(&bundle, last).print()
    } else {
        summary::page(&bundle, &programs).print()
    }
}

fn show_differences(first: Inspected, second: Inspected, as_json: bool) -> Result<()> {
    // Equal digests speak for the weights only once those are checked.
    for (bundle, place) in [(&first, "the first bundle"), (&second, "the second bundle")] {
        bundle.contents.verify(&bundle.bytes).explain(|| place)?;
    }
    let differences = difference::between(first, second);
    if as_json {
        return print_json(&serde_json::json!(differences));
    }
    let mut page = Page::default();
    page.line(if differences.same { "The bundles are the same." } else { "The bundles differ." });
    page.section("Causes", differences.causes.into_iter().map(|cause| [cause]));
    page.section("Effects", differences.effects.into_iter().map(|effect| [effect]));
    page.print()
}
