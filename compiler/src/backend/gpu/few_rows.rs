//! Products with a handful of rows, as in decoding one token.

use super::{Multiplier, Product, Right};
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant};
use crate::emit::template;
use crate::graph::Size;
use crate::schedule::{Contraction, View};

const MOST_PIECES_AT_ONCE: usize = 8;

/// The threads that keep a processor's loads busy.
const THREADS_PER_PROCESSOR: usize = 512;
const LIKELY_SIZE: usize = 1024;

template! {
    struct MainLoop for "gpu/few_rows.cu" {
        left: View,
        right: View,
        sibling: Option<View>,
        right_is_weight: bool,
        is_batched: bool,
        rows: Size,
        columns: Size,
        depth: Size,
        most_rows: usize,
        column_threads: usize,
        pieces_at_once: usize,
    }
}

tiling! {
    pub struct Tiling {
        /// Those that share the depth of one column.
        threads,
    }
}

/// For up to `LIMIT` rows. A single row takes half the registers, and may compute a norm.
pub struct FewRows<const LIMIT: usize> {
    product: Product,
    right: View,
}

impl<const LIMIT: usize> FewRows<LIMIT> {
    /// The pieces of a column.
    fn pieces(&self) -> usize {
        (self.product.depth.as_usize().unwrap_or(LIKELY_SIZE) / self.product.multiplier.chunk())
            .max(1)
    }
}

impl<const LIMIT: usize> Method for FewRows<LIMIT> {
    const NAME: &str = "few_rows";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let Some(product) = Product::prepare(lowering, contraction)? else { return Ok(None) };
        let Some(right) = product.right.view().cloned() else { return Ok(None) };
        // With a larger factor there are never so few rows, unless there are none to compute.
        let suits = product.scattered_rows().is_none()
            && product.rows.content() <= LIMIT as i64
            && !matches!(product.sibling, Some(Right::Codes(_)));
        Ok(suits.then_some(Self { product, right }))
    }

    fn guard(&self) -> Size {
        self.product.rows.less_or_equal(LIMIT)
    }

    fn tilings(&self) -> Vec<Tiling> {
        let Product { multiplier: Multiplier { gpu, .. }, batches, columns, .. } = &self.product;
        let columns = columns.as_usize().unwrap_or(LIKELY_SIZE) * batches.as_usize().unwrap_or(1);
        // Memory is fastest when a warp reads one long run. Eight threads read a cache line.
        let least = self.pieces().div_ceil(MOST_PIECES_AT_ONCE).clamp(8, gpu.warp_size());
        // There are more only if the chip would be idle.
        let wanted = gpu.processors * THREADS_PER_PROCESSOR / columns.max(1);
        let mut likeliest = wanted.min(self.pieces() / 2).clamp(least, 256).next_power_of_two();
        // Going beyond a warp costs a barrier.
        if self.pieces() <= gpu.warp_size() * MOST_PIECES_AT_ONCE {
            likeliest = likeliest.min(gpu.warp_size());
        }
        let mut all = [8, 16, 32, 64, 128, 256].map(|threads| Tiling { threads });
        all.sort_by_key(|tiling| tiling.threads.ilog2().abs_diff(likeliest.ilog2()));
        all.into()
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Product { batches, rows, columns, .. } = &self.product;
        let column_threads = band.tiling.threads;
        let threads = column_threads.max(128);
        let own_pieces = self.pieces().div_ceil(column_threads);
        let mut kernel =
            self.product.kernel(lowering.chip.kernel("few_rows"), contraction, threads, 1);
        kernel.parameters.loads_weights_early = true;
        let most_rows = rows.as_usize().unwrap_or(LIMIT);
        self.product.add_norm(&mut kernel, threads, most_rows);
        kernel.add(MainLoop {
            left: self.product.left.clone(),
            right: self.right.clone(),
            sibling: self.product.sibling.as_ref().and_then(Right::view).cloned(),
            right_is_weight: self.product.has_packed_weights(),
            is_batched: !batches.is(1),
            rows: rows.clone(),
            columns: columns.clone(),
            depth: self.product.depth.clone(),
            most_rows,
            column_threads,
            pieces_at_once: own_pieces.div_ceil(own_pieces.div_ceil(MOST_PIECES_AT_ONCE)),
        });
        let blocks = batches * columns.ceiling_divide(threads / column_threads) * rows.minimum(1);
        Ok(Variant::new(kernel, blocks, threads))
    }
}
