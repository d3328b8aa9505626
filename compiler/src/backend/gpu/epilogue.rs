//! The epilogue in two halves, so that a thread can have the loads of several rows in flight
//! before its first store. A compiler would not reorder them, as the buffers might overlap.

use super::Job;
use crate::emit::{Lanes, Store, Writer, scalar_type};
use crate::graph::{Element, Index, Scalar, ScalarKind, Size};
use crate::schedule::Kernel;

/// The rows that are finished together when each has loads of its own.
const ROWS_AT_ONCE: usize = 4;

/// Generates `finish(batch, row, column, sums, results)` and `store(batch, row, column, results)`
/// for `EPILOGUE_LANES` adjacent columns, which are at most `most_lanes`. `shape` counts the
/// template's batches, rows and columns, and `place` turns those into the contraction's.
pub(super) fn generate(
    job: Job,
    kernel: &mut Kernel,
    shape: [&Size; 3],
    most_lanes: usize,
    place: impl FnOnce([Size; 3]) -> [Size; 2],
) {
    let contraction = job.contraction;
    let mut count = most_lanes.min(16 / contraction.output.element.width());
    while !shape[2].is_multiple_of(count) {
        count /= 2;
    }
    let indices = shape.map(|extent| kernel.index(extent));
    let [batch, row, first] = indices.each_ref();
    let (group, lanes) =
        (kernel.index(shape[2].floor_divide(count)), Lanes::full(kernel.index(count)));
    let [result_row, column] =
        place([batch.into(), row.into(), Size::from(&group) * count + &lanes.index]);
    let sum = kernel.placeholder(contraction.accumulator_type(), &[&lanes.index]);
    let store = contraction.epilogue_at(kernel, &result_row, &column, sum.clone()).store;
    let result = kernel.placeholder(store.value.element(), &[&lanes.index]);

    let is_load_of_row = |scalar: &&Scalar| {
        matches!(scalar.kind(), ScalarKind::Load { .. }) && scalar.depends_on(row)
    };
    let has_loads = store.value.walk().iter().any(is_load_of_row);
    let result_type = scalar_type(result.element());
    kernel.define("EPILOGUE_LANES", count);
    kernel.define("EPILOGUE_ROWS", if has_loads { ROWS_AT_ONCE } else { 1 });
    kernel.define("RESULT", result_type);

    let set_group = |writer: &mut Writer, first: &Index| {
        writer.set_index(&group, format!("divide_sizes({}, {count})", Writer::index_name(first)));
    };
    // With one lane, nothing depends on its index, and so it is evaluated outside the loop.
    let own = |array: &str| if count == 1 { format!("{array}[0]") } else { lanes.of(array) };
    let sums = format!("const {} *sums", scalar_type(sum.element()));
    kernel.procedure(
        "void",
        "finish",
        &indices.each_ref(),
        &[&sums, "RESULT *results"],
        |writer| {
            set_group(writer, first);
            writer.bind(&sum, own("sums"));
            let value = writer.unrounded(&store);
            writer.across(&lanes, &[value], |writer, value| {
                writer.line(format!("{} = {};", lanes.of("results"), value[0]));
            });
        },
    );
    kernel.procedure("void", "store", &indices.each_ref(), &["const RESULT *results"], |writer| {
        set_group(writer, first);
        writer.bind(&result, own("results"));
        writer.store_across(&lanes, &Store { value: result.clone(), ..store.clone() });
    });
}
