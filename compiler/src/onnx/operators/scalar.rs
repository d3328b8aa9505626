//! Short names for scalar functions, so that formulas read as they do in the specification.

use crate::graph::{Binary, ElementType, Scalar, Size, Unary};

/// A size in double precision, which holds it exactly.
pub fn real(size: impl Into<Size>) -> Scalar {
    Scalar::size(size).cast(ElementType::F64)
}

/// A scalar, or a number that takes the type of the scalar beside it.
pub trait Beside {
    fn beside(self, other: &Scalar) -> Scalar;
}

impl Beside for f64 {
    fn beside(self, other: &Scalar) -> Scalar {
        Scalar::float(other.element(), self)
    }
}

impl Beside for Scalar {
    fn beside(self, _: &Scalar) -> Scalar {
        self
    }
}

impl Beside for &Scalar {
    fn beside(self, _: &Scalar) -> Scalar {
        self.clone()
    }
}

macro_rules! unary {
    ($($method:ident $unary:ident;)*) => {$(
        pub(super) fn $method(&self) -> Scalar {
            self.unary(Unary::$unary)
        }
    )*};
}

macro_rules! binary {
    ($($method:ident $binary:ident;)*) => {$(
        pub(super) fn $method(&self, other: impl Beside) -> Scalar {
            self.binary(Binary::$binary, &other.beside(self))
        }
    )*};
}

impl Scalar {
    unary! {
        abs Absolute;
        negated Negate;
        not Not;
        floor Floor;
        round Round;
        sqrt Sqrt;
        exp Exp;
        expm1 Expm1;
        log Log;
        log1p Log1p;
        tanh Tanh;
        sigmoid Sigmoid;
    }

    binary! {
        minimum Minimum;
        maximum Maximum;
        power Power;
        equal Equal;
        less Less;
        less_or_equal LessOrEqual;
        shifted_left ShiftLeft;
        shifted_right ShiftRight;
    }

    /// A constant of this scalar's type.
    pub(super) fn constant(&self, value: f64) -> Scalar {
        value.beside(self)
    }

    pub(super) fn greater(&self, other: impl Beside) -> Scalar {
        other.beside(self).less(self)
    }

    pub(super) fn greater_or_equal(&self, other: impl Beside) -> Scalar {
        other.beside(self).less_or_equal(self)
    }

    pub(super) fn clamp(&self, lowest: impl Beside, highest: impl Beside) -> Scalar {
        self.maximum(lowest).minimum(highest)
    }

    pub(super) fn is_nan(&self) -> Scalar {
        self.equal(self).not()
    }

    pub(super) fn reciprocal(&self) -> Scalar {
        self.constant(1.0) / self
    }

    pub(super) fn squared(&self) -> Scalar {
        self * self
    }

    /// This scalar where `condition` holds, else `otherwise`. Both are evaluated.
    pub(super) fn when(&self, condition: &Scalar, otherwise: impl Beside) -> Scalar {
        condition.select(self, &otherwise.beside(self))
    }

    /// As [`Self::when`], but this scalar is evaluated only where `condition` holds.
    pub(super) fn only_if(&self, condition: &Scalar, otherwise: impl Beside) -> Scalar {
        condition.guard(self, &otherwise.beside(self))
    }
}
