//! `migx-aot run`, and `interpret`, which does the same with the reference interpreter.

use super::flags::{BuildFlags, SizeFlags};
use super::inputs::{InputFlags, Interface};
use super::session::{Packed, Purpose, SessionFlags, milliseconds, unpack};
use super::text::{Page, print_json};
use super::tolerance::shortest;
use crate::build::{ShapeFile, Source};
use crate::failure::{Explain, Failure, Result};
use crate::files::tensor::{self, TensorFormat};
use crate::graph::interpret::{self, PortTensor};
use crate::graph::{Graph, Tensor};
use crate::onnx;
use crate::progress::{Progress, print_warning};
use migx_format::{Provenance, Signature};
use serde_json::json;
use std::path::PathBuf;
use std::time::Instant;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    outputs: OutputFlags,
    /// Add the shapes of the runs to this file, for `build --shapes-from`
    #[arg(long, value_name = "FILE")]
    record_shapes: Option<PathBuf>,
    #[command(flatten)]
    session: SessionFlags,
    #[command(flatten)]
    inputs: InputFlags,
}

#[derive(clap::Args)]
struct OutputFlags {
    /// Write run K to DIR/K/output_I.pb [default: show the first values]
    #[arg(long, short, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// The format of those files [default: pb, and npy too if an --input is]
    #[arg(long, value_name = "FORMAT", requires = "output_dir")]
    output_format: Option<TensorFormat>,
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { session: flags, inputs, .. } = arguments;
    if let Some(path) = &arguments.record_shapes {
        ShapeFile::read_if_present(path)?;
    }
    let file = flags.bundle_file(false)?;
    let interface = file.interface();
    if *inputs == InputFlags::default() && !interface.signature.inputs.is_empty() {
        if arguments.outputs.output_dir.is_some() {
            return Err(Failure::usage(
                "there are no inputs; add --data DIR or --input INPUT=FILE",
            ));
        }
        print_warning("no --data or --input is given, so the inputs are random");
    }
    let purpose =
        if arguments.record_shapes.is_some() { Purpose::RecordShapes } else { Purpose::Run };
    let mut loaded = flags.load(&file, purpose)?;

    let mut runs = Vec::new();
    let mut page = Page::default();
    let mut before = migx_loader::Counters::default();
    for (number, set) in inputs.sets(interface, &file.sizes).enumerate() {
        let set = set?;
        let packed = Packed::new(&set.tensors);
        let start = Instant::now();
        let outputs = set.blame(loaded.context.run(&packed.views()))?;
        let elapsed = start.elapsed();
        let after = loaded.session.counters();
        runs.push(json!({
            "ms": milliseconds(elapsed),
            "launches": after.launches - before.launches,
            "generic_launches": after.generic_launches - before.generic_launches,
            "compiled": after.compiled - before.compiled,
            "cache_hits": after.cache_hits - before.cache_hits,
        }));
        before = after;
        let outputs = unpack(&outputs)?;
        arguments.outputs.write(number, interface.signature, &outputs, inputs)?;
        let title =
            format!("Run {number} on {}: {:.3} ms", loaded.session.target(), milliseconds(elapsed));
        page.section(&title, preview(interface.signature, &outputs));
    }

    if let Some(path) = &arguments.record_shapes {
        // Read again, as another command may have added to it during the runs.
        let mut shapes = ShapeFile::read_if_present(path)?;
        for (shape, runs) in loaded.session.recorded_shapes().shapes() {
            shapes.add(
                shape.into_iter().map(|(name, size)| (name.into(), size as u64)).collect(),
                runs,
            );
        }
        shapes.write(path)?;
    }
    if flags.json {
        let (device, target) = (loaded.session.device().to_string(), loaded.session.target());
        print_json(&json!({"device": device, "target": target, "runs": runs}))
    } else {
        page.print()
    }
}

impl OutputFlags {
    fn write(
        &self,
        number: usize,
        signature: &Signature,
        outputs: &[Tensor],
        inputs: &InputFlags,
    ) -> Result<()> {
        let Some(root) = &self.output_dir else { return Ok(()) };
        let formats: &[TensorFormat] = match &self.output_format {
            Some(format) => std::slice::from_ref(format),
            None if inputs.names_npy_files() => &[TensorFormat::Pb, TensorFormat::Npy],
            None => &[TensorFormat::Pb],
        };
        let folder = root.join(number.to_string());
        std::fs::create_dir_all(&folder).writing(&folder)?;
        for (position, (output, value)) in signature.outputs.iter().zip(outputs).enumerate() {
            for &format in formats {
                let path = folder.join(format!("output_{position}.{}", format.extension()));
                tensor::write(&path, format, &output.name, value)?;
            }
        }
        Ok(())
    }
}

fn preview(signature: &Signature, outputs: &[Tensor]) -> Vec<[String; 3]> {
    const MOST_SHOWN: usize = 8;
    let row = |(output, value): (&migx_format::Output, &Tensor)| {
        let mut first: Vec<String> =
            value.numbers().take(MOST_SHOWN).map(|number| shortest(number.to_f64())).collect();
        first.extend((value.count() > MOST_SHOWN).then(|| "...".into()));
        [output.name.clone(), tensor::type_and_shape(value), first.join(" ")]
    };
    signature.outputs.iter().zip(outputs).map(row).collect()
}

#[derive(clap::Args)]
pub(super) struct InterpretArguments {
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

pub(super) fn interpret(arguments: &InterpretArguments) -> Result<()> {
    let options = arguments.build.options(&arguments.sizes)?;
    let source = Source::open(&arguments.model, &options, &Progress::for_terminal())?;
    let graph = source.import()?;
    let graph = if arguments.optimized { source.optimize(graph)? } else { graph };
    let signature = crate::schedule::signature(&graph);
    let provenance = Provenance { options: source.recorded_options(), ..Provenance::default() };
    let interface = Interface { signature: &signature, provenance: &provenance };
    let sizes = options.sizes.left_open_in(&signature);
    let mut page = Page::default();
    for (number, set) in arguments.inputs.sets(interface, &sizes).enumerate() {
        let set = set?;
        let outputs = set.blame(interpret_tensors(&graph, &set.tensors))?;
        arguments.outputs.write(number, &signature, &outputs, &arguments.inputs)?;
        page.section(&format!("Run {number}"), preview(&signature, &outputs));
    }
    page.print()
}

pub(super) fn interpret_tensors(
    graph: &Graph,
    inputs: &[Tensor],
) -> crate::graph::Result<Vec<Tensor>> {
    let port = |tensor: &Tensor| PortTensor {
        element: tensor.element(),
        shape: tensor.shape().to_vec(),
        data: onnx::pack(tensor),
    };
    let outputs = interpret::run(graph, &inputs.iter().map(port).collect::<Vec<_>>())?;
    Ok(outputs.into_iter().map(|port| onnx::unpack(port.element, port.shape, port.data)).collect())
}
