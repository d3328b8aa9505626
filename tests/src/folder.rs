//! Temporary folders that outlive a failed test.

use std::path::Path;
use tempfile::TempDir;

/// A temporary folder. It is kept if the test fails, so that its commands can be repeated.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("migx-test-").unwrap())
    }

    pub fn keep(&mut self) {
        self.0.disable_cleanup(true);
    }
}

impl Default for Folder {
    fn default() -> Self {
        Self::new()
    }
}

impl std::ops::Deref for Folder {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("kept {}", self.display());
            self.keep();
        }
    }
}
