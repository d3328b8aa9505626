//! The loader on the CPU, through its public interface, on bundles made without the compiler.

mod builder;
mod bundles;
mod control_flow;
mod finishing;
mod memory;
mod models;
mod running;
mod threads;

use migx_loader::{ErrorKind, Result};

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "expected {part:?} in: {error}");
    }
}
