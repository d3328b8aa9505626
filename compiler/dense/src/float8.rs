//! Floats of 8 bits: the E4M3 form, which has no infinity.

pub const LARGEST_FLOAT8: f32 = 448.0;
const NAN_CODE: u8 = 0x7f;
/// The unit of the subnormal numbers, and the least normal one.
const UNIT: f32 = 1.0 / 512.0;
const LEAST_NORMAL: f32 = 8.0 * UNIT;
const DROPPED_BITS: u32 = 20;
/// The difference between the two exponents' biases, as a code.
const REBIAS: u32 = (127 - 7) << 3;

/// Rounds to the nearest, with ties to even, and saturates.
pub fn float8_code(number: f32) -> u8 {
    let magnitude = number.abs().min(LARGEST_FLOAT8);
    let bits = magnitude.to_bits();
    let code = if magnitude < LEAST_NORMAL {
        (magnitude / UNIT).round_ties_even() as u32
    } else {
        let is_odd = bits >> DROPPED_BITS & 1;
        ((bits + is_odd + (1 << (DROPPED_BITS - 1)) - 1) >> DROPPED_BITS) - REBIAS
    };
    if number.is_nan() { NAN_CODE } else { code as u8 | u8::from(number.is_sign_negative()) << 7 }
}

pub fn float8_value(code: u8) -> f32 {
    let magnitude = match code & NAN_CODE {
        NAN_CODE => return f32::NAN,
        units @ ..8 => f32::from(units) * UNIT,
        normal => f32::from_bits((u32::from(normal) + REBIAS) << DROPPED_BITS),
    };
    if code > NAN_CODE { -magnitude } else { magnitude }
}

/// From the bytes of float32 numbers to codes.
pub fn encode_float8(numbers: &[u8], codes: &mut [u8]) {
    for (number, code) in numbers.as_chunks().0.iter().zip(codes) {
        *code = float8_code(f32::from_le_bytes(*number));
    }
}

pub fn decode_float8(codes: &[u8], numbers: &mut [u8]) {
    for (code, number) in codes.iter().zip(numbers.as_chunks_mut().0) {
        *number = float8_value(*code).to_le_bytes();
    }
}
