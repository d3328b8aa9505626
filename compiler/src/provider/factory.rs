//! The factory, which offers ONNX Runtime our devices and makes a provider for each session.

use super::NAME;
use super::abi::*;
use super::execution_provider::ExecutionProvider;
use super::gpu_memory::{Allocator, Gpu, Transfer, find_gpus};
use super::options::ProviderOptions;
use super::runtime::{self, Log, Owned, api, array, check, get, guard, provider_api};
use crate::failure::{Explain, Result, fail};
use migx_loader::Device;
use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

#[repr(C)]
struct Factory {
    callbacks: OrtEpFactory,
    gpus: Vec<Arc<Gpu>>,
}

/// The body of the export `CreateEpFactories`.
///
/// # Safety
///
/// The arguments are those that ONNX Runtime passed to it.
pub unsafe fn create_factories(
    base: *const c_void,
    factories: *mut *mut c_void,
    room: usize,
    count: *mut usize,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    if let Err(status) = runtime::connect(unsafe { &*base.cast() }) {
        return status.cast();
    }
    let create = || {
        if room == 0 {
            fail!("ONNX Runtime has no room for a factory");
        }
        let gpus = find_gpus().into_iter().map(|report| Gpu::new(report).map(Arc::new));
        let factory =
            Box::new(Factory { callbacks: FACTORY_CALLBACKS, gpus: gpus.collect::<Result<_>>()? });
        // SAFETY: the caller's promise, and there is room.
        unsafe {
            factories.write(Box::into_raw(factory).cast());
            count.write(1);
        }
        Ok(())
    };
    guard(create).cast()
}

/// The body of the export `ReleaseEpFactory`.
///
/// # Safety
///
/// The factory came from [`create_factories`], and is not used again.
pub unsafe fn release_factory(factory: *mut c_void) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(factory.cast::<Factory>()) })
}

const FACTORY_CALLBACKS: OrtEpFactory = OrtEpFactory {
    version: API_VERSION,
    GetName: name,
    GetVendor: vendor,
    GetSupportedDevices: supported_devices,
    CreateEp: create_provider,
    ReleaseEp: release_provider,
    GetVendorId: vendor_number,
    GetVersion: version,
    ValidateCompiledModelCompatibilityInfo: judge_compatibility,
    CreateAllocator: create_allocator,
    ReleaseAllocator: release_allocator,
    CreateDataTransfer: create_transfer,
    IsStreamAware: is_stream_aware,
    unused: [0],
};

/// The key under which an offered device's metadata says which it is, such as `cuda:0`.
const DEVICE_KEY: &str = "device";

impl Factory {
    fn gpu(&self, device: Device) -> Option<Arc<Gpu>> {
        self.gpus.iter().find(|gpu| gpu.report.device == device).cloned()
    }

    /// The GPUs come first, so that the first device is the best.
    fn offer(&self, hardware: &[&OrtHardwareDevice], room: usize) -> Result<Vec<*mut OrtEpDevice>> {
        let of_kind = |kind| hardware.iter().copied().filter(move |device| device.kind() == kind);
        let Some(cpu) = of_kind(OrtHardwareDeviceType_CPU).next() else { return Ok(Vec::new()) };
        let mut offered = Vec::new();
        for gpu in self.gpus.iter().take(room.saturating_sub(1)) {
            // ONNX Runtime's own list only labels the device, and lacks the GPUs of some virtual machines.
            let mut known =
                of_kind(OrtHardwareDeviceType_GPU).filter(|device| device.vendor() == gpu.vendor);
            let metadata =
                [(DEVICE_KEY, &gpu.report.device.to_string()[..]), ("name", &gpu.report.name)];
            let device = self.describe(known.nth(gpu.index as usize).unwrap_or(cpu), &metadata)?;
            // SAFETY: the contract. The description of the memory lasts as long as the factory.
            unsafe { check(provider_api().EpDevice_AddAllocatorInfo(device, gpu.info.pointer)) }?;
            offered.push(device);
        }
        if room > 0 {
            offered.push(self.describe(cpu, &[(DEVICE_KEY, "cpu")])?);
        }
        Ok(offered)
    }

    fn describe(
        &self,
        hardware: &OrtHardwareDevice,
        metadata: &[(&str, &str)],
    ) -> Result<*mut OrtEpDevice> {
        let metadata = OrtKeyValuePairs::of(metadata)?;
        let this = std::ptr::from_ref(self).cast_mut().cast();
        // SAFETY: the contract. The metadata is copied, and nothing writes to the factory.
        unsafe {
            get(|device| provider_api().CreateEpDevice(this, hardware, &*metadata, null(), device))
        }
    }

    fn provider(
        &self,
        devices: &[&OrtKeyValuePairs],
        options: &OrtSessionOptions,
        log: Log,
    ) -> Result<ExecutionProvider> {
        let [metadata] = devices else {
            fail!("add the provider for one device, not {}; the first is the best", devices.len());
        };
        let device = metadata.to_map()?.get(DEVICE_KEY).unwrap_or(&"cpu").parse().plainly()?;
        // SAFETY: the contract. The entries are a copy.
        let entries = unsafe {
            let create = |entries| api().GetSessionOptionsConfigEntries(options, entries);
            Owned::new(create, OrtApi::ReleaseKeyValuePairs)
        }?;
        let options = ProviderOptions::parse(&entries.to_map()?, device, log.clone())?;
        Ok(ExecutionProvider::new(options, self.gpu(device), log))
    }
}

impl OrtHardwareDevice {
    fn kind(&self) -> OrtHardwareDeviceType {
        // SAFETY: the contract.
        unsafe { api().HardwareDevice_Type(self) }
    }

    fn vendor(&self) -> u32 {
        // SAFETY: the contract.
        unsafe { api().HardwareDevice_VendorId(self) }
    }
}

unsafe extern "C" fn name(_: *const OrtEpFactory) -> *const c_char {
    NAME.as_ptr()
}

unsafe extern "C" fn vendor(_: *const OrtEpFactory) -> *const c_char {
    c"migx-aot".as_ptr()
}

unsafe extern "C" fn vendor_number(_: *const OrtEpFactory) -> u32 {
    0
}

unsafe extern "C" fn version(_: *const OrtEpFactory) -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// A kernel's work is complete when it returns.
unsafe extern "C" fn is_stream_aware(_: *const OrtEpFactory) -> bool {
    false
}

/// Models carry no such note of ours: loading a bundle says whether it fits, and if not, why.
unsafe extern "C" fn judge_compatibility(
    _: *mut OrtEpFactory,
    _: *const *const OrtHardwareDevice,
    _: usize,
    _: *const c_char,
    verdict: *mut OrtCompiledModelCompatibility,
) -> Status {
    // SAFETY: the contract.
    unsafe { verdict.write(OrtCompiledModelCompatibility_EP_NOT_APPLICABLE) };
    null_mut()
}

unsafe extern "C" fn supported_devices(
    this: *mut OrtEpFactory,
    hardware: *const *const OrtHardwareDevice,
    hardware_count: usize,
    devices: *mut *mut OrtEpDevice,
    room: usize,
    count: *mut usize,
) -> Status {
    // SAFETY: the contract. A factory starts with its callbacks, and offers no more than fits.
    guard(|| unsafe {
        let offered =
            (*this.cast::<Factory>()).offer(array(hardware.cast(), hardware_count), room)?;
        devices.copy_from_nonoverlapping(offered.as_ptr(), offered.len());
        count.write(offered.len());
        Ok(())
    })
}

unsafe extern "C" fn create_provider(
    this: *mut OrtEpFactory,
    _: *const *const OrtHardwareDevice,
    metadata: *const *const OrtKeyValuePairs,
    count: usize,
    options: *const OrtSessionOptions,
    logger: *const OrtLogger,
    result: *mut *mut OrtEp,
) -> Status {
    // SAFETY: the contract. The provider closes the log when its session ends.
    guard(|| unsafe {
        let factory = &*this.cast::<Factory>();
        let provider =
            factory.provider(array(metadata.cast(), count), &*options, Log::new(logger))?;
        result.write(Box::into_raw(Box::new(provider)).cast());
        Ok(())
    })
}

unsafe extern "C" fn release_provider(_: *mut OrtEpFactory, provider: *mut OrtEp) {
    // SAFETY: the contract. `create_provider` boxed it.
    drop(unsafe { Box::from_raw(provider.cast::<ExecutionProvider>()) })
}

unsafe extern "C" fn create_allocator(
    this: *mut OrtEpFactory,
    info: *const OrtMemoryInfo,
    _: *const OrtKeyValuePairs,
    result: *mut *mut OrtAllocator,
) -> Status {
    // SAFETY: the contract.
    guard(|| unsafe {
        let device = (*provider_api().MemoryInfo_GetMemoryDevice(info)).device();
        let Some(gpu) = device.and_then(|device| (*this.cast::<Factory>()).gpu(device)) else {
            fail!("the provider has no allocator for this kind of memory");
        };
        result.write(Box::into_raw(Box::new(Allocator::new(gpu))).cast());
        Ok(())
    })
}

unsafe extern "C" fn release_allocator(_: *mut OrtEpFactory, allocator: *mut OrtAllocator) {
    // SAFETY: the contract. `create_allocator` boxed it.
    drop(unsafe { Box::from_raw(allocator.cast::<Allocator>()) })
}

unsafe extern "C" fn create_transfer(
    this: *mut OrtEpFactory,
    result: *mut *mut OrtDataTransferImpl,
) -> Status {
    // SAFETY: the contract. Null says that there is nothing to copy between.
    unsafe {
        let gpus = (*this.cast::<Factory>()).gpus.clone();
        let transfer = (!gpus.is_empty()).then(|| Box::new(Transfer::new(gpus)));
        result.write(transfer.map_or(null_mut(), Box::into_raw).cast());
    }
    null_mut()
}
