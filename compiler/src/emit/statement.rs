//! The statements of routines as source text.

use super::{Store, Writer, scalar_type};
use crate::graph::{Scalar, ScalarKind, Size, Statement};

impl Writer<'_> {
    /// Writes a routine's body. `results` gives the buffer parameter and shape of each result.
    pub fn routine(&mut self, body: &[Statement], results: Vec<(usize, Vec<Size>)>) {
        self.results = results;
        for statement in Statement::walk(body) {
            let mut expressions = statement.expressions();
            if let Statement::Set(local, _) = statement {
                expressions.push((*local).into());
            }
            for scalar in expressions.iter().flat_map(Scalar::walk) {
                if let ScalarKind::Local(local) = scalar.kind()
                    && !self.locals.contains_key(local)
                {
                    let name = self.declare(scalar_type(local.element), "0");
                    self.locals.insert(*local, name);
                }
            }
        }
        self.statements(body);
    }

    /// Each expression gets a scope of its own, as the next statement may change its value.
    fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Set(local, value) => self.assign(&self.locals[local].clone(), value),
                Statement::Store { result, indices, value } => {
                    let (slot, shape) = &self.results[*result];
                    let offset = Size::flatten(indices, shape);
                    let store = Store { slot: *slot, offset, value: value.clone(), follower: None };
                    self.block("", |this| this.store(&store));
                }
                Statement::For(index, body) => {
                    let extent = self.snapshot(&Scalar::size(index.extent()));
                    self.repeat_between(index, "0", &extent, "1", |this| this.statements(body));
                }
                Statement::While(condition, body) => self.block("for (;;)", |this| {
                    let condition = this.snapshot(condition);
                    this.line(format!("if (!{condition}) break;"));
                    this.statements(body);
                }),
                Statement::If { condition, then, otherwise } => {
                    let condition = self.snapshot(condition);
                    self.branch(&condition, [then, otherwise], |this, side| {
                        this.keep_branch();
                        this.statements(side);
                    });
                }
            }
        }
    }

    fn assign(&mut self, name: &str, value: &Scalar) {
        self.block("", |this| {
            let value = this.scalar(value);
            this.line(format!("{name} = {value};"));
        });
    }

    fn snapshot(&mut self, value: &Scalar) -> String {
        let name = self.declare(scalar_type(value.element()), "0");
        self.assign(&name, value);
        name
    }
}
