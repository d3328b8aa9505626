//! One of Triton's requests, with its response.

use crate::api::{self, Handle};
use crate::error::{Error, Result, bug, c_string, check};
use crate::memory::Region;
use migx_loader::Device;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{null, null_mut};

/// Dropping it sends the response and gives the request back, so every request gets one answer.
pub struct Request {
    handle: Handle,
    instance: Handle,
    response: Handle,
    outcome: Option<Result<Times>>,
}

/// When the work began, and when its run began and ended, on the clock of Triton's statistics.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub start: u64,
    pub run_start: u64,
    pub run_end: u64,
}

pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// What a client calls its sequence.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SequenceId {
    Number(u64),
    Text(CString),
}

/// A request's place in its sequence.
pub struct Step {
    pub sequence: SequenceId,
    pub is_first: bool,
    pub is_last: bool,
}

impl Request {
    /// # Safety
    ///
    /// Triton has handed the request over to the instance, which outlives the result.
    pub unsafe fn take(handle: Handle, instance: Handle) -> Self {
        let mut response = null_mut();
        // SAFETY: the caller's promise.
        let made = unsafe { check(api::TRITONBACKEND_ResponseNew(&mut response, handle)) };
        Self { handle, instance, response, outcome: made.err().map(Err) }
    }

    /// The shape, and the pieces that hold the data for as long as the request lives.
    pub fn input(&self, name: &str, preferred: Device) -> Result<(Vec<usize>, Vec<Region>)> {
        let (mut input, mut sizes, mut rank, mut count) = (null_mut(), null(), 0, 0);
        // SAFETY: the request is alive, and owns the input and its `rank` sizes.
        unsafe {
            check(api::TRITONBACKEND_RequestInput(
                self.handle,
                c_string(name).as_ptr(),
                &mut input,
            ))?;
            check(api::TRITONBACKEND_InputProperties(
                input,
                null_mut(),
                null_mut(),
                &mut sizes,
                &mut rank,
                null_mut(),
                &mut count,
            ))?;
            let shape = (0..rank as usize).map(|axis| *sizes.add(axis) as usize).collect();
            let mut pieces = Vec::new();
            for position in 0..count {
                let (mut address, mut bytes) = (null_mut(), 0);
                let (mut memory, mut device) = place_of(preferred);
                check(api::TRITONBACKEND_InputBuffer(
                    input,
                    position,
                    &mut address,
                    &mut bytes,
                    &mut memory,
                    &mut device,
                ))?;
                pieces.push(region(address, bytes as usize, memory, device));
            }
            Ok((shape, pieces))
        }
    }

    /// Triton lists them all if the client has named none.
    pub fn wanted_outputs(&self) -> Result<Vec<String>> {
        let (mut count, mut name) = (0, null());
        // SAFETY: the request is alive, and owns the names.
        unsafe {
            check(api::TRITONBACKEND_RequestOutputCount(self.handle, &mut count))?;
            let name_at = |position| {
                check(api::TRITONBACKEND_RequestOutputName(self.handle, position, &mut name))?;
                Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
            };
            (0..count).map(name_at).collect()
        }
    }

    /// `None` for a request that Triton has made up, as to warm a model up.
    pub fn step(&self) -> Result<Option<Step>> {
        let (mut flags, mut number, mut text) = (0, 0, null());
        // SAFETY: the request is alive, and owns the text.
        let sequence = unsafe {
            check(api::TRITONBACKEND_RequestFlags(self.handle, &mut flags))?;
            if check(api::TRITONBACKEND_RequestCorrelationId(self.handle, &mut number)).is_ok() {
                SequenceId::Number(number)
            } else {
                check(api::TRITONBACKEND_RequestCorrelationIdString(self.handle, &mut text))?;
                SequenceId::Text(CStr::from_ptr(text).into())
            }
        };
        let is_first = flags & api::SEQUENCE_START != 0;
        let is_last = flags & api::SEQUENCE_END != 0;
        Ok((sequence != SequenceId::Number(0)).then_some(Step { sequence, is_first, is_last }))
    }

    /// Returns its room, which lasts as long as the request, and may be on any device.
    pub fn add_output(
        &self,
        name: &str,
        data_type: c_int,
        shape: &[usize],
        bytes: usize,
        preferred: Device,
    ) -> Result<Region> {
        if let Some(Err(error)) = &self.outcome {
            return Err(error.clone());
        }
        let sizes = Vec::from_iter(shape.iter().map(|&size| size as i64));
        let (mut output, mut address) = (null_mut(), null_mut());
        let (mut memory, mut device) = place_of(preferred);
        // SAFETY: the response exists, since nothing has failed, and it copies the name and sizes.
        unsafe {
            check(api::TRITONBACKEND_ResponseOutput(
                self.response,
                &mut output,
                c_string(name).as_ptr(),
                data_type,
                sizes.as_ptr(),
                sizes.len() as u32,
            ))?;
            check(api::TRITONBACKEND_OutputBuffer(
                output,
                &mut address,
                bytes as u64,
                &mut memory,
                &mut device,
            ))?;
        }
        if address.is_null() && bytes > 0 {
            return Err(Error::internal(format!("Triton has no room for output {name:?}")));
        }
        Ok(region(address, bytes, memory, device))
    }

    pub fn answer(mut self, outcome: Result<Times>) {
        self.outcome.get_or_insert(outcome);
    }

    /// Counts a run of this many rows, in which the request has had a part.
    pub fn report_run(&self, rows: usize, Times { start, run_start, run_end }: Times) {
        // SAFETY: the instance outlives the request.
        let _ = unsafe {
            check(api::TRITONBACKEND_ModelInstanceReportBatchStatistics(
                self.instance,
                rows as u64,
                start,
                run_start,
                run_end,
                now(),
            ))
        };
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let Self { handle, instance, response, .. } = *self;
        let outcome = self.outcome.take().unwrap_or_else(|| Err(bug()));
        let Times { start, run_start, run_end } = outcome.as_ref().copied().unwrap_or_default();
        // SAFETY: the request and the response are ours until they are given back here, once.
        // Sending only borrows the error. Nobody is left to tell if one of these calls fails.
        unsafe {
            let _ = check(api::TRITONBACKEND_ModelInstanceReportStatistics(
                instance,
                handle,
                outcome.is_ok(),
                start,
                run_start,
                run_end,
                now(),
            ));
            let error = outcome.map_or_else(Error::into_status, |_| null_mut());
            if !response.is_null() {
                let _ =
                    check(api::TRITONBACKEND_ResponseSend(response, api::RESPONSE_FINAL, error));
            }
            let _ = check(error);
            let _ = check(api::TRITONBACKEND_RequestRelease(handle, api::RELEASE_ALL));
        }
    }
}

/// Triton knows only NVIDIA's GPUs.
fn place_of(device: Device) -> (c_int, i64) {
    match device {
        Device::Cuda(index) => (api::MEMORY_GPU, index.into()),
        _ => (api::MEMORY_CPU, 0),
    }
}

fn region(address: *mut c_void, bytes: usize, memory: c_int, index: i64) -> Region {
    let device = if memory == api::MEMORY_GPU { Device::Cuda(index as u32) } else { Device::Cpu };
    Region { device, address, bytes }
}
