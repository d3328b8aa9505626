//! Division of sizes.
//!
//! Common factors cancel as if they were not zero: where one is, the tensor is empty or the
//! model divides by zero.

use super::{AtomKind, Size, Term};

impl Term {
    pub(super) fn exact_quotient(&self, divisor: &Term) -> Option<Term> {
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|atom| atom == factor)?);
        }
        let exact = self.coefficient.checked_rem(divisor.coefficient)? == 0;
        exact.then(|| Term { coefficient: self.coefficient / divisor.coefficient, factors })
    }

    fn common_factor(&self, other: &Term) -> Term {
        let [mut a, mut b] = [self, other].map(|term| term.coefficient.saturating_abs());
        while b != 0 {
            (a, b) = (b, a % b);
        }
        let mut left = other.factors.clone();
        let mut factors = Vec::new();
        for factor in self.factors.iter().filter(|factor| factor.is_nonnegative()) {
            if let Some(place) = left.iter().position(|atom| atom == factor) {
                factors.push(left.remove(place));
            }
        }
        Term { coefficient: a, factors }
    }
}

impl Size {
    /// The largest positive constant that divides every term.
    pub fn content(&self) -> i64 {
        let zero = Term { coefficient: 0, factors: Vec::new() };
        let common = self.terms().iter().fold(zero, |all, term| all.common_factor(term));
        i64::try_from(common.coefficient).unwrap_or(1).max(1)
    }

    /// Rounds toward negative infinity.
    pub fn floor_divide(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        match (self.as_constant(), divisor.as_constant()) {
            (Some(0), _) | (_, Some(0)) => return Size::from(0),
            (_, Some(1)) => return self.clone(),
            (_, Some(..0)) => return (-self).floor_divide(-&divisor),
            (Some(a), Some(b)) => return Size::from(a.div_euclid(b)),
            _ => {}
        }
        let (quotient, rest) = self.split_multiples(&divisor);
        quotient + rest.divide_rest(&divisor)
    }

    /// For a positive divisor.
    pub fn ceiling_divide(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_divide(divisor)
    }

    /// Has the sign of the divisor.
    pub fn remainder(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        self - self.floor_divide(&divisor) * divisor
    }

    /// Writes the size as `quotient * divisor + rest`, taking out the plain multiples.
    pub(super) fn split_multiples(&self, divisor: &Size) -> (Size, Size) {
        if let [single] = divisor.terms() {
            let mut quotient = Vec::new();
            let mut rest = Vec::new();
            for term in self.terms() {
                match term.exact_quotient(single) {
                    Some(multiple) => quotient.push(multiple),
                    // Whole divisors leave a constant, so that (x + 3) / 2 is (x + 1) / 2 + 1.
                    None if term.factors.is_empty() && single.factors.is_empty() => {
                        let part = |coefficient| Term { coefficient, factors: Vec::new() };
                        quotient.push(part(term.coefficient.div_euclid(single.coefficient)));
                        rest.push(part(term.coefficient.rem_euclid(single.coefficient)));
                    }
                    None => rest.push(term.clone()),
                }
            }
            return (Size::from_terms(quotient), Size::from_terms(rest));
        }
        let mut quotient = Size::from(0);
        let mut rest = self.clone();
        let leading = divisor.terms().iter().max_by_key(|term| term.factors.len());
        while let Some((multiple, smaller)) = rest.terms().iter().find_map(|term| {
            let multiple = Size::from(term.exact_quotient(leading?)?);
            let smaller = &rest - &multiple * divisor;
            (smaller.terms().len() < rest.terms().len()).then_some((multiple, smaller))
        }) {
            quotient = quotient + multiple;
            rest = smaller;
        }
        (quotient, rest)
    }

    fn divide_rest(&self, divisor: &Size) -> Size {
        if self.is(0) || self.is_below(divisor) {
            return Size::from(0);
        }
        if let [single] = divisor.terms() {
            // (g * a + b) / (g * c) is a / c when b is 0, or 0 <= b < g and c is positive.
            let whole = self.terms().iter().fold(single.clone(), |all, one| all.common_factor(one));
            let parts = self.terms().iter().map(|term| single.common_factor(term));
            for factor in std::iter::once(whole).chain(parts) {
                let Some(smaller) = single.exact_quotient(&factor) else { continue };
                let factor = Size::from(factor);
                if !factor.is(1) && factor != *divisor {
                    let (quotient, rest) = self.split_multiples(&factor);
                    if rest.is(0) || (rest.is_below(&factor) && divisor.is_nonnegative()) {
                        return quotient.floor_divide(smaller);
                    }
                }
            }
        }
        // (a / b + c) / d is (a + c * b) / (b * d) for positive b and d.
        for term in self.terms().iter().filter(|term| term.coefficient == 1) {
            if let [atom] = &term.factors[..]
                && let AtomKind::FloorDivide(a, b) = atom.kind()
                && b.is_nonnegative()
                && divisor.is_nonnegative()
            {
                let others = self - term.clone();
                if others.is(0) || b.as_constant().is_some() {
                    return (a + others * b).floor_divide(b * divisor);
                }
            }
        }
        Size::atom(AtomKind::FloorDivide(self.clone(), divisor.clone()))
    }

    fn is_below(&self, limit: &Size) -> bool {
        self.is_nonnegative() && (self + 1).at_most(limit)
    }
}
