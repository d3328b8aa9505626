//! A device's memory apart from any session, for a host that keeps its own tensors there.

use crate::backend::{Command, Queue};
use crate::recycler::Recycler;
use crate::{
    Device, ElementType, Error, Options, OutputBuffer, Result, Stream, Tensor, TensorView,
};
use crate::{cpu, gpu};
use std::sync::{Arc, Mutex};

pub struct DeviceMemory {
    device: Device,
    recycler: Arc<Recycler>,
    queue: Mutex<Box<dyn Queue>>,
}

impl DeviceMemory {
    /// Up to `spares` blocks of dropped tensors are kept for later ones.
    pub fn open(device: Device, options: &Options, spares: usize) -> Result<Self> {
        let backend = match device {
            Device::Cpu => cpu::open(Some(1))?,
            _ => gpu::open(device, options)?,
        };
        let queue = Mutex::new(backend.queue()?);
        Ok(Self { device, recycler: Recycler::new(backend, spares), queue })
    }

    /// On a GPU, its elements are undefined.
    pub fn allocate(&self, element: ElementType, shape: Vec<usize>) -> Result<Tensor> {
        let bytes =
            element.bytes(&shape).ok_or_else(|| Error::argument("the tensor is too large"))?;
        Ok(Tensor { element, shape, bytes, block: self.recycler.take(bytes)? })
    }

    /// Copies after the work on `stream`, or else on the default one, and waits.
    /// Each side is on this device or on the host.
    pub fn copy(&self, from: TensorView, to: OutputBuffer, stream: Option<Stream>) -> Result<()> {
        let from = from.region;
        let to = to.region;
        let is_reached = |device| device == Device::Cpu || device == self.device;
        let refuse = |reason: &str| {
            Err(Error::argument(format!(
                "cannot copy {} bytes on {} to {} bytes on {}: {reason}",
                from.bytes, from.device, to.bytes, to.device
            )))
        };
        if from.bytes != to.bytes {
            return refuse("they differ in length");
        } else if !is_reached(from.device) || !is_reached(to.device) {
            return refuse("they must be on one GPU at most");
        } else if from.bytes == 0 {
            return Ok(());
        } else if from.address == 0 || to.address == 0 {
            return refuse("one has no memory, so the device may be full");
        } else if from.device == to.device && from.address == to.address {
            return Ok(());
        } else if from.overlaps(to) {
            return refuse("they overlap");
        }

        let mut queue = crate::lock(&self.queue);
        queue.begin((self.device != Device::Cpu).then(|| stream.unwrap_or(Stream(0))))?;
        // SAFETY: the regions are valid and apart, and only those on the host become slices.
        let queued = unsafe {
            match (from.device, to.device) {
                (Device::Cpu, Device::Cpu) => {
                    to.as_mut_slice().copy_from_slice(from.as_slice());
                    Ok(())
                }
                (Device::Cpu, _) => queue.upload(from.as_slice(), to.address),
                (_, Device::Cpu) => queue.download(from.address, to.as_mut_slice()),
                _ => queue.submit(&[Command::Copy {
                    from: from.address,
                    to: to.address,
                    bytes: to.bytes,
                }]),
            }
        };
        let copied = queued.and_then(|()| queue.synchronize());
        queue.end();
        copied
    }
}
