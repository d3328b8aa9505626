//! Interpolating between the elements of an image.

use super::prelude::*;

/// One sample along one axis.
pub struct Tap {
    pub position: Size,
    /// If not, the sample is zero and its position may be out of range.
    pub counts: Scalar,
    pub weight: Scalar,
}

impl Tap {
    /// At a position that is in range.
    pub fn at(position: Size, weight: Scalar) -> Self {
        Self { position, counts: Scalar::test(1), weight }
    }

    pub fn zero_padded(position: Size, weight: Scalar, extent: &Size) -> Self {
        Self { counts: Scalar::test(is_inside(&position, extent)), position, weight }
    }
}

/// Combines `load(positions) * weights` over every choice of one tap for each axis.
pub fn blend(
    axes: &[Vec<Tap>],
    chosen: &[Size],
    combiner: Binary,
    load: &impl Fn(&[Size]) -> Scalar,
) -> Scalar {
    let Some((taps, inner)) = axes.split_first() else { return load(chosen) };
    let terms = taps.iter().map(|tap| {
        let sample = blend(inner, &[chosen, &sizes![&tap.position]].concat(), combiner, load);
        (sample * &tap.weight).only_if(&tap.counts, 0.0)
    });
    terms.reduce(|all, one| all.binary(combiner, &one)).expect("an axis has taps")
}

/// A whole coordinate as an integer that is safe to compute with, whatever the data.
pub fn whole(coordinate: &Scalar) -> Size {
    Size::data(&coordinate.clamp(-1e15, 1e15).cast(I64))
}

pub fn linear_taps(coordinate: &Scalar) -> Vec<(Size, Scalar)> {
    let first = whole(&coordinate.floor());
    let fraction = coordinate - coordinate.floor();
    vec![(first.clone(), fraction.constant(1.0) - &fraction), (first + 1, fraction)]
}

/// The weight of a sample at some distance, which is not negative.
pub fn cubic_weight(distance: &Scalar, sharpness: f64) -> Scalar {
    let near = (distance * (sharpness + 2.0) - (sharpness + 3.0)) * distance.squared() + 1.0;
    let far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * sharpness;
    near.when(&distance.less_or_equal(1.0), far.when(&distance.less(2.0), 0.0))
}
