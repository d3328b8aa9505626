//! ONNX's `.pb` files of tensors, sequences, maps and optionals.

use super::errors::{invalid, unsupported};
use super::literal::{Literal, StringTensor};
use super::proto::TensorProto;
use super::tensors::{self, STRING_CODE};
use crate::graph::{Element, GraphError, Result};
use bytes::Bytes;
use prost::Message;

/// What one input or output of a model holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    Tensor(Literal),
    Sequence(Vec<Literal>),
    Map(Map),
    Maps(Vec<Map>),
    /// An empty optional.
    Absent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    /// A vector of `I64`, or of strings.
    pub keys: Literal,
    /// A scalar for each key.
    pub values: Vec<Literal>,
}

/// The message in a file. Nothing in the file tells which it is.
#[derive(Clone, Copy, PartialEq)]
pub enum DataKind {
    Tensor,
    Sequence,
    Map,
    Optional,
}

/// The numbers by which a sequence or an optional says what it holds.
const TENSOR: i32 = 1;
const SEQUENCE: i32 = 3;
const MAP: i32 = 4;

/// A `SequenceProto`, or an `OptionalProto`, which has the same fields with one item at most.
#[derive(Clone, PartialEq, Message)]
struct ContainerProto {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "2")]
    kind: i32,
    #[prost(message, repeated, tag = "3")]
    tensors: Vec<TensorProto>,
    #[prost(message, repeated, tag = "5")]
    sequences: Vec<ContainerProto>,
    #[prost(message, repeated, tag = "6")]
    maps: Vec<MapProto>,
}

#[derive(Clone, PartialEq, Message)]
struct MapProto {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "2")]
    key_type: i32,
    #[prost(int64, repeated, packed = "false", tag = "3")]
    keys: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    string_keys: Vec<Bytes>,
    #[prost(message, optional, tag = "5")]
    values: Option<ContainerProto>,
}

impl Data {
    /// The name in a file, which may be empty, and its data. A sound tensor is read as one whatever
    /// is `wanted`, since the other messages would pass over its fields and come out empty.
    pub fn decode(file: Bytes, wanted: DataKind) -> Result<(String, Self)> {
        let damaged = |error: prost::DecodeError| GraphError::Invalid(error.to_string());
        let tensor = TensorProto::decode(file.clone()).map_err(damaged);
        let tensor = tensor.and_then(|proto| Ok((read_literal(&proto)?, proto.name)));
        match (tensor, wanted) {
            (Ok((literal, name)), _) => Ok((name, Self::Tensor(literal))),
            (Err(error), DataKind::Tensor) => Err(error),
            (_, DataKind::Map) => {
                let proto = MapProto::decode(file).map_err(damaged)?;
                Ok((proto.name.clone(), Self::Map(read_map(&proto)?)))
            }
            (_, DataKind::Sequence | DataKind::Optional) => {
                let proto = ContainerProto::decode(file).map_err(damaged)?;
                let read = if wanted == DataKind::Sequence { read_sequence } else { read_optional };
                Ok((proto.name.clone(), read(&proto)?))
            }
        }
    }

    /// The contents of a `.pb` file.
    pub fn encode(&self, name: &str, is_optional: bool) -> Vec<u8> {
        let name = name.to_owned();
        let mut container = match self {
            Self::Tensor(literal) if is_optional => sequence_proto(std::slice::from_ref(literal)),
            Self::Tensor(literal) => {
                return TensorProto { name, ..tensors::encode(literal) }.encode_to_vec();
            }
            Self::Map(map) if is_optional => maps_proto(std::slice::from_ref(map)),
            Self::Map(map) => return MapProto { name, ..map_proto(map) }.encode_to_vec(),
            Self::Sequence(items) => sequence_proto(items),
            Self::Maps(maps) => maps_proto(maps),
            Self::Absent => ContainerProto::default(),
        };
        if is_optional && matches!(self, Self::Sequence(_) | Self::Maps(_)) {
            let sequences = vec![container];
            container = ContainerProto { kind: SEQUENCE, sequences, ..ContainerProto::default() };
        }
        ContainerProto { name, ..container }.encode_to_vec()
    }

    pub fn description(&self) -> String {
        match self {
            Self::Tensor(literal) => format!("{}{:?}", literal.type_name(), literal.shape()),
            Self::Sequence(items) => format!("a sequence of length {}", items.len()),
            Self::Map(map) => format!("a map of size {}", map.values.len()),
            Self::Maps(maps) => format!("a sequence of maps of length {}", maps.len()),
            Self::Absent => "an empty optional".into(),
        }
    }
}

fn read_literal(proto: &TensorProto) -> Result<Literal> {
    if proto.data_location != 0 {
        unsupported!("a tensor file whose data is in another file");
    }
    tensors::decode_literal(proto)
}

fn read_sequence(proto: &ContainerProto) -> Result<Data> {
    match proto.kind {
        0 | TENSOR => {
            proto.tensors.iter().map(read_literal).collect::<Result<_>>().map(Data::Sequence)
        }
        MAP => proto.maps.iter().map(read_map).collect::<Result<_>>().map(Data::Maps),
        _ => unsupported!("a sequence of anything but dense tensors or maps"),
    }
}

fn read_optional(proto: &ContainerProto) -> Result<Data> {
    match (&proto.tensors[..], &proto.sequences[..], &proto.maps[..]) {
        ([], [], []) if matches!(proto.kind, 0 | TENSOR | SEQUENCE | MAP) => Ok(Data::Absent),
        ([tensor], [], []) => read_literal(tensor).map(Data::Tensor),
        ([], [sequence], []) => read_sequence(sequence),
        ([], [], [map]) => read_map(map).map(Data::Map),
        _ => invalid!("expected an optional of one dense tensor, sequence or map"),
    }
}

fn read_map(proto: &MapProto) -> Result<Map> {
    let keys = match proto.key_type {
        STRING_CODE => {
            let shape = vec![proto.string_keys.len()];
            Literal::Strings(StringTensor::from_utf8(shape, &proto.string_keys)?)
        }
        code if tensors::element_type(code.into())?.is_integer() => Literal::integers(&proto.keys),
        _ => invalid!("the keys of a map must be integers or strings"),
    };
    let values = proto.values.iter().flat_map(|values| &values.tensors).map(read_literal);
    let values = values.collect::<Result<Vec<_>>>()?;
    let is_single = |value: &Literal| value.shape().iter().all(|&size| size == 1);
    if values.len() != keys.shape()[0] || !values.iter().all(is_single) {
        invalid!("a map must have one number or string for each key");
    }
    Ok(Map { keys, values })
}

fn sequence_proto(items: &[Literal]) -> ContainerProto {
    let tensors = items.iter().map(tensors::encode).collect();
    ContainerProto { kind: TENSOR, tensors, ..ContainerProto::default() }
}

fn maps_proto(maps: &[Map]) -> ContainerProto {
    let maps = maps.iter().map(map_proto).collect();
    ContainerProto { kind: MAP, maps, ..ContainerProto::default() }
}

fn map_proto(map: &Map) -> MapProto {
    let mut proto = MapProto { values: Some(sequence_proto(&map.values)), ..MapProto::default() };
    let TensorProto { data_type, string_data, .. } = tensors::encode(&map.keys);
    proto.key_type = data_type;
    proto.string_keys = string_data;
    if let Literal::Numbers(keys) = &map.keys {
        proto.keys = keys.numbers().map(|key| key.to_i64()).collect();
    }
    proto
}
