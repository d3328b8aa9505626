//! The compiler's picture of a model: tensors with symbolic sizes, and a small set of operations.

/// Makes a type that points to shared data compare and hash as one field of that data does.
macro_rules! identified_by {
    ($name:ident, $field:ident) => {
        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.0.$field == other.0.$field
            }
        }
        impl Eq for $name {}
        impl std::hash::Hash for $name {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.0.$field.hash(state);
            }
        }
    };
}

/// Orders a type by a key, which must be equal just where the values are.
macro_rules! ordered_by {
    ($name:ident, $key:expr) => {
        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }
        impl Ord for $name {
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                $key(self).cmp(&$key(other))
            }
        }
    };
}

mod builder;
mod cost;
mod definition;
mod element;
mod function;
pub mod interpret;
mod node;
mod number;
mod operation;
mod scalar;
mod simplify;
mod size;
mod statement;
mod substitute;
mod tensor;
mod text;
mod uses;
mod verify;

pub use builder::{Builder, Iteration, MOST_AXES, OpenBlock, OpenLoop, Operand, Varying};
pub use definition::reshape_groups;
pub use element::{Element, ElementType};
pub use function::{Binary, Function, Reduction, Unary};
pub use node::{Block, Node, TensorType, Value};
pub use number::Number;
pub use operation::{
    Attention, Convolution, DequantizeBlocks, If, Loop, MOST_EXACT_TERMS, Map, Operation,
    Requirement, Routine,
};
pub use scalar::{Local, Scalar, ScalarKind};
pub use size::{Atom, AtomKind, Index, Size, Symbol, Term, is_inside};
pub use statement::Statement;
pub use substitute::{Closures, Operands, Substitution};
pub use tensor::Tensor;
pub use uses::Uses;

use migx_format::{FrozenInput, Role};

/// A whole model. Only [`Builder`] makes or changes one.
#[derive(Clone, Debug)]
pub struct Graph {
    /// Names and ranges of the dynamic dimensions; [`Symbol::Input`] counts in this list.
    pub symbols: Vec<migx_format::Symbol>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub frozen: Vec<FrozenInput>,
    /// The parameter that [`Builder::seed`] gives, if the model draws random numbers.
    pub seed: Option<Value>,
    /// The nodes that run, in order. Constant nodes are in no list; their users hold them.
    pub nodes: Vec<Node>,
    /// Where numbering resumes when a pass adds to the graph.
    counters: builder::Counters,
}

impl Graph {
    /// The id of every [`Symbol::Variable`] is below this.
    pub fn variable_count(&self) -> u32 {
        self.counters.variables
    }
}

/// An input or output as the user sees it.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub element: ElementType,
    pub shape: Vec<Size>,
    /// Has the port's type and shape, but for types under 8 bits: those are the packed bytes,
    /// as a `U8` vector.
    pub value: Value,
    pub role: Role,
}

/// Why a graph cannot be built or evaluated.
#[derive(Clone, Debug, thiserror::Error)]
pub enum GraphError {
    /// The model or its data breaks the ONNX specification.
    #[error("invalid: {0}")]
    Invalid(String),
    /// As `Invalid`, and no other shapes would mend it: a wrong type or attribute, for example.
    #[error("invalid: {0}")]
    Malformed(String),
    #[error("unsupported: {0}")]
    Unsupported(String),
}

pub type Result<T, E = GraphError> = std::result::Result<T, E>;

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(GraphError::Invalid(message.into()))
}

/// A 128-bit structural hash, by which expressions are compared and ordered.
pub fn fingerprint(value: &impl std::hash::Hash) -> u128 {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest128()
}
