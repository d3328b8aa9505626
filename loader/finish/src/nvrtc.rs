//! NVIDIA code from NVRTC.

use crate::compiler::Compiler;
use crate::job::Limits;
use crate::rtc::{Product, Rtc};
use crate::{Code, Error, Job, worker};
use migx_libraries::{Kind, Library, Search};
use std::ffi::c_int;

/// The targets whose kernels also come as PTX, which the drivers of later chips compile.
const PORTABLE_CAPABILITIES: [u32; 2] = [75, 80];

struct Functions {
    rtc: Rtc,
    cubin: Product,
    ptx: Product,
    version: (c_int, c_int),
}

impl Functions {
    fn load(library: &Library, capability: u32) -> Result<Self, String> {
        type Query = unsafe extern "C" fn(*mut c_int) -> c_int;
        type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: nvrtc.h declares it so, and both pointers are valid.
        unsafe { library.function::<Version>(c"nvrtcVersion")?(&mut major, &mut minor) };
        if major < 12 {
            return Err(format!("it is version {major}.{minor}, and 12.0 or later is needed"));
        }
        // SAFETY: nvrtc.h declares them so, and the list has the length that NVRTC asked for.
        let known = unsafe {
            let mut count = 0;
            library.function::<Query>(c"nvrtcGetNumSupportedArchs")?(&mut count);
            let mut known = vec![0; count.max(0) as usize];
            library.function::<Query>(c"nvrtcGetSupportedArchs")?(known.as_mut_ptr());
            known
        };
        if !known.contains(&(capability as c_int)) {
            let known: String = known.iter().map(|it| format!(" sm_{it}")).collect();
            return Err(format!("version {major}.{minor} has no sm_{capability}, only{known}"));
        }
        Ok(Self {
            rtc: Rtc::load(library, "NVRTC", "nvrtc")?,
            cubin: Product::load(library, "nvrtc", "CUBIN")?,
            ptx: Product::load(library, "nvrtc", "PTX")?,
            version: (major, minor),
        })
    }

    /// From 12.9 on, NVRTC starts the driver for the sake of a cache of its own.
    fn cache_flag(&self) -> Option<&'static str> {
        (self.version >= (12, 9)).then_some("--no-cache")
    }

    /// Only the header of its PTX gives NVRTC's patch level.
    fn identity(&self, limits: Limits) -> Result<String, Error> {
        let flags = Vec::from_iter(self.cache_flag());
        let ptx = self.rtc.compile("", &flags, vec![self.ptx], limits)?.concat();
        let ptx = String::from_utf8_lossy(&ptx);
        Ok(match ptx.lines().find_map(|line| line.split_once(", V")) {
            Some((_, version)) => format!("NVRTC {}", version.trim()),
            None => format!("NVRTC {}.{}", self.version.0, self.version.1),
        })
    }
}

pub(crate) fn find(capability: u32, search: &Search, limits: Limits) -> Result<Compiler, Error> {
    let load = move |library: &Library| Functions::load(library, capability);
    let (library, functions) = worker::open(Kind::Nvrtc, search, limits, load)?;
    // wgmma exists only in the variant that runs on no later chip.
    let variant = if capability == 90 { "a" } else { "" };
    let architecture = format!("--gpu-architecture=sm_{capability}{variant}");
    let flags: Vec<_> = [&*architecture].into_iter().chain(functions.cache_flag()).collect();

    let Functions { rtc, cubin, ptx, version: (major, _) } = functions;
    let products =
        if PORTABLE_CAPABILITIES.contains(&capability) { vec![cubin, ptx] } else { vec![cubin] };
    let compile = move |job: &Job, arguments: &[&str]| {
        let mut outputs =
            rtc.compile(job.source, arguments, products.clone(), job.limits)?.into_iter();
        let object = outputs.next().unwrap_or_default();
        let portable = outputs.next().map(|mut ptx| {
            ptx.pop_if(|last| *last == 0);
            ptx
        });
        Ok(Code { object, portable })
    };
    let compiler =
        Compiler::library(library, functions.identity(limits)?, &flags, Box::new(compile));
    // A cubin loads on every driver of its toolkit's major version.
    Ok(Compiler { least_driver: major as u32 * 1000, ..compiler })
}
