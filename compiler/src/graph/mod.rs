//! The compiler's picture of a model: tensors with symbolic sizes, and a small set of operations.

mod builder;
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
    Attention, Convolution, Dequantize, If, Loop, Map, Operation, Program, Requirement,
};
pub use scalar::{Local, Scalar, ScalarKind};
pub use size::{Atom, AtomKind, Index, Size, Symbol, Term};
pub use statement::Statement;
pub use substitute::{Operands, Substitution};
pub use tensor::Tensor;
pub use uses::Uses;

use migx_format::FrozenInput;

/// A whole model. Only [`Builder`] makes or changes one.
#[derive(Clone, Debug)]
pub struct Graph {
    /// Names and ranges of the dynamic dimensions; [`Symbol::Input`] counts in this list.
    pub symbols: Vec<migx_format::Symbol>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub frozen: Vec<FrozenInput>,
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

/// A 128-bit structural hash, by which expressions are compared and ordered.
pub fn fingerprint(value: &impl std::hash::Hash) -> u128 {
    struct Bytes(Vec<u8>);
    impl std::hash::Hasher for Bytes {
        fn write(&mut self, bytes: &[u8]) {
            self.0.extend_from_slice(bytes);
        }
        fn finish(&self) -> u64 {
            xxhash_rust::xxh3::xxh3_64(&self.0)
        }
    }
    let mut bytes = Bytes(Vec::with_capacity(128));
    value.hash(&mut bytes);
    xxhash_rust::xxh3::xxh3_128(&bytes.0)
}
