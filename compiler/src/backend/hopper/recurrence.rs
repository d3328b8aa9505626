//! A recurrent layer as one launch, if a cluster can hold its weights.

use super::Instructions;
use crate::backend::arrangement::{Arrangement, Dimension, Walk};
use crate::backend::epilogue::all_unguarded;
use crate::backend::{Lowering, Result, Variant};
use crate::emit::{Kernel, Store, Writer, from_word, template, to_word};
use crate::graph::{Element, ElementType, Scalar, ScalarKind, Size};
use crate::schedule::{Buffer, Recurrence};

const WARPS: usize = 8;
const THREADS: usize = 32 * WARPS;
const CLUSTER_ROWS: usize = 8;
/// The largest cluster that every part of a chip can hold.
const MOST_BLOCKS: usize = 8;
const TILE: usize = 16;
/// A thread has two cells.
const MOST_BLOCK_UNITS: usize = 2 * THREADS / CLUSTER_ROWS;
const MOST_GATES: usize = 4;
/// The fragments of weights that a thread has registers for, at four each.
const HELD_FRAGMENTS: usize = 40;

template! {
    struct MainLoop for "hopper/recurrence.cu" {
        steps: Size,
        rows: Size,
        units: usize,
        gates: usize,
        states: usize,
        fetched: usize,
        cluster: usize,
        block_units: usize,
        /// The steps along the depth whose weights are in registers.
        held_steps: usize,
        weights: Buffer,
        shared_bytes: usize,
    }
}

/// Gives `None`, having done nothing, unless the kernel serves the recurrence.
pub fn recurrence(lowering: &mut Lowering, recurrence: &Recurrence) -> Result<Option<Variant>> {
    let Recurrence { format, gates, step, row, unit, states, .. } = recurrence;
    let (element, gates) = (format.element(0), *gates);
    let units = unit.extent().as_usize().expect("the weights are constant");
    if !element.is_half()
        || units > MOST_BLOCKS * MOST_BLOCK_UNITS
        || !(1..=MOST_GATES).contains(&gates)
    {
        return Ok(None);
    }
    let cluster = units.div_ceil(TILE).next_power_of_two().clamp(2, MOST_BLOCKS);
    let block_units = units.div_ceil(cluster).next_multiple_of(TILE);
    let depth = cluster * block_units;
    let padded = |axis| Dimension::new([Walk::new(axis, units)]).padded(depth);
    let dimensions = [Dimension::new([Walk::new(1, gates).by(units)]), padded(1), padded(0)];
    let weights = Arrangement::new(2, dimensions, element).pack(lowering, &recurrence.weights)?;

    let warp_tiles = (gates * block_units / TILE).div_ceil(WARPS);
    let held_steps = (HELD_FRAGMENTS / warp_tiles).min(depth / TILE);
    let weight_bytes = warp_tiles * (depth / TILE - held_steps) * THREADS * 16;
    let row_bytes = 2 * (2 * depth + 16) + 4 * (gates * block_units + 4);
    let shared_bytes = weight_bytes + CLUSTER_ROWS * row_bytes + super::BARRIER_BYTES;

    let mut kernel = lowering.chip.kernel("recurrence");
    kernel.parameters.loads_weights_early = true;
    *kernel.bindings() = recurrence.bindings.clone();
    kernel.counts_to(step.extent());
    generate_state_transfers(&mut kernel, recurrence);
    let fetched = generate_step(&mut kernel, recurrence);
    kernel.add(Instructions::of(*format));
    kernel.add(MainLoop {
        steps: step.extent().clone(),
        rows: row.extent().clone(),
        units,
        gates,
        states: states.len(),
        fetched: fetched.max(1),
        cluster,
        block_units,
        held_steps,
        weights,
        shared_bytes,
    });
    let blocks = row.extent().ceiling_divide(CLUSTER_ROWS) * cluster;
    let variant = Variant::new(kernel, blocks, THREADS).with_scratch(shared_bytes);
    Ok(Some(Variant { cluster_blocks: cluster, ..variant }))
}

/// Generates `load_states` and `store_states`.
fn generate_state_transfers(kernel: &mut Kernel, recurrence: &Recurrence) {
    let Recurrence { row, unit, states, .. } = recurrence;
    let offset = Size::from(row) * unit.extent() + unit;
    let loads =
        Vec::from_iter(states.iter().map(|it| kernel.bindings().load(&it.buffer, offset.clone())));
    kernel.procedure("void load_states", &[row, unit], &["float *states"], |writer| {
        assign_states(writer, &loads);
    });
    let stores = states.iter().map(|it| kernel.store(&it.buffer, offset.clone(), it.last.clone()));
    let stores: Vec<Store> = stores.collect();
    kernel.procedure("void store_states", &[row, unit], &["const float *states"], |writer| {
        bind_each(writer, states.iter().map(|state| &state.last), "states");
        stores.iter().for_each(|store| writer.store(store));
    });
}

/// Generates `fetch` and `advance`, and returns the number of words between them.
fn generate_step(kernel: &mut Kernel, recurrence: &Recurrence) -> usize {
    let Recurrence { bindings, step, row, unit, sums, states, records, .. } = recurrence;
    let nexts = Vec::from_iter(states.iter().map(|state| state.next.clone()));
    let values = nexts.iter().chain(records.iter().map(|record| &record.value));
    let loads = all_unguarded(values, |part| {
        part.element() == ElementType::F32
            && bindings.view_of(part, Vec::new()).is_some()
            && part.children().is_empty()
    });
    let element_of = |load: &Scalar| bindings.loaded_by(load).expect("it is a load").element;
    let indices = [step, row, unit];
    kernel.procedure("void fetch", &indices, &["unsigned *fetched"], |writer| {
        for (position, load) in loads.iter().enumerate() {
            let ScalarKind::Load { operand, indices } = load.kind() else { unreachable!() };
            let stored = format!("buffer_{operand}[{}]", writer.offset(&indices[0]));
            writer.line(format!("fetched[{position}] = {};", to_word(element_of(load), &stored)));
        }
    });
    let stores =
        records.iter().map(|it| kernel.store(&it.buffer, it.offset.clone(), it.value.clone()));
    let stores: Vec<Store> = stores.collect();
    let arguments = ["const float *sums", "const unsigned *fetched", "float *states"];
    kernel.procedure("void advance", &indices, &arguments, |writer| {
        bind_each(writer, sums, "sums");
        bind_each(writer, states.iter().map(|state| &state.last), "states");
        for (position, load) in loads.iter().enumerate() {
            writer.bind(load, from_word(element_of(load), &format!("fetched[{position}]")));
        }
        stores.iter().for_each(|store| writer.store(store));
        assign_states(writer, &nexts);
    });
    loads.len()
}

/// Copies the elements, so that the array may change while they are in use.
fn bind_each<'a>(writer: &mut Writer, scalars: impl IntoIterator<Item = &'a Scalar>, array: &str) {
    for (position, scalar) in scalars.into_iter().enumerate() {
        let name = writer.declare("const float", format!("{array}[{position}]"));
        writer.bind(scalar, name);
    }
}

fn assign_states(writer: &mut Writer, values: &[Scalar]) {
    for (position, value) in values.iter().enumerate() {
        let value = writer.scalar(value);
        writer.line(format!("states[{position}] = {value};"));
    }
}
