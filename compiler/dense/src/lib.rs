//! The loops that touch every element of a weight or an activation at build time.
//!
//! They have a crate of their own, with no generic function in its interface, so that they are
//! optimised in debug builds too. Results are the same on every host. Bytes need no alignment.

mod arithmetic;
mod codes;
mod convert;
mod float8;
mod layout;
mod product;
mod quantize;

pub use arithmetic::{Arithmetic, map, select};
pub use codes::{CODE_SLICE, CODE_TILE, as_codes, code_fragments};
pub use convert::{Magnitudes, convert, read_floats, read_integers, write_floats, write_integers};
pub use float8::{LARGEST_FLOAT8, decode_float8, encode_float8, float8_code, float8_value};
pub use layout::{Layout, copy, copy_range};
pub use product::{Numbers, Window};
pub use quantize::{
    NIBBLE_ZERO_POINT, RoundedWeights, round_to_bytes, round_to_float8, round_to_nibbles,
};
