//! Generic GPU kernels with long reductions across rows, such as the mean of each channel of an
//! image. Their results are too few to fill a chip, so several threads share each packet of them.

use super::gpu::{WAIT, entry, in_packets, packet_width};
use super::loops::{Loops, index_of, likely_extent, row_reductions};
use super::{count, set_indices};
use crate::backend::Variant;
use crate::backend::chip::Gpu;
use crate::emit::{Kernel, Vector, Writer, literal, scalar_type, source};
use crate::graph::{Scalar, ScalarKind};

const BLOCK_THREADS: usize = 256;
/// The threads that keep a processor busy.
const PROCESSOR_THREADS: usize = 512;
/// Neighbours that read neighbouring packets, and so whole sectors of a cache line.
const LEAST_ACROSS: usize = 4;
/// Fewer steps for a thread do not pay for combining.
const LEAST_STEPS: usize = 4;
/// A guess at a dynamic number of packets.
const LIKELY_PACKETS: usize = 4096;

/// How many threads should share each result of a map: 1 if it has no such reduction.
pub(super) fn sharers(gpu: Gpu, kernel: &Kernel, loops: &Loops) -> usize {
    let reductions = row_reductions(&loops.store.value);
    let steps = reductions.iter().map(|scalar| likely_extent(index_of(scalar))).min().unwrap_or(1);
    let width = packet_width(kernel, loops, &[loops.inner.extent()]);
    let elements = (count(&loops.outer) * loops.inner.extent()).as_usize();
    let packets = elements.map_or(LIKELY_PACKETS, |elements| elements.div_ceil(width).max(1));
    let most = (gpu.processors * PROCESSOR_THREADS / packets).min(steps / LEAST_STEPS);
    if most < 4 { 1 } else { 1 << most.min(BLOCK_THREADS / LEAST_ACROSS).ilog2() }
}

pub(super) fn columns(gpu: Gpu, mut kernel: Kernel, loops: &Loops, sharers: usize) -> Variant {
    let width = packet_width(&kernel, loops, &[loops.inner.extent()]);
    let (domain, vector, store) = in_packets(&mut kernel, loops, width);
    let across = BLOCK_THREADS / sharers;
    let threads = ColumnThreads { across, warp_size: gpu.warp_size(), vector };
    kernel.header(source!("gpu/exchange.h"));
    entry(kernel, count(&domain).ceiling_divide(across), BLOCK_THREADS, |writer| {
        let packets = writer.size(&count(&domain));
        let own = format!("(index)block_index_x() * {across} + thread_index() % {across}");
        writer.line(format!("const index wanted = {own};"));
        // Threads past the end repeat the last packet, since all must take part in combining.
        writer.line(format!("const index packet = wanted < {packets} ? wanted : {packets} - 1;"));
        set_indices(writer, &domain, "packet");
        writer.line(WAIT);
        row_reductions(&store.value).iter().for_each(|scalar| threads.reduce(writer, scalar));
        writer.block(format!("if (wanted < {packets} && thread_index() < {across})"), |writer| {
            writer.store_across(&threads.vector, &store);
        });
    })
}

struct ColumnThreads {
    /// The packets of a block. Threads that are this far apart share one.
    across: usize,
    warp_size: usize,
    vector: Vector,
}

impl ColumnThreads {
    fn reduce(&self, writer: &mut Writer, scalar: &Scalar) {
        let ScalarKind::Reduce { reduction, index, body } = scalar.kind() else { unreachable!() };
        let Self { across, warp_size, ref vector } = *self;
        let kind = scalar_type(body.element());
        let identity = literal(reduction.identity(body.element()));
        writer.hoist(&[body], &[index, &vector.index]);
        let totals = writer.array(vector, kind, Some(&identity));
        let total = vector.of(&totals);
        let add = |writer: &mut Writer, it: &str| writer.accumulate(*reduction, body, &total, it);
        let first = format!("thread_index() / {across}");
        let end = writer.size(index.extent());
        let step = (BLOCK_THREADS / across).to_string();
        writer.line("#pragma unroll 4");
        writer.repeat_between(index, &first, &end, &step, |it| it.across(vector, body, add));

        let shared = writer.fresh_name();
        writer.line(format!("SHARED {kind} {shared}[{}][{BLOCK_THREADS}];", vector.width()));
        writer.each_element(vector, |writer| {
            for mask in (across.ilog2()..warp_size.ilog2()).map(|power| 1 << power) {
                let other = writer.declare(kind, format!("exchange({total}, {mask})"));
                add(writer, &other);
            }
            writer.line(format!("{}[thread_index()] = {total};", vector.of(&shared)));
        });
        writer.line("barrier();");
        writer.each_element(vector, |writer| {
            let part =
                |start| format!("{}[{start} + thread_index() % {across}]", vector.of(&shared));
            writer.line(format!("{total} = {};", part(0)));
            let starts = (0..BLOCK_THREADS).step_by(across.max(warp_size));
            starts.skip(1).for_each(|start| add(writer, &part(start)));
        });
        // A total that is the same for the whole packet may be used outside the loop over it.
        let is_shared = !scalar.depends_on(&vector.index);
        writer.bind(scalar, if is_shared { format!("{totals}[0]") } else { total });
    }
}
