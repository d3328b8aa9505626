//! Saying what cannot be compiled.

use crate::graph::GraphError;
use std::collections::{HashMap, HashSet};
use std::fmt::{Display, Formatter, Result};

/// Everything in a model that stands in the way.
#[derive(Debug)]
pub struct ImportError {
    pub(super) refusals: Vec<Refusal>,
}

#[derive(Debug)]
pub(super) struct Refusal {
    /// A node's operator and opset, or the input, initializer or output that is at fault.
    subject: String,
    node: Option<String>,
    cause: GraphError,
}

impl Refusal {
    pub fn new(subject: impl Into<String>, cause: GraphError) -> Self {
        Self { subject: subject.into(), node: None, cause }
    }

    pub fn of_node(node: &str, operator: String, cause: GraphError) -> Self {
        Self { subject: operator, node: Some(node.to_owned()), cause }
    }

    /// Whether this is a node that other shapes might have suited.
    pub fn is_misfit(&self) -> bool {
        self.node.is_some() && matches!(self.cause, GraphError::Invalid(_))
    }

    /// The refusal as the message of a failed run.
    pub fn reason(&self) -> String {
        format!("{} (at {})", self.cause, self.node.as_ref().unwrap_or(&self.subject))
    }
}

impl ImportError {
    /// The name of each node that is at fault, with the reason.
    pub fn refused_nodes(&self) -> impl Iterator<Item = (&str, String)> {
        let refusals = self.refusals.iter();
        refusals.filter_map(|refusal| Some((refusal.node.as_deref()?, refusal.cause.to_string())))
    }
}

impl std::error::Error for ImportError {}

impl Display for ImportError {
    /// Nodes that are refused for the same reason share a line, so that a model with the same
    /// fault in each layer does not hide its other faults.
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        let mut lines = Vec::<(String, Vec<String>)>::new();
        let mut places = HashMap::new();
        let mut seen = HashSet::new();
        for Refusal { subject, node, cause } in &self.refusals {
            let text = format!("{subject}: {cause}");
            if !seen.insert((text.clone(), node)) {
                continue;
            }
            let place = *places.entry(text.clone()).or_insert(lines.len());
            if place == lines.len() {
                lines.push((text, Vec::new()));
            }
            lines[place].1.extend(node.iter().map(|name| format!("{name:?}")));
        }
        formatter.write_str("cannot compile the model:")?;
        for (text, nodes) in lines {
            match nodes.len() {
                0 => write!(formatter, "\n  {text}")?,
                1 => write!(formatter, "\n  {text}\n    at the node {}", nodes[0])?,
                count => {
                    write!(formatter, "\n  {text}\n    at {count} nodes: {}", nodes.join(", "))?
                }
            }
        }
        Ok(())
    }
}
