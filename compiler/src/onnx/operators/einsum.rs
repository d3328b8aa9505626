//! Einsum, as a chain of matrix products from left to right.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[one("Einsum", 12, einsum)];

/// Axes under an ellipsis count from the right, and sort before letters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Unnamed(std::cmp::Reverse<usize>),
    Letter(char),
}

struct Labelled {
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
    let [before, after] = [before, after].map(|letters| letters.chars().map(Label::Letter));
    Ok(before.chain(unnamed).chain(after).collect())
}

fn einsum(call: &Call) -> Result<Value> {
    let equation = call.required::<&str>("equation")?.replace(' ', "");
    let values = call.inputs()?;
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
        terms.push(Labelled { value, labels });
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

impl Labelled {
    fn axis(&self, label: &Label) -> usize {
        self.labels.iter().position(|own| own == label).expect("the term has the label")
    }

    fn shape(&self, labels: &[Label]) -> Vec<Size> {
        labels.iter().map(|label| self.value.shape()[self.axis(label)].clone()).collect()
    }

    fn arranged(&self, call: &Call, labels: &[Label]) -> Result<Value> {
        let permutation: Vec<usize> = labels.iter().map(|label| self.axis(label)).collect();
        call.transpose(&self.value, &permutation)
    }

    /// The term with each label once.
    fn diagonal(&self, call: &Call) -> Result<Labelled> {
        let firsts =
            self.labels.iter().enumerate().filter(|(axis, label)| self.axis(label) == *axis);
        let mut term = Labelled {
            value: self.value.clone(),
            labels: firsts.map(|(_, label)| *label).collect(),
        };
        if term.labels.len() < self.labels.len() {
            let what = "dimensions with one letter";
            let square = call.with_shape(&self.value, &self.shape(&self.labels), what)?;
            let shape = self.shape(&term.labels);
            term.value = call.map(square.element(), &shape, &[&square], |at, operands| {
                let place = self.labels.iter().map(|label| at[term.axis(label)].clone());
                operands[0].at(Vec::from_iter(place))
            })?;
        }
        Ok(term)
    }

    /// Sums over the axes whose labels are not `needed`.
    fn summed_to(&self, call: &Call, needed: &[Label]) -> Result<Labelled> {
        let (labels, dropped): (Vec<Label>, Vec<Label>) =
            self.labels.iter().partition(|label| needed.contains(label));
        let axes: Vec<usize> = dropped.iter().map(|label| self.axis(label)).collect();
        let sums = call.reduce(Reduction::Sum, &self.value, &axes)?;
        Ok(Labelled { value: call.squeezed(&sums, &axes)?, labels })
    }
}

fn contract(call: &Call, left: &Labelled, right: &Labelled, needed: &[Label]) -> Result<Labelled> {
    let left = left.summed_to(call, &[needed, &right.labels].concat())?;
    let right = right.summed_to(call, &[needed, &left.labels].concat())?;
    let (shared, rows): (Vec<Label>, Vec<Label>) =
        left.labels.iter().partition(|label| right.labels.contains(label));
    let (batch, summed): (Vec<Label>, Vec<Label>) =
        shared.iter().partition(|label| needed.contains(label));
    let columns: Vec<Label> =
        right.labels.iter().filter(|label| !shared.contains(label)).copied().collect();
    let depth = call.broadcast_shape(&[&left.shape(&summed), &right.shape(&summed)]);
    let matrices = |term: &Labelled, groups: [&[Label]; 2], shapes: [&[Size]; 2]| {
        let value = term.arranged(call, &[&batch, groups[0], groups[1]].concat())?;
        let value =
            call.broadcast(&value, &[&term.shape(&batch), shapes[0], shapes[1]].concat())?;
        call.reshape(&value, &[&term.shape(&batch)[..], &shapes.map(Size::product)].concat())
    };
    let row_shape = left.shape(&rows);
    let column_shape = right.shape(&columns);
    let first = matrices(&left, [&rows, &summed], [&row_shape, &depth])?;
    let second = matrices(&right, [&summed, &columns], [&depth, &column_shape])?;
    let product = match summed.is_empty() {
        true => call.multiply(&first, &second)?,
        false => call.matmul(&first, &second)?,
    };
    let shape = [&product.shape()[..batch.len()], &row_shape, &column_shape].concat();
    Ok(Labelled { value: call.reshape(&product, &shape)?, labels: [batch, rows, columns].concat() })
}
