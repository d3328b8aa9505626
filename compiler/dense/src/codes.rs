//! Quantised weights, in the order that GPU kernels read them.

use crate::read_floats;
use migx_format::ElementType;

/// The columns of a tile, and the depth of a slice.
pub const CODE_TILE: usize = 16;
pub const CODE_SLICE: usize = 64;

/// Brings columns of `column_bytes` each, with the lowest bits first, into the order of
/// `kernels/gpu/codes.h`. Each is cut or padded with zeros to `slices`.
pub fn code_fragments(codes: &[u8], bits: usize, column_bytes: usize, slices: usize) -> Vec<u8> {
    match bits {
        2 => fragments::<2>(codes, column_bytes, slices),
        4 => fragments::<4>(codes, column_bytes, slices),
        8 => fragments::<8>(codes, column_bytes, slices),
        _ => unreachable!("no codes have {bits} bits"),
    }
}

/// Eight codes take as many bytes as one takes bits.
fn fragments<const BITS: usize>(codes: &[u8], column_bytes: usize, slices: usize) -> Vec<u8> {
    const SLICE_EIGHTS: usize = CODE_TILE * CODE_SLICE / 8;
    let tiles = (codes.len() / column_bytes).div_ceil(CODE_TILE);
    let mut packed = vec![[0; BITS]; tiles * slices * SLICE_EIGHTS];
    for (column, bytes) in codes.chunks(column_bytes).enumerate() {
        let tile = &mut packed[column / CODE_TILE * slices * SLICE_EIGHTS..];
        let side = column / 8 % 2;
        for (number, span) in bytes.chunks(4 * BITS).take(2 * slices).enumerate() {
            let mut whole = [[0; BITS]; 4];
            whole.as_flattened_mut()[..span.len()].copy_from_slice(span);
            let first = number / 2 * SLICE_EIGHTS + column % 8 * 16 + side * 2 + number % 2;
            for (quad, eight) in dealt(whole).into_iter().enumerate() {
                tile[first + quad * 4] = paired(eight);
            }
        }
    }
    packed.into_flattened()
}

/// Deals the pairs of 32 codes out to four fragments in turn.
fn dealt<const BITS: usize>(eights: [[u8; BITS]; 4]) -> [u64; 4] {
    let words = eights.map(|eight| {
        let mut bytes = [0; 8];
        bytes[..BITS].copy_from_slice(&eight);
        u64::from_le_bytes(bytes)
    });
    let pair =
        |word: usize, place: usize| words[word] >> (place * 2 * BITS) & ((1 << (2 * BITS)) - 1);
    [0, 1, 2, 3].map(|place| (0..4).map(|word| pair(word, place) << (word * 2 * BITS)).sum())
}

/// Moves the even codes of each word to its lower half, and the odd ones to its upper half.
fn paired<const BITS: usize>(word: u64) -> [u8; BITS] {
    let swap = |word: u64, mask: u64, distance: usize| {
        let difference = (word ^ word >> distance) & mask;
        word ^ difference ^ difference << distance
    };
    let word = match BITS {
        2 => swap(swap(word, 0x0c0c, 2), 0x00f0, 4),
        4 => swap(swap(word, 0x00f0_00f0, 4), 0xff00, 8),
        _ => swap(word, 0xff00_0000_ff00, 8),
    };
    std::array::from_fn(|byte| word.to_le_bytes()[byte])
}

/// The floats as 16-bit integers, if each is a value that a code of `bits` can have.
pub fn as_codes(element: ElementType, floats: &[u8], bits: usize) -> Option<Vec<u8>> {
    let mut values = vec![0.0; floats.len() / element.bits().div_ceil(8)];
    read_floats(element, floats, &mut values);
    let is_code = |&value: &f64| f64::from(value as u16) == value && value as u16 >> bits == 0;
    let codes = values.iter().flat_map(|&value| (value as u16).to_le_bytes());
    values.iter().all(is_code).then(|| codes.collect())
}
