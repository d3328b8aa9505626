//! Generic kernels for GPUs. A thread takes a few adjacent elements, so that it moves 16 bytes.

use super::loops::{Loops, cost};
use super::{count, set_indices};
use crate::backend::Variant;
use crate::emit::{Kernel, Store, Vector, Writer};
use crate::graph::{Element, Index, Size};

pub(super) const BLOCK_THREADS: usize = 128;
/// Below this many threads, a large GPU is mostly idle.
const BUSY_THREADS: usize = 1 << 15;
/// A kernel must pass this line before it touches anything but weights.
pub(super) const WAIT: &str = "wait_for_previous_kernel();";

/// A domain, and the code that one thread runs for each of its points.
type Points<'a> = (&'a [Index], Box<dyn FnOnce(&mut Writer) + 'a>);

/// Each map has blocks of its own, after those of the maps before it.
pub(super) fn maps(mut kernel: Kernel, maps: &[Loops], points: Option<Points>) -> Variant {
    let packets = |loops| {
        let width = busy_width(&kernel, loops);
        in_packets(&mut kernel, loops, width)
    };
    let maps: Vec<_> = maps.iter().map(packets).collect();
    let mut starts = vec![Size::from(0)];
    for (domain, ..) in &maps {
        starts.push(&starts[starts.len() - 1] + count(domain).ceiling_divide(BLOCK_THREADS));
    }
    let after_maps = &starts[maps.len()];
    let point_count = points.as_ref().map_or(0.into(), |(domain, _)| count(domain));
    entry(kernel, after_maps + point_count.ceiling_divide(BLOCK_THREADS), BLOCK_THREADS, |writer| {
        writer.line(WAIT);
        for ((domain, vector, store), start) in maps.iter().zip(&starts) {
            at_own_point(writer, domain, start, |writer| writer.store_across(vector, store));
        }
        if let Some((domain, point)) = points {
            at_own_point(writer, domain, after_maps, point);
        }
    })
}

/// Costly elements come in narrower packets, where wide ones would leave the chip idle.
fn busy_width(kernel: &Kernel, loops: &Loops) -> usize {
    let mut width = packet_width(kernel, loops, &[loops.inner.extent()]);
    let elements = (count(&loops.outer) * loops.inner.extent()).as_usize().unwrap_or(usize::MAX);
    while width > 1 && cost(&loops.store.value) > 64 && elements / width < BUSY_THREADS {
        width /= 2;
    }
    width
}

/// The packets of a map, the elements of one packet, and the store in terms of both.
pub(super) fn in_packets(
    kernel: &mut Kernel,
    loops: &Loops,
    width: usize,
) -> (Vec<Index>, Vector, Store) {
    let packet = kernel.index(loops.inner.extent().floor_divide(width));
    let vector = Vector::full(kernel.index(width));
    let store = loops.store_at(Size::from(&packet) * width + &vector.index);
    (loops.outer.iter().chain([&packet]).cloned().collect(), vector, store)
}

/// Runs `body` if this thread has a point of `domain`, whose threads begin at `first_block`.
fn at_own_point(
    writer: &mut Writer,
    domain: &[Index],
    first_block: &Size,
    body: impl FnOnce(&mut Writer),
) {
    let [total, first] = [&count(domain), first_block].map(|size| writer.size(size));
    let point = format!("((index)block_index_x() - {first}) * {BLOCK_THREADS} + thread_index()");
    let point = writer.declare("const index", point);
    writer.block(format!("if ({point} >= 0 && {point} < {total})"), |writer| {
        set_indices(writer, domain, &point);
        body(writer);
    });
}

pub(super) fn entry(
    mut kernel: Kernel,
    blocks: Size,
    threads: usize,
    body: impl FnOnce(&mut Writer),
) -> Variant {
    let opening =
        format!("extern \"C\" __global__ void LAUNCH_BOUNDS({threads}) KERNEL_NAME(PARAMETERS)");
    kernel.write(|writer| {
        writer.block(opening, |writer| {
            writer.line("release_next_kernel();");
            body(writer);
        });
    });
    Variant::new(kernel, blocks, threads)
}

/// The most adjacent elements for one thread that divide all `extents`.
pub(super) fn packet_width(kernel: &Kernel, loops: &Loops, extents: &[&Size]) -> usize {
    let bindings = &kernel.parameters.bindings;
    let loaded = loops.store.value.walk().into_iter().filter_map(|it| bindings.loaded_by(it));
    let buffers = loaded.chain([&bindings.buffers[loops.store.slot]]);
    let narrowest = buffers.map(|buffer| buffer.element.width()).min();
    let mut width = (16 / narrowest.unwrap_or(4)).min(8);
    while !extents.iter().all(|extent| extent.is_multiple_of(width)) {
        width /= 2;
    }
    width
}
