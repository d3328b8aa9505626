//! Generated kernels for everything that has no template: maps, row reductions and statements.

mod cpu;
mod gpu;
mod gpu_columns;
mod gpu_rows;
mod loops;

pub use gpu_rows::first_row;

use super::Variant;
use super::chip::Chip;
use crate::emit::Writer;
use crate::graph::{Index, Size, Statement};
use crate::schedule::{Fill, Statements};
use loops::Loops;

/// One kernel that does the fills. On a CPU there is only one.
pub fn fills(chip: Chip, kind: &'static str, fills: &[Fill]) -> Variant {
    let mut kernel = chip.kernel(kind);
    let all = Vec::from_iter(fills.iter().map(|fill| Loops::new(&mut kernel, fill)));
    let has_rows = !all[0].row_reductions.is_empty();
    if has_rows {
        kernel.kind = "rows";
    }
    match chip {
        Chip::Cpu(_) if has_rows => cpu::rows(kernel, &all[0]),
        Chip::Cpu(_) => cpu::map(kernel, &all[0]),
        Chip::Gpu(gpu) if has_rows => gpu_rows::rows(gpu, kernel, &all[0]),
        Chip::Gpu(gpu) => match gpu_columns::sharers(gpu, &kernel, &all[0]) {
            1 => gpu::maps(kernel, &all, None),
            sharers => {
                kernel.kind = "columns";
                gpu_columns::columns(gpu, kernel, &all[0], sharers)
            }
        },
    }
}

pub fn statements(chip: Chip, statements: &Statements) -> Variant {
    let Statements { bindings, domain, body, results, fills } = statements;
    let mut kernel = chip.kernel("routine");
    *kernel.bindings() = bindings.clone();
    let results = results.iter();
    let results = results.map(|(it, shape)| (kernel.parameters.written_slot(it), shape.clone()));
    let results = results.collect();
    let maps = Vec::from_iter(fills.iter().map(|fill| Loops::new(&mut kernel, fill)));
    let point = |writer: &mut Writer| writer.routine(body, results);
    match chip {
        Chip::Cpu(_) => {
            cpu::points(kernel, domain, Statement::cost(body, loops::LIKELY_EXTENT).into(), point)
        }
        Chip::Gpu(_) => gpu::maps(kernel, &maps, Some((domain, Box::new(point)))),
    }
}

fn count(indices: &[Index]) -> Size {
    Size::product(indices.iter().map(Index::extent))
}

/// Gives `indices` the values that have the row-major position `position`.
pub fn set_indices(writer: &mut Writer, indices: &[Index], position: &str) {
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
