//! The notation of `--dim` and `--shape`.

use crate::failure::{Explain, Failure};
use std::fmt;
use std::str::FromStr;

/// The bound of a range that names none. Sizes are signed 64-bit integers in a bundle.
pub(crate) const UNBOUNDED: u64 = i64::MAX as u64;

/// The sizes that a dimension may take, ends included, and those to compile ahead of time.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SizeRange {
    pub(crate) minimum: u64,
    pub(crate) maximum: u64,
    /// Ascending and distinct.
    pub(crate) listed: Vec<u64>,
}

impl SizeRange {
    pub(crate) fn new(minimum: u64, maximum: u64, mut listed: Vec<u64>) -> Result<Self, String> {
        if maximum > UNBOUNDED {
            return Err(format!("{maximum} is too large for a size"));
        }
        let range = format!("{minimum}..{maximum}");
        if minimum > maximum {
            return Err(format!("the range {range} is empty; put the smaller size first"));
        }
        if let Some(size) = listed.iter().find(|size| !(minimum..=maximum).contains(size)) {
            return Err(format!("the listed size {size} is outside the range {range}"));
        }
        listed.sort_unstable();
        listed.dedup();
        listed.retain(|_| minimum < maximum);
        Ok(Self { minimum, maximum, listed })
    }

    pub(crate) fn exactly(size: u64) -> Result<Self, String> {
        Self::new(size, size, Vec::new())
    }

    pub(crate) fn contains(&self, size: u64) -> bool {
        (self.minimum..=self.maximum).contains(&size)
    }

    pub(crate) fn fixed(&self) -> Option<u64> {
        (self.minimum == self.maximum).then_some(self.minimum)
    }
}

impl FromStr for SizeRange {
    type Err = String;

    /// Reads `8`, `1..512` or `1..512:128,384`. Either end of a range may be left out.
    fn from_str(text: &str) -> Result<Self, String> {
        let (range, listed) = match text.split_once(':') {
            Some((range, list)) => {
                (range, list.split([',', '/']).map(size).collect::<Result<_, _>>()?)
            }
            None => (text, Vec::new()),
        };
        let end =
            |text: &str, default| if text.trim().is_empty() { Ok(default) } else { size(text) };
        match range.split_once("..") {
            Some((low, high)) => Self::new(end(low, 0)?, end(high, UNBOUNDED)?, listed),
            None => Self::new(size(range)?, size(range)?, listed),
        }
    }
}

impl fmt::Display for SizeRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.fixed(), self.maximum) {
            (Some(size), _) => write!(formatter, "{size}")?,
            (None, UNBOUNDED) => write!(formatter, "{}..", self.minimum)?,
            (None, maximum) => write!(formatter, "{}..{maximum}", self.minimum)?,
        }
        for (position, size) in self.listed.iter().enumerate() {
            write!(formatter, "{}{size}", if position == 0 { ':' } else { '/' })?;
        }
        Ok(())
    }
}

fn size(text: &str) -> Result<u64, String> {
    let forms = "expected a size (8), a range (1..512) or a range with sizes (1..512:128,384)";
    text.trim().parse().map_err(|_| format!("{text:?} is not a size; {forms}"))
}

/// `NAME=SIZES`, as `--dim` takes it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DimensionOption {
    pub(crate) name: String,
    pub(crate) sizes: SizeRange,
}

impl FromStr for DimensionOption {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, sizes) =
            text.rsplit_once('=').ok_or("expected NAME=SIZE or NAME=LEAST..MOST")?;
        Ok(Self { name: name.into(), sizes: sizes.parse()? })
    }
}

/// `INPUT=SIZES,SIZES,...`, as `--shape` takes it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ShapeOption {
    pub(crate) input: String,
    /// What stands between the commas. After a `:`, these may be axes or more listed sizes.
    pub(crate) items: Vec<SizeRange>,
    /// Whether an item's list may go on past a comma.
    pub(crate) lists_may_continue: bool,
}

impl FromStr for ShapeOption {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (input, shape) = text.rsplit_once('=').ok_or("expected INPUT=SIZE,SIZE,...")?;
        let shape = shape.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']);
        let items = shape.split_terminator([',', 'x']).map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self { input: input.into(), items, lists_may_continue: !shape.contains('/') })
    }
}

impl ShapeOption {
    /// One item for each axis. Commas part both axes and listed sizes, so the input's rank
    /// decides: `1..64:1,8,3` is two axes, or three.
    pub(crate) fn axes(&self, rank: Option<usize>) -> Result<Vec<SizeRange>, Failure> {
        let axes = self.split_axes(rank.unwrap_or(self.items.len()));
        axes.explain(|| format!("the shape for {:?}", self.input))
    }

    fn split_axes(&self, rank: usize) -> Result<Vec<SizeRange>, String> {
        let wrong_rank =
            || format!("it has {} sizes, and the input has {rank} axes", self.items.len());
        let surplus = self.items.len().checked_sub(rank).ok_or_else(wrong_rank)?;
        if surplus == 0 {
            return Ok(self.items.clone());
        }
        let room: Vec<usize> =
            (0..self.items.len()).map(|position| self.room_after(position)).collect();
        let total: usize = room.iter().sum();
        if total < surplus {
            return Err(wrong_rank());
        }
        if total > surplus && room.iter().filter(|&&count| count > 0).count() > 1 {
            return Err(
                "it can be read in two ways; part listed sizes with a slash: 1..64:1/8".into()
            );
        }
        let mut axes = Vec::new();
        let mut position = 0;
        while let Some(item) = self.items.get(position) {
            let taken = room[position].min(surplus);
            let more = self.items[position + 1..][..taken].iter().map(|size| size.minimum);
            let listed = item.listed.iter().copied().chain(more).collect();
            axes.push(SizeRange::new(item.minimum, item.maximum, listed)?);
            position += 1 + taken;
        }
        Ok(axes)
    }

    /// How many of the items after this one could be its listed sizes.
    fn room_after(&self, position: usize) -> usize {
        let item = &self.items[position];
        if item.listed.is_empty() || !self.lists_may_continue {
            return 0;
        }
        let fits = |next: &&SizeRange| next.fixed().is_some_and(|size| item.contains(size));
        self.items[position + 1..].iter().take_while(fits).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_one_written_form() {
        for (text, canonical) in [
            ("8", "8"),
            ("8..8:8", "8"),
            ("..512", "0..512"),
            ("1..", "1.."),
            ("1..512:384,128,384", "1..512:128/384"),
        ] {
            let sizes: SizeRange = text.parse().unwrap();
            assert_eq!(sizes.to_string(), canonical);
            assert_eq!(canonical.parse(), Ok(sizes));
        }
        for text in ["", "-1", "1.5", "9..1", "1..8:9", "1..8:", "18446744073709551615"] {
            assert!(text.parse::<SizeRange>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_rank_parts_axes_from_listed_sizes() {
        let axes = |text: &str, rank| {
            let axes = text.parse::<ShapeOption>().unwrap().split_axes(rank)?;
            Ok::<_, String>(axes.iter().map(SizeRange::to_string).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(axes("x=", 0).unwrap(), "");
        assert_eq!(axes("a=b=1x3x8", 3).unwrap(), "1 3 8");
        assert_eq!(axes("x=1..64:1,8,3,224", 3).unwrap(), "1..64:1/8 3 224");
        assert_eq!(axes("x=1..8:1,2,1..512:128,384", 2).unwrap(), "1..8:1/2 1..512:128/384");
        assert!(axes("x=1..8:1,2,1..8:4,5", 3).unwrap_err().contains("two ways"));
        assert!(axes("x=1,2,3", 2).unwrap_err().contains("has 2 axes"));
    }
}
