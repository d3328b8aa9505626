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
        fn $method(&self) -> Scalar {
            self.scalar().unary(Unary::$unary)
        }
    )*};
}

macro_rules! binary {
    ($($method:ident $binary:ident;)*) => {$(
        fn $method(&self, other: impl Beside) -> Scalar {
            self.scalar().binary(Binary::$binary, &other.beside(self.scalar()))
        }
    )*};
}

pub trait ScalarFunctions {
    fn scalar(&self) -> &Scalar;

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
    fn constant(&self, value: f64) -> Scalar {
        value.beside(self.scalar())
    }

    fn greater(&self, other: impl Beside) -> Scalar {
        other.beside(self.scalar()).less(self.scalar())
    }

    fn greater_or_equal(&self, other: impl Beside) -> Scalar {
        other.beside(self.scalar()).less_or_equal(self.scalar())
    }

    fn clamp(&self, lowest: impl Beside, highest: impl Beside) -> Scalar {
        self.maximum(lowest).minimum(highest)
    }

    fn is_nan(&self) -> Scalar {
        self.equal(self.scalar()).not()
    }

    fn reciprocal(&self) -> Scalar {
        self.constant(1.0) / self.scalar()
    }

    fn squared(&self) -> Scalar {
        self.scalar() * self.scalar()
    }

    /// This scalar where `condition` holds, else `otherwise`. Both are evaluated.
    fn when(&self, condition: &Scalar, otherwise: impl Beside) -> Scalar {
        condition.select(self.scalar(), &otherwise.beside(self.scalar()))
    }

    /// As [`Self::when`], but this scalar is evaluated only where `condition` holds.
    fn only_if(&self, condition: &Scalar, otherwise: impl Beside) -> Scalar {
        condition.guard(self.scalar(), &otherwise.beside(self.scalar()))
    }
}

impl ScalarFunctions for Scalar {
    fn scalar(&self) -> &Scalar {
        self
    }
}
