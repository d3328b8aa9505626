//! Which kernels a shape will launch, and with which sizes.
//!
//! A size that a step sets (one read from data, or a loop's counter) is not known before the run
//! and seldom recurs, so a launch that depends on one stays generic.

use super::Key;
use migx_format::{Argument, Expression, ExpressionId, Launch, Program, Sizes, Step};
use std::collections::HashSet;

/// The distinct keys, in the order of their first launch.
pub(super) fn keys(program: &Program, symbols: &[i64]) -> Vec<Key> {
    if program.kernels.iter().all(|kernel| kernel.size_macros.is_empty()) {
        return Vec::new();
    }
    let mut varies: Vec<bool> = Vec::with_capacity(program.expressions.len());
    for expression in &program.expressions {
        let any = |operands: &[ExpressionId]| operands.iter().any(|&id| varies[id as usize]);
        varies.push(match *expression {
            Expression::Constant(_) => false,
            Expression::Symbol(symbol) => symbol as usize >= symbols.len(),
            Expression::Binary(_, left, right) => any(&[left, right]),
            Expression::Select(condition, then, otherwise) => any(&[condition, then, otherwise]),
        });
    }
    let sizes = Sizes::new(symbols);
    let mut scan = Scan { program, varies, sizes, seen: HashSet::new(), keys: Vec::new() };
    scan.block(&program.steps);
    scan.keys
}

struct Scan<'program> {
    program: &'program Program,
    varies: Vec<bool>,
    sizes: Sizes,
    seen: HashSet<Key>,
    keys: Vec<Key>,
}

impl Scan<'_> {
    fn block(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Launch { variants, .. } => {
                    let key = self.variant(variants).and_then(|launch| self.key(launch));
                    self.keys.extend(key.filter(|key| self.seen.insert(key.clone())));
                }
                Step::If { condition, then, otherwise } => match self.known(*condition) {
                    Some(0) => self.block(otherwise),
                    Some(_) => self.block(then),
                    None => [then, otherwise].into_iter().for_each(|steps| self.block(steps)),
                },
                Step::Loop { condition, body } if self.known(*condition) != Some(0) => {
                    self.block(body);
                }
                // The run ends here with an error, and later sizes mean nothing.
                Step::Require(required) if self.known(required.condition) == Some(0) => return,
                _ => {}
            }
        }
    }

    fn variant<'step>(&mut self, variants: &'step [Launch]) -> Option<&'step Launch> {
        for launch in variants {
            if launch.guard.map_or(Some(1), |guard| self.known(guard))? != 0 {
                return Some(launch);
            }
        }
        None
    }

    fn key(&mut self, launch: &Launch) -> Option<Key> {
        let macros = &self.program.kernels[launch.kernel as usize].size_macros;
        let empty = launch.grid.iter().any(|&size| self.known(size).is_some_and(|size| size <= 0));
        if macros.is_empty() || empty {
            return None;
        }
        let sizes = macros.iter().map(|item| match launch.arguments[item.argument as usize] {
            Argument::Size(size) => self.known(size),
            _ => None,
        });
        Some(Key { kernel: launch.kernel, sizes: sizes.collect::<Option<_>>()? })
    }

    fn known(&mut self, id: ExpressionId) -> Option<i64> {
        if self.varies[id as usize] {
            return None;
        }
        self.sizes.evaluate(&self.program.expressions, id).ok()
    }
}
