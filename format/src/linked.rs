//! The head of a bundle's CPU code, as `migx-aot link` puts it into an application.

use crate::Digest;

/// Where an application's copy of the code came from. A [`Placement`] for each code object follows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Head {
    pub magic: [u8; 8],
    /// Of the bundle.
    pub digest: [u8; 32],
    pub count: u64,
}

/// Where one code object lies. They are in the order of the code section.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Placement {
    pub in_section: u64,
    pub from_head: u64,
}

pub const MAGIC: [u8; 8] = *b"MIGXCODE";

/// Lays out code objects, given in order with their offsets in the code section.
/// The result must be placed at a multiple of `alignment`, as each of them must.
pub fn write(digest: Digest, objects: &[(u64, &[u8])], alignment: usize) -> Vec<u8> {
    let mut table = [&MAGIC[..], &digest.0, &(objects.len() as u64).to_le_bytes()].concat();
    let mut image = vec![0; size_of::<Head>() + objects.len() * size_of::<Placement>()];
    for (in_section, code) in objects {
        image.resize(image.len().next_multiple_of(alignment), 0);
        table.extend(in_section.to_le_bytes());
        table.extend((image.len() as u64).to_le_bytes());
        image.extend_from_slice(code);
    }
    image[..table.len()].copy_from_slice(&table);
    image
}
