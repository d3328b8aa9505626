//! Outputs that feed inputs, and so stay with the loader from one run to the next.

use crate::{Dimension, Expression, Signature, SymbolId};
use bincode::{Decode, Encode};

/// The state of one entry. An entry without any has the default.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct StateLayout {
    /// They are the signature's last inputs and its last outputs, both in this order.
    pub tensors: Vec<StateTensor>,
    /// The symbols that are expected to change at every run. Only speed depends on this.
    pub lengths: Vec<SymbolId>,
    /// The symbol for the places along the length axis of each tensor that is kept in place.
    /// It appears in no input: the loader chooses it.
    pub capacity: Option<SymbolId>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct StateTensor {
    /// Its shape before the first run, when it holds zeros.
    pub first_shape: Vec<Dimension>,
    /// The axis that counts the sequences of a batch.
    pub row_axis: Option<u32>,
    /// The axis that runs append to.
    pub length_axis: Option<u32>,
    /// Whether the input and the output are the same memory.
    pub in_place: bool,
}

impl StateLayout {
    /// The signature without the state's inputs and outputs, which is what a caller sees.
    pub fn outside(&self, signature: &Signature) -> Signature {
        let mut outside = signature.clone();
        outside.inputs.truncate(signature.inputs.len() - self.tensors.len());
        outside.outputs.truncate(signature.outputs.len() - self.tensors.len());
        outside
    }

    /// For each entry of a validated table, whether it depends on one of the lengths.
    pub fn varying(&self, table: &[Expression]) -> Vec<bool> {
        let mut varies: Vec<bool> = Vec::with_capacity(table.len());
        for expression in table {
            let any = |operands: &[u32]| operands.iter().any(|&id| varies[id as usize]);
            varies.push(match *expression {
                Expression::Constant(_) => false,
                Expression::Symbol(symbol) => self.lengths.contains(&symbol),
                Expression::Binary(_, left, right) => any(&[left, right]),
                Expression::Select(condition, then, otherwise) => {
                    any(&[condition, then, otherwise])
                }
            });
        }
        varies
    }
}
