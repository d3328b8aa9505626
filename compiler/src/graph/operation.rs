//! The closed set of operations. `definition.rs` gives the meaning of most of them.

use super::{Block, Function, Index, Reduction, Scalar, Size, Statement, Symbol, Tensor, Value};

/// A sum of more products of 8-bit differences than this may not fit `I32`.
pub const MOST_EXACT_TERMS: usize = 1 << 15;

/// Values of a half type may be computed with more precision than the type holds; only a
/// `Cast` is sure to round.
#[derive(Clone, Debug, Hash)]
pub enum Operation {
    /// An input of the graph or of a loop's body, or the seed.
    Parameter,
    Constant(Tensor),
    /// A small `I64`, `I32` or `Bool` tensor with these elements, in row-major order.
    Sizes(Vec<Size>),
    /// All operands have the shape of the result.
    Elementwise(Function),
    Reshape,
    /// The operand, with its dimensions written as other sizes that are required to be equal.
    Rename,
    /// Axis `i` of the result is axis `permutation[i]` of the operand.
    Transpose(Vec<usize>),
    /// Index `i` on each axis reads `start + i * step`.
    Slice {
        starts: Vec<Size>,
        steps: Vec<Size>,
    },
    /// Keeps the rank. Each axis of the operand has the result's size, or 1.
    Broadcast,
    Concat {
        axis: usize,
    },
    /// The axes, which ascend, stay in the result with size 1.
    Reduce {
        reduction: Reduction,
        axes: Vec<usize>,
    },
    /// `[batch.., M, K]` times `[K, N]` or `[batch.., K, N]`. The operands have the result's
    /// type, or are 8-bit integers of either sign with an `I32` result.
    MatMul,
    Convolution(Convolution),
    Attention(Attention),
    /// `round(value / scale) + zero`, for operands of the result's shape. It saturates to the zero
    /// point's type, of 8 or 16 bits, and NaN gives the lowest code.
    QuantizeLinear,
    /// `(codes - zero) * scale` in `F32`, for codes, a scale and a zero point of the result's shape.
    DequantizeLinear,
    DequantizeBlocks(DequantizeBlocks),
    Map(Map),
    Routine(Routine),
    /// Sets symbols from the elements of an `I64` tensor. No results.
    ReadSizes(Vec<Symbol>),
    /// No operands or results.
    Require(Requirement),
    If(If),
    Loop(Loop),
}

/// Input `[N, C, space..]`, weights `[O, C / groups, window..]`, result `[N, O, space..]`, with
/// types as for `MatMul`. The input is zero outside its bounds.
#[derive(Clone, Debug, Hash)]
pub struct Convolution {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    /// Before each spatial axis. The result's shape implies the padding after it.
    pub padding: Vec<Size>,
    pub groups: usize,
}

/// `softmax(score(query * key')) * value`, for query `[batch.., M, D]`, key `[batch.., N, D]`
/// and value `[batch.., N, E]`. Further operands have the shape `[batch.., M, N]`.
#[derive(Clone, Debug, Hash)]
pub struct Attention {
    /// Its loads have no indices: operand 0 is the dot product, and operands from 3 on are
    /// the further operands at the same place.
    pub score: Scalar,
    /// Whether a row whose softmax is NaN, as when every score is minus infinity, gives zeros.
    pub zeroes_masked_rows: bool,
    /// What a quantised model multiplies the values by in place of the softmax, which is operand 0
    /// here. It is a whole number of at most 8 bits, and 0 for 0. So are the three operands then.
    pub weight_code: Option<Scalar>,
}

/// Weights `[K, N]` from bytes `[N, blocks, block_size * bits / 8]`, and scales and zero points
/// `[N, blocks]` of the result's type: `(code - zero point) * scale`. It is never folded, so
/// the weights stay small.
#[derive(Clone, Debug, Hash)]
pub struct DequantizeBlocks {
    /// 2, 4 or 8; the lowest bits of a byte come first.
    pub bits: usize,
    pub block_size: usize,
    /// Whether a product with these weights may round its other operand to 8 bits.
    pub allows_rounding: bool,
}

/// Each element of the result is an expression of its indices. Maps fuse with their neighbours.
#[derive(Clone, Debug, Hash)]
pub struct Map {
    pub indices: Vec<Index>,
    pub body: Scalar,
}

/// Statements that run once for each point of a domain, perhaps in parallel, so two points must
/// not touch an element that either of them stores. With no domain, the routine is serial.
#[derive(Clone, Debug, Hash)]
pub struct Routine {
    pub domain: Vec<Index>,
    pub body: Vec<Statement>,
    /// For each result, the operand that it starts as a copy of; otherwise it starts undefined.
    /// There is no copy if nothing else reads that operand afterwards, the body included.
    pub initial: Vec<Option<usize>>,
}

/// Fails the run if the condition is zero.
#[derive(Clone, Debug, Hash)]
pub struct Requirement {
    pub condition: Size,
    /// Each `{}` stands for the next of `values`.
    pub message: String,
    pub values: Vec<Size>,
}

/// No operands. The results are those of the first branch if the condition is not zero, else
/// those of the second.
#[derive(Clone, Debug, Hash)]
pub struct If {
    pub condition: Size,
    pub branches: [Block; 2],
    /// Each is one dimension of a result, and takes its size from the branch that ran.
    pub symbols: Vec<Symbol>,
}

/// The operands are the first values of the parameters, and the body's results the next ones.
/// The node's results are the last, and have the types of the parameters.
#[derive(Clone, Debug, Hash)]
pub struct Loop {
    /// Counts from zero; afterwards it is the number of iterations.
    pub counter: Symbol,
    /// Whether the first iteration runs.
    pub condition: Size,
    /// Whether another one does; evaluated at the end of the body, before any symbol changes.
    pub next_condition: Size,
    pub parameters: Vec<Value>,
    pub body: Block,
    /// Each is one dimension of a parameter, and changes with it.
    pub symbols: Vec<Symbol>,
}

impl Routine {
    /// What its statements evaluate, at any depth.
    pub fn expressions(&self) -> Vec<Scalar> {
        Statement::walk(&self.body).into_iter().flat_map(Statement::expressions).collect()
    }
}

impl Operation {
    pub fn blocks(&self) -> &[Block] {
        match self {
            Self::If(branching) => &branching.branches,
            Self::Loop(repeating) => std::slice::from_ref(&repeating.body),
            _ => &[],
        }
    }

    /// Whether each element of the result is just some element of the one operand.
    pub fn is_remap(&self) -> bool {
        matches!(
            self,
            Self::Reshape
                | Self::Rename
                | Self::Transpose(_)
                | Self::Slice { .. }
                | Self::Broadcast
        )
    }

    pub fn is_contraction(&self) -> bool {
        matches!(self, Self::MatMul | Self::Convolution(_) | Self::Attention(_))
    }

    /// Whether [`super::Node::element`] defines the result.
    pub fn has_definition(&self) -> bool {
        !matches!(
            self,
            Self::Parameter
                | Self::Constant(_)
                | Self::Routine(_)
                | Self::ReadSizes(_)
                | Self::Require(_)
                | Self::If(_)
                | Self::Loop(_)
        )
    }

    /// Whether the node must run even if no result is used.
    pub fn has_effect(&self) -> bool {
        matches!(self, Self::ReadSizes(_) | Self::Require(_) | Self::If(_) | Self::Loop(_))
    }
}
