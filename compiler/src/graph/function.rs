//! The scalar functions, and what each of them means.

use super::{Element, ElementType, Number};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    Unary(Unary),
    Binary(Binary),
    /// `condition ? first : second`, with both sides evaluated.
    Select,
    /// Converts as [`Number::cast`] does. A cast to a half type rounds, and gives an `F32`.
    Cast(ElementType),
    /// An `F32` rounded to even, plus a whole `F32` if there is a second operand, as an `I32` within
    /// the range of this type of 8 or 16 bits. NaN gives the lowest.
    Code(ElementType),
    /// From an `F32` to the `U8` code of the nearest `F8E4M3Fn`, with saturation, and back.
    ToFloat8,
    FromFloat8,
    /// Keeps the stored bits; both types have the same size.
    Bitcast {
        from: ElementType,
        to: ElementType,
    },
}

/// `Negate` and `Absolute` take any number, `Not` a Boolean or an integer, the rest floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Negate,
    Absolute,
    Not,
    Floor,
    Ceiling,
    /// Ties go to the even integer.
    Round,
    Sqrt,
    Exp,
    /// `exp(x) - 1`.
    Expm1,
    Log,
    /// `log(1 + x)`.
    Log1p,
    Sin,
    Cos,
    Atan,
    Tanh,
    Erf,
    Sigmoid,
    /// `x / 2 * (1 + erf(x / sqrt(2)))`.
    Gelu,
}

/// Both operands have one type. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    /// Integers round toward zero, and division by zero gives zero.
    Divide,
    /// C's `%` and `fmod`; an integer divisor of zero gives zero.
    Remainder,
    /// An integer to a negative power is zero, unless it is 1 or -1.
    Power,
    /// NaN if either is.
    Minimum,
    Maximum,
    And,
    Or,
    Xor,
    /// A count outside the type's width shifts every bit out.
    ShiftLeft,
    ShiftRight,
    Equal,
    Less,
    LessOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Product,
    Minimum,
    Maximum,
}

impl Reduction {
    pub fn combiner(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Multiply,
            Self::Minimum => Binary::Minimum,
            Self::Maximum => Binary::Maximum,
        }
    }

    /// The result for no elements.
    pub fn identity(self, element: ElementType) -> Number {
        let lowest = if element.is_signed() { -1 << (element.bits() - 1) } else { 0 };
        match self {
            Self::Sum => Number::from_i64(element, 0),
            Self::Product => Number::from_i64(element, 1),
            Self::Minimum if element.is_float() => Number::from_f64(element, f64::INFINITY),
            Self::Maximum if element.is_float() => Number::from_f64(element, f64::NEG_INFINITY),
            Self::Minimum => Number::from_i64(element, !lowest),
            Self::Maximum => Number::from_i64(element, lowest),
        }
    }
}

impl Function {
    /// The type of the result, or `None` if the function does not take these types.
    pub fn result(self, operands: &[ElementType]) -> Option<ElementType> {
        use Binary as B;
        let is_bool = |element| element == ElementType::Bool;
        let is_number = |element: ElementType| element.is_float() || element.is_integer();
        match (self, operands) {
            (Self::Unary(Unary::Negate | Unary::Absolute), &[x]) => is_number(x).then_some(x),
            (Self::Unary(Unary::Not), &[x]) => (x.is_integer() || is_bool(x)).then_some(x),
            (Self::Unary(_), &[x]) => x.is_float().then_some(x),
            (Self::Binary(binary), &[x, y]) if x == y && !x.is_opaque() => match binary {
                B::Equal | B::Less | B::LessOrEqual => Some(ElementType::Bool),
                B::Minimum | B::Maximum => Some(x),
                B::And | B::Or | B::Xor => (!x.is_float()).then_some(x),
                B::ShiftLeft | B::ShiftRight => x.is_integer().then_some(x),
                _ => is_number(x).then_some(x),
            },
            (Self::Select, &[condition, x, y]) => (is_bool(condition) && x == y).then_some(x),
            (Self::Cast(to), &[x]) => (!x.is_opaque() && !to.is_opaque()).then_some(to),
            (Self::Code(_), [ElementType::F32] | [ElementType::F32, ElementType::F32]) => {
                Some(ElementType::I32)
            }
            (Self::ToFloat8, [ElementType::F32]) => Some(ElementType::U8),
            (Self::FromFloat8, [ElementType::U8]) => Some(ElementType::F32),
            (Self::Bitcast { from, to }, &[x]) => {
                (x.computed() == from.computed() && from.width() == to.width()).then_some(to)
            }
            _ => None,
        }
    }

    /// Whether a unit in the last place of a float operand may change the result by far more.
    pub fn has_jumps(self) -> bool {
        use Binary as B;
        match self {
            Self::Unary(unary) => matches!(unary, Unary::Floor | Unary::Ceiling | Unary::Round),
            Self::Binary(binary) => {
                matches!(binary, B::Remainder | B::Equal | B::Less | B::LessOrEqual)
            }
            Self::Cast(to) => to.is_integer(),
            Self::Code(_) | Self::ToFloat8 => true,
            Self::Select | Self::FromFloat8 | Self::Bitcast { .. } => false,
        }
    }

    /// The defining result, which is the same on every host.
    pub fn evaluate(self, operands: &[Number]) -> Number {
        let x = operands[0];
        let element = x.element();
        match self {
            Self::Select => operands[if x.is_zero() { 2 } else { 1 }],
            Self::Cast(to) => x.cast(to),
            Self::Code(to) => {
                let [lowest, highest] =
                    [Reduction::Maximum, Reduction::Minimum].map(|it| it.identity(to).to_f64());
                let code =
                    libm::rint(x.to_f64()) + operands.get(1).map_or(0.0, |zero| zero.to_f64());
                Number::from_f64(ElementType::I32, code.max(lowest).min(highest))
            }
            Self::ToFloat8 => {
                Number::from_i64(ElementType::U8, migx_dense::float8_code(x.to_f64() as f32).into())
            }
            Self::FromFloat8 => Number::from_f64(
                ElementType::F32,
                migx_dense::float8_value(x.to_i64() as u8).into(),
            ),
            Self::Bitcast { from, to } => Number::from_stored(to, x.to_stored(from)),
            Self::Unary(unary) if element.is_float() => {
                Number::from_f64(element, unary.on_float(x.to_f64()))
            }
            Self::Unary(Unary::Not) if element == ElementType::Bool => x.is_zero().into(),
            Self::Unary(Unary::Not) => Number::from_i64(element, !x.to_i64()),
            Self::Unary(Unary::Absolute) if widen(x) >= 0 => x,
            Self::Unary(_) => Number::from_i64(element, x.to_i64().wrapping_neg()),
            Self::Binary(binary) => {
                let y = operands[1];
                let order = if element.is_float() {
                    x.to_f64().partial_cmp(&y.to_f64())
                } else {
                    Some(widen(x).cmp(&widen(y)))
                };
                match binary {
                    Binary::Equal => order.is_some_and(|order| order.is_eq()).into(),
                    Binary::Less => order.is_some_and(|order| order.is_lt()).into(),
                    Binary::LessOrEqual => order.is_some_and(|order| order.is_le()).into(),
                    _ if element.is_float() => {
                        Number::from_f64(element, binary.on_floats(x.to_f64(), y.to_f64()))
                    }
                    _ => Number::from_i64(element, binary.on_integers(widen(x), widen(y)) as i64),
                }
            }
        }
    }
}

fn widen(number: Number) -> i128 {
    match number.element() {
        ElementType::U64 => (number.to_i64() as u64).into(),
        _ => number.to_i64().into(),
    }
}

impl Unary {
    pub fn on_float(self, x: f64) -> f64 {
        match self {
            Self::Negate => -x,
            Self::Absolute => x.abs(),
            Self::Floor => libm::floor(x),
            Self::Ceiling => libm::ceil(x),
            Self::Round => libm::rint(x),
            Self::Sqrt => libm::sqrt(x),
            Self::Exp => libm::exp(x),
            Self::Expm1 => libm::expm1(x),
            Self::Log => libm::log(x),
            Self::Log1p => libm::log1p(x),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Atan => libm::atan(x),
            Self::Tanh => libm::tanh(x),
            Self::Erf => libm::erf(x),
            Self::Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
            Self::Gelu => 0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
            Self::Not => unreachable!("`Not` takes no float"),
        }
    }
}

impl Binary {
    /// For the functions that give a float.
    pub fn on_floats(self, x: f64, y: f64) -> f64 {
        match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide => x / y,
            Self::Remainder => libm::fmod(x, y),
            Self::Power => libm::pow(x, y),
            Self::Minimum if x < y || x.is_nan() => x,
            Self::Maximum if x > y || x.is_nan() => x,
            Self::Minimum | Self::Maximum => y,
            _ => unreachable!("{self:?} gives no float"),
        }
    }

    fn on_integers(self, x: i128, y: i128) -> i128 {
        let count = if (0..64).contains(&y) { y as u32 } else { 64 };
        match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x.wrapping_mul(y),
            Self::Divide => x.checked_div(y).unwrap_or(0),
            Self::Remainder => x.checked_rem(y).unwrap_or(0),
            Self::Power if y < 0 && x.abs() != 1 => 0,
            Self::Power => {
                let mut result = 1i128;
                let mut base = x;
                let mut exponent = y.unsigned_abs();
                while exponent > 0 {
                    result = if exponent & 1 == 1 { result.wrapping_mul(base) } else { result };
                    base = base.wrapping_mul(base);
                    exponent >>= 1;
                }
                result
            }
            Self::Minimum => x.min(y),
            Self::Maximum => x.max(y),
            Self::And => x & y,
            Self::Or => x | y,
            Self::Xor => x ^ y,
            Self::ShiftLeft => x << count,
            Self::ShiftRight => x >> count,
            Self::Equal | Self::Less | Self::LessOrEqual => unreachable!("{self:?} is a test"),
        }
    }
}
