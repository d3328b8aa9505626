//! What a bundle keeps for `inspect` about how it was made. Running needs none of it.

use migx_format::Target;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Stored as JSON. A reader passes over the keys that it does not know.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Notes {
    /// By [`Notes::key`].
    pub(crate) programs: BTreeMap<String, ProgramNotes>,
}

impl Notes {
    /// The target's name, after the position of any entry but the first.
    pub(crate) fn key(entry: usize, target: &Target) -> String {
        if entry == 0 { target.to_string() } else { format!("{entry}/{target}") }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ProgramNotes {
    /// The ONNX nodes in each launch step, in the order of the program's text.
    pub(crate) nodes: Vec<Vec<String>>,
    pub(crate) missed_fusions: Vec<String>,
}
