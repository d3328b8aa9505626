//! An input or an output of a bundle, as Triton's configuration describes it.

use crate::error::{Error, Result};
use migx_loader::{Dimension, ElementType, TensorInfo};
use serde_json::{Value, json};
use std::ffi::c_int;

/// Triton's size of an axis that requests choose.
const ANY_SIZE: i64 = -1;

/// Each type that Triton has, with its name in a configuration and its number in the C interface.
const DATA_TYPES: [(ElementType, &str, c_int); 13] = [
    (ElementType::Bool, "TYPE_BOOL", 1),
    (ElementType::U8, "TYPE_UINT8", 2),
    (ElementType::U16, "TYPE_UINT16", 3),
    (ElementType::U32, "TYPE_UINT32", 4),
    (ElementType::U64, "TYPE_UINT64", 5),
    (ElementType::I8, "TYPE_INT8", 6),
    (ElementType::I16, "TYPE_INT16", 7),
    (ElementType::I32, "TYPE_INT32", 8),
    (ElementType::I64, "TYPE_INT64", 9),
    (ElementType::F16, "TYPE_FP16", 10),
    (ElementType::F32, "TYPE_FP32", 11),
    (ElementType::F64, "TYPE_FP64", 12),
    (ElementType::BF16, "TYPE_BF16", 14),
];

pub struct Port {
    pub info: TensorInfo,
    /// Its position among the bundle's inputs or outputs.
    pub position: usize,
    pub data_type: c_int,
    /// Triton wants an axis besides the batch's, so a tensor without one gets a last axis of 1.
    pub has_extra_axis: bool,
}

impl Port {
    /// Fills in what an item of the configuration's `input` or `output` lacks.
    pub fn complete(item: &mut Value, info: &TensorInfo, is_batched: bool) -> Result {
        if item["data_type"].as_str().is_none_or(|name| name == "TYPE_INVALID") {
            item["data_type"] = data_type(info)?.0.into();
        }
        if listed_sizes(&item["dims"]).is_empty() {
            let sizes = sizes(info, is_batched);
            item["dims"] = if sizes.is_empty() { json!([1]) } else { json!(sizes) };
        }
        Ok(())
    }

    /// Checks an item against the bundle. It may allow fewer sizes, or more.
    pub fn new(item: &Value, tensors: &[TensorInfo], is_batched: bool) -> Result<Self> {
        let position = position_of(item, tensors)?;
        let info = tensors[position].clone();
        let (type_name, data_type) = data_type(&info)?;
        let own = sizes(&info, is_batched);
        let listed = sizes_in(item);
        let has_extra_axis = own.is_empty() && listed == [1];
        let agrees = |(&own, &listed)| own == listed || own == ANY_SIZE || listed == ANY_SIZE;
        let has_shape = own.len() == listed.len() && own.iter().zip(&listed).all(agrees);
        if item["data_type"] != type_name || !(has_shape || has_extra_axis) {
            let found = item["data_type"].as_str().unwrap_or_default();
            return Err(Error::argument(format!(
                "the configuration gives {:?} as {found} {listed:?}, expected {type_name} {own:?}: \
                 the bundle has {info}",
                info.name
            )));
        }
        Ok(Self { info, position, data_type, has_extra_axis })
    }
}

pub fn position_of(item: &Value, tensors: &[TensorInfo]) -> Result<usize> {
    tensors.iter().position(|info| item["name"] == *info.name).ok_or_else(|| {
        let names = Vec::from_iter(tensors.iter().map(|info| &info.name));
        Error::argument(format!(
            "the configuration lists {}, expected one of {names:?}",
            item["name"]
        ))
    })
}

/// What the back end sees of an item's shape, which a `reshape` decides if there is one.
pub fn sizes_in(item: &Value) -> Vec<i64> {
    listed_sizes(item.get("reshape").map_or(&item["dims"], |reshape| &reshape["shape"]))
}

fn listed_sizes(list: &Value) -> Vec<i64> {
    list.as_array().into_iter().flatten().filter_map(Value::as_i64).collect()
}

/// A configuration leaves out the batch's axis.
fn sizes(info: &TensorInfo, is_batched: bool) -> Vec<i64> {
    let size = |dimension: &Dimension| match *dimension {
        Dimension::Fixed(size @ 1..) => size as i64,
        _ => ANY_SIZE,
    };
    info.shape.iter().skip(is_batched.into()).map(size).collect()
}

fn data_type(info: &TensorInfo) -> Result<(&'static str, c_int)> {
    let found = DATA_TYPES.iter().find(|(element, ..)| *element == info.element);
    let missing = || Error::argument(format!("Triton has no type for {info}"));
    found.map(|&(_, name, number)| (name, number)).ok_or_else(missing)
}
