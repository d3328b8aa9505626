//! Floats of 8 bits or fewer, and integers of fewer. To the graph they are opaque bytes, so their
//! conversions are tables and bit arithmetic.

use super::constant::vector;
use super::prelude::*;
use crate::graph::{Builder, Function};

/// How a float becomes a power of two.
#[derive(Clone, Copy)]
pub enum ExponentRounding {
    Up,
    Down,
    Nearest,
}

/// A float with a sign, an exponent and a mantissa.
#[derive(Clone, Copy)]
struct FloatFormat {
    mantissa_bits: i32,
    bias: i32,
    /// The code of the largest finite number.
    largest: u8,
    specials: Specials,
}

#[derive(Clone, Copy, PartialEq)]
enum Specials {
    None,
    /// The codes above the largest number are NaN.
    Nan,
    /// The first code above the largest number is infinity, and the rest are NaN.
    Infinity,
    /// The code of minus zero is NaN.
    NanForMinusZero,
}

fn format_of(element: ElementType) -> Option<FloatFormat> {
    let (mantissa_bits, bias, largest, specials) = match element {
        F8E4M3Fn => (3, 7, 0x7e, Specials::Nan),
        F8E4M3Fnuz => (3, 8, 0x7f, Specials::NanForMinusZero),
        F8E5M2 => (2, 15, 0x7b, Specials::Infinity),
        F8E5M2Fnuz => (2, 16, 0x7f, Specials::NanForMinusZero),
        F6E2M3 => (3, 1, 0x1f, Specials::None),
        F6E3M2 => (2, 3, 0x1f, Specials::None),
        F4E2M1 => (1, 1, 0x07, Specials::None),
        _ => return None,
    };
    Some(FloatFormat { mantissa_bits, bias, largest, specials })
}

/// The least and the greatest number of an integer type of 32 bits or fewer.
pub fn integer_range(element: ElementType) -> Option<(f64, f64)> {
    let count = libm::exp2(element.bits() as f64);
    match element {
        U2 | U4 | U8 | U16 | U32 => Some((0.0, count - 1.0)),
        I2 | I4 | I8 | I16 | I32 => Some((-count / 2.0, count / 2.0 - 1.0)),
        _ => None,
    }
}

fn float_value(element: ElementType, code: u8) -> f64 {
    let Some(FloatFormat { mantissa_bits, bias, largest, specials }) = format_of(element) else {
        return if code == 0xff { f64::NAN } else { libm::scalbn(1.0, i32::from(code) - 127) };
    };
    let sign_bit = 1 << (element.bits() - 1);
    let magnitude = code & (sign_bit - 1);
    let exponent = magnitude >> mantissa_bits;
    let mantissa = magnitude & ((1 << mantissa_bits) - 1);
    let significand = if exponent == 0 { mantissa } else { mantissa | (1 << mantissa_bits) };
    let size = match specials {
        Specials::NanForMinusZero if code == sign_bit => f64::NAN,
        Specials::Infinity if magnitude == largest + 1 => f64::INFINITY,
        _ if magnitude > largest => f64::NAN,
        _ => libm::scalbn(significand.into(), i32::from(exponent.max(1)) - bias - mantissa_bits),
    };
    if code & sign_bit == 0 { size } else { -size }
}

/// A value of an opaque type as `F32`, `U8` or `I8`, which is exact. Other values stay as they are.
pub fn decoded(call: &Call, value: &Value) -> Result<Value> {
    let element = value.element();
    match element {
        _ if !element.is_opaque() => Ok(value.clone()),
        U2 | U4 => call.bitcast(value, U8),
        F8E4M3Fn => call.elementwise(Function::FromFloat8, &[&call.bitcast(value, U8)?]),
        I2 | I4 => {
            let sign_bit = f64::from(1 << (element.bits() - 1));
            call.formula_to(I8, [value], |[code]| {
                let code = code.cast(I8);
                code.binary(Binary::Xor, &code.constant(sign_bit)) - sign_bit
            })
        }
        _ => {
            let numbers = Vec::from_iter((0..=u8::MAX).map(|code| float_value(element, code)));
            let table = vector(call, F32, &numbers);
            call.map(F32, value.shape(), &[value, &table], |at, operands| {
                operands[1].at([Size::data(&operands[0].at(at))])
            })
        }
    }
}

/// Converts to an opaque type. Integers wrap; floats round to the nearest, with ties to even.
pub fn encoded(
    call: &Call,
    value: &Value,
    to: ElementType,
    saturate: bool,
    rounding: ExponentRounding,
) -> Result<Value> {
    call.formula_to(to, [value], |[x]| match (to, format_of(to)) {
        (F8E4M3Fn, _) if saturate => Scalar::apply(Function::ToFloat8, vec![x.cast(F32)]),
        (F8E8M0, _) => exponent_code(&x.cast(F32), saturate, rounding).cast(U8),
        (_, Some(format)) => float_code(&x.cast(F32), to, format, saturate).cast(U8),
        _ => x.cast(I64).cast(U8) & Scalar::integer(U8, (1 << to.bits()) - 1),
    })
}

fn bits_of(x: &Scalar) -> Scalar {
    Scalar::apply(Function::Bitcast { from: F32, to: U32 }, vec![x.clone()])
}

fn masked(bits: &Scalar, mask: i64) -> Scalar {
    bits & Scalar::integer(U32, mask)
}

fn float_code(x: &Scalar, to: ElementType, format: FloatFormat, saturate: bool) -> Scalar {
    let FloatFormat { mantissa_bits, bias, largest, specials } = format;
    let bits = bits_of(x);
    let sign_bit = f64::from(1 << (to.bits() - 1));
    let magnitude = masked(&bits, 0x7fff_ffff);
    let dropped = 23 - mantissa_bits;
    // Just under half a unit, and one more if the kept bits are odd, rounds ties to even.
    let is_odd = masked(&magnitude.shifted_right(f64::from(dropped)), 1);
    let rounded = &magnitude + is_odd + f64::from((1 << (dropped - 1)) - 1);
    let normal =
        rounded.shifted_right(f64::from(dropped)) - f64::from((127 - bias) << mantissa_bits);
    let is_subnormal = x.abs().less(libm::scalbn(1.0, 1 - bias));
    let units = x.abs().when(&is_subnormal, 0.0) * libm::scalbn(1.0, bias - 1 + mantissa_bits);
    let code = units.round().cast(U32).when(&is_subnormal, normal);

    let ceiling = if saturate || specials == Specials::None { largest } else { largest + 1 };
    let code = code.minimum(f64::from(ceiling));
    let signed = &code | (bits.shifted_right(31.0) * sign_bit);
    match specials {
        Specials::None => code.constant(sign_bit).when(&x.is_nan(), signed),
        Specials::Nan => (&signed | code.constant(f64::from(0x7f))).when(&x.is_nan(), &signed),
        Specials::Infinity => code.constant(f64::from(0x7e)).when(&x.is_nan(), signed),
        Specials::NanForMinusZero => {
            code.constant(sign_bit).when(&x.is_nan(), code.when(&code.equal(0.0), signed))
        }
    }
}

fn exponent_code(x: &Scalar, saturate: bool, rounding: ExponentRounding) -> Scalar {
    let magnitude = masked(&bits_of(x), 0x7fff_ffff);
    let increment = match rounding {
        ExponentRounding::Up => 0x7f_ffff,
        ExponentRounding::Nearest => 0x40_0000,
        ExponentRounding::Down => 0,
    };
    // Code 0 is 2^-127, which a float holds as the subnormal 0x40_0000.
    let stays_least = match rounding {
        ExponentRounding::Nearest => magnitude.less(f64::from(0x60_0000)),
        _ => magnitude.less_or_equal(f64::from(0x40_0000)),
    };
    let code = (&magnitude + f64::from(increment)).shifted_right(23.0);
    let code = code.constant(0.0).when(&stays_least, &code);
    let code = code.minimum(if saturate { 254.0 } else { 255.0 });
    code.constant(255.0).when(&x.is_nan(), &code)
}

/// The elements of an input under 8 bits, from its packed bytes.
pub fn unpacked(
    builder: &Builder,
    bytes: &Value,
    element: ElementType,
    shape: &[Size],
) -> Result<Value> {
    let bits = element.bits();
    builder.map(element, shape, &[bytes], |at, operands| {
        let bit = Size::flatten(at, shape) * bits;
        let byte = |position: Size| operands[0].at([position]).cast(U32);
        let mut window = byte(bit.floor_divide(8));
        if !8usize.is_multiple_of(bits) {
            window = window | byte((&bit + (bits - 1)).floor_divide(8)).shifted_left(8.0);
        }
        let shift = Scalar::size(bit.remainder(8)).cast(U32);
        masked(&window.shifted_right(shift), (1 << bits) - 1).cast(U8)
    })
}

/// The packed bytes of an output under 8 bits.
pub fn packed(builder: &Builder, value: &Value) -> Result<Value> {
    let bits = value.element().bits();
    let count = value.count();
    let codes = builder.reshape(value, std::slice::from_ref(&count))?;
    builder.map(U8, &[(&count * bits).ceiling_divide(8)], &[&codes], |at, operands| {
        let first = (&at[0] * 8).floor_divide(bits);
        let window = (0..8usize.div_ceil(bits)).fold(Scalar::integer(U32, 0), |window, next| {
            let position = &first + next;
            let is_there = Scalar::test(position.less(&count));
            let code = operands[0].at([position]).only_if(&is_there, 0.0).cast(U32);
            window | code.shifted_left((next * bits) as f64)
        });
        window.shifted_right(Scalar::size(&at[0] * 8 - first * bits).cast(U32)).cast(U8)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(element: ElementType, value: f64, saturate: bool) -> u8 {
        let code =
            float_code(&Scalar::float(F32, value), element, format_of(element).unwrap(), saturate);
        code.as_constant().unwrap().to_i64() as u8
    }

    #[test]
    fn every_code_survives_and_ties_go_to_even() {
        for element in [F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F6E2M3, F6E3M2, F4E2M1] {
            for code in (0..=u8::MAX).take(1 << element.bits()) {
                let value = float_value(element, code);
                let again = encode(element, value, false);
                assert!(again == code || value.is_nan() && float_value(element, again).is_nan());
            }
            let largest = format_of(element).unwrap().largest;
            for code in 0..largest {
                let middle = (float_value(element, code) + float_value(element, code + 1)) / 2.0;
                assert_eq!(encode(element, middle, false), code + code % 2, "{element} {middle}");
            }
            assert_eq!(encode(element, f64::INFINITY, true), largest);
        }
    }

    #[test]
    fn the_graphs_own_8_bit_floats_are_the_same() {
        for code in 0..=u8::MAX {
            let value = float_value(F8E4M3Fn, code);
            let own = f64::from(migx_dense::float8_value(code));
            assert!(own.to_bits() == value.to_bits() || own.is_nan() && value.is_nan());
        }
        for bits in (0..=u32::MAX).step_by(1 << 16).filter(|&bits| !f32::from_bits(bits).is_nan()) {
            let number = f32::from_bits(bits);
            assert_eq!(migx_dense::float8_code(number), encode(F8E4M3Fn, number.into(), true));
        }
    }

    #[test]
    fn the_largest_numbers_are_the_published_ones() {
        let cases = [
            (F8E4M3Fn, 448.0),
            (F8E4M3Fnuz, 240.0),
            (F8E5M2, 57344.0),
            (F6E3M2, 28.0),
            (F4E2M1, 6.0),
        ];
        for (element, largest) in cases {
            assert_eq!(float_value(element, format_of(element).unwrap().largest), largest);
        }
    }
}
