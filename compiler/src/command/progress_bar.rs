//! One line of progress, shown when standard error is a terminal.

use super::text::print_warning;
use crate::progress::Progress;
use indicatif::{ProgressFinish, ProgressStyle};
use std::time::Duration;

pub(super) struct ProgressBar(indicatif::ProgressBar);

impl ProgressBar {
    pub(super) fn new() -> Self {
        Self(indicatif::ProgressBar::no_length().with_finish(ProgressFinish::AndClear))
    }

    fn show(&self, name: &str, template: &str) {
        if !self.0.is_hidden()
            && let Ok(style) = ProgressStyle::with_template(template)
        {
            self.0.set_style(style.progress_chars("=> "));
            self.0.reset();
            self.0.set_message(name.to_owned());
            self.0.enable_steady_tick(Duration::from_millis(120));
        }
    }
}

impl Progress for ProgressBar {
    fn warn(&self, message: &str) {
        self.0.suspend(|| print_warning(message));
    }

    fn stage(&self, name: &str) {
        self.show(name, "{spinner} {msg}");
    }

    fn counted_stage(&self, name: &str, count: usize) {
        self.0.set_length(count as u64);
        self.show(name, "{spinner} {msg} [{bar:30}] {pos}/{len}");
    }

    fn advance(&self) {
        self.0.inc(1);
    }

    fn transfer_stage(&self, name: &str, bytes: u64) {
        self.0.set_length(bytes);
        self.show(name, "{spinner} {msg} [{bar:30}] {bytes}/{total_bytes}, {bytes_per_sec}");
    }

    fn moved(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn clear(&self) {
        self.0.disable_steady_tick();
        self.0.finish_and_clear();
    }
}
