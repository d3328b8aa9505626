//! Branches and loops.

use super::{Builder, Scope, needed};
use crate::graph::{Block, GraphError, If, Loop, Operation, Result, Size, Symbol, Value};
use std::collections::BTreeSet;

/// What one pass through a loop's body gives.
pub struct Iteration {
    /// The next value of each parameter.
    pub values: Vec<Value>,
    /// Whether to go on.
    pub condition: Size,
}

/// A block that can still take nodes, through [`Builder::within`].
#[derive(Default)]
pub struct OpenBlock(Scope);

impl OpenBlock {
    pub fn close(self, results: Vec<Value>) -> Block {
        Block { nodes: needed(self.0.nodes, &results), results }
    }
}

/// The dimensions that a loop changes, each as the position of a parameter and an axis.
pub type Varying = BTreeSet<(usize, usize)>;

/// A loop whose body is being built.
pub struct OpenLoop {
    pub counter: Symbol,
    pub body: OpenBlock,
    pub parameters: Vec<Value>,
    initial: Vec<Value>,
    symbols: Vec<Symbol>,
}

impl OpenLoop {
    /// Adds the dimensions in which `next` differs from the parameters. If any is new, this gives
    /// true, and the body must be built again.
    pub fn finds_varying(&self, next: &[Value], varying: &mut Varying) -> bool {
        let known = varying.len();
        for (position, (parameter, next)) in self.parameters.iter().zip(next).enumerate() {
            let sizes = parameter.shape().iter().zip(next.shape()).enumerate();
            let changed = sizes.filter(|(_, (before, after))| before != after);
            varying.extend(changed.map(|(axis, _)| (position, axis)));
        }
        varying.len() > known
    }
}

impl Builder {
    /// Puts the nodes that `build` adds into `block`.
    pub fn within<T>(&self, block: &mut OpenBlock, build: impl FnOnce() -> T) -> T {
        self.open_block();
        self.state.borrow_mut().scope = std::mem::take(&mut block.0);
        let outcome = build();
        *block = self.leave_block();
        outcome
    }

    /// Moves the nodes of `block` into the current one.
    pub fn inline(&self, block: OpenBlock) {
        let scope = &mut self.state.borrow_mut().scope;
        scope.nodes.extend(block.0.nodes);
        scope.by_structure.extend(block.0.by_structure);
    }

    /// Until [`Self::close_block`], new nodes go into a block of their own.
    pub fn open_block(&self) {
        let state = &mut *self.state.borrow_mut();
        state.outer_scopes.push(std::mem::take(&mut state.scope));
    }

    pub fn close_block(&self, results: Vec<Value>) -> Block {
        self.leave_block().close(results)
    }

    fn leave_block(&self) -> OpenBlock {
        let state = &mut *self.state.borrow_mut();
        let outer = state.outer_scopes.pop().expect("a block is open");
        OpenBlock(std::mem::replace(&mut state.scope, outer))
    }

    /// The values of `branch(true)` if `condition` is not zero, else those of `branch(false)`.
    /// If the condition is known, only that branch is built.
    pub fn branch(
        &self,
        condition: &Size,
        mut branch: impl FnMut(bool) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        if let Some(known) = condition.as_constant() {
            return branch(known != 0);
        }
        let mut block = |is_taken| -> Result<Block> {
            let mut block = OpenBlock::default();
            let results = self.within(&mut block, || branch(is_taken))?;
            Ok(block.close(results))
        };
        self.choose(condition, [block(true)?, block(false)?])
    }

    /// The results of the first block if `condition` is not zero, else those of the second.
    pub fn choose(&self, condition: &Size, branches: [Block; 2]) -> Result<Vec<Value>> {
        check_alike("the branches give", &branches[0].results, &branches[1].results)?;
        let mut types = Vec::new();
        let mut symbols = Vec::new();
        for (then, otherwise) in branches[0].results.iter().zip(&branches[1].results) {
            let mut tensor = then.tensor_type().clone();
            for (size, other) in tensor.shape.iter_mut().zip(otherwise.shape()) {
                *size = condition.select(&*size, other);
                // A variable that a branch sets has no value if the other one ran.
                if size != other && (size.has_variables() || !size.is_nonnegative()) {
                    let symbol = self.variable(false);
                    symbols.push(symbol);
                    *size = symbol.into();
                }
            }
            types.push(tensor);
        }
        let operation = Operation::If(If { condition: condition.clone(), branches, symbols });
        self.push(operation, Vec::new(), types)
    }

    /// Runs `body(counter, parameters)` for as long as the condition holds, and returns the last
    /// values. `body` is called again, with a new symbol in the parameters' shapes, for as long as
    /// it is seen to change a dimension.
    pub fn repeat(
        &self,
        condition: &Size,
        initial: &[Value],
        mut body: impl FnMut(&Size, &[Value]) -> Result<Iteration>,
    ) -> Result<Vec<Value>> {
        let mut varying = Varying::new();
        loop {
            let mut open = self.open_loop(initial, &varying)?;
            let next =
                self.within(&mut open.body, || body(&open.counter.into(), &open.parameters))?;
            if !open.finds_varying(&next.values, &mut varying) {
                return self.close_loop(open, condition, next);
            }
        }
    }

    /// Starts a loop with a parameter for each of `initial`.
    pub fn open_loop(&self, initial: &[Value], varying: &Varying) -> Result<OpenLoop> {
        let mut open = OpenLoop {
            counter: self.variable(false),
            body: OpenBlock::default(),
            parameters: Vec::new(),
            initial: Vec::new(),
            symbols: Vec::new(),
        };
        for (position, value) in initial.iter().enumerate() {
            self.carry(&mut open, value, |axis| varying.contains(&(position, axis)))?;
        }
        Ok(open)
    }

    /// One more parameter, which starts as `initial` and may change on the axes that vary.
    pub fn carry(
        &self,
        open: &mut OpenLoop,
        initial: &Value,
        varies: impl Fn(usize) -> bool,
    ) -> Result<Value> {
        let mut tensor = initial.tensor_type().clone();
        for axis in (0..initial.rank()).filter(|&axis| varies(axis)) {
            let symbol = self.variable(false);
            open.symbols.push(symbol);
            tensor.shape[axis] = symbol.into();
        }
        let parameter = self.parameter(tensor)?;
        open.initial.push(initial.clone());
        open.parameters.push(parameter.clone());
        Ok(parameter)
    }

    /// The last values of a loop that starts if `condition` is not zero.
    pub fn close_loop(
        &self,
        open: OpenLoop,
        condition: &Size,
        next: Iteration,
    ) -> Result<Vec<Value>> {
        let OpenLoop { counter, body, parameters, initial, symbols } = open;
        check_alike("a loop carries", &parameters, &next.values)?;
        let types = parameters.iter().map(|value| value.tensor_type().clone()).collect();
        let repeating = Loop {
            counter,
            condition: condition.clone(),
            next_condition: next.condition,
            parameters,
            body: body.close(next.values),
            symbols,
        };
        self.push(Operation::Loop(repeating), initial, types)
    }
}

fn check_alike(what: &str, first: &[Value], second: &[Value]) -> Result<()> {
    if first.len() != second.len() {
        return super::invalid(format!("{what} {} and {} values", first.len(), second.len()));
    }
    for (first, second) in first.iter().zip(second) {
        let message = || format!("{what} {:?} and {:?}", first.tensor_type(), second.tensor_type());
        if first.element() != second.element() {
            return Err(GraphError::Malformed(message()));
        } else if first.rank() != second.rank() {
            return Err(GraphError::Unsupported(format!("{}, whose ranks differ", message())));
        }
    }
    Ok(())
}
