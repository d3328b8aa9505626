//! The caller's memory, lent for one run.

use crate::backend::Address;
use crate::{Device, ElementType, Error, Result};
use std::ffi::c_void;
use std::marker::PhantomData;

/// A Rust type that is also a tensor's element. Other elements travel as bytes.
pub trait Element: Copy + sealed::Sealed {
    const TYPE: ElementType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $element:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const TYPE: ElementType = ElementType::$element;
        }
    )*};
}

elements!(bool => Bool, u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32);
elements!(u64 => U64, i64 => I64, f32 => F32, f64 => F64);

/// Some bytes on some device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub device: Device,
    pub address: Address,
    pub bytes: usize,
}

impl Region {
    fn host<T>(data: *const [T]) -> Self {
        let address = data.expose_provenance() as Address;
        Self { device: Device::Cpu, address, bytes: data.len() * size_of::<T>() }
    }

    pub fn overlaps(self, other: Self) -> bool {
        let end = |region: Self| region.address.saturating_add(region.bytes as u64);
        self.device == other.device && self.address.max(other.address) < end(self).min(end(other))
    }

    /// # Safety
    ///
    /// The region is initialised host memory that nothing writes to during `'data`.
    pub unsafe fn as_slice<'data>(self) -> &'data [u8] {
        if self.bytes == 0 {
            return &[];
        }
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.bytes) }
    }

    /// # Safety
    ///
    /// The region is host memory that nothing else uses during `'data`.
    pub unsafe fn as_mut_slice<'data>(self) -> &'data mut [u8] {
        if self.bytes == 0 {
            return &mut [];
        }
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.bytes) }
    }
}

/// An input: a dense, row-major tensor in the caller's memory.
///
/// A run reads it in place if it lies on the session's device and is aligned (to its element on
/// a CPU, to 16 bytes on a GPU), and copies it otherwise. The run also checks that the data has
/// the length that the shape asks for.
#[derive(Clone, Copy, Debug)]
pub struct TensorView<'data> {
    pub(crate) name: Option<&'data str>,
    pub(crate) element: ElementType,
    pub(crate) shape: &'data [usize],
    pub(crate) region: Region,
}

impl<'data> TensorView<'data> {
    pub fn new<T: Element>(shape: &'data [usize], data: &'data [T]) -> Self {
        Self { name: None, element: T::TYPE, shape, region: Region::host(data) }
    }

    /// Takes little-endian elements of any type, such as float16.
    pub fn from_bytes(element: ElementType, shape: &'data [usize], data: &'data [u8]) -> Self {
        Self { name: None, element, shape, region: Region::host(data) }
    }

    /// Takes memory on any device.
    ///
    /// # Safety
    ///
    /// `bytes` bytes at `data` must stay valid on that device, and unchanged, during `'data`.
    /// Work that writes them must be complete, or be queued on the stream that the run uses.
    pub unsafe fn from_raw(
        element: ElementType,
        shape: &'data [usize],
        device: Device,
        data: *const c_void,
        bytes: usize,
    ) -> Self {
        let region = Region { device, address: data as Address, bytes };
        Self { name: None, element, shape, region }
    }

    /// Says which input this is. A view without a name is the input at its own position.
    #[must_use]
    pub fn named(self, name: &'data str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Checks that the data is there, and is as long as the shape says.
    pub(crate) fn check_length(&self, what: &dyn Fn() -> String) -> Result<()> {
        let Self { element, shape, region: Region { address, bytes: found, .. }, .. } = *self;
        let bytes = element.bytes(shape).ok_or_else(Error::too_large)?;
        let fault = if found != bytes {
            format!("has {found} bytes of data, but {element}{shape:?} takes {bytes}")
        } else if address == 0 && bytes != 0 {
            "has a null address".into()
        } else {
            return Ok(());
        };
        Err(Error::argument(format!("{} {fault}", what())))
    }
}

/// Room for an output in the caller's memory. It may be longer than the output.
///
/// A run writes it in place under the same conditions as it reads a [`TensorView`] in place.
#[derive(Debug)]
pub struct OutputBuffer<'data> {
    /// `None` takes any type.
    pub(crate) element: Option<ElementType>,
    pub(crate) region: Region,
    pub(crate) borrow: PhantomData<&'data mut [u8]>,
}

impl<'data> OutputBuffer<'data> {
    pub fn new<T: Element>(data: &'data mut [T]) -> Self {
        let region = Region::host(std::ptr::from_mut(data));
        Self { element: Some(T::TYPE), region, borrow: PhantomData }
    }

    /// Takes an output of any type.
    pub fn from_bytes(data: &'data mut [u8]) -> Self {
        Self { element: None, ..Self::new(data) }
    }

    /// Takes an output of any type, on any device.
    ///
    /// # Safety
    ///
    /// `bytes` bytes at `data` must stay valid on that device during `'data`. Other work that
    /// uses them must be complete, or be queued on the stream that the run uses.
    pub unsafe fn from_raw(device: Device, data: *mut c_void, bytes: usize) -> Self {
        let region = Region { device, address: data as Address, bytes };
        Self { element: None, region, borrow: PhantomData }
    }
}
