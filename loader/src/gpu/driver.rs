//! A vendor's driver library: starting it, listing its devices, and explaining its errors.

use super::api::{self, Status};
use crate::{Device, Error, ErrorKind, Result};
use migx_format::Target;
use migx_libraries::{Kind, Library, Search};
use std::ffi::{CStr, c_int};
use std::ptr;

pub struct Driver {
    pub library: Library,
    pub api: api::Common,
    pub vendor: Vendor,
    /// As the driver reports it: 13000 for CUDA 13.0, 60342134 for HIP 6.3.42134.
    pub version: u32,
}

/// The functions that only one vendor has.
pub enum Vendor {
    Cuda { api: api::Cuda, edges: Option<api::CudaEdges> },
    Hip { api: api::Hip, error_name: api::HipErrorName, properties: (api::HipProperties, usize) },
}

/// What a device says of itself.
pub struct Properties {
    pub device: Device,
    /// The driver's handle.
    pub ordinal: c_int,
    pub name: String,
    pub target: Target,
    pub memory_bytes: usize,
    /// Shared memory per block, where a program for another chip could ask for too much.
    pub most_shared_bytes: Option<u32>,
}

/// A version as CUDA numbers it, such as `12.8` for 12080.
fn cuda_version(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

impl Vendor {
    fn cuda(library: &Library) -> Result<(api::Common, Self), String> {
        let too_old = |reason| format!("{reason}, so it is older than CUDA 12.0 (driver 525)");
        let common = api::Common::load(library, 0)?;
        let api = api::Cuda::load(library, 0).map_err(too_old)?;
        Ok((common, Self::Cuda { api, edges: api::CudaEdges::load(library, 0).ok() }))
    }

    fn hip(library: &Library) -> Result<(api::Common, Self), String> {
        let common = api::Common::load(library, 1)?;
        let properties = |position| {
            let function = api::HipProperties::load(library, position);
            function.map(|function| (function, api::ARCHITECTURE_OFFSETS[position]))
        };
        let vendor = Self::Hip {
            api: api::Hip::load(library, 0)?,
            // SAFETY: hip_runtime_api.h declares it with this type.
            error_name: unsafe { library.function(c"hipGetErrorName")? },
            properties: properties(0).or_else(|_| properties(1))?,
        };
        Ok((common, vendor))
    }
}

impl Driver {
    /// Opens the library without starting it.
    pub fn load(kind: Kind, search: &Search) -> Result<Self> {
        let accept = if kind == Kind::CudaDriver { Vendor::cuda } else { Vendor::hip };
        let (library, (api, vendor)) = Library::open(kind, search, accept).map_err(|error| {
            if error.passed_over.is_empty() {
                return Error::absent_device(error.to_string());
            }
            Error::new(ErrorKind::NoDevice, error.to_string())
        })?;
        let mut version = 0;
        // SAFETY: the pointer is valid. The version stays zero if the driver will not say.
        unsafe { (api.version)(&mut version) };
        Ok(Self { library, api, vendor, version: version as u32 })
    }

    pub fn version_text(&self) -> Option<String> {
        let version = Some(self.version).filter(|version| *version != 0)?;
        Some(match self.vendor {
            Vendor::Cuda { .. } => cuda_version(version),
            Vendor::Hip { .. } => {
                format!(
                    "{}.{}.{}",
                    version / 10_000_000,
                    version / 100_000 % 100,
                    version % 100_000
                )
            }
        })
    }

    /// Refuses code that needs a later version of the driver.
    pub fn check_version(&self, least: u32) -> Result<(), String> {
        let version = self.version;
        match self.vendor {
            _ if version >= least => Ok(()),
            Vendor::Hip { .. } => {
                Err(format!("it needs HIP {least} and this is {version}; update ROCm"))
            }
            Vendor::Cuda { .. } => Err(format!(
                "it needs a driver for CUDA {}, and this one is for CUDA {}; update the driver, \
                 or use NVRTC {}",
                cuda_version(least),
                cuda_version(version),
                version / 1000
            )),
        }
    }

    /// Starts the driver, and counts its devices, of which there is at least one.
    pub fn start(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the flags must be zero, and the pointer is valid.
        let status = unsafe {
            match (self.api.init)(0) {
                0 => (self.api.device_count)(&mut count),
                status => status,
            }
        };
        let (maker, advice) = match self.vendor {
            Vendor::Cuda { .. } => ("NVIDIA", "check `nvidia-smi` and CUDA_VISIBLE_DEVICES"),
            Vendor::Hip { .. } if cfg!(windows) => {
                ("AMD", "check `hipInfo` and HIP_VISIBLE_DEVICES")
            }
            Vendor::Hip { .. } => {
                ("AMD", "check `rocminfo`, access to /dev/kfd, and HIP_VISIBLE_DEVICES")
            }
        };
        let path = self.library.path().display();
        match status {
            0 if count > 0 => Ok(count as u32),
            0 | api::NO_DEVICE | api::INVALID_DEVICE => {
                let cause = self.describe(if status == 0 { api::NO_DEVICE } else { status });
                let message = format!("no device: {path} finds no {maker} GPU: {cause}; {advice}");
                Err(Error::absent_device(message))
            }
            _ => {
                let exhausted = status == api::OUT_OF_MEMORY;
                let kind = if exhausted { ErrorKind::OutOfMemory } else { ErrorKind::NoDevice };
                let cause = self.describe(status);
                Err(Error::new(kind, format!("{path} could not start: {cause}; {advice}")))
            }
        }
    }

    /// Describes a device of a started driver, without making a context on it.
    pub fn properties(&self, index: u32) -> Result<Properties> {
        let check = |status| self.check(status, "reading the GPU's properties");
        let mut ordinal = 0;
        let mut name = [0u8; 256];
        let mut memory_bytes = 0;
        // SAFETY: the pointers are valid, and the name has the length given.
        unsafe {
            check((self.api.device)(&mut ordinal, index as c_int))?;
            check((self.api.device_name)(name.as_mut_ptr().cast(), name.len() as c_int, ordinal))?;
            check((self.api.device_memory)(&mut memory_bytes, ordinal))?;
        }
        let (device, target, most_shared_bytes) = match &self.vendor {
            Vendor::Cuda { api, .. } => {
                let attribute = |attribute| {
                    let mut value = 0;
                    // SAFETY: the pointer is valid.
                    check(unsafe { (api.device_attribute)(&mut value, attribute, ordinal) })?;
                    Ok::<_, Error>(value as u32)
                };
                let major = attribute(api::DEVICE_CAPABILITY_MAJOR)?;
                let target = Target::Cuda(major * 10 + attribute(api::DEVICE_CAPABILITY_MINOR)?);
                (Device::Cuda(index), target, Some(attribute(api::DEVICE_MOST_SHARED_BYTES)?))
            }
            Vendor::Hip { properties: (function, offset), .. } => {
                let mut bytes = api::PropertyBytes([0; _]);
                // SAFETY: the buffer holds either version of the structure.
                check(unsafe { (function.get)(&mut bytes, ordinal) })?;
                // The name goes on with settings, as in `gfx942:sramecc+:xnack-`. Code that was
                // built without any runs under all of them.
                let architecture = text(&bytes.0[*offset..][..256]);
                let chip = architecture.split(':').next().unwrap_or_default();
                (Device::Hip(index), Target::Hip(chip.to_owned()), None)
            }
        };
        Ok(Properties {
            device,
            ordinal,
            name: text(&name),
            target,
            memory_bytes,
            most_shared_bytes,
        })
    }

    /// Turns a status into an error. `action` reads like "launching a kernel".
    #[inline]
    pub fn check(&self, status: Status, action: &str) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(status, action)) }
    }

    #[cold]
    pub fn error(&self, status: Status, action: &str) -> Error {
        let kind = match status {
            api::OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            api::NO_DEVICE
            | api::NO_BINARY_FOR_GPU
            | api::JIT_COMPILER_NOT_FOUND
            | api::UNSUPPORTED_PTX_VERSION
            | api::JIT_COMPILATION_DISABLED => ErrorKind::NoDevice,
            _ => ErrorKind::Device,
        };
        Error::new(kind, format!("{action} failed: {}", self.describe(status)))
    }

    /// The status's name and number, and what to do about it where that is known.
    fn describe(&self, status: Status) -> String {
        let mut name = ptr::null();
        // SAFETY: both take any status, and give null or a static string.
        let name = unsafe {
            match &self.vendor {
                Vendor::Cuda { api, .. } => _ = (api.error_name)(status, &mut name),
                Vendor::Hip { api, error_name, .. } => {
                    // Left there, the error would surface in the host program's next check.
                    (api.take_error)();
                    name = error_name(status);
                }
            }
            if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
        };
        let meaning = match status {
            api::OUT_OF_MEMORY => "; out of memory, so free some or use smaller shapes",
            api::NO_BINARY_FOR_GPU => "; the code is for another chip, so build for this one",
            api::UNSUPPORTED_PTX_VERSION => {
                "; the driver is older than the bundle's PTX, so update it or build for this chip"
            }
            api::JIT_COMPILER_NOT_FOUND | api::JIT_COMPILATION_DISABLED => {
                "; the driver's PTX compiler is missing or turned off, so build for this chip"
            }
            api::INSUFFICIENT_DRIVER | api::SYSTEM_DRIVER_MISMATCH => {
                "; the library does not match the kernel's driver, as after an update without a reboot"
            }
            api::ILLEGAL_ADDRESS | api::LAUNCH_FAILED => {
                "; a kernel faulted, and the process must restart to use the GPU again. Check that \
                 every device buffer given to the run is alive and on this GPU"
            }
            _ => "",
        };
        format!("{} ({status}){meaning}", name.to_string_lossy())
    }
}
