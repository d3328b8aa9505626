//! Walks the graph in order, and turns each node that needs steps into them.

use super::lowering::Steps;
use super::{Buffer, Contraction, Lowering, Result, View, lifetime, signature};
use crate::graph::{Graph, If, Loop, Node, Operation, Program, Size, Symbol, Value};
use migx_format::{self as format, Step};

impl Lowering<'_> {
    pub(super) fn graph(&self, graph: &Graph) -> Result<()> {
        for (position, port) in (0..).zip(&graph.inputs) {
            self.place_in(&port.value, format::Buffer::Input(position));
        }
        self.nodes(graph.nodes.iter().filter(|node| signature::on_inputs(node).is_none()))?;
        for (position, port) in (0..).zip(&graph.outputs) {
            let value = &port.value;
            if !self.plan.is_written_in_place(position) {
                self.state.borrow_mut().origin = value.node().origin.clone();
                let buffer =
                    self.allocate(format::Buffer::Output(position), value.element(), value.count());
                self.compute(value, &View::row_major(buffer, value.shape()), &row_major(value))?;
            }
        }
        Ok(())
    }

    pub(super) fn node(&self, node: &Node) -> Result<()> {
        self.state.borrow_mut().origin = node.origin.clone();
        match &node.operation {
            Operation::Require(requirement) => {
                let requirement = self.state.borrow_mut().expressions.requirement(requirement);
                self.step(Step::Require(requirement));
            }
            Operation::ReadSizes(symbols) => {
                let sizes = &node.operands[0];
                let buffer = self.dense(sizes, &[0], sizes.element())?.buffer.id;
                let variables = symbols.iter().map(|&symbol| self.symbol(symbol)).collect();
                self.step(Step::ReadSizes { buffer, variables });
            }
            Operation::Program(program) => self.program(node, program)?,
            Operation::If(branching) => self.branch(node, branching)?,
            Operation::Loop(repeating) => self.repeat(node, repeating)?,
            _ if self.plan.is_root(&node.result(0)) => self.root(&node.result(0))?,
            _ => {}
        }
        Ok(())
    }

    fn root(&self, value: &Value) -> Result<()> {
        let order = self.plan.order(value);
        let view = View::dense(self.buffer_for(value), value.shape(), &order);
        let mut is_done = false;
        if let Some(product) = self.plan.contraction_of(value) {
            self.state.borrow_mut().origin = product.node().origin.clone();
            let contraction = Contraction::new(self, product, value, view.buffer.clone());
            is_done = self.backend.contract(self, &contraction)?;
            if !is_done {
                self.missed("no tuned kernel takes this product, so it runs as plain loops");
            }
        }
        if !is_done {
            self.compute(value, &view, &order)?;
        }
        self.set_place(value, view);
        Ok(())
    }

    pub(super) fn buffer_for(&self, value: &Value) -> Buffer {
        let (element, count) = (self.plan.storage(value), value.count());
        match self.plan.output_of(value) {
            Some(position) => self.allocate(format::Buffer::Output(position), element, count),
            None => self.scratch(element, count),
        }
    }

    fn program(&self, node: &Node, program: &Program) -> Result<()> {
        let mut buffers = Vec::new();
        for (result, initial) in node.results().iter().zip(&program.initial) {
            let initial = initial.map(|operand| &node.operands[operand]);
            let reusable = initial.filter(|_| self.plan.output_of(result).is_none());
            let buffer = match reusable.and_then(|initial| self.last_use(initial)) {
                Some(buffer) => buffer,
                None => {
                    let buffer = self.buffer_for(result);
                    if let Some(initial) = initial {
                        let view = View::row_major(buffer.clone(), initial.shape());
                        self.compute(initial, &view, &row_major(initial))?;
                    }
                    buffer
                }
            };
            buffers.push(buffer);
        }
        let mut kernel = self.kernel("program");
        let (domain, body) = kernel.program(node, program);
        let mut results = Vec::new();
        for (result, buffer) in node.results().iter().zip(buffers) {
            results.push((kernel.slot(&buffer, true), result.shape().to_vec()));
            self.set_place(result, View::row_major(buffer, result.shape()));
        }
        let variant =
            crate::backend::generic::program(self.backend, kernel, &domain, &body, results);
        self.launch(vec![variant])
    }

    /// The value's buffer, if it is a plain temporary of this block that nothing else reads.
    fn last_use(&self, value: &Value) -> Option<Buffer> {
        let view = self.place(value).filter(|_| self.plan.has_one_reader(value))?;
        let is_plain = view.buffer.element == value.element() && view.is_dense(&row_major(value));
        (is_plain && self.state.borrow().block.owned.contains(&view.buffer.id))
            .then_some(view.buffer)
    }

    /// Moves `values` into the buffers `to`, copying those that cannot give up their own.
    fn hand_over(&self, values: &[Value], to: &[Buffer]) -> Result<Vec<Step>> {
        let mut moves = Vec::new();
        for (value, to) in values.iter().zip(to) {
            let from = match self.last_use(value) {
                Some(buffer) => buffer.id,
                None => self.copy(value, &row_major(value), value.element())?.buffer.id,
            };
            moves.push((from, to.id));
        }
        for (from, _) in &moves {
            self.state.borrow_mut().block.owned.remove(from);
        }
        // A loop may pass one parameter on as another, so all leave before any arrives.
        let (mut departures, mut arrivals) = (Vec::new(), Vec::new());
        for (mut from, destination) in moves.into_iter().filter(|(from, to)| from != to) {
            if to.iter().any(|buffer| buffer.id == from) {
                let aside = self.declare(format::Buffer::Temporary);
                departures.push(Step::Move { from, to: aside });
                from = aside;
            }
            arrivals.push(Step::Move { from, to: destination });
        }
        Ok([departures, arrivals].concat())
    }

    /// The steps of an inner block, which starts out owning `owned`. The steps that `end`
    /// returns follow all releases.
    fn inner(
        &self,
        nodes: &[Node],
        owned: &[Buffer],
        end: impl FnOnce() -> Result<Vec<Step>>,
    ) -> Result<Vec<Step>> {
        let block =
            Steps { owned: owned.iter().map(|buffer| buffer.id).collect(), ..Steps::default() };
        let outer = std::mem::replace(&mut self.state.borrow_mut().block, block);
        self.nodes(nodes)?;
        let last = end()?;
        let Steps { steps, owned, .. } =
            std::mem::replace(&mut self.state.borrow_mut().block, outer);
        Ok([lifetime::with_releases(steps, owned), last].concat())
    }

    fn branch(&self, node: &Node, branching: &If) -> Result<()> {
        let (results, buffers) = (node.results(), self.result_buffers(node));
        let [then, otherwise] = branching.branches.each_ref().map(|block| {
            self.inner(&block.nodes, &[], || {
                let mut steps = self.hand_over(&block.results, &buffers)?;
                steps.push(self.assign(shape_bindings(
                    &branching.symbols,
                    &results,
                    &block.results,
                )));
                Ok(steps)
            })
        });
        let condition = self.expression(&branching.condition);
        self.step(Step::If { condition, then: then?, otherwise: otherwise? });
        self.own(&buffers);
        Ok(())
    }

    fn repeat(&self, node: &Node, repeating: &Loop) -> Result<()> {
        let Loop { counter, parameters, body, symbols, .. } = repeating;
        // Graph variables count up from zero, so one from the top of the range is free.
        let goes_on = Symbol::Variable { id: u32::MAX - node.id, signed: true };
        let buffers = self.result_buffers(node);
        let advance = |values: &[Value], count: Size, condition: &Size| -> Result<Vec<Step>> {
            let mut bindings = shape_bindings(symbols, parameters, values);
            bindings.extend([(*counter, count), (goes_on, condition.clone())]);
            Ok([self.hand_over(values, &buffers)?, vec![self.assign(bindings)]].concat())
        };
        advance(&node.operands, 0.into(), &repeating.condition)?
            .into_iter()
            .for_each(|step| self.step(step));
        for (parameter, buffer) in parameters.iter().zip(&buffers) {
            self.set_place(parameter, View::row_major(buffer.clone(), parameter.shape()));
        }
        let next = || advance(&body.results, Size::from(*counter) + 1, &repeating.next_condition);
        let body = self.inner(&body.nodes, &buffers, next)?;
        self.step(Step::Loop { condition: self.expression(&goes_on.into()), body });
        self.own(&buffers);
        Ok(())
    }

    /// Temporaries that get their memory from a `Move`.
    fn result_buffers(&self, node: &Node) -> Vec<Buffer> {
        node.results()
            .iter()
            .map(|result| self.place_in(result, format::Buffer::Temporary))
            .collect()
    }

    fn place_in(&self, value: &Value, role: format::Buffer) -> Buffer {
        let buffer =
            Buffer { id: self.declare(role), element: value.element(), count: value.count() };
        self.set_place(value, View::row_major(buffer.clone(), value.shape()));
        buffer
    }

    fn own(&self, buffers: &[Buffer]) {
        self.state.borrow_mut().block.owned.extend(buffers.iter().map(|buffer| buffer.id));
    }

    fn symbol(&self, symbol: Symbol) -> format::SymbolId {
        self.state.borrow_mut().expressions.symbol(symbol)
    }

    fn assign(&self, bindings: Vec<(Symbol, Size)>) -> Step {
        Step::Assign(
            bindings
                .iter()
                .map(|(symbol, size)| (self.symbol(*symbol), self.expression(size)))
                .collect(),
        )
    }
}

fn row_major(value: &Value) -> Vec<usize> {
    (0..value.rank()).collect()
}

/// The size that each of `symbols`, a dimension of one of `declared`, has in `actual`.
fn shape_bindings(symbols: &[Symbol], declared: &[Value], actual: &[Value]) -> Vec<(Symbol, Size)> {
    let sizes = declared
        .iter()
        .zip(actual)
        .flat_map(|(declared, actual)| declared.shape().iter().zip(actual.shape()));
    let bindings =
        sizes.filter_map(|(declared, actual)| Some((declared.as_symbol()?, actual.clone())));
    bindings.filter(|(symbol, _)| symbols.contains(symbol)).collect()
}
