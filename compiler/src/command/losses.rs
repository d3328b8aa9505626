//! `verify --losses`: what each product loses by being quantised, when all before it are exact.

use super::inputs::InputFlags;
use super::session::{Purpose, SessionFlags};
use super::text::{Page, print_json};
use crate::failure::{Result, wrong_usage};
use crate::passes::quantize::Probe;
use serde_json::json;

/// More would scroll the worst out of sight. The JSON has all.
const MOST_LISTED: usize = 20;

pub(super) fn report(flags: &SessionFlags, inputs: &InputFlags) -> Result<()> {
    let mut options = flags.build_options()?;
    if !(options.quantize.int8 || options.quantize.fp8 || options.quantize.int4_weights) {
        wrong_usage!("--losses takes an ONNX model, with --int8, --fp8 or --int4-weights");
    }
    options.state.clear();
    options.quantize.probe = Some(Probe::Losses);
    let file = flags.build(&flags.file, options)?;
    let mut loaded = flags.load(&file, Purpose::Trial)?;
    let products = &file.interface().signature.outputs;
    let mut totals = vec![[0.0; 2]; products.len()];
    for set in inputs.sets(file.interface(), &file.sizes) {
        for ([lost, whole], sums) in totals.iter_mut().zip(loaded.run(&set?)?) {
            *lost += sums.get(0).to_f64();
            *whole += sums.get(1).to_f64();
        }
    }
    let errors = totals.iter().map(|[lost, whole]| (lost / whole.max(f64::MIN_POSITIVE)).sqrt());
    let mut losses = Vec::from_iter(products.iter().map(|product| &product.name).zip(errors));
    losses.sort_by(|first, second| second.1.total_cmp(&first.1));

    if flags.json {
        let rows = losses.iter().map(|(name, error)| json!({"name": name, "error": error}));
        return print_json(&json!({"losses": Vec::from_iter(rows)}));
    }
    let mut page = Page::default();
    let rows = losses.iter().map(|(name, error)| [format!("{error:.4}"), name.to_string()]);
    let title = "Relative L2 error of each product's result; --keep-float NAME spares one";
    page.section(title, rows.take(MOST_LISTED));
    page.print()
}
