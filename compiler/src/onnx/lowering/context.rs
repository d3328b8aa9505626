//! What the nodes of one model share while they are lowered.

use super::item_layout::ItemLayout;
use super::place::Place;
use super::ranges::Ranges;
use crate::graph::{Builder, GraphError, Port, Size, Value, Varying};
use crate::onnx::proto::NodeProto;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub struct Context<'a> {
    pub builder: &'a Builder,
    /// What the node being lowered could not decide.
    pub question: Cell<Option<Question>>,
    pub place: Place,
    pub(super) ranges: Ranges,
    pub(super) likely_ranges: Ranges,
    pub(super) loops: RefCell<HashMap<LoopKey, LoopFindings>>,
    input_names: HashMap<Value, String>,
}

/// A node, its name within the functions that lead to it, and the ranks of what it carries.
type LoopKey = (*const NodeProto, Arc<str>, Vec<usize>);

/// What importing a loop's body has shown about the items that it carries.
#[derive(Clone, Default)]
pub struct LoopFindings {
    pub varying: Varying,
    /// With what the body puts into sequences.
    pub layout: Option<ItemLayout>,
}

/// Something that may decide a rank.
pub struct Question {
    /// 1 or 0.
    pub condition: Size,
    /// What decides the rank, for messages.
    pub subject: &'static str,
    pub fallback: Fallback,
}

/// What to do if both answers work, but give outputs of different ranks.
pub enum Fallback {
    /// Build for this answer.
    Usual(bool),
    /// Ask the user to make this value a constant.
    Freeze(Value),
}

impl Question {
    pub fn condition_for(&self, answer: bool) -> Size {
        if answer { self.condition.clone() } else { self.condition.not() }
    }

    pub fn is_unusual(&self, answer: bool) -> bool {
        matches!(self.fallback, Fallback::Usual(usual) if usual != answer)
    }
}

impl<'a> Context<'a> {
    pub fn new(builder: &'a Builder, inputs: &[Port], ranges: Ranges) -> Self {
        Self {
            builder,
            question: Cell::default(),
            place: Place::default(),
            likely_ranges: ranges.likely(inputs),
            ranges,
            loops: RefCell::default(),
            input_names: inputs
                .iter()
                .map(|port| (port.value.clone(), port.name.clone()))
                .collect(),
        }
    }

    /// The error with which a node gives up until its question is answered.
    pub fn ask(&self, question: Question) -> GraphError {
        let error = GraphError::Unsupported(format!("{} decides a rank", question.subject));
        self.question.set(Some(question));
        error
    }

    /// The error for a `value` that is not constant, with the inputs that would make it so.
    pub fn needed_at_build_time(&self, what: &str, value: &Value) -> GraphError {
        let mut pending = vec![value.clone()];
        let mut seen = HashSet::new();
        let mut flags = BTreeSet::new();
        while let Some(value) = pending.pop() {
            if let Some(name) = self.input_names.get(&value) {
                flags.insert(format!("--freeze {name}=FILE"));
            } else if !value.is_constant() && seen.insert(value.node().id) {
                pending.extend(value.node().reads());
            }
        }
        let remedy = match flags.is_empty() {
            true => "fix the model's dynamic dimensions with --dim".to_owned(),
            false => format!("pass {}", Vec::from_iter(flags).join(" ")),
        };
        GraphError::Unsupported(format!("{what} must be known at build time; {remedy}"))
    }
}
