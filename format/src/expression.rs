//! Size expressions: signed 64-bit arithmetic over symbols.

use bincode::{Decode, Encode};

/// A position in a table of expressions.
pub type ExpressionId = u32;

/// One of the signature's symbols or, counting on from those, one of a program's variables.
pub type SymbolId = u32;

/// An entry of an expression table. Operands come earlier in the same table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Expression {
    Constant(i64),
    Symbol(SymbolId),
    Binary(Operator, ExpressionId, ExpressionId),
    /// The second operand if the first is not zero, else the third.
    Select(ExpressionId, ExpressionId, ExpressionId),
}

/// An operation on two sizes. Overflow is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    /// Rounds toward negative infinity. Division by zero gives zero, as empty tensors need.
    FloorDivide,
    /// `a - FloorDivide(a, b) * b`.
    Remainder,
    Minimum,
    Maximum,
    /// 1 or 0.
    Equal,
    /// 1 or 0.
    Less,
}
