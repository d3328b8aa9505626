//! Convolutions by Winograd's method, which trades multiplications for larger weights.

use super::convolution::{Geometry, multiplied_share};
use super::operands::Arithmetic;
use super::packing::Matrices;
use super::tasks::Tasks;
use super::window::{Image, Window};
use super::{LEAST_PANEL, PANEL, Scratch, TILE_ROWS, WORD_BYTES};
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant};
use crate::emit::template;
use crate::graph::{ElementType::F32, Size, Value};
use crate::schedule::{Buffer, Contraction, Format, WindowAxis};
use migx_dense::Numbers;

/// The points for patches of 4 pixels. These two, nearly reciprocal and exact in float32, round
/// several times less than the usual 1 and 2.
const NEAR: f64 = 0.625;
const FAR: f64 = 1.5;
/// A weight takes as long to come from memory as to be multiplied by this many rows.
const ROWS_FOR_A_LOAD: usize = 28;
/// The taps of a transformed axis that the method takes at a time.
const PIECE_TAPS: usize = 3;
/// On an axis. The time to transform the weights grows with the square of a window's taps.
const MOST_TAPS: usize = 12;
/// A task's transformed inputs and sums stay in the second-level cache if they are no larger.
const CACHED_BYTES: usize = 640 << 10;

template! {
    struct MainLoop for "cpu/winograd.c" {
        side: usize,
        near: f32,
        far: f32,
        side_y: usize,
        side_x: usize,
        pieces_y: usize,
        pieces_x: usize,
        patches_y: Size,
        patches_x: Size,
        channels: usize,
        /// The steps of the inner index that are transformed at a time.
        chunk: usize,
        right: Buffer,
        /// The floats for each point, among the transformed inputs and among the sums.
        input_plane: usize,
        sums_plane: usize,
        inputs_at: Size,
        sums_at: Size,
        restored_at: Size,
    }
}

tiling! {
    pub struct Tiling {
        /// Of a patch of output pixels.
        side,
        /// In a task. Each weight that is loaded serves them all.
        tiles,
    }
}

pub struct Winograd {
    /// Always three.
    axes: Vec<WindowAxis>,
    channels: usize,
    filters: usize,
    images: Size,
    /// Where sizes are unknown, an axis is taken to have this many outputs.
    likely_length: usize,
}

/// How one axis is cut into patches, and its taps into pieces.
struct Cut<'a> {
    axis: &'a WindowAxis,
    /// 1 if the axis is not transformed.
    side: usize,
}

impl Cut<'_> {
    fn piece_taps(&self) -> usize {
        if self.side > 1 { PIECE_TAPS } else { 1 }
    }

    fn pieces(&self) -> usize {
        self.axis.taps.div_ceil(self.piece_taps())
    }

    fn points(&self) -> usize {
        self.side + self.piece_taps() - 1
    }

    /// Each stretch of `side * dilation` outputs has `dilation` patches, and a last one may have fewer.
    fn patches(&self, outputs: &Size) -> Size {
        let dilation = self.axis.dilation;
        if dilation == 1 {
            return outputs.ceiling_divide(self.side);
        }
        let stretch = self.side * dilation;
        outputs.floor_divide(stretch) * dilation + outputs.remainder(stretch).minimum(dilation)
    }

    /// The window of all the inputs that a patch reads, from its first output pixel.
    fn widened(&self) -> WindowAxis {
        WindowAxis { taps: self.pieces() * self.piece_taps() + self.side - 1, ..self.axis.clone() }
    }

    /// For each point, the factors of a piece's taps in their polynomial's scaled value there.
    fn tap_transform(&self) -> Vec<Vec<f64>> {
        let points: &[f64] = match self.side {
            1 => return vec![vec![1.0]],
            2 => &[0.0, 1.0, -1.0],
            _ => &[0.0, NEAR, -NEAR, FAR, -FAR],
        };
        let row = |&point: &f64| {
            let others = points.iter().filter(|&&other| other != point);
            let scale: f64 = others.map(|other| point - other).product();
            vec![1.0 / scale, point / scale, point * point / scale]
        };
        points.iter().map(row).chain([vec![0.0, 0.0, 1.0]]).collect()
    }
}

impl Winograd {
    /// The last two axes are transformed, if they have the taps and no stride.
    fn cuts(&self, side: usize) -> [Cut<'_>; 3] {
        std::array::from_fn(|at| {
            let axis = &self.axes[at];
            let is_transformed = at > 0 && axis.taps >= PIECE_TAPS && axis.stride == 1;
            Cut { axis, side: if is_transformed { side } else { 1 } }
        })
    }

    /// The work with patches of this side, where 1 is the plain product.
    fn work(&self, side: usize) -> usize {
        let cuts = self.cuts(side);
        let likely = |size: &Size, guess: usize| size.as_usize().unwrap_or(guess);
        let patches = cuts.iter().map(|cut| {
            likely(&cut.patches(&likely(&cut.axis.output, self.likely_length).into()), 1)
        });
        let rows = likely(&self.images, 1).saturating_mul(patches.product());
        let products: usize = cuts.iter().map(|cut| cut.points() * cut.pieces()).product();
        // The transforms of each axis add about an eighth.
        let eighths = 8 + cuts.iter().filter(|cut| cut.side > 1).count();
        rows.max(ROWS_FOR_A_LOAD).saturating_mul(eighths * products)
    }

    /// The panels of `[point, piece, channel, filter]`.
    fn transformed(&self, weights: &Value, cuts: &[Cut; 3]) -> Result<Vec<u8>> {
        let order = Vec::from_iter((2..weights.rank()).chain([1, 0]));
        let weights = Matrices::of(weights)?.transposed(&order);
        let taps = cuts.each_ref().map(|cut| cut.axis.taps);
        let [_, y, x] = cuts;
        let (along_y, along_x) = (y.tap_transform(), x.tap_transform());
        let [points, pieces] = [y.points() * x.points(), taps[0] * y.pieces() * x.pieces()];
        let tap_count: usize = taps.iter().product();

        // Each tap has a share in the points of its own piece.
        let mut factors = vec![0.0; points * pieces * tap_count];
        for tap in 0..tap_count {
            let [plane, down, across] =
                [tap / taps[2] / taps[1], tap / taps[2] % taps[1], tap % taps[2]];
            let piece =
                (plane * y.pieces() + down / y.piece_taps()) * x.pieces() + across / x.piece_taps();
            for point in 0..points {
                factors[(point * pieces + piece) * tap_count + tap] = along_y[point / x.points()]
                    [down % y.piece_taps()]
                    * along_x[point % x.points()][across % x.piece_taps()];
            }
        }
        let Self { channels, filters, .. } = *self;
        let values = Numbers::read(F32, &weights.padded(&weights.shape));
        let mut bytes = vec![0; points * pieces * channels * filters * WORD_BYTES];
        let sizes = [points * pieces, tap_count, channels * filters];
        Numbers::Floats(factors).matmul(&values, sizes).write(F32, &mut bytes);
        Ok(Matrices::dense(F32, vec![1, points * pieces * channels, filters], bytes).panels(1))
    }
}

impl Method for Winograd {
    const NAME: &str = "winograd";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let Some(geometry) = Geometry::of(contraction) else { return Ok(None) };
        let Geometry { groups, filters, channels, axes } = geometry;
        let suits = groups == 1
            && axes.iter().all(|axis| axis.taps <= MOST_TAPS)
            && !lowering.settings.prefer_size
            && contraction.operands[1].value.is_constant()
            // Narrow weights were asked for to save space, and would lose too much once transformed.
            && matches!(contraction.format, Some(Format::F32 | Format::Tf32))
            && channels.is_multiple_of(LEAST_PANEL)
            && (32..=2048).contains(&channels);
        let this = Self {
            // One image, as small as networks usually have at this depth. A signal has as many samples.
            likely_length: (7168 / channels).pow(if axes.len() == 1 { 2 } else { 1 }),
            axes: [vec![WindowAxis::unit(); 3 - axes.len()], axes].concat(),
            channels,
            filters,
            images: contraction.shape()[0].clone(),
        };
        let plain =
            || this.work(1) as f64 * this.axes.iter().map(multiplied_share).product::<f64>();
        Ok((suits && (this.work(2).min(this.work(4)) as f64) < plain()).then_some(this))
    }

    fn tilings(&self) -> Vec<Tiling> {
        [4, 3, 2].map(|tiles| [2, 4].map(|side| Tiling { side, tiles })).concat()
    }

    fn cycles(&self, tiling: &Tiling, _: usize) -> f64 {
        self.work(tiling.side) as f64
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Tiling { side, tiles } = band.tiling;
        let [input, weights] = &contraction.operands[..] else { unreachable!() };
        let cuts = self.cuts(side);
        let [z, y, x] = &cuts;
        let right = lowering.weight(F32, &self.transformed(&weights.value, &cuts)?)?;
        let image = match Image::common_run(input) {
            Some(_) => Image::in_parts(lowering, input, Arithmetic::FLOATS.left)?,
            None => Image::whole(lowering, input, F32)?,
        };
        let padding = Arithmetic::FLOATS.zeros(lowering, self.channels)?;
        let [patches_y, patches_x] = [y, x].map(|cut| cut.patches(&cut.axis.output));

        let mut kernel = lowering.chip.kernel("winograd");
        kernel.add(Arithmetic::FLOATS.vectors());
        let tasks = Tasks {
            batches: &1.into(),
            rows: &(&self.images * &z.axis.output * &patches_y * &patches_x),
            columns: &contraction.columns,
            least_height: 4,
            fetches_to_first_level: false,
            block_tiles: [tiles.min(3), tiles],
            group_tiles: 16.into(),
        };
        let tasks = tasks.add_to(&mut kernel, contraction);
        kernel.add(Window::new(&image, &cuts.each_ref().map(Cut::widened), padding));

        let points = y.points() * x.points();
        let depth = self.channels * cuts.iter().map(Cut::pieces).product::<usize>();
        let room = CACHED_BYTES / (points * tiles * TILE_ROWS * WORD_BYTES);
        let chunks = depth.div_ceil(room.saturating_sub(PANEL).max(PANEL));
        let chunk = depth.div_ceil(chunks).next_multiple_of(LEAST_PANEL);
        // One more cache line keeps the points out of each other's cache sets.
        let input_plane = tiles * TILE_ROWS * chunk + 16;
        let sums_plane = tiles * TILE_ROWS * PANEL + 16;
        let mut scratch = Scratch::new();
        kernel.add(MainLoop {
            side,
            near: NEAR as f32,
            far: FAR as f32,
            side_y: y.side,
            side_x: x.side,
            pieces_y: y.pieces(),
            pieces_x: x.pieces(),
            patches_y,
            patches_x,
            channels: self.channels,
            chunk,
            right,
            input_plane,
            sums_plane,
            inputs_at: scratch.take(points * input_plane * WORD_BYTES),
            sums_at: scratch.take(points * sums_plane * WORD_BYTES),
            restored_at: scratch.take(side * side * PANEL * WORD_BYTES),
        });
        Ok(Variant::new(kernel, tasks, 1).with_scratch(scratch.bytes))
    }
}
