//! What a name in an ONNX graph can stand for.

use super::sequence::Sequence;
use crate::graph::{Result, Value};
use crate::onnx::errors::malformed;

#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    Sequence(Sequence),
    /// An optional without a value, or an input that is left out. An optional that has a value
    /// is just that value.
    Absent,
    /// Comes from something that was refused. Nodes that read it are passed over.
    Refused,
}

impl Item {
    pub fn tensor(self) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(value),
            other => malformed!("expected a tensor, but found {}", other.kind()),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Tensor(_) => "a tensor",
            Self::Sequence(_) => "a sequence",
            Self::Absent | Self::Refused => "nothing",
        }
    }
}
