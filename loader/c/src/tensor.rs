//! Tensors as C describes them.

use crate::pointer::{array, c_string, free, text};
use crate::status::{Failure, Result};
use migx_loader::{Device, ElementType, Tensor, TensorInfo, TensorView};
use std::ffi::{CString, c_char, c_void};

/// Element types have ONNX's numbers. Those under 8 bits are packed, lowest bits first.
pub const MIGX_FLOAT32: u32 = 1;
pub const MIGX_UINT8: u32 = 2;
pub const MIGX_INT8: u32 = 3;
pub const MIGX_UINT16: u32 = 4;
pub const MIGX_INT16: u32 = 5;
pub const MIGX_INT32: u32 = 6;
pub const MIGX_INT64: u32 = 7;
pub const MIGX_BOOL: u32 = 9;
pub const MIGX_FLOAT16: u32 = 10;
pub const MIGX_FLOAT64: u32 = 11;
pub const MIGX_UINT32: u32 = 12;
pub const MIGX_UINT64: u32 = 13;
pub const MIGX_BFLOAT16: u32 = 16;
pub const MIGX_FLOAT8_E4M3FN: u32 = 17;
pub const MIGX_FLOAT8_E4M3FNUZ: u32 = 18;
pub const MIGX_FLOAT8_E5M2: u32 = 19;
pub const MIGX_FLOAT8_E5M2FNUZ: u32 = 20;
pub const MIGX_UINT4: u32 = 21;
pub const MIGX_INT4: u32 = 22;
pub const MIGX_FLOAT4_E2M1: u32 = 23;
pub const MIGX_FLOAT8_E8M0: u32 = 24;
pub const MIGX_UINT2: u32 = 25;
pub const MIGX_INT2: u32 = 26;
pub const MIGX_FLOAT6_E2M3: u32 = 27;
pub const MIGX_FLOAT6_E3M2: u32 = 28;

const ELEMENTS: [(u32, ElementType); 25] = [
    (MIGX_FLOAT32, ElementType::F32),
    (MIGX_UINT8, ElementType::U8),
    (MIGX_INT8, ElementType::I8),
    (MIGX_UINT16, ElementType::U16),
    (MIGX_INT16, ElementType::I16),
    (MIGX_INT32, ElementType::I32),
    (MIGX_INT64, ElementType::I64),
    (MIGX_BOOL, ElementType::Bool),
    (MIGX_FLOAT16, ElementType::F16),
    (MIGX_FLOAT64, ElementType::F64),
    (MIGX_UINT32, ElementType::U32),
    (MIGX_UINT64, ElementType::U64),
    (MIGX_BFLOAT16, ElementType::BF16),
    (MIGX_FLOAT8_E4M3FN, ElementType::F8E4M3Fn),
    (MIGX_FLOAT8_E4M3FNUZ, ElementType::F8E4M3Fnuz),
    (MIGX_FLOAT8_E5M2, ElementType::F8E5M2),
    (MIGX_FLOAT8_E5M2FNUZ, ElementType::F8E5M2Fnuz),
    (MIGX_UINT4, ElementType::U4),
    (MIGX_INT4, ElementType::I4),
    (MIGX_FLOAT4_E2M1, ElementType::F4E2M1),
    (MIGX_FLOAT8_E8M0, ElementType::F8E8M0),
    (MIGX_UINT2, ElementType::U2),
    (MIGX_INT2, ElementType::I2),
    (MIGX_FLOAT6_E2M3, ElementType::F6E2M3),
    (MIGX_FLOAT6_E3M2, ElementType::F6E3M2),
];

pub(crate) fn element_number(element: ElementType) -> u32 {
    ELEMENTS.iter().find(|pair| pair.1 == element).map_or(0, |pair| pair.0)
}

/// The kinds of device.
pub const MIGX_CPU: u32 = 0;
pub const MIGX_CUDA: u32 = 1;
pub const MIGX_HIP: u32 = 2;

/// All zero is the host.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct DeviceId {
    /// MIGX_CPU, MIGX_CUDA or MIGX_HIP.
    pub kind: u32,
    pub index: u32,
}

impl DeviceId {
    pub(crate) fn of(device: Device) -> Self {
        match device {
            Device::Cuda(index) => Self { kind: MIGX_CUDA, index },
            Device::Hip(index) => Self { kind: MIGX_HIP, index },
            _ => Self { kind: MIGX_CPU, index: 0 },
        }
    }

    pub(crate) fn device(self) -> Result<Device> {
        match self.kind {
            MIGX_CPU => Ok(Device::Cpu),
            MIGX_CUDA => Ok(Device::Cuda(self.index)),
            MIGX_HIP => Ok(Device::Hip(self.index)),
            kind => Err(Failure::argument(format!(
                "found device kind {kind}, expected MIGX_CPU, MIGX_CUDA or MIGX_HIP"
            ))),
        }
    }
}

/// A dense, row-major tensor. It owns nothing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawTensor {
    /// Which input this is; null for the input at its own position.
    pub name: *const c_char,
    /// MIGX_FLOAT32 and so on.
    pub element: u32,
    pub rank: usize,
    pub shape: *const usize,
    /// An input is never written.
    pub data: *mut c_void,
    pub bytes: usize,
    /// Where `data` points.
    pub device: DeviceId,
}

impl RawTensor {
    unsafe fn view<'call>(&self) -> Result<TensorView<'call>> {
        let Some(&(_, element)) = ELEMENTS.iter().find(|pair| pair.0 == self.element) else {
            let message =
                format!("found element type {}, expected MIGX_FLOAT32 or its like", self.element);
            return Err(Failure::argument(message));
        };
        // SAFETY: the library's contract covers the fields; the loader checks a null `data`.
        unsafe {
            let shape = array(self.shape, self.rank, "shape")?;
            let view =
                TensorView::from_raw(element, shape, self.device.device()?, self.data, self.bytes);
            Ok(if self.name.is_null() { view } else { view.named(text(self.name, "name")?) })
        }
    }
}

pub(crate) unsafe fn views<'call>(
    inputs: *const RawTensor,
    count: usize,
) -> Result<Vec<TensorView<'call>>> {
    // SAFETY: the library's contract.
    unsafe { array(inputs, count, "inputs")?.iter().map(|input| input.view()).collect() }
}

/// The outputs of one run, which own their memory.
pub struct Outputs {
    described: Vec<RawTensor>,
    _owned: (Vec<Tensor>, Vec<CString>),
}

impl Outputs {
    pub(crate) fn new(tensors: Vec<Tensor>, infos: &[TensorInfo]) -> Self {
        let names: Vec<_> = infos.iter().map(|info| c_string(&info.name)).collect();
        let describe = |(tensor, name): (&Tensor, &CString)| RawTensor {
            name: name.as_ptr(),
            element: element_number(tensor.element()),
            rank: tensor.shape().len(),
            shape: tensor.shape().as_ptr(),
            data: tensor.as_ptr(),
            bytes: tensor.element().bytes(tensor.shape()).unwrap_or(0),
            device: DeviceId::of(tensor.device()),
        };
        Self {
            described: tensors.iter().zip(&names).map(describe).collect(),
            _owned: (tensors, names),
        }
    }
}

/// The output at a position, or null past the last. It is valid until the outputs are freed.
/// A copy with the input's name feeds it to a later run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_outputs_get(
    outputs: *const Outputs,
    position: usize,
) -> *const RawTensor {
    // SAFETY: the library's contract.
    let output = unsafe { outputs.as_ref() }.and_then(|outputs| outputs.described.get(position));
    output.map_or(std::ptr::null(), std::ptr::from_ref)
}

/// The application's own queued work on the outputs must be complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_outputs_free(outputs: *mut Outputs) {
    // SAFETY: the library's contract.
    unsafe { free(outputs) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_element_type_has_a_number() {
        assert!(ElementType::ALL.iter().all(|&element| element_number(element) != 0));
    }
}
