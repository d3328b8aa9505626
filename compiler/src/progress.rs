//! Progress and warnings, on their way to whoever started the work.

pub(crate) trait Progress: Send + Sync {
    fn warn(&self, message: &str);

    /// Starts a stage of unknown length.
    fn stage(&self, _name: &str) {}

    /// Starts a stage that calls [`Self::advance`] this many times.
    fn counted_stage(&self, _name: &str, _count: usize) {}

    fn advance(&self) {}

    /// Starts a stage that moves this many bytes, and tells [`Self::moved`] of them.
    fn transfer_stage(&self, _name: &str, _bytes: u64) {}

    fn moved(&self, _bytes: u64) {}

    /// Ends the last stage.
    fn clear(&self) {}
}

/// A function hears only the warnings.
impl<F: Fn(&str) + Send + Sync> Progress for F {
    fn warn(&self, message: &str) {
        self(message)
    }
}
