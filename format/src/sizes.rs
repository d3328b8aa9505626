//! Evaluating size expressions.

use crate::{Expression, ExpressionId, SymbolId};

/// A size does not fit in a signed 64-bit integer, or depends on a symbol that is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoValue;

/// The values of the symbols, and of the entries of one validated expression table.
///
/// Entries are evaluated on demand, once for each state of the symbols, so the branch that a
/// `Select` passes over cannot overflow. Nothing recurses, however long a chain is.
#[derive(Clone, Debug, Default)]
pub struct Sizes {
    symbols: Vec<Option<i64>>,
    /// Each entry's value, and the epoch in which it was computed.
    values: Vec<(i64, u64)>,
    epoch: u64,
    pending: Vec<ExpressionId>,
}

impl Sizes {
    /// Symbols past those given are zero until they are set.
    pub fn new(symbols: &[i64]) -> Self {
        let symbols = symbols.iter().copied().map(Some).collect();
        Self { symbols, values: Vec::new(), epoch: 0, pending: Vec::new() }
    }

    /// As `new`, but keeps its memory. The table must be the same as before.
    pub fn restart(&mut self, symbols: &[i64]) {
        self.symbols.clear();
        self.symbols.extend(symbols.iter().copied().map(Some));
        self.epoch += 1;
    }

    /// `None` makes the symbol unknown.
    pub fn set(&mut self, symbol: SymbolId, value: Option<i64>) {
        let index = symbol as usize;
        if self.symbols.len() <= index {
            self.symbols.resize(index + 1, Some(0));
        }
        self.symbols[index] = value;
        self.epoch += 1;
    }

    pub fn evaluate(&mut self, table: &[Expression], id: ExpressionId) -> Result<i64, NoValue> {
        if self.values.len() < table.len() {
            self.values.resize(table.len(), (0, u64::MAX));
        }
        if let Ok(value) = self.known(id) {
            return Ok(value);
        }
        self.pending.clear();
        self.pending.push(id);
        while let Some(&next) = self.pending.last() {
            match self.compute(table[next as usize]) {
                Ok(value) => {
                    self.values[next as usize] = (value.ok_or(NoValue)?, self.epoch);
                    self.pending.pop();
                }
                Err(operand) => self.pending.push(operand),
            }
        }
        Ok(self.values[id as usize].0)
    }

    /// The value, if it has one, or the operand to evaluate first.
    fn compute(&self, expression: Expression) -> Result<Option<i64>, ExpressionId> {
        Ok(match expression {
            Expression::Constant(value) => Some(value),
            Expression::Symbol(symbol) => *self.symbols.get(symbol as usize).unwrap_or(&Some(0)),
            Expression::Binary(operator, left, right) => {
                operator.apply(self.known(left)?, self.known(right)?)
            }
            Expression::Select(condition, then, otherwise) => {
                Some(self.known(if self.known(condition)? != 0 { then } else { otherwise })?)
            }
        })
    }

    fn known(&self, id: ExpressionId) -> Result<i64, ExpressionId> {
        let (value, epoch) = self.values[id as usize];
        if epoch == self.epoch { Ok(value) } else { Err(id) }
    }
}
