//! The loader's one error type.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: a kind for programs, and a message for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
    /// The machine has no such GPU, as opposed to one that does not work.
    pub(crate) is_absence: bool,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read.
    Io,
    /// The bytes are not a bundle, or are truncated, damaged or malformed.
    InvalidBundle,
    /// The bundle needs another release of the loader.
    Version,
    /// The bundle is not the one with the expected digest.
    Digest,
    /// The machine has no device, or no driver, that runs the bundle.
    NoDevice,
    /// An input, an output buffer or an option is wrong. The session stays usable.
    Argument,
    /// The model met data that it cannot process, such as an index out of range.
    /// The session stays usable.
    Fault,
    /// Kernels had to be compiled, and the compiler is missing, failed or hung.
    Compiler,
    /// The host or the device is out of memory.
    OutOfMemory,
    /// The driver or the operating system refused a call.
    Device,
    /// No trusted key has signed the bundle as it is.
    Untrusted,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into().into(), is_absence: false }
    }

    #[cold]
    pub(crate) fn absent_device(message: String) -> Self {
        Self { is_absence: true, ..Self::new(ErrorKind::NoDevice, message) }
    }

    #[cold]
    pub(crate) fn argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Argument, message)
    }

    /// A program broke a rule that can only be checked once the sizes are known.
    #[cold]
    pub(crate) fn malformed(fault: &str) -> Self {
        Self::new(ErrorKind::InvalidBundle, format!("the bundle is invalid: {fault}"))
    }

    #[cold]
    pub(crate) fn too_large() -> Self {
        Self::argument("the shapes are too large: a size overflows 64 bits")
    }

    #[cold]
    pub(crate) fn out_of_host_memory(bytes: usize) -> Self {
        let message = format!("out of host memory: {bytes} bytes were refused; try smaller shapes");
        Self::new(ErrorKind::OutOfMemory, message)
    }

    pub(crate) fn from_format(error: migx_format::Error) -> Self {
        let kind = match error {
            migx_format::Error::Version { .. } | migx_format::Error::Newer(_) => ErrorKind::Version,
            _ => ErrorKind::InvalidBundle,
        };
        Self::new(kind, error.to_string())
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
