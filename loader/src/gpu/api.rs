//! The parts of cuda.h and hip_runtime_api.h that the loader uses.
//!
//! Status codes and enumerations are plain integers, so a newer driver's values are harmless.
//! `tests/declarations` compares this file with the vendors' headers.

use migx_libraries::Library;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

pub type Status = c_int;
/// A context, module, function, stream, event, graph or node, or an address on the device.
pub type Handle = usize;
/// An array of pointers, one to each argument of a kernel.
pub type Arguments = *const *const c_void;

/// Declares a table of functions, each with its symbol for every vendor that has it.
macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($field:ident = $symbols:tt ($($parameter:ty),*);)* }) => {
        $(#[$doc])*
        pub struct $table {
            $(pub $field: unsafe extern "C" fn($($parameter),*) -> Status,)*
        }

        impl $table {
            /// Each function's symbols, and the type and size of each parameter.
            #[cfg(test)]
            #[allow(dead_code)]
            pub const DECLARED: &[(&[&CStr], &[(&str, usize)])] =
                &[$((&$symbols, &[$((stringify!($parameter), size_of::<$parameter>())),*])),*];

            /// Looks up the symbols at this position of their lists.
            pub fn load(library: &Library, position: usize) -> Result<Self, String> {
                Ok(Self {
                    $($field: {
                        let symbols: &[&CStr] = &$symbols;
                        // SAFETY: the vendor's header declares the symbol with this type.
                        unsafe { library.function(symbols[position])? }
                    },)*
                })
            }
        }
    };
}

functions! {
    /// What CUDA and HIP have in common, in that order.
    Common {
        init = [c"cuInit", c"hipInit"] (c_uint);
        version = [c"cuDriverGetVersion", c"hipRuntimeGetVersion"] (*mut c_int);
        device_count = [c"cuDeviceGetCount", c"hipGetDeviceCount"] (*mut c_int);
        device = [c"cuDeviceGet", c"hipDeviceGet"] (*mut c_int, c_int);
        device_name = [c"cuDeviceGetName", c"hipDeviceGetName"] (*mut c_char, c_int, c_int);
        device_memory = [c"cuDeviceTotalMem_v2", c"hipDeviceTotalMem"] (*mut usize, c_int);

        allocate = [c"cuMemAlloc_v2", c"hipMalloc"] (*mut Handle, usize);
        free = [c"cuMemFree_v2", c"hipFree"] (Handle);
        allocate_pinned = [c"cuMemHostAlloc", c"hipHostMalloc"] (*mut Handle, usize, c_uint);
        free_pinned = [c"cuMemFreeHost", c"hipHostFree"] (Handle);
        pinned_address = [c"cuMemHostGetDevicePointer_v2", c"hipHostGetDevicePointer"]
            (*mut Handle, Handle, c_uint);
        copy_to_device = [c"cuMemcpyHtoDAsync_v2", c"hipMemcpyHtoDAsync"]
            (Handle, *const u8, usize, Handle);
        copy_to_host = [c"cuMemcpyDtoHAsync_v2", c"hipMemcpyDtoHAsync"]
            (*mut u8, Handle, usize, Handle);
        copy_on_device = [c"cuMemcpyDtoDAsync_v2", c"hipMemcpyDtoDAsync"]
            (Handle, Handle, usize, Handle);

        load_module = [c"cuModuleLoadData", c"hipModuleLoadData"] (*mut Handle, *const u8);
        unload_module = [c"cuModuleUnload", c"hipModuleUnload"] (Handle);
        module_function = [c"cuModuleGetFunction", c"hipModuleGetFunction"]
            (*mut Handle, Handle, *const c_char);
        launch = [c"cuLaunchKernel", c"hipModuleLaunchKernel"]
            (Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, Arguments, Arguments);

        create_stream = [c"cuStreamCreate", c"hipStreamCreateWithFlags"] (*mut Handle, c_uint);
        destroy_stream = [c"cuStreamDestroy_v2", c"hipStreamDestroy"] (Handle);
        synchronize_stream = [c"cuStreamSynchronize", c"hipStreamSynchronize"] (Handle);
        stream_wait = [c"cuStreamWaitEvent", c"hipStreamWaitEvent"] (Handle, Handle, c_uint);
        is_capturing = [c"cuStreamIsCapturing", c"hipStreamIsCapturing"] (Handle, *mut c_int);

        create_event = [c"cuEventCreate", c"hipEventCreateWithFlags"] (*mut Handle, c_uint);
        destroy_event = [c"cuEventDestroy_v2", c"hipEventDestroy"] (Handle);
        record_event = [c"cuEventRecord", c"hipEventRecord"] (Handle, Handle);
        synchronize_event = [c"cuEventSynchronize", c"hipEventSynchronize"] (Handle);
        elapsed_time = [c"cuEventElapsedTime", c"hipEventElapsedTime"] (*mut f32, Handle, Handle);

        create_graph = [c"cuGraphCreate", c"hipGraphCreate"] (*mut Handle, c_uint);
        destroy_graph = [c"cuGraphDestroy", c"hipGraphDestroy"] (Handle);
        instantiate = [c"cuGraphInstantiateWithFlags", c"hipGraphInstantiateWithFlags"]
            (*mut Handle, Handle, u64);
        destroy_instance = [c"cuGraphExecDestroy", c"hipGraphExecDestroy"] (Handle);
        launch_graph = [c"cuGraphLaunch", c"hipGraphLaunch"] (Handle, Handle);
    }
}

functions! {
    /// Every driver for CUDA 12.0 or later has these.
    Cuda {
        error_name = [c"cuGetErrorName"] (Status, *mut *const c_char);
        device_attribute = [c"cuDeviceGetAttribute"] (*mut c_int, c_int, c_int);
        retain_context = [c"cuDevicePrimaryCtxRetain"] (*mut Handle, c_int);
        release_context = [c"cuDevicePrimaryCtxRelease_v2"] (c_int);
        current_context = [c"cuCtxGetCurrent"] (*mut Handle);
        set_context = [c"cuCtxSetCurrent"] (Handle);
        function_attribute = [c"cuFuncGetAttribute"] (*mut c_int, c_int, Handle);
        set_function_attribute = [c"cuFuncSetAttribute"] (Handle, c_int, c_int);
        launch = [c"cuLaunchKernelEx"] (*const LaunchConfig, Handle, Arguments, Arguments);
        encode_tiled = [c"cuTensorMapEncodeTiled"] (
            *mut TensorMap, c_int, u32, Handle, *const u64, *const u64, *const u32, *const u32,
            c_int, c_int, c_int, c_int
        );
        encode_im2col = [c"cuTensorMapEncodeIm2col"] (
            *mut TensorMap, c_int, u32, Handle, *const u64, *const u64, *const c_int, *const c_int,
            u32, u32, *const u32, c_int, c_int, c_int, c_int
        );
        add_kernel = [c"cuGraphAddKernelNode_v2"]
            (*mut Handle, Handle, *const Handle, usize, *const CudaKernelNode);
        update_kernel = [c"cuGraphExecKernelNodeSetParams_v2"] (Handle, Handle, *const CudaKernelNode);
        set_node_attribute = [c"cuGraphKernelNodeSetAttribute"] (Handle, c_int, *const AttributeValue);
        add_copy = [c"cuGraphAddMemcpyNode"]
            (*mut Handle, Handle, *const Handle, usize, *const CudaCopy, Handle);
        update_copy = [c"cuGraphExecMemcpyNodeSetParams"] (Handle, Handle, *const CudaCopy, Handle);
        upload_graph = [c"cuGraphUpload"] (Handle, Handle);
        add_event = [c"cuGraphAddEventRecordNode"] (*mut Handle, Handle, *const Handle, usize, Handle);
    }
}

functions! {
    /// From CUDA 12.3 on.
    CudaEdges {
        add = [c"cuGraphAddDependencies_v2"] (Handle, *const Handle, *const Handle, *const Edge, usize);
    }
}

functions! {
    Hip {
        current_device = [c"hipGetDevice"] (*mut c_int);
        set_device = [c"hipSetDevice"] (c_int);
        take_error = [c"hipGetLastError"] ();
        add_kernel = [c"hipGraphAddKernelNode"]
            (*mut Handle, Handle, *const Handle, usize, *const HipKernelNode);
        update_kernel = [c"hipGraphExecKernelNodeSetParams"] (Handle, Handle, *const HipKernelNode);
        add_copy = [c"hipGraphAddMemcpyNode1D"]
            (*mut Handle, Handle, *const Handle, usize, Handle, Handle, usize, c_int);
        update_copy = [c"hipGraphExecMemcpyNodeSetParams1D"]
            (Handle, Handle, Handle, Handle, usize, c_int);
    }
}

functions! {
    /// The structure changed in ROCm 6, which kept the old one under the old symbol.
    HipProperties {
        get = [c"hipGetDevicePropertiesR0600", c"hipGetDeviceProperties"] (*mut PropertyBytes, c_int);
    }
}

/// `hipGetErrorName`, the one function that returns no status.
pub type HipErrorName = unsafe extern "C" fn(Status) -> *const c_char;

/// Room for either version of `hipDeviceProp_t`.
#[repr(C, align(8))]
pub struct PropertyBytes(pub [u8; 1472]);

/// Where `gcnArchName` lies, in the order of the symbols of [`HipProperties`].
pub const ARCHITECTURE_OFFSETS: [usize; 2] = [1160, 396];

// The two vendors agree on these.
pub const OUT_OF_MEMORY: Status = 2;
pub const INSUFFICIENT_DRIVER: Status = 35;
pub const NO_DEVICE: Status = 100;
pub const INVALID_DEVICE: Status = 101;
pub const NO_BINARY_FOR_GPU: Status = 209;
pub const ILLEGAL_ADDRESS: Status = 700;
pub const LAUNCH_FAILED: Status = 719;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
pub const PINNED_MAPPED: c_uint = 2;

pub const HIP_PINNED_COHERENT: c_uint = 0x4000_0000;
pub const HIP_DEVICE_TO_DEVICE: c_int = 3;

pub const JIT_COMPILER_NOT_FOUND: Status = 221;
pub const UNSUPPORTED_PTX_VERSION: Status = 222;
pub const JIT_COMPILATION_DISABLED: Status = 223;
pub const SYSTEM_DRIVER_MISMATCH: Status = 803;
pub const DEVICE_CAPABILITY_MAJOR: c_int = 75;
pub const DEVICE_CAPABILITY_MINOR: c_int = 76;
pub const DEVICE_MOST_SHARED_BYTES: c_int = 97;
pub const FUNCTION_STATIC_SHARED_BYTES: c_int = 1;
pub const FUNCTION_MOST_DYNAMIC_SHARED_BYTES: c_int = 8;
pub const FUNCTION_LARGE_CLUSTERS: c_int = 14;
pub const LAUNCH_CLUSTER: c_int = 4;
pub const LAUNCH_DEPENDENT: c_int = 6;
pub const MEMORY_UNIFIED: c_int = 4;
pub const PORT_PROGRAMMATIC: u8 = 1;
pub const EDGE_PROGRAMMATIC: u8 = 1;

pub const MAP_UINT8: c_int = 0;
pub const MAP_UINT16: c_int = 1;
pub const MAP_UINT32: c_int = 2;
pub const MAP_INT32: c_int = 3;
pub const MAP_UINT64: c_int = 4;
pub const MAP_INT64: c_int = 5;
pub const MAP_FLOAT16: c_int = 6;
pub const MAP_FLOAT32: c_int = 7;
pub const MAP_FLOAT64: c_int = 8;
pub const MAP_BFLOAT16: c_int = 9;
pub const MAP_TFLOAT32: c_int = 11;
pub const MAP_NO_INTERLEAVE: c_int = 0;
pub const MAP_NO_SWIZZLE: c_int = 0;
pub const MAP_SWIZZLE_32: c_int = 1;
pub const MAP_SWIZZLE_64: c_int = 2;
pub const MAP_SWIZZLE_128: c_int = 3;
pub const MAP_PROMOTE_128: c_int = 2;
pub const MAP_FILL_ZERO: c_int = 0;

/// `CUtensorMap`.
#[repr(C, align(128))]
#[derive(Clone, Copy, Default)]
pub struct TensorMap(pub [u64; 16]);

/// `CUlaunchAttributeValue`, of whose members only integers are used.
#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct AttributeValue(pub [u32; 16]);

/// `CUlaunchAttribute`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct LaunchAttribute {
    pub id: c_int,
    pub value: AttributeValue,
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
pub struct CudaKernelNode {
    pub function: Handle,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub arguments: Arguments,
    pub extra: Arguments,
    pub kernel: Handle,
    pub context: Handle,
}

/// `hipKernelNodeParams`.
#[repr(C)]
pub struct HipKernelNode {
    pub block: [c_uint; 3],
    pub extra: Arguments,
    pub function: Handle,
    pub grid: [c_uint; 3],
    pub arguments: Arguments,
    pub shared_bytes: c_uint,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
pub struct CudaCopy {
    pub from: CopyEnd,
    pub to: CopyEnd,
    pub bytes: usize,
    pub height: usize,
    pub depth: usize,
}

/// The `src` or the `dst` members of `CUDA_MEMCPY3D`.
#[repr(C)]
#[derive(Default)]
pub struct CopyEnd {
    pub position: [usize; 4],
    pub memory_type: c_int,
    pub host: usize,
    pub address: Handle,
    pub array: Handle,
    pub reserved: usize,
    pub pitch: usize,
    pub height: usize,
}

/// `CUgraphEdgeData`.
#[repr(C)]
#[derive(Default)]
pub struct Edge {
    pub from_port: u8,
    pub to_port: u8,
    pub kind: u8,
    pub reserved: [u8; 5],
}
