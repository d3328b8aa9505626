//! Elementwise operators and reductions.

use super::generator::{Generator, Move, Operand, Size, product};
use migx_tests::prelude::*;

pub const ELEMENTWISE: &[Move] = &[activation, activation, binary, binary, binary, select, compare];
pub const REDUCTIONS: &[Move] = &[reduce, reduce, center, softmax, normalize, running_sum, largest];

pub fn activation(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let exact = graph.pick(&["Relu", "Neg", "Abs", "Identity"]);
    let smooth =
        graph.pick(&["Tanh", "Sigmoid", "Erf", "Softplus", "LeakyRelu", "HardSwish", "Sin"]);
    let (choice, model, value) = (graph.random.u32(..9), &graph.model, x.value);
    x.computed(match choice {
        0 | 1 => return x.moved(model.op(exact, [value]), x.shape.clone()),
        2 => model.op("Clip", [value, model.float(-0.25), model.float(0.5)]),
        3 => model.op("Mul", [value, model.op("Sigmoid", [value])]),
        4 => model.op("Exp", [model.op("Neg", [model.op("Abs", [value])])]),
        5 => {
            let erf = model.op("Erf", [model.op("Div", [value, model.float(2f32.sqrt())])]);
            graph.scaled(model.op("Mul", [value, model.op("Add", [erf, model.float(1.0)])]), 0.5)
        }
        _ => model.op(smooth, [value]),
    })
}

pub fn binary(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let mut shape = x.shape.clone();
    // Sometimes it is `x` that is stretched.
    if graph.chance(0.2) {
        shape.iter_mut().filter(|size| **size == Size::ONE).for_each(|size| *size = graph.size(9));
    }
    let other_shape = if shape == x.shape { graph.narrower(&shape) } else { shape.clone() };
    super::generator::fits(&shape)?;
    let other = graph.operand(other_shape);
    let [a, b] = if graph.chance(0.5) { [x.value, other.value] } else { [other.value, x.value] };
    let operator = graph.pick(&["Add", "Add", "Sub", "Mul", "Div", "Max", "Min"]);
    let model = &graph.model;
    let b = match operator {
        "Div" => model.op("Add", [model.op("Abs", [b]), model.float(1.0)]),
        "Mul" if !x.is_exact && !other.is_exact => model.op("Tanh", [b]),
        _ => b,
    };
    let is_exact = x.is_exact && other.is_exact && operator.starts_with('M') && operator != "Mul";
    Some(Operand { value: model.op(operator, [a, b]), shape, is_exact })
}

fn select(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let [mask_shape, other_shape] = [(); 2].map(|()| graph.narrower(&x.shape));
    let (mask, other) = (graph.mask(&mask_shape), graph.operand(other_shape));
    x.computed(graph.model.op("Where", [mask, x.value, other.value]))
}

/// Passes through booleans or integers.
fn compare(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    x.is_exact.then_some(())?;
    let operator = graph.pick(&["Greater", "LessOrEqual", "Equal"]);
    let (element, model) = (graph.pick(&[Bool, I8, I32, I64]), &graph.model);
    let whole = match element {
        Bool => model.op(operator, [x.value, model.float(0.25)]),
        _ => model.node("Cast", [graph.scaled(x.value, 2.0)]).with("to", element).output(),
    };
    let value = model.node("Cast", [whole]).with("to", F32).output();
    x.moved(graph.scaled(value, 0.5), x.shape.clone())
}

fn reduce(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let first = graph.axis(x)?;
    let axes: Vec<_> = (0..x.shape.len()).filter(|&it| it == first || graph.chance(0.3)).collect();
    let count = product(&axes.iter().map(|&axis| x.shape[axis]).collect::<Vec<_>>());
    let operator = graph.pick(&["Sum", "Mean", "Max", "Min", "L1", "L2", "LogSumExp"]);
    (count.least() > 0 || ["Sum", "L1", "L2"].contains(&operator)).then_some(())?;
    let keep = graph.chance(0.5);
    let spelled: Vec<_> = axes.iter().map(|&axis| graph.spell_axis(x, axis)).collect();
    let node =
        graph.model.node(&format!("Reduce{operator}"), [x.value, graph.model.ints(&spelled)]);
    let (value, terms) = (node.with("keepdims", keep).output(), count.most().max(1) as f64);
    let value = match operator {
        "Sum" | "L1" => graph.scaled(value, 1.0 / terms),
        "L2" => graph.scaled(value, 1.0 / terms.sqrt()),
        "LogSumExp" => graph.scaled(value, 0.25),
        _ => value,
    };
    let size =
        |axis| if axes.contains(&axis) { keep.then_some(Size::ONE) } else { Some(x.shape[axis]) };
    Some(Operand { value, shape: (0..x.shape.len()).filter_map(size).collect(), is_exact: false })
}

/// An axis that is never empty, most often the last.
fn row_axis(graph: &mut Generator, x: &Operand) -> Option<usize> {
    let axis = if graph.chance(0.5) { x.shape.len().checked_sub(1) } else { graph.axis(x) };
    axis.filter(|&axis| x.shape[axis].least() > 0)
}

/// A reduction whose result is spread over its operand again.
fn center(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let axis = row_axis(graph, x)? as i64;
    let (operator, model) = (graph.pick(&["ReduceMean", "ReduceMax"]), &graph.model);
    x.computed(model.op("Sub", [x.value, model.op(operator, [x.value, model.ints(&[axis])])]))
}

fn softmax(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let axis = graph.axis(x)?;
    let lift = x.shape[axis].least().max(1) as f64 / 2.0;
    let (operator, factor) =
        graph.pick(&[("Softmax", lift), ("Softmax", lift), ("LogSoftmax", 0.25)]);
    let axis = graph.spell_axis(x, axis);
    x.computed(
        graph.scaled(graph.model.node(operator, [x.value]).with("axis", axis).output(), factor),
    )
}

pub fn normalize(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    // A small epsilon would magnify the rounding of a nearly constant row.
    const EPSILON: f32 = 0.25;
    let axis = row_axis(graph, x)?;
    let sizes: Option<Vec<_>> = x.shape[axis..].iter().map(|size| size.as_fixed()).collect();
    if let Some(sizes) = sizes.filter(|sizes| !sizes.contains(&0) && graph.chance(0.5)) {
        let inputs = [x.value, graph.weight(&sizes, 1), graph.weight(&sizes, 1)];
        let node = graph.model.node("LayerNormalization", inputs).with("axis", axis);
        return x.computed(node.with("epsilon", EPSILON).output());
    }
    let (is_centered, model) = (graph.chance(0.5), &graph.model);
    let mean = |value| model.op("ReduceMean", [value, model.ints(&[axis as i64])]);
    let value = if is_centered { model.op("Sub", [x.value, mean(x.value)]) } else { x.value };
    let variance = mean(model.op("Pow", [value, model.float(2.0)]));
    let deviation = model.op("Sqrt", [model.op("Add", [variance, model.float(EPSILON)])]);
    x.computed(model.op("Div", [value, deviation]))
}

fn running_sum(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let axis = graph.axis(x)?;
    let [exclusive, reverse] = [(); 2].map(|()| graph.chance(0.5));
    let node = graph.model.node("CumSum", [x.value, graph.model.int(axis as i64)]);
    let value = node.with("exclusive", exclusive).with("reverse", reverse).output();
    x.computed(graph.scaled(value, 1.0 / x.shape[axis].most().max(1) as f64))
}

/// TopK or ArgMax. Ties are common, and the indices show how they were broken.
fn largest(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let axis = row_axis(graph, x)?;
    let count = if graph.chance(0.5) { 1 } else { graph.random.usize(1..=x.shape[axis].least()) };
    let (shape, model) = (x.with_size(axis, Size::fixed(count)), &graph.model);
    let indices = if count == 1 && x.is_exact {
        model.node("ArgMax", [x.value]).with("axis", axis).output()
    } else {
        let node = model.node("TopK", [x.value, model.ints(&[count as i64])]);
        let [values, indices] = node.with("axis", axis).outputs();
        if !x.is_exact {
            return x.moved(values, shape);
        }
        indices
    };
    let low_bits = model.node("Cast", [model.op("Mod", [indices, model.int(5)])]).with("to", F32);
    x.moved(graph.scaled(low_bits.output(), 0.25), shape)
}
