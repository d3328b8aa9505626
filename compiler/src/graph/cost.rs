//! Rough counts of the operations in scalar code. A loop whose extent is not fixed is taken to run
//! `unknown` times.

use super::{Index, Scalar, ScalarKind, Statement};

impl Scalar {
    /// The index of each reduction in it.
    pub fn reduced_indices(&self) -> Vec<&Index> {
        let mut found = Vec::new();
        for part in self.walk() {
            match part.kind() {
                ScalarKind::Reduce { index, .. } if !found.contains(&index) => found.push(index),
                _ => {}
            }
        }
        found
    }

    pub fn cost(&self, unknown: usize) -> usize {
        let indices = self.reduced_indices();
        let repeats = |part: &Scalar| {
            let around = indices.iter().filter(|index| part.depends_on(index));
            let extents = around.map(|index| index.extent().as_usize().unwrap_or(unknown));
            extents.fold(1, usize::saturating_mul)
        };
        self.walk().into_iter().map(repeats).fold(1, usize::saturating_add)
    }
}

impl Statement {
    pub fn cost(statements: &[Statement], unknown: usize) -> usize {
        let of_list = |body| Self::cost(body, unknown);
        let costs = statements.iter().map(|statement| match statement {
            Self::For(index, body) => {
                of_list(body).saturating_mul(index.extent().as_usize().unwrap_or(unknown))
            }
            // These mostly bisect, or sift a heap.
            Self::While(_, body) => of_list(body).saturating_mul(16),
            Self::If { then, otherwise, .. } => of_list(then).max(of_list(otherwise)),
            other => other
                .expressions()
                .iter()
                .map(|scalar| scalar.cost(unknown))
                .fold(4, usize::saturating_add),
        });
        costs.fold(1, usize::saturating_add)
    }
}
