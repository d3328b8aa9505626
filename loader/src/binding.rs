//! Matches inputs to a signature, and finds the value of each dynamic dimension.

use crate::{Bundle, Error, ErrorKind, Result, State, TensorView};
use migx_format::{Dimension, Expression, Requirement, Signature, Sizes, Symbol};

const UNSET: i64 = -1;

/// The outcome of matching. It keeps its memory from run to run.
#[derive(Default)]
pub(crate) struct Binding {
    /// For each of the bundle's inputs, its position among the caller's.
    pub order: Vec<usize>,
    pub symbols: Vec<i64>,
    /// For the signature's expressions.
    pub sizes: Sizes,
}

impl Binding {
    /// Checks the names, types, shapes and lengths.
    pub fn bind(
        &mut self,
        bundle: &Bundle,
        views: &[TensorView],
        state: Option<&mut State>,
    ) -> Result<()> {
        self.arrange(bundle, views)?;
        let order = &self.order;
        for (info, &position) in bundle.inputs().iter().zip(order) {
            let view = &views[position];
            let name = &info.name;
            if view.element != info.element {
                let message =
                    format!("input {name:?} has type {}, expected {}", view.element, info.element);
                return Err(Error::argument(message));
            }
            view.check_length(&|| format!("input {name:?}"))?;
        }
        bind_shapes(bundle, &|input| views[order[input]].shape, &mut self.symbols)?;
        let Some(state) = state else { return Ok(()) };
        state.begin(&self.symbols)?;
        for (input, shape) in (order.len()..).zip(state.shapes()) {
            bind_shape(bundle, input, shape, &mut self.symbols).map_err(|error| {
                Error::argument(format!("{error}. The state holds that input; `reset` empties it"))
            })?;
        }
        // Each run has other lengths, so no remembered shape vouches for them.
        self.sizes.restart(&self.symbols);
        check_with(&bundle.entry().signature, &self.symbols, &mut self.sizes)?;
        state.make_room(&mut self.sizes, &mut self.symbols)
    }

    fn arrange(&mut self, bundle: &Bundle, views: &[TensorView]) -> Result<()> {
        let inputs = bundle.inputs();
        let refuse = |fault: String| Err(Error::argument(format!("{fault}; {}", takes(bundle))));
        self.order.clear();
        self.order.resize(inputs.len(), usize::MAX);
        for (position, view) in views.iter().enumerate() {
            let input = match (view.name, inputs.get(position)) {
                (None, Some(_)) => position,
                (None, None) => return refuse(format!("found {} inputs", views.len())),
                (Some(name), Some(input)) if name == input.name => position,
                (Some(name), _) => match inputs.iter().position(|input| input.name == name) {
                    Some(input) => input,
                    None => return refuse(unknown_input(bundle, name)),
                },
            };
            if std::mem::replace(&mut self.order[input], position) != usize::MAX {
                return refuse(format!("input {:?} is given twice", inputs[input].name));
            }
        }
        match self.order.iter().position(|&position| position == usize::MAX) {
            Some(input) => refuse(format!("input {:?} is missing", inputs[input].name)),
            None => Ok(()),
        }
    }
}

fn unknown_input(bundle: &Bundle, name: &str) -> String {
    if bundle.entry().signature.frozen.iter().any(|frozen| frozen.name == name) {
        format!("input {name:?} became a constant when the bundle was built, so leave it out")
    } else if bundle.entry().signature.inputs.iter().any(|input| input.name == name) {
        format!("input {name:?} is part of the state, so leave it out")
    } else {
        format!("there is no input {name:?}")
    }
}

/// Says which inputs the model takes.
pub(crate) fn takes(bundle: &Bundle) -> String {
    let inputs: Vec<_> = bundle.inputs().iter().map(ToString::to_string).collect();
    if inputs.is_empty() {
        return "the model takes no inputs".into();
    }
    format!("the model takes {}", inputs.join(", "))
}

/// Finds the symbols from the shape of each of the bundle's inputs.
pub(crate) fn bind_shapes<'shape>(
    bundle: &Bundle,
    shape_of: &dyn Fn(usize) -> &'shape [usize],
    symbols: &mut Vec<i64>,
) -> Result<()> {
    symbols.clear();
    symbols.resize(bundle.entry().signature.symbols.len(), UNSET);
    (0..bundle.inputs().len())
        .try_for_each(|input| bind_shape(bundle, input, shape_of(input), symbols))
}

fn bind_shape(bundle: &Bundle, index: usize, shape: &[usize], symbols: &mut [i64]) -> Result<()> {
    let signature = &bundle.entry().signature;
    let input = &signature.inputs[index];
    let wrong_shape = || {
        let expected = bundle.input(index);
        Error::argument(format!("input {:?} has shape {shape:?}, expected {expected}", input.name))
    };
    if shape.len() != input.shape.len() {
        return Err(wrong_shape());
    }
    for (axis, (&size, &dimension)) in shape.iter().zip(&input.shape).enumerate() {
        let id = match dimension {
            Dimension::Fixed(fixed) if fixed == size as u64 => continue,
            Dimension::Fixed(_) => return Err(wrong_shape()),
            Dimension::Symbol(id) => id as usize,
        };
        let symbol = &signature.symbols[id];
        let place = || format!(" in input {:?} (axis {axis})", input.name);
        if symbols[id] == UNSET {
            symbols[id] = in_range(symbol, size, &place)?;
        } else if symbols[id] as usize != size {
            return Err(Error::argument(format!(
                "the inputs disagree about dimension {:?}: it is {}{} but {size}{}",
                symbol.name,
                symbols[id],
                first_place(signature, dimension),
                place()
            )));
        }
    }
    Ok(())
}

/// Finds the symbols from their names. One whose range is a single size may be left out, and so may
/// a state's capacity.
pub(crate) fn bind_names(bundle: &Bundle, sizes: &[(&str, usize)]) -> Result<Vec<i64>> {
    let signature = &bundle.entry().signature;
    let names: Vec<_> = signature.symbols.iter().map(|symbol| symbol.name.as_str()).collect();
    let refuse = |fault| Error::argument(format!("{fault}; the dynamic dimensions are {names:?}"));
    for (position, (name, _)) in sizes.iter().enumerate() {
        if !names.contains(name) {
            return Err(refuse(format!("there is no dimension {name:?}")));
        }
        if sizes[..position].iter().any(|(earlier, _)| earlier == name) {
            return Err(refuse(format!("dimension {name:?} is given twice")));
        }
    }
    let size_of = |(symbol, id): (&Symbol, u32)| {
        let given = sizes.iter().find(|(name, _)| *name == symbol.name).map(|&(_, size)| size);
        let is_optional = symbol.minimum == symbol.maximum || bundle.state().capacity == Some(id);
        let only = is_optional.then_some(symbol.minimum as usize);
        let missing = || refuse(format!("dimension {:?} has no size", symbol.name));
        in_range(symbol, given.or(only).ok_or_else(missing)?, &String::new)
    };
    signature.symbols.iter().zip(0..).map(size_of).collect()
}

fn in_range(symbol: &Symbol, size: usize, place: &dyn Fn() -> String) -> Result<i64> {
    let Symbol { name, minimum, maximum } = symbol;
    if (*minimum..=*maximum).contains(&(size as u64)) {
        return i64::try_from(size).map_err(|_| Error::too_large());
    }
    let range = if *maximum >= i64::MAX as u64 {
        format!("at least {minimum}")
    } else {
        format!("{minimum}..{maximum}")
    };
    Err(Error::argument(format!(
        "dimension {name:?} is {size}{}, expected {range}; \
         to allow it, build with a wider `--dim {name}=MIN..MAX`",
        place()
    )))
}

fn first_place(signature: &Signature, dimension: Dimension) -> String {
    let place = signature.inputs.iter().find_map(|input| {
        let axis = input.shape.iter().position(|&other| other == dimension)?;
        Some(format!(" in input {:?} (axis {axis})", input.name))
    });
    place.unwrap_or_default()
}

/// Checks the conditions that the model puts on its input shapes.
pub(crate) fn check_requirements(signature: &Signature, symbols: &[i64]) -> Result<()> {
    check_with(signature, symbols, &mut Sizes::new(symbols))
}

fn check_with(signature: &Signature, symbols: &[i64], sizes: &mut Sizes) -> Result<()> {
    for requirement in &signature.requirements {
        if let Some(fault) = violation(requirement, &signature.expressions, sizes)? {
            let mut message = format!("the input shapes do not suit the model: {fault}");
            for (index, (symbol, size)) in signature.symbols.iter().zip(symbols).enumerate() {
                let place = first_place(signature, Dimension::Symbol(index as u32));
                if !place.is_empty() {
                    message += &format!("; {:?} is {size}{place}", symbol.name);
                }
            }
            return Err(Error::new(ErrorKind::Argument, message));
        }
    }
    Ok(())
}

/// The requirement's message with its values filled in, if it does not hold.
pub(crate) fn violation(
    requirement: &Requirement,
    table: &[Expression],
    sizes: &mut Sizes,
) -> Result<Option<String>> {
    if sizes.evaluate(table, requirement.condition).map_err(|_| Error::too_large())? != 0 {
        return Ok(None);
    }
    let mut pieces = requirement.message.splitn(requirement.values.len() + 1, "{}");
    let mut message = pieces.next().unwrap_or_default().to_owned();
    for (piece, &value) in pieces.zip(&requirement.values) {
        message += &sizes.evaluate(table, value).map_or("overflow".into(), |size| size.to_string());
        message += piece;
    }
    Ok(Some(message))
}
