//! Runs a GPU kernel's source on the host.

use crate::{Chip, host_build};
use libloading::Library;
use std::ffi::{CStr, c_void};
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

/// Past this many threads in a launch, optimising takes less time than it saves.
const THREADS_WORTH_OPTIMIZING: u64 = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: [u32; 3],
    pub shared_bytes: u32,
    /// Whether it may start before the previous launch has ended.
    pub is_dependent: bool,
}

impl Geometry {
    pub fn new(grid: [u32; 3], block: [u32; 3], shared_bytes: u32) -> Self {
        Self { grid, block, cluster: [1; 3], shared_bytes, is_dependent: false }
    }

    /// A row of blocks, without dynamic shared memory.
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self::new([blocks, 1, 1], [threads, 1, 1], 0)
    }
}

/// Memory that a kernel may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Region {
    pub start: usize,
    pub end: usize,
    /// By any kernel so far.
    pub is_written: bool,
}

pub(crate) fn volume(size: [u32; 3]) -> u64 {
    size.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

/// `Launch` in the emulator's state.h.
#[repr(C)]
struct Launch {
    kernel: *const c_void,
    arguments: *const *const u8,
    memory: *mut Region,
    memory_count: usize,
    grid: [u32; 3],
    block: [u32; 3],
    cluster: [u32; 3],
    warp_size: u32,
    dynamic_shared_bytes: u32,
    is_dependent: bool,
    message: [u8; 512],
    trace: [usize; 16],
}

/// The runtime, once loaded. It has one state, so launches take turns.
static RUNTIME: Mutex<Option<Library>> = Mutex::new(None);

pub struct HostKernel {
    pub source: String,
    pub name: String,
    pub chip: Chip,
}

impl HostKernel {
    /// `memory` is in the order of its addresses.
    ///
    /// # Safety
    /// Each argument must point to a value of its parameter's type, and the regions must be
    /// memory that nothing else uses during the call.
    pub unsafe fn run(
        &self,
        geometry: Geometry,
        arguments: &[*const u8],
        memory: &mut [Region],
    ) -> Result<(), String> {
        let Geometry { grid, block, cluster, shared_bytes, is_dependent } = geometry;
        let optimize = volume(grid) * volume(block) > THREADS_WORTH_OPTIMIZING;
        let path = host_build::kernel(&self.source, &self.name, &self.chip, optimize)?;
        let mut runtime = RUNTIME.lock().unwrap_or_else(PoisonError::into_inner);
        let text = |error: libloading::Error| error.to_string();
        // SAFETY: both libraries are built from the emulator's sources, which declare these
        // symbols with these types. The instrumentation keeps the kernel within `memory`.
        let (launch, succeeded) = unsafe {
            if runtime.is_none() {
                *runtime = Some(Library::new(host_build::runtime()?).map_err(text)?);
            }
            type Run = unsafe extern "C" fn(*mut Launch) -> bool;
            let run = runtime.as_ref().unwrap().get::<Run>(b"emulator_run").map_err(text)?;
            let library = Library::new(&path).map_err(text)?;
            let mut launch = Launch {
                kernel: *library.get(b"emulator_kernel").map_err(text)?,
                arguments: arguments.as_ptr(),
                memory: memory.as_mut_ptr(),
                memory_count: memory.len(),
                grid,
                block,
                cluster,
                warp_size: self.chip.warp_size(),
                dynamic_shared_bytes: shared_bytes,
                is_dependent,
                message: [0; 512],
                trace: [0; 16],
            };
            let succeeded = run(&mut launch);
            (launch, succeeded)
        };
        if succeeded {
            return Ok(());
        }
        let message = CStr::from_bytes_until_nul(&launch.message).unwrap_or_default();
        Err(format!("{}{}", message.to_string_lossy(), source_lines(&path, &launch.trace)))
    }
}

/// The file, number and text of the lines that return addresses lie in.
fn source_lines(library: &Path, trace: &[usize]) -> String {
    let addresses = trace.iter().take_while(|&&it| it != 0).map(|it| format!("{it:#x}"));
    let output = Command::new("addr2line").arg("-ie").arg(library).args(addresses).output();
    let output = output.map(|output| output.stdout).unwrap_or_default();
    let describe = |line: &str| {
        let (file, number) = line.split(" (").next()?.rsplit_once(':')?;
        let source = std::fs::read_to_string(file).ok().filter(|_| !file.ends_with(".h"))?;
        let text = source.lines().nth(number.parse::<usize>().ok()?.checked_sub(1)?)?;
        Some(format!("\n  at {file}:{number}\n      {}", text.trim()))
    };
    String::from_utf8_lossy(&output).lines().filter_map(describe).collect()
}
