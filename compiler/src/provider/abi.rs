//! The part of ONNX Runtime's C interface that the provider uses, under the headers' own names.
//!
//! `tests/declarations` compares every type, slot and constant with those headers, so this file
//! imports nothing from the crate.

#![allow(non_snake_case, non_upper_case_globals, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_void};

/// That of ONNX Runtime 1.23. Later releases only append to its tables and structures.
pub const API_VERSION: u32 = 23;

#[cfg(windows)]
pub type PathChar = u16;
#[cfg(not(windows))]
pub type PathChar = c_char;

/// Null for success.
pub type Status = *mut OrtStatus;

macro_rules! opaque_types {
    ($($name:ident)*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}

opaque_types! {
    OrtStatus OrtLogger OrtKeyValuePairs OrtSessionOptions OrtHardwareDevice OrtEpDevice
    OrtGraph OrtNode OrtOpAttr OrtValueInfo OrtTypeInfo OrtTensorTypeAndShapeInfo OrtValue
    OrtEpGraphSupportInfo OrtNodeComputeContext OrtKernelContext
    OrtMemoryInfo OrtMemoryDevice OrtSyncStream
    OrtApi OrtEpApi OrtModelEditorApi
}

macro_rules! enumerations {
    ($($name:ident { $($constant:ident = $value:literal),* })*) => {
        $(
            pub type $name = c_int;
            $(pub const $constant: $name = $value;)*
        )*

        /// Each enumeration's name, with its constants.
        #[allow(dead_code, reason = "for tests/declarations")]
        pub const ENUMERATIONS: &[(&str, &[(&str, c_int)])] =
            &[$((stringify!($name), &[$((stringify!($constant), $constant)),*])),*];
    };
}

enumerations! {
    OrtErrorCode { ORT_EP_FAIL = 11 }
    OrtLoggingLevel { ORT_LOGGING_LEVEL_INFO = 1, ORT_LOGGING_LEVEL_WARNING = 2 }
    OrtHardwareDeviceType { OrtHardwareDeviceType_CPU = 0, OrtHardwareDeviceType_GPU = 1 }
    OrtMemoryInfoDeviceType { OrtMemoryInfoDeviceType_CPU = 0, OrtMemoryInfoDeviceType_GPU = 1 }
    OrtDeviceMemoryType { OrtDeviceMemoryType_DEFAULT = 0 }
    OrtAllocatorType { OrtDeviceAllocator = 0 }
    OrtCompiledModelCompatibility { OrtCompiledModelCompatibility_EP_NOT_APPLICABLE = 0 }
    ONNXType { ONNX_TYPE_TENSOR = 1 }
    ONNXTensorElementDataType {}
    OrtOpAttrType {
        ORT_OP_ATTR_INT = 1, ORT_OP_ATTR_INTS = 2, ORT_OP_ATTR_FLOAT = 3, ORT_OP_ATTR_FLOATS = 4,
        ORT_OP_ATTR_STRING = 5, ORT_OP_ATTR_STRINGS = 6, ORT_OP_ATTR_GRAPH = 7,
        ORT_OP_ATTR_TENSOR = 8
    }
}

/// A function pointer in one of ONNX Runtime's structures, with its types as they are written here.
#[allow(dead_code, reason = "for tests/declarations")]
pub struct Member {
    pub structure: &'static str,
    pub name: &'static str,
    pub offset: usize,
    pub parameters: &'static [&'static str],
    pub result: &'static str,
}

/// Declares some functions of each table, by their positions in it.
macro_rules! tables {
    ($($table:ident {
        $($slot:literal $name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)?;)*
    })*) => {
        $(impl $table {$(
            pub unsafe fn $name(&self, $($parameter: $type),*) $(-> $result)? {
                type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
                // SAFETY: ONNX Runtime gave this table, which has such a function at this place.
                // The caller answers for the arguments.
                unsafe { (*std::ptr::from_ref(self).cast::<Function>().add($slot))($($parameter),*) }
            }
        )*})*

        #[allow(dead_code, reason = "for tests/declarations")]
        pub const FUNCTIONS: &[Member] = &[$($(Member {
            structure: stringify!($table),
            name: stringify!($name),
            offset: $slot * size_of::<usize>(),
            parameters: &[$(stringify!($type)),*],
            result: stringify!($($result)?),
        }),*),*];
    };
}

tables! {
    OrtApi {
        0 CreateStatus(code: OrtErrorCode, message: *const c_char) -> Status;
        2 GetErrorMessage(status: *const OrtStatus) -> *const c_char;
        55 CastTypeInfoToTensorInfo(of: *const OrtTypeInfo, tensor: *mut *const OrtTensorTypeAndShapeInfo) -> Status;
        56 GetOnnxTypeFromTypeInfo(of: *const OrtTypeInfo, kind: *mut ONNXType) -> Status;
        60 GetTensorElementType(of: *const OrtTensorTypeAndShapeInfo, element: *mut ONNXTensorElementDataType) -> Status;
        61 GetDimensionsCount(of: *const OrtTensorTypeAndShapeInfo, rank: *mut usize) -> Status;
        62 GetDimensions(of: *const OrtTensorTypeAndShapeInfo, sizes: *mut i64, rank: usize) -> Status;
        63 GetSymbolicDimensions(of: *const OrtTensorTypeAndShapeInfo, names: *mut *const c_char, rank: usize) -> Status;
        65 GetTensorTypeAndShape(value: *const OrtValue, info: *mut *mut OrtTensorTypeAndShapeInfo) -> Status;
        90 KernelContext_GetInput(context: *const OrtKernelContext, position: usize, value: *mut *const OrtValue) -> Status;
        91 KernelContext_GetOutput(context: *mut OrtKernelContext, position: usize, shape: *const i64, rank: usize, value: *mut *mut OrtValue) -> Status;
        93 ReleaseStatus(status: Status);
        94 ReleaseMemoryInfo(info: *mut OrtMemoryInfo);
        96 ReleaseValue(value: *mut OrtValue);
        99 ReleaseTensorTypeAndShapeInfo(info: *mut OrtTensorTypeAndShapeInfo);
        193 KernelContext_GetGPUComputeStream(context: *const OrtKernelContext, stream: *mut *mut c_void) -> Status;
        211 CreateOpAttr(name: *const c_char, data: *const c_void, length: c_int, kind: OrtOpAttrType, attribute: *mut *mut OrtOpAttr) -> Status;
        212 ReleaseOpAttr(attribute: *mut OrtOpAttr);
        247 Logger_LogMessage(logger: *const OrtLogger, level: OrtLoggingLevel, message: *const c_char, file: *const PathChar, line: c_int, function: *const c_char) -> Status;
        272 ReadOpAttr(attribute: *const OrtOpAttr, kind: OrtOpAttrType, data: *mut c_void, room: usize, bytes: *mut usize) -> Status;
        289 GetValueInfoName(value: *const OrtValueInfo, name: *mut *const c_char) -> Status;
        290 GetValueInfoTypeInfo(value: *const OrtValueInfo, info: *mut *const OrtTypeInfo) -> Status;
        291 GetModelEditorApi() -> *const OrtModelEditorApi;
        295 CreateKeyValuePairs(pairs: *mut *mut OrtKeyValuePairs);
        296 AddKeyValuePair(pairs: *mut OrtKeyValuePairs, key: *const c_char, value: *const c_char);
        298 GetKeyValuePairs(pairs: *const OrtKeyValuePairs, keys: *mut *const *const c_char, values: *mut *const *const c_char, count: *mut usize);
        300 ReleaseKeyValuePairs(pairs: *mut OrtKeyValuePairs);
        307 HardwareDevice_Type(device: *const OrtHardwareDevice) -> OrtHardwareDeviceType;
        308 HardwareDevice_VendorId(device: *const OrtHardwareDevice) -> u32;
        317 GetEpApi() -> *const OrtEpApi;
        318 GetTensorSizeInBytes(value: *const OrtValue, bytes: *mut usize) -> Status;
        320 CreateMemoryInfo_V2(name: *const c_char, device: OrtMemoryInfoDeviceType, vendor: u32, index: i32, memory: OrtDeviceMemoryType, alignment: usize, allocator: OrtAllocatorType, info: *mut *mut OrtMemoryInfo) -> Status;
        326 ValueInfo_GetInitializerValue(value: *const OrtValueInfo, tensor: *mut *const OrtValue) -> Status;
        331 ValueInfo_IsConstantInitializer(value: *const OrtValueInfo, answer: *mut bool) -> Status;
        332 ValueInfo_IsFromOuterScope(value: *const OrtValueInfo, answer: *mut bool) -> Status;
        334 Graph_GetModelPath(graph: *const OrtGraph, path: *mut *const PathChar) -> Status;
        336 Graph_GetNumOperatorSets(graph: *const OrtGraph, count: *mut usize) -> Status;
        337 Graph_GetOperatorSets(graph: *const OrtGraph, domains: *mut *const c_char, versions: *mut i64, count: usize) -> Status;
        338 Graph_GetNumInputs(graph: *const OrtGraph, count: *mut usize) -> Status;
        339 Graph_GetInputs(graph: *const OrtGraph, values: *mut *const OrtValueInfo, count: usize) -> Status;
        340 Graph_GetNumOutputs(graph: *const OrtGraph, count: *mut usize) -> Status;
        341 Graph_GetOutputs(graph: *const OrtGraph, values: *mut *const OrtValueInfo, count: usize) -> Status;
        342 Graph_GetNumInitializers(graph: *const OrtGraph, count: *mut usize) -> Status;
        343 Graph_GetInitializers(graph: *const OrtGraph, values: *mut *const OrtValueInfo, count: usize) -> Status;
        344 Graph_GetNumNodes(graph: *const OrtGraph, count: *mut usize) -> Status;
        345 Graph_GetNodes(graph: *const OrtGraph, nodes: *mut *const OrtNode, count: usize) -> Status;
        346 Graph_GetParentNode(graph: *const OrtGraph, node: *mut *const OrtNode) -> Status;
        349 Node_GetName(node: *const OrtNode, name: *mut *const c_char) -> Status;
        350 Node_GetOperatorType(node: *const OrtNode, name: *mut *const c_char) -> Status;
        351 Node_GetDomain(node: *const OrtNode, name: *mut *const c_char) -> Status;
        353 Node_GetNumInputs(node: *const OrtNode, count: *mut usize) -> Status;
        354 Node_GetInputs(node: *const OrtNode, values: *mut *const OrtValueInfo, count: usize) -> Status;
        355 Node_GetNumOutputs(node: *const OrtNode, count: *mut usize) -> Status;
        356 Node_GetOutputs(node: *const OrtNode, values: *mut *const OrtValueInfo, count: usize) -> Status;
        357 Node_GetNumImplicitInputs(node: *const OrtNode, count: *mut usize) -> Status;
        358 Node_GetImplicitInputs(node: *const OrtNode, values: *mut *const OrtValueInfo, count: usize) -> Status;
        359 Node_GetNumAttributes(node: *const OrtNode, count: *mut usize) -> Status;
        360 Node_GetAttributes(node: *const OrtNode, attributes: *mut *const OrtOpAttr, count: usize) -> Status;
        362 OpAttr_GetTensorAttributeAsOrtValue(attribute: *const OrtOpAttr, tensor: *mut *mut OrtValue) -> Status;
        363 OpAttr_GetType(attribute: *const OrtOpAttr, kind: *mut OrtOpAttrType) -> Status;
        364 OpAttr_GetName(attribute: *const OrtOpAttr, name: *mut *const c_char) -> Status;
        365 Node_GetNumSubgraphs(node: *const OrtNode, count: *mut usize) -> Status;
        366 Node_GetSubgraphs(node: *const OrtNode, graphs: *mut *const OrtGraph, count: usize, attributes: *mut *const c_char) -> Status;
        368 Node_GetEpName(node: *const OrtNode, name: *mut *const c_char) -> Status;
        378 GetTensorData(value: *const OrtValue, data: *mut *const c_void) -> Status;
        379 GetSessionOptionsConfigEntries(options: *const OrtSessionOptions, pairs: *mut *mut OrtKeyValuePairs) -> Status;
        384 SyncStream_GetHandle(stream: *mut OrtSyncStream) -> *mut c_void;
        // Since 1.24.
        390 TensorTypeAndShape_HasShape(of: *const OrtTensorTypeAndShapeInfo) -> bool;
    }
    OrtEpApi {
        0 CreateEpDevice(factory: *mut OrtEpFactory, hardware: *const OrtHardwareDevice, metadata: *const OrtKeyValuePairs, options: *const OrtKeyValuePairs, device: *mut *mut OrtEpDevice) -> Status;
        2 EpGraphSupportInfo_AddNodesToFuse(support: *mut OrtEpGraphSupportInfo, nodes: *const *const OrtNode, count: usize, options: *const OrtNodeFusionOptions) -> Status;
        5 EpDevice_AddAllocatorInfo(device: *mut OrtEpDevice, info: *const OrtMemoryInfo) -> Status;
        6 MemoryInfo_GetMemoryDevice(info: *const OrtMemoryInfo) -> *const OrtMemoryDevice;
        7 Value_GetMemoryDevice(value: *const OrtValue) -> *const OrtMemoryDevice;
        9 MemoryDevice_GetDeviceType(device: *const OrtMemoryDevice) -> OrtMemoryInfoDeviceType;
        10 MemoryDevice_GetMemoryType(device: *const OrtMemoryDevice) -> OrtDeviceMemoryType;
        11 MemoryDevice_GetVendorId(device: *const OrtMemoryDevice) -> u32;
        12 MemoryDevice_GetDeviceId(device: *const OrtMemoryDevice) -> u32;
    }
    OrtModelEditorApi {
        6 CreateNode(operator: *const c_char, domain: *const c_char, name: *const c_char, inputs: *const *const c_char, input_count: usize, outputs: *const *const c_char, output_count: usize, attributes: *mut *mut OrtOpAttr, attribute_count: usize, node: *mut *mut OrtNode) -> Status;
    }
}

/// Declares structures of a version number, callbacks, and then as many null callbacks as ONNX
/// Runtime 1.23 has after those.
macro_rules! callbacks {
    ($($structure:ident {
        $($name:ident($($type:ty),*) $(-> $result:ty)?;)*
        ..$unused:literal
    })*) => {
        $(
            #[repr(C)]
            pub struct $structure {
                pub version: u32,
                $(pub $name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
                pub unused: [usize; $unused],
            }
        )*

        #[allow(dead_code, reason = "for tests/declarations")]
        pub const CALLBACKS: &[Member] = &[$($(Member {
            structure: stringify!($structure),
            name: stringify!($name),
            offset: std::mem::offset_of!($structure, $name),
            parameters: &[$(stringify!($type)),*],
            result: stringify!($($result)?),
        }),*),*];
    };
}

callbacks! {
    OrtEpFactory {
        GetName(*const OrtEpFactory) -> *const c_char;
        GetVendor(*const OrtEpFactory) -> *const c_char;
        GetSupportedDevices(*mut OrtEpFactory, *const *const OrtHardwareDevice, usize, *mut *mut OrtEpDevice, usize, *mut usize) -> Status;
        CreateEp(*mut OrtEpFactory, *const *const OrtHardwareDevice, *const *const OrtKeyValuePairs, usize, *const OrtSessionOptions, *const OrtLogger, *mut *mut OrtEp) -> Status;
        ReleaseEp(*mut OrtEpFactory, *mut OrtEp);
        GetVendorId(*const OrtEpFactory) -> u32;
        GetVersion(*const OrtEpFactory) -> *const c_char;
        ValidateCompiledModelCompatibilityInfo(*mut OrtEpFactory, *const *const OrtHardwareDevice, usize, *const c_char, *mut OrtCompiledModelCompatibility) -> Status;
        CreateAllocator(*mut OrtEpFactory, *const OrtMemoryInfo, *const OrtKeyValuePairs, *mut *mut OrtAllocator) -> Status;
        ReleaseAllocator(*mut OrtEpFactory, *mut OrtAllocator);
        CreateDataTransfer(*mut OrtEpFactory, *mut *mut OrtDataTransferImpl) -> Status;
        IsStreamAware(*const OrtEpFactory) -> bool;
        ..1
    }
    OrtEp {
        GetName(*const OrtEp) -> *const c_char;
        GetCapability(*mut OrtEp, *const OrtGraph, *mut OrtEpGraphSupportInfo) -> Status;
        Compile(*mut OrtEp, *mut *const OrtGraph, *mut *const OrtNode, usize, *mut *mut OrtNodeComputeInfo, *mut *mut OrtNode) -> Status;
        ReleaseNodeComputeInfos(*mut OrtEp, *mut *mut OrtNodeComputeInfo, usize);
        ..8
    }
    OrtNodeComputeInfo {
        CreateState(*mut OrtNodeComputeInfo, *mut OrtNodeComputeContext, *mut *mut c_void) -> Status;
        Compute(*mut OrtNodeComputeInfo, *mut c_void, *mut OrtKernelContext) -> Status;
        ReleaseState(*mut OrtNodeComputeInfo, *mut c_void);
        ..0
    }
    OrtAllocator {
        Alloc(*mut OrtAllocator, usize) -> *mut c_void;
        Free(*mut OrtAllocator, *mut c_void);
        Info(*const OrtAllocator) -> *const OrtMemoryInfo;
        Reserve(*mut OrtAllocator, usize) -> *mut c_void;
        ..2
    }
    OrtDataTransferImpl {
        Release(*mut OrtDataTransferImpl);
        CanCopy(*const OrtDataTransferImpl, *const OrtMemoryDevice, *const OrtMemoryDevice) -> bool;
        CopyTensors(*mut OrtDataTransferImpl, *mut *const OrtValue, *mut *mut OrtValue, *mut *mut OrtSyncStream, usize) -> Status;
        ..0
    }
}

#[repr(C)]
pub struct OrtApiBase {
    pub GetApi: unsafe extern "C" fn(u32) -> *const OrtApi,
    pub GetVersionString: unsafe extern "C" fn() -> *const c_char,
}

#[repr(C)]
pub struct OrtNodeFusionOptions {
    pub version: u32,
    pub drop_constant_initializers: bool,
}
