//! `migx-aot run`

use super::inputs::InputFlags;
use super::outputs::{OutputFlags, preview};
use super::session::{Packed, Purpose, SessionFlags, unpack};
use super::text::{Page, milliseconds, print_json, print_warning};
use crate::build::ShapeFile;
use crate::failure::{Result, wrong_usage};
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

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { session: flags, inputs, .. } = arguments;
    if let Some(path) = &arguments.record_shapes {
        // A file that cannot be added to is refused before the runs, not after them.
        ShapeFile::read_if_present(path)?;
    }
    let file = flags.bundle_file(false)?;
    let interface = file.interface();
    if *inputs == InputFlags::default() && !interface.signature.inputs.is_empty() {
        if arguments.outputs.output_dir.is_some() {
            wrong_usage!("there are no inputs; add --data DIR or --input INPUT=FILE");
        }
        print_warning("no --data or --input is given, so the inputs are random");
    }
    let purpose =
        if arguments.record_shapes.is_some() { Purpose::RecordShapes } else { Purpose::Run };
    let mut loaded = flags.load(&file, purpose)?;

    let target = loaded.session.target();
    let mut runs = Vec::new();
    let mut page = Page::default();
    let mut before = migx_loader::Counters::default();
    for (number, set) in inputs.sets(interface, &file.sizes).enumerate() {
        let set = set?;
        let packed = Packed::new(&set.tensors);
        let start = Instant::now();
        let outputs = set.blame(loaded.runner().run(&packed.views()))?;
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
        arguments.outputs.write(number, interface, &outputs, inputs)?;
        let title = format!("Run {number} on {target}: {:.3} ms", milliseconds(elapsed));
        page.section(&title, preview(interface, &outputs)?);
    }

    if let Some(path) = &arguments.record_shapes {
        // Read again, as another command may have added to it during the runs.
        let mut shapes = ShapeFile::read_if_present(path)?;
        for (shape, runs) in loaded.session.recorded_shapes().shapes() {
            let sizes = shape.into_iter().map(|(name, size)| (name.into(), size as u64));
            shapes.add(sizes.collect(), runs);
        }
        shapes.write(path)?;
    }
    if flags.json {
        let device = loaded.session.device().to_string();
        print_json(&json!({"device": device, "target": target, "runs": runs}))
    } else {
        page.print()
    }
}
