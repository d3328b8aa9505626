//! Operators that only move elements.

use super::generator::{Generator, Move, Operand, Size, fits, product};
use migx_tests::prelude::*;

pub const MOVES: &[Move] = &[
    transpose,
    transpose,
    regroup,
    regroup,
    regroup,
    squeeze,
    slice,
    slice,
    split,
    concatenate,
    pad,
    expand,
    tile,
    gather,
    gather_elements,
    scatter,
    triangle,
];

pub fn permute(graph: &Generator, x: &Operand, order: &[usize]) -> Option<Operand> {
    let value = graph.model.node("Transpose", [x.value]).with("perm", order).output();
    x.moved(value, order.iter().map(|&axis| x.shape[axis]).collect())
}

pub fn transpose(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    (x.shape.len() > 1).then_some(())?;
    let mut order: Vec<_> = (0..x.shape.len()).collect();
    graph.random.shuffle(&mut order);
    permute(graph, x, &order)
}

/// Replaces a range of axes by the given fixed sizes, after one axis that takes what is left.
pub fn reshape(
    graph: &mut Generator,
    x: &Operand,
    axes: std::ops::Range<usize>,
    inner: &[usize],
) -> Option<Operand> {
    let (total, divisor) = (product(&x.shape[axes.clone()]), inner.iter().product::<usize>());
    total.sizes.iter().all(|size| size % divisor == 0).then_some(())?;
    let can_infer = product(&x.shape).least() > 0 && graph.chance(0.6);
    let [before, merged, after] =
        [0..axes.start, axes.clone(), axes.end..x.shape.len()].map(|it| graph.sizes_of(x, it));
    let model = &graph.model;
    let rest = match can_infer {
        true => model.ints(&[-1]),
        false => model.op("Div", [model.op("ReduceProd", [merged]), model.int(divisor as i64)]),
    };
    let literal = model.ints(&inner.iter().map(|&size| size as i64).collect::<Vec<_>>());
    let target = model.node("Concat", [before, rest, literal, after]).with("axis", 0).output();
    let value = model.node("Reshape", [x.value, target]).with("allowzero", !can_infer).output();
    let sizes = [total.map(|size| size / divisor)].into_iter();
    let mut shape = x.shape.clone();
    shape.splice(axes, sizes.chain(inner.iter().map(|&size| Size::fixed(size))));
    x.moved(value, shape)
}

/// Merges axes, splits one, or both, so that the new axes need not line up with the old.
pub fn regroup(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let start = graph.axis(x)?;
    let end = graph.random.usize(start + 1..=x.shape.len());
    let mut left: usize = x.shape[start..end].iter().filter_map(|size| size.as_fixed()).product();
    let mut inner = Vec::new();
    while graph.chance(0.55) {
        let factors: Vec<_> = (2..=left).filter(|factor| left.is_multiple_of(*factor)).collect();
        let factor = graph.random.choice(factors)?;
        inner.push(factor);
        left /= factor;
    }
    reshape(graph, x, start..end, &inner)
}

fn squeeze(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let (axis, mut shape) = (graph.random.usize(..=x.shape.len()), x.shape.clone());
    let operator = if shape.get(axis) == Some(&Size::ONE) {
        shape.remove(axis);
        "Squeeze"
    } else {
        shape.insert(axis, Size::ONE);
        "Unsqueeze"
    };
    x.moved(graph.model.op(operator, [x.value, graph.model.ints(&[axis as i64])]), shape)
}

pub fn slice(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let axis = graph.axis(x)?;
    let reach = x.shape[axis].most() / 3;
    let [front, back] = [(); 2].map(|()| graph.random.usize(..=reach));
    let step = graph.pick(&[1, 1, 1, 2, 3, -1, -2i64]);
    let (start, end) = match (step > 0, back) {
        (true, 0) => (front as i64, i64::MAX),
        (true, _) => (front as i64, -(back as i64)),
        (false, _) => (-1, i64::MIN),
    };
    let cut = if step > 0 { front + back } else { 0 };
    let size =
        x.shape[axis].map(|size| size.saturating_sub(cut).div_ceil(step.unsigned_abs() as _));
    let axis_number = graph.spell_axis(x, axis);
    let [start, end, axes, step] =
        [start, end, axis_number, step].map(|it| graph.model.ints(&[it]));
    x.moved(graph.model.op("Slice", [x.value, start, end, axes, step]), x.with_size(axis, size))
}

pub fn split(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let axis = graph.axis(x)?;
    let size = x.shape[axis].as_fixed().filter(|&size| size > 1)?;
    let first = if graph.chance(0.5) { size / 2 } else { graph.random.usize(1..size) };
    let lengths = graph.model.ints(&[first as i64, (size - first) as i64]);
    let [a, b] = graph.model.node("Split", [x.value, lengths]).with("axis", axis).outputs();
    graph.operands.push(x.moved(a, x.with_size(axis, Size::fixed(first)))?);
    x.moved(b, x.with_size(axis, Size::fixed(size - first)))
}

pub fn concatenate(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let axis = graph.axis(x)?;
    let mut parts = vec![x.clone()];
    for _ in 0..graph.random.u32(1..=2) {
        let size = if graph.chance(0.5) { x.shape[axis] } else { graph.size(9) };
        fits(&x.with_size(axis, size))?;
        parts.push(graph.operand(x.with_size(axis, size)));
    }
    graph.random.shuffle(&mut parts);
    let total =
        parts.iter().map(|part| part.shape[axis]).reduce(|a, b| a.combine(b, |a, b| a + b))?;
    let values: Vec<_> = parts.iter().map(|part| part.value).collect();
    let value = graph.model.node("Concat", values).with("axis", axis).output();
    let is_exact = parts.iter().all(|part| part.is_exact);
    Some(Operand { value, shape: x.with_size(axis, total), is_exact })
}

pub fn pad(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let rank = Some(x.shape.len()).filter(|&rank| rank > 0)?;
    let mode = graph.pick(&["constant", "constant", "reflect", "edge", "wrap"]);
    let (mut pads, mut shape) = (vec![0; 2 * rank], x.shape.clone());
    for (position, pad) in pads.iter_mut().enumerate() {
        let least = x.shape[position % rank].least();
        let most = if mode == "constant" { 3 } else { least.saturating_sub(1).min(3) };
        let amount = if graph.chance(0.4) { graph.random.usize(..=most) } else { 0 };
        shape[position % rank] = shape[position % rank].map(|size| size + amount);
        *pad = amount as i64;
    }
    let (fill, model) = (graph.pick(&[0.0, 0.5]), &graph.model);
    let node = model.node("Pad", [x.value, model.ints(&pads), model.float(fill)]);
    x.moved(node.with("mode", mode).output(), shape)
}

fn expand(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let mut shape = x.shape.clone();
    if graph.chance(0.5) {
        shape.insert(0, Size::ONE);
    }
    shape.iter_mut().filter(|size| **size == Size::ONE).for_each(|size| *size = graph.size(6));
    fits(&shape)?;
    let like = graph.operand(shape);
    let target = graph.sizes_of(&like, 0..like.shape.len());
    x.moved(graph.model.op("Expand", [x.value, target]), like.shape)
}

fn tile(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    graph.axis(x)?;
    let repeats: Vec<i64> = x.shape.iter().map(|_| graph.pick(&[1, 1, 2, 3])).collect();
    let shape =
        x.shape.iter().zip(&repeats).map(|(size, &times)| size.map(|it| it * times as usize));
    x.moved(graph.model.op("Tile", [x.value, graph.model.ints(&repeats)]), shape.collect())
}

/// Indices into an axis, some counted from its end: a constant or an input.
fn indices(graph: &mut Generator, shape: &[Size], into: Size) -> Option<Value> {
    (into.least() > 0).then_some(fits(shape)?)?;
    let element = graph.pick(&[I32, I64]);
    let make = |graph: &mut Generator, sizes: &[usize], limit: usize| {
        Tensor::uniform(element, sizes, -(limit as f64)..limit as f64, graph.random.u64(..))
    };
    let fixed: Option<Vec<_>> = shape.iter().map(|size| size.as_fixed()).collect();
    if let Some(sizes) = fixed.filter(|_| graph.chance(0.5)) {
        let tensor = make(graph, &sizes, into.least());
        return Some(graph.model.constant(tensor));
    }
    Some(graph.input_from(shape, |graph, sizes, set| make(graph, sizes, into.sizes[set])))
}

pub fn gather(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let axis = graph.axis(x)?;
    let picked: Vec<_> = (0..graph.random.u32(..3)).map(|_| graph.size(9)).collect();
    let indices = indices(graph, &picked, x.shape[axis])?;
    let mut shape = x.shape.clone();
    shape.splice(axis..=axis, picked);
    x.moved(graph.model.node("Gather", [x.value, indices]).with("axis", axis).output(), shape)
}

fn gather_elements(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let axis = graph.axis(x)?;
    let shape = x.with_size(axis, graph.size(9));
    let indices = indices(graph, &shape, x.shape[axis])?;
    x.moved(
        graph.model.node("GatherElements", [x.value, indices]).with("axis", axis).output(),
        shape,
    )
}

/// Indices repeat, so it always combines.
fn scatter(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let axis = graph.axis(x)?;
    let shape = x.with_size(axis, graph.size(4));
    let inputs = [x.value, indices(graph, &shape, x.shape[axis])?, graph.operand(shape).value];
    let reduction = graph.pick(&["add", "max", "min"]);
    let node = graph.model.node("ScatterElements", inputs).with("axis", axis);
    x.computed(node.with("reduction", reduction).output())
}

fn triangle(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    (x.shape.len() > 1).then_some(())?;
    let (diagonal, upper) = (graph.random.i64(-2..=2), graph.chance(0.5));
    let node = graph.model.node("Trilu", [x.value, graph.model.int(diagonal)]);
    x.moved(node.with("upper", upper).output(), x.shape.clone())
}
