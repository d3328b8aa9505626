//! Against cuda.h and hip_runtime_api.h: our declarations become assertions for a C++ compiler.

use crate::api::{self, *};
use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::process::{Command, Stdio};

pub struct Assertions(String);

/// `layout!(assertions, Ours = "Theirs" { field = "member", ... })`
macro_rules! layout {
    ($assertions:ident, $ours:ty = $theirs:literal { $($($field:ident).+ = $member:literal),* }) => {
        $assertions.equal(concat!("sizeof(", $theirs, ")"), size_of::<$ours>());
        $($assertions.equal(
            concat!("offsetof(", $theirs, ", ", $member, ")"),
            offset_of!($ours, $($field).+),
        );)*
    };
}

macro_rules! constants {
    ($assertions:ident, $($ours:ident = $theirs:ident)*) => {
        $($assertions.equal(stringify!($theirs), api::$ours);)*
    };
}

impl Assertions {
    pub fn new(preamble: &str) -> Self {
        Self(format!("{preamble}\n{}", include_str!("signature.h")))
    }

    pub fn equal(&mut self, expression: &str, value: impl std::fmt::Display) {
        writeln!(self.0, "static_assert({expression} == {value}, \"{expression}\");").unwrap();
    }

    fn functions(&mut self, prefix: &str) {
        for (symbol, parameters) in crate::functions(prefix) {
            let signature = format!("Signature<decltype({symbol})>");
            self.equal(&format!("{signature}::count"), parameters.len());
            for (index, (ours, size)) in parameters.iter().enumerate() {
                let theirs = format!("{signature}::Parameter<{index}>");
                self.equal(&format!("sizeof({theirs})"), size);
                if let Some(size) = pointee_size(ours) {
                    self.equal(&format!("sizeof(std::remove_pointer_t<{theirs}>)"), size);
                }
            }
        }
    }

    pub fn compile(self, include: &std::ffi::OsStr) {
        let mut command = Command::new("c++");
        command.args(["-std=c++17", "-fsyntax-only", "-w", "-x", "c++", "-", "-I"]).arg(include);
        let mut child = command.stdin(Stdio::piped()).spawn().expect("a C++ compiler");
        child.stdin.take().unwrap().write_all(self.0.as_bytes()).unwrap();
        assert!(child.wait().unwrap().success());
    }
}

/// What a pointer of ours points at, unless that is plain bytes.
fn pointee_size(parameter: &str) -> Option<usize> {
    Some(match parameter.strip_prefix("*mut ").or(parameter.strip_prefix("*const "))? {
        "u8" | "c_char" => return None,
        "c_int" | "u32" | "f32" => 4,
        "Handle" | "usize" | "u64" | "*const c_char" => 8,
        "AttributeValue" => size_of::<AttributeValue>(),
        "CudaCopy" => size_of::<CudaCopy>(),
        "CudaKernelNode" => size_of::<CudaKernelNode>(),
        "Edge" => size_of::<Edge>(),
        "HipKernelNode" => size_of::<HipKernelNode>(),
        "LaunchConfig" => size_of::<LaunchConfig>(),
        "PropertyBytes" => size_of::<PropertyBytes>(),
        "TensorMap" => size_of::<TensorMap>(),
        other => panic!("add the size of {other}"),
    })
}

#[test]
fn cuda_h() {
    let mut all = Assertions::new("#include <cuda.h>");
    all.functions("cu");
    layout!(all, TensorMap = "CUtensorMap" {});
    layout!(all, LaunchAttribute = "CUlaunchAttribute" { id = "id", value = "value.clusterDim.x" });
    layout!(all, LaunchConfig = "CUlaunchConfig" {
        grid = "gridDimX", block = "blockDimX", shared_bytes = "sharedMemBytes",
        stream = "hStream", attributes = "attrs", attribute_count = "numAttrs"
    });
    layout!(all, CudaKernelNode = "CUDA_KERNEL_NODE_PARAMS_v2" {
        function = "func", grid = "gridDimX", block = "blockDimX", shared_bytes = "sharedMemBytes",
        arguments = "kernelParams", extra = "extra", kernel = "kern", context = "ctx"
    });
    layout!(all, CudaCopy = "CUDA_MEMCPY3D" {
        from.memory_type = "srcMemoryType", from.address = "srcDevice", from.pitch = "srcPitch",
        to.memory_type = "dstMemoryType", to.address = "dstDevice", to.pitch = "dstPitch",
        bytes = "WidthInBytes", height = "Height", depth = "Depth"
    });
    layout!(all, Edge = "CUgraphEdgeData" { from_port = "from_port", to_port = "to_port", kind = "type" });
    constants! { all,
        OUT_OF_MEMORY = CUDA_ERROR_OUT_OF_MEMORY
        NO_DEVICE = CUDA_ERROR_NO_DEVICE
        INVALID_DEVICE = CUDA_ERROR_INVALID_DEVICE
        NO_BINARY_FOR_GPU = CUDA_ERROR_NO_BINARY_FOR_GPU
        ILLEGAL_ADDRESS = CUDA_ERROR_ILLEGAL_ADDRESS
        LAUNCH_FAILED = CUDA_ERROR_LAUNCH_FAILED
        JIT_COMPILER_NOT_FOUND = CUDA_ERROR_JIT_COMPILER_NOT_FOUND
        UNSUPPORTED_PTX_VERSION = CUDA_ERROR_UNSUPPORTED_PTX_VERSION
        JIT_COMPILATION_DISABLED = CUDA_ERROR_JIT_COMPILATION_DISABLED
        SYSTEM_DRIVER_MISMATCH = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
        STREAM_NON_BLOCKING = CU_STREAM_NON_BLOCKING
        EVENT_DISABLE_TIMING = CU_EVENT_DISABLE_TIMING
        PINNED_MAPPED = CU_MEMHOSTALLOC_DEVICEMAP
        DEVICE_CAPABILITY_MAJOR = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        DEVICE_CAPABILITY_MINOR = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        DEVICE_MOST_SHARED_BYTES = CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        FUNCTION_STATIC_SHARED_BYTES = CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        FUNCTION_MOST_DYNAMIC_SHARED_BYTES = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        FUNCTION_LARGE_CLUSTERS = CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        LAUNCH_CLUSTER = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        LAUNCH_DEPENDENT = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        MEMORY_UNIFIED = CU_MEMORYTYPE_UNIFIED
        PORT_PROGRAMMATIC = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        EDGE_PROGRAMMATIC = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
        MAP_UINT8 = CU_TENSOR_MAP_DATA_TYPE_UINT8
        MAP_UINT16 = CU_TENSOR_MAP_DATA_TYPE_UINT16
        MAP_UINT32 = CU_TENSOR_MAP_DATA_TYPE_UINT32
        MAP_INT32 = CU_TENSOR_MAP_DATA_TYPE_INT32
        MAP_UINT64 = CU_TENSOR_MAP_DATA_TYPE_UINT64
        MAP_INT64 = CU_TENSOR_MAP_DATA_TYPE_INT64
        MAP_FLOAT16 = CU_TENSOR_MAP_DATA_TYPE_FLOAT16
        MAP_FLOAT32 = CU_TENSOR_MAP_DATA_TYPE_FLOAT32
        MAP_FLOAT64 = CU_TENSOR_MAP_DATA_TYPE_FLOAT64
        MAP_BFLOAT16 = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
        MAP_TFLOAT32 = CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
        MAP_NO_INTERLEAVE = CU_TENSOR_MAP_INTERLEAVE_NONE
        MAP_NO_SWIZZLE = CU_TENSOR_MAP_SWIZZLE_NONE
        MAP_SWIZZLE_32 = CU_TENSOR_MAP_SWIZZLE_32B
        MAP_SWIZZLE_64 = CU_TENSOR_MAP_SWIZZLE_64B
        MAP_SWIZZLE_128 = CU_TENSOR_MAP_SWIZZLE_128B
        MAP_PROMOTE_128 = CU_TENSOR_MAP_L2_PROMOTION_L2_128B
        MAP_FILL_ZERO = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
    }
    all.compile(&std::env::var_os("CUDA_INCLUDE").expect("CUDA_INCLUDE, the folder of cuda.h"));
}

#[test]
#[ignore = "needs ROCm's headers, in HIP_INCLUDE"]
fn hip_runtime_api_h() {
    let preamble = "#define __HIP_PLATFORM_AMD__\n#define __HIP_DISABLE_CPP_FUNCTIONS__\n\
                    #include <hip/hip_runtime_api.h>";
    let mut all = Assertions::new(preamble);
    all.functions("hip");
    all.equal("offsetof(hipDeviceProp_tR0600, gcnArchName)", api::ARCHITECTURE_OFFSETS[0]);
    layout!(all, HipKernelNode = "hipKernelNodeParams" {
        block = "blockDim", extra = "extra", function = "func", grid = "gridDim",
        arguments = "kernelParams", shared_bytes = "sharedMemBytes"
    });
    all.compile(&std::env::var_os("HIP_INCLUDE").expect("HIP_INCLUDE"));
}
