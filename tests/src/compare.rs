//! Judges outputs, independently of the command's own `verify`.

use crate::tensor::{Tensor, is_float};
use migx_format::ElementType;

/// How far floats may be from the expected ones. Other types must be equal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    Exact,
    /// For each element, this times the largest expected magnitude.
    Scaled(f64),
    /// The same, but no less than this, for values near 1 that may cancel.
    ScaledOrAbsolute(f64),
    /// The norm of the error over the norm of the expected values.
    RelativeL2(f64),
}

impl Tolerance {
    /// What a short computation in this type keeps to.
    pub fn of(element: ElementType) -> Self {
        match element {
            ElementType::F16 => Self::Scaled(1e-2),
            ElementType::BF16 => Self::Scaled(5e-2),
            ElementType::F64 => Self::Scaled(1e-10),
            _ => Self::Scaled(1e-4),
        }
    }
}

/// Says how `found` differs from `expected`, if it does by more than the tolerance.
pub fn difference(found: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Option<String> {
    if (found.element, &found.shape) != (expected.element, &expected.shape) {
        return Some(format!("found {found:?}, expected {expected:?}"));
    }
    if found == expected {
        return None;
    }
    let pairs: Vec<_> = found.values().into_iter().zip(expected.values()).collect();
    let finite = || pairs.iter().filter(|pair| pair.1.is_finite());
    let largest = finite().map(|pair| pair.1.abs()).fold(0.0, f64::max);
    let allowed = match tolerance {
        _ if !is_float(found.element) => 0.0,
        Tolerance::Exact => 0.0,
        Tolerance::Scaled(factor) => factor * largest,
        Tolerance::ScaledOrAbsolute(factor) => factor * largest.max(1.0),
        Tolerance::RelativeL2(limit) => {
            let error: f64 = finite().map(|(found, expected)| (found - expected).powi(2)).sum();
            let norm: f64 = finite().map(|pair| pair.1.powi(2)).sum();
            if error > limit * limit * norm {
                return Some(format!("relative L2 error {:.3e}", (error / norm).sqrt()));
            }
            f64::MAX
        }
    };
    let is_right = |(found, expected): (f64, f64)| {
        found == expected
            || (found.is_nan() && expected.is_nan())
            || (found - expected).abs() <= allowed
    };
    let wrong: Vec<_> = (0..pairs.len()).filter(|&index| !is_right(pairs[index])).collect();
    if wrong.is_empty() {
        // Integers past 2^53 can differ and still convert to the same number.
        return (!is_float(found.element)).then(|| "integers differ in their low bits".to_owned());
    }
    let examples: Vec<_> = wrong
        .iter()
        .take(4)
        .map(|&index| {
            let (value, wanted) = pairs[index];
            format!("at {:?} found {value}, expected {wanted}", position(index, &found.shape))
        })
        .collect();
    Some(format!(
        "{} of the elements of {}{:?} are off by more than {allowed:.2e}: {}",
        wrong.len(),
        found.element,
        found.shape,
        examples.join("; ")
    ))
}

#[track_caller]
pub fn assert_close(found: &Tensor, expected: &Tensor, tolerance: Tolerance) {
    if let Some(difference) = difference(found, expected, tolerance) {
        panic!("{difference}");
    }
}

fn position(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (coordinate, size) in position.iter_mut().zip(shape).rev() {
        *coordinate = index % size;
        index /= size;
    }
    position
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_difference_is_seen() {
        let expected = Tensor::f32(&[3], &[1.0, f32::NAN, f32::INFINITY]);
        for tolerance in [Tolerance::Scaled(1e-3), Tolerance::RelativeL2(1e-3)] {
            let differs = |shape: &[usize], values: [f32; 3]| {
                difference(&Tensor::f32(shape, &values), &expected, tolerance).is_some()
            };
            assert!(!differs(&[3], [1.0005, -f32::NAN, f32::INFINITY]));
            assert!(differs(&[3], [1.002, f32::NAN, f32::INFINITY]));
            assert!(differs(&[3], [f32::NAN, f32::NAN, f32::INFINITY]));
            assert!(differs(&[3], [1.0, 0.0, f32::INFINITY]));
            assert!(differs(&[3], [1.0, f32::NAN, f32::MAX]));
            assert!(differs(&[1, 3], [1.0, f32::NAN, f32::INFINITY]));
            let large = |value| Tensor::i64(&[], &[value]);
            assert!(difference(&large(i64::MAX), &large(i64::MAX - 1), tolerance).is_some());
        }
    }
}
