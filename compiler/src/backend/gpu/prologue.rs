//! Elementwise work on the image of a pointwise convolution, which the product does as it reads.

use super::Multiplier;
use crate::backend::epilogue::find_unguarded;
use crate::emit::{Kernel, Vector, Writer};
use crate::graph::{Element, Scalar, Size};
use crate::schedule::{Contraction, Definition, Operand, View, WindowAxis, positions};

/// About what a chunk takes, for each block of columns.
pub const INSTRUCTIONS: usize = 40;

#[derive(Clone)]
pub struct Prologue {
    /// The image as the convolution sees it.
    whole: Definition,
    /// The part of that which is stored.
    source: Definition,
}

impl Prologue {
    /// If the image is computed from one whose channels can be read where they are.
    pub fn of(multiplier: Multiplier, contraction: &Contraction) -> Option<Self> {
        let Operand { value, definition: whole, .. } = &contraction.operands[0];
        let (1, axes) = contraction.window()? else { return None };
        if !axes.iter().all(WindowAxis::is_pointwise)
            || value.is_constant()
            || !multiplier.element(0).is_half()
            || whole.view().is_some()
            || whole.body.has_reduction()
        {
            return None;
        }
        let with_body = |body: &Scalar| Definition { body: body.clone(), ..whole.clone() };
        let is_readable = |view: View| {
            multiplier.has_chunks(&view, 0, 1)
                && (2..whole.axes.len()).all(|axis| view.stride(axis).is_some_and(|it| !it.is(0)))
        };
        let is_source = |part: &Scalar| with_body(part).view().is_some_and(is_readable);
        let source = find_unguarded(&whole.body, is_source)?;
        Some(Self { whole: whole.clone(), source: with_body(&source) })
    }

    pub fn view(&self) -> View {
        self.source.view().expect("the source is a load")
    }

    /// Generates `prologue(row, channel, values)`, which turns a chunk of the source into one of the
    /// image.
    pub fn add_to(&self, kernel: &mut Kernel, chunk: usize) {
        let mut shape = self.whole.shape();
        let channels = shape.remove(1);
        let indices = [&Size::product(&shape), &channels].map(|extent| kernel.index(extent));
        let group = kernel.index(channels.floor_divide(chunk));
        let vector = Vector::full(kernel.index(chunk));
        let mut at = positions(&indices)[0].unflatten(&shape);
        at.insert(1, Size::from(&group) * chunk + &vector.index);
        let [whole, source] = [&self.whole, &self.source].map(|it| it.at(kernel.bindings(), &at));
        kernel.procedure("void prologue", &indices.each_ref(), &["float *values"], |writer| {
            let channel = Writer::index_name(&indices[1]);
            writer.set_index(&group, format!("divide_sizes({channel}, {chunk})"));
            writer.bind(&source, vector.of("values"));
            writer.across(&vector, &whole, |writer, value| {
                writer.line(format!("{} = {value};", vector.of("values")));
            });
        });
    }
}
