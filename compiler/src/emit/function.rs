//! Types, literals and scalar functions as source text.

use crate::graph::{Binary, Element, ElementType, Function, Number, Unary};

/// The type of an element in memory.
pub fn stored_type(element: ElementType) -> &'static str {
    match element {
        ElementType::I8 => "i8",
        ElementType::U16 => "u16",
        ElementType::I16 => "i16",
        ElementType::U32 => "u32",
        ElementType::I32 => "i32",
        ElementType::U64 => "u64",
        ElementType::I64 => "i64",
        ElementType::F16 => "half",
        ElementType::BF16 => "bfloat",
        ElementType::F32 => "float",
        ElementType::F64 => "double",
        _ => "u8",
    }
}

/// The type of a scalar. Booleans are as wide as floats, which vectorises best.
pub fn scalar_type(element: ElementType) -> &'static str {
    if element == ElementType::Bool { "i32" } else { stored_type(element.computed()) }
}

pub fn literal(number: Number) -> String {
    let element = number.element();
    let value = number.to_f64();
    match element {
        ElementType::F32 if value.is_finite() => format!("({:?}f)", value as f32),
        ElementType::F64 if value.is_finite() => format!("({value:?})"),
        ElementType::F32 | ElementType::F64 => {
            format!("{}_from_bits({:#x}u)", suffix(element), number.to_stored(element))
        }
        _ if (0.0..2e9).contains(&value) => format!("(({}){value})", scalar_type(element)),
        _ => format!("(({}){:#x}ull)", scalar_type(element), number.to_i64()),
    }
}

fn suffix(element: ElementType) -> &'static str {
    if element == ElementType::F64 { "f64" } else { "f32" }
}

/// Turns a stored element into a scalar.
pub(super) fn decoded(element: ElementType, stored: &str) -> String {
    match element {
        ElementType::F16 | ElementType::BF16 => {
            format!("{}_to_float({stored})", stored_type(element))
        }
        ElementType::Bool => format!("({stored} != 0)"),
        _ => stored.into(),
    }
}

/// The scalar for an element that is in the lowest bits of a word.
pub fn from_word(element: ElementType, word: &str) -> String {
    match element {
        ElementType::F32 => format!("f32_from_bits({word})"),
        _ => decoded(element, &format!("(({})({word}))", stored_type(element))),
    }
}

/// The word for a scalar of 32 bits.
pub fn to_word(element: ElementType, scalar: &str) -> String {
    if element == ElementType::F32 { format!("bits_of_f32({scalar})") } else { scalar.into() }
}

pub(super) fn encoded(element: ElementType, scalar: &str) -> String {
    match element {
        ElementType::F16 | ElementType::BF16 => {
            format!("float_to_{}({scalar})", stored_type(element))
        }
        _ => scalar.into(),
    }
}

/// `function` of named operands, the last of which has the type `element`. The text is meant to
/// initialise a variable of the result's type, which does any narrowing.
pub(super) fn application(function: Function, element: ElementType, operands: &[String]) -> String {
    match (function, operands) {
        (Function::Select, [condition, then, otherwise]) => {
            format!("{condition} ? {then} : {otherwise}")
        }
        (Function::Cast(to), [x]) => cast(element, to, x),
        (Function::ToFloat8, [x]) => format!("float_to_float8({x})"),
        (Function::FromFloat8, [x]) => format!("float8_to_float({x})"),
        (Function::Code(to), [x]) => format!("code_{}({x})", stored_type(to)),
        (Function::Code(to), [x, zero]) => format!("offset_code_{}({x}, {zero})", stored_type(to)),
        (Function::Bitcast { from, to }, [x]) => {
            let bits = match from {
                ElementType::F32 | ElementType::F64 => format!("bits_of_{}({x})", suffix(from)),
                _ => encoded(from, x),
            };
            match to {
                ElementType::F32 | ElementType::F64 => format!("{}_from_bits({bits})", suffix(to)),
                _ => decoded(to, &format!("({}){bits}", stored_type(to))),
            }
        }
        (Function::Unary(unary), [x]) => match unary {
            _ if element.is_float() => format!("{}_{}({x})", lowercase(unary), suffix(element)),
            Unary::Not if element == ElementType::Bool => format!("{x} ^ 1"),
            Unary::Not => format!("~{x}"),
            Unary::Absolute if !element.is_signed() => x.clone(),
            Unary::Absolute => format!("{x} < 0 ? 0 - ({0}){x} : ({0}){x}", unsigned(element)),
            _ => format!("0 - ({}){x}", unsigned(element)),
        },
        (Function::Binary(binary), [x, y]) => self::binary(binary, element, x, y),
        _ => unreachable!("{function:?} of {} operands", operands.len()),
    }
}

fn lowercase(name: impl std::fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

/// A type in which arithmetic on `element` wraps instead of being undefined.
fn unsigned(element: ElementType) -> &'static str {
    if element.width() == 8 { "u64" } else { "u32" }
}

fn cast(from: ElementType, to: ElementType, x: &str) -> String {
    match to {
        ElementType::Bool => format!("{x} != 0"),
        ElementType::F32 if matches!(from, ElementType::U8 | ElementType::I8) => {
            format!("{}_to_f32({x})", stored_type(from))
        }
        _ if to.is_half() => decoded(to, &encoded(to, &format!("(float){x}"))),
        _ if to.is_float() || !from.is_float() => format!("({}){x}", scalar_type(to)),
        ElementType::U64 => format!("f64_to_u64({x})"),
        ElementType::I64 | ElementType::U32 => format!("f64_to_i64({x})"),
        _ => format!("{}_to_i32({x})", suffix(from)),
    }
}

pub(super) fn binary(binary: Binary, element: ElementType, x: &str, y: &str) -> String {
    let wrapping = unsigned(element);
    let bits = element.bits();
    let operator = match binary {
        Binary::Add => "+",
        Binary::Subtract => "-",
        Binary::Multiply => "*",
        Binary::Divide => "/",
        Binary::And => "&",
        Binary::Or => "|",
        Binary::Xor => "^",
        Binary::Equal => "==",
        Binary::LessOrEqual => "<=",
        Binary::Less | Binary::Minimum => "<",
        Binary::Maximum => ">",
        Binary::ShiftLeft => "<<",
        Binary::ShiftRight => ">>",
        Binary::Remainder | Binary::Power => "",
    };
    let in_width = format!("({wrapping}){y} < {bits}");
    match binary {
        Binary::Remainder | Binary::Power | Binary::Minimum | Binary::Maximum
            if element.is_float() =>
        {
            format!("{}_{}({x}, {y})", lowercase(binary), suffix(element))
        }
        _ if element.is_float() => format!("{x} {operator} {y}"),
        Binary::Add | Binary::Subtract | Binary::Multiply => {
            format!("({wrapping}){x} {operator} ({wrapping}){y}")
        }
        Binary::Divide | Binary::Remainder | Binary::Power => {
            let sign = if element.is_signed() { "signed" } else { "unsigned" };
            format!("{}_{sign}({x}, {y})", lowercase(binary))
        }
        Binary::Minimum | Binary::Maximum => format!("{x} {operator} {y} ? {x} : {y}"),
        Binary::ShiftRight if element.is_signed() => {
            format!("{x} >> ({in_width} ? {y} : {bits} - 1)")
        }
        Binary::ShiftLeft | Binary::ShiftRight => {
            format!("{in_width} ? ({wrapping}){x} {operator} {y} : 0")
        }
        _ => format!("{x} {operator} {y}"),
    }
}
