//! Merges products of one input with several weights, such as query, key and value, into one.

use super::matching::{binary, constant};
use super::rewrite::{Rewriter, rewrite};
use crate::graph::{Binary, Element, Function, Graph, Operation, Result, Size, Uses, Value};
use std::collections::{BTreeMap, HashMap};

/// A product with constant weights, and the arithmetic on its columns that ends in `result`.
struct Projection {
    product: Value,
    result: Value,
}

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let uses = Uses::new(graph);
    let mut groups: HashMap<(Value, Option<usize>), Vec<Projection>> = HashMap::new();
    let mut group_of = HashMap::new();
    for node in uses.nodes.iter().filter(|node| matches!(node.operation, Operation::MatMul)) {
        if let Some(projection) = projection(&uses, &node.result(0)) {
            let key = (node.operands[0].clone(), uses.block(node));
            group_of.insert(projection.result.clone(), key.clone());
            groups.entry(key).or_default().push(projection);
        }
    }
    rewrite(graph, &|rewriter, old, _| match group_of.get(old) {
        Some(key) if groups[key].len() > 1 => member_of_merged(rewriter, &groups[key], old),
        _ => Ok(None),
    })
}

fn projection(uses: &Uses, product: &Value) -> Option<Projection> {
    let weights = product.operand(1);
    let mut members = vec![product.clone()];
    let mut waiting = BTreeMap::new();
    loop {
        let last = &members[members.len() - 1];
        let readers = uses.readers(last);
        if readers.len() != uses.count(last) || !weights.is_constant() || weights.rank() != 2 {
            return None;
        } else if waiting.is_empty()
            && readers.iter().all(|it| it.operation.is_remap() || it.operation.is_contraction())
        {
            return Some(Projection { product: product.clone(), result: last.clone() });
        }
        waiting.extend(readers.iter().map(|reader| (uses.position(reader), reader)));
        let (_, next) = waiting.pop_first()?;
        let is_by_column = matches!(next.operation, Operation::Elementwise(_))
            && next.operands.iter().all(|it| members.contains(it) || column_constant(it).is_some());
        // Other arithmetic on floats is better off in the epilogue of a product of its own.
        let is_bias = || members.len() == 1 && bias_of(&next.result(0)).is_some();
        if !is_by_column
            || weights.element().is_float() && weights.float8_codes().is_none() && !is_bias()
        {
            return None;
        }
        members.push(next.result(0));
    }
}

/// The one number, or the one for each column, that a constant repeats.
fn column_constant(value: &Value) -> Option<&Value> {
    constant(value).filter(|source| Some(&source.count()) == source.shape().last())
}

/// The value as `rest + bias`.
fn bias_of(value: &Value) -> Option<(&Value, &Value)> {
    let (x, y) = binary(value, Binary::Add).filter(|_| value.element().is_float())?;
    [(x, y), (y, x)].into_iter().find(|(_, bias)| column_constant(bias).is_some())
}

fn columns(value: &Value) -> Size {
    value.shape()[value.rank() - 1].clone()
}

/// One member's columns of the merged product, which the builder shares among the members.
fn member_of_merged(
    rewriter: &Rewriter,
    group: &[Projection],
    member: &Value,
) -> Result<Option<Value>> {
    let results = Vec::from_iter(group.iter().map(|projection| projection.result.clone()));
    let mut merger = Merger { rewriter, group, known: HashMap::new() };
    let Some(merged) = merger.side_by_side(results.clone())? else { return Ok(None) };
    let before = results.iter().take_while(|result| *result != member);
    let start = before.fold(Size::from(0), |start, result| start + columns(result));
    rewriter.builder.narrow(&merged, member.rank() - 1, start, columns(member)).map(Some)
}

struct Merger<'a> {
    rewriter: &'a Rewriter,
    group: &'a [Projection],
    known: HashMap<Vec<Value>, Option<Value>>,
}

impl Merger<'_> {
    /// One value of each member, joined along the columns, if they are computed alike.
    fn side_by_side(&mut self, values: Vec<Value>) -> Result<Option<Value>> {
        if !self.known.contains_key(&values) {
            let is_alike = values.iter().all(|value| value.element() == values[0].element());
            let merged = if is_alike { self.merge(&values)? } else { None };
            self.known.insert(values.clone(), merged);
        }
        Ok(self.known[&values].clone())
    }

    fn merge(&mut self, values: &[Value]) -> Result<Option<Value>> {
        let builder = &self.rewriter.builder;
        let operands =
            |position| Vec::from_iter(values.iter().map(|it| it.operand(position).clone()));
        if values.iter().zip(self.group).all(|(value, member)| *value == member.product) {
            let weights = operands(1);
            if weights.iter().any(|it| it.element() != weights[0].element()) {
                return Ok(None);
            }
            let input = self.rewriter.current(values[0].operand(0));
            let weights = match weights
                .iter()
                .map(|it| it.float8_codes().cloned())
                .collect::<Option<Vec<_>>>()
            {
                Some(codes) => {
                    builder.elementwise(Function::FromFloat8, &[&builder.concat(&codes, 1)?])?
                }
                None => builder.concat(&weights, 1)?,
            };
            return match weights.element().is_float() || weights.element() == values[0].element() {
                true => builder.matmul(&input, &weights).map(Some),
                false => builder.integer_matmul(&input, &weights).map(Some),
            };
        } else if let Some(constants) =
            values.iter().map(column_constant).collect::<Option<Vec<_>>>()
        {
            return self.merge_constants(&constants).map(Some);
        } else if values.iter().any(|value| bias_of(value).is_some()) {
            return self.merge_biased(values);
        }
        let function_of = |value: &Value| match value.operation() {
            Operation::Elementwise(function) if !value.is_constant() => Some(*function),
            _ => None,
        };
        let function = function_of(&values[0]);
        let Some(function) =
            function.filter(|_| values.iter().all(|it| function_of(it) == function))
        else {
            return Ok(None);
        };
        let merged = (0..values[0].node().operands.len()).map(|it| self.side_by_side(operands(it)));
        let Some(merged) = merged.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        builder.elementwise(function, &Vec::from_iter(&merged)).map(Some)
    }

    /// Members that have no bias get one that changes nothing.
    fn merge_biased(&mut self, values: &[Value]) -> Result<Option<Value>> {
        let builder = &self.rewriter.builder;
        let zero = builder.float(values[0].element(), -0.0);
        let parts = values.iter().map(|value| match bias_of(value) {
            Some((rest, bias)) => (rest.clone(), column_constant(bias).unwrap_or(bias)),
            None => (value.clone(), &zero),
        });
        let (rests, biases): (Vec<_>, Vec<_>) = parts.unzip();
        let Some(rest) = self.side_by_side(rests)? else { return Ok(None) };
        builder.add(&rest, &self.merge_constants(&biases)?).map(Some)
    }

    fn merge_constants(&self, constants: &[&Value]) -> Result<Value> {
        let builder = &self.rewriter.builder;
        if constants[0].count().is(1) && constants.iter().all(|it| *it == constants[0]) {
            return Ok(constants[0].clone());
        }
        let vectors = constants.iter().zip(self.group).map(|(constant, member)| {
            let vector = builder.reshape(constant, &[constant.count()])?;
            builder.broadcast(&vector, &[columns(&member.product)])
        });
        builder.concat(&vectors.collect::<Result<Vec<_>>>()?, 0)
    }
}
