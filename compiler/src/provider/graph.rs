//! Safe views of ONNX Runtime's graphs, nodes, attributes and values.
//!
//! All that a method gives belongs to the graph, and so lasts as long as `self`.

use super::abi::*;
use super::runtime::{Owned, api, array, check, get, is_at_least, text};
use crate::failure::Result;
use std::ffi::c_char;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

type Getter<Owner, T> = unsafe fn(&OrtApi, *const Owner, *mut T) -> Status;
type Filler<Owner, Item> = unsafe fn(&OrtApi, *const Owner, *mut *const Item, usize) -> Status;

/// `getter` is one of the table's functions, which take any valid owner.
fn read<Owner, T: Copy>(owner: &Owner, getter: Getter<Owner, T>) -> Result<T> {
    // SAFETY: the contract. Those functions give numbers, bools and pointers.
    unsafe { get(|result| getter(api(), owner, result)) }
}

fn name<Owner>(owner: &Owner, getter: Getter<Owner, *const c_char>) -> Result<&str> {
    // SAFETY: the string belongs to the owner.
    unsafe { text(read(owner, getter)?) }
}

/// `None` stands for an optional input or output that is left out.
fn list<Owner, Item>(
    owner: &Owner,
    count: Getter<Owner, usize>,
    fill: Filler<Owner, Item>,
) -> Result<Vec<Option<&Item>>> {
    let mut items = vec![null(); read(owner, count)?];
    // SAFETY: there is room for the items, which belong to the owner.
    unsafe {
        check(fill(api(), owner, items.as_mut_ptr(), items.len()))?;
        Ok(items.into_iter().map(|item| item.as_ref()).collect())
    }
}

fn present<Item>(items: Vec<Option<&Item>>) -> Vec<&Item> {
    items.into_iter().flatten().collect()
}

impl OrtGraph {
    /// Each comes after those that it reads.
    pub fn nodes(&self) -> Result<Vec<&OrtNode>> {
        list(self, OrtApi::Graph_GetNumNodes, OrtApi::Graph_GetNodes).map(present)
    }

    pub fn inputs(&self) -> Result<Vec<&OrtValueInfo>> {
        list(self, OrtApi::Graph_GetNumInputs, OrtApi::Graph_GetInputs).map(present)
    }

    pub fn outputs(&self) -> Result<Vec<&OrtValueInfo>> {
        list(self, OrtApi::Graph_GetNumOutputs, OrtApi::Graph_GetOutputs).map(present)
    }

    pub fn initializers(&self) -> Result<Vec<&OrtValueInfo>> {
        list(self, OrtApi::Graph_GetNumInitializers, OrtApi::Graph_GetInitializers).map(present)
    }

    /// Whether it is the branch or the body of a node. 1.23 names no parent, so there this is only
    /// known of a graph that reads a value from around it.
    pub fn is_nested(&self) -> Result<bool> {
        if is_at_least(24) {
            return Ok(!read(self, OrtApi::Graph_GetParentNode)?.is_null());
        }
        for node in self.nodes()? {
            for value in present(node.inputs()?).into_iter().chain(node.implicit_inputs()?) {
                if read(value, OrtApi::ValueInfo_IsFromOuterScope)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Each domain, with its version.
    pub fn opsets(&self) -> Result<Vec<(&str, i64)>> {
        let count = read(self, OrtApi::Graph_GetNumOperatorSets)?;
        let mut domains = vec![null(); count];
        let mut versions = vec![0; count];
        // SAFETY: both arrays have room, and the strings belong to the graph.
        unsafe {
            check(api().Graph_GetOperatorSets(
                self,
                domains.as_mut_ptr(),
                versions.as_mut_ptr(),
                count,
            ))?;
            let opsets = domains.into_iter().zip(versions);
            opsets.map(|(domain, version)| Ok((text(domain)?, version))).collect()
        }
    }

    /// `None` for a model that came from memory.
    pub fn model_path(&self) -> Result<Option<PathBuf>> {
        let start = read(self, OrtApi::Graph_GetModelPath)?;
        // SAFETY: the path belongs to the graph, and ends with a zero.
        let letters = unsafe {
            let length = (0..).take_while(|&position| *start.add(position) != 0).count();
            array(start, length)
        };
        #[cfg(windows)]
        let path: std::ffi::OsString = std::os::windows::ffi::OsStringExt::from_wide(letters);
        #[cfg(unix)]
        let path: &std::ffi::OsStr =
            std::os::unix::ffi::OsStrExt::from_bytes(bytemuck::cast_slice(letters));
        Ok((!path.is_empty()).then(|| path.into()))
    }
}

impl OrtNode {
    pub fn name(&self) -> Result<&str> {
        name(self, OrtApi::Node_GetName)
    }

    pub fn operator(&self) -> Result<&str> {
        name(self, OrtApi::Node_GetOperatorType)
    }

    pub fn domain(&self) -> Result<&str> {
        name(self, OrtApi::Node_GetDomain)
    }

    /// The provider that has taken it; empty if none has.
    pub fn provider(&self) -> Result<&str> {
        name(self, OrtApi::Node_GetEpName)
    }

    pub fn inputs(&self) -> Result<Vec<Option<&OrtValueInfo>>> {
        list(self, OrtApi::Node_GetNumInputs, OrtApi::Node_GetInputs)
    }

    pub fn outputs(&self) -> Result<Vec<Option<&OrtValueInfo>>> {
        list(self, OrtApi::Node_GetNumOutputs, OrtApi::Node_GetOutputs)
    }

    /// The values that its graphs take from around it.
    pub fn implicit_inputs(&self) -> Result<Vec<&OrtValueInfo>> {
        list(self, OrtApi::Node_GetNumImplicitInputs, OrtApi::Node_GetImplicitInputs).map(present)
    }

    pub fn attributes(&self) -> Result<Vec<&OrtOpAttr>> {
        list(self, OrtApi::Node_GetNumAttributes, OrtApi::Node_GetAttributes).map(present)
    }

    /// Its branches or its body, each with the name of the attribute.
    pub fn graphs(&self) -> Result<Vec<(&str, &OrtGraph)>> {
        let count = read(self, OrtApi::Node_GetNumSubgraphs)?;
        let mut graphs = vec![null(); count];
        let mut names = vec![null(); count];
        // SAFETY: both arrays have room, and what they then hold belongs to the node.
        unsafe {
            check(api().Node_GetSubgraphs(self, graphs.as_mut_ptr(), count, names.as_mut_ptr()))?;
            names.into_iter().zip(graphs).map(|(name, graph)| Ok((text(name)?, &*graph))).collect()
        }
    }
}

/// An empty name stands for a value that is left out, as in an ONNX file.
pub fn names(values: Vec<Option<&OrtValueInfo>>) -> Result<Vec<&str>> {
    values.into_iter().map(|value| value.map_or(Ok(""), OrtValueInfo::name)).collect()
}

impl OrtOpAttr {
    pub fn name(&self) -> Result<&str> {
        name(self, OrtApi::OpAttr_GetName)
    }

    pub fn kind(&self) -> Result<OrtOpAttrType> {
        read(self, OrtApi::OpAttr_GetType)
    }

    /// The numbers or the bytes that it holds. In a list, each string ends with a zero.
    pub fn contents<T: bytemuck::Pod>(&self) -> Result<Vec<T>> {
        let kind = self.kind()?;
        let mut bytes = 0;
        // SAFETY: with no room, the call only tells the length, and reports that as a failure.
        let _ = unsafe { check(api().ReadOpAttr(self, kind, null_mut(), 0, &mut bytes)) };
        let mut items = vec![T::zeroed(); bytes / size_of::<T>()];
        let room = size_of_val(&items[..]);
        // SAFETY: the items have this much room, and any bytes are valid ones.
        unsafe {
            check(api().ReadOpAttr(self, kind, items.as_mut_ptr().cast(), room, &mut bytes))
        }?;
        Ok(items)
    }

    pub fn tensor(&self) -> Result<Owned<OrtValue>> {
        // SAFETY: the contract. The value is a new one.
        unsafe {
            let create = |result| api().OpAttr_GetTensorAttributeAsOrtValue(self, result);
            Owned::new(create, OrtApi::ReleaseValue)
        }
    }
}

impl OrtValueInfo {
    pub fn name(&self) -> Result<&str> {
        name(self, OrtApi::GetValueInfoName)
    }

    /// Whether it is an initializer that no run can replace.
    pub fn is_constant(&self) -> Result<bool> {
        read(self, OrtApi::ValueInfo_IsConstantInitializer)
    }

    pub fn initializer(&self) -> Result<Option<&OrtValue>> {
        // SAFETY: the tensor belongs to the graph.
        Ok(unsafe { read(self, OrtApi::ValueInfo_GetInitializerValue)?.as_ref() })
    }

    /// `None` if it is no tensor, or if ONNX Runtime does not know what it is.
    pub fn tensor_type(&self) -> Option<&OrtTensorTypeAndShapeInfo> {
        // SAFETY: the type belongs to the value.
        let info = unsafe { read(self, OrtApi::GetValueInfoTypeInfo).ok()?.as_ref() }?;
        if read(info, OrtApi::GetOnnxTypeFromTypeInfo).ok()? != ONNX_TYPE_TENSOR {
            return None;
        }
        // SAFETY: it is a part of that type.
        unsafe { read(info, OrtApi::CastTypeInfoToTensorInfo).ok()?.as_ref() }
    }
}
