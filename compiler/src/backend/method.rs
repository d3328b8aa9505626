//! What a method is, and the driver that picks among the methods and their tilings.

use super::{Lowering, Result, Variant};
use crate::graph::Size;
use crate::schedule::Contraction;
use migx_format::Target;
use std::fmt::Display;

/// Each variant takes time to compile and room in the bundle.
const MOST_BANDS: usize = 4;
const MOST_BAND_ROWS: usize = 1 << 20;

/// One way to compute contractions. A value of the type is that way made ready for one of them.
pub trait Method: Sized {
    /// In tuning files.
    const NAME: &str;
    /// Fewer rows than these are not worth a tiling of their own.
    const LEAST_BAND_ROWS: usize = 32;
    /// Its text stands in tuning files too, so a tiling that has been released stays on offer.
    type Tiling: Copy + Display;

    /// Gives `None` unless the method serves the contraction. It may pack and copy operands, which
    /// a later method then finds done.
    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>>;

    /// Zero at the sizes that are left to later methods.
    fn guard(&self) -> Size {
        1.into()
    }

    /// At least one. Among those of equal cost, the first wins.
    fn tilings(&self) -> Vec<Self::Tiling>;

    /// The rows that [`Self::cycles`] depends on.
    fn rows(&self) -> Size {
        1.into()
    }

    /// An estimate of the time that a tiling takes.
    fn cycles(&self, _: &Self::Tiling, _rows: usize) -> f64 {
        0.0
    }

    /// Whether the tiling keeps the chip so busy that it suits any more rows too.
    fn is_saturated(&self, _: &Self::Tiling, _rows: usize) -> bool {
        true
    }

    /// The problem's name in tuning files, if its sizes are fixed. It must decide the tilings.
    fn problem(&self, target: &Target, contraction: &Contraction) -> Option<String> {
        let operands = contraction.operands.iter().take(3).map(|operand| operand.shape());
        let shapes = operands.chain([contraction.shape()]).map(|shape| {
            let sizes = shape.iter().map(|size| Some(size.as_usize()?.to_string()));
            Some(sizes.collect::<Option<Vec<_>>>()?.join("x"))
        });
        let shapes = shapes.collect::<Option<Vec<_>>>()?.join(" ");
        // All CPU levels choose alike, so that they share their packed weights.
        let target = if target.is_cpu() { "cpu".into() } else { target.to_string() };
        Some(format!("{target} {} {} {shapes}", Self::NAME, contraction.format?))
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Self::Tiling>,
    ) -> Result<Variant>;
}

/// A tiling, and the sizes that it is used for.
pub struct Band<Tiling> {
    pub tiling: Tiling,
    pub most_rows: Option<usize>,
    pub guard: Size,
}

/// Declares a tiling of plain numbers, which is written as `name=value` for each.
macro_rules! tiling {
    ($(#[$doc:meta])* pub struct $name:ident { $($(#[$field_doc:meta])* $field:ident),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: usize),*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let parts = [$(format!("{}={}", stringify!($field), self.$field)),*];
                formatter.write_str(&parts.join(" "))
            }
        }
    };
}
pub(super) use tiling;

/// A method in a chip's list.
pub type Entry = fn(&mut Lowering, &Contraction) -> Result<Vec<Variant>>;

/// Launches the contraction with the first methods that serve it. Returns whether any do.
pub fn launch(
    lowering: &mut Lowering,
    methods: &[Entry],
    contraction: &Contraction,
) -> Result<bool> {
    let mut variants = Vec::new();
    for method in methods.iter().filter(|_| contraction.format.is_some()) {
        variants.extend(method(lowering, contraction)?);
        if variants.last().is_some_and(|variant| variant.guard.is(1)) {
            return lowering.launch(variants).map(|()| true);
        }
    }
    Ok(false)
}

/// One variant for fixed sizes, whose tiling a tuning file may choose. For dynamic rows, one for
/// each of a few bands.
pub fn variants<M: Method>(
    lowering: &mut Lowering,
    contraction: &Contraction,
) -> Result<Vec<Variant>> {
    let Some(method) = M::prepare(lowering, contraction)? else { return Ok(Vec::new()) };
    let rows = method.rows();
    let choices = match rows.as_usize() {
        _ if method.guard().is(0) => Vec::new(),
        None => fewest_bands(&method),
        Some(rows) => {
            let mut ranked = method.tilings();
            ranked.sort_by_cached_key(|tiling| method.cycles(tiling, rows) as u64);
            let tiling = match method.problem(lowering.target, contraction) {
                Some(problem) => lowering.settings.tuning.choose(&problem, &ranked)?,
                None => ranked[0],
            };
            vec![(tiling, Some(rows))]
        }
    };
    let mut variants: Vec<Variant> = Vec::new();
    for (tiling, most_rows) in choices {
        let guard = method.guard() * most_rows.map_or(1.into(), |most| rows.less_or_equal(most));
        if !guard.is(0) && !variants.last().is_some_and(|earlier| earlier.guard.is(1)) {
            let band = Band { tiling, most_rows, guard };
            let variant = method.emit(lowering, contraction, &band)?;
            variants.push(Variant { guard: band.guard, ..variant });
        }
    }
    Ok(variants)
}

/// Tilings for any number of rows, each with the most rows that it is for.
fn fewest_bands<M: Method>(method: &M) -> Vec<(M::Tiling, Option<usize>)> {
    let slacks = std::iter::successors(Some(0.08), |slack| Some(slack * 1.3));
    let mut attempts = slacks.map(|slack| bands_within(method, 1.0 + slack));
    attempts.find(|bands| bands.len() <= MOST_BANDS).expect("enough slack allows one band")
}

/// The fewest bands whose tilings take at most `most_ratio` times as long as the best ones.
fn bands_within<M: Method>(method: &M, most_ratio: f64) -> Vec<(M::Tiling, Option<usize>)> {
    let all = method.tilings();
    let mut bands = Vec::new();
    // The tilings that have been good enough for the whole band, and their summed excess.
    let mut fit: Vec<(M::Tiling, f64)> = Vec::new();
    let mut rows = M::LEAST_BAND_ROWS.next_multiple_of(method.rows().content() as usize);
    loop {
        let best = all.iter().map(|tiling| method.cycles(tiling, rows)).fold(f64::MAX, f64::min);
        let keep = |(tiling, sum): (M::Tiling, f64)| {
            let ratio = method.cycles(&tiling, rows) / best;
            (ratio <= most_ratio).then_some((tiling, sum + ratio))
        };
        let mut still: Vec<_> = fit.iter().copied().filter_map(keep).collect();
        if still.is_empty() {
            bands.extend(fit.first().map(|(tiling, _)| (*tiling, Some(rows / 2))));
            still = all.iter().filter_map(|tiling| keep((*tiling, 0.0))).collect();
        }
        fit = still;
        fit.sort_by(|a, b| a.1.total_cmp(&b.1));
        if rows >= MOST_BAND_ROWS || method.is_saturated(&fit[0].0, rows) {
            bands.push((fit[0].0, None));
            return bands;
        }
        rows *= 2;
    }
}
