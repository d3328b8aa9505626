//! Generic kernels for CPUs. The innermost loops are plain, for the C compiler to vectorise.

use super::loops::{Loops, cost, likely_extent};
use super::{count, set_indices};
use crate::backend::Variant;
use crate::emit::{Kernel, Store, Vector, Writer, literal, scalar_type};
use crate::graph::{Index, Scalar, ScalarKind, Size, Substitution};

/// The operations in one task: enough to hide the cost of handing it out.
const TASK_COST: usize = 1 << 14;
/// Running totals of a row's reduction. Their number fixes the order of sums on every processor.
const TOTALS: usize = 64;
/// The width of a vector whose intermediate values are kept in arrays on the stack.
const STAGED_WIDTH: usize = 64;
/// Narrower vectors pay if each then lies within one part of a concatenation.
const NARROWER_WIDTHS: [usize; 2] = [32, 16];

/// The inner loop, cut into runs of one vector each.
struct Runs {
    width: usize,
    run: Index,
    element: Index,
    store: Store,
}

impl Runs {
    fn new(kernel: &mut Kernel, loops: &Loops, width: usize) -> Self {
        let extent = loops.inner.extent();
        let run = kernel.index(extent.ceiling_divide(width));
        let element = kernel.index(extent.as_usize().map_or(width, |known| known.min(width)));
        let store = loops.store_at(Size::from(&run) * width + &element);
        Self { width, run, element, store }
    }

    /// Whether the elements of a vector may take different branches.
    fn diverge(&self) -> bool {
        self.store.value.walk().iter().any(|scalar| match scalar.kind() {
            ScalarKind::Guard { condition, .. } => condition.depends_on(&self.element),
            _ => false,
        })
    }
}

pub(super) fn map(mut kernel: Kernel, loops: &Loops) -> Variant {
    let is_staged = |scalar: &&Scalar| {
        matches!(scalar.kind(), ScalarKind::Reduce { .. } | ScalarKind::Guard { .. })
    };
    let for_task = (TASK_COST / cost(&loops.store.value)).max(1).next_multiple_of(STAGED_WIDTH);
    let width =
        if loops.store.value.walk().iter().any(is_staged) { STAGED_WIDTH } else { for_task };
    let mut runs = Runs::new(&mut kernel, loops, width);
    if runs.diverge() {
        let narrower = NARROWER_WIDTHS.map(|width| Runs::new(&mut kernel, loops, width));
        runs = narrower.into_iter().find(|runs| !runs.diverge()).unwrap_or(runs);
    }
    let Runs { width, run, element, store } = runs;
    let remaining = loops.inner.extent() - Size::from(&run) * width;
    let domain: Vec<Index> = loops.outer.iter().chain([&run]).cloned().collect();
    let run_cost = cost(&loops.store.value).saturating_mul(likely_extent(&loops.inner).min(width));
    points(kernel, &domain, run_cost.into(), |writer| {
        let count = writer.size(&remaining.minimum(width));
        writer.store_across(&Vector { index: element, count }, &store);
    })
}

pub(super) fn rows(mut kernel: Kernel, loops: &Loops) -> Variant {
    let mut reductions = Vec::new();
    let mut row_cost = loops.inner.extent().clone();
    for scalar in &loops.row_reductions {
        let ScalarKind::Reduce { index, .. } = scalar.kind() else { unreachable!() };
        // The last run is short, so the runs are counted without telling the simplifier how.
        reductions.push((scalar, kernel.index(index.extent() + 1), kernel.index(TOTALS)));
        let element_cost = (cost(scalar) / likely_extent(index).max(1)).clamp(1, TASK_COST);
        row_cost = row_cost + index.extent() * element_cost;
    }
    points(kernel, &loops.outer, row_cost, |writer| {
        for (scalar, run, element) in reductions {
            reduce_row(writer, scalar, &run, element);
        }
        writer.hoist(&[&loops.store.value], &[&loops.inner]);
        writer.repeat(&loops.inner, |writer| writer.store(&loops.store));
    })
}

fn reduce_row(writer: &mut Writer, scalar: &Scalar, run: &Index, element: Index) {
    let ScalarKind::Reduce { reduction, index, body } = scalar.kind() else { unreachable!() };
    writer.hoist(&[body], &[index]);
    let position = Size::from(run) * TOTALS + &element;
    let body = Substitution::of_indices(std::slice::from_ref(index), &[position]).scalar(body);
    let all = Vector::full(element.clone());
    let identity = literal(reduction.identity(body.element()));
    let totals = writer.array(&all, scalar_type(body.element()), Some(&identity));
    let add = |writer: &mut Writer, vector: &Vector| {
        writer.across(vector, &body, |writer, value| {
            writer.accumulate(*reduction, &body, &vector.of(&totals), value)
        });
    };
    let whole_runs = writer.size(&index.extent().floor_divide(TOTALS));
    let rest = index.extent().remainder(TOTALS);
    writer.repeat_between(run, "0", &whole_runs, "1", |writer| add(writer, &all));
    if !rest.is(0) {
        writer.block("", |writer| {
            writer.set_index(run, &whole_runs);
            let count = writer.size(&rest);
            add(writer, &Vector { index: element.clone(), count });
        });
    }
    for step in (0..TOTALS.ilog2()).rev().map(|power| 1 << power) {
        let partner = format!("{totals}[{} + {step}]", Writer::index_name(&element));
        let half = Vector { index: element.clone(), count: step.to_string() };
        writer.each_element(&half, |writer| {
            writer.accumulate(*reduction, &body, &half.of(&totals), &partner)
        });
    }
    let total = writer.declare(scalar_type(body.element()), format!("{totals}[0]"));
    writer.bind(scalar, total);
}

/// Runs `point` for each point of `domain`, in tasks of about the same cost.
pub(super) fn points(
    mut kernel: Kernel,
    domain: &[Index],
    point_cost: Size,
    point: impl FnOnce(&mut Writer),
) -> Variant {
    let total = count(domain);
    let for_task = Size::from(TASK_COST).floor_divide(point_cost.maximum(16)).maximum(1);
    let (unit, mut outer): (Vec<Index>, Vec<Index>) =
        domain.iter().cloned().partition(|index| index.extent().is(1));
    let inner = outer.pop().unwrap_or_else(|| kernel.index(1));
    kernel.procedure("void run_task", &[], &["i64 task", "void *scratch"], |writer| {
        let [total, for_task, extent] =
            [&total, &for_task, inner.extent()].map(|size| writer.size(size));
        writer.line(format!("const index first = task * {for_task};"));
        writer.line(format!(
            "const index end = first + {for_task} < {total} ? first + {for_task} : {total};"
        ));
        unit.iter().for_each(|index| writer.set_index(index, "0"));
        // Finding the indices takes divisions, so that is done once for each line of points.
        let lines = format!(
            "for (index line = divide_sizes(first, {extent}); line * {extent} < end; line++)"
        );
        writer.block(lines, |writer| {
            set_indices(writer, &outer, "line");
            writer.line(format!("const index before = line * {extent};"));
            let from = writer.declare("const index", "first > before ? first - before : 0");
            let to = format!("end - before < {extent} ? end - before : {extent}");
            let to = writer.declare("const index", to);
            writer.repeat_between(&inner, &from, &to, "1", point);
        });
    });
    Variant::new(kernel, total.ceiling_divide(for_task), 1)
}
