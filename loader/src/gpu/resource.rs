//! The driver's objects, each freed when it is dropped.
//!
//! The GPU must be current to make one. Dropping one works on any thread.

use super::api::{self, Handle, Status};
use super::device::Gpu;
use super::driver::Vendor;
use crate::{Error, Result};
use std::ffi::{CString, c_int};
use std::sync::Arc;

type Release = unsafe extern "C" fn(Handle) -> Status;

pub struct Resource {
    pub gpu: Arc<Gpu>,
    pub handle: Handle,
    release: Release,
}

impl Resource {
    /// Owns the handle that `make` writes, which must be one that `release` frees.
    fn new(
        gpu: &Arc<Gpu>,
        action: &str,
        release: Release,
        make: impl FnOnce(*mut Handle) -> Status,
    ) -> Result<Self> {
        let mut handle = 0;
        gpu.check(make(&mut handle), action)?;
        Ok(Self { gpu: Arc::clone(gpu), handle, release })
    }

    pub fn memory(gpu: &Arc<Gpu>, bytes: usize) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: the pointer is valid.
        match unsafe { (gpu.api().allocate)(&mut handle, bytes) } {
            0 => Ok(Self { gpu: Arc::clone(gpu), handle, release: gpu.api().free }),
            status => {
                let device = gpu.properties.device;
                let total = gpu.properties.memory_bytes >> 20;
                let action = format!("allocating {bytes} bytes of the {total} MiB on {device}");
                Err(gpu.driver.error(status, &action))
            }
        }
    }

    /// Host memory that the device can address. The handle is its address on the host.
    pub fn pinned(gpu: &Arc<Gpu>, bytes: usize) -> Result<Self> {
        let flags = match gpu.driver.vendor {
            Vendor::Cuda { .. } => api::PINNED_MAPPED,
            Vendor::Hip { .. } => api::PINNED_MAPPED | api::HIP_PINNED_COHERENT,
        };
        let api = gpu.api();
        // SAFETY: the pointer is valid.
        let make = |memory| unsafe { (api.allocate_pinned)(memory, bytes, flags) };
        Self::new(gpu, "allocating pinned host memory", api.free_pinned, make)
    }

    /// A stream that does not wait for the default stream.
    pub fn stream(gpu: &Arc<Gpu>) -> Result<Self> {
        let api = gpu.api();
        // SAFETY: the pointer is valid.
        let make = |stream| unsafe { (api.create_stream)(stream, api::STREAM_NON_BLOCKING) };
        Self::new(gpu, "making a stream", api.destroy_stream, make)
    }

    pub fn graph(gpu: &Arc<Gpu>) -> Result<Self> {
        let api = gpu.api();
        // SAFETY: the pointer is valid.
        let make = |graph| unsafe { (api.create_graph)(graph, 0) };
        Self::new(gpu, "making a graph", api.destroy_graph, make)
    }

    /// The form of a graph that can be launched.
    pub fn instance(graph: &Self) -> Result<Self> {
        let api = graph.gpu.api();
        // SAFETY: the pointer is valid, and the graph is alive.
        let make = |instance| unsafe { (api.instantiate)(instance, graph.handle, 0) };
        Self::new(&graph.gpu, "instantiating a graph", api.destroy_instance, make)
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        // Neither failure leaves anything to be done: the driver is shutting down or has faulted.
        let _current = self.gpu.enter();
        // SAFETY: the handle is ours alone, and `release` is the function for its kind.
        unsafe { (self.release)(self.handle) };
    }
}

/// A point in a stream's work.
pub struct Event(pub Resource);

impl Event {
    pub fn new(gpu: &Arc<Gpu>, timed: bool) -> Result<Self> {
        let (api, flags) = (gpu.api(), if timed { 0 } else { api::EVENT_DISABLE_TIMING });
        // SAFETY: the pointer is valid.
        let make = |event| unsafe { (api.create_event)(event, flags) };
        Resource::new(gpu, "making an event", api.destroy_event, make).map(Self)
    }

    pub fn record(&self, stream: Handle) -> Result<()> {
        let Resource { gpu, handle, .. } = &self.0;
        // SAFETY: the event is alive, and so is a stream that a queue uses.
        gpu.check(unsafe { (gpu.api().record_event)(*handle, stream) }, "recording an event")
    }

    /// Holds the stream's later work until the recorded point is reached.
    pub fn hold(&self, stream: Handle) -> Result<()> {
        let Resource { gpu, handle, .. } = &self.0;
        // SAFETY: as in `record`.
        gpu.check(unsafe { (gpu.api().stream_wait)(stream, *handle, 0) }, "ordering two streams")
    }

    /// Returns at once if the event was never recorded.
    pub fn wait(&self) -> Result<()> {
        let Resource { gpu, handle, .. } = &self.0;
        // SAFETY: the event is alive.
        gpu.check(unsafe { (gpu.api().synchronize_event)(*handle) }, "running on the GPU")
    }

    pub fn milliseconds_since(&self, earlier: &Self) -> Result<f32> {
        let Resource { gpu, handle, .. } = &self.0;
        let mut elapsed = 0.0;
        // SAFETY: both events are alive, and the pointer is valid.
        let status = unsafe { (gpu.api().elapsed_time)(&mut elapsed, earlier.0.handle, *handle) };
        gpu.check(status, "timing a kernel").map(|()| elapsed)
    }
}

/// A code object on the device.
pub struct Module {
    module: Resource,
    /// HIP goes on reading the image after loading it.
    _image: Option<Vec<u8>>,
}

impl Module {
    pub fn load(gpu: &Arc<Gpu>, code: &[u8]) -> Result<Self> {
        // PTX must end in a zero, and the drivers read an ELF file's fields in place, aligned.
        let image = [code, &[0]].concat();
        let api = gpu.api();
        // SAFETY: the driver takes no length, and trusts the image to describe its own. It was
        // checked against the bundle's or the cache's hash, or comes straight from a compiler.
        let make = |module| unsafe { (api.load_module)(module, image.as_ptr()) };
        let module = Resource::new(gpu, "loading a kernel", api.unload_module, make)?;
        let is_hip = matches!(gpu.driver.vendor, Vendor::Hip { .. });
        Ok(Self { module, _image: is_hip.then_some(image) })
    }

    /// The entry function, allowed as much shared memory as the device has.
    pub fn function(&self, name: &str) -> Result<Handle> {
        let Resource { gpu, handle: module, .. } = &self.module;
        let name =
            CString::new(name).map_err(|_| Error::malformed("a kernel's name holds a zero"))?;
        let mut function = 0;
        // SAFETY: the module is alive, and the pointers are valid.
        let status = unsafe { (gpu.api().module_function)(&mut function, *module, name.as_ptr()) };
        gpu.check(status, "finding a kernel's entry function")?;

        if let (Vendor::Cuda { api, .. }, Some(most)) =
            (&gpu.driver.vendor, gpu.properties.most_shared_bytes)
        {
            let check = |status| gpu.check(status, "granting a kernel shared memory");
            let mut taken = 0;
            // SAFETY: the function's module is alive, and the pointer is valid.
            unsafe {
                check((api.function_attribute)(
                    &mut taken,
                    api::FUNCTION_STATIC_SHARED_BYTES,
                    function,
                ))?;
                let attribute = api::FUNCTION_MOST_DYNAMIC_SHARED_BYTES;
                check((api.set_function_attribute)(function, attribute, most as c_int - taken))?;
            }
        }
        Ok(function)
    }
}
