//! The generator behind all random operators: Philox 4x32-10, from Salmon and others, "Parallel
//! Random Numbers: As Easy as 1, 2, 3".
//!
//! It turns a counter and a key into random bits, and keeps no state. So a random tensor is a `Map`
//! of its positions, which gives the same elements in any order, and on any device.
//!
//! Stored bundles keep the code, but users expect a seed to give the same series after a new build
//! too. So nothing here may change what is drawn.

use super::prelude::*;

const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u64; 2] = [0x9e37_79b9, 0xbb67_ae85];
const ROUNDS: usize = 10;

impl Call<'_> {
    /// A tensor whose elements are each `shaped` from two independent `F64` numbers that are
    /// uniform in [0, 1). `own_seed` is the node's attribute.
    ///
    /// The devices' functions differ in their last bits, which rounding from `F64` hides.
    pub(super) fn draw(
        &self,
        element: ElementType,
        shape: &[Size],
        own_seed: Option<i64>,
        shaped: impl FnOnce([Scalar; 2]) -> Scalar,
    ) -> Result<Value> {
        let place = self.place();
        self.map(element, shape, &[&self.seed()], |at, operands| {
            let [seed, entropy, run] = [0, 1, 2].map(|word| operands[0].at(sizes![word]));
            // As in ONNX Runtime, a node with its own seed draws the same wherever it stands, and
            // in every session.
            let (key, node) = match own_seed {
                Some(own_seed) => (seed, own_seed as u64),
                None => (seed.binary(Binary::Xor, &entropy), place.node.get()),
            };
            let rounds = place.rounds.borrow();
            let rounds = rounds.iter().map(|round| Scalar::size(round).cast(U64));
            let parts = [run].into_iter().chain(rounds);
            let stream = parts.fold(mixed(wide(node)), |stream, part| mixed(stream + part));
            let position = Scalar::size(Size::flatten(at, shape)).cast(U64);
            shaped(philox([position, stream], &key).map(fraction))
        })
    }
}

fn wide(bits: u64) -> Scalar {
    Scalar::integer(U64, bits as i64)
}

/// The low and the high half of a `U64`.
fn halves(bits: &Scalar) -> [Scalar; 2] {
    [bits.cast(U32), bits.shifted_right(32.0).cast(U32)]
}

/// The output function of SplitMix64: a permutation that spreads each bit over all the others.
fn mixed(bits: Scalar) -> Scalar {
    let folded = |bits: Scalar, shift: f64| bits.binary(Binary::Xor, &bits.shifted_right(shift));
    let bits = folded(bits + wide(0x9e37_79b9_7f4a_7c15), 30.0) * wide(0xbf58_476d_1ce4_e5b9);
    folded(folded(bits, 27.0) * wide(0x94d0_49bb_1331_11eb), 31.0)
}

/// Two random `U64` for a counter of two, and a key of one.
fn philox(counter: [Scalar; 2], key: &Scalar) -> [Scalar; 2] {
    let mut pairs = counter.each_ref().map(halves);
    let mut key = halves(key);
    for _ in 0..ROUNDS {
        pairs = [0, 1].map(|own| {
            let other = 1 - own;
            let [low, high] = halves(&(pairs[other][0].cast(U64) * wide(MULTIPLIERS[other])));
            [high.binary(Binary::Xor, &pairs[own][1]).binary(Binary::Xor, &key[own]), low]
        });
        key = [0, 1].map(|half| &key[half] + wide(KEY_STEPS[half]).cast(U32));
    }
    pairs.map(|[low, high]| low.cast(U64) | high.cast(U64).shifted_left(32.0))
}

/// The highest 52 bits as a number in [0, 1). Unlike a conversion, this vectorises without AVX-512.
fn fraction(bits: Scalar) -> Scalar {
    let above_one = bits.shifted_right(12.0) | wide(1f64.to_bits());
    Scalar::apply(crate::graph::Function::Bitcast { from: U64, to: F64 }, vec![above_one]) - 1.0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The known answers of the authors' Random123, with each two words joined.
    #[test]
    fn it_is_philox() {
        for (counter, key, expected) in [
            ([0, 0], 0, [0xe169_c58d_6627_e8d5, 0x9b00_dbd8_bc57_ac4c]),
            ([!0, !0], !0, [0x41c8_3b0e_408f_276d, 0x6d54_51fd_a20b_c7c6]),
            (
                [0x85a3_08d3_243f_6a88, 0x0370_7344_1319_8a2e],
                0x299f_31d0_a409_3822,
                [0x94fd_cceb_d16c_fe09, 0x2412_6ea1_5001_e420],
            ),
        ] {
            assert_eq!(philox(counter.map(wide), &wide(key)), expected.map(wide));
        }
    }
}
