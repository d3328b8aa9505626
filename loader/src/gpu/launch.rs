//! Turns a call into the arguments that a driver takes.

use super::api::{self, Arguments, AttributeValue, Handle, LaunchAttribute};
use super::device::Gpu;
use super::driver::Vendor;
use crate::backend::{Call, TensorMapCall};
use crate::{Error, Result};
use migx_format::{Attribute, ElementType, TensorWindow};
use std::ffi::c_int;
use std::ptr;

/// CUDA needs a kernel's consent for larger clusters.
const LARGEST_PORTABLE_CLUSTER: u64 = 8;

/// Space for one launch's arguments, kept so that launching allocates nothing.
#[derive(Default)]
pub struct Launcher {
    /// The address of each argument's value.
    pointers: Vec<usize>,
    tensor_maps: Vec<api::TensorMap>,
}

/// A launch that is within the device's limits. It points into its call and its launcher.
pub struct Launch<'a> {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub cluster: Option<AttributeValue>,
    pub dependent: bool,
    pointers: &'a [usize],
}

impl Launcher {
    pub fn prepare<'a>(&'a mut self, gpu: &Gpu, call: &'a Call) -> Result<Launch<'a>> {
        self.pointers.clear();
        self.pointers.extend(call.arguments.iter().map(|it| ptr::from_ref(it).expose_provenance()));
        self.tensor_maps.resize(call.tensor_maps.len(), api::TensorMap::default());
        let rounds = call.attributes.contains(&Attribute::RoundsToTf32);
        for (map, encoded) in call.tensor_maps.iter().zip(&mut self.tensor_maps) {
            encode(gpu, map, rounds, call.arguments[map.argument] as Handle, encoded)?;
            self.pointers[map.argument] = ptr::from_ref(encoded).expose_provenance();
        }

        let is_hip = matches!(gpu.driver.vendor, Vendor::Hip { .. });
        let mut launch = Launch {
            function: call.function.handle,
            grid: checked_grid(call.grid, call.block, is_hip)?,
            block: call.block,
            shared_bytes: call.scratch_bytes.try_into().map_err(|_| Error::too_large())?,
            cluster: None,
            dependent: false,
            pointers: &self.pointers,
        };
        for attribute in &call.attributes {
            match *attribute {
                // It is only a permission, which HIP has no use for.
                Attribute::DependentLaunch => launch.dependent = !is_hip,
                Attribute::Cluster(blocks) => launch.cluster = Some(cluster(gpu, call, blocks)?),
                Attribute::RoundsToTf32 => {}
            }
        }
        Ok(launch)
    }
}

impl Launch<'_> {
    pub fn arguments(&self) -> Arguments {
        self.pointers.as_ptr().cast()
    }

    pub fn submit(&self, gpu: &Gpu, stream: Handle) -> Result<()> {
        let Self { function, grid, block, shared_bytes, cluster, dependent, .. } = *self;
        let status = match &gpu.driver.vendor {
            Vendor::Cuda { api, .. } if dependent || cluster.is_some() => {
                let attributes = [
                    LaunchAttribute { id: api::LAUNCH_DEPENDENT, value: integers(&[1]) },
                    LaunchAttribute { id: api::LAUNCH_CLUSTER, value: cluster.unwrap_or_default() },
                ];
                let attributes =
                    &attributes[usize::from(!dependent)..=usize::from(cluster.is_some())];
                let config = api::LaunchConfig {
                    grid,
                    block,
                    shared_bytes,
                    stream,
                    attributes: attributes.as_ptr(),
                    attribute_count: attributes.len() as u32,
                };
                // SAFETY: the driver copies the arguments before it returns. That they suit the
                // kernel is part of the trust that running a bundle needs.
                unsafe { (api.launch)(&config, function, self.arguments(), ptr::null()) }
            }
            _ => {
                let ([x, y, z], [a, b, c], launch) = (grid, block, gpu.api().launch);
                let arguments = self.arguments();
                let extra = ptr::null();
                // SAFETY: as above.
                unsafe {
                    launch(function, x, y, z, a, b, c, shared_bytes, stream, arguments, extra)
                }
            }
        };
        gpu.check(status, "launching a kernel")
    }
}

fn integers(values: &[u32]) -> AttributeValue {
    let mut value = AttributeValue::default();
    value.0[..values.len()].copy_from_slice(values);
    value
}

fn checked_grid(grid: [u64; 3], block: [u32; 3], is_hip: bool) -> Result<[u32; 3]> {
    // AMD counts a dimension in threads, in 32 bits, and some runtimes wrap around silently.
    let hip_limit = if is_hip { u32::MAX / block[0].max(1) } else { u32::MAX };
    let limits = [hip_limit.min(i32::MAX as u32), 65_535, 65_535];
    if grid.iter().zip(limits).any(|(&blocks, limit)| blocks > u64::from(limit)) {
        return Err(Error::argument(format!(
            "the shapes are too large: a kernel needs a grid of {grid:?} blocks, and the GPU \
             allows {limits:?}"
        )));
    }
    Ok(grid.map(|blocks| blocks as u32))
}

fn cuda_only<'a>(gpu: &'a Gpu, fault: &str) -> Result<&'a api::Cuda> {
    match &gpu.driver.vendor {
        Vendor::Cuda { api, .. } => Ok(api),
        Vendor::Hip { .. } => Err(Error::malformed(fault)),
    }
}

fn cluster(gpu: &Gpu, call: &Call, blocks: [u32; 3]) -> Result<AttributeValue> {
    let api = cuda_only(gpu, "a HIP launch has clusters")?;
    let size = blocks.iter().fold(1u64, |size, &blocks| size.saturating_mul(blocks.into()));
    if size > LARGEST_PORTABLE_CLUSTER {
        let function = call.function.handle;
        // SAFETY: the call keeps its function alive.
        let status =
            unsafe { (api.set_function_attribute)(function, api::FUNCTION_LARGE_CLUSTERS, 1) };
        gpu.check(status, "allowing a large cluster")?;
    }
    Ok(integers(&blocks))
}

fn element_code(element: ElementType, rounds: bool) -> Result<c_int> {
    Ok(match element {
        ElementType::F16 => api::MAP_FLOAT16,
        ElementType::BF16 => api::MAP_BFLOAT16,
        ElementType::F32 if rounds => api::MAP_TFLOAT32,
        ElementType::F32 => api::MAP_FLOAT32,
        ElementType::F64 => api::MAP_FLOAT64,
        ElementType::I32 => api::MAP_INT32,
        ElementType::U32 => api::MAP_UINT32,
        ElementType::I64 => api::MAP_INT64,
        ElementType::U64 => api::MAP_UINT64,
        ElementType::I16 | ElementType::U16 => api::MAP_UINT16,
        _ if element.bits() == 8 => api::MAP_UINT8,
        _ => return Err(Error::malformed("a tensor map has elements of under a byte")),
    })
}

fn encode(
    gpu: &Gpu,
    map: &TensorMapCall,
    rounds: bool,
    base: Handle,
    encoded: &mut api::TensorMap,
) -> Result<()> {
    let api = cuda_only(gpu, "a HIP launch has a tensor map")?;
    // The driver refuses an empty tensor, from which a kernel has nothing to load.
    if map.shape.contains(&0) {
        *encoded = api::TensorMap::default();
        return Ok(());
    }
    let element = element_code(map.element, rounds)?;
    let swizzle = match map.swizzle_bytes {
        0 => api::MAP_NO_SWIZZLE,
        32 => api::MAP_SWIZZLE_32,
        64 => api::MAP_SWIZZLE_64,
        128 => api::MAP_SWIZZLE_128,
        _ => return Err(Error::malformed("a tensor map has an unknown swizzle")),
    };
    let (rank, shape, steps) =
        (map.shape.len() as u32, map.shape.as_ptr(), map.element_strides.as_ptr());
    // A map of rank 1 has no strides, yet the driver wants a pointer that it may read.
    let strides = if map.byte_strides.is_empty() { &[0] } else { &map.byte_strides[..] }.as_ptr();
    let (interleave, promotion, fill) =
        (api::MAP_NO_INTERLEAVE, api::MAP_PROMOTE_128, api::MAP_FILL_ZERO);
    // SAFETY: validating the program checked each list's length against the rank.
    let status = unsafe {
        match &map.window {
            TensorWindow::Tiled { shape: tile } => (api.encode_tiled)(
                encoded,
                element,
                rank,
                base,
                shape,
                strides,
                tile.as_ptr(),
                steps,
                interleave,
                swizzle,
                promotion,
                fill,
            ),
            TensorWindow::Im2col { lower_corner, upper_corner, channels, pixels } => (api
                .encode_im2col)(
                encoded,
                element,
                rank,
                base,
                shape,
                strides,
                lower_corner.as_ptr(),
                upper_corner.as_ptr(),
                *channels,
                *pixels,
                steps,
                interleave,
                swizzle,
                promotion,
                fill,
            ),
        }
    };
    if status == 0 {
        return Ok(());
    }
    let TensorMapCall { shape, byte_strides, .. } = map;
    let action = format!(
        "encoding a tensor map at {base:#x} of shape {shape:?} and strides {byte_strides:?}"
    );
    Err(gpu.driver.error(status, &action))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grids_stay_within_each_vendors_limits() {
        let fits = |grid, is_hip| checked_grid(grid, [256, 1, 1], is_hip).is_ok();
        assert!(fits([(1 << 31) - 1, 65_535, 65_535], false));
        assert!(!fits([1 << 31, 1, 1], false));
        assert!(!fits([(1 << 32) + 1, 1, 1], false));
        assert!(!fits([1, 65_536, 1], false));
        assert!(fits([(1 << 24) - 1, 1, 1], true));
        assert!(!fits([1 << 24, 1, 1], true));
    }
}
