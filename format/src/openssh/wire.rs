//! SSH's encoding of fields (RFC 4251), and the text that wraps it in files.

use base64::prelude::{BASE64_STANDARD, Engine};

/// The only kind of key that signs bundles.
pub(super) const ED25519: &str = "ssh-ed25519";

/// The fields that are still to be read. Each method gives `None` if too few bytes are left.
pub(super) struct Fields<'bytes>(pub(super) &'bytes [u8]);

impl<'bytes> Fields<'bytes> {
    pub(super) fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    pub(super) fn string(&mut self) -> Option<&'bytes [u8]> {
        let length = self.number()? as usize;
        self.0.split_off(..length)
    }
}

/// Each string after its length.
pub(super) fn strings(strings: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for string in strings {
        bytes.extend_from_slice(&(string.len() as u32).to_be_bytes());
        bytes.extend_from_slice(string);
    }
    bytes
}

/// The value of a public key or of a signature, which follows the name of its algorithm.
pub(super) fn ed25519_value(blob: &[u8]) -> Option<&[u8]> {
    let mut fields = Fields(blob);
    let algorithm = fields.string()?;
    let value = fields.string()?;
    (algorithm == ED25519.as_bytes() && fields.0.is_empty()).then_some(value)
}

/// The lines of files, less the byte order marks and the blanks that editors add.
pub(super) fn lines(text: &str) -> Result<impl Iterator<Item = &str>, String> {
    if text.contains('\0') {
        return Err("it is binary or UTF-16, not plain text".into());
    }
    Ok(text.lines().map(|line| line.strip_prefix('\u{feff}').unwrap_or(line).trim_ascii()))
}

pub(super) fn decode(base64: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(base64).ok()
}

/// The bytes of each block between `-----BEGIN label-----` and `-----END label-----`.
pub(super) fn blocks(text: &str, label: &str) -> Result<Vec<Vec<u8>>, String> {
    let begin = format!("-----BEGIN {label}-----");
    let end = format!("-----END {label}-----");
    let mut blocks = Vec::new();
    let mut lines = lines(text)?.filter(|line| !line.is_empty());
    while let Some(first) = lines.next() {
        if first != begin {
            return Err(format!("expected the line {begin}"));
        }
        let mut base64 = String::new();
        loop {
            match lines.next().ok_or("it is cut short")? {
                line if line == end => break,
                line => base64 += line,
            }
        }
        blocks.push(decode(&base64).ok_or("its base64 is damaged")?);
    }
    if blocks.is_empty() { Err("it is empty".into()) } else { Ok(blocks) }
}

/// One block, as `ssh-keygen` writes it.
pub(super) fn block(bytes: &[u8], label: &str) -> String {
    let base64 = BASE64_STANDARD.encode(bytes);
    let lines = Vec::from_iter(base64.as_bytes().chunks(70).map(String::from_utf8_lossy));
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}
