//! What tensors stand for, where a model takes or gives strings, sequences, maps or optionals.

use crate::{ElementType, Signature};
use bincode::{Decode, Encode};

/// The columns of a tensor of [`Part::Shapes`].
pub const MOST_ITEM_AXES: usize = 8;

/// The roles of one entry's tensors, in the signature's order. Those past the end are plain.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Roles {
    pub inputs: Vec<Role>,
    pub outputs: Vec<Role>,
}

/// The default is a plain tensor.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Role {
    pub part: Part,
    /// Whether each line along the last axis is a string: UTF-8, up to the first zero byte.
    pub is_text: bool,
    /// For a matrix whose rows are maps, the key of each column.
    pub labels: Option<Labels>,
    /// For the shapes of a sequence, what the model declares of each. Only a hint for tools.
    pub item_shape: Option<Vec<Option<u64>>>,
}

/// Which part of a model's input or output a tensor is. The elements come first, and the other
/// parts follow them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub enum Part {
    /// A whole tensor, the values of a map, or the elements of a sequence's items in one vector.
    #[default]
    Elements,
    /// `int64[items, 8]`: the shape of each item of a sequence, and then -1s.
    Shapes,
    /// The keys of a map: a vector of `int64`, or of strings.
    Keys,
    /// A Boolean scalar. If it is false, an optional is empty, and its other parts mean nothing.
    Presence,
}

impl Part {
    /// What follows the name of the input or output in that of this part.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Elements => "",
            Self::Shapes => ".shapes",
            Self::Keys => ".keys",
            Self::Presence => ".present",
        }
    }
}

/// The keys of the maps in a sequence, such as the classes of a classifier.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub enum Labels {
    Integers(Vec<i64>),
    Strings(Vec<String>),
}

impl Labels {
    /// Integers are written in decimal.
    pub fn to_strings(&self) -> Vec<String> {
        match self {
            Self::Integers(integers) => integers.iter().map(i64::to_string).collect(),
            Self::Strings(strings) => strings.clone(),
        }
    }
}

static PLAIN: Role = Role { part: Part::Elements, is_text: false, labels: None, item_shape: None };

impl Role {
    pub fn is_plain(&self) -> bool {
        matches!(self, Self { part: Part::Elements, is_text: false, labels: None, .. })
    }

    /// Whether a tensor of this type and rank can have the role.
    fn suits(&self, element: ElementType, rank: usize) -> bool {
        if let Some(labels) = &self.labels {
            let is_empty = match labels {
                Labels::Integers(integers) => integers.is_empty(),
                Labels::Strings(strings) => strings.is_empty(),
            };
            return self.part == Part::Elements && !self.is_text && rank == 2 && !is_empty;
        }
        match self.part {
            Part::Elements if self.is_text => element == ElementType::U8 && rank > 0,
            Part::Elements => true,
            Part::Keys if self.is_text => element == ElementType::U8 && rank == 2,
            _ if self.is_text => false,
            Part::Shapes => element == ElementType::I64 && rank == 2,
            Part::Keys => element == ElementType::I64 && rank == 1,
            Part::Presence => element == ElementType::Bool && rank == 0,
        }
    }
}

impl Roles {
    pub fn input(&self, position: usize) -> &Role {
        self.inputs.get(position).unwrap_or(&PLAIN)
    }

    pub fn output(&self, position: usize) -> &Role {
        self.outputs.get(position).unwrap_or(&PLAIN)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.inputs.is_empty() && self.outputs.is_empty()
    }

    /// The last `hidden` inputs and outputs are a state's.
    pub(crate) fn suit(&self, signature: &Signature, hidden: usize) -> bool {
        let Signature { inputs, outputs, .. } = signature;
        let of_input = |at: usize| (inputs[at].element, inputs[at].shape.len());
        let of_output = |at: usize| (outputs[at].element, outputs[at].shape.len());
        self.inputs.len() + hidden <= inputs.len()
            && self.outputs.len() + hidden <= outputs.len()
            && are_sound(&self.inputs, &of_input)
            && are_sound(&self.outputs, &of_output)
    }
}

/// Whether the parts come in order, and each suits the type and rank of its tensor.
fn are_sound(roles: &[Role], tensor_at: &dyn Fn(usize) -> (ElementType, usize)) -> bool {
    roles.iter().enumerate().all(|(position, role)| {
        let earlier = position.checked_sub(1).map(|earlier| &roles[earlier]);
        let is_in_order = match (role.part, earlier) {
            (Part::Elements, _) => true,
            (_, None) => false,
            (Part::Presence, Some(earlier)) => earlier.part != Part::Presence,
            (_, Some(earlier)) => {
                let is_vector = tensor_at(position - 1).1 == 1 + usize::from(earlier.is_text);
                earlier.part == Part::Elements && is_vector
            }
        };
        let (element, rank) = tensor_at(position);
        is_in_order && role.suits(element, rank)
    })
}
