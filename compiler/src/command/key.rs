//! `migx-aot key`

use super::flags::ModelFlags;
use super::text::{print, print_json};
use crate::build::Recipe;
use crate::failure::Result;
use crate::progress::Progress;
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// An ONNX model
    model: PathBuf,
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
    let workshop = arguments.flags.workshop.workshop(Progress::for_terminal())?;
    let provenance =
        Recipe::new(&arguments.model, &arguments.flags.options()?, &workshop)?.provenance;
    workshop.progress.clear();
    if !arguments.json {
        return print(&format!("{}\n", provenance.key));
    }
    print_json(&json!({
        "key": provenance.key.to_string(),
        "model_hash": provenance.model.to_string(),
        "options": provenance.options.into_iter().collect::<Value>(),
        "tools": provenance.tools.into_iter().collect::<Value>(),
    }))
}
