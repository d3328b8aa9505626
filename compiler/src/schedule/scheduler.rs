//! Walks the graph in order, and turns each node that needs steps into them.

use super::inline::Places;
use super::placement::{Placement, shifted};
use super::storage::Storage;
use super::{
    Bindings, Body, Buffer, Contraction, Dispatch, Fill, Operand, Packings, Role, Schedule,
    Statements, Step, View, Work, follower, group, leader, permuted, recurrence, row_major,
};
use crate::graph::{
    ElementType, Graph, If, Loop, Node, Operation, Requirement, Result, Routine, Size, Symbol,
    Uses, Value,
};
use crate::settings::Precision;
use migx_format::Target;
use std::collections::HashMap;
use std::sync::Arc;

struct Scheduler {
    placement: Placement,
    places: Places,
    /// The buffers of hosts, which are allocated when their first part is computed.
    shared: HashMap<Value, Buffer>,
    variable_count: u32,
    on_gpu: bool,
    body: Body,
    /// The node that is being scheduled.
    origin: Arc<str>,
}

pub fn schedule(
    graph: &Graph,
    precision: Precision,
    target: &Target,
    packings: Packings,
) -> Result<Schedule> {
    let uses = Uses::new(graph);
    let on_gpu = !target.is_cpu();
    let storage = Storage::new(&uses, precision, target);
    let mut scheduler = Scheduler {
        placement: Placement::new(graph, uses, &storage, on_gpu),
        places: Places { storage, views: HashMap::new(), buffer_count: 0, packings },
        shared: HashMap::new(),
        variable_count: graph.variable_count(),
        on_gpu,
        body: Body::default(),
        origin: "".into(),
    };
    let body = scheduler.body(&[], |scheduler| scheduler.graph(graph).map(|()| Vec::new()))?;
    let Places { buffer_count, packings, .. } = scheduler.places;
    Ok(Schedule { body, buffer_count, packings })
}

/// The node's requirement, if the shapes of the inputs decide it. The signature holds those.
pub fn input_requirement(node: &Node) -> Option<&Requirement> {
    let Operation::Require(requirement) = &node.operation else { return None };
    let mut sizes = requirement.values.iter().chain([&requirement.condition]);
    (!sizes.any(Size::has_variables)).then_some(requirement)
}

impl Scheduler {
    fn graph(&mut self, graph: &Graph) -> Result<()> {
        for (position, port) in (0..).zip(&graph.inputs) {
            self.place(&port.value, Role::Input(position));
        }
        if let Some(seed) = &graph.seed {
            self.place(seed, Role::Seed);
        }
        self.nodes(graph.nodes.iter().filter(|node| input_requirement(node).is_none()))?;
        for (position, value) in self.placement.copied_outputs.clone() {
            self.origin = value.node().origin.clone();
            self.copy(&value, Role::Output(position))?;
        }
        Ok(())
    }

    /// The steps that `fill` adds, and the ending that it returns. It starts out owning `owned`.
    fn body(
        &mut self,
        owned: &[Buffer],
        fill: impl FnOnce(&mut Self) -> Result<Vec<Step>>,
    ) -> Result<Body> {
        let outer = std::mem::take(&mut self.body);
        self.own(owned);
        self.body.ending = fill(self)?;
        let mut body = std::mem::replace(&mut self.body, outer);
        if self.on_gpu {
            body.steps = group::small_fills(follower::join_followers(body.steps));
            body.steps = leader::join_leaders(body.steps);
        }
        Ok(body)
    }

    fn nodes<'a>(&mut self, nodes: impl IntoIterator<Item = &'a Node>) -> Result<()> {
        for node in nodes {
            self.origin = node.origin.clone();
            match &node.operation {
                Operation::Require(requirement) => self.push(Step::Require(requirement.clone())),
                Operation::ReadSizes(symbols) => self.read_sizes(&node.operands[0], symbols)?,
                Operation::Routine(routine) => self.routine(node, routine)?,
                Operation::If(branching) => self.branch(node, branching)?,
                Operation::Loop(repeating) => self.repeat(node, repeating)?,
                _ if self.placement.is_root(&node.result(0)) => self.root(&node.result(0))?,
                _ => {}
            }
        }
        Ok(())
    }

    fn root(&mut self, value: &Value) -> Result<()> {
        let buffer = self.buffer_of(value);
        let view = View::new(buffer, value.shape(), |at| self.placement.offset(value, at));
        let order = self.placement.order(value);
        if let Some(parts) = self.placement.hosts.get(value).cloned() {
            for (part, start) in parts {
                let Operation::Concat { axis } = *value.operation() else { unreachable!() };
                let offset = |at: &[Size]| view.offset_at(&shifted(at, axis, start));
                let destination = View::new(view.buffer.clone(), part.shape(), offset);
                self.fill(&part, None, destination, order.clone())?;
            }
        } else {
            let product = self.placement.contractions.get(value).cloned();
            self.fill(value, product, view.clone(), order)?;
        }
        self.places.views.insert(value.clone(), view);
        Ok(())
    }

    fn fill(
        &mut self,
        value: &Value,
        product: Option<Value>,
        destination: View,
        order: Vec<usize>,
    ) -> Result<()> {
        let definition = self.places.define(value, product.as_ref())?;
        let fill = Fill { definition, destination, order, follower: None };
        match product {
            _ if value.count().is(0) => {}
            Some(product) => self.contraction(&product, fill)?,
            None => self.dispatch(Work::Fills(vec![fill])),
        }
        Ok(())
    }

    fn buffer_of(&mut self, root: &Value) -> Buffer {
        let owner = self.placement.owner(root).clone();
        if let Some(buffer) = self.shared.get(&owner) {
            return buffer.clone();
        }
        let buffer = self.allocate_root(&owner);
        self.shared.extend((owner != *root).then(|| (owner, buffer.clone())));
        buffer
    }

    fn contraction(&mut self, product: &Value, epilogue: Fill) -> Result<()> {
        let node = product.node().clone();
        let order = self.placement.product_order(product);
        let mut shape = permuted(product.shape(), &order);
        let columns = shape.pop().expect("a product has axes");
        self.origin = node.origin.clone();
        let contraction = Contraction {
            operands: node.operands.iter().map(|it| self.operand(it)).collect::<Result<_>>()?,
            format: self.places.storage.format(product),
            rows: Size::product(&shape),
            columns,
            order,
            epilogue,
            leader: None,
            node,
        };
        self.dispatch(Work::Contraction(Box::new(contraction)));
        Ok(())
    }

    fn operand(&mut self, value: &Value) -> Result<Operand> {
        let is_joined = self.placement.in_parts.contains(value);
        let parts = value.node().operands.iter().filter(|_| is_joined);
        Ok(Operand {
            value: value.clone(),
            definition: self.places.define(value, None)?,
            float8_codes: value
                .float8_codes()
                .map(|it| self.operand(it))
                .transpose()?
                .map(Box::new),
            is_norm: self.placement.norms.contains(value),
            parts: parts.map(|part| self.operand(part)).collect::<Result<_>>()?,
        })
    }

    fn read_sizes(&mut self, sizes: &Value, symbols: &[Symbol]) -> Result<()> {
        let buffer = match self.places.define(sizes, None)?.view() {
            Some(view) if view.is_dense(&[0]) => view.buffer,
            _ => self.copy(sizes, Role::Temporary)?,
        };
        self.push(Step::ReadSizes { buffer, symbols: symbols.to_vec() });
        Ok(())
    }

    fn routine(&mut self, node: &Node, routine: &Routine) -> Result<()> {
        let mut results = Vec::new();
        for (result, initial) in node.results().iter().zip(&routine.initial) {
            let initial = initial.map(|operand| &node.operands[operand]);
            let buffer = match (initial, self.placement.outputs.get(result)) {
                (Some(initial), None) => self.take_or_copy(initial)?,
                (Some(initial), Some((role, _))) => self.copy(initial, role.clone())?,
                (None, _) => self.allocate_root(result),
            };
            results.push((buffer, result.shape().to_vec()));
        }
        let mut bindings = Bindings::default();
        let domain: Vec<_> = routine.domain.iter().map(|it| bindings.index(it.extent())).collect();
        let body = self.places.statements(&mut bindings, node, routine, &domain, None)?;
        for (result, (buffer, shape)) in node.results().into_iter().zip(&results) {
            self.places.views.insert(result, View::row_major(buffer.clone(), shape));
        }
        self.dispatch(Work::Statements(Statements {
            bindings,
            domain,
            body,
            results,
            fills: Vec::new(),
        }));
        Ok(())
    }

    fn branch(&mut self, node: &Node, branching: &If) -> Result<()> {
        let buffers = self.result_buffers(node);
        let [then, otherwise] = branching.branches.each_ref().map(|block| {
            self.body(&[], |this| {
                this.nodes(&block.nodes)?;
                let sizes = shape_bindings(&branching.symbols, &node.results(), &block.results);
                this.hand_over(&block.results, &buffers, sizes)
            })
        });
        let condition = branching.condition.clone();
        self.push(Step::If { condition, then: then?, otherwise: otherwise? });
        self.own(&buffers);
        Ok(())
    }

    fn repeat(&mut self, node: &Node, repeating: &Loop) -> Result<()> {
        let Loop { counter, parameters, body, symbols, .. } = repeating;
        let goes_on = Symbol::Variable { id: self.variable_count, signed: true };
        self.variable_count += 1;
        let buffers = self.result_buffers(node);
        let advance = |this: &mut Self, values: &[Value], count: Size, condition: &Size| {
            let mut sizes = shape_bindings(symbols, parameters, values);
            sizes.extend([(*counter, count), (goes_on, condition.clone())]);
            this.hand_over(values, &buffers, sizes)
        };
        let start = advance(self, &node.operands, 0.into(), &repeating.condition)?;
        self.body.steps.extend(start);
        for (parameter, buffer) in parameters.iter().zip(&buffers) {
            let view = View::row_major(buffer.clone(), parameter.shape());
            self.places.views.insert(parameter.clone(), view);
        }
        let recurrence = match self.on_gpu {
            true => recurrence::recognize(&mut self.places, repeating, &buffers)?.map(Box::new),
            false => None,
        };
        let body = self.body(&buffers, |this| {
            this.nodes(&body.nodes)?;
            advance(this, &body.results, Size::from(*counter) + 1, &repeating.next_condition)
        })?;
        self.push(Step::Loop { condition: goes_on.into(), body, recurrence });
        self.own(&buffers);
        Ok(())
    }

    /// The steps that move `values` into the buffers `to`, and then set their sizes.
    fn hand_over(
        &mut self,
        values: &[Value],
        to: &[Buffer],
        sizes: Vec<(Symbol, Size)>,
    ) -> Result<Vec<Step>> {
        let from = values.iter().map(|value| self.take_or_copy(value));
        let from = from.collect::<Result<Vec<_>>>()?;
        // A loop may pass one parameter on as another, so all leave before any arrives.
        let mut departures = Vec::new();
        let mut arrivals = Vec::new();
        for (mut from, destination) in from.into_iter().zip(to) {
            self.body.owned.remove(&from.id);
            if from.id == destination.id {
                continue;
            } else if to.iter().any(|buffer| buffer.id == from.id) {
                let aside = self.places.buffer(Role::Temporary, from.element, from.count.clone());
                departures.push(Step::Move { from, to: aside.clone() });
                from = aside;
            }
            arrivals.push(Step::Move { from, to: destination.clone() });
        }
        Ok(departures.into_iter().chain(arrivals).chain([Step::Assign(sizes)]).collect())
    }

    /// A row-major temporary of the value that the caller may overwrite or give away. That is the
    /// value's own buffer, if this body owns it and nothing else reads it.
    fn take_or_copy(&mut self, value: &Value) -> Result<Buffer> {
        match self.places.views.get(value) {
            Some(view)
                if self.placement.has_one_reader(value)
                    && self.body.owned.contains(&view.buffer.id)
                    && !self.shared.contains_key(self.placement.owner(value))
                    && view.buffer.element == value.element()
                    && view.is_dense(&row_major(value.rank())) =>
            {
                Ok(view.buffer.clone())
            }
            _ => self.copy(value, Role::Temporary),
        }
    }

    /// A new row-major buffer with the value's elements.
    fn copy(&mut self, value: &Value, role: Role) -> Result<Buffer> {
        let buffer = self.allocate(role, value.element(), value.count());
        if !value.count().is(0) {
            let fill = Fill::row_major(self.places.define(value, None)?, buffer.clone());
            self.dispatch(Work::Fills(vec![fill]));
        }
        Ok(buffer)
    }

    fn allocate_root(&mut self, value: &Value) -> Buffer {
        let temporary = (Role::Temporary, self.places.storage.element(value));
        let (role, element) = self.placement.outputs.get(value).cloned().unwrap_or(temporary);
        self.allocate(role, element, value.count())
    }

    fn allocate(&mut self, role: Role, element: ElementType, count: Size) -> Buffer {
        let buffer = self.places.buffer(role, element, count);
        self.body.owned.extend((buffer.role == Role::Temporary).then_some(buffer.id));
        self.push(Step::Allocate(buffer.clone()));
        buffer
    }

    /// Temporaries that get their memory from a `Move`.
    fn result_buffers(&mut self, node: &Node) -> Vec<Buffer> {
        node.results().iter().map(|result| self.place(result, Role::Temporary)).collect()
    }

    fn place(&mut self, value: &Value, role: Role) -> Buffer {
        let buffer = self.places.buffer(role, value.element(), value.count());
        self.places.views.insert(value.clone(), View::row_major(buffer.clone(), value.shape()));
        buffer
    }

    fn own(&mut self, buffers: &[Buffer]) {
        self.body.owned.extend(buffers.iter().map(|buffer| buffer.id));
    }

    fn dispatch(&mut self, work: Work) {
        self.push(Step::Dispatch(Dispatch { origin: self.origin.clone(), work }));
    }

    fn push(&mut self, step: Step) {
        self.body.steps.push(step);
    }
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
