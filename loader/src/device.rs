//! Names for devices and their streams.

use crate::{Error, Result};
use migx_format::Target;
use std::ffi::c_void;
use std::fmt;

/// Where a session runs, or where a tensor lies. Written `cpu`, `cuda:0` or `hip:0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    Cpu,
    /// An NVIDIA GPU, by the driver's index.
    Cuda(u32),
    /// An AMD GPU, by the runtime's index.
    Hip(u32),
}

impl Device {
    /// Whether a program for the target is meant for this kind of device.
    pub(crate) fn is_kind_of(self, target: &Target) -> bool {
        matches!(
            (self, target),
            (Self::Cpu, Target::Cpu(_))
                | (Self::Cuda(_), Target::Cuda(_))
                | (Self::Hip(_), Target::Hip(_))
        )
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => formatter.write_str("cpu"),
            Self::Cuda(index) => write!(formatter, "cuda:{index}"),
            Self::Hip(index) => write!(formatter, "hip:{index}"),
        }
    }
}

impl std::str::FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, index) = text.split_once(':').unwrap_or((text, "0"));
        match (kind, index.parse()) {
            ("cpu", Ok(0)) => Ok(Self::Cpu),
            ("cuda", Ok(index)) => Ok(Self::Cuda(index)),
            ("hip", Ok(index)) => Ok(Self::Hip(index)),
            _ => Err(Error::argument(format!(
                "unknown device {text:?}; expected cpu, cuda, cuda:N, hip or hip:N"
            ))),
        }
    }
}

/// The application's `CUstream`, `cudaStream_t` or `hipStream_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(pub(crate) usize);

impl Stream {
    /// Wraps a handle. Null is the legacy default stream.
    ///
    /// # Safety
    ///
    /// The stream must belong to the primary context of the device on which it will be used,
    /// and must exist for as long as a [`Context`](crate::Context) is set to it.
    pub unsafe fn from_raw(handle: *mut c_void) -> Self {
        Self(handle as usize)
    }
}
