//! `migx-aot key`

use super::flags::ModelFlags;
use super::progress_bar::ProgressBar;
use super::text::{print, print_json};
use crate::build::Recipe;
use crate::failure::Result;
use migx_format::Provenance;
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// An ONNX model, or the entries of one bundle
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// Print one JSON object, with what the key covers
    #[arg(long)]
    json: bool,
    /// Accepted, so that a build's command line can be reused; the key does not depend on it
    #[arg(long, short, hide = true)]
    output: Option<PathBuf>,
    #[command(flatten)]
    flags: ModelFlags,
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let environment = arguments.flags.environment.open(ProgressBar::new())?;
    let provenance =
        Recipe::open_all(&arguments.models, &arguments.flags.options()?, &environment)?.provenance;
    environment.progress.clear();
    if !arguments.json {
        return print(&format!("{}\n", provenance.key));
    }
    print_json(&provenance_json(&provenance))
}

pub(super) fn provenance_json(provenance: &Provenance) -> Value {
    json!({
        "key": provenance.key.to_string(),
        "model_hash": provenance.model.to_string(),
        "options": provenance.options.iter().cloned().collect::<Value>(),
        "tools": provenance.tools.iter().cloned().collect::<Value>(),
    })
}
