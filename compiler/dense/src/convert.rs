//! Stored elements to and from 64-bit numbers.

use half::{bf16, f16, slice::HalfFloatSliceExt};
use migx_format::ElementType;

/// Conversions go through buffers of this many elements, which stay in the nearest cache.
const BLOCK: usize = 1024;

#[inline(always)]
fn read<const WIDTH: usize, T>(bytes: &[u8], to: &mut [T], decode: impl Fn([u8; WIDTH]) -> T) {
    to.iter_mut().zip(bytes.as_chunks().0).for_each(|(to, &from)| *to = decode(from));
}

#[inline(always)]
fn write<const WIDTH: usize, T: Copy>(
    from: &[T],
    bytes: &mut [u8],
    encode: impl Fn(T) -> [u8; WIDTH],
) {
    bytes.as_chunks_mut().0.iter_mut().zip(from).for_each(|(to, &from)| *to = encode(from));
}

/// Reads floats of 16 bits or more, Booleans, or integers of 8 to 32 bits, all exactly.
pub fn read_floats(element: ElementType, bytes: &[u8], to: &mut [f64]) {
    match element {
        ElementType::F64 => read(bytes, to, f64::from_le_bytes),
        ElementType::F32 => read(bytes, to, |x| f32::from_le_bytes(x).into()),
        ElementType::BF16 => {
            read(bytes, to, |[low, high]| f32::from_le_bytes([0, 0, low, high]).into())
        }
        ElementType::F16 => {
            let mut halves = [f16::ZERO; BLOCK];
            for (bytes, to) in bytes.chunks(2 * BLOCK).zip(to.chunks_mut(BLOCK)) {
                read(bytes, &mut halves, f16::from_le_bytes);
                halves[..to.len()].convert_to_f64_slice(to);
            }
        }
        ElementType::Bool => read(bytes, to, |[x]| u8::from(x != 0).into()),
        ElementType::U8 => read(bytes, to, |[x]| x.into()),
        ElementType::I8 => read(bytes, to, |[x]| (x as i8).into()),
        ElementType::U16 => read(bytes, to, |x| u16::from_le_bytes(x).into()),
        ElementType::I16 => read(bytes, to, |x| i16::from_le_bytes(x).into()),
        ElementType::U32 => read(bytes, to, |x| u32::from_le_bytes(x).into()),
        ElementType::I32 => read(bytes, to, |x| i32::from_le_bytes(x).into()),
        _ => unreachable!("{element} does not fit a float"),
    }
}

/// Rounds to a float type, a half by way of `f32`. Every NaN becomes the same one, as the sign
/// and payload of a computed NaN differ between processors.
pub fn write_floats(element: ElementType, from: &[f64], bytes: &mut [u8]) {
    let single = |x: f64| if x.is_nan() { f32::NAN } else { x as f32 };
    match element {
        ElementType::F64 => {
            write(from, bytes, |x| (if x.is_nan() { f64::NAN } else { x }).to_le_bytes());
        }
        ElementType::F32 => write(from, bytes, |x| single(x).to_le_bytes()),
        ElementType::BF16 => write(from, bytes, |x| bf16::from_f32(single(x)).to_le_bytes()),
        ElementType::F16 => {
            let mut singles = [0.0; BLOCK];
            let mut halves = [f16::ZERO; BLOCK];
            for (from, bytes) in from.chunks(BLOCK).zip(bytes.chunks_mut(2 * BLOCK)) {
                singles.iter_mut().zip(from).for_each(|(to, &from)| *to = single(from));
                halves[..from.len()].convert_from_f32_slice(&singles[..from.len()]);
                write(&halves, bytes, f16::to_le_bytes);
            }
        }
        _ => unreachable!("{element} is no float"),
    }
}

/// Casts anything that [`read_floats`] takes to a float type.
pub fn convert(from: (ElementType, &[u8]), to: (ElementType, &mut [u8])) {
    let from_width = from.0.bits().div_ceil(8);
    let to_width = to.0.bits().div_ceil(8);
    let mut block = [0.0; BLOCK];
    for (source, target) in from.1.chunks(BLOCK * from_width).zip(to.1.chunks_mut(BLOCK * to_width))
    {
        let block = &mut block[..source.len() / from_width];
        read_floats(from.0, source, block);
        write_floats(to.0, block, target);
    }
}

/// Reads Booleans, or integers of 8 bits or more. A `U64` keeps its bits.
pub fn read_integers(element: ElementType, bytes: &[u8], to: &mut [i64]) {
    match element {
        ElementType::Bool => read(bytes, to, |[x]| (x != 0).into()),
        ElementType::U8 => read(bytes, to, |[x]| x.into()),
        ElementType::I8 => read(bytes, to, |[x]| (x as i8).into()),
        ElementType::U16 => read(bytes, to, |x| u16::from_le_bytes(x).into()),
        ElementType::I16 => read(bytes, to, |x| i16::from_le_bytes(x).into()),
        ElementType::U32 => read(bytes, to, |x| u32::from_le_bytes(x).into()),
        ElementType::I32 => read(bytes, to, |x| i32::from_le_bytes(x).into()),
        ElementType::U64 | ElementType::I64 => read(bytes, to, i64::from_le_bytes),
        _ => unreachable!("{element} is no integer"),
    }
}

/// Wraps to an integer type of 8 bits or more.
pub fn write_integers(element: ElementType, from: &[i64], bytes: &mut [u8]) {
    match element.bits() {
        8 => write(from, bytes, |x| [x as u8]),
        16 => write(from, bytes, |x| (x as u16).to_le_bytes()),
        32 => write(from, bytes, |x| (x as u32).to_le_bytes()),
        _ => write(from, bytes, i64::to_le_bytes),
    }
}

/// What a narrower type would have to hold of some float32 numbers.
#[derive(Clone, Copy)]
pub struct Magnitudes {
    /// Of those that are finite.
    pub largest: f32,
    /// Whether they are whole and half numbers, and not all the same.
    pub is_grid: bool,
}

impl Magnitudes {
    pub fn of(bytes: &[u8]) -> Self {
        let words = bytes.as_chunks().0;
        // Magnitudes order as their bits do, and integers vectorise.
        let magnitudes = words.iter().map(|x| u32::from_le_bytes(*x) & 0x7fff_ffff);
        let finite = magnitudes.map(|bits| if bits < f32::INFINITY.to_bits() { bits } else { 0 });
        let is_grid = words.iter().all(|x| (2.0 * f32::from_le_bytes(*x)).fract() == 0.0)
            && words.iter().any(|x| *x != words[0]);
        Self { largest: f32::from_bits(finite.fold(0, u32::max)), is_grid }
    }
}
