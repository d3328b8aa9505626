//! DLPack capsules, in the unversioned form and in version 1.

use crate::argument_error;
use crate::tensor::Description;
use migx_loader::{Device, ElementType, Tensor};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_PINNED: i32 = 3;
const ROCM: i32 = 10;
const ROCM_PINNED: i32 = 11;

const READ_ONLY: u64 = 1;
pub const IS_COPY: u64 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceId {
    pub kind: i32,
    pub index: i32,
}

impl DeviceId {
    pub fn of(device: Device) -> Self {
        match device {
            Device::Cuda(index) => Self { kind: CUDA, index: index as i32 },
            Device::Hip(index) => Self { kind: ROCM, index: index as i32 },
            _ => Self { kind: CPU, index: 0 },
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl DataType {
    /// Libraries disagree on how types under 8 bits are packed, so those are left out.
    fn of(element: ElementType) -> Option<Self> {
        use ElementType::*;
        let code = match element {
            I8 | I16 | I32 | I64 => 0,
            U8 | U16 | U32 | U64 => 1,
            F16 | F32 | F64 => 2,
            BF16 => 4,
            Bool => 6,
            F8E4M3Fn => 10,
            F8E4M3Fnuz => 11,
            F8E5M2 => 12,
            F8E5M2Fnuz => 13,
            F8E8M0 => 14,
            _ => return None,
        };
        Some(Self { code, bits: element.bits() as u8, lanes: 1 })
    }
}

/// `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Layout {
    data: *mut c_void,
    device: DeviceId,
    rank: i32,
    element: DataType,
    shape: *const i64,
    /// In elements. Null means dense.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Unversioned {
    layout: Layout,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    layout: Layout,
}

trait Managed: Sized {
    /// A consumer that takes over the tensor renames the capsule.
    const CAPSULE: &CStr;

    fn new(layout: Layout, flags: u64) -> Self;
}

impl Managed for Unversioned {
    const CAPSULE: &CStr = c"dltensor";

    fn new(layout: Layout, _flags: u64) -> Self {
        Self { layout, manager: ptr::null_mut(), deleter: Some(delete) }
    }
}

impl Managed for Versioned {
    const CAPSULE: &CStr = c"dltensor_versioned";

    fn new(layout: Layout, flags: u64) -> Self {
        Self { major: 1, minor: 1, manager: ptr::null_mut(), deleter: Some(delete), flags, layout }
    }
}

/// A capsule points to the first field, and its deleter frees the whole.
#[repr(C)]
struct Exported<M> {
    managed: M,
    _owned: (Arc<Tensor>, Vec<i64>, Vec<i64>),
}

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: only `capsule` makes tensors with this deleter, and each is deleted once.
    drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
}

/// The tensor in a capsule of this form that no consumer has taken over.
unsafe fn contents<M: Managed>(capsule: *mut ffi::PyObject) -> Option<*mut M> {
    // SAFETY: the caller passes a live object while attached to the interpreter.
    unsafe {
        let is_valid = ffi::PyCapsule_IsValid(capsule, M::CAPSULE.as_ptr()) != 0;
        is_valid.then(|| ffi::PyCapsule_GetPointer(capsule, M::CAPSULE.as_ptr()).cast())
    }
}

unsafe extern "C" fn drop_capsule<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this once for a capsule of ours, which still owns what `contents` finds.
    unsafe { contents::<M>(capsule).into_iter().for_each(|managed| delete(managed)) }
}

pub fn export(
    python: Python<'_>,
    tensor: Arc<Tensor>,
    versioned: bool,
    flags: u64,
) -> PyResult<Bound<'_, PyAny>> {
    if versioned {
        capsule::<Versioned>(python, tensor, flags)
    } else {
        capsule::<Unversioned>(python, tensor, flags)
    }
}

fn capsule<M: Managed>(
    python: Python<'_>,
    tensor: Arc<Tensor>,
    flags: u64,
) -> PyResult<Bound<'_, PyAny>> {
    let element = DataType::of(tensor.element()).ok_or_else(|| {
        PyBufferError::new_err(format!(
            "{} cannot go through DLPack; use numpy()",
            tensor.element()
        ))
    })?;
    let shape: Vec<_> = tensor.shape().iter().map(|&size| size as i64).collect();
    let strides = dense_strides(&shape);
    let layout = Layout {
        data: tensor.as_ptr(),
        device: DeviceId::of(tensor.device()),
        rank: shape.len() as i32,
        element,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let managed = M::new(layout, flags);
    let exported = Box::into_raw(Box::new(Exported { managed, _owned: (tensor, shape, strides) }));
    // SAFETY: the capsule takes over the box; if none could be made, the box is freed here.
    unsafe {
        let capsule =
            ffi::PyCapsule_New(exported.cast(), M::CAPSULE.as_ptr(), Some(drop_capsule::<M>));
        Bound::from_owned_ptr_or_err(python, capsule).inspect_err(|_| delete::<M>(exported.cast()))
    }
}

fn dense_strides(shape: &[i64]) -> Vec<i64> {
    let mut strides = vec![1_i64; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
    }
    strides
}

/// A capsule's tensor, whether it is dense, and whether writes reach its owner.
///
/// The capsule is not consumed, so the memory stays valid for as long as the capsule lives.
#[pyfunction]
pub fn describe_capsule(capsule: &Bound<PyAny>) -> PyResult<(Description, bool, bool)> {
    // SAFETY: a capsule's name promises the structure that it holds, once the version is known.
    let (layout, flags) = unsafe {
        match (contents::<Versioned>(capsule.as_ptr()), contents::<Unversioned>(capsule.as_ptr())) {
            (Some(managed), _) if (*managed).major == 1 => ((*managed).layout, (*managed).flags),
            (_, Some(managed)) => ((*managed).layout, 0),
            _ => {
                return Err(argument_error(
                    "`__dlpack__` gave no capsule of version 0 or 1".into(),
                ));
            }
        }
    };
    let sizes = |start: *const i64| match usize::try_from(layout.rank) {
        Ok(0) => Some(&[][..]),
        // SAFETY: an array that is not null has one entry for each axis.
        Ok(rank) if !start.is_null() => Some(unsafe { std::slice::from_raw_parts(start, rank) }),
        _ => None,
    };
    let shape = sizes(layout.shape).filter(|shape| shape.iter().all(|&size| size >= 0));
    let shape = shape.ok_or_else(|| argument_error("a DLPack tensor has no valid shape".into()))?;
    let is_dense = shape.contains(&0)
        || sizes(layout.strides).is_none_or(|strides| {
            let mut axes = shape.iter().zip(strides).zip(dense_strides(shape));
            axes.all(|((&size, &stride), dense)| size == 1 || stride == dense)
        });

    let element =
        ElementType::ALL.iter().find(|&&known| DataType::of(known) == Some(layout.element));
    let element = element.map_or_else(|| format!("{:?}", layout.element), ToString::to_string);
    let device = match layout.device {
        DeviceId { kind: CPU | CUDA_PINNED | ROCM_PINNED, .. } => Device::Cpu,
        DeviceId { kind: CUDA, index } => Device::Cuda(index as u32),
        DeviceId { kind: ROCM, index } => Device::Hip(index as u32),
        DeviceId { kind, .. } => {
            return Err(argument_error(format!("DLPack device type {kind} is not supported")));
        }
    };
    let shape = shape.iter().map(|&size| size as usize).collect();
    let address = (layout.data as usize).wrapping_add(layout.byte_offset as usize);
    Ok((
        (element, shape, device.to_string(), address),
        is_dense,
        flags & (READ_ONLY | IS_COPY) == 0,
    ))
}
