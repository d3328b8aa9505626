//! Why a command or a build did not succeed.

use std::fmt::{self, Display};
use std::path::Path;

/// The cause of a failed build, worded for the user: what was found, what was expected and what
/// to do.
#[derive(thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    message: String,
    wrong_usage: bool,
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub(crate) fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), wrong_usage: false }
    }

    /// A command line that would be wrong whatever the files held.
    pub(crate) fn usage(message: impl Display) -> Self {
        Self { message: message.to_string(), wrong_usage: true }
    }

    pub(crate) fn exit_status(&self) -> u8 {
        if self.wrong_usage { 2 } else { 1 }
    }
}

/// A build script's `?` and `unwrap` print this form, so it is the message too.
impl fmt::Debug for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, formatter)
    }
}

/// Returns a [`Failure`] with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::failure::Failure::new(format!($($message)*)))
    };
}

/// Returns a [`Failure::usage`] with a formatted message.
macro_rules! wrong_usage {
    ($($message:tt)*) => {
        return Err($crate::failure::Failure::usage(format!($($message)*)))
    };
}
pub(crate) use {fail, wrong_usage};

/// Turns any error into a [`Failure`].
pub(crate) trait Explain<T>: Sized {
    /// Puts what was being done before the cause.
    fn explain<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;

    /// For errors that already say all.
    fn plainly(self) -> Result<T>;

    fn reading(self, path: &Path) -> Result<T> {
        self.explain(|| format!("cannot read {}", path.display()))
    }

    fn writing(self, path: &Path) -> Result<T> {
        self.explain(|| format!("cannot write {}", path.display()))
    }
}

impl<T, E: Display> Explain<T> for std::result::Result<T, E> {
    fn explain<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Failure::new(format!("{}: {cause}", doing())))
    }

    fn plainly(self) -> Result<T> {
        self.map_err(Failure::new)
    }
}

/// Ends the message about a name that is not among the `known` ones: suggests the closest, if
/// one is close, and lists them.
pub(crate) fn alternatives<'a>(
    typed: &str,
    plural: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    const MOST_LISTED: usize = 12;
    let known: Vec<&str> = known.into_iter().collect();
    if known.is_empty() {
        return format!("There are no {plural}.");
    }
    let mut list: Vec<_> = known.iter().take(MOST_LISTED).map(|name| format!("{name:?}")).collect();
    if known.len() > MOST_LISTED {
        list.push(format!("and {} more", known.len() - MOST_LISTED));
    }
    let likeness = |name: &str| strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase());
    let closest = known.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let suggestion = closest.filter(|name| likeness(name) > 0.75);
    let suggestion = suggestion.map(|name| format!("Did you mean {name:?}? ")).unwrap_or_default();
    format!("{suggestion}The {plural} are {}.", list.join(", "))
}

#[cfg(test)]
mod tests {
    use super::alternatives;

    #[test]
    fn only_a_close_name_is_suggested() {
        let known = ["batch_size", "sequence"];
        assert_eq!(
            alternatives("Batch", "dimensions", known),
            r#"Did you mean "batch_size"? The dimensions are "batch_size", "sequence"."#
        );
        assert!(!alternatives("width", "dimensions", known).contains("Did you mean"));
        assert_eq!(alternatives("x", "inputs", []), "There are no inputs.");
    }
}
