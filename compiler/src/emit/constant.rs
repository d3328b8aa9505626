//! Numbers in generated code that could as well be arguments.
//!
//! They are written as marks, `$conversion|bits|literal$`. Once all kernels are known, each mark
//! becomes its literal, or an argument if that lets many kernels share their code.

use super::{literal, scalar_type};
use crate::graph::{Element, ElementType, Number};

pub struct Mark<'a> {
    /// Turns an `i64` argument into the literal's type.
    pub conversion: &'a str,
    pub bits: i64,
    pub literal: &'a str,
}

pub(super) fn index(value: i64) -> String {
    format!("$(index)|{value}|{value}$")
}

pub(super) fn scalar(number: Number) -> String {
    let element = number.element();
    match element {
        ElementType::F32 => {
            format!("$f32_from_bits|{}|{}$", number.to_stored(element), literal(number))
        }
        _ if element.is_integer() => {
            format!("$({})|{}|{}$", scalar_type(element), number.to_i64(), literal(number))
        }
        _ => literal(number),
    }
}

/// The text with what `resolve` gives for each mark in turn.
pub fn resolved(text: &str, mut resolve: impl FnMut(Mark) -> String) -> String {
    let mut resolve = |mark: &str| {
        let [conversion, bits, literal] = mark.splitn(3, '|').collect::<Vec<_>>()[..] else {
            unreachable!("a mark has three parts")
        };
        resolve(Mark { conversion, bits: bits.parse().expect("bits are a number"), literal })
    };
    let pieces = text.split('$').enumerate();
    pieces
        .map(|(place, piece)| if place % 2 == 0 { piece.into() } else { resolve(piece) })
        .collect()
}
