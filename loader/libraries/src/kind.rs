//! The libraries, and how their files are named.

use std::ffi::CStr;
use std::fmt;

/// A library that is opened at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    CudaDriver,
    Nvrtc,
    HipRuntime,
    Hiprtc,
}

impl Kind {
    /// The variable that names the library's file or folder. When set, nothing else is tried.
    pub const fn variable(self) -> &'static str {
        match self {
            Self::CudaDriver => "MIGX_CUDA_DRIVER",
            Self::Nvrtc => "MIGX_NVRTC",
            Self::HipRuntime => "MIGX_HIP_RUNTIME",
            Self::Hiprtc => "MIGX_HIPRTC",
        }
    }

    /// A file's name without its version and extension.
    pub(crate) const fn stem(self) -> &'static str {
        match (self, cfg!(windows)) {
            (Self::CudaDriver, false) => "libcuda",
            (Self::CudaDriver, true) => "nvcuda",
            (Self::Nvrtc, false) => "libnvrtc",
            (Self::Nvrtc, true) => "nvrtc64",
            (Self::HipRuntime, false) => "libamdhip64",
            (Self::HipRuntime, true) => "amdhip64",
            (Self::Hiprtc, false) => "libhiprtc",
            (Self::Hiprtc, true) => "hiprtc",
        }
    }

    pub(crate) fn pattern(self) -> String {
        format!("{}{}", self.stem(), if cfg!(windows) { "*.dll" } else { ".so*" })
    }

    /// The stems of the libraries that must come from the same folder.
    pub(crate) const fn companions(self) -> &'static [&'static str] {
        match (self, cfg!(windows)) {
            (Self::CudaDriver, _) => &[],
            (Self::Nvrtc, false) => &["libnvrtc-builtins"],
            (Self::Nvrtc, true) => &["nvrtc-builtins64"],
            (Self::HipRuntime, false) => &["libhsa-runtime64", "libamd_comgr"],
            (Self::HipRuntime, true) => &["amd_comgr"],
            (Self::Hiprtc, false) => &["libamd_comgr", "libhiprtc-builtins"],
            (Self::Hiprtc, true) => &["amd_comgr", "hiprtc-builtins"],
        }
    }

    /// The names by which other code in the process would have loaded it, newest first.
    #[cfg_attr(target_family = "wasm", expect(dead_code))]
    pub(crate) const fn linker_names(self) -> &'static [&'static str] {
        match (self, cfg!(windows)) {
            (Self::CudaDriver, false) => &["libcuda.so.1"],
            (Self::CudaDriver, true) => &["nvcuda.dll"],
            (Self::Nvrtc, false) => &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"],
            (Self::HipRuntime, false) => {
                &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"]
            }
            (Self::HipRuntime, true) => &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"],
            (Self::Hiprtc, false) => {
                &["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so.5", "libhiprtc.so"]
            }
            (Self::Nvrtc | Self::Hiprtc, true) => &[],
        }
    }

    /// A function that every version has.
    #[cfg_attr(windows, expect(dead_code))]
    #[cfg_attr(target_family = "wasm", expect(dead_code))]
    pub(crate) const fn known_function(self) -> &'static CStr {
        match self {
            Self::CudaDriver => c"cuInit",
            Self::Nvrtc => c"nvrtcCreateProgram",
            Self::HipRuntime => c"hipInit",
            Self::Hiprtc => c"hiprtcCreateProgram",
        }
    }

    pub(crate) const fn advice(self) -> &'static str {
        match self {
            Self::CudaDriver => "install NVIDIA's driver",
            Self::Nvrtc => {
                "install the CUDA toolkit, or run `pip install nvidia-cuda-nvrtc` in an active \
                 virtual environment"
            }
            Self::HipRuntime | Self::Hiprtc => "install ROCm and set ROCM_PATH or HIP_PATH",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::CudaDriver => "the CUDA driver",
            Self::Nvrtc => "NVRTC",
            Self::HipRuntime => "the HIP runtime",
            Self::Hiprtc => "hiprtc",
        })
    }
}

/// The numbers in `libhiprtc.so.6.3`, if the name is the stem's on Linux.
fn unix_version(name: &str, stem: &str) -> Option<Vec<u64>> {
    let rest = name.strip_prefix(stem)?.strip_prefix(".so")?;
    if rest.is_empty() {
        return Some(Vec::new());
    }
    // Some builds end in a revision, as `libhiprtc.so.6.3.42134-9a63ab0` does.
    let numbers = rest.strip_prefix('.')?.split('-').next()?;
    numbers.split('.').map(|number| number.parse().ok()).collect()
}

/// The numbers in `amdhip64_7.dll` or `hiprtc0604.dll`, if the name is the stem's on Windows.
fn windows_version(name: &str, stem: &str) -> Option<Vec<u64>> {
    let name = name.to_ascii_lowercase();
    let rest = name.strip_prefix(stem)?.strip_suffix(".dll")?;
    rest.split('_').filter(|part| !part.is_empty()).map(|number| number.parse().ok()).collect()
}

/// The version in a file's name, if it is a name of the library with this stem.
pub(crate) fn version_in_name(name: &str, stem: &str) -> Option<Vec<u64>> {
    if cfg!(windows) { windows_version(name, stem) } else { unix_version(name, stem) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn linux_names() {
        for (name, stem, version) in [
            ("libnvrtc.so", "libnvrtc", Some(vec![])),
            ("libnvrtc.so.13", "libnvrtc", Some(vec![13])),
            ("libhiprtc.so.6.3.42134-9a63ab0", "libhiprtc", Some(vec![6, 3, 42134])),
            ("libnvrtc.alt.so.13", "libnvrtc", None),
            ("libnvrtc-builtins.so.13.0", "libnvrtc", None),
            ("libcudart.so.13", "libcuda", None),
            ("libcuda.so.1.debug", "libcuda", None),
        ] {
            assert_eq!(unix_version(name, stem), version, "{name}");
        }
    }

    #[test]
    fn windows_names() {
        for (name, stem, version) in [
            ("amdhip64.dll", "amdhip64", Some(vec![])),
            ("AMDHIP64_12.DLL", "amdhip64", Some(vec![12])),
            ("hiprtc0604.dll", "hiprtc", Some(vec![604])),
            ("nvrtc64_130_0.dll", "nvrtc64", Some(vec![130, 0])),
            ("nvrtc64_130_0.alt.dll", "nvrtc64", None),
            ("hiprtc-builtins0604.dll", "hiprtc", None),
            ("amdhip64.lib", "amdhip64", None),
        ] {
            assert_eq!(windows_version(name, stem), version, "{name}");
        }
    }
}
