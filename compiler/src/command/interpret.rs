//! `migx-aot interpret`, which is `run` in the reference interpreter. It serves the tests, and is
//! no part of the documented command line.

use super::flags::{BuildFlags, SizeFlags};
use super::inputs::{InputFlags, Interface, widen};
use super::outputs::{OutputFlags, preview};
use super::progress_bar::ProgressBar;
use super::text::{Page, print_warning};
use crate::build::ConfiguredModel;
use crate::failure::Result;
use crate::graph::interpret::Draw;
use crate::graph::{Graph, Tensor};
use crate::progress::Progress;
use migx_format::Provenance;
use std::path::PathBuf;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// An ONNX model
    model: PathBuf,
    /// Run the passes first, as a build does
    #[arg(long)]
    optimized: bool,
    #[command(flatten)]
    outputs: OutputFlags,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    sizes: SizeFlags,
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let options = arguments.build.options(&arguments.sizes)?;
    let model = ConfiguredModel::open(&arguments.model, &options, &print_warning)?;
    let graph = model.quantize(model.import()?, &print_warning)?;
    let graph = if arguments.optimized { model.optimize(graph)? } else { graph };
    let signature = crate::backend::signature(&graph);
    let provenance = Provenance { options: model.recorded_options(), ..Provenance::default() };
    let roles = crate::backend::roles(&graph);
    let interface = Interface { signature: &signature, roles: &roles, provenance: &provenance };
    let sizes = options.sizes.left_open_in(&signature);
    let mut page = Page::default();
    for (number, set) in arguments.inputs.sets(interface, &sizes).enumerate() {
        let set = set?;
        let draw = Draw { run: number as u64, ..Draw::default() };
        let outputs = set.blame(interpret_tensors(&graph, &set.tensors, draw))?;
        arguments.outputs.write(number, interface, &outputs, &arguments.inputs)?;
        page.section(&format!("Run {number}"), preview(interface, &outputs)?);
    }
    page.print()
}

pub(super) fn interpret_tensors(
    graph: &Graph,
    inputs: &[Tensor],
    draw: Draw,
) -> crate::graph::Result<Vec<Tensor>> {
    let progress = ProgressBar::new();
    progress.stage("interpreting");
    let widened =
        inputs.iter().zip(&graph.inputs).map(|(tensor, port)| widen(tensor, port.element));
    crate::build::interpret_tensors(graph, &Vec::from_iter(widened), draw)
}
