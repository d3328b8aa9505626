//! Link settings for the shared library.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is = |setting: &str, value: &str| std::env::var(setting).is_ok_and(|found| found == value);
    if is("CARGO_CFG_TARGET_OS", "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmigx.so");
        // A compilation that was abandoned may outlive `dlclose`, so the code has to stay.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
    if is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        // With its own copy of the unwinder, the library needs no libgcc_s.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
