//! Devices, their properties, and each thread's current context.

use crate::Chip;
use crate::driver::{Code, Driver, Handle, Out, Result, give, misuse, require, setting};
use std::cell::Cell;
use std::ffi::{CString, c_char};

const FIRST_CONTEXT: Handle = 0xc000;

thread_local! {
    static CURRENT_DEVICE: Cell<Option<usize>> = const { Cell::new(None) };
}

impl Driver {
    pub fn initialize(&mut self, flags: u32) -> Result {
        require(flags == 0, || format!("flags {flags:#x}"))?;
        self.is_initialized = !self.retained.is_empty();
        if self.is_initialized { Ok(()) } else { Err(Code::NO_DEVICE.into()) }
    }

    pub fn version(&mut self, version: Out<i32>) -> Result {
        let usual = if self.chip.is_nvidia() { 13_000 } else { 70_000_000 };
        give(version, setting("VERSION").unwrap_or(usual))
    }

    pub fn device_count(&mut self, count: Out<i32>) -> Result {
        give(count, self.retained.len() as i32)
    }

    fn check_device(&self, device: i32) -> Result<usize> {
        let index = usize::try_from(device).ok().filter(|&index| index < self.retained.len());
        index.ok_or(Code::INVALID_DEVICE.into())
    }

    pub fn device(&mut self, device: Out<i32>, ordinal: i32) -> Result {
        give(device, self.check_device(ordinal)? as i32)
    }

    /// # Safety
    /// `name` must have room for `length` bytes.
    pub unsafe fn device_name(&mut self, name: *mut u8, length: i32, device: i32) -> Result {
        self.check_device(device)?;
        let text = c"Test double".to_bytes_with_nul();
        // SAFETY: the caller vouches for the length.
        unsafe { name.copy_from(text.as_ptr(), text.len().min(length as usize)) };
        Ok(())
    }

    pub fn total_memory(&mut self, bytes: Out<usize>, device: i32) -> Result {
        self.check_device(device)?;
        give(bytes, crate::memory::capacity())
    }

    pub fn cuda_attribute(&mut self, value: Out<i32>, attribute: i32, device: i32) -> Result {
        self.check_device(device)?;
        let Chip::Nvidia(capability) = self.chip else { unreachable!() };
        const MAJOR: i32 = 75;
        const MINOR: i32 = 76;
        const MOST_SHARED_BYTES: i32 = 97;
        let answer = match attribute {
            MAJOR => capability / 10,
            MINOR => capability % 10,
            MOST_SHARED_BYTES => self.chip.shared_bytes(),
            _ => return Err(misuse(Code::INVALID_VALUE, format!("attribute {attribute}"))),
        };
        give(value, answer as i32)
    }

    pub fn hip_properties(&mut self, properties: Out<[u8; 1472]>, device: i32) -> Result {
        give(properties, self.properties(device, 1160)?)
    }

    pub fn old_hip_properties(&mut self, properties: Out<[u8; 792]>, device: i32) -> Result {
        give(properties, self.properties(device, 396)?)
    }

    fn properties<const SIZE: usize>(&self, device: i32, chip_offset: usize) -> Result<[u8; SIZE]> {
        self.check_device(device)?;
        let Chip::Amd(name) = &self.chip else { unreachable!() };
        let features = if name.starts_with("gfx9") { ":sramecc+:xnack-" } else { "" };
        let mut properties = [0; SIZE];
        for (offset, text) in [(0, "Test double"), (chip_offset, &format!("{name}{features}"))] {
            properties[offset..][..text.len()].copy_from_slice(text.as_bytes());
        }
        Ok(properties)
    }

    pub fn retain_context(&mut self, context: Out<Handle>, device: i32) -> Result {
        let device = self.check_device(device)?;
        self.retained[device] += 1;
        give(context, FIRST_CONTEXT + device)
    }

    pub fn release_context(&mut self, device: i32) -> Result {
        let device = self.check_device(device)?;
        let left = self.retained[device].checked_sub(1);
        self.retained[device] = left.ok_or(misuse(Code::INVALID_CONTEXT, "it is not retained"))?;
        Ok(())
    }

    pub fn set_context(&mut self, context: Handle) -> Result {
        let device = (context != 0).then(|| context.wrapping_sub(FIRST_CONTEXT));
        if device.is_some_and(|device| !matches!(self.retained.get(device), Some(1..))) {
            return Err(misuse(Code::INVALID_CONTEXT, format!("{context:#x} is not live")));
        }
        CURRENT_DEVICE.set(device);
        Ok(())
    }

    pub fn context(&mut self, context: Out<Handle>) -> Result {
        give(context, CURRENT_DEVICE.get().map_or(0, |device| FIRST_CONTEXT + device))
    }

    pub fn set_device(&mut self, device: i32) -> Result {
        CURRENT_DEVICE.set(Some(self.check_device(device)?));
        Ok(())
    }

    pub fn get_device(&mut self, device: Out<i32>) -> Result {
        give(device, self.current_device()? as i32)
    }

    pub fn current_device(&self) -> Result<usize> {
        let device = CURRENT_DEVICE.get();
        if !self.chip.is_nvidia() {
            return Ok(device.unwrap_or(0));
        }
        let device = device.filter(|&device| self.retained[device] > 0);
        device.ok_or_else(|| misuse(Code::INVALID_CONTEXT, "this thread has no live context"))
    }
}

/// The name of an error code, in the vendor's style.
pub(crate) fn error_name(code: i32, is_cuda: bool) -> *const c_char {
    let words = match code {
        1 => "Invalid Value",
        2 => "Out Of Memory",
        100 => "No Device",
        101 => "Invalid Device",
        200 => "Invalid Image",
        209 => "No Binary For Gpu",
        700 => "Illegal Address",
        701 => "Launch Out Of Resources",
        719 if is_cuda => "Launch Failed",
        719 => "Launch Failure",
        _ => "Unknown",
    };
    let name = match is_cuda {
        true => format!("CUDA_ERROR_{}", words.to_uppercase().replace(' ', "_")),
        false => format!("hipError{}", words.replace(' ', "")),
    };
    CString::new(name).unwrap().into_raw()
}
