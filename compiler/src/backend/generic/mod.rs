//! Generated kernels for everything that has no template: maps, row reductions and programs.

mod cpu;
mod gpu;
mod loops;

use super::{Backend, Gpu};
use crate::emit::{Store, Writer};
use crate::graph::{Index, Size, Statement};
use crate::schedule::{Kernel, Variant};
use loops::Loops;

/// A kernel that does `store` at each point of `domain`, whose last axis is innermost in memory.
pub fn map<'k>(
    backend: &dyn Backend,
    mut kernel: Kernel<'k>,
    domain: Vec<Index>,
    store: Store,
) -> Variant<'k> {
    let loops = Loops::new(&mut kernel, domain, store);
    if !loops.row_reductions.is_empty() {
        kernel.set_kind("rows");
    }
    match (backend.gpu(), loops.row_reductions.is_empty()) {
        (None, true) => cpu::map(kernel, &loops),
        (None, false) => cpu::rows(kernel, &loops),
        (Some(gpu), true) => gpu::maps(gpu, kernel, &[loops]),
        (Some(gpu), false) => gpu::rows(gpu, kernel, &loops),
    }
}

/// One kernel for several maps that have no reductions, and do not read each other.
pub fn maps<'k>(gpu: Gpu, mut kernel: Kernel<'k>, maps: Vec<(Vec<Index>, Store)>) -> Variant<'k> {
    let loops = maps.into_iter().map(|(domain, store)| Loops::new(&mut kernel, domain, store));
    let loops: Vec<Loops> = loops.collect();
    gpu::maps(gpu, kernel, &loops)
}

/// A kernel that runs `body` at each point of `domain`. `results` gives the buffer parameter and
/// the shape of each result.
pub fn program<'k>(
    backend: &dyn Backend,
    kernel: Kernel<'k>,
    domain: &[Index],
    body: &[Statement],
    results: Vec<(usize, Vec<Size>)>,
) -> Variant<'k> {
    let point = |writer: &mut Writer| writer.program(body, results);
    match backend.gpu() {
        None => cpu::points(kernel, domain, statement_cost(body).into(), point),
        Some(gpu) => gpu::points(gpu, kernel, domain, point),
    }
}

/// A rough count of the operations in one run of the statements.
fn statement_cost(statements: &[Statement]) -> usize {
    let cost = |statement: &Statement| match statement {
        Statement::For(index, body) => {
            loops::likely_extent(index).saturating_mul(statement_cost(body))
        }
        Statement::While(_, body) => statement_cost(body).saturating_mul(16),
        Statement::If { then, otherwise, .. } => {
            statement_cost(then).max(statement_cost(otherwise))
        }
        other => other.expressions().iter().map(loops::cost).fold(4, usize::saturating_add),
    };
    statements.iter().map(cost).fold(1, usize::saturating_add)
}

fn count(indices: &[Index]) -> Size {
    Size::product(indices.iter().map(Index::extent))
}

/// Gives `indices` the values that have the row-major position `position`.
fn set_indices(writer: &mut Writer, indices: &[Index], position: &str) {
    let mut rest = position.to_owned();
    for (axis, index) in indices.iter().enumerate().rev() {
        if axis == 0 {
            writer.set_index(index, &rest);
        } else {
            let extent = writer.size(index.extent());
            let outer = writer.declare("const index", format!("divide_sizes({rest}, {extent})"));
            writer.set_index(index, format!("{rest} - {outer} * {extent}"));
            rest = outer;
        }
    }
}
