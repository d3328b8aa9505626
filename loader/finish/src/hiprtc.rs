//! AMD code from hiprtc.

use crate::compiler::Compiler;
use crate::job::Limits;
use crate::rtc::{Product, Rtc};
use crate::{Code, Error, Job, worker};
use migx_libraries::{Kind, Library, Search};
use std::ffi::{CStr, c_char, c_int};

/// Version 5 loads on every runtime from ROCm 5.5 on. A random unit id would change the bytes.
pub(crate) const CODE_OBJECT_FLAGS: &[&str] = &["-mcode-object-version=5", "-fuse-cuid=none"];

/// Kernels need no header, and parsing hiprtc's takes longer than compiling them.
const NO_HEADER_FLAGS: &[&str] = &["--hiprtc-no-builtin-header", "-nogpuinc"];

/// Before ROCm 6.3 the header is always there, and its `half` would collide with the kernels'.
const HEADER_FLAGS: &[&str] = &["-DHIP_NO_HALF"];

/// Restates the default, which hiprtc changes if `GPU_ENABLE_WGP_MODE` is 0.
const WORKGROUP_MODE_FLAG: &str = "-mno-cumode";

/// hiprtc takes further options from these, and offers no way to ignore them.
const OPTION_VARIABLES: &[&str] =
    &["HIPRTC_COMPILE_OPTIONS_APPEND", "AMD_COMGR_DRIVER_OPTIONS_APPEND"];

/// Puts the version of the clang inside hiprtc into a code object. Its interface does not tell.
const PROBE: &str = include_str!("probe.hip");

/// hiprtc crashes the process on a chip that it does not know, so its back end is asked first.
fn check_chip(library: &Library, chip: &str) -> Result<(), String> {
    type Count = unsafe extern "C" fn(*mut usize) -> c_int;
    type Name = unsafe extern "C" fn(usize, *mut *const c_char) -> c_int;
    // SAFETY: amd_comgr.h declares them so.
    let functions = unsafe {
        let count = library.companion_function::<Count>(c"amd_comgr_get_isa_count");
        count.zip(library.companion_function::<Name>(c"amd_comgr_get_isa_name"))
    };
    let (get_count, get_name) =
        functions.ok_or("its folder has no amd_comgr library to say which chips it knows")?;
    let mut count = 0;
    // SAFETY: the pointer is valid.
    unsafe { get_count(&mut count) };
    let wanted = format!("amdgcn-amd-amdhsa--{chip}");
    let known = (0..count).any(|index| {
        let mut name = std::ptr::null();
        // SAFETY: the index is in range, and on success the name is a static C string.
        unsafe {
            get_name(index, &mut name) == 0 && CStr::from_ptr(name).to_bytes() == wanted.as_bytes()
        }
    });
    if known { Ok(()) } else { Err(format!("this version does not know {chip}")) }
}

pub(crate) fn find(chip: &str, search: &Search, limits: Limits) -> Result<Compiler, Error> {
    let architecture = format!("--offload-arch={chip}");
    let chip = chip.to_owned();
    let accept = move |library: &Library| {
        let rtc = Rtc::load(library, "hiprtc", "hiprtc")?;
        check_chip(library, &chip)?;
        Ok((rtc, Product::load(library, "hiprtc", "Code")?))
    };
    let (library, (rtc, code)) = worker::open(Kind::Hiprtc, search, limits, accept)?;
    let compile = move |source: &str, arguments: &[&str], limits: Limits| {
        rtc.compile(source, arguments, vec![code], limits).map(|outputs| outputs.concat())
    };

    let common_flags = [&[&*architecture, WORKGROUP_MODE_FLAG], CODE_OBJECT_FLAGS].concat();
    let mut flags = [&common_flags, NO_HEADER_FLAGS].concat();
    let probe = match compile(PROBE, &flags, limits) {
        Err(Error::Failed { .. }) => {
            flags = [&common_flags, HEADER_FLAGS].concat();
            compile(PROBE, &flags, limits)?
        }
        result => result?,
    };
    let compile = move |job: &Job, arguments: &[&str]| {
        compile(job.source, arguments, job.limits).map(Code::native)
    };
    Ok(Compiler::library(library, identity(&probe), &flags, Box::new(compile)))
}

/// The rest of the C string in a code object that holds `label`.
pub(crate) fn string_after(object: &[u8], label: &str) -> Option<String> {
    let text = String::from_utf8_lossy(object);
    Some(text.split_once(label)?.1.split('\0').next()?.trim().to_owned())
}

fn identity(probe: &[u8]) -> String {
    let version = string_after(probe, "migx-version ");
    let mut identity = format!("hiprtc {}", version.as_deref().unwrap_or("of unknown version"));
    for variable in OPTION_VARIABLES {
        if let Some(options) = std::env::var_os(variable).filter(|it| !it.is_empty()) {
            identity += &format!(" {}", options.to_string_lossy());
        }
    }
    identity
}
