//! What this back end uses of Triton's C interface. The server that loads it has the symbols.

use std::ffi::{c_char, c_int, c_void};

/// Any of Triton's objects.
pub type Handle = *mut c_void;
/// An error that its receiver owns, or null.
pub type Status = *mut c_void;

pub const MAJOR_VERSION: u32 = 1;
pub const CONFIG_VERSION: u32 = 1;

pub const ERROR_INTERNAL: c_int = 1;
pub const ERROR_INVALID_ARGUMENT: c_int = 3;
pub const ERROR_UNAVAILABLE: c_int = 4;
pub const LOG_INFO: c_int = 0;
pub const LOG_WARNING: c_int = 1;
pub const MEMORY_CPU: c_int = 0;
pub const MEMORY_GPU: c_int = 2;
pub const KIND_CPU: c_int = 1;
pub const KIND_GPU: c_int = 2;
pub const KIND_MODEL: c_int = 3;
pub const SEQUENCE_START: u32 = 1;
pub const SEQUENCE_END: u32 = 2;
pub const RELEASE_ALL: u32 = 1;
pub const RESPONSE_FINAL: u32 = 1;

unsafe extern "C" {
    pub fn TRITONSERVER_ErrorNew(code: c_int, message: *const c_char) -> Status;
    pub fn TRITONSERVER_ErrorCode(error: Status) -> c_int;
    pub fn TRITONSERVER_ErrorMessage(error: Status) -> *const c_char;
    pub fn TRITONSERVER_ErrorDelete(error: Status);
    pub fn TRITONSERVER_LogMessage(
        level: c_int,
        file: *const c_char,
        line: c_int,
        message: *const c_char,
    ) -> Status;
    pub fn TRITONSERVER_MessageNewFromSerializedJson(
        message: &mut Handle,
        json: *const u8,
        bytes: usize,
    ) -> Status;
    pub fn TRITONSERVER_MessageSerializeToJson(
        message: Handle,
        json: &mut *const u8,
        bytes: &mut usize,
    ) -> Status;
    pub fn TRITONSERVER_MessageDelete(message: Handle) -> Status;

    pub fn TRITONBACKEND_ApiVersion(major: &mut u32, minor: &mut u32) -> Status;
    pub fn TRITONBACKEND_BackendConfig(backend: Handle, message: &mut Handle) -> Status;
    pub fn TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(
        attributes: Handle,
        kind: c_int,
        count: u64,
        devices: *const u64,
        device_count: u64,
    ) -> Status;

    pub fn TRITONBACKEND_ModelBackend(model: Handle, backend: &mut Handle) -> Status;
    pub fn TRITONBACKEND_ModelVersion(model: Handle, version: &mut u64) -> Status;
    pub fn TRITONBACKEND_ModelRepository(
        model: Handle,
        kind: &mut c_int,
        folder: &mut *const c_char,
    ) -> Status;
    pub fn TRITONBACKEND_ModelConfig(model: Handle, version: u32, message: &mut Handle) -> Status;
    pub fn TRITONBACKEND_ModelAutoCompleteConfig(model: Handle, is_wanted: &mut bool) -> Status;
    pub fn TRITONBACKEND_ModelSetConfig(model: Handle, version: u32, message: Handle) -> Status;
    pub fn TRITONBACKEND_ModelState(model: Handle, state: &mut *mut c_void) -> Status;
    pub fn TRITONBACKEND_ModelSetState(model: Handle, state: *mut c_void) -> Status;

    pub fn TRITONBACKEND_ModelInstanceModel(instance: Handle, model: &mut Handle) -> Status;
    pub fn TRITONBACKEND_ModelInstanceKind(instance: Handle, kind: &mut c_int) -> Status;
    pub fn TRITONBACKEND_ModelInstanceDeviceId(instance: Handle, device: &mut i32) -> Status;
    pub fn TRITONBACKEND_ModelInstanceState(instance: Handle, state: &mut *mut c_void) -> Status;
    pub fn TRITONBACKEND_ModelInstanceSetState(instance: Handle, state: *mut c_void) -> Status;
    pub fn TRITONBACKEND_ModelInstanceReportStatistics(
        instance: Handle,
        request: Handle,
        is_success: bool,
        start: u64,
        run_start: u64,
        run_end: u64,
        end: u64,
    ) -> Status;
    pub fn TRITONBACKEND_ModelInstanceReportBatchStatistics(
        instance: Handle,
        rows: u64,
        start: u64,
        run_start: u64,
        run_end: u64,
        end: u64,
    ) -> Status;

    pub fn TRITONBACKEND_RequestFlags(request: Handle, flags: &mut u32) -> Status;
    pub fn TRITONBACKEND_RequestCorrelationId(request: Handle, id: &mut u64) -> Status;
    pub fn TRITONBACKEND_RequestCorrelationIdString(
        request: Handle,
        id: &mut *const c_char,
    ) -> Status;
    pub fn TRITONBACKEND_RequestInput(
        request: Handle,
        name: *const c_char,
        input: &mut Handle,
    ) -> Status;
    pub fn TRITONBACKEND_RequestOutputCount(request: Handle, count: &mut u32) -> Status;
    pub fn TRITONBACKEND_RequestOutputName(
        request: Handle,
        position: u32,
        name: &mut *const c_char,
    ) -> Status;
    pub fn TRITONBACKEND_RequestRelease(request: Handle, flags: u32) -> Status;
    pub fn TRITONBACKEND_InputProperties(
        input: Handle,
        name: *mut *const c_char,
        data_type: *mut c_int,
        shape: &mut *const i64,
        rank: &mut u32,
        bytes: *mut u64,
        buffer_count: &mut u32,
    ) -> Status;
    pub fn TRITONBACKEND_InputBuffer(
        input: Handle,
        position: u32,
        address: &mut *mut c_void,
        bytes: &mut u64,
        memory: &mut c_int,
        device: &mut i64,
    ) -> Status;

    pub fn TRITONBACKEND_ResponseNew(response: &mut Handle, request: Handle) -> Status;
    pub fn TRITONBACKEND_ResponseOutput(
        response: Handle,
        output: &mut Handle,
        name: *const c_char,
        data_type: c_int,
        shape: *const i64,
        rank: u32,
    ) -> Status;
    pub fn TRITONBACKEND_OutputBuffer(
        output: Handle,
        address: &mut *mut c_void,
        bytes: u64,
        memory: &mut c_int,
        device: &mut i64,
    ) -> Status;
    pub fn TRITONBACKEND_ResponseSend(response: Handle, flags: u32, error: Status) -> Status;
}
