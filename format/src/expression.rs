//! Size expressions: signed 64-bit arithmetic over symbols.

use crate::Symbol;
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

impl Operator {
    /// The result, or `None` on overflow.
    pub fn apply(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::FloorDivide if right == 0 => Some(0),
            Self::FloorDivide => {
                let quotient = left.checked_div(right)?;
                Some(quotient - i64::from(left % right != 0 && (left < 0) != (right < 0)))
            }
            Self::Remainder if right == 0 => Some(left),
            Self::Remainder => {
                let remainder = left.wrapping_rem(right);
                let signs_differ = remainder != 0 && (remainder < 0) != (right < 0);
                Some(if signs_differ { remainder + right } else { remainder })
            }
            Self::Minimum => Some(left.min(right)),
            Self::Maximum => Some(left.max(right)),
            Self::Equal => Some(i64::from(left == right)),
            Self::Less => Some(i64::from(left < right)),
        }
    }
}

/// An entry of a validated table as a formula, such as `past + sequence`.
///
/// Variables are written `v0`, `v1` and so on. Deep parts are elided, since a table that shares
/// operands can spell a formula of exponential length.
pub fn describe(table: &[Expression], symbols: &[Symbol], id: ExpressionId) -> String {
    describe_at(table, symbols, id, 0)
}

fn describe_at(table: &[Expression], symbols: &[Symbol], id: ExpressionId, depth: u32) -> String {
    const MOST_DEPTH: u32 = 6;
    let operand = |id| describe_at(table, symbols, id, depth + 1);
    let formula = match table[id as usize] {
        Expression::Constant(value) => return value.to_string(),
        Expression::Symbol(symbol) => {
            return match symbols.get(symbol as usize) {
                Some(symbol) => symbol.name.clone(),
                None => format!("v{}", symbol as usize - symbols.len()),
            };
        }
        _ if depth == MOST_DEPTH => return "...".into(),
        Expression::Select(condition, then, otherwise) => {
            format!("{} ? {} : {}", operand(condition), operand(then), operand(otherwise))
        }
        Expression::Binary(operator, left, right) => {
            let (left, right) = (operand(left), operand(right));
            let sign = match operator {
                Operator::Minimum => return format!("min({left}, {right})"),
                Operator::Maximum => return format!("max({left}, {right})"),
                Operator::Add => "+",
                Operator::Subtract => "-",
                Operator::Multiply => "*",
                Operator::FloorDivide => "//",
                Operator::Remainder => "%",
                Operator::Equal => "==",
                Operator::Less => "<",
            };
            format!("{left} {sign} {right}")
        }
    };
    if depth == 0 { formula } else { format!("({formula})") }
}
