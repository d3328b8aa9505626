//! The loop structure of a generic kernel, whatever the target.

use crate::emit::{Kernel, Store};
use crate::graph::{AtomKind, Index, Scalar, ScalarKind, Size, Substitution, Symbol};
use crate::schedule::{Fill, permuted, positions, unpermuted};
use std::collections::HashSet;

pub(super) struct Loops {
    pub outer: Vec<Index>,
    /// With row reductions, this runs over one row, and has the extent 1 if only they do.
    pub inner: Index,
    pub store: Store,
    /// The reductions that depend on the outer indices alone, each after those that it uses.
    pub row_reductions: Vec<Scalar>,
}

/// Shorter reductions run serially for each result.
const LEAST_SHARED_REDUCTION: usize = 16;
/// Results that fill a vector are not too few for a CPU, while one running total stays accurate.
const CPU_LANES: usize = 16;
const LONGEST_SERIAL_REDUCTION: usize = 1024;

impl Loops {
    pub fn new(kernel: &mut Kernel, fill: &Fill) -> Self {
        let Fill { definition, destination, order, follower } = fill;
        let shape = permuted(&definition.shape(), order);
        let mut domain = kernel.bindings().indices(&shape);
        let at = unpermuted(&positions(&domain), order);
        let element = definition.at(kernel.bindings(), &at);
        let mut store = kernel.store(fill.buffer(), destination.offset_at(&at), element.clone());
        store.follower = follower.as_ref().map(|(definition, buffer)| {
            let value = definition.with_sums(kernel.bindings(), &at, &|_, _| element.clone());
            (kernel.parameters.written_slot(buffer), value)
        });
        domain.retain(|index| !index.extent().is(1));
        for index in store.value.reduced_indices() {
            if index.extent().is_uniform() {
                kernel.counts_to(index.extent());
            }
        }
        let reductions = row_reductions(&store.value);
        let used = |index: &Index| reductions.iter().any(|reduction| reduction.depends_on(index));
        let row_start = domain.iter().rposition(used).map_or(0, |axis| axis + 1);
        let has_rows = !reductions.is_empty()
            && (row_start < domain.len()
                || reductions
                    .iter()
                    .all(|reduction| runs_along_memory(kernel, reduction, &domain)));
        if has_rows {
            let row = domain.split_off(row_start);
            let inner = kernel.index(super::count(&row));
            let extents: Vec<Size> = row.iter().map(|index| index.extent().clone()).collect();
            store = substituted(&store, &row, &Size::from(&inner).unflatten(&extents));
            join_axes(kernel, &mut domain, &mut store);
            let row_reductions = row_reductions(&store.value);
            return Self { outer: domain, inner, store, row_reductions };
        }
        split_innermost(kernel, &mut domain, &mut store);
        join_axes(kernel, &mut domain, &mut store);
        let inner = domain.pop().unwrap_or_else(|| kernel.index(1));
        Self { outer: domain, inner, store, row_reductions: Vec::new() }
    }

    /// The store at one position of the inner loop.
    pub fn store_at(&self, position: Size) -> Store {
        substituted(&self.store, std::slice::from_ref(&self.inner), &[position])
    }
}

fn substituted(store: &Store, indices: &[Index], values: &[Size]) -> Store {
    let mut substitution = Substitution::of_indices(indices, values);
    Store {
        slot: store.slot,
        offset: substitution.size(&store.offset),
        value: substitution.scalar(&store.value),
        follower: store.follower.as_ref().map(|(slot, value)| (*slot, substitution.scalar(value))),
    }
}

/// The reductions that are always evaluated, and depend on no other reduction's index.
pub(super) fn row_reductions(value: &Scalar) -> Vec<Scalar> {
    fn visit<'a>(
        scalar: &'a Scalar,
        bound: &mut Vec<&'a Index>,
        seen: &mut HashSet<&'a Scalar>,
        found: &mut Vec<Scalar>,
    ) {
        if !seen.insert(scalar) {
            return;
        }
        match scalar.kind() {
            ScalarKind::Guard { condition, .. } => visit(condition, bound, seen, found),
            ScalarKind::Reduce { index, body, .. } => {
                bound.push(index);
                visit(body, bound, seen, found);
                bound.pop();
                if index.extent().is_uniform()
                    && !bound.iter().any(|index| scalar.depends_on(index))
                {
                    found.push(scalar.clone());
                }
            }
            _ => scalar.children().into_iter().for_each(|child| visit(child, bound, seen, found)),
        }
    }
    let mut found = Vec::new();
    visit(value, &mut Vec::new(), &mut HashSet::new(), &mut found);
    found
}

pub(super) fn index_of(reduction: &Scalar) -> &Index {
    let ScalarKind::Reduce { index, .. } = reduction.kind() else { unreachable!() };
    index
}

/// Whether neighbours should share the reduction, rather than each do that of its own result.
fn runs_along_memory(kernel: &Kernel, reduction: &Scalar, domain: &[Index]) -> bool {
    let ScalarKind::Reduce { index, body, .. } = reduction.kind() else { return false };
    let offsets = offsets(body);
    let is_adjacent = |index: &Index| {
        offsets.iter().any(|offset| offset.linear_in(index).is_some_and(|(_, stride)| stride.is(1)))
    };
    // Each step looks up where to read, and neighbouring results can share that work.
    let shares_lookups = |last: &Index| {
        offsets.iter().filter(|offset| offset.depends_on(last)).any(|offset| {
            let mut lookups =
                offset.atoms().filter(|atom| matches!(atom.kind(), AtomKind::Data(_)));
            offset.linear_in(last).is_some() && lookups.any(|atom| atom.depends_on(index))
        })
    };
    let suits_results =
        |last: &Index| shares_lookups(last) || is_adjacent(last) && !is_adjacent(index);
    let results = super::count(domain).as_usize().unwrap_or(usize::MAX);
    let is_cpu_vector = !kernel.parameters.on_gpu
        && results >= CPU_LANES
        && index.extent().at_most(LONGEST_SERIAL_REDUCTION);
    let has_few_results = results.saturating_mul(4) <= likely_extent(index) && !is_cpu_vector;
    likely_extent(index) >= LEAST_SHARED_REDUCTION
        && (has_few_results || !domain.last().is_some_and(suits_results))
}

fn offsets(scalar: &Scalar) -> Vec<&Size> {
    let loads =
        scalar.walk().into_iter().filter(|scalar| matches!(scalar.kind(), ScalarKind::Load { .. }));
    loads.flat_map(|load| load.kind().sizes()).collect()
}

/// Splits the innermost axis where a reshape divides it, so that a vector needs no division.
fn split_innermost(kernel: &mut Kernel, domain: &mut Vec<Index>, store: &mut Store) {
    while let Some(inner) = domain.last().cloned() {
        let atoms = offsets(&store.value).into_iter().chain([&store.offset]).flat_map(Size::atoms);
        let divisors = atoms.filter_map(|atom| match atom.kind() {
            AtomKind::FloorDivide(dividend, divisor) if *dividend == Size::from(&inner) => {
                Some(divisor.clone())
            }
            _ => None,
        });
        let divides = |divisor: &Size| {
            divisor.is_uniform() && !divisor.at_most(7) && inner.extent().remainder(divisor).is(0)
        };
        let Some(divisor) = { divisors }.find(divides) else { return };
        let parts = [kernel.index(inner.extent().floor_divide(&divisor)), kernel.index(&divisor)];
        *store = substituted(store, &[inner], &[Size::from(&parts[0]) * divisor + &parts[1]]);
        domain.pop();
        domain.extend(parts);
    }
}

/// Makes one axis of two neighbours wherever they only appear as `outer * extent + inner`.
fn join_axes(kernel: &mut Kernel, domain: &mut Vec<Index>, store: &mut Store) {
    for axis in (1..domain.len()).rev() {
        let [outer, inner] = [&domain[axis - 1], &domain[axis]];
        let sizes = store.values().flat_map(Scalar::walk).flat_map(|scalar| scalar.kind().sizes());
        if sizes.chain([&store.offset]).all(|size| walks_both_as_one(size, outer, inner)) {
            let joined = kernel.index(outer.extent() * inner.extent());
            *store = substituted(store, &domain[axis - 1..=axis], &[0.into(), (&joined).into()]);
            domain.splice(axis - 1..=axis, [joined]);
        }
    }
}

fn walks_both_as_one(size: &Size, outer: &Index, inner: &Index) -> bool {
    // Sizes within data are checked where the walk reaches them, so any symbol can stand for it.
    let size = size.map_atoms(|atom| match atom.kind() {
        AtomKind::Data(_) => Symbol::Input(u32::MAX).into(),
        _ => atom.clone().into(),
    });
    match (size.linear_in(outer), size.linear_in(inner)) {
        (Some((_, outer_stride)), Some((_, inner_stride))) => {
            outer_stride == inner_stride * inner.extent()
        }
        _ => false,
    }
}

/// A guess at a dynamic extent, for weighing costs.
pub(super) const LIKELY_EXTENT: usize = 128;

pub(super) fn likely_extent(index: &Index) -> usize {
    index.extent().as_usize().unwrap_or(LIKELY_EXTENT)
}

pub(super) fn cost(scalar: &Scalar) -> usize {
    scalar.cost(LIKELY_EXTENT)
}
