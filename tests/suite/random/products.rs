//! Matrix products, attention, convolutions and pooling.

use super::generator::{Generator, Move, Operand, Size, fits, product};
use super::layout::{permute, reshape};
use migx_tests::prelude::*;

pub const MATRICES: &[Move] = &[dense, dense, batched, gemm, gated];
pub const WINDOWS: &[Move] = &[convolve, convolve, convolve, convolve, pool, batch_norm, upsample];

/// Keeps the interpreter and the emulation quick.
fn is_cheap(result: &[Size], terms: usize) -> Option<()> {
    (product(result).most() * terms <= 1_500_000).then_some(fits(result)?)
}

fn project(graph: &mut Generator, x: &Operand, columns: usize) -> Option<Operand> {
    let depth = x.shape.last()?.as_fixed()?;
    let shape = x.with_size(x.shape.len() - 1, Size::fixed(columns));
    is_cheap(&shape, depth)?;
    let weight = graph.weight(&[depth, columns], depth);
    let mut value = graph.model.op("MatMul", [x.value, weight]);
    if graph.chance(0.6) {
        let bias = graph.weight(&[columns], 1);
        value = graph.model.op("Add", [bias, value]);
    }
    Some(Operand { value, shape, is_exact: false })
}

pub fn dense(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let same = x.shape.last()?.as_fixed().filter(|_| graph.chance(0.3));
    let columns = same.unwrap_or_else(|| graph.awkward(200));
    project(graph, x, columns)
}

/// Two projections of one value, which the compiler may merge.
fn gated(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let columns = graph.awkward(100);
    let (gate, up) = (project(graph, x, columns)?, project(graph, x, columns)?);
    let value = graph.model.op("Mul", [graph.model.op("Sigmoid", [gate.value]), up.value]);
    graph.operands.push(gate);
    up.computed(value)
}

/// A product with `x` on either side, whose other side may be broadcast or transposed.
fn batched(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let rank = Some(x.shape.len()).filter(|&rank| rank >= 2)?;
    let (is_left, free) = (graph.chance(0.6), graph.size(70));
    let axis = if is_left { rank - 1 } else { rank - 2 };
    let (depth, shape) = (x.shape[axis], x.with_size(axis, free));
    is_cheap(&shape, depth.most())?;
    let is_transposed = graph.chance(0.4);
    let mut other_shape = graph.narrower(&x.shape[..rank - 2]);
    other_shape.extend(if is_left != is_transposed { [depth, free] } else { [free, depth] });
    fits(&other_shape)?;
    let mut order: Vec<_> = (0..other_shape.len()).collect();
    order[other_shape.len() - 2..].reverse();
    let mut other = graph.operand(other_shape);
    if is_transposed {
        other = permute(graph, &other, &order)?;
    }
    let sides = if is_left { [x.value, other.value] } else { [other.value, x.value] };
    let terms = depth.most().max(1) as f64;
    let divisor = if other.is_exact && other.value != x.value { terms.sqrt() } else { terms };
    let value = graph.scaled(graph.model.op("MatMul", sides), 1.0 / divisor);
    Some(Operand { value, shape, is_exact: false })
}

fn gemm(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let [transpose_a, transpose_b] = [0.3, 0.5].map(|odds| graph.chance(odds));
    let &[first, second] = &x.shape[..] else { return None };
    let (rows, depth) = if transpose_a { (second, first) } else { (first, second) };
    let (depth, columns) = (depth.as_fixed()?, graph.awkward(150));
    let shape = vec![rows, Size::fixed(columns)];
    is_cheap(&shape, depth)?;
    let weight =
        graph.weight(&if transpose_b { [columns, depth] } else { [depth, columns] }, depth);
    let bias_shape = graph.narrower(&shape);
    let bias = graph.operand(bias_shape).value;
    let [alpha, beta] = [(); 2].map(|()| graph.pick(&[1.0, 0.5]));
    let node =
        graph.model.node("Gemm", [x.value, weight, bias]).with("alpha", alpha).with("beta", beta);
    let value = node.with("transA", transpose_a).with("transB", transpose_b).output();
    Some(Operand { value, shape, is_exact: false })
}

/// Attention over `[batch, sequence, features]`, as exporters write it.
pub fn attend(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let &[batch, queries, features] = &x.shape[..] else { return None };
    let (heads, width) = (graph.random.usize(1..=3), graph.pick(&[4, 8, 16, 24, 32, 40, 64]));
    let keys = if graph.chance(0.7) { queries } else { graph.size(100) };
    let scores_shape = [batch, Size::fixed(heads), queries, keys];
    is_cheap(&scores_shape, width).and(fits(&[batch, keys, features]))?;
    let memory = if keys == queries { x.clone() } else { graph.input(vec![batch, keys, features]) };
    let mut head = |source: &Operand, order: [usize; 4]| {
        let projected = project(graph, source, heads * width)?;
        let parted = reshape(graph, &projected, 2..3, &[width])?;
        Some(permute(graph, &parted, &order)?.value)
    };
    let [query, key, value] =
        [head(x, [0, 2, 1, 3])?, head(&memory, [0, 2, 3, 1])?, head(&memory, [0, 2, 1, 3])?];

    let scale = 1.0 / (width as f64).sqrt();
    let mut scores = match graph.chance(0.5) {
        true => graph.scaled(graph.model.op("MatMul", [query, key]), scale),
        false => {
            graph.model.op("MatMul", [query, key].map(|side| graph.scaled(side, scale.sqrt())))
        }
    };
    let mask_shape = graph.narrower(&scores_shape);
    let masking = graph.random.u32(..4);
    if masking > 0 {
        let bias = if masking == 1 {
            graph.operand(mask_shape).value
        } else {
            let (mask, model) = (graph.mask(&mask_shape), &graph.model);
            let low = if masking == 2 { f32::MIN } else { f32::NEG_INFINITY };
            model.op("Where", [mask, model.float(0.0), model.float(low)])
        };
        scores = graph.model.op("Add", [scores, bias]);
    }
    let model = &graph.model;
    let mut weights = model.op("Softmax", [scores]);
    if masking == 3 {
        weights = model.op("Where", [model.op("IsNaN", [weights]), model.float(0.0), weights]);
    }
    let shape = vec![batch, Size::fixed(heads), queries, Size::fixed(width)];
    let mixed = Operand { value: model.op("MatMul", [weights, value]), shape, is_exact: false };
    let mixed = permute(graph, &mixed, &[0, 2, 1, 3])?;
    reshape(graph, &mixed, 2..4, &[])
}

struct Window {
    kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    pads: Vec<usize>,
    shape: Vec<Size>,
}

impl Window {
    fn over(graph: &mut Generator, x: &Operand, can_dilate: bool) -> Option<Self> {
        let axes = x.shape.len().checked_sub(2).filter(|axes| (1..=3).contains(axes))?;
        // Square windows with even padding are the ones that have fast paths.
        let is_regular = graph.chance(0.6);
        let mut draw = |choices: &[usize]| -> Vec<_> {
            let common = graph.pick(choices);
            (0..axes).map(|_| if is_regular { common } else { graph.pick(choices) }).collect()
        };
        let (kernel, strides) = (draw(&[1, 1, 3, 3, 3, 2, 5, 7]), draw(&[1, 1, 1, 2, 2, 3]));
        let dilations = draw(if can_dilate { &[1, 1, 1, 1, 2] } else { &[1] });
        let mut pad =
            |size: usize| if is_regular { size / 2 } else { graph.random.usize(..=size / 2) };
        let pads: Vec<_> = kernel.repeat(2).into_iter().map(&mut pad).collect();
        let mut shape = x.shape.clone();
        for (axis, size) in shape[2..].iter_mut().enumerate() {
            let (padding, extent) =
                (pads[axis] + pads[axis + axes], (kernel[axis] - 1) * dilations[axis] + 1);
            (size.least() > 0 && size.least() + padding >= extent).then_some(())?;
            *size = size.map(|size| (size + padding - extent) / strides[axis] + 1);
        }
        Some(Self { kernel, strides, dilations, pads, shape })
    }

    fn describe<'a>(&self, node: Node<'a>) -> Node<'a> {
        let node = node.with("kernel_shape", &self.kernel[..]).with("strides", &self.strides[..]);
        node.with("pads", &self.pads[..]).with("dilations", &self.dilations[..])
    }
}

pub fn convolve(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let mut window = Window::over(graph, x, true)?;
    let channels = x.shape[1].as_fixed().filter(|&channels| channels > 0)?;
    let groups = graph.pick(&[1, 1, 1, 1, 2, channels]);
    channels.is_multiple_of(groups).then_some(())?;
    let filters = match graph.chance(0.3) {
        true => channels,
        false => groups * graph.awkward((70 / groups).max(2)),
    };
    let weight_shape = [&[filters, channels / groups], &window.kernel[..]].concat();
    let terms = weight_shape[1..].iter().product();
    window.shape[1] = Size::fixed(filters);
    is_cheap(&window.shape, terms)?;
    let mut inputs = vec![x.value, graph.weight(&weight_shape, terms)];
    inputs.extend(graph.chance(0.6).then(|| graph.weight(&[filters], 1)));
    let value = window.describe(graph.model.node("Conv", inputs)).with("group", groups).output();
    Some(Operand { value, shape: window.shape, is_exact: false })
}

fn pool(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let mut window = Window::over(graph, x, false)?;
    let (choice, model) = (graph.random.u32(..5), &graph.model);
    let value = match choice {
        0 => {
            window.shape[2..].fill(Size::ONE);
            model.op("GlobalAveragePool", [x.value])
        }
        1 | 2 => {
            let node = window.describe(model.node("AveragePool", [x.value]));
            node.with("count_include_pad", choice == 1).output()
        }
        _ => window.describe(model.node("MaxPool", [x.value])).output(),
    };
    Some(Operand { value, shape: window.shape, is_exact: false })
}

fn batch_norm(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let channels = x.shape.get(1)?.as_fixed()?;
    let [scale, bias, mean] = [(); 3].map(|()| graph.weight(&[channels], 1));
    let variance = Tensor::uniform(F32, &[channels], 0.5..2.0, graph.random.u64(..));
    let inputs = [x.value, scale, bias, mean, graph.model.constant(variance)];
    x.computed(graph.model.op("BatchNormalization", inputs))
}

/// Doubles an image's height and width.
fn upsample(graph: &mut Generator, x: &Operand) -> Option<Operand> {
    let &[batch, channels, height, width] = &x.shape[..] else { return None };
    (height.least() > 0 && width.least() > 0).then_some(())?;
    let mut shape = vec![batch, channels, height.map(|size| size * 2), width.map(|size| size * 2)];
    let value =
        if let Some(channels) = channels.as_fixed().filter(|&it| it > 0 && graph.chance(0.5)) {
            let filters = graph.awkward(20);
            shape[1] = Size::fixed(filters);
            is_cheap(&shape, channels * 16)?;
            let weight = graph.weight(&[channels, filters, 4, 4], channels * 4);
            let node = graph.model.node("ConvTranspose", [x.value, weight]);
            node.with("strides", [2, 2]).with("pads", [1; 4]).output()
        } else {
            let (mode, model) = (graph.pick(&["nearest", "linear"]), &graph.model);
            let scales = model.constant(Tensor::f32(&[4], &[1.0, 1.0, 2.0, 2.0]));
            model.node("Resize", [x.value, Value::ABSENT, scales]).with("mode", mode).output()
        };
    Some(Operand { value, shape, is_exact: false })
}
