//! One GPU, and making it the calling thread's current one.

use super::api::{Common, Handle, Status};
use super::driver::{Driver, Properties, Vendor};
use crate::{Device, Error, ErrorKind, Options, Result};
use migx_libraries::Kind;
use std::ffi::c_int;

pub struct Gpu {
    pub driver: Driver,
    pub properties: Properties,
    /// CUDA's primary context, which the CUDA runtime and PyTorch also use; or HIP's device.
    pub context: Handle,
}

/// What was current on this thread before, if that was something else.
#[derive(Clone, Copy, Default)]
pub struct Previous(Option<Handle>);

/// Keeps a GPU current until it is dropped.
pub struct Current<'a>(&'a Gpu, Previous);

impl Gpu {
    pub fn open(device: Device, options: &Options) -> Result<Self> {
        let (kind, index) = match device {
            Device::Cuda(index) => (Kind::CudaDriver, index),
            Device::Hip(index) => (Kind::HipRuntime, index),
            Device::Cpu => return Err(Error::argument("cpu is not a GPU")),
        };
        let driver = Driver::load(kind, &options.search())?;
        let count = driver.start()?;
        if index >= count {
            let message =
                format!("there is no device {device}: {kind} has {count}, counted from 0");
            return Err(Error::new(ErrorKind::NoDevice, message));
        }
        let properties = driver.properties(index)?;
        let mut context = properties.ordinal as Handle;
        if let Vendor::Cuda { api, .. } = &driver.vendor {
            // SAFETY: the pointer is valid, and `drop` releases the context.
            let status = unsafe { (api.retain_context)(&mut context, properties.ordinal) };
            driver.check(status, "making a context on the GPU")?;
        }
        Ok(Self { driver, properties, context })
    }

    #[inline]
    pub fn api(&self) -> &Common {
        &self.driver.api
    }

    #[inline]
    pub fn check(&self, status: Status, action: &str) -> Result<()> {
        self.driver.check(status, action)
    }

    pub fn enter(&self) -> Result<Current<'_>> {
        Ok(Current(self, self.make_current()?))
    }

    /// The host program's own choice of device must survive our calls, so `restore` follows.
    pub fn make_current(&self) -> Result<Previous> {
        let mut context = 0;
        let mut device = 0;
        // SAFETY: the pointers are valid.
        let (status, current) = unsafe {
            match &self.driver.vendor {
                Vendor::Cuda { api, .. } => ((api.current_context)(&mut context), context),
                Vendor::Hip { api, .. } => ((api.current_device)(&mut device), device as Handle),
            }
        };
        self.check(status, "asking for the current GPU")?;
        if current == self.context {
            return Ok(Previous(None));
        }
        self.check(self.set_current(self.context), "selecting the GPU")?;
        Ok(Previous(Some(current)))
    }

    pub fn restore(&self, previous: Previous) {
        if let Previous(Some(context)) = previous {
            self.set_current(context);
        }
    }

    fn set_current(&self, context: Handle) -> Status {
        // SAFETY: it is our context, or the one that the driver said was current.
        unsafe {
            match &self.driver.vendor {
                Vendor::Cuda { api, .. } => (api.set_context)(context),
                Vendor::Hip { api, .. } => (api.set_device)(context as c_int),
            }
        }
    }

    pub fn synchronize(&self, stream: Handle) -> Result<()> {
        // SAFETY: a queue's stream lives as long as the queue uses it.
        self.check(unsafe { (self.api().synchronize_stream)(stream) }, "running on the GPU")
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if let Vendor::Cuda { api, .. } = &self.driver.vendor {
            // SAFETY: `open` retained it, and every resource that kept `self` alive is gone.
            unsafe { (api.release_context)(self.properties.ordinal) };
        }
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        self.0.restore(self.1);
    }
}
