//! The statements of routines.

use super::{Index, Local, Scalar, Size};

/// Expressions are evaluated when their statement runs, so they see the latest locals and stores.
#[derive(Clone, Debug, Hash)]
pub enum Statement {
    Set(Local, Scalar),
    Store {
        result: usize,
        indices: Vec<Size>,
        value: Scalar,
    },
    /// The body must not change what the extent reads.
    For(Index, Vec<Statement>),
    While(Scalar, Vec<Statement>),
    If {
        condition: Scalar,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
}

impl Statement {
    /// Every statement of a list, nested ones included.
    pub fn walk(statements: &[Statement]) -> Vec<&Statement> {
        let mut found = Vec::new();
        for statement in statements {
            found.push(statement);
            match statement {
                Self::For(_, body) | Self::While(_, body) => found.extend(Self::walk(body)),
                Self::If { then, otherwise, .. } => {
                    found.extend(Self::walk(then));
                    found.extend(Self::walk(otherwise));
                }
                Self::Set(..) | Self::Store { .. } => {}
            }
        }
        found
    }

    pub fn has_loops(statements: &[Statement]) -> bool {
        Self::walk(statements).iter().any(|it| matches!(it, Self::For(..) | Self::While(..)))
    }

    /// The expressions that the statement itself evaluates, its sizes as `I64` scalars.
    pub fn expressions(&self) -> Vec<Scalar> {
        match self {
            Self::Set(_, only) | Self::While(only, _) | Self::If { condition: only, .. } => {
                vec![only.clone()]
            }
            Self::Store { indices, value, .. } => {
                indices.iter().map(Scalar::size).chain([value.clone()]).collect()
            }
            Self::For(index, _) => vec![Scalar::size(index.extent())],
        }
    }
}
