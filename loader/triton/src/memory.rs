//! Memory that Triton lends, and copies between its devices.

use crate::error::Result;
use migx_loader::{Device, DeviceMemory, ElementType, Options, OutputBuffer, Tensor, TensorView};
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::c_void;

/// Some bytes on some device. It does not keep them alive.
#[derive(Clone, Copy)]
pub struct Region {
    pub device: Device,
    pub address: *mut c_void,
    pub bytes: usize,
}

impl Region {
    pub fn of_host(bytes: &mut [u8]) -> Self {
        Self { device: Device::Cpu, address: bytes.as_mut_ptr().cast(), bytes: bytes.len() }
    }

    pub fn of_tensor(tensor: &Tensor) -> Self {
        let bytes = tensor.element().bytes(tensor.shape()).expect("the tensor exists");
        Self { device: tensor.device(), address: tensor.as_ptr(), bytes }
    }

    /// Cuts off the first bytes, and returns them.
    pub fn take(&mut self, bytes: usize) -> Self {
        let first = Self { bytes, ..*self };
        self.bytes = self.bytes.checked_sub(bytes).expect("the region has the bytes");
        self.address = self.address.wrapping_byte_add(bytes);
        first
    }

    /// # Safety
    ///
    /// The bytes stay valid and unchanged while the view lives.
    pub unsafe fn view(self, element: ElementType, shape: &[usize]) -> TensorView<'_> {
        // SAFETY: the caller's promise.
        unsafe { TensorView::from_raw(element, shape, self.device, self.address, self.bytes) }
    }

    /// # Safety
    ///
    /// The bytes stay valid, and nothing else uses them, while the buffer lives.
    pub unsafe fn buffer<'data>(self) -> OutputBuffer<'data> {
        // SAFETY: the caller's promise.
        unsafe { OutputBuffer::from_raw(self.device, self.address, self.bytes) }
    }
}

/// An input in one piece, with the memory that it was gathered in, if it had to be.
pub struct Gathered {
    pub region: Region,
    _copy: Option<Tensor>,
}

/// Reaches any device that Triton keeps a tensor on, which need not be the model's.
pub struct Copier {
    options: Options,
    devices: HashMap<Device, DeviceMemory>,
}

impl Copier {
    pub fn new(options: &Options) -> Self {
        Self { options: options.clone(), devices: HashMap::new() }
    }

    fn memory(&mut self, device: Device) -> Result<&DeviceMemory> {
        Ok(match self.devices.entry(device) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(DeviceMemory::open(device, &self.options, 0)?),
        })
    }

    /// # Safety
    ///
    /// Both regions are valid, and nothing else writes either or reads the second.
    pub unsafe fn copy(&mut self, from: Region, to: Region) -> Result {
        let device = if from.device == Device::Cpu { to.device } else { from.device };
        // SAFETY: the caller's promise, and the stop between two GPUs is this function's own.
        unsafe {
            if ![Device::Cpu, device].contains(&to.device) {
                let mut stop = vec![0; from.bytes];
                let stop = Region::of_host(&mut stop);
                return self.copy(from, stop).and_then(|()| self.copy(stop, to));
            }
            let shape = [from.bytes];
            Ok(self.memory(device)?.copy(from.view(ElementType::U8, &shape), to.buffer(), None)?)
        }
    }

    /// Joins the pieces where a run on `device` can read them. One that is there already stays.
    ///
    /// # Safety
    ///
    /// The pieces are valid, and nothing writes them.
    pub unsafe fn gather(&mut self, pieces: &[Region], device: Device) -> Result<Gathered> {
        let is_there = pieces.iter().all(|piece| piece.device == device);
        let place = if is_there { device } else { Device::Cpu };
        if let [only] = *pieces
            && only.device == place
        {
            return Ok(Gathered { region: only, _copy: None });
        }
        let bytes = pieces.iter().map(|piece| piece.bytes).sum();
        let copy = self.memory(place)?.allocate(ElementType::U8, vec![bytes])?;
        let region = Region::of_tensor(&copy);
        let mut rest = region;
        for &piece in pieces {
            // SAFETY: the caller's promise, and the copy is new.
            unsafe { self.copy(piece, rest.take(piece.bytes)) }?;
        }
        Ok(Gathered { region, _copy: Some(copy) })
    }
}
