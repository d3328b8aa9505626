//! Which sizes each kernel meets at the shapes that are compiled ahead of time.

use migx_format::{
    Argument, Expression, ExpressionId, Launch, Program, Signature, SizeMacro, Step, SymbolId,
};
use std::collections::BTreeSet;

/// For each kernel, the values that its size macros take. Each of `shapes` gives every symbol.
pub(super) fn sizes_by_kernel(
    program: &Program,
    macros: &[&[SizeMacro]],
    shapes: &[Vec<i64>],
) -> Vec<BTreeSet<Vec<i64>>> {
    let mut found = vec![BTreeSet::new(); macros.len()];
    for shape in shapes {
        let unknown = std::iter::repeat_n(None, program.variables as usize);
        let symbols = shape.iter().copied().map(Some).chain(unknown).collect();
        let known = Known { table: &program.expressions, symbols, values: Vec::new() };
        Walk { known, macros, found: &mut found }.steps(&program.steps);
    }
    found
}

/// Whether the loader would take this shape.
pub(super) fn is_allowed(signature: &Signature, shape: &[i64]) -> bool {
    let symbols = shape.iter().copied().map(Some).collect();
    let mut known = Known { table: &signature.expressions, symbols, values: Vec::new() };
    let mut conditions = signature.requirements.iter().map(|requirement| requirement.condition);
    conditions.all(|condition| known.value(condition).is_some_and(|holds| holds != 0))
}

/// The sizes that follow from the input shapes. Those that depend on data are `None`.
struct Known<'a> {
    table: &'a [Expression],
    symbols: Vec<Option<i64>>,
    /// The first entries of the table.
    values: Vec<Option<i64>>,
}

impl Known<'_> {
    fn value(&mut self, id: ExpressionId) -> Option<i64> {
        for position in self.values.len()..=id as usize {
            let value = self.compute(self.table[position]);
            self.values.push(value);
        }
        self.values[id as usize]
    }

    fn compute(&self, expression: Expression) -> Option<i64> {
        let earlier = |id: ExpressionId| self.values[id as usize];
        match expression {
            Expression::Constant(value) => Some(value),
            Expression::Symbol(symbol) => self.symbols[symbol as usize],
            Expression::Binary(operator, left, right) => {
                operator.apply(earlier(left)?, earlier(right)?)
            }
            Expression::Select(condition, then, otherwise) => {
                earlier(if earlier(condition)? != 0 { then } else { otherwise })
            }
        }
    }

    fn set(&mut self, symbol: SymbolId, value: Option<i64>) {
        if std::mem::replace(&mut self.symbols[symbol as usize], value) != value {
            self.values.clear();
        }
    }

    /// Forgets the variables that these steps may set.
    fn forget(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::ReadSizes { variables, .. } => {
                    variables.iter().for_each(|&symbol| self.set(symbol, None))
                }
                Step::Assign(pairs) => pairs.iter().for_each(|&(symbol, _)| self.set(symbol, None)),
                Step::If { then, otherwise, .. } => {
                    [then, otherwise].into_iter().for_each(|steps| self.forget(steps))
                }
                Step::Loop { body, .. } => self.forget(body),
                _ => {}
            }
        }
    }
}

struct Walk<'a> {
    known: Known<'a>,
    macros: &'a [&'a [SizeMacro]],
    found: &'a mut [BTreeSet<Vec<i64>>],
}

impl Walk<'_> {
    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Launch { variants, .. } => drop(self.launch(variants)),
                Step::Assign(pairs) => {
                    let values: Vec<_> =
                        pairs.iter().map(|&(_, id)| self.known.value(id)).collect();
                    pairs
                        .iter()
                        .zip(values)
                        .for_each(|(&(symbol, _), value)| self.known.set(symbol, value));
                }
                Step::ReadSizes { .. } => self.known.forget(std::slice::from_ref(step)),
                Step::If { condition, then, otherwise } => match self.known.value(*condition) {
                    Some(holds) => self.steps(if holds != 0 { then } else { otherwise }),
                    None => [then, otherwise].into_iter().for_each(|steps| self.uncertain(steps)),
                },
                Step::Loop { body, .. } => self.uncertain(body),
                _ => {}
            }
        }
    }

    /// Steps that run an unknown number of times.
    fn uncertain(&mut self, steps: &[Step]) {
        self.known.forget(steps);
        self.steps(steps);
        self.known.forget(steps);
    }

    /// `None` if nothing would run, or if that or a size depends on data.
    fn launch(&mut self, variants: &[Launch]) -> Option<()> {
        for launch in variants {
            if launch.guard.map_or(Some(1), |guard| self.known.value(guard))? == 0 {
                continue;
            }
            let macros = self.macros[launch.kernel as usize];
            if macros.is_empty()
                || launch.grid.iter().any(|&size| self.known.value(size) == Some(0))
            {
                return None;
            }
            let size = |item: &SizeMacro| match launch.arguments[item.argument as usize] {
                Argument::Size(id) => self.known.value(id),
                _ => None,
            };
            self.found[launch.kernel as usize]
                .insert(macros.iter().map(size).collect::<Option<_>>()?);
            return Some(());
        }
        None
    }
}
