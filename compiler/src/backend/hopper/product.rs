//! Launches kernels/hopper/product.cu.

use super::epilogue::Epilogue;
use super::left::Left;
use super::tiling::{Problem, Room, Tiling};
use super::{SLICE, SLICE_BYTES, STRIP, cost, tiled_map};
use crate::backend::gpu::Product;
use crate::graph::Size;
use crate::schedule::{Result, Variant};
use migx_format::Attribute;

/// About as much of one operand as stays in the second-level cache while the other streams by.
const CACHED_BYTES: usize = 16 << 20;

/// A product that the template can compute.
struct Plan<'p, 'j, 'l> {
    product: &'p Product<'j, 'l>,
    left: Left,
    /// The distance between the weights of two columns.
    weight_pitch: Size,
    /// With any number of rows.
    problem: Problem,
}

pub fn product_variants<'j>(product: &Product<'j, '_>) -> Result<Option<Vec<Variant<'j>>>> {
    let Some(plan) = Plan::new(product) else { return Ok(None) };
    let Some(rows) = product.rows.as_usize() else {
        let bands = cost::bands(&plan.problem, product.rows.content() as usize).into_iter();
        return Ok(Some(
            bands.map(|(most_rows, tiling)| plan.variant(&tiling, most_rows)).collect(),
        ));
    };
    let problem = Problem { rows, ..plan.problem };
    let tiling = product
        .job
        .lowering
        .settings
        .tuning
        .choose(&problem.to_string(), &cost::ranked(&problem))?;
    Ok(Some(vec![plan.variant(&tiling, Some(rows))]))
}

impl<'p, 'j, 'l> Plan<'p, 'j, 'l> {
    fn new(product: &'p Product<'j, 'l>) -> Option<Self> {
        let job = product.job;
        if !super::supports(job) || !product.right.is_weight || !product.batches.is(1) {
            return None;
        }
        let left = Left::of(product)?;
        let epilogue = Epilogue::new(&mut job.lowering.kernel("probe"), job);
        let problem = Problem {
            rows: 0,
            columns: product.columns.as_usize().filter(|&columns| columns > 0)?,
            slices: left.taps() * left.channels.div_ceil(SLICE),
            taps: left.taps(),
            has_residual: epilogue.has_residual(),
            instructions: epilogue.instructions(),
        };
        let weight_pitch = super::pitch_of(product.right.pitch(), &product.columns)?;
        Some(Self { product, left, weight_pitch, problem })
    }

    /// The variant for up to `most_rows`, or for any number.
    fn variant(&self, tiling: &Tiling, most_rows: Option<usize>) -> Variant<'j> {
        let Product { job, rows, columns, .. } = self.product;
        let problem = &Problem { rows: most_rows.unwrap_or(i32::MAX as usize), ..self.problem };
        let mut kernel =
            job.lowering.kernel(if problem.taps > 1 { "wgmma_convolution" } else { "wgmma" });
        super::prepare(&mut kernel, *job);
        kernel.include(source!("product_tiles.h"));
        kernel.include(source!("product_epilogue.h"));
        kernel.include(source!("product.cu"));
        Epilogue::new(&mut kernel, *job).write(&mut kernel);
        self.left.bind(&mut kernel, tiling.rows());
        kernel.tensor_map("RIGHT", self.weight_map(tiling.columns / tiling.cluster_rows()));
        kernel.size("ROWS", rows);

        let (patch_rows, registers) =
            (tiling.rows() * tiling.cluster_rows(), tiling.registers(problem));
        let row_bytes = problem.slices * SLICE_BYTES;
        let weights_stay = problem.columns * row_bytes <= CACHED_BYTES;
        // Every other launch starts where the one before ended, whose results are still cached.
        let is_backward = job.lowering.launch_count() % 2 == 1
            && rows.as_usize().is_some()
            && problem.bytes().1 > 2.0 * CACHED_BYTES as f64
            && tiling.rounds(problem) > 1;
        for (name, value) in [
            ("BACKWARD", is_backward.into()),
            ("COLUMNS", problem.columns),
            ("WHOLE_ROWS", rows.is_multiple_of(patch_rows).into()),
            ("WHOLE_COLUMNS", columns.is_multiple_of(tiling.columns).into()),
            ("ROW_BLOCKS", tiling.row_blocks),
            ("TEAM_GROUPS", tiling.team_groups),
            ("TEAMS", tiling.teams),
            ("TILE_COLUMNS", tiling.columns),
            ("CLUSTER_ROWS", tiling.cluster_rows()),
            ("SPLIT", tiling.split()),
            ("STAGES", tiling.stages(problem)),
            ("MOST_BLOCKS", tiling.most_blocks()),
            ("RESIDENT_BLOCKS", if tiling.room == Room::Alone { 1 } else { 2 }),
            ("CONSUMER_REGISTERS", registers.producer.map_or(0, |_| registers.consumer)),
            ("PRODUCER_REGISTERS", registers.producer.unwrap_or(0)),
            ("STRIPS_AHEAD", tiling.strips_ahead(problem)),
            (
                "BAND",
                if weights_stay { 1 } else { (CACHED_BYTES / (patch_rows * row_bytes)).max(1) },
            ),
        ] {
            kernel.define(name, value);
        }

        let patches = rows.ceiling_divide(patch_rows) * problem.columns.div_ceil(tiling.columns);
        let jobs = patches * tiling.cluster_blocks();
        let blocks = if tiling.split() > 1 { jobs } else { jobs.minimum(tiling.most_blocks()) };
        let blocks = super::within_coordinates(blocks, rows);
        let guard = most_rows.map_or(1.into(), |most| rows.less_or_equal(most));
        let mut variant = job.variant(kernel, guard, blocks, tiling.threads(problem));
        variant.scratch_bytes = tiling.shared_bytes(problem).into();
        if tiling.cluster_blocks() > 1 {
            variant.attributes.push(Attribute::Cluster([tiling.cluster_blocks() as u32, 1, 1]));
        }
        variant
    }

    /// Brings the weights of column `8 q + 2 j + e` of each strip to its row `8 j + 2 q + e`. The
    /// sums of those rows end up in thread `q` of a quad, which so holds 8 adjacent columns.
    fn weight_map(&self, columns: usize) -> crate::schedule::TensorMap {
        let axis = |size: usize, step: usize, tile| (size.into(), &self.weight_pitch * step, tile);
        // Packed weights are whole strips.
        let strips = axis(self.problem.columns.div_ceil(STRIP), STRIP, columns / STRIP);
        let axes = [axis(2, 1, 2), axis(4, 8, 4), axis(4, 2, 4), strips];
        tiled_map(&self.product.right.buffer, &0.into(), self.product.depth.clone(), &axes)
    }
}
