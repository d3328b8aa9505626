//! What releases have offered, which must go on working.

mod api;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod commands;
