//! Tensors that the loader owns.

use crate::backend::Command;
use crate::recycler::{RecycledMemory, Recycler};
use crate::view::Region;
use crate::{Device, Element, ElementType, Error, OutputBuffer, Result, Stream, TensorView, cpu};
use std::ffi::c_void;
use std::marker::PhantomData;

/// A dense, row-major tensor on the host or on a device. It may outlive its session.
pub struct Tensor {
    pub(crate) element: ElementType,
    pub(crate) shape: Vec<usize>,
    pub(crate) bytes: usize,
    pub(crate) block: RecycledMemory,
}

impl Tensor {
    pub fn element(&self) -> ElementType {
        self.element
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn device(&self) -> Device {
        self.block.backend().device()
    }

    /// The address of the first element, on the tensor's device. It is aligned to 256 bytes.
    pub fn as_ptr(&self) -> *mut c_void {
        self.block.address() as *mut c_void
    }

    /// The elements of a host tensor.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if T::TYPE != self.element {
            let message = format!("the tensor holds {}, not {}", self.element, T::TYPE);
            return Err(Error::argument(message));
        }
        let bytes = self.as_bytes()?;
        if T::TYPE == ElementType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Err(Error::argument("a bool is neither 0 nor 1; read it with `as_bytes`"));
        }
        // SAFETY: the block is aligned for every element, and all these bytes are valid ones.
        Ok(unsafe {
            std::slice::from_raw_parts(self.as_ptr().cast(), bytes.len() / size_of::<T>())
        })
    }

    /// The bytes of a host tensor.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        match self.device() {
            // SAFETY: host blocks start zeroed, and only `as_output` lets a run write this one.
            Device::Cpu => Ok(unsafe { self.region().as_slice() }),
            device => Err(Error::argument(format!(
                "the tensor is on {device}; copy it to the host with `to_bytes`"
            ))),
        }
    }

    /// Copies the bytes to the host, from any device.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.bytes).map_err(|_| Error::out_of_host_memory(self.bytes))?;
        bytes.resize(self.bytes, 0);
        if !bytes.is_empty() {
            self.block.backend().download(self.block.address(), &mut bytes)?;
        }
        Ok(bytes)
    }

    /// A copy on the tensor's own device, or on the host. For the Python package alone.
    #[doc(hidden)]
    pub fn duplicate(&self, to_host: bool) -> Result<Self> {
        let Self { element, bytes, .. } = *self;
        let host = || cpu::open(Some(1)).map(|backend| Recycler::new(backend, 0));
        let recycler = if to_host { host()? } else { self.block.recycler().clone() };
        let copy = Self { element, shape: self.shape.clone(), bytes, block: recycler.take(bytes)? };
        if bytes == 0 {
            return Ok(copy);
        }
        let backend = self.block.backend();
        if copy.device() == Device::Cpu {
            // SAFETY: the block is initialised host memory of this length, and nothing else has it.
            let to = unsafe { std::slice::from_raw_parts_mut(copy.as_ptr().cast(), bytes) };
            backend.download(self.block.address(), to)?;
            return Ok(copy);
        }
        let command = Command::Copy { from: self.block.address(), to: copy.block.address(), bytes };
        let mut queue = backend.queue()?;
        // Work on the default stream may still write the tensor, or read the recycled block.
        queue.begin(Some(Stream(0)))?;
        let copied = queue.submit(&[command]).and_then(|()| queue.synchronize());
        queue.end();
        copied.map(|()| copy)
    }

    /// Lends the tensor to a run as an input. It stays on its device.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { name: None, element: self.element, shape: &self.shape, region: self.region() }
    }

    /// Lends the tensor's memory to a run as an output. The tensor keeps its shape.
    pub fn as_output(&mut self) -> OutputBuffer<'_> {
        OutputBuffer { element: Some(self.element), region: self.region(), borrow: PhantomData }
    }

    fn region(&self) -> Region {
        Region { device: self.device(), address: self.block.address(), bytes: self.bytes }
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Tensor({}{:?} on {})", self.element, self.shape, self.device())
    }
}
