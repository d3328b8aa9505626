//! Rewrites of the graph, in the order in which they run.

use crate::graph::{Graph, Result};
use crate::settings::Settings;

pub fn run(graph: Graph, _settings: &Settings) -> Result<Graph> {
    Ok(graph)
}
