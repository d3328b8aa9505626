//! Sizes that the model computes through floats, as in `ceil(height / 7) * 7`.
//!
//! They become integer arithmetic, which launches nothing. While every float stays below 2^24, that
//! is plain arithmetic on fractions. Beyond, it rounds each step as float32 does.

use super::call::Call;
use super::sizes::{MOST_STEPS, is_small};
use crate::graph::{
    AtomKind, Binary, Element, ElementType, Function, Operation, Result, Size, Unary, Value,
};

const LARGEST_DENOMINATOR: i64 = 1 << 12;

/// The value of a float.
#[derive(Clone)]
struct Fraction {
    numerator: Size,
    denominator: i64,
    /// If not, the fraction only lies between the same two integers as the float.
    is_exact: bool,
}

impl Fraction {
    fn new(numerator: Size, denominator: i64) -> Self {
        Self { numerator, denominator, is_exact: denominator.count_ones() == 1 }
    }

    fn of_number(number: f64) -> Option<Self> {
        let mut powers = (0..8).map(|bits| 1 << bits);
        let denominator = powers.find(|&power| (number * power as f64).fract() == 0.0)?;
        let numerator = number * denominator as f64;
        (numerator.abs() < 1e7).then(|| Self::new((numerator as i64).into(), denominator))
    }

    fn combined(&self, binary: Binary, other: &Self) -> Option<Self> {
        let ours = &self.numerator * other.denominator;
        let theirs = &other.numerator * self.denominator;
        let common = self.denominator * other.denominator;
        let (numerator, denominator) = match binary {
            _ if !(self.is_exact && other.is_exact) => return None,
            Binary::Add => (ours + theirs, common),
            Binary::Subtract => (ours - theirs, common),
            Binary::Multiply => (&self.numerator * &other.numerator, common),
            Binary::Divide => (ours, theirs.as_constant()?),
            _ => return None,
        };
        (1..=LARGEST_DENOMINATOR).contains(&denominator).then(|| Self::new(numerator, denominator))
    }

    fn floor(&self) -> Size {
        self.numerator.floor_divide(self.denominator)
    }

    fn ceiling(&self) -> Size {
        self.numerator.ceiling_divide(self.denominator)
    }

    fn truncated(&self) -> Size {
        self.numerator.less(0).select(self.ceiling(), self.floor())
    }

    /// The nearest float32.
    fn rounded(&self) -> Self {
        if self.denominator.count_ones() == 1 {
            return Self { numerator: nearest_float(&self.numerator), ..self.clone() };
        }
        // A quotient in fixed point, rounded to odd so that rounding it again does no harm. Its
        // error is below the distance of any such fraction from an integer.
        const UNIT: i64 = 4 * LARGEST_DENOMINATOR;
        let scaled = Self::new(&self.numerator * UNIT, self.denominator);
        let numerator = nearest_float(&(scaled.floor() + scaled.ceiling()));
        Self { numerator, denominator: 2 * UNIT, is_exact: false }
    }
}

fn magnitude(size: &Size) -> Size {
    size.maximum(-size)
}

/// The nearest integer of 24 significant bits, or the even one of two.
fn nearest_float(size: &Size) -> Size {
    let mut spacing = Size::from(1);
    for shift in [32, 16, 8, 4, 2, 1] {
        let is_fine_enough = magnitude(size).floor_divide(&spacing).less(1i64 << (23 + shift));
        spacing = is_fine_enough.select(&spacing, &spacing * (1i64 << shift));
    }
    let is_odd = size.floor_divide(&spacing).remainder(2);
    let nearest = (size * 2 + &spacing - 1 + is_odd).floor_divide(&spacing * 2) * &spacing;
    // As one atom, it is not multiplied out by later steps, and its sign is plain.
    nearest.maximum(if size.is_nonnegative() { 0 } else { -1i64 << 62 })
}

/// Is shown the result of each step that may round, and gives the float that it becomes.
type Rounder<'a> = &'a mut dyn FnMut(Fraction, ElementType) -> Fraction;

impl Call<'_> {
    /// Floats as an `I64` tensor of sizes, if they come from sizes.
    pub fn truncated_sizes(&self, value: &Value) -> Result<Option<Value>> {
        self.float_sizes(value, |_| false)
    }

    /// As [`Self::truncated_sizes`], for the length of a Range. Where that is a plain sum of
    /// dimensions, it stays equal to them: a float32 cannot count past 2^24 anyway.
    pub fn range_length(&self, value: &Value) -> Result<Option<Value>> {
        let is_plain = |size: &Size| {
            size.atoms().all(|atom| !matches!(atom.kind(), AtomKind::FloorDivide(..)))
        };
        self.float_sizes(value, is_plain)
    }

    fn float_sizes(&self, value: &Value, stays_plain: fn(&Size) -> bool) -> Result<Option<Value>> {
        let evaluate = |rounding: Rounder| -> Option<Vec<Size>> {
            let fractions = self.fractions(value, &mut MOST_STEPS.clone(), rounding)?;
            Some(fractions.iter().map(Fraction::truncated).collect())
        };
        let mut steps = Vec::new();
        let plain = evaluate(&mut |fraction, element| {
            steps.push((fraction.numerator.clone(), element));
            fraction
        });
        let Some(mut sizes) = plain.filter(|_| !value.is_constant()) else { return Ok(None) };
        let mut is_exact = Size::from(1);
        for (numerator, element) in steps {
            let bits = if element == ElementType::F32 { 24 } else { 53 };
            let fits = magnitude(&numerator).less(1i64 << bits);
            let is_likely = self.context.likely_ranges.truth(&fits) == Some(true);
            if is_likely || element == ElementType::F64 || sizes.iter().all(stays_plain) {
                let message = "the model computes with {} as a float, which is not exact; build \
                               with its dimensions fixed";
                self.require(fits, message, &[&numerator])?;
            } else {
                is_exact = is_exact * fits;
            }
        }
        if !is_exact.is(1) {
            let rounded = evaluate(&mut |fraction, element| match element {
                ElementType::F32 => fraction.rounded(),
                _ => fraction,
            });
            let Some(rounded) = rounded else { return Ok(None) };
            let pairs = sizes.iter().zip(rounded);
            sizes = pairs.map(|(plain, rounded)| is_exact.select(plain, rounded)).collect();
        }
        Ok(Some(self.sizes_tensor(&value.static_shape().unwrap_or_default(), sizes)))
    }

    fn fractions(
        &self,
        value: &Value,
        steps: &mut usize,
        rounding: Rounder,
    ) -> Option<Vec<Fraction>> {
        *steps = steps.checked_sub(1)?;
        let element = value.element();
        if !is_small(value) || element.is_half() || element.is_opaque() {
            return None;
        }
        let whole = |size: Size| Fraction::new(size, 1);
        let mut operand = |position| self.fractions(value.operand(position), steps, rounding);
        let unrounded: Vec<Fraction> = match value.operation() {
            _ if !element.is_float() => {
                return Some(self.known_sizes(value).ok()??.into_iter().map(whole).collect());
            }
            _ if value.is_constant() => {
                let tensor = self.constant_value(value).ok()??;
                return tensor.numbers().map(|one| Fraction::of_number(one.to_f64())).collect();
            }
            Operation::Reshape => return operand(0),
            Operation::Elementwise(Function::Unary(Unary::Floor)) => {
                return Some(operand(0)?.iter().map(Fraction::floor).map(whole).collect());
            }
            Operation::Elementwise(Function::Unary(Unary::Ceiling)) => {
                return Some(operand(0)?.iter().map(Fraction::ceiling).map(whole).collect());
            }
            Operation::Elementwise(Function::Cast(_)) => operand(0)?,
            Operation::Elementwise(Function::Binary(binary)) => {
                let pairs = operand(0)?.into_iter().zip(operand(1)?);
                pairs.map(|(left, right)| left.combined(*binary, &right)).collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some(unrounded.into_iter().map(|fraction| rounding(fraction, element)).collect())
    }
}
