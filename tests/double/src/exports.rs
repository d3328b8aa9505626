//! The exported functions: those of both drivers that the loader calls.

use crate::Geometry;
use crate::devices::error_name;
use crate::driver::{Driver, Handle, Needs, Out, give};
use crate::graphs::{CudaCopy, CudaKernelNode, HipKernelNode, Task};
use crate::launches::{Arguments, LaunchConfiguration};
use crate::tensor_maps::{Tensor, TensorMap};
use std::ffi::c_char;

/// Exports each name. The body is a method that takes the same parameters, or a closure.
macro_rules! exports {
    ($needs:ident: $($($name:ident)|+ ($($parameters:tt)*) => $body:tt;)*) => {
        $(exports!(@each $needs [$($name)+] ($($parameters)*) $body);)*
    };
    (@each $needs:ident [$($name:ident)+] $parameters:tt $body:tt) => {
        $(exports!(@one $needs $name $parameters $body);)+
    };
    (@one $needs:ident $name:ident ($($parameter:ident: $type:ty),*) $method:ident) => {
        exports!(@one $needs $name ($($parameter: $type),*) { |driver| driver.$method($($parameter),*) });
    };
    (@one $needs:ident $name:ident ($($parameter:ident: $type:ty),*) { |$driver:ident| $body:expr }) => {
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> i32 {
            // SAFETY: the caller keeps to the vendor's contract for this function.
            Driver::call(stringify!($name), Needs::$needs, |$driver| unsafe { $body })
        }
    };
}

exports! {
    Nothing:
    cuInit | hipInit (flags: u32) => initialize;
    cuDriverGetVersion | hipRuntimeGetVersion (version: Out<i32>) => version;
    hipGetLastError () => { |_driver| Ok(()) };
    cuGetErrorName (code: i32, name: Out<*const c_char>) => { |_driver| give(name, error_name(code, true)) };
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(code: i32) -> *const c_char {
    error_name(code, false)
}

exports! {
    Initialization:
    cuDeviceGetCount | hipGetDeviceCount (count: Out<i32>) => device_count;
    cuDeviceGet | hipDeviceGet (device: Out<i32>, ordinal: i32) => device;
    cuDeviceGetName | hipDeviceGetName (name: *mut u8, length: i32, device: i32) => device_name;
    cuDeviceTotalMem_v2 | hipDeviceTotalMem (bytes: Out<usize>, device: i32) => total_memory;
    cuDeviceGetAttribute (value: Out<i32>, attribute: i32, device: i32) => cuda_attribute;
    hipGetDevicePropertiesR0600 (properties: Out<[u8; 1472]>, device: i32) => hip_properties;
    hipGetDeviceProperties (properties: Out<[u8; 792]>, device: i32) => old_hip_properties;
    cuDevicePrimaryCtxRetain (context: Out<Handle>, device: i32) => retain_context;
    cuDevicePrimaryCtxRelease_v2 (device: i32) => release_context;
    cuCtxGetCurrent (context: Out<Handle>) => context;
    cuCtxSetCurrent (context: Handle) => set_context;
    hipGetDevice (device: Out<i32>) => get_device;
    hipSetDevice (device: i32) => set_device;
}

exports! {
    ContextToFree:
    cuMemFree_v2 | hipFree (address: usize) => free;
    cuMemFreeHost | hipHostFree (address: usize) => free_pinned;
    cuModuleUnload | hipModuleUnload (module: Handle) => unload_module;
    cuStreamDestroy_v2 | hipStreamDestroy (stream: Handle) => destroy_stream;
    cuEventDestroy_v2 | hipEventDestroy (event: Handle) => destroy_event;
    cuGraphDestroy | hipGraphDestroy (graph: Handle) => destroy_graph;
    cuGraphExecDestroy | hipGraphExecDestroy (executable: Handle) => destroy_executable;
}

exports! {
    Context:
    cuMemAlloc_v2 | hipMalloc (address: Out<usize>, bytes: usize) => allocate;
    cuMemHostAlloc | hipHostMalloc (address: Out<usize>, bytes: usize, flags: u32) => allocate_pinned;
    cuMemHostGetDevicePointer_v2 | hipHostGetDevicePointer (address: Out<usize>, host: usize, flags: u32)
        => pinned_address;
    cuMemcpyHtoDAsync_v2 | hipMemcpyHtoDAsync (to: usize, from: usize, bytes: usize, stream: Handle) => upload;
    cuMemcpyDtoHAsync_v2 | hipMemcpyDtoHAsync (to: usize, from: usize, bytes: usize, stream: Handle) => download;
    cuMemcpyDtoDAsync_v2 | hipMemcpyDtoDAsync (to: usize, from: usize, bytes: usize, stream: Handle)
        => copy_on_device;

    cuModuleLoadData | hipModuleLoadData (module: Out<Handle>, image: *const u8) => load_module;
    cuModuleGetFunction | hipModuleGetFunction (function: Out<Handle>, module: Handle, name: *const c_char)
        => function;
    cuFuncGetAttribute (value: Out<u32>, kind: i32, function: Handle) => function_attribute;
    cuFuncSetAttribute (function: Handle, kind: i32, value: i32) => set_function_attribute;
    cuLaunchKernel | hipModuleLaunchKernel (
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, arguments: Arguments, _extra: Arguments
    ) => { |driver| {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        driver.launch(function, Geometry::new(grid, block, shared_bytes), stream, arguments)
    } };
    cuLaunchKernelEx (configuration: &LaunchConfiguration, function: Handle, arguments: Arguments, extra: usize)
        => launch_configured;

    cuStreamCreate | hipStreamCreateWithFlags (stream: Out<Handle>, flags: u32) => create_stream;
    cuStreamSynchronize | hipStreamSynchronize (stream: Handle) => synchronize_stream;
    cuStreamWaitEvent | hipStreamWaitEvent (stream: Handle, event: Handle, flags: u32) => wait_for_event;
    cuStreamIsCapturing | hipStreamIsCapturing (stream: Handle, status: Out<i32>) => capture_status;
    cuEventCreate | hipEventCreateWithFlags (event: Out<Handle>, flags: u32) => create_event;
    cuEventRecord | hipEventRecord (event: Handle, stream: Handle) => record_event;
    cuEventSynchronize | hipEventSynchronize (event: Handle) => synchronize_event;
    cuEventElapsedTime | hipEventElapsedTime (milliseconds: Out<f32>, start: Handle, end: Handle) => elapsed_time;

    cuGraphCreate | hipGraphCreate (graph: Out<Handle>, flags: u32) => create_graph;
    cuGraphAddDependencies_v2 (graph: Handle, from: &Handle, to: &Handle, data: Option<&[u8; 8]>, count: usize)
        => add_edge;
    cuGraphKernelNodeSetAttribute (node: Handle, kind: u32, value: &[u32; 3]) => set_node_attribute;
    cuGraphInstantiateWithFlags | hipGraphInstantiateWithFlags (executable: Out<Handle>, graph: Handle, flags: u64)
        => instantiate;
    cuGraphLaunch | hipGraphLaunch (executable: Handle, stream: Handle) => launch_graph;
    cuGraphUpload (executable: Handle, stream: Handle) => upload_graph;
    cuGraphAddEventRecordNode (node: Out<Handle>, graph: Handle, after: *const Handle, count: usize, event: Handle)
        => { |driver| driver.add_node(Task::Record(event), node, graph, after, count) };

    cuTensorMapEncodeTiled (
        map: Out<TensorMap>, element: i32, rank: u32, address: usize, shape: *const u64, byte_strides: *const u64,
        tile: *const u32, element_strides: *const u32, interleave: i32, swizzle: i32, _promotion: i32, _fill: i32
    ) => { |driver| {
        let tensor = Tensor { element, rank, address, shape, byte_strides, element_strides, interleave, swizzle };
        driver.encode_tiled(map, &tensor, tile)
    } };
    cuTensorMapEncodeIm2col (
        map: Out<TensorMap>, element: i32, rank: u32, address: usize, shape: *const u64, byte_strides: *const u64,
        lower: *const i32, upper: *const i32, channels: u32, pixels: u32, element_strides: *const u32,
        interleave: i32, swizzle: i32, _promotion: i32, _fill: i32
    ) => { |driver| {
        let tensor = Tensor { element, rank, address, shape, byte_strides, element_strides, interleave, swizzle };
        driver.encode_im2col(map, &tensor, [lower, upper], channels, pixels)
    } };
}

/// Exports the two functions that add and update one kind of node.
macro_rules! nodes {
    ($($add:ident, $update:ident ($($parameter:ident: $type:ty),*) => $task:ident($($argument:expr),*);)*) => {
        exports! {
            Context: $(
            $add (node: Out<Handle>, graph: Handle, after: *const Handle, count: usize, $($parameter: $type),*) => {
                |driver| driver.$task($($argument),*).and_then(|task| driver.add_node(task, node, graph, after, count))
            };
            $update (executable: Handle, node: Handle, $($parameter: $type),*) => {
                |driver| driver.$task($($argument),*).and_then(|task| driver.update_node(task, executable, node))
            };
            )*
        }
    };
}

nodes! {
    cuGraphAddKernelNode_v2, cuGraphExecKernelNodeSetParams_v2 (kernel: &CudaKernelNode) => kernel_task(kernel);
    hipGraphAddKernelNode, hipGraphExecKernelNodeSetParams (kernel: &HipKernelNode) => kernel_task(kernel);
    cuGraphAddMemcpyNode, cuGraphExecMemcpyNodeSetParams (copy: &CudaCopy, _context: Handle) => cuda_copy_task(copy);
    hipGraphAddMemcpyNode1D, hipGraphExecMemcpyNodeSetParams1D (to: usize, from: usize, bytes: usize, _kind: i32)
        => copy_task(to, from, bytes);
}
