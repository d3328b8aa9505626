//! An append to a cache, and the turning of the queries, which attention does for itself while a model
//! decodes.
//!
//! The heads that share a cache are a *slab*. Blocks do not wait for each other, so each must store
//! all the new rows that it reads: those of its slab, among its own keys.

use super::{Heads, Multiplier};
use crate::backend::generic::set_indices;
use crate::emit::{Kernel, Vector, Writer};
use crate::graph::{Element, Index, Scalar, ScalarKind, Size, Statement};
use crate::schedule::{Buffer, Contraction, Fill, Statements, View, Work, positions};

/// The domain of its statements is `[slab.., step, feature]`, and a cache `[slab.., key, feature]`.
pub struct Append(Statements);

impl Append {
    /// The attention's leader, if that only stores in its keys and values, and perhaps its queries.
    /// Those must be readable where they are, as a copy would be made too early.
    pub fn of(multiplier: Multiplier, attention: &Contraction) -> Option<Self> {
        let Work::Statements(statements) = &attention.leader.as_ref()?.work else { return None };
        let operands = &attention.operands[..3];
        let is_in_place =
            operands.iter().all(|it| Heads::in_place(multiplier, attention, it).is_some());
        let is_query = |fill: &Fill| {
            operands[0].definition.view().is_some_and(|view| {
                let at = positions(&view.axes);
                (view.buffer.id, view.shape()) == (fill.buffer().id, fill.destination.shape())
                    && view.offset == fill.destination.offset_at(&at)
            })
        };
        let is_elsewhere =
            |fill: &Fill| operands[1..].iter().any(|it| it.definition.bindings.has(fill.buffer()));
        let suits = is_in_place
            && multiplier.element(0).is_half()
            && statements.fills.len() <= 1
            && statements.fills.iter().all(|fill| is_query(fill) && !is_elsewhere(fill));
        suits.then(|| Self(statements.clone()))
    }

    /// Whether each point stores only in its own slab, and each `group` of heads reads only that.
    pub fn is_by_slab(&self, heads: &Heads, group: usize) -> bool {
        let Statements { domain, body, results, .. } = &self.0;
        let [slab @ .., steps, _] = &domain[..] else { return false };
        let extents = Vec::from_iter(slab.iter().map(|index| index.extent().clone()));
        let stays_in_slab = |statement: &&Statement| {
            let is_result = |it: &&Scalar| matches!(it.kind(), ScalarKind::LoadResult { .. });
            let reads_cache =
                statement.expressions().iter().any(|it| it.walk().iter().any(is_result));
            match statement {
                _ if reads_cache => false,
                Statement::Store { indices, .. } => indices.starts_with(&positions(slab)),
                _ => true,
            }
        };
        let is_read_by_slab = |view: &View, shape: &[Size]| {
            let [outer @ .., capacity, features] = shape else { return false };
            // The axes of the views have lower ids.
            let [own, key] = [(2, Size::product(outer)), (3, heads.keys.clone())]
                .map(|(id, extent)| Size::from(&Index::new(id, extent)));
            outer == extents
                && view.offset_at(&[&own * group, key.clone()]) == (own * capacity + key) * features
        };
        let is_cache = |(buffer, shape): &(Buffer, Vec<Size>)| {
            let is_its = |view: &&View| view.buffer.id == buffer.id;
            let views = Vec::from_iter([&heads.key, &heads.value].into_iter().filter(is_its));
            !views.is_empty()
                && !is_its(&&heads.query)
                && views.iter().all(|view| is_read_by_slab(view, shape))
        };
        Size::product(&extents) * group == *heads.batches()
            && *steps.extent() == heads.rows
            && !Statement::has_loops(body)
            && Statement::walk(body).iter().all(stays_in_slab)
            && results.iter().all(is_cache)
    }

    /// The points of one slab.
    pub fn points(&self) -> Size {
        Size::product(self.0.domain.iter().rev().take(2).map(Index::extent))
    }

    pub fn has_query(&self) -> bool {
        !self.0.fills.is_empty()
    }

    /// Starts an empty kernel with `append(point, first_key, end_key)`, which stores what a point of
    /// the domain has for those keys.
    pub fn generate(&self, kernel: &mut Kernel) {
        let Statements { bindings, domain, body, results, .. } = &self.0;
        *kernel.bindings() = bindings.clone();
        let slot = |(buffer, shape): &(_, Vec<Size>)| {
            (kernel.parameters.written_slot(buffer), shape.clone())
        };
        let results = results.iter().map(slot).collect();
        let [point, first, end] = [(); 3].map(|()| kernel.index(i64::from(i32::MAX) << 8));
        let body = within(body, [&(&first).into(), &(&end).into()]);
        kernel.procedure("void append", &[&point, &first, &end], &[], |writer| {
            set_indices(writer, domain, &Writer::index_name(&point));
            writer.routine(&body, results);
        });
        self.0.fills.iter().for_each(|query| generate_query(kernel, query));
    }
}

/// The same statements, storing only in this range of keys.
fn within(statements: &[Statement], keys @ [first, end]: [&Size; 2]) -> Vec<Statement> {
    let limited = |statement: &Statement| match statement {
        Statement::Store { indices, .. } => {
            let key = &indices[indices.len() - 2];
            let condition = Scalar::test(first.less_or_equal(key) * key.less(end));
            Statement::If { condition, then: vec![statement.clone()], otherwise: Vec::new() }
        }
        Statement::If { condition, then, otherwise } => Statement::If {
            condition: condition.clone(),
            then: within(then, keys),
            otherwise: within(otherwise, keys),
        },
        other => other.clone(),
    };
    statements.iter().map(limited).collect()
}

/// Generates `compute_query(batch, row, chunk, values)`.
fn generate_query(kernel: &mut Kernel, query: &Fill) {
    const CHUNK: usize = 8;
    let shape = query.definition.shape();
    let [batch @ .., rows, depth] = &shape[..] else { unreachable!("queries are matrices") };
    let indices =
        [Size::product(batch), rows.clone(), depth.floor_divide(CHUNK)].map(|it| kernel.index(it));
    let vector = Vector::full(kernel.index(CHUNK));
    let [own, row, chunk] = indices.each_ref().map(Size::from);
    let at = [own.unflatten(batch), vec![row, chunk * CHUNK + &vector.index]].concat();
    let element = query.definition.at(kernel.bindings(), &at);
    kernel.parameters.written_slot(query.buffer());
    kernel.procedure("void compute_query", &indices.each_ref(), &["float *values"], |writer| {
        writer.across(&vector, &element, |writer, value| {
            writer.line(format!("{} = {value};", vector.of("values")));
        });
    });
}
