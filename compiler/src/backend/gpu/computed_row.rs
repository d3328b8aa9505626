//! A norm that a product with a single row computes for itself, as in decoding one token.

use super::Product;
use crate::backend::generic;
use crate::emit::{Kernel, template};

template! {
    struct ComputedRow for "gpu/computed_row.h" { computes_row: bool, computed_chunks: usize }
}

impl Product {
    /// Gives a kernel for so many rows `wait_for_row`.
    pub(super) fn add_norm(&self, kernel: &mut Kernel, threads: usize, most_rows: usize) {
        let norm = self.norm.as_ref().filter(|_| most_rows == 1);
        if let Some(norm) = norm {
            generic::first_row(self.multiplier.gpu, kernel, norm, threads, self.multiplier.chunk());
        }
        let computed_chunks = self.depth.as_usize().unwrap_or(0) / self.multiplier.chunk();
        kernel.add(ComputedRow { computes_row: norm.is_some(), computed_chunks });
    }
}
