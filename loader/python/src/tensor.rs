//! Tensors that cross between Python and the loader.

use crate::{argument_error, dlpack, raise};
use migx_loader::{Device, ElementType, OutputBuffer, TensorView};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use std::sync::Arc;

/// Memory as Python describes it: element type, shape, device and address.
pub type Description = (String, Vec<usize>, String, usize);

/// The type that NumPy spells so. `name` is for the message.
pub fn element_named(name: &str, element: &str) -> PyResult<ElementType> {
    let known = ElementType::ALL.iter().copied().find(|known| known.name() == element);
    known
        .ok_or_else(|| argument_error(format!("{name:?} has type {element}, which no model takes")))
}

/// Memory that Python keeps alive for the length of a call.
pub struct Lent {
    name: String,
    pub element: ElementType,
    shape: Vec<usize>,
    device: Device,
    address: usize,
    bytes: usize,
}

impl Lent {
    pub fn new((name, (element, shape, device, address)): (String, Description)) -> PyResult<Self> {
        let element = element_named(&name, &element)?;
        let bytes = element.bytes(&shape);
        let bytes = bytes.ok_or_else(|| argument_error(format!("{name:?} is too large")))?;
        Ok(Self { name, element, shape, device: device.parse().map_err(raise)?, address, bytes })
    }

    pub fn as_input(&self) -> TensorView<'_> {
        let Self { element, device, address, bytes, .. } = *self;
        // SAFETY: the Python half holds the dense array that it described, and orders the streams.
        unsafe { TensorView::from_raw(element, &self.shape, device, address as _, bytes) }
            .named(&self.name)
    }

    pub fn as_output(&self) -> OutputBuffer<'_> {
        // SAFETY: as for an input; the Python half has also checked that it is writable.
        unsafe { OutputBuffer::from_raw(self.device, self.address as _, self.bytes) }
    }
}

/// An output. DLPack capsules share it, so it may outlive this object.
#[pyclass(frozen, module = "migx._native")]
pub struct Tensor(pub Arc<migx_loader::Tensor>);

#[pymethods]
impl Tensor {
    fn describe(&self) -> Description {
        let tensor = &self.0;
        let element = tensor.element().to_string();
        let device = tensor.device().to_string();
        (element, tensor.shape().to_vec(), device, tensor.as_ptr() as usize)
    }

    fn download<'python>(&self, python: Python<'python>) -> PyResult<Bound<'python, PyByteArray>> {
        Ok(PyByteArray::new(python, &python.detach(|| self.0.to_bytes()).map_err(raise)?))
    }

    fn dlpack_device(&self) -> (i32, i32) {
        let device = dlpack::DeviceId::of(self.0.device());
        (device.kind, device.index)
    }

    fn capsule<'python>(
        &self,
        python: Python<'python>,
        versioned: bool,
    ) -> PyResult<Bound<'python, PyAny>> {
        dlpack::export(python, self.0.clone(), versioned, 0)
    }

    fn capsule_of_copy<'python>(
        &self,
        python: Python<'python>,
        versioned: bool,
        to_host: bool,
    ) -> PyResult<Bound<'python, PyAny>> {
        let copy = python.detach(|| self.0.duplicate(to_host)).map_err(raise)?;
        dlpack::export(python, Arc::new(copy), versioned, dlpack::IS_COPY)
    }
}
