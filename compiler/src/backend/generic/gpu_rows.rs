//! Generic GPU kernels with reductions over rows, such as norms. Several threads share each row.

use super::gpu::{BLOCK_THREADS, WAIT, entry, packet_width};
use super::loops::{Loops, index_of, likely_extent, row_reductions};
use super::{count, set_indices};
use crate::backend::Variant;
use crate::backend::chip::Gpu;
use crate::emit::{Kernel, Store, Vector, Writer, literal, scalar_type, source};
use crate::graph::{Element, Index, Scalar, ScalarKind, Size, Substitution};
use crate::schedule::Definition;
use std::collections::HashSet;

/// A row of up to this many elements for each thread, in this many packets, stays in registers
/// between its passes.
const MOST_HELD_ELEMENTS: usize = 32;
const MOST_HELD_PACKETS: usize = 8;
/// With so few rows the time is that of one row, so more threads share it.
const FEW_ROWS: usize = 512;
/// If a warp for each row would fill the chip so often, threads hold all that they can of a row.
const BUSY_ROUNDS: usize = 4;
/// Those read whole sectors of a cache line together.
const LEAST_THREADS: usize = 4;

/// The threads that share one row.
struct RowThreads<'a> {
    loops: &'a Loops,
    count: usize,
    warp_size: usize,
    /// Counts through them.
    thread: Index,
    /// The elements of a packet.
    vector: Vector,
    /// A loop variable over the packets of a row.
    packet: Index,
}

fn most_held_packets(width: usize) -> usize {
    (MOST_HELD_ELEMENTS / width).min(MOST_HELD_PACKETS)
}

pub(super) fn rows(gpu: Gpu, mut kernel: Kernel, loops: &Loops) -> Variant {
    let rows = count(&loops.outer);
    let threads = RowThreads::new(gpu, &mut kernel, loops);
    let block_threads = threads.count.max(BLOCK_THREADS);
    let block_rows = block_threads / threads.count;
    kernel.header(source!("gpu/exchange.h"));
    entry(kernel, rows.ceiling_divide(block_rows), block_threads, |writer| {
        let has_many_rows = rows.as_usize().is_some_and(|rows| rows > FEW_ROWS);
        let rows = writer.size(&rows);
        writer.set_index(&threads.thread, format!("thread_index() % {}", threads.count));
        let own = format!("(index)(thread_index() / {})", threads.count);
        writer.line(format!("const index wanted = (index)block_index_x() * {block_rows} + {own};"));
        // Threads past the end repeat the last row, since a whole warp must take part in exchanges.
        writer.line(format!("const index row = wanted < {rows} ? wanted : {rows} - 1;"));
        set_indices(writer, &loops.outer, "row");
        threads.load_weights(writer, has_many_rows);
        writer.line(WAIT);
        for scalar in &loops.row_reductions {
            threads.reduce(writer, scalar, block_threads);
        }
        writer.block(format!("if (wanted < {rows})"), |writer| threads.store(writer));
    })
}

/// Generates `compute_row(keep)`, in which a block of so many threads computes a tensor's first row.
/// It calls `keep(packet, values)` for each packet of `width` elements.
pub fn first_row(gpu: Gpu, kernel: &mut Kernel, tensor: &Definition, count: usize, width: usize) {
    let shape = tensor.shape();
    let inner = kernel.index(&shape[shape.len() - 1]);
    let mut at = vec![Size::from(0); shape.len() - 1];
    at.push((&inner).into());
    let value = tensor.at(kernel.bindings(), &at);
    let row_reductions = row_reductions(&value);
    // Only the value of this is used.
    let store = Store { slot: 0, offset: 0.into(), value, follower: None };
    let loops = Loops { outer: Vec::new(), inner, store, row_reductions };
    let threads = RowThreads::of(gpu, kernel, &loops, count, width);
    kernel.header(source!("gpu/exchange.h"));
    kernel.write(|writer| writer.line("template <class Keep>"));
    kernel.procedure("void compute_row", &[], &["Keep keep"], |writer| {
        writer.set_index(&threads.thread, "thread_index()");
        threads.load_weights(writer, false);
        writer.line(WAIT);
        loops.row_reductions.iter().for_each(|scalar| threads.reduce(writer, scalar, count));
        threads.each_result(writer, |writer, packet, store| {
            let values = writer.array(&threads.vector, "float", None);
            writer.across(&threads.vector, &store.value, |writer, value| {
                writer.line(format!("{} = {value};", threads.vector.of(&values)));
            });
            let packet = writer.size(packet);
            writer.line(format!("keep({packet}, {values});"));
        });
    });
}

impl<'a> RowThreads<'a> {
    fn new(gpu: Gpu, kernel: &mut Kernel, loops: &'a Loops) -> Self {
        let reduced = loops.row_reductions.iter().map(index_of);
        let passes: Vec<&Index> =
            reduced.chain([&loops.inner]).filter(|index| !index.extent().is(1)).collect();
        let extents: Vec<&Size> = passes.iter().map(|index| index.extent()).collect();
        let rows = count(&loops.outer).as_usize();
        let has_few_rows = rows.is_some_and(|rows| rows <= FEW_ROWS);
        let mut width = packet_width(kernel, loops, &extents);
        let is_wide = |load: &&Scalar| {
            let buffer = kernel.parameters.bindings.loaded_by(load);
            load.depends_on(&loops.inner) && buffer.is_some_and(|it| it.element.width() >= 4)
        };
        let has_many_rows =
            rows.is_some_and(|rows| rows * gpu.warp_size() >= BUSY_ROUNDS * gpu.processors * 1024);
        let is_streamed =
            |load: &&Scalar| !has_many_rows || loops.outer.iter().any(|it| load.depends_on(it));
        if !has_few_rows && loops.store.value.walk().iter().any(|it| is_wide(it) && is_streamed(it))
        {
            // Packets of 32 bytes take two loads, each of which touches every cache line of both.
            width = width.min(4);
        }
        let packets =
            passes.iter().map(|index| likely_extent(index)).max().unwrap_or(1).div_ceil(width);
        let is_known = extents.iter().all(|extent| extent.as_constant().is_some());
        let wanted = match rows {
            Some(..=8) if !is_known => 1024,
            _ if has_few_rows => packets,
            _ if has_many_rows && is_known => {
                packets.div_ceil(most_held_packets(width)).max(packets.min(LEAST_THREADS))
            }
            _ => packets.div_ceil(most_held_packets(width)).max(packets.min(gpu.warp_size())),
        };
        Self::of(gpu, kernel, loops, wanted.next_power_of_two().min(1024), width)
    }

    fn of(gpu: Gpu, kernel: &mut Kernel, loops: &'a Loops, count: usize, width: usize) -> Self {
        Self {
            loops,
            count,
            warp_size: gpu.warp_size(),
            thread: kernel.index(count),
            vector: Vector::full(kernel.index(width)),
            packet: kernel.index(i64::from(i32::MAX) << 8),
        }
    }

    /// The packets of a pass over `extent` that this thread takes, each with the condition for it
    /// to exist, if there are few enough to write out. Passes then share their loads.
    fn held_packets(&self, extent: &Size) -> Option<Vec<(Size, Size)>> {
        let packets = extent.as_usize()? / self.vector.width();
        let rounds = Some(packets.div_ceil(self.count))
            .filter(|rounds| *rounds <= most_held_packets(self.vector.width()))?;
        let numbers = (0..rounds).map(|round| Size::from(&self.thread) + round * self.count);
        Some(numbers.map(|number| (number.minimum(packets - 1), number.less(packets))).collect())
    }

    /// Loads the weights that the last pass takes, such as a norm's scale and bias, while the
    /// previous kernel still runs. They come from memory, where all else is in the cache.
    /// With many rows, registers are better spent on more of those.
    fn load_weights(&self, writer: &mut Writer, has_many_rows: bool) {
        let Loops { inner, store, .. } = self.loops;
        let packets = self.held_packets(inner.extent()).filter(|_| !has_many_rows);
        let at = |(packet, _)| self.loops.store_at(self.position(packet));
        let stores: Vec<_> = packets.into_iter().flatten().map(at).collect();
        let mut pending: Vec<&Scalar> = stores.iter().chain([store]).map(|it| &it.value).collect();
        let mut seen = HashSet::new();
        let mut loads = Vec::new();
        while let Some(scalar) = pending.pop() {
            match scalar.kind() {
                // What is inside these may be out of range here.
                ScalarKind::Guard { .. } | ScalarKind::Reduce { .. } => {}
                ScalarKind::Load { operand, .. } if scalar.children().is_empty() => {
                    let buffer = &writer.parameters.bindings.buffers[*operand];
                    if buffer.is_weight() && !scalar.depends_on(inner) {
                        loads.push(scalar);
                    }
                }
                _ => pending.extend(scalar.children().into_iter().filter(|it| seen.insert(*it))),
            }
        }
        writer.parameters.loads_weights_early |= !has_many_rows && !loads.is_empty();
        writer.prepare(&self.vector, &loads);
    }

    fn position(&self, packet: Size) -> Size {
        packet * self.vector.width() + &self.vector.index
    }

    /// Loops over this thread's packets of a long or dynamic row.
    fn each_packet(
        &self,
        writer: &mut Writer,
        extent: &Size,
        body: impl FnOnce(&mut Writer, Size),
    ) {
        let packets = writer.size(&extent.floor_divide(self.vector.width()));
        let first = Writer::index_name(&self.thread);
        let body = |writer: &mut Writer| body(writer, (&self.packet).into());
        writer.repeat_between(&self.packet, &first, &packets, &self.count.to_string(), body);
    }

    fn reduce(&self, writer: &mut Writer, scalar: &Scalar, block_threads: usize) {
        let ScalarKind::Reduce { reduction, index, body } = scalar.kind() else { unreachable!() };
        let kind = scalar_type(body.element());
        let identity = reduction.identity(body.element());
        let at = |packet: Size| {
            Substitution::of_indices(std::slice::from_ref(index), &[self.position(packet)])
                .scalar(body)
        };
        writer.hoist(&[body], &[index]);
        let total = writer.declare(kind, literal(identity));
        let add = |writer: &mut Writer, it: &str| writer.accumulate(*reduction, body, &total, it);
        if let Some(packets) = self.held_packets(index.extent()) {
            let value =
                |(packet, exists)| Scalar::test(exists).select(&at(packet), &identity.into());
            let values: Vec<Scalar> = packets.into_iter().map(value).collect();
            writer.prepare(&self.vector, &Vec::from_iter(&values));
            values.iter().for_each(|value| writer.across(&self.vector, value, add));
        } else {
            self.each_packet(writer, index.extent(), |writer, packet| {
                writer.across(&self.vector, &at(packet), add)
            });
        }
        let Self { count, warp_size, .. } = *self;
        for mask in (0..count.min(warp_size).ilog2()).rev().map(|power| 1 << power) {
            let other = writer.declare(kind, format!("exchange({total}, {mask})"));
            add(writer, &other);
        }
        if count > warp_size {
            let shared = writer.fresh_name();
            let warps = count / warp_size;
            writer.line(format!("SHARED {kind} {shared}[{}];", block_threads / warp_size));
            let own = format!("{shared}[thread_index() / {warp_size}]");
            writer.line(format!("if (thread_index() % {warp_size} == 0) {own} = {total};"));
            writer.line("barrier();");
            let first = writer.declare("const int", format!("thread_index() / {count} * {warps}"));
            writer.line(format!("{total} = {shared}[{first}];"));
            (1..warps).for_each(|warp| add(writer, &format!("{shared}[{first} + {warp}]")));
        }
        writer.bind(scalar, &total);
    }

    fn store(&self, writer: &mut Writer) {
        let Loops { inner, store, .. } = self.loops;
        if inner.extent().is(1) {
            writer.hoist(&[&store.value], &[inner]);
            let is_first = format!("if ({} == 0)", Writer::index_name(&self.thread));
            return writer.block(is_first, |writer| writer.store(store));
        }
        self.each_result(writer, |writer, _, store| writer.store_across(&self.vector, store));
    }

    /// The last pass. It calls `sink` with each of this thread's packets, and the store there.
    fn each_result(&self, writer: &mut Writer, sink: impl Fn(&mut Writer, &Size, &Store)) {
        let Loops { inner, store, .. } = self.loops;
        let at = |packet: &Size| self.loops.store_at(self.position(packet.clone()));
        writer.hoist(&[&store.value], &[inner]);
        let Some(packets) = self.held_packets(inner.extent()) else {
            return self.each_packet(writer, inner.extent(), |writer, packet| {
                sink(writer, &packet, &at(&packet))
            });
        };
        let stores = Vec::from_iter(packets.iter().map(|(packet, _)| at(packet)));
        writer.prepare(&self.vector, &Vec::from_iter(stores.iter().flat_map(Store::values)));
        for ((packet, exists), store) in packets.iter().zip(&stores) {
            let opening = format!("if ({})", writer.size(exists));
            writer.block(opening, |writer| sink(writer, packet, store));
        }
    }
}
