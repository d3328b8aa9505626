//! The loader as a back end of Triton Inference Server. docs/triton.md is its manual.
//!
//! This file has the functions that Triton calls. Its contract for all of them: each handle is
//! alive, a model outlives its instances, and an instance is in one call at a time.
#![cfg(target_os = "linux")]

mod api;
mod configuration;
mod error;
mod instance;
mod job;
mod memory;
mod model;
mod port;
mod request;
mod sequences;
mod settings;

use api::{Handle, Status};
use error::{Error, Result, check, guard};
use instance::Instance;
use migx_loader::Device;
use model::Model;
use request::Request;
use std::ptr::{null, null_mut};

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_Initialize(_backend: Handle) -> Status {
    guard(|| {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: it only writes the two numbers.
        unsafe { check(api::TRITONBACKEND_ApiVersion(&mut major, &mut minor)) }?;
        if major != api::MAJOR_VERSION {
            let message = format!("found version {major}.{minor} of the back-end API, expected 1");
            return Err(Error::internal(message));
        }
        Ok(())
    })
}

/// By default the loader chooses the device, since Triton cannot know what a bundle has code for.
#[unsafe(no_mangle)]
unsafe extern "C" fn TRITONBACKEND_GetBackendAttribute(
    _backend: Handle,
    attributes: Handle,
) -> Status {
    // SAFETY: Triton's contract.
    unsafe {
        api::TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(
            attributes,
            api::KIND_MODEL,
            1,
            null(),
            0,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TRITONBACKEND_ModelInitialize(handle: Handle) -> Status {
    // SAFETY: Triton's contract.
    guard(|| unsafe {
        let model = Box::new(Model::load(handle)?);
        check(api::TRITONBACKEND_ModelSetState(handle, Box::into_raw(model).cast()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TRITONBACKEND_ModelFinalize(handle: Handle) -> Status {
    // SAFETY: Triton's contract.
    guard(|| unsafe { model_of(handle).map(|model| free(model)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TRITONBACKEND_ModelInstanceInitialize(handle: Handle) -> Status {
    let (mut model, mut kind, mut index) = (null_mut(), 0, 0);
    // SAFETY: Triton's contract. It makes instances only of a model that has loaded.
    guard(|| unsafe {
        check(api::TRITONBACKEND_ModelInstanceModel(handle, &mut model))?;
        check(api::TRITONBACKEND_ModelInstanceKind(handle, &mut kind))?;
        check(api::TRITONBACKEND_ModelInstanceDeviceId(handle, &mut index))?;
        let device = match kind {
            api::KIND_CPU => Some(Device::Cpu),
            api::KIND_GPU => Some(Device::Cuda(index as u32)),
            _ => None,
        };
        let instance = Box::new(Instance::new(&*model_of(model)?, device)?);
        check(api::TRITONBACKEND_ModelInstanceSetState(handle, Box::into_raw(instance).cast()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TRITONBACKEND_ModelInstanceFinalize(handle: Handle) -> Status {
    // SAFETY: Triton's contract.
    guard(|| unsafe { instance_of(handle).map(|instance| free(instance)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TRITONBACKEND_ModelInstanceExecute(
    handle: Handle,
    requests: *const Handle,
    count: u32,
) -> Status {
    // SAFETY: Triton's contract. It hands over `count` requests, to an instance that has loaded.
    unsafe {
        let status = guard(|| {
            let take = |position| Request::take(*requests.add(position), handle);
            let requests = (0..count as usize).map(take).collect();
            (*instance_of(handle)?).execute(requests);
            Ok(())
        });
        // Each request has had its answer. After an error, Triton would answer them again.
        let _ = check(status);
    }
    null_mut()
}

/// Null if the model has failed to load.
unsafe fn model_of(handle: Handle) -> Result<*mut Model> {
    let mut state = null_mut();
    // SAFETY: Triton's contract.
    unsafe { check(api::TRITONBACKEND_ModelState(handle, &mut state)) }.map(|()| state.cast())
}

/// Null if the instance has failed to load.
unsafe fn instance_of<'model>(handle: Handle) -> Result<*mut Instance<'model>> {
    let mut state = null_mut();
    // SAFETY: Triton's contract.
    unsafe { check(api::TRITONBACKEND_ModelInstanceState(handle, &mut state)) }
        .map(|()| state.cast())
}

/// # Safety
///
/// The pointer is null, or is a box's that nothing uses again.
unsafe fn free<T>(state: *mut T) {
    if !state.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(state) });
    }
}
