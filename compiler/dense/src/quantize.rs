//! Rounding float32 weights to codes. Each row is the weights of one output channel.

/// The codes of each row, with one scale for each row or block.
#[derive(Default)]
pub struct RoundedWeights {
    pub codes: Vec<u8>,
    pub scales: Vec<f32>,
}

/// The number that the 4-bit code 0 is short of zero by.
pub const NIBBLE_ZERO_POINT: f32 = 8.0;

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> + Clone {
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
}

/// The element that is furthest from zero, with its sign.
fn extreme(weights: &[f32]) -> f32 {
    weights.iter().fold(0.0, |most, &one| if one.abs() > most.abs() { one } else { most })
}

/// Rounds each row, times `factors`, to signed bytes around zero. `None` if one is not finite.
pub fn round_to_bytes(rows: &[u8], factors: &[f32]) -> Option<RoundedWeights> {
    round_rows(rows, factors, 127.0, balanced_bytes)
}

/// After a Relu all inputs have one sign, so errors that lean one way would shift every result of
/// the channel. The numbers that are nearest to a tie go the other way, until the errors cancel.
fn balanced_bytes(numbers: &[f32]) -> Vec<u8> {
    let mut codes = Vec::from_iter(numbers.iter().map(|&number| nearest(number)));
    let errors = Vec::from_iter(codes.iter().zip(numbers).map(|(code, number)| code - number));
    let excess = nearest(errors.iter().sum());
    let direction = excess.signum();
    let mut places = Vec::from_iter(0..numbers.len());
    let count = excess.abs() as usize;
    if count > 0 {
        let lean = |&place: &usize| errors[place] * direction;
        places.select_nth_unstable_by(count, |a, b| lean(b).total_cmp(&lean(a)).then(a.cmp(b)));
        places[..count].iter().for_each(|&place| codes[place] -= direction);
    }
    codes.into_iter().map(|code| code as i8 as u8).collect()
}

/// The same, to 8-bit floats.
pub fn round_to_float8(rows: &[u8], factors: &[f32]) -> Option<RoundedWeights> {
    let codes = |numbers: &[f32]| numbers.iter().copied().map(crate::float8_code).collect();
    round_rows(rows, factors, crate::LARGEST_FLOAT8, codes)
}

fn round_rows(
    rows: &[u8],
    factors: &[f32],
    largest: f32,
    codes: impl Fn(&[f32]) -> Vec<u8>,
) -> Option<RoundedWeights> {
    let mut rounded = RoundedWeights::default();
    for row in rows.chunks(size_of_val(factors)) {
        let row = Vec::from_iter(floats(row).zip(factors).map(|(weight, factor)| weight * factor));
        let scale = scale_for(&row, extreme(&row).abs() / largest)?;
        rounded.codes.extend(codes(&Vec::from_iter(row.iter().map(|it| it / scale))));
        rounded.scales.push(scale);
    }
    Some(rounded)
}

/// Rounds each block of each row to 4 bits, lowest bits first. A short last block is filled up.
pub fn round_to_nibbles(rows: &[u8], length: usize, block_size: usize) -> Option<RoundedWeights> {
    let mut rounded = RoundedWeights::default();
    for row in rows.chunks(length * size_of::<f32>()) {
        let mut row = Vec::from_iter(floats(row));
        row.resize(length.next_multiple_of(block_size), 0.0);
        for block in row.chunks(block_size) {
            // There is one more code below zero than above, so the extreme gets that one.
            let scale = scale_for(block, extreme(block) / -NIBBLE_ZERO_POINT)?;
            let code = |weight: f32| (nearest(weight / scale) + NIBBLE_ZERO_POINT).min(15.0) as u8;
            rounded.codes.extend(block.chunks(2).map(|pair| code(pair[0]) | code(pair[1]) << 4));
            rounded.scales.push(scale);
        }
    }
    Some(rounded)
}

/// Weights that are all but zero become zeros.
fn scale_for(weights: &[f32], wanted: f32) -> Option<f32> {
    let is_finite = weights.iter().all(|weight| weight.is_finite());
    is_finite.then_some(if wanted.is_normal() { wanted } else { 1.0 })
}

/// For small numbers. Unlike `round_ties_even`, this needs no call on the oldest processors.
fn nearest(number: f32) -> f32 {
    const ROUNDER: f32 = (3 << 22) as f32;
    number + ROUNDER - ROUNDER
}

#[cfg(test)]
mod tests {
    use super::balanced_bytes;

    #[test]
    fn the_errors_of_a_row_cancel() {
        assert_eq!(balanced_bytes(&[1.4, 2.3, 3.45, 127.0, 0.0]), [1, 2, 4, 127, 0]);
        assert_eq!(balanced_bytes(&[-1.4, -2.3, -3.45]), [-1i8, -2, -4].map(|it| it as u8));
        assert_eq!(balanced_bytes(&[1.4, 2.7]), [1, 3]);
    }
}
