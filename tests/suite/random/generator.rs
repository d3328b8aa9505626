//! The state of a random graph in the making.
//!
//! Every value stays near 1 in magnitude, and only exact values meet comparisons, so that any
//! difference from the interpreter beyond rounding is a fault.

use migx_tests::prelude::*;

/// How many sets of inputs a graph is run on. Dynamic sizes differ between them.
pub const SETS: usize = 3;

/// Keeps the interpreter and the emulation quick.
const MOST_ELEMENTS: usize = 24_000;

/// A dimension, with its size in each set of inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub sizes: [usize; SETS],
    pub is_dynamic: bool,
}

impl Size {
    pub const ONE: Self = Self::fixed(1);

    pub const fn fixed(size: usize) -> Self {
        Self { sizes: [size; SETS], is_dynamic: false }
    }

    pub fn as_fixed(self) -> Option<usize> {
        (!self.is_dynamic).then_some(self.sizes[0])
    }

    pub fn least(self) -> usize {
        self.sizes.into_iter().min().unwrap()
    }

    pub fn most(self) -> usize {
        self.sizes.into_iter().max().unwrap()
    }

    pub fn map(self, change: impl Fn(usize) -> usize) -> Self {
        Self { sizes: self.sizes.map(change), ..self }
    }

    pub fn combine(self, other: Self, operation: impl Fn(usize, usize) -> usize) -> Self {
        let sizes = std::array::from_fn(|set| operation(self.sizes[set], other.sizes[set]));
        Self { sizes, is_dynamic: self.is_dynamic || other.is_dynamic }
    }
}

pub fn product(shape: &[Size]) -> Size {
    shape.iter().fold(Size::ONE, |product, &size| product.combine(size, |a, b| a * b))
}

/// Says whether a value of this shape is small enough to make.
pub fn fits(shape: &[Size]) -> Option<()> {
    let elements: usize = shape.iter().map(|size| size.most().max(1)).product();
    (elements <= MOST_ELEMENTS && shape.len() <= 6).then_some(())
}

/// A float32 value of the graph.
#[derive(Clone, Debug)]
pub struct Operand {
    pub value: Value,
    pub shape: Vec<Size>,
    /// Whether it has the same value in every precision.
    pub is_exact: bool,
}

impl Operand {
    /// The result of arithmetic on this operand.
    pub fn computed(&self, value: Value) -> Option<Self> {
        Some(Self { value, shape: self.shape.clone(), is_exact: false })
    }

    /// This operand's elements in another arrangement.
    pub fn moved(&self, value: Value, shape: Vec<Size>) -> Option<Self> {
        Some(Self { value, shape, is_exact: self.is_exact })
    }

    pub fn with_size(&self, axis: usize, size: Size) -> Vec<Size> {
        let mut shape = self.shape.clone();
        shape[axis] = size;
        shape
    }
}

/// Adds a few nodes after an operand. It gives `None` if they do not suit the operand's shape.
pub type Move = fn(&mut Generator, &Operand) -> Option<Operand>;

#[derive(Clone)]
pub struct Generator {
    pub model: Model,
    pub random: fastrand::Rng,
    pub operands: Vec<Operand>,
    pub inputs: [Vec<Tensor>; SETS],
    is_dynamic: bool,
    symbols: Vec<Size>,
}

impl Generator {
    pub fn new(seed: u64, is_dynamic: bool) -> Self {
        Self {
            model: Model::new(19),
            random: fastrand::Rng::with_seed(seed),
            operands: Vec::new(),
            inputs: Default::default(),
            is_dynamic,
            symbols: Vec::new(),
        }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.f64() < probability
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn axis(&mut self, operand: &Operand) -> Option<usize> {
        self.random.choice(0..operand.shape.len())
    }

    /// An axis as a model may give it, from either end.
    pub fn spell_axis(&mut self, operand: &Operand, axis: usize) -> i64 {
        axis as i64 - if self.chance(0.5) { operand.shape.len() as i64 } else { 0 }
    }

    /// A number up to `most`, often at or beside the width of a vector or a tile.
    pub fn awkward(&mut self, most: usize) -> usize {
        let power = 1 << self.random.u32(..=most.ilog2());
        let size = match self.random.u32(..6) {
            0 => power + 1,
            1 => power - 1,
            2 => self.random.usize(1..=most),
            3 => power / 2 * 3,
            _ => power,
        };
        size.clamp(1, most)
    }

    pub fn fixed_size(&mut self, most: usize) -> Size {
        Size::fixed(self.awkward(most))
    }

    /// A size that may be dynamic, and then may be 1 in the second set and 0 in the third.
    pub fn size(&mut self, most: usize) -> Size {
        let mut size = self.fixed_size(most);
        let others = [(0.3, 1), (0.2, 0)]
            .map(|(odds, edge)| if self.chance(odds) { edge } else { self.awkward(most) });
        if self.chance(0.6) && self.is_dynamic {
            size.sizes[1..].copy_from_slice(&others);
            size.is_dynamic = true;
        }
        size
    }

    /// Multiples of 1/64, which every float type holds exactly.
    fn floats(&mut self, shape: &[usize], scale: f64) -> Tensor {
        Tensor::from_fn(F32, shape, |_| f64::from(self.random.i8(-64..=64)) / 64.0 * scale)
    }

    /// Adds an input, whose tensor for each set `make` gives.
    pub fn input_from(
        &mut self,
        shape: &[Size],
        mut make: impl FnMut(&mut Self, &[usize], usize) -> Tensor,
    ) -> Value {
        for set in 0..SETS {
            let sizes: Vec<_> = shape.iter().map(|size| size.sizes[set]).collect();
            let tensor = make(self, &sizes, set);
            self.inputs[set].push(tensor);
        }
        let names: Vec<_> = shape.iter().map(|&size| self.name_of(size)).collect();
        let element = self.inputs[0].last().unwrap().element;
        self.model.input(&format!("x{}", self.inputs[0].len()), element, &names.join(","))
    }

    /// Equal sizes sometimes get different names, which the compiler cannot know to be equal.
    fn name_of(&mut self, size: Size) -> String {
        if let Some(size) = size.as_fixed() {
            return size.to_string();
        }
        let known = self.symbols.iter().position(|&symbol| symbol == size);
        let number = known.filter(|_| self.chance(0.8)).unwrap_or_else(|| {
            self.symbols.push(size);
            self.symbols.len() - 1
        });
        format!("n{number}")
    }

    pub fn input(&mut self, shape: Vec<Size>) -> Operand {
        let value = self.input_from(&shape, |this, sizes, _| this.floats(sizes, 1.0));
        Operand { value, shape, is_exact: true }
    }

    pub fn mask(&mut self, shape: &[Size]) -> Value {
        self.input_from(shape, |this, sizes, _| Tensor::random(Bool, sizes, this.random.u64(..)))
    }

    /// A constant that keeps a sum of `terms` products near 1.
    pub fn weight(&mut self, shape: &[usize], terms: usize) -> Value {
        let tensor = self.floats(shape, 0.5f64.powi(terms.max(1).ilog2() as i32 / 2));
        self.model.constant(tensor)
    }

    /// A value of this shape: an earlier one, a constant or a new input.
    pub fn operand(&mut self, shape: Vec<Size>) -> Operand {
        let earlier: Vec<_> =
            self.operands.iter().filter(|it| it.shape == shape).cloned().collect();
        let fixed: Option<Vec<_>> = shape.iter().map(|size| size.as_fixed()).collect();
        match (self.random.choice(earlier), fixed) {
            (Some(earlier), _) if self.chance(0.7) => earlier,
            (_, Some(sizes)) if self.chance(0.5) => {
                Operand { value: self.weight(&sizes, 1), shape, is_exact: true }
            }
            _ => self.input(shape),
        }
    }

    /// A shape that broadcasts to this one.
    pub fn narrower(&mut self, shape: &[Size]) -> Vec<Size> {
        if self.chance(0.4) {
            return shape.to_vec();
        }
        let kept = &shape[self.random.usize(..=shape.len())..];
        kept.iter().map(|&size| if self.chance(0.3) { Size::ONE } else { size }).collect()
    }

    /// The sizes of a range of axes, as a vector that is computed in the graph if it must be.
    pub fn sizes_of(&mut self, operand: &Operand, axes: std::ops::Range<usize>) -> Value {
        let sizes = operand.shape[axes.clone()].iter().map(|size| Some(size.as_fixed()? as i64));
        if let Some(sizes) = sizes.collect::<Option<Vec<_>>>().filter(|_| self.chance(0.7)) {
            return self.model.ints(&sizes);
        }
        let indices: Vec<_> = axes.map(|axis| axis as i64).collect();
        self.model
            .op("Gather", [self.model.op("Shape", [operand.value]), self.model.ints(&indices)])
    }

    pub fn scaled(&self, value: Value, factor: f64) -> Value {
        self.model.op("Mul", [value, self.model.float(factor as f32)])
    }

    /// Applies one of the moves, mostly to the newest operand.
    pub fn step(&mut self, moves: &[Move]) {
        for _ in 0..20 {
            let count = self.operands.len();
            let source = if self.chance(0.75) { count - 1 } else { self.random.usize(..count) };
            let chosen = self.pick(moves);
            let mut attempt = self.clone();
            let result = chosen(&mut attempt, &self.operands[source]);
            if let Some(operand) = result.filter(|operand| fits(&operand.shape).is_some()) {
                attempt.operands.push(operand);
                *self = attempt;
                return;
            }
        }
    }
}
