//! NumPy's `.npy` files of strings: `U` in UTF-32, and `S` in bytes.

use super::npy;
use crate::onnx::StringTensor;

/// `None` if the file holds something else.
pub(super) fn read(file: &[u8]) -> Result<Option<StringTensor>, String> {
    let stored = npy::parse(file)?;
    let code = stored.type_code.trim_start_matches(['<', '>', '|', '=']);
    let (unit, length) = match code.split_at_checked(1) {
        Some(("U", length)) => (4, length),
        Some(("S", length)) => (1, length),
        _ => return Ok(None),
    };
    let Ok(length @ 1..) = length.parse::<usize>() else {
        return Err(format!("its strings have the length {length:.16?}"));
    };
    let width = length.saturating_mul(unit);
    let bytes = npy::row_major_bytes(&stored, width, "string")?;
    let is_big_endian = stored.type_code.starts_with('>');
    let string = |padded: &[u8]| -> Option<String> {
        let string = if unit == 1 {
            String::from_utf8(padded.to_vec()).ok()?
        } else {
            let number = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
            let units = padded.as_chunks().0.iter();
            units.map(|&it| char::from_u32(number(it))).collect::<Option<_>>()?
        };
        Some(string.trim_end_matches('\0').to_owned())
    };
    let strings = bytes.chunks_exact(width).map(string).collect::<Option<_>>();
    let strings = strings.ok_or("a string is not valid Unicode")?;
    Ok(Some(StringTensor { shape: stored.shape, strings }))
}

/// The contents of a file.
pub(super) fn write(tensor: &StringTensor) -> Vec<u8> {
    let lengths = tensor.strings.iter().map(|string| string.chars().count());
    let length = lengths.max().unwrap_or(0).max(1);
    let mut file = npy::header_of(&format!("<U{length}"), &tensor.shape);
    for string in &tensor.strings {
        let padded = string.chars().chain(std::iter::repeat('\0')).take(length);
        file.extend(padded.flat_map(|character| u32::from(character).to_le_bytes()));
    }
    file
}
