//! Progress and warnings, on their way to whoever started the work.

use indicatif::{ProgressBar, ProgressStyle};
use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

/// Shows one line of progress when standard error is a terminal, and passes warnings on.
#[derive(Clone)]
pub(crate) struct Progress {
    bar: ProgressBar,
    warn: fn(&str),
}

impl Progress {
    pub(crate) fn for_terminal() -> Self {
        let bar = ProgressBar::no_length().with_finish(indicatif::ProgressFinish::AndClear);
        Self { bar, warn: print_warning }
    }

    /// Only passes warnings on.
    pub(crate) fn hidden() -> Self {
        Self { bar: ProgressBar::hidden(), warn: print_warning }
    }

    pub(crate) fn for_build_script() -> Self {
        let warn = |message: &str| println!("cargo::warning={}", message.replace('\n', " "));
        Self { bar: ProgressBar::hidden(), warn }
    }

    /// Starts a stage of unknown length.
    pub(crate) fn stage(&self, name: impl Display) {
        self.show(name, "{spinner} {msg}");
    }

    /// Starts a stage that calls [`Self::advance`] this many times.
    pub(crate) fn counted_stage(&self, name: impl Display, count: usize) {
        self.bar.set_length(count as u64);
        self.show(name, "{spinner} {msg} [{bar:30}] {pos}/{len}");
    }

    fn show(&self, name: impl Display, template: &str) {
        if self.bar.is_hidden() {
            return;
        }
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.bar.set_style(style.progress_chars("=> "));
        }
        self.bar.reset();
        self.bar.set_message(name.to_string());
        self.bar.enable_steady_tick(Duration::from_millis(120));
    }

    pub(crate) fn advance(&self) {
        self.bar.inc(1);
    }

    /// Removes the line, and stops the thread that draws it.
    pub(crate) fn clear(&self) {
        self.bar.disable_steady_tick();
        self.bar.finish_and_clear();
    }

    pub(crate) fn warn(&self, message: impl Display) {
        self.bar.suspend(|| (self.warn)(&message.to_string()));
    }
}

pub(crate) fn print_warning(message: &str) {
    // A closed standard error is no reason to stop.
    let _ = writeln!(std::io::stderr(), "warning: {}", printable(message));
}

/// Names come from models, and must not be able to drive a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() && !matches!(letter, '\n' | '\t') {
            result.extend(letter.escape_default());
        } else {
            result.push(letter);
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2Jé\n"), "a\\u{1b}[2Jé\n");
    }
}
