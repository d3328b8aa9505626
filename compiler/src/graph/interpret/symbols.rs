//! The values of symbols, and of the sizes made from them.

use super::invalid;
use crate::graph::{Atom, AtomKind, Result, Size, Symbol};
use std::collections::HashMap;

#[derive(Default)]
pub struct Symbols(HashMap<Symbol, i64>);

impl Symbols {
    pub fn set(&mut self, symbol: Symbol, value: i64) {
        self.0.insert(symbol, value);
    }

    pub fn is_set(&self, symbol: Symbol) -> bool {
        self.0.contains_key(&symbol)
    }

    /// The size must be uniform.
    pub fn evaluate(&self, size: &Size) -> Result<i64> {
        match size.as_constant().or_else(|| self.sum(size, &mut HashMap::new())) {
            Some(value) => Ok(value),
            None => invalid(format!("the size {size} does not fit in 64 bits")),
        }
    }

    pub fn shape(&self, sizes: &[Size]) -> Result<Vec<usize>> {
        let dimension = |size: &Size| match self.evaluate(size)? {
            value @ 0.. => Ok(value as usize),
            value => invalid(format!("the dimension {size} is {value}")),
        };
        sizes.iter().map(dimension).collect()
    }

    fn sum(&self, size: &Size, known: &mut HashMap<Atom, i64>) -> Option<i64> {
        let mut sum = 0i128;
        for term in size.terms() {
            let mut product = term.coefficient;
            for atom in &term.factors {
                product = product.checked_mul(self.atom(atom, known)?.into())?;
            }
            sum = sum.checked_add(product)?;
        }
        sum.try_into().ok()
    }

    fn atom(&self, atom: &Atom, known: &mut HashMap<Atom, i64>) -> Option<i64> {
        if let Some(&value) = known.get(atom) {
            return Some(value);
        }
        let value = match atom.kind() {
            AtomKind::Symbol(symbol) => self.0.get(symbol).copied().unwrap_or(0),
            AtomKind::Select(condition, then, otherwise) => {
                let chosen = if self.sum(condition, known)? != 0 { then } else { otherwise };
                self.sum(chosen, known)?
            }
            kind => {
                let (operator, left, right) = kind.as_binary().expect("the size is uniform");
                operator.apply(self.sum(left, known)?, self.sum(right, known)?)?
            }
        };
        known.insert(atom.clone(), value);
        Some(value)
    }
}
