//! NumPy's `.npy` files, versions 1 to 3, in either byte order and either axis order.

use migx_dense::Layout;
use migx_format::ElementType::{self, *};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limit.
const MOST_AXES: usize = 64;

/// NumPy's own types.
const TYPE_CODES: [(&str, ElementType); 12] = [
    ("b1", Bool),
    ("u1", U8),
    ("i1", I8),
    ("u2", U16),
    ("i2", I16),
    ("u4", U32),
    ("i4", I32),
    ("u8", U64),
    ("i8", I64),
    ("f2", F16),
    ("f4", F32),
    ("f8", F64),
];

/// Little-endian and row-major. As in `ml_dtypes`, types under 8 bits take a byte each.
#[derive(Debug, PartialEq)]
pub(crate) struct Array {
    pub(crate) element: ElementType,
    pub(crate) shape: Vec<usize>,
    pub(crate) bytes: Vec<u8>,
}

/// An array as its file has it.
pub(super) struct Stored<'a> {
    pub(super) type_code: &'a str,
    fortran_order: bool,
    pub(super) shape: Vec<usize>,
    data: &'a [u8],
}

/// Checks the length of the data, whose elements have `width` bytes and the type `name`.
pub(super) fn row_major_bytes(
    stored: &Stored,
    width: usize,
    name: &str,
) -> Result<Vec<u8>, String> {
    let Stored { shape, data, .. } = stored;
    // Zeros are left out of the product, so that no stride can overflow later.
    let extent = shape.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size.max(1)));
    let extent = extent.filter(|&bytes| isize::try_from(bytes).is_ok());
    let extent = extent.ok_or_else(|| format!("its shape {shape:?} is too large"))?;
    let length = if shape.contains(&0) { 0 } else { extent };
    if data.len() != length {
        let cause =
            if data.len() < length { "it is truncated" } else { "it has more than one array" };
        let found = data.len();
        return Err(format!("{cause}: {name}{shape:?} needs {length} bytes, and {found} follow"));
    }
    Ok(if stored.fortran_order { to_row_major(data, shape, width) } else { data.to_vec() })
}

/// NumPy saves the types of `ml_dtypes` as bare bytes, which are taken to be of the `wanted` type.
pub(crate) fn read(file: &[u8], wanted: Option<ElementType>) -> Result<Array, String> {
    let stored = parse(file)?;
    let element = element_type(stored.type_code, wanted)?;
    let width = element.bits().div_ceil(8);
    let mut bytes = row_major_bytes(&stored, width, element.name())?;
    if stored.type_code.starts_with('>') {
        bytes.chunks_exact_mut(width).for_each(<[u8]>::reverse);
    }
    if element == Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    if element.bits() < 8 {
        // A signed value may come with its sign in the spare bits.
        bytes.iter_mut().for_each(|byte| *byte &= (1 << element.bits()) - 1);
    }
    Ok(Array { element, shape: stored.shape, bytes })
}

/// What precedes the bytes of an [`Array`] in a file.
pub(crate) fn header(element: ElementType, shape: &[usize]) -> Vec<u8> {
    let width = element.bits().div_ceil(8);
    let type_code = match code_of(element) {
        Some(code) => format!("{}{code}", if width == 1 { '|' } else { '<' }),
        None => format!("|V{width}"),
    };
    header_of(&type_code, shape)
}

pub(super) fn header_of(type_code: &str, shape: &[usize]) -> Vec<u8> {
    let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
    let text = format!("{{'descr': '{type_code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    let prefix_length = MAGIC.len() + 4;
    let length = (prefix_length + text.len() + 1).next_multiple_of(64) - prefix_length;
    let padded = format!("{text:0$}\n", length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
}

/// The header's text, and the data.
fn split(file: &[u8]) -> Result<(&str, &[u8]), String> {
    let truncated = || "it is truncated within its header".to_owned();
    let (length, rest) = match file.strip_prefix(MAGIC).ok_or("it is not a .npy file")? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        [] | [1..=3, ..] => return Err(truncated()),
        [version, ..] => return Err(format!("its .npy version is {version}; expected 1, 2 or 3")),
    };
    let (text, data) = rest.split_at_checked(length as usize).ok_or_else(truncated)?;
    Ok((str::from_utf8(text).map_err(|_| "its header is not text")?, data))
}

/// The header is a Python dictionary with three keys, in any order and with either kind of quotes.
pub(super) fn parse(file: &[u8]) -> Result<Stored<'_>, String> {
    let (text, data) = split(file)?;
    let value = |key: &str| {
        let after_key =
            ['\'', '"'].iter().find_map(|quote| text.split_once(&format!("{quote}{key}{quote}")));
        let value = after_key.and_then(|(_, rest)| rest.trim_start().strip_prefix(':'));
        value.map(str::trim_start).ok_or_else(|| format!("its header has no '{key}'"))
    };
    let type_code =
        value("descr")?.strip_prefix(['\'', '"']).and_then(|rest| rest.split_once(['\'', '"']));
    let (type_code, _) = type_code.ok_or("it holds records; expected an array of numbers")?;
    let fortran_order = match value("fortran_order")? {
        rest if rest.starts_with("True") => true,
        rest if rest.starts_with("False") => false,
        _ => return Err("its 'fortran_order' is neither True nor False".into()),
    };
    let sizes = value("shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    let (sizes, _) = sizes.ok_or("its 'shape' is not a tuple")?;
    // Python 2 wrote long integers with an L.
    let size = |item: &str| item.trim().trim_end_matches('L').parse();
    let shape: Result<Vec<usize>, _> =
        sizes.trim().split_terminator(',').take(MOST_AXES + 1).map(size).collect();
    let shape = shape.map_err(|_| "its 'shape' holds something other than sizes")?;
    if shape.len() > MOST_AXES {
        return Err(format!("it has more than {MOST_AXES} axes"));
    }
    Ok(Stored { type_code, fortran_order, shape, data })
}

fn code_of(element: ElementType) -> Option<&'static str> {
    TYPE_CODES.iter().find(|(_, known)| *known == element).map(|(code, _)| *code)
}

fn element_type(type_code: &str, wanted: Option<ElementType>) -> Result<ElementType, String> {
    let code = type_code.trim_start_matches(['<', '>', '|', '=']);
    if let Some((_, element)) = TYPE_CODES.iter().find(|(known, _)| *known == code) {
        return Ok(*element);
    }
    let bare_bytes = |element: ElementType| format!("V{}", element.bits().div_ceil(8));
    match wanted {
        // The one type of `ml_dtypes` that is not saved as bare bytes.
        _ if code == "f1" => Ok(F8E5M2),
        Some(wanted) if code_of(wanted).is_none() && code == bare_bytes(wanted) => Ok(wanted),
        _ => {
            let kind = match code.chars().next() {
                Some('O') => "Python objects",
                Some('c') => "complex numbers",
                _ => "elements",
            };
            let wanted = wanted
                .map_or("numbers, booleans, or strings saved with astype(str)", ElementType::name);
            Err(format!("it holds {kind} of the NumPy type {type_code:.16?}; expected {wanted}"))
        }
    }
}

fn to_row_major(data: &[u8], shape: &[usize], width: usize) -> Vec<u8> {
    let mut column_major = Layout::row_major(&Vec::from_iter(shape.iter().rev().copied()));
    column_major.strides.reverse();
    let mut bytes = vec![0; data.len()];
    migx_dense::copy(shape, width, (data, &column_major), (&mut bytes, &Layout::row_major(shape)));
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, data: &[u8]) -> Vec<u8> {
        [MAGIC, &[2, 0], &(header.len() as u32).to_le_bytes(), header.as_bytes(), data].concat()
    }

    #[test]
    fn fortran_order_and_big_endian_read_as_plain() {
        let header = r#"{"shape": (2L, 1, 3L), "fortran_order": True, "descr": ">i2"}"#;
        let array = read(&file(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]), None).unwrap();
        let bytes = vec![1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0];
        assert_eq!(array, Array { element: I16, shape: vec![2, 1, 3], bytes });
    }

    #[test]
    fn the_spare_bits_of_narrow_types_do_not_count() {
        let whole = [header(I4, &[2]), vec![0xff, 0x0f]].concat();
        assert_eq!(read(&whole, Some(I4)).unwrap().bytes, [0x0f, 0x0f]);
    }

    #[test]
    fn written_files_read_back() {
        for (element, shape, length) in
            [(F32, vec![], 4), (Bool, vec![3], 3), (I64, vec![2, 0], 0), (BF16, vec![2, 2], 8)]
        {
            let header = header(element, &shape);
            assert_eq!(header.len() % 64, 0);
            let bytes = vec![1; length];
            let array = read(&[header, bytes.clone()].concat(), Some(element)).unwrap();
            assert_eq!(array, Array { element, shape, bytes });
        }
    }

    #[test]
    fn bad_files_are_explained() {
        for (type_code, shape, reason) in [
            ("'<f4'", "(2,)", "needs 8 bytes, and 4 follow"),
            ("'<f4'", "(-1,)", "other than sizes"),
            ("'<f4'", "(0, 4294967296, 4294967296)", "too large"),
            ("'|O'", "(1,)", "Python objects"),
            ("'|V4'", "(1,)", "expected float32"),
            ("[('a', '<f4')]", "(1,)", "records"),
        ] {
            let header =
                format!("{{'descr': {type_code}, 'fortran_order': False, 'shape': {shape}}}");
            let message = read(&file(&header, &[0; 4]), Some(F32)).unwrap_err();
            assert!(message.contains(reason), "{message}");
        }
    }

    #[test]
    fn truncations_are_refused_and_no_changed_byte_panics() {
        let whole = file("{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3)}", &[7; 12]);
        for position in 0..whole.len() {
            assert!(read(&whole[..position], None).is_err());
            for byte in 0..=255 {
                let mut changed = whole.clone();
                changed[position] = byte;
                if let Ok(array) = read(&changed, None) {
                    assert_eq!(array.bytes.len(), 12);
                }
            }
        }
    }
}
