//! The shapes that a session has met.

use std::fmt::{self, Write};

/// Later shapes are passed over, so that recording in a server takes bounded memory.
const MOST_SHAPES: usize = 4096;

/// The first 4,096 distinct shapes of a session's runs.
///
/// It displays as the JSON that `migx-aot build --shapes-from` reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShapeLog {
    dimensions: Vec<String>,
    /// The sizes of each shape, in order, and how often it ran.
    runs: Vec<(Vec<i64>, u64)>,
}

impl ShapeLog {
    pub(crate) fn new(dimensions: Vec<String>) -> Self {
        Self { dimensions, runs: Vec::new() }
    }

    pub(crate) fn record(&mut self, sizes: &[i64]) {
        match self.runs.binary_search_by(|(known, _)| known[..].cmp(sizes)) {
            Ok(position) => self.runs[position].1 += 1,
            Err(_) if self.runs.len() == MOST_SHAPES => {}
            Err(position) => self.runs.insert(position, (sizes.to_vec(), 1)),
        }
    }

    /// Each shape, as [`Session::prepare`](crate::Session::prepare) takes it, and how often it ran.
    pub fn shapes(&self) -> impl Iterator<Item = (Vec<(&str, usize)>, u64)> {
        self.runs.iter().map(|(sizes, runs)| {
            let names = self.dimensions.iter().map(String::as_str);
            (names.zip(sizes.iter().map(|&size| size as usize)).collect(), *runs)
        })
    }
}

impl fmt::Display for ShapeLog {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |position| if position == 0 { "" } else { "," };
        formatter.write_str("{\"version\": 1, \"shapes\": [")?;
        for (position, (shape, runs)) in self.shapes().enumerate() {
            write!(formatter, "{}\n  {{\"runs\": {runs}, \"dimensions\": {{", comma(position))?;
            for (position, (name, size)) in shape.into_iter().enumerate() {
                write!(formatter, "{} \"", comma(position))?;
                for character in name.chars() {
                    match character {
                        '"' | '\\' | '\0'..' ' => write!(formatter, "\\u{:04x}", character as u32)?,
                        _ => formatter.write_char(character)?,
                    }
                }
                write!(formatter, "\": {size}")?;
            }
            formatter.write_str(" }}")?;
        }
        formatter.write_str("\n]}\n")
    }
}
