//! Features as *keys*: unsigned integers that are in the order of the floats they stand for.
//!
//! A key keeps every bit of its float, so comparing keys is exact. NaN has no place in that order.
//! It gets the lowest key or the highest, and a feature has a *column* for each that it needs.

use crate::graph::{Function, Number};
use crate::onnx::operators::ml::tables::{position_at, position_table};
use crate::onnx::operators::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Column {
    pub feature: usize,
    pub missing_is_lowest: bool,
}

/// The keys of one float type.
#[derive(Clone, Copy)]
pub struct Keys {
    pub float: ElementType,
    pub word: ElementType,
}

impl Keys {
    /// For `F32` or `F64`.
    pub fn new(float: ElementType) -> Self {
        Self { float, word: if float == F64 { U64 } else { U32 } }
    }

    fn sign_bit(self) -> u64 {
        1 << (self.word.bits() - 1)
    }

    pub fn largest_word(self) -> u64 {
        u64::MAX >> (64 - self.word.bits())
    }

    /// The key of NaN where that is the highest. No key is above it.
    pub fn highest(self) -> u64 {
        self.last_at_most(f64::INFINITY) + 1
    }

    /// The key of the float that is nearest to `number`, and that float.
    fn nearest(self, number: f64) -> (u64, f64) {
        let rounded = Number::from_f64(self.float, number);
        let bits = rounded.to_stored(self.float);
        let flipped = if bits < self.sign_bit() { self.sign_bit() } else { self.largest_word() };
        (bits ^ flipped, rounded.to_f64())
    }

    /// The last key of a float that is at most `number`. Of the two zeros, the positive one is last.
    pub fn last_at_most(self, number: f64) -> u64 {
        match self.nearest(number) {
            (_, 0.0) if number >= 0.0 => self.sign_bit(),
            (key, nearest) => key - u64::from(nearest > number),
        }
    }

    /// The last key before those of the floats that are at least `number`.
    pub fn last_below(self, number: f64) -> u64 {
        match self.nearest(number) {
            (_, 0.0) if number <= 0.0 => self.nearest(-0.0).0 - 1,
            (key, nearest) => key - u64::from(nearest >= number),
        }
    }

    pub fn scalar(self, word: u64) -> Scalar {
        Scalar::integer(self.word, word as i64)
    }

    /// `[rows, columns]`, from `[rows, features]`.
    pub fn of_rows(self, call: &Call, rows: &Value, columns: &[Column]) -> Result<Value> {
        let needed = columns.iter().map(|column| column.feature + 1).max().unwrap_or(0);
        let message = "the trees read {} features, but the input has {}";
        call.require_at_most(&needed.into(), &rows.shape()[1], message)?;
        let features = position_table(call, columns.iter().map(|column| column.feature));
        let are_lowest = position_table(call, columns.iter().map(|it| it.missing_is_lowest.into()));
        let shape = sizes![&rows.shape()[0], columns.len()];
        call.map(self.word, &shape, &[rows, &features, &are_lowest], |at, operands| {
            let float = operands[0].at(sizes![&at[0], position_at(operands[1], &at[1])]);
            let as_bits = Function::Bitcast { from: self.float, to: self.word };
            let bits = Scalar::apply(as_bits, vec![float.clone()]);
            // Signs are hard to predict, so this is arithmetic and no choice.
            let all_if_negative = bits.shifted_right((self.word.bits() - 1) as f64).negated();
            let key = bits.binary(Binary::Xor, &(all_if_negative | self.scalar(self.sign_bit())));
            let is_lowest = operands[2].at(sizes![&at[1]]).cast(self.word);
            let missing = (is_lowest - 1.0) & self.scalar(self.highest());
            missing.when(&float.is_nan(), key)
        })
    }
}
