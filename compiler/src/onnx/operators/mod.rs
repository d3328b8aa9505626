//! The ONNX operators, one file for each family.
//!
//! To add an operator, write its lowering and list it in its file's `OPERATORS`. Then write
//! `docs/operators.md` again with `migx-aot ops --markdown`.

mod activation;
mod arithmetic;
mod attention;
mod axes;
mod cast;
mod code;
mod constant;
mod control;
mod convolution;
mod cumulative;
mod einsum;
mod gather;
mod idioms;
mod integer_product;
mod iteration;
mod linear_attention;
mod listing;
mod loss;
mod maps;
mod matmul;
mod microsoft;
mod ml;
mod ngram;
mod normalization;
mod numerals;
mod opaque;
mod operator;
mod packed_sequence;
mod philox;
mod pool;
mod prelude;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod region;
mod requirements;
mod resize;
mod resize_axis;
mod rotary;
mod sample;
mod scalar;
mod scatter;
mod sequence;
mod shape;
mod signal;
mod slice;
mod sort;
mod strings;
mod suppression;
mod table;
mod taps;
mod window;

pub use listing::{OperatorSummary, operators, operators_markdown};
pub(super) use opaque::{packed, unpacked};
pub(super) use operator::Operator;
pub(super) use table::find;
