//! Against `hip-sys`, which describes HIP 5.4, and against the library that it links.

use crate::api;
use hip_sys::hiprt as hip;
use migx_libraries::{Kind, Library, Search};
use std::mem::offset_of;

trait Signature {
    fn parameter_sizes(self) -> Vec<usize>;
}

macro_rules! signatures {
    ($($first:ident $($rest:ident)*)?) => {
        impl<$($first, $($rest),*)?> Signature
            for unsafe extern "C" fn($($first, $($rest),*)?) -> hip::hipError_t
        {
            fn parameter_sizes(self) -> Vec<usize> {
                vec![$(size_of::<$first>(), $(size_of::<$rest>()),*)?]
            }
        }
        $(signatures!($($rest)*);)?
    };
}
signatures!(A B C D E F G H I J K);

/// Each function's name and parameter sizes. Rust needs their number spelled out.
macro_rules! bindings {
    ($($parameters:ty: $($name:ident)*;)*) => {
        [$($((stringify!($name), (hip::$name as $parameters).parameter_sizes()),)*)*]
    };
}

#[test]
fn functions_take_the_same_parameters() {
    let theirs = bindings! {
        unsafe extern "C" fn() -> _: hipGetLastError;
        unsafe extern "C" fn(_) -> _:
            hipInit hipRuntimeGetVersion hipGetDeviceCount hipFree hipHostFree hipModuleUnload
            hipStreamDestroy hipStreamSynchronize hipEventDestroy hipEventSynchronize
            hipGraphDestroy hipGraphExecDestroy hipGetDevice hipSetDevice;
        unsafe extern "C" fn(_, _) -> _:
            hipDeviceGet hipDeviceTotalMem hipMalloc hipModuleLoadData hipStreamCreateWithFlags
            hipStreamIsCapturing hipEventCreateWithFlags hipEventRecord hipGraphCreate
            hipGraphLaunch hipGetDeviceProperties;
        unsafe extern "C" fn(_, _, _) -> _:
            hipDeviceGetName hipHostMalloc hipHostGetDevicePointer hipModuleGetFunction
            hipStreamWaitEvent hipEventElapsedTime hipGraphInstantiateWithFlags
            hipGraphExecKernelNodeSetParams;
        unsafe extern "C" fn(_, _, _, _) -> _:
            hipMemcpyHtoDAsync hipMemcpyDtoHAsync hipMemcpyDtoDAsync;
        unsafe extern "C" fn(_, _, _, _, _) -> _: hipGraphAddKernelNode;
        unsafe extern "C" fn(_, _, _, _, _, _) -> _: hipGraphExecMemcpyNodeSetParams1D;
        unsafe extern "C" fn(_, _, _, _, _, _, _, _) -> _: hipGraphAddMemcpyNode1D;
        unsafe extern "C" fn(_, _, _, _, _, _, _, _, _, _, _) -> _: hipModuleLaunchKernel;
    };
    for (symbol, parameters) in crate::functions("hip") {
        // The version with the suffix came in HIP 6, and takes the same parameters.
        let name = symbol.trim_end_matches("R0600");
        let (_, sizes) = theirs.iter().find(|(their_name, _)| *their_name == name).expect(name);
        assert_eq!(Vec::from_iter(parameters.iter().map(|(_, size)| *size)), *sizes, "{symbol}");
    }
}

#[test]
fn structures_have_the_same_layout() {
    use api::HipKernelNode as Ours;
    use hip::hipKernelNodeParams as Theirs;
    assert_eq!(size_of::<Ours>(), size_of::<Theirs>());
    assert_eq!(offset_of!(Ours, block), offset_of!(Theirs, blockDim));
    assert_eq!(offset_of!(Ours, extra), offset_of!(Theirs, extra));
    assert_eq!(offset_of!(Ours, function), offset_of!(Theirs, func));
    assert_eq!(offset_of!(Ours, grid), offset_of!(Theirs, gridDim));
    assert_eq!(offset_of!(Ours, arguments), offset_of!(Theirs, kernelParams));
    assert_eq!(offset_of!(Ours, shared_bytes), offset_of!(Theirs, sharedMemBytes));
    assert_eq!(api::ARCHITECTURE_OFFSETS[1], offset_of!(hip::hipDeviceProp_t, gcnArchName));
    assert!(size_of::<api::PropertyBytes>() >= size_of::<hip::hipDeviceProp_t>());
}

#[test]
fn constants_have_the_same_values() {
    use hip::hipError_t::*;
    for (ours, theirs) in [
        (api::OUT_OF_MEMORY, hipErrorOutOfMemory),
        (api::INSUFFICIENT_DRIVER, hipErrorInsufficientDriver),
        (api::NO_DEVICE, hipErrorNoDevice),
        (api::INVALID_DEVICE, hipErrorInvalidDevice),
        (api::NO_BINARY_FOR_GPU, hipErrorNoBinaryForGpu),
        (api::ILLEGAL_ADDRESS, hipErrorIllegalAddress),
        (api::LAUNCH_FAILED, hipErrorLaunchFailure),
    ] {
        assert_eq!(ours, theirs as i32, "{theirs:?}");
    }
    assert_eq!(api::STREAM_NON_BLOCKING, hip::hipStreamNonBlocking);
    assert_eq!(api::EVENT_DISABLE_TIMING, hip::hipEventDisableTiming);
    assert_eq!(api::PINNED_MAPPED, hip::hipHostMallocMapped);
    assert_eq!(api::HIP_PINNED_COHERENT, hip::hipHostMallocCoherent);
    assert_eq!(api::HIP_DEVICE_TO_DEVICE, hip::hipMemcpyKind::hipMemcpyDeviceToDevice as i32);
}

#[test]
fn the_real_runtime_exports_every_symbol() {
    let load = |library: &Library| {
        api::Common::load(library, 1)?;
        api::Hip::load(library, 0)?;
        api::HipProperties::load(library, 0)?;
        api::HipProperties::load(library, 1).map(drop)
    };
    Library::open(Kind::HipRuntime, &Search::default(), load).unwrap();
}
