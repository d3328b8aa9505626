//! Sizes in the bundle's form: a table of expressions, each stored once.

use crate::graph::{self, Atom, AtomKind, Size, Symbol};
use migx_format::{Expression, ExpressionId, Operator, Requirement, SymbolId};
use std::collections::HashMap;

#[derive(Default)]
pub struct Expressions {
    input_symbols: u32,
    pub table: Vec<Expression>,
    ids: HashMap<Expression, ExpressionId>,
    atoms: HashMap<Atom, ExpressionId>,
    /// The graph numbers variables with gaps; the program does not.
    variables: HashMap<Symbol, SymbolId>,
}

impl Expressions {
    pub fn new(input_symbols: usize) -> Self {
        Self { input_symbols: input_symbols as u32, ..Self::default() }
    }

    pub fn variable_count(&self) -> u32 {
        self.variables.len() as u32
    }

    pub fn symbol(&mut self, symbol: Symbol) -> SymbolId {
        let next = self.input_symbols + self.variable_count();
        match symbol {
            Symbol::Input(id) => id,
            Symbol::Variable { .. } => *self.variables.entry(symbol).or_insert(next),
        }
    }

    pub fn size(&mut self, size: &Size) -> ExpressionId {
        if let Some(value) = size.as_constant() {
            return self.intern(Expression::Constant(value));
        }
        let mut sum = None;
        for term in size.terms() {
            let coefficient = term.coefficient.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            let is_needed = coefficient != 1 || term.factors.is_empty();
            let mut product = is_needed.then(|| self.intern(Expression::Constant(coefficient)));
            for atom in &term.factors {
                let factor = self.atom(atom);
                product = Some(self.combine(Operator::Multiply, product, factor));
            }
            sum = product.map(|product| self.combine(Operator::Add, sum, product));
        }
        sum.expect("a size that is not constant has a term")
    }

    pub fn sizes(&mut self, sizes: &[Size]) -> Vec<ExpressionId> {
        sizes.iter().map(|size| self.size(size)).collect()
    }

    pub fn requirement(&mut self, requirement: &graph::Requirement) -> Requirement {
        Requirement {
            condition: self.size(&requirement.condition),
            message: requirement.message.clone(),
            values: self.sizes(&requirement.values),
        }
    }

    fn combine(
        &mut self,
        operator: Operator,
        left: Option<ExpressionId>,
        right: ExpressionId,
    ) -> ExpressionId {
        left.map_or(right, |left| self.intern(Expression::Binary(operator, left, right)))
    }

    fn atom(&mut self, atom: &Atom) -> ExpressionId {
        if let Some(&known) = self.atoms.get(atom) {
            return known;
        }
        let expression = match atom.kind() {
            AtomKind::Symbol(symbol) => Expression::Symbol(self.symbol(*symbol)),
            AtomKind::Select(condition, then, otherwise) => {
                Expression::Select(self.size(condition), self.size(then), self.size(otherwise))
            }
            kind => {
                let (operator, left, right) = kind.as_binary().expect("only kernels know the rest");
                Expression::Binary(operator, self.size(left), self.size(right))
            }
        };
        let id = self.intern(expression);
        self.atoms.insert(atom.clone(), id);
        id
    }

    fn intern(&mut self, expression: Expression) -> ExpressionId {
        *self.ids.entry(expression).or_insert_with(|| {
            self.table.push(expression);
            self.table.len() as ExpressionId - 1
        })
    }
}
