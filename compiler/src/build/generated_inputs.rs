//! Inputs for runs that are given no files.

use crate::build::{SizeOptions, SizeRange};
use crate::failure::{Result, alternatives, fail};
use crate::graph::{Element, ElementType, Number, Tensor};
use migx_format::{Dimension, Input, Part, Role, Roles, Signature};

#[derive(Clone, Copy)]
pub(crate) enum Fill {
    Zeros,
    Ones,
    /// Floats in -1..1. Other types get 0 or 1, which suits masks and most indices; strings get those
    /// digits.
    Random,
}

/// Completes the `given` inputs; one that is also filled keeps its shape. Where `sizes` and those
/// leave a dimension open, it is its least listed size, else 1, or the nearest that its ranges allow.
pub(crate) fn generate(
    signature: &Signature,
    roles: &Roles,
    given: Vec<Option<Tensor>>,
    fills: &[Option<Fill>],
    sizes: &SizeOptions,
) -> Result<Vec<Tensor>> {
    let requested = requested_sizes(signature, roles, sizes)?;
    let pick = |sizes: &SizeRange| sizes.fixed().or(sizes.listed.first().copied());
    let mut symbols: Vec<_> = requested.iter().map(|sizes| pick(sizes.as_ref()?)).collect();
    for (input, tensor) in signature.inputs.iter().zip(&given) {
        for (dimension, &size) in input.shape.iter().zip(tensor.iter().flat_map(Tensor::shape)) {
            let Dimension::Symbol(symbol) = *dimension else { continue };
            let symbol = symbol as usize;
            let size = size as u64;
            if let Some(sizes) = requested[symbol].as_ref().filter(|sizes| !sizes.contains(size)) {
                let name = &signature.symbols[symbol].name;
                fail!(
                    "the input {:?} has {name:?} = {size}, and the flags say {sizes}",
                    input.name
                );
            }
            symbols[symbol] = Some(size);
        }
    }
    let nearest_to_one = |symbol: usize| {
        let range = &signature.symbols[symbol];
        let size = range.minimum.max(1).min(range.maximum);
        requested[symbol].as_ref().map_or(size, |sizes| size.clamp(sizes.minimum, sizes.maximum))
    };
    let size = |dimension: &Dimension| match *dimension {
        Dimension::Fixed(size) => size as usize,
        Dimension::Symbol(symbol) => {
            symbols[symbol as usize].unwrap_or_else(|| nearest_to_one(symbol as usize)) as usize
        }
    };
    let complete = |(position, (input, tensor)): (usize, (&Input, Option<Tensor>))| {
        let shape = match (tensor, fills[position]) {
            (Some(tensor), None) => return Ok(tensor),
            (Some(tensor), Some(_)) => tensor.shape().to_vec(),
            (None, _) => input.shape.iter().map(size).collect(),
        };
        let role = roles.input(position);
        filled(input, role, shape, fills[position].unwrap_or(Fill::Random), position as u64)
    };
    signature.inputs.iter().zip(given).enumerate().map(complete).collect()
}

pub(crate) fn input_position(signature: &Signature, name: &str) -> Result<usize> {
    let names = || signature.inputs.iter().map(|input| input.name.as_str());
    match names().position(|known| known == name) {
        Some(position) => Ok(position),
        None if signature.frozen.iter().any(|frozen| frozen.name == name) => {
            fail!("the input {name:?} was frozen by the build; leave it out, or build again")
        }
        None => fail!("there is no input {name:?}. {}", alternatives(name, "inputs", names())),
    }
}

/// What the flags say of each symbol.
fn requested_sizes(
    signature: &Signature,
    roles: &Roles,
    options: &SizeOptions,
) -> Result<Vec<Option<SizeRange>>> {
    let mut symbols: Vec<Option<SizeRange>> = vec![None; signature.symbols.len()];
    // A size may narrow a range that holds it. Nothing else may be said twice in two ways.
    let mut request = |symbol: usize, sizes: &SizeRange| {
        let narrows = |one: &SizeRange, other: &SizeRange| {
            one.fixed().is_some_and(|size| other.contains(size))
        };
        match &symbols[symbol] {
            Some(earlier) if earlier == sizes || narrows(earlier, sizes) => {}
            Some(earlier) if !narrows(sizes, earlier) => {
                let name = &signature.symbols[symbol].name;
                fail!("the flags give the dimension {name:?} as {earlier} and as {sizes}")
            }
            _ => symbols[symbol] = Some(sizes.clone()),
        }
        Ok(())
    };
    let names = || signature.symbols.iter().map(|symbol| symbol.name.as_str());
    for option in &options.dimensions {
        let Some(symbol) = names().position(|name| name == option.name) else {
            let others = alternatives(&option.name, "dynamic dimensions", names());
            fail!("the bundle has no dynamic dimension {:?}. {others}", option.name);
        };
        request(symbol, &option.sizes)?;
    }
    for option in &options.shapes {
        let name = &option.input;
        let position = input_position(signature, name)?;
        // The shape of a sequence's items is no dimension of the bundle.
        if roles.input(position + 1).part == Part::Shapes {
            continue;
        }
        let input = &signature.inputs[position];
        let axes =
            option.axes(Some(input.shape.len() - usize::from(roles.input(position).is_text)))?;
        for (axis, (dimension, sizes)) in input.shape.iter().zip(&axes).enumerate() {
            match *dimension {
                Dimension::Symbol(symbol) => request(symbol as usize, sizes)?,
                Dimension::Fixed(size) if sizes.fixed() == Some(size) => {}
                Dimension::Fixed(size) => {
                    fail!("axis {axis} of {name:?} is fixed at {size}, not {sizes}")
                }
            }
        }
    }
    for sizes in symbols.iter_mut().filter(|sizes| sizes.is_none()) {
        sizes.clone_from(&options.default);
    }
    if let Some(batch) = options.batch {
        let mut is_used = false;
        for first in signature.inputs.iter().filter_map(|input| input.shape.first()) {
            match *first {
                Dimension::Fixed(size) => is_used |= size == batch,
                Dimension::Symbol(symbol) => {
                    let sizes = &mut symbols[symbol as usize];
                    if sizes.as_ref().is_none_or(|sizes| sizes.contains(batch)) {
                        *sizes = SizeRange::exactly(batch).ok();
                        is_used = true;
                    }
                }
            }
        }
        if !is_used {
            fail!(
                "--batch {batch}: the build or another flag rules that size out for the first dimension of every input"
            );
        }
    }
    Ok(symbols)
}

pub(crate) fn filled(
    input: &Input,
    role: &Role,
    shape: Vec<usize>,
    fill: Fill,
    seed: u64,
) -> Result<Tensor> {
    let element = input.element;
    let mut data = Vec::new();
    let length = shape.iter().try_fold(element.width(), |bytes, &size| bytes.checked_mul(size));
    let Some(length) = length.filter(|&length| data.try_reserve_exact(length).is_ok()) else {
        fail!("the input {:?} of shape {shape:?} does not fit in memory", input.name);
    };
    if matches!(fill, Fill::Ones) && element.is_opaque() && element.name().contains("float") {
        fail!("cannot fill the {element} input {:?} with ones; give it a file", input.name);
    }
    for position in 0..(length / element.width()) as u64 {
        let random = || xxhash_rust::xxh3::xxh3_64_with_seed(&position.to_le_bytes(), seed);
        let value = match fill {
            _ if role.part == Part::Presence => 1.0,
            Fill::Zeros => 0.0,
            Fill::Ones => 1.0,
            Fill::Random if element.is_float() => {
                (random() >> 40) as f64 / f64::from(1 << 23) - 1.0
            }
            Fill::Random => (random() & 1) as f64,
        };
        let value = if role.is_text { value + f64::from(b'0') } else { value };
        let stored = if element.is_opaque() { ElementType::U8 } else { element };
        let bits = Number::from_f64(stored, value).to_stored(stored);
        data.extend_from_slice(&bits.to_le_bytes()[..element.width()]);
    }
    Ok(Tensor::new(element, shape, data))
}
