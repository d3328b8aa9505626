//! Output for people and for programs.

use crate::failure::{Explain, Failure, Result};
use crate::graph::{Element, ElementType, Tensor};
use std::io::{self, Write};
use std::time::Duration;

/// Writes to standard output. A reader that has left, as `head` does, is not a failure.
pub(super) fn print(text: &str) -> Result<()> {
    let mut output = io::stdout().lock();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.explain(|| "cannot write to standard output"),
    }
}

pub(super) fn print_json(object: &serde_json::Value) -> Result<()> {
    print(&format!("{object}\n"))
}

/// Writes a line to standard error. If that is closed, there is nobody to tell.
pub(super) fn print_note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub(super) fn print_error(failure: &Failure) {
    print_note(&format!("error: {failure}"));
}

pub(super) fn print_warning(message: &str) {
    print_note(&format!("warning: {message}"));
}

/// Names come from models, and must not be able to drive a terminal.
fn printable(text: &str) -> String {
    let spell = |letter: char| match letter.is_control() && !matches!(letter, '\n' | '\t') {
        true => letter.escape_default().to_string(),
        false => letter.to_string(),
    };
    text.chars().map(spell).collect()
}

/// Lines of text, in sections with aligned columns.
#[derive(Default)]
pub(super) struct Page(String);

impl Page {
    pub(super) fn line(&mut self, text: impl AsRef<str>) {
        self.0 += &printable(text.as_ref());
        self.0.push('\n');
    }

    /// A title and its indented rows; nothing if there are no rows.
    pub(super) fn section<const COLUMNS: usize>(
        &mut self,
        title: &str,
        rows: impl IntoIterator<Item = [String; COLUMNS]>,
    ) {
        const WIDEST_ALIGNED: usize = 48;
        let rows: Vec<_> = rows.into_iter().collect();
        if rows.is_empty() {
            return;
        }
        if !self.0.is_empty() {
            self.line("");
        }
        self.line(title);
        let width_of = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [usize; COLUMNS] =
            std::array::from_fn(|column| width_of(column).unwrap_or(0).min(WIDEST_ALIGNED));
        for row in &rows {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
            self.line(cells.collect::<String>().trim_end());
        }
    }

    pub(super) fn print(&self) -> Result<()> {
        print(&self.0)
    }
}

pub(super) fn byte_size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

pub(super) fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

/// Integers in full, floats with the fewest digits that name them, and the bits of other types.
pub(super) fn element_at(tensor: &Tensor, position: usize) -> String {
    let number = tensor.get(position);
    let value = number.to_f64();
    match tensor.element() {
        element if element.is_opaque() => format!("{:#04x}", number.to_i64()),
        ElementType::U64 => number.to_i64().cast_unsigned().to_string(),
        element if !element.is_float() => number.to_i64().to_string(),
        _ if value.fract() == 0.0 && value.abs() < 1e19 => format!("{value}"),
        ElementType::F64 => format!("{value:?}"),
        _ => format!("{:?}", value as f32),
    }
}

/// The start of a list of `count` items.
pub(super) fn first_few(count: usize, item: impl Fn(usize) -> String) -> String {
    const MOST_SHOWN: usize = 8;
    let mut first: Vec<String> = (0..count.min(MOST_SHOWN)).map(item).collect();
    first.extend((count > MOST_SHOWN).then(|| "...".into()));
    first.join(" ")
}

/// `1 kernel`, `2 kernels`.
pub(super) fn count(number: usize, singular: &str, plural: &str) -> String {
    format!("{number} {}", if number == 1 { singular } else { plural })
}

/// Reads `500000`, `200M`, `1.5GiB` or `2GB`. A bare letter is a power of 1024, as for `du`.
pub(super) fn parse_byte_size(text: &str) -> std::result::Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let scale = match unit.as_bytes() {
        [] | b"b" => Some(1.0),
        [prefix, rest @ ..] => {
            let power = b"kmgt".iter().position(|known| known == prefix);
            let base = match rest {
                [] | b"i" | b"ib" => Some(1024_f64),
                b"b" => Some(1000.0),
                _ => None,
            };
            base.zip(power).map(|(base, power)| base.powi(power as i32 + 1))
        }
    };
    match (number.trim().parse::<f64>(), scale) {
        (Ok(number), Some(scale)) if number >= 0.0 => Ok((number * scale) as u64),
        _ => Err(format!("{text:?} is not a size; expected one such as 500M, 10GiB or 2GB")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2Jé\n"), "a\\u{1b}[2Jé\n");
    }

    #[test]
    fn byte_sizes_take_both_kinds_of_unit() {
        for (text, bytes) in
            [("0", 0), ("12B", 12), ("2k", 2048), ("1.5 MiB", 3 << 19), ("2GB", 2_000_000_000)]
        {
            assert_eq!(parse_byte_size(text), Ok(bytes));
        }
        for text in ["", "G", "-1", "1X", "1,5G", "nan"] {
            assert!(parse_byte_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn elements_are_shown_as_what_they_are() {
        for (element, bytes, text) in [
            (ElementType::U64, vec![0xff; 8], "18446744073709551615"),
            (ElementType::I64, (-i64::MAX).to_le_bytes().into(), "-9223372036854775807"),
            (ElementType::F32, 0.1_f32.to_le_bytes().into(), "0.1"),
            (ElementType::F8E5M2, vec![0x3c], "0x3c"),
        ] {
            assert_eq!(element_at(&Tensor::new(element, vec![], bytes), 0), text);
        }
    }
}
