//! What an entry point takes and returns, whatever the target.

use crate::{ElementType, Expression, ExpressionId, Program, SymbolId};
use bincode::{Decode, Encode};

/// One callable model: a signature and a program for each target.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Entry {
    pub name: String,
    pub signature: Signature,
    pub programs: Vec<Program>,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Signature {
    /// The dynamic dimensions. Each appears in at least one input, but for a state's capacity.
    pub symbols: Vec<Symbol>,
    pub expressions: Vec<Expression>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// Checked in order for each new shape.
    pub requirements: Vec<Requirement>,
    /// Inputs of the model that became constants, so that tools can pass over their files.
    pub frozen: Vec<FrozenInput>,
}

/// A dimension whose size comes with the inputs. Both ends of the range are included.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Symbol {
    pub name: String,
    pub minimum: u64,
    pub maximum: u64,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Input {
    pub name: String,
    pub element: ElementType,
    pub shape: Vec<Dimension>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Dimension {
    Fixed(u64),
    Symbol(SymbolId),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Output {
    pub name: String,
    pub element: ElementType,
    /// `None` stands for a size that depends on data.
    pub shape: Vec<Option<ExpressionId>>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct FrozenInput {
    pub name: String,
    /// Its place among the inputs of the model.
    pub position: u32,
}

/// A condition on sizes, without which the program would be wrong or unsafe.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Requirement {
    /// Must not be zero.
    pub condition: ExpressionId,
    /// Each `{}` stands for the next of `values`.
    pub message: String,
    pub values: Vec<ExpressionId>,
}
