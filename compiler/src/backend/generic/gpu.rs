//! Generic kernels for GPUs. A thread takes a few adjacent elements, so that it moves 16 bytes.

use super::loops::{Loops, cost, likely_extent, substituted};
use super::{count, set_indices};
use crate::backend::Gpu;
use crate::emit::{Lanes, Store, Writer, literal, scalar_type};
use crate::graph::{Element, Index, Scalar, ScalarKind, Size, Substitution};
use crate::schedule::{Kernel, Variant};
use migx_format::Attribute;
use std::collections::HashSet;

const BLOCK_THREADS: usize = 128;
/// Below this many threads, a large GPU is mostly idle.
const BUSY_THREADS: usize = 1 << 15;
/// A row of up to this many elements for each thread, in this many packets, stays in registers
/// between its passes.
const MOST_HELD_ELEMENTS: usize = 32;
const MOST_HELD_PACKETS: usize = 8;
/// With so few rows the time is that of one row, so more threads share it.
const FEW_ROWS: usize = 512;

/// Each map has blocks of its own, after those of the maps before it.
pub(super) fn maps<'k>(gpu: Gpu, mut kernel: Kernel<'k>, maps: &[Loops]) -> Variant<'k> {
    let maps: Vec<_> = maps.iter().map(|loops| in_packets(&mut kernel, loops)).collect();
    let mut starts = vec![Size::from(0)];
    for (domain, ..) in &maps {
        starts.push(&starts[starts.len() - 1] + count(domain).ceiling_divide(BLOCK_THREADS));
    }
    entry(gpu, kernel, starts[maps.len()].clone(), BLOCK_THREADS, |writer| {
        wait(writer);
        for ((domain, lanes, store), start) in maps.iter().zip(&starts) {
            at_own_point(writer, domain, start, |writer| writer.store_across(lanes, store));
        }
    })
}

/// The packets of a map, the lanes of one packet, and the store in terms of both.
fn in_packets(kernel: &mut Kernel, loops: &Loops) -> (Vec<Index>, Lanes, Store) {
    let mut width = packet_width(kernel, loops, &[loops.inner.extent()]);
    let elements = (count(&loops.outer) * loops.inner.extent()).as_usize().unwrap_or(usize::MAX);
    while width > 1 && cost(&loops.store.value) > 64 && elements / width < BUSY_THREADS {
        width /= 2;
    }
    let (packet, lanes) =
        (kernel.index(loops.inner.extent().floor_divide(width)), Lanes::full(kernel.index(width)));
    let position = Size::from(&packet) * width + &lanes.index;
    let store = substituted(&loops.store, std::slice::from_ref(&loops.inner), &[position]);
    (loops.outer.iter().chain([&packet]).cloned().collect(), lanes, store)
}

/// Runs `point` on one thread for each point of `domain`.
pub(super) fn points<'k>(
    gpu: Gpu,
    kernel: Kernel<'k>,
    domain: &[Index],
    point: impl FnOnce(&mut Writer),
) -> Variant<'k> {
    entry(gpu, kernel, count(domain).ceiling_divide(BLOCK_THREADS), BLOCK_THREADS, |writer| {
        wait(writer);
        at_own_point(writer, domain, &0.into(), point);
    })
}

/// Runs `body` if this thread has a point of `domain`, whose threads begin at `first_block`.
fn at_own_point(
    writer: &mut Writer,
    domain: &[Index],
    first_block: &Size,
    body: impl FnOnce(&mut Writer),
) {
    let (total, first) = (writer.size(&count(domain)), writer.size(first_block));
    let point = format!("((index)block_index_x() - {first}) * {BLOCK_THREADS} + thread_index()");
    let point = writer.declare("const index", point);
    writer.block(format!("if ({point} >= 0 && {point} < {total})"), |writer| {
        set_indices(writer, domain, &point);
        body(writer);
    });
}

fn wait(writer: &mut Writer) {
    writer.line("wait_for_previous_kernel();");
}

/// `body` must [`wait`] before it touches anything but weights.
fn entry<'k>(
    gpu: Gpu,
    mut kernel: Kernel<'k>,
    blocks: Size,
    threads: usize,
    body: impl FnOnce(&mut Writer),
) -> Variant<'k> {
    kernel.write(|writer| {
        let opening = format!(
            "extern \"C\" __global__ void LAUNCH_BOUNDS({threads}) KERNEL_NAME(PARAMETERS)"
        );
        writer.block(opening, |writer| {
            writer.line("release_next_kernel();");
            body(writer);
        });
    });
    let mut variant = Variant::new(kernel, blocks, threads);
    variant.attributes.extend(gpu.has_dependent_launch.then_some(Attribute::DependentLaunch));
    variant
}

/// The most adjacent elements for one thread that divide all `extents`.
fn packet_width(kernel: &Kernel, loops: &Loops, extents: &[&Size]) -> usize {
    let loaded = loops.store.value.walk().into_iter().filter_map(slot_of);
    let narrowest =
        loaded.chain([loops.store.slot]).map(|slot| kernel.buffer(slot).element.width()).min();
    let mut width = (16 / narrowest.unwrap_or(4)).min(8);
    while !extents.iter().all(|extent| extent.is_multiple_of(width)) {
        width /= 2;
    }
    width
}

/// The buffer that a scalar reads, if it is a load.
fn slot_of(scalar: &Scalar) -> Option<usize> {
    match scalar.kind() {
        ScalarKind::Load { operand, .. } => Some(*operand),
        _ => None,
    }
}

fn most_held_packets(width: usize) -> usize {
    (MOST_HELD_ELEMENTS / width).min(MOST_HELD_PACKETS)
}

/// A team of threads that shares one row.
struct Team {
    threads: usize,
    /// The lanes of a warp or wave.
    wave: usize,
    member: Index,
    lanes: Lanes,
    /// A loop variable over the packets of a row.
    packet: Index,
}

pub(super) fn rows<'k>(gpu: Gpu, mut kernel: Kernel<'k>, loops: &Loops) -> Variant<'k> {
    let reduced = loops.row_reductions.iter().map(|scalar| match scalar.kind() {
        ScalarKind::Reduce { index, .. } => index,
        _ => unreachable!(),
    });
    let passes: Vec<&Index> =
        reduced.chain([&loops.inner]).filter(|index| !index.extent().is(1)).collect();
    let extents: Vec<&Size> = passes.iter().map(|index| index.extent()).collect();
    let rows = count(&loops.outer);
    let has_few_rows = rows.as_usize().is_some_and(|rows| rows <= FEW_ROWS);
    let has_many_rows = rows.as_usize().is_some() && !has_few_rows;
    let mut width = packet_width(&kernel, loops, &extents);
    let is_wide = |load: &&Scalar| {
        load.depends_on(&loops.inner)
            && slot_of(load).is_some_and(|slot| kernel.buffer(slot).element.width() >= 4)
    };
    if !has_few_rows && loops.store.value.walk().iter().any(is_wide) {
        // Packets of 32 bytes take two loads, each of which touches every cache line of both.
        width = width.min(4);
    }
    let packets =
        passes.iter().map(|index| likely_extent(index)).max().unwrap_or(1).div_ceil(width);
    let is_known = extents.iter().all(|extent| extent.as_constant().is_some());
    let threads = match rows.as_usize() {
        Some(..=8) if !is_known => 1024,
        _ if has_few_rows => packets,
        _ => packets.div_ceil(most_held_packets(width)).max(packets.min(gpu.lanes)),
    };
    let threads = threads.next_power_of_two().min(1024);
    let block_threads = threads.max(BLOCK_THREADS);
    let (member, lanes) = (kernel.index(threads), Lanes::full(kernel.index(width)));
    let team = Team {
        threads,
        wave: gpu.lanes,
        member,
        lanes,
        packet: kernel.index(i64::from(i32::MAX) << 8),
    };
    kernel.header(include_str!("../../../kernels/gpu/exchange.h"));
    let teams = block_threads / threads;
    entry(gpu, kernel, rows.ceiling_divide(teams), block_threads, |writer| {
        let rows = writer.size(&rows);
        writer.set_index(&team.member, format!("thread_index() % {threads}"));
        writer.line(format!("const index wanted = (index)block_index_x() * {teams} + (index)(thread_index() / {threads});"));
        // Teams past the end repeat the last row, since all lanes must take part in exchanges.
        writer.line(format!("const index row = wanted < {rows} ? wanted : {rows} - 1;"));
        set_indices(writer, &loops.outer, "row");
        team.load_weights(writer, loops, has_many_rows);
        wait(writer);
        for scalar in &loops.row_reductions {
            team.reduce(writer, scalar, block_threads);
        }
        writer.block(format!("if (wanted < {rows})"), |writer| team.store(writer, loops));
    })
}

impl Team {
    /// The packets of a pass over `extent` that this thread takes, each with the condition for it
    /// to exist, if there are few enough to write out. Passes then share their loads.
    fn held_packets(&self, extent: &Size) -> Option<Vec<(Size, Size)>> {
        let packets = extent.as_usize()? / self.lanes.capacity();
        let rounds = Some(packets.div_ceil(self.threads))
            .filter(|rounds| *rounds <= most_held_packets(self.lanes.capacity()))?;
        let numbers = (0..rounds).map(|round| Size::from(&self.member) + round * self.threads);
        Some(numbers.map(|number| (number.minimum(packets - 1), number.less(packets))).collect())
    }

    /// Loads the weights that the last pass takes, such as a norm's scale and bias, while the
    /// previous kernel still runs. They come from memory, where all else is in the cache.
    /// With many rows, registers are better spent on more of those.
    fn load_weights(&self, writer: &mut Writer, loops: &Loops, has_many_rows: bool) {
        let Loops { inner, store, .. } = loops;
        let packets = self.held_packets(inner.extent()).filter(|_| !has_many_rows);
        let at =
            |(packet, _)| substituted(store, std::slice::from_ref(inner), &self.position(packet));
        let stores: Vec<_> = packets.into_iter().flatten().map(at).collect();
        let mut pending: Vec<&Scalar> = stores.iter().chain([store]).map(|it| &it.value).collect();
        let (mut seen, mut loads) = (HashSet::new(), Vec::new());
        while let Some(scalar) = pending.pop() {
            match scalar.kind() {
                // What is inside these may be out of range here.
                ScalarKind::Guard { .. } | ScalarKind::Reduce { .. } => {}
                ScalarKind::Load { operand, .. } if scalar.children().is_empty() => {
                    if writer.parameters.buffers[*operand].is_fixed && !scalar.depends_on(inner) {
                        loads.push(scalar);
                    }
                }
                _ => pending.extend(scalar.children().into_iter().filter(|it| seen.insert(*it))),
            }
        }
        writer.parameters.loads_weights_early = !has_many_rows && !loads.is_empty();
        writer.prepare(&self.lanes, &loads);
    }

    fn position(&self, packet: Size) -> [Size; 1] {
        [packet * self.lanes.capacity() + &self.lanes.index]
    }

    /// Loops over this thread's packets of a long or dynamic row.
    fn each_packet(&self, writer: &mut Writer, extent: &Size, body: impl FnOnce(&mut Writer)) {
        let packets = writer.size(&extent.floor_divide(self.lanes.capacity()));
        let first = Writer::index_name(&self.member);
        writer.repeat_between(&self.packet, &first, &packets, &self.threads.to_string(), body);
    }

    fn reduce(&self, writer: &mut Writer, scalar: &Scalar, block_threads: usize) {
        let ScalarKind::Reduce { reduction, index, body } = scalar.kind() else { unreachable!() };
        let (kind, identity) = (scalar_type(body.element()), reduction.identity(body.element()));
        let at = |packet: Size| {
            Substitution::of_indices(std::slice::from_ref(index), &self.position(packet))
                .scalar(body)
        };
        writer.hoist(&[body], &[index]);
        let total = writer.declare(kind, literal(identity));
        let add = |writer: &mut Writer, value: &Scalar| {
            writer.across(&self.lanes, &[value], |writer, value| {
                writer.accumulate(*reduction, body, &total, &value[0])
            });
        };
        match self.held_packets(index.extent()) {
            Some(packets) => {
                let values = packets.into_iter().map(|(packet, exists)| {
                    Scalar::test(exists).select(&at(packet), &identity.into())
                });
                let values: Vec<Scalar> = values.collect();
                writer.prepare(&self.lanes, &values.iter().collect::<Vec<_>>());
                values.iter().for_each(|value| add(writer, value));
            }
            None => self.each_packet(writer, index.extent(), |writer| {
                add(writer, &at((&self.packet).into()))
            }),
        }
        for mask in (0..self.threads.min(self.wave).ilog2()).rev().map(|power| 1 << power) {
            let other = writer.declare(kind, format!("exchange({total}, {mask})"));
            writer.accumulate(*reduction, body, &total, &other);
        }
        if self.threads > self.wave {
            let (shared, wave, waves) = (writer.fresh_name(), self.wave, self.threads / self.wave);
            writer.line(format!("SHARED {kind} {shared}[{}];", block_threads / wave));
            writer.line(format!(
                "if (thread_index() % {wave} == 0) {shared}[thread_index() / {wave}] = {total};"
            ));
            writer.line("barrier();");
            let first =
                writer.declare("const int", format!("thread_index() / {} * {waves}", self.threads));
            writer.line(format!("{total} = {shared}[{first}];"));
            for wave in 1..waves {
                writer.accumulate(*reduction, body, &total, &format!("{shared}[{first} + {wave}]"));
            }
        }
        writer.bind(scalar, total);
    }

    fn store(&self, writer: &mut Writer, loops: &Loops) {
        let Loops { inner, store, .. } = loops;
        let at =
            |packet: Size| substituted(store, std::slice::from_ref(inner), &self.position(packet));
        writer.hoist(&[&store.value], &[inner]);
        if inner.extent().is(1) {
            let is_first = format!("if ({} == 0)", Writer::index_name(&self.member));
            return writer.block(is_first, |writer| writer.store(store));
        }
        let Some(packets) = self.held_packets(inner.extent()) else {
            return self.each_packet(writer, inner.extent(), |writer| {
                writer.store_across(&self.lanes, &at((&self.packet).into()))
            });
        };
        let stores: Vec<_> =
            packets.into_iter().map(|(packet, exists)| (at(packet), exists)).collect();
        writer.prepare(
            &self.lanes,
            &stores.iter().map(|(store, _)| &store.value).collect::<Vec<_>>(),
        );
        for (store, exists) in stores {
            let exists = writer.size(&exists);
            writer
                .block(format!("if ({exists})"), |writer| writer.store_across(&self.lanes, &store));
        }
    }
}
