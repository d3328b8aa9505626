//! ONNX Runtime's tensors: their types, and where their data lies.

use super::abi::*;
use super::runtime::{Owned, api, check, get, is_at_least, provider_api, text};
use crate::failure::{Explain, Result, fail};
use migx_loader::Device;
use std::ffi::c_void;

/// Their numbers on the PCI bus, by which ONNX Runtime knows them.
pub const NVIDIA: u32 = 0x10de;
pub const AMD: u32 = 0x1002;

impl OrtTensorTypeAndShapeInfo {
    /// ONNX's number for the element type.
    pub fn element(&self) -> Result<i32> {
        // SAFETY: the contract.
        Ok(match unsafe { get(|result| api().GetTensorElementType(self, result)) }? {
            // ONNX Runtime numbers uint2, int2 and float8e8m0 in an order of its own.
            24 => 25,
            25 => 26,
            26 => 24,
            same => same,
        })
    }

    /// Negative where a size is unknown.
    pub fn sizes(&self) -> Result<Vec<i64>> {
        // SAFETY: the contract. The array has room for every axis.
        unsafe {
            let mut sizes = vec![0; get(|rank| api().GetDimensionsCount(self, rank))?];
            check(api().GetDimensions(self, sizes.as_mut_ptr(), sizes.len()))?;
            Ok(sizes)
        }
    }

    /// Each axis's size and name, or `None` if not even the rank is known.
    pub fn dimensions(&self) -> Result<Option<Vec<(i64, &str)>>> {
        let sizes = self.sizes()?;
        // 1.23 describes a scalar just as it does a tensor of unknown rank.
        // SAFETY: the table has this function since 1.24.
        let has_shape = is_at_least(24) && unsafe { api().TensorTypeAndShape_HasShape(self) };
        if sizes.is_empty() && !has_shape {
            return Ok(None);
        }
        let mut names = vec![std::ptr::null(); sizes.len()];
        // SAFETY: the array has room for every axis, and the names belong to `self`.
        unsafe {
            check(api().GetSymbolicDimensions(self, names.as_mut_ptr(), names.len()))?;
            sizes.into_iter().zip(names).map(|(size, name)| Ok(Some((size, text(name)?)))).collect()
        }
    }
}

/// Some bytes on some device.
#[derive(Clone, Copy)]
pub struct Region {
    pub device: Device,
    pub data: *mut c_void,
    pub bytes: usize,
}

impl OrtValue {
    pub fn tensor_type(&self) -> Result<Owned<OrtTensorTypeAndShapeInfo>> {
        // SAFETY: the contract. The description is a new one.
        unsafe {
            let create = |result| api().GetTensorTypeAndShape(self, result);
            Owned::new(create, OrtApi::ReleaseTensorTypeAndShapeInfo)
        }
    }

    /// The data of a tensor of numbers. Only that of an output may be written.
    pub fn region(&self) -> Result<Region> {
        // SAFETY: the contract.
        unsafe {
            let data = get(|result| api().GetTensorData(self, result))?.cast_mut();
            let bytes = get(|result| api().GetTensorSizeInBytes(self, result))?;
            let Some(device) = (*provider_api().Value_GetMemoryDevice(self)).device() else {
                fail!("a tensor is neither on the host nor on a GPU of NVIDIA or AMD");
            };
            Ok(Region { device, data, bytes })
        }
    }
}

impl OrtMemoryDevice {
    /// Pinned memory counts as the host's.
    pub fn device(&self) -> Option<Device> {
        let api = provider_api();
        // SAFETY: the contract.
        unsafe {
            let kind = api.MemoryDevice_GetDeviceType(self);
            let is_pinned = api.MemoryDevice_GetMemoryType(self) != OrtDeviceMemoryType_DEFAULT;
            let index = api.MemoryDevice_GetDeviceId(self);
            match api.MemoryDevice_GetVendorId(self) {
                _ if kind == OrtMemoryInfoDeviceType_CPU || is_pinned => Some(Device::Cpu),
                NVIDIA if kind == OrtMemoryInfoDeviceType_GPU => Some(Device::Cuda(index)),
                AMD if kind == OrtMemoryInfoDeviceType_GPU => Some(Device::Hip(index)),
                _ => None,
            }
        }
    }
}

impl OrtKernelContext {
    pub fn input(&self, position: usize) -> Result<&OrtValue> {
        // SAFETY: the contract. The value lasts for the run.
        let value =
            unsafe { get(|value| api().KernelContext_GetInput(self, position, value))?.as_ref() };
        value.ok_or("it is missing").explain(|| format!("input {position}"))
    }

    /// Makes an output, or takes the one that the application has bound.
    pub fn output(&self, position: usize, shape: &[usize]) -> Result<&OrtValue> {
        let shape: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
        let context = std::ptr::from_ref(self).cast_mut();
        // SAFETY: the contract. The context is opaque, so no reference covers what this changes.
        let value = unsafe {
            get(|value| {
                api().KernelContext_GetOutput(context, position, shape.as_ptr(), shape.len(), value)
            })?
            .as_ref()
        };
        value.ok_or("it is missing").explain(|| format!("output {position}"))
    }

    /// The stream on which other providers queue this run's work for the GPU, or null.
    pub fn stream(&self) -> Result<*mut c_void> {
        // SAFETY: the contract.
        unsafe { get(|stream| api().KernelContext_GetGPUComputeStream(self, stream)) }
    }
}
