//! The bundle format. SPEC.md describes it byte by byte.

mod element;
mod expression;
mod program;
mod signature;
mod target;

pub use element::ElementType;
pub use expression::{Expression, ExpressionId, Operator, SymbolId};
pub use program::*;
pub use signature::*;
pub use target::{CpuLevel, Target};
