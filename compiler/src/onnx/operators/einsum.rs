//! Einsum, as a chain of matrix products from left to right.

use super::axes::sizes;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[one("Einsum", 12, einsum)];

/// Axes under an ellipsis count from the right, and sort before letters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Unnamed(std::cmp::Reverse<usize>),
    Letter(char),
}

struct Term {
    value: Value,
    labels: Vec<Label>,
}

/// `unnamed(letters)` is the number of axes that an ellipsis stands for.
fn parse(text: &str, unnamed: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    if !before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic()) {
        invalid!("the term {text:?} must have only letters and one ellipsis");
    }
    let count = if text.contains("...") { unnamed(before.len() + after.len()) } else { 0 };
    let unnamed = (0..count).rev().map(|place| Label::Unnamed(std::cmp::Reverse(place)));
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain(unnamed)
        .chain(after.chars().map(Label::Letter))
        .collect())
}

fn einsum(call: &Call) -> Result<Value> {
    let (equation, values) = (call.required::<&str>("equation")?.replace(' ', ""), call.inputs()?);
    let element = call.numbers(0)?.element();
    let (inputs, output) = equation
        .split_once("->")
        .map_or((&equation[..], None), |(left, right)| (left, Some(right)));
    if inputs.split(',').count() != values.len() || values.len() > 64 {
        invalid!("the equation {equation:?} does not fit its {} inputs", values.len());
    }
    let mut terms = Vec::new();
    for (text, value) in inputs.split(',').zip(values) {
        call.require_type(&value, element, "each input")?;
        let labels = parse(text, |letters| value.rank().saturating_sub(letters))?;
        if labels.len() != value.rank() {
            invalid!("the term {text:?} does not fit an input of {} axes", value.rank());
        }
        terms.push(Term { value, labels });
    }
    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    all.sort_unstable();
    let kept = all
        .chunk_by(|a, b| a == b)
        .filter(|same| same.len() == 1 || matches!(same[0], Label::Unnamed(_)));
    let implicit: Vec<Label> = kept.map(|same| same[0]).collect();
    let unnamed = implicit.iter().filter(|label| matches!(label, Label::Unnamed(_))).count();
    let output = output.map_or(Ok(implicit), |text| parse(text, |_| unnamed))?;
    if (0..output.len()).any(|at| !all.contains(&output[at]) || output[..at].contains(&output[at]))
    {
        invalid!("the output of {equation:?} repeats a letter, or has one that no input has");
    }

    let mut result = terms[0].diagonal(call)?;
    for next in 1..terms.len() {
        let later = terms[next + 1..].iter().flat_map(|term| &term.labels);
        let needed: Vec<Label> = later.chain(&output).copied().collect();
        result = contract(call, &result, &terms[next].diagonal(call)?, &needed)?;
    }
    result.summed_to(call, &output)?.arranged(call, &output)
}

impl Term {
    fn axis(&self, label: &Label) -> usize {
        self.labels.iter().position(|own| own == label).expect("the term has the label")
    }

    fn shape(&self, labels: &[Label]) -> Vec<Size> {
        labels.iter().map(|label| self.value.shape()[self.axis(label)].clone()).collect()
    }

    fn arranged(&self, call: &Call, labels: &[Label]) -> Result<Value> {
        call.transpose(
            &self.value,
            &labels.iter().map(|label| self.axis(label)).collect::<Vec<_>>(),
        )
    }

    /// The term with each label once.
    fn diagonal(&self, call: &Call) -> Result<Term> {
        let firsts =
            self.labels.iter().enumerate().filter(|(axis, label)| self.axis(label) == *axis);
        let mut term =
            Term { value: self.value.clone(), labels: firsts.map(|(_, label)| *label).collect() };
        if term.labels.len() < self.labels.len() {
            let square = call.with_shape(
                &self.value,
                &self.shape(&self.labels),
                "dimensions with one letter",
            )?;
            term.value = call.map(
                square.element(),
                &self.shape(&term.labels),
                &[&square],
                |at, operands| {
                    operands[0].at(self
                        .labels
                        .iter()
                        .map(|label| at[term.axis(label)].clone())
                        .collect::<Vec<_>>())
                },
            )?;
        }
        Ok(term)
    }

    /// Sums over the axes whose labels are not `needed`.
    fn summed_to(&self, call: &Call, needed: &[Label]) -> Result<Term> {
        let (labels, dropped): (Vec<Label>, Vec<Label>) =
            self.labels.iter().partition(|label| needed.contains(label));
        let axes: Vec<usize> = dropped.iter().map(|label| self.axis(label)).collect();
        Ok(Term {
            value: call.squeezed(&call.reduce(Reduction::Sum, &self.value, &axes)?, &axes)?,
            labels,
        })
    }
}

fn contract(call: &Call, left: &Term, right: &Term, needed: &[Label]) -> Result<Term> {
    let left = left.summed_to(call, &[needed, &right.labels].concat())?;
    let right = right.summed_to(call, &[needed, &left.labels].concat())?;
    let (shared, rows): (Vec<Label>, Vec<Label>) =
        left.labels.iter().partition(|label| right.labels.contains(label));
    let (batch, summed): (Vec<Label>, Vec<Label>) =
        shared.iter().partition(|label| needed.contains(label));
    let columns: Vec<Label> =
        right.labels.iter().filter(|label| !shared.contains(label)).copied().collect();
    let depth = call.broadcast_shape(&[&left.shape(&summed), &right.shape(&summed)]);
    let matrices = |term: &Term, groups: [&[Label]; 2], shapes: [&[Size]; 2]| {
        let value = term.arranged(call, &[&batch, groups[0], groups[1]].concat())?;
        let value =
            call.broadcast(&value, &[&term.shape(&batch), shapes[0], shapes[1]].concat())?;
        call.reshape(
            &value,
            &[&term.shape(&batch)[..], &sizes![Size::product(shapes[0]), Size::product(shapes[1])]]
                .concat(),
        )
    };
    let (row_shape, column_shape) = (left.shape(&rows), right.shape(&columns));
    let first = matrices(&left, [&rows, &summed], [&row_shape, &depth])?;
    let second = matrices(&right, [&summed, &columns], [&depth, &column_shape])?;
    let product = if summed.is_empty() {
        call.multiply(&first, &second)?
    } else {
        call.matmul(&first, &second)?
    };
    let shape = [&product.shape()[..batch.len()], &row_shape, &column_shape].concat();
    Ok(Term { value: call.reshape(&product, &shape)?, labels: [batch, rows, columns].concat() })
}
