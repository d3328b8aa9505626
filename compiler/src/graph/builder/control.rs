//! Branches and loops.

use super::{Builder, needed};
use crate::graph::{
    Block, GraphError, If, Loop, Operation, Result, Size, Symbol, TensorType, Value,
};

/// What one pass through a loop's body gives.
pub struct Iteration {
    /// The next value of each parameter.
    pub values: Vec<Value>,
    /// Whether to go on.
    pub condition: Size,
}

impl Builder {
    /// Collects the nodes that `body` adds into a block with the results that it returns.
    pub fn block<E>(&self, body: impl FnOnce() -> Result<Vec<Value>, E>) -> Result<Block, E> {
        self.open_block();
        let results = body();
        let block = self.close_block(results.as_ref().map_or(Vec::new(), Vec::clone));
        results.map(|_| block)
    }

    /// Until [`Self::close_block`], new nodes go into a block of their own.
    pub fn open_block(&self) {
        let state = &mut *self.state.borrow_mut();
        state.outer_scopes.push(std::mem::take(&mut state.scope));
    }

    pub fn close_block(&self, results: Vec<Value>) -> Block {
        let state = &mut *self.state.borrow_mut();
        let outer = state.outer_scopes.pop().expect("a block is open");
        Block { nodes: needed(std::mem::replace(&mut state.scope, outer).nodes, &results), results }
    }

    /// The values of `branch(true)` if `condition` is not zero, else those of `branch(false)`.
    /// If the condition is known, only that branch is built.
    pub fn branch<E: From<GraphError>>(
        &self,
        condition: &Size,
        mut branch: impl FnMut(bool) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        if let Some(known) = condition.as_constant() {
            return branch(known != 0);
        }
        let (origin, first_inner) = (self.origin(), self.state.borrow().counters.variables);
        let branches = [self.block(|| branch(true))?, self.block(|| branch(false))?];
        self.set_origin(origin);
        let is_inner = |size: &Size| {
            let inner = |symbol: &Symbol| matches!(symbol, Symbol::Variable { id, .. } if *id >= first_inner);
            size.symbols().iter().any(inner)
        };
        check_alike("the branches give", &branches[0].results, &branches[1].results)?;
        let (mut types, mut symbols) = (Vec::new(), Vec::new());
        for (then, otherwise) in branches[0].results.iter().zip(&branches[1].results) {
            let mut tensor = then.tensor_type().clone();
            for (size, other) in tensor.shape.iter_mut().zip(otherwise.shape()) {
                if size != other || is_inner(size) {
                    symbols.push(self.variable(false));
                    *size = symbols[symbols.len() - 1].into();
                }
            }
            types.push(tensor);
        }
        let operation = Operation::If(If { condition: condition.clone(), branches, symbols });
        Ok(self.push(operation, Vec::new(), types)?)
    }

    /// Runs `body(counter, parameters)` for as long as the condition holds, and returns the last
    /// values and the number of iterations. `body` is called again, with a new symbol in the
    /// parameters' shapes, for as long as it is seen to change a dimension.
    pub fn repeat<E: From<GraphError>>(
        &self,
        condition: &Size,
        initial: &[Value],
        mut body: impl FnMut(&Size, &[Value]) -> Result<Iteration, E>,
    ) -> Result<(Vec<Value>, Size), E> {
        let (origin, counter) = (self.origin(), self.variable(false));
        let mut types: Vec<TensorType> = initial.iter().map(|x| x.tensor_type().clone()).collect();
        let mut symbols = Vec::new();
        loop {
            let parameters = types.iter().map(|tensor| self.parameter(tensor.clone()));
            let parameters = parameters.collect::<Result<Vec<_>>>()?;
            let mut next_condition = Size::from(0);
            let block = self.block(|| -> Result<_, E> {
                let iteration = body(&counter.into(), &parameters)?;
                next_condition = iteration.condition;
                Ok(iteration.values)
            })?;
            self.set_origin(origin.clone());
            check_alike("a loop carries", &parameters, &block.results)?;
            let known = symbols.len();
            for (tensor, next) in types.iter_mut().zip(&block.results) {
                for (size, next) in tensor.shape.iter_mut().zip(next.shape()) {
                    if size != next && !size.as_symbol().is_some_and(|x| symbols.contains(&x)) {
                        symbols.push(self.variable(false));
                        *size = symbols[symbols.len() - 1].into();
                    }
                }
            }
            if symbols.len() == known {
                let condition = condition.clone();
                let body = block;
                let repeating =
                    Loop { counter, condition, next_condition, parameters, body, symbols };
                let results = self.push(Operation::Loop(repeating), initial.to_vec(), types)?;
                return Ok((results, counter.into()));
            }
        }
    }
}

fn check_alike(what: &str, first: &[Value], second: &[Value]) -> Result<()> {
    if first.len() != second.len() {
        return super::invalid(format!("{what} {} and {} values", first.len(), second.len()));
    }
    for (first, second) in first.iter().zip(second) {
        let message = || format!("{what} {:?} and {:?}", first.tensor_type(), second.tensor_type());
        if first.element() != second.element() {
            return super::invalid(message());
        } else if first.rank() != second.rank() {
            return Err(GraphError::Unsupported(format!("{}, whose ranks differ", message())));
        }
    }
    Ok(())
}
