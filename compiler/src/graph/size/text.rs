//! Sizes as text.

use super::{AtomKind, Index, Size, Symbol};
use std::fmt::{Debug, Display, Formatter, Result};

impl Display for Size {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        formatter.write_str(&self.describe(&|id| format!("s{id}")))
    }
}

impl Debug for Size {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        Display::fmt(self, formatter)
    }
}

impl Debug for Index {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        write!(formatter, "i{}<{}", self.id(), self.extent())
    }
}

impl Size {
    /// The size as text, with `name` giving the names of input dimensions.
    pub fn describe(&self, name: &dyn Fn(u32) -> String) -> String {
        self.describe_within(name, &mut 40)
    }

    /// Shared parts would make the text grow exponentially, so it stops when `parts` are used up.
    fn describe_within(&self, name: &dyn Fn(u32) -> String, parts: &mut u32) -> String {
        let Some(left) = parts.checked_sub(1) else { return "...".into() };
        *parts = left;
        let mut text = String::new();
        let (constant, others): (Vec<_>, Vec<_>) =
            self.terms().iter().partition(|term| term.factors.is_empty());
        for term in others.into_iter().chain(constant) {
            text += match (text.is_empty(), term.coefficient < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            let magnitude = term.coefficient.unsigned_abs();
            let number = (magnitude != 1 || term.factors.is_empty()).then(|| magnitude.to_string());
            let factors = term.factors.iter().map(|atom| {
                let function = match atom.kind() {
                    AtomKind::Symbol(Symbol::Input(id)) => return name(*id),
                    AtomKind::Symbol(Symbol::Variable { id, .. }) => return format!("v{id}"),
                    AtomKind::Index(index) => return format!("i{}", index.id()),
                    AtomKind::Data(scalar) => return format!("{scalar:?}"),
                    AtomKind::FloorDivide(..) => "div",
                    AtomKind::Minimum(..) => "min",
                    AtomKind::Maximum(..) => "max",
                    AtomKind::Equal(..) => "equal",
                    AtomKind::Less(..) => "less",
                    AtomKind::Select(..) => "select",
                };
                let operands = atom.kind().operands();
                let operands: Vec<_> =
                    operands.iter().map(|size| size.describe_within(name, parts)).collect();
                format!("{function}({})", operands.join(", "))
            });
            text += &number.into_iter().chain(factors).collect::<Vec<_>>().join("*");
        }
        if text.is_empty() { "0".into() } else { text }
    }
}
