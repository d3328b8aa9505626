//! The memory of ONNX Runtime's tensors on a GPU: making it, and copying to and from it.

use super::abi::*;
use super::runtime::{Owned, api, guard};
use super::tensor::{AMD, NVIDIA, Region};
use crate::failure::{Explain, Failure, Result, fail};
use migx_loader::{
    Device, DeviceMemory, ElementType, GpuReport, Options, OutputBuffer, Stream, Tensor, TensorView,
};
use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// Enough for the inputs and outputs of a large decoder, so that a steady run allocates nothing.
const MOST_SPARES: usize = 512;

pub fn find_gpus() -> Vec<GpuReport> {
    let drivers = migx_loader::gpu_drivers(&Options::default());
    drivers.into_iter().flat_map(|driver| driver.gpus).collect()
}

pub struct Gpu {
    pub report: GpuReport,
    pub vendor: u32,
    pub index: u32,
    pub info: Owned<OrtMemoryInfo>,
    /// Opened when it is first needed, since a context takes memory on the GPU.
    memory: OnceLock<migx_loader::Result<DeviceMemory>>,
}

// SAFETY: nothing changes the description of the memory, and any thread may release it.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gpu {}

impl Gpu {
    pub fn new(report: GpuReport) -> Result<Self> {
        // With the names of ONNX Runtime's own providers, `OrtValue`s made for "cuda" are ours too.
        let (name, vendor, index) = match report.device {
            Device::Cuda(index) => (c"Cuda", NVIDIA, index),
            Device::Hip(index) => (c"Hip", AMD, index),
            other => fail!("{other} is no GPU"),
        };
        // SAFETY: the contract. The name is static.
        let info = unsafe {
            let create = |info| {
                api().CreateMemoryInfo_V2(
                    name.as_ptr(),
                    OrtMemoryInfoDeviceType_GPU,
                    vendor,
                    index as i32,
                    OrtDeviceMemoryType_DEFAULT,
                    0,
                    OrtDeviceAllocator,
                    info,
                )
            };
            Owned::new(create, OrtApi::ReleaseMemoryInfo)
        }?;
        Ok(Self { report, vendor, index, info, memory: OnceLock::new() })
    }

    fn memory(&self) -> Result<&DeviceMemory> {
        self.memory
            .get_or_init(|| {
                DeviceMemory::open(self.report.device, &Options::default(), MOST_SPARES)
            })
            .as_ref()
            .map_err(Failure::new)
    }

    /// Copies after the work that is queued on `stream`, and waits.
    ///
    /// # Safety
    ///
    /// Both regions are valid, and no work but that uses them.
    pub unsafe fn copy(&self, from: Region, to: Region, stream: Option<Stream>) -> Result<()> {
        let shape = [from.bytes];
        // SAFETY: the caller's promise.
        let from = unsafe {
            TensorView::from_raw(ElementType::U8, &shape, from.device, from.data, from.bytes)
        };
        // SAFETY: the caller's promise.
        let to = unsafe { OutputBuffer::from_raw(to.device, to.data, to.bytes) };
        self.memory()?.copy(from, to, stream).plainly()
    }
}

#[repr(C)]
pub struct Allocator {
    callbacks: OrtAllocator,
    /// By address.
    blocks: Mutex<HashMap<usize, Tensor>>,
    gpu: Arc<Gpu>,
}

impl Allocator {
    pub fn new(gpu: Arc<Gpu>) -> Self {
        let callbacks = OrtAllocator {
            version: API_VERSION,
            Alloc: allocate,
            Free: free,
            Info: memory_info,
            Reserve: allocate,
            unused: Default::default(),
        };
        Self { callbacks, blocks: Mutex::default(), gpu }
    }

    fn blocks(&self) -> MutexGuard<'_, HashMap<usize, Tensor>> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A failure can only be told as null, which a run or a copy then refuses.
unsafe extern "C" fn allocate(this: *mut OrtAllocator, bytes: usize) -> *mut c_void {
    // SAFETY: the contract. An allocator starts with its callbacks.
    let allocator = unsafe { &*this.cast::<Allocator>() };
    let Ok(block) = allocator
        .gpu
        .memory()
        .and_then(|memory| memory.allocate(ElementType::U8, vec![bytes]).plainly())
    else {
        return null_mut();
    };
    let address = block.as_ptr();
    allocator.blocks().insert(address.addr(), block);
    address
}

unsafe extern "C" fn free(this: *mut OrtAllocator, address: *mut c_void) {
    // SAFETY: the contract.
    let block = unsafe { &*this.cast::<Allocator>() }.blocks().remove(&address.addr());
    // Not under the lock, since freeing may wait for the GPU.
    drop(block);
}

unsafe extern "C" fn memory_info(this: *const OrtAllocator) -> *const OrtMemoryInfo {
    // SAFETY: the contract.
    unsafe { &*this.cast::<Allocator>() }.gpu.info.pointer
}

#[repr(C)]
pub struct Transfer {
    callbacks: OrtDataTransferImpl,
    gpus: Vec<Arc<Gpu>>,
}

impl Transfer {
    pub fn new(gpus: Vec<Arc<Gpu>>) -> Self {
        let callbacks = OrtDataTransferImpl {
            version: API_VERSION,
            Release: release_transfer,
            CanCopy: can_copy,
            CopyTensors: copy_tensors,
            unused: [],
        };
        Self { callbacks, gpus }
    }

    /// The GPU that serves a copy within it, or between it and the host.
    fn gpu_between(&self, from: Device, to: Device) -> Option<&Gpu> {
        let serves = |gpu: &&Gpu| {
            let own = gpu.report.device;
            [(own, own), (own, Device::Cpu), (Device::Cpu, own)].contains(&(from, to))
        };
        self.gpus.iter().map(Arc::as_ref).find(serves)
    }
}

unsafe extern "C" fn release_transfer(this: *mut OrtDataTransferImpl) {
    // SAFETY: the contract. The factory boxed it.
    drop(unsafe { Box::from_raw(this.cast::<Transfer>()) })
}

unsafe extern "C" fn can_copy(
    this: *const OrtDataTransferImpl,
    from: *const OrtMemoryDevice,
    to: *const OrtMemoryDevice,
) -> bool {
    // SAFETY: the contract. A transfer starts with its callbacks.
    unsafe {
        let devices = (*from).device().zip((*to).device());
        devices.is_some_and(|(from, to)| (*this.cast::<Transfer>()).gpu_between(from, to).is_some())
    }
}

unsafe extern "C" fn copy_tensors(
    this: *mut OrtDataTransferImpl,
    sources: *mut *const OrtValue,
    destinations: *mut *mut OrtValue,
    streams: *mut *mut OrtSyncStream,
    count: usize,
) -> Status {
    // SAFETY: the contract, by which the array of streams and each of them may be null.
    guard(|| unsafe {
        for position in 0..count {
            let from = (**sources.add(position)).region()?;
            let to = (**destinations.add(position)).region()?;
            let Some(gpu) = (*this.cast::<Transfer>()).gpu_between(from.device, to.device) else {
                fail!("cannot copy a tensor from {} to {}", from.device, to.device);
            };
            let stream = if streams.is_null() { null_mut() } else { *streams.add(position) };
            let stream =
                (!stream.is_null()).then(|| Stream::from_raw(api().SyncStream_GetHandle(stream)));
            gpu.copy(from, to, stream)?;
        }
        Ok(())
    })
}
