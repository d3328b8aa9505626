//! What a method is, and the driver that picks among the methods and their tilings.

use super::bands::bands;
use super::{Lowering, METHODS_FOR_LEADERS, Result, Variant, methods};
use crate::graph::Size;
use crate::schedule::Contraction;
use migx_format::Target;
use std::fmt::Display;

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
        let leader = if contraction.leader.is_some() { " led" } else { "" };
        Some(format!("{target} {} {} {shapes}{leader}", Self::NAME, contraction.format?))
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

/// The variants of the first methods that serve the contraction, or none if they leave sizes out.
pub fn for_all_sizes(lowering: &mut Lowering, contraction: &Contraction) -> Result<Vec<Variant>> {
    let mut variants = Vec::new();
    for method in methods(lowering.chip).iter().filter(|_| contraction.format.is_some()) {
        variants.extend(method(lowering, contraction)?);
        if variants.last().is_some_and(|variant| variant.guard.is(1)) {
            return Ok(variants);
        }
    }
    Ok(Vec::new())
}

/// Launches a contraction along with its leader. Returns the guard of the sizes that this serves.
pub fn launch_with_leader(lowering: &mut Lowering, contraction: &Contraction) -> Result<Size> {
    for method in METHODS_FOR_LEADERS.iter().filter(|_| contraction.format.is_some()) {
        if let Some(variant) = method(lowering, contraction)?.pop() {
            let guard = variant.guard.clone();
            return lowering.launch(vec![variant]).map(|()| guard);
        }
    }
    Ok(0.into())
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
        None => bands(&method),
        Some(rows) => {
            let mut ranked = method.tilings();
            ranked.sort_by_cached_key(|tiling| method.cycles(tiling, rows) as u64);
            let tiling = match method.problem(lowering.target, contraction) {
                Some(problem) => lowering.settings.tuning.choose(&problem, &ranked)?,
                None => ranked[0],
            };
            vec![Band { tiling, most_rows: Some(rows), guard: 1.into() }]
        }
    };
    let mut variants: Vec<Variant> = Vec::new();
    for band in choices {
        let band = Band { guard: method.guard() * &band.guard, ..band };
        if !band.guard.is(0) && !variants.last().is_some_and(|earlier| earlier.guard.is(1)) {
            let variant = method.emit(lowering, contraction, &band)?;
            variants.push(Variant { guard: band.guard, ..variant });
        }
    }
    Ok(variants)
}
