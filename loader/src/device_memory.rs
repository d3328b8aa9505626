//! A device's memory apart from any session. For the Python package alone.

use crate::backend::{Backend, Command};
use crate::recycler::Recycler;
use crate::view::Region;
use crate::{
    Device, ElementType, Error, Options, OutputBuffer, Result, Stream, Tensor, TensorView,
};
use crate::{cpu, gpu};
use std::sync::Arc;

pub struct DeviceMemory(Arc<dyn Backend>);

impl DeviceMemory {
    pub fn open(device: Device, options: &Options) -> Result<Self> {
        if device == Device::Cpu { cpu::open(Some(1)) } else { gpu::open(device, options) }
            .map(Self)
    }

    /// On a GPU, its elements are undefined.
    pub fn allocate(&self, element: ElementType, shape: Vec<usize>) -> Result<Tensor> {
        let bytes =
            element.bytes(&shape).ok_or_else(|| Error::argument("the tensor is too large"))?;
        Ok(Tensor { element, shape, bytes, block: Recycler::new(self.0.clone(), 0).take(bytes)? })
    }

    /// Each side is on this device or on the host.
    pub fn copy(&self, from: TensorView, to: OutputBuffer) -> Result<()> {
        copy(&*self.0, from.region, to.region)
    }
}

/// Copies between valid regions of one length, and waits.
pub(crate) fn copy(backend: &dyn Backend, from: Region, to: Region) -> Result<()> {
    let is_reached = |region: Region| [Device::Cpu, backend.device()].contains(&region.device);
    if from.bytes != to.bytes || from.overlaps(to) || !is_reached(from) || !is_reached(to) {
        return Err(Error::argument(format!(
            "cannot copy {} bytes on {} to {} bytes on {}; they must be as long, apart, and on one \
             GPU at most",
            from.bytes, from.device, to.bytes, to.device
        )));
    }
    if from.bytes == 0 {
        return Ok(());
    }
    // SAFETY: the regions are valid and apart, and only those on the host become slices.
    unsafe {
        match (from.device, to.device) {
            (Device::Cpu, Device::Cpu) => {
                to.as_mut_slice().copy_from_slice(from.as_slice());
                return Ok(());
            }
            (Device::Cpu, _) => return backend.upload(&[(to.address, from.as_slice())]),
            (_, Device::Cpu) => return backend.download(from.address, to.as_mut_slice()),
            _ => {}
        }
    }
    let command = Command::Copy { from: from.address, to: to.address, bytes: from.bytes };
    let mut queue = backend.queue()?;
    // Work on the default stream may still write the one, or read the other.
    queue.begin(Some(Stream(0)))?;
    let copied = queue.submit(&[command]).and_then(|()| queue.synchronize());
    queue.end();
    copied
}
