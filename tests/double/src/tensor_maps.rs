//! Tensor maps, checked by the rules in the CUDA driver's manual.

use crate::Chip;
use crate::driver::{Driver, Out, Result, give, require};
use std::slice::from_raw_parts;

/// The double's own encoding, which the emulator's tensor_map.h declares too.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct TensorMap {
    address: usize,
    byte_strides: [u64; 4],
    shape: [u32; 5],
    tile: [u16; 5],
    lower_corner: [i16; 3],
    upper_corner: [i16; 3],
    channels: u16,
    pixels: u16,
    element_strides: [u8; 5],
    rank: u8,
    element_bytes: u8,
    swizzle_bytes: u8,
    is_im2col: bool,
    rounds_to_tf32: bool,
}

/// What both kinds of map are made from.
pub(crate) struct Tensor {
    pub element: i32,
    pub rank: u32,
    pub address: usize,
    pub shape: *const u64,
    pub byte_strides: *const u64,
    pub element_strides: *const u32,
    pub interleave: i32,
    pub swizzle: i32,
}

fn rule(holds: bool, text: &str) -> Result {
    require(holds, || format!("a tensor map breaks the rule that {text}"))
}

impl TensorMap {
    fn check_row(&self, elements: u32) -> Result {
        let bytes = elements * u32::from(self.element_bytes);
        rule(bytes.is_multiple_of(16), "a row of its window is a multiple of 16 bytes")?;
        let fits = self.swizzle_bytes == 0 || bytes <= self.swizzle_bytes.into();
        rule(fits, "a row of its window fits the swizzle")
    }
}

impl Driver {
    /// # Safety
    /// The lists must have the lengths that the rank calls for.
    unsafe fn encode(&self, tensor: &Tensor) -> Result<TensorMap> {
        const ELEMENT_BYTES: [u8; 12] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4];
        const TFLOAT32: i32 = 11;
        rule(matches!(self.chip, Chip::Nvidia(90..)), "it needs sm_90 or later")?;
        rule((1..=5).contains(&tensor.rank), "its rank is 1 to 5")?;
        rule(tensor.address.is_multiple_of(16), "its address is a multiple of 16")?;
        let is_known =
            matches!(tensor.element, 0..=9 | TFLOAT32) && (0..4).contains(&tensor.swizzle);
        rule(is_known && tensor.interleave == 0, "the double knows its type and layout")?;
        let rank = tensor.rank as usize;
        let mut map = TensorMap {
            address: tensor.address,
            rank: rank as u8,
            rounds_to_tf32: tensor.element == TFLOAT32,
            element_bytes: ELEMENT_BYTES[tensor.element as usize],
            swizzle_bytes: [0, 32, 64, 128][tensor.swizzle as usize],
            ..TensorMap::default()
        };
        // SAFETY: the caller vouches for the lengths.
        let (shape, strides, steps) = unsafe {
            let strides = from_raw_parts(tensor.byte_strides, rank - 1);
            (
                from_raw_parts(tensor.shape, rank),
                strides,
                from_raw_parts(tensor.element_strides, rank),
            )
        };
        for axis in 0..rank {
            rule((1..1 << 32).contains(&shape[axis]), "its sizes are 1 to 2^32")?;
            rule((1..=8).contains(&steps[axis]), "its element strides are 1 to 8")?;
            (map.shape[axis], map.element_strides[axis]) = (shape[axis] as u32, steps[axis] as u8);
        }
        let is_sound = |stride: &u64| stride.is_multiple_of(16) && *stride < 1 << 40;
        rule(strides.iter().all(is_sound), "its strides are multiples of 16, under 2^40")?;
        map.byte_strides[..rank - 1].copy_from_slice(strides);
        Ok(map)
    }

    /// # Safety
    /// The lists must have the lengths that the rank calls for.
    pub unsafe fn encode_tiled(
        &mut self,
        out: Out<TensorMap>,
        tensor: &Tensor,
        tile: *const u32,
    ) -> Result {
        // SAFETY: the caller vouches for the lengths.
        let (mut map, tile) =
            unsafe { (self.encode(tensor)?, from_raw_parts(tile, tensor.rank as _)) };
        rule(tile.iter().all(|size| (1..=256).contains(size)), "its tile's sizes are 1 to 256")?;
        map.check_row(tile[0])?;
        map.tile.iter_mut().zip(tile).for_each(|(kept, &size)| *kept = size as u16);
        give(out, map)
    }

    /// # Safety
    /// The lists must have the lengths that the rank calls for.
    pub unsafe fn encode_im2col(
        &mut self,
        out: Out<TensorMap>,
        tensor: &Tensor,
        corners: [*const i32; 2],
        channels: u32,
        pixels: u32,
    ) -> Result {
        // SAFETY: the caller vouches for the lengths.
        let mut map = unsafe { self.encode(tensor) }?;
        rule(tensor.rank >= 3, "its rank is 3 to 5")?;
        rule(channels <= 256 && pixels <= 1024, "it has at most 256 channels and 1024 pixels")?;
        map.check_row(channels)?;
        let axes = tensor.rank as usize - 2;
        let limit = [1 << 15, 1 << 7, 1 << 4][axes - 1];
        for axis in 0..axes {
            // SAFETY: each corner has a value for each spatial axis.
            let [lower, upper] = corners.map(|corner| unsafe { *corner.add(axis) });
            rule(
                [lower, upper].iter().all(|it| (-limit..limit).contains(it)),
                "its corners are in range",
            )?;
            rule(i64::from(map.shape[axis + 1]) > (lower - upper).into(), "its box is not empty")?;
            (map.lower_corner[axis], map.upper_corner[axis]) = (lower as i16, upper as i16);
        }
        give(
            out,
            TensorMap { channels: channels as u16, pixels: pixels as u16, is_im2col: true, ..map },
        )
    }
}
