//! Link settings for the shared library.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is = |setting: &str, value: &str| std::env::var(setting).is_ok_and(|found| found == value);
    if is("CARGO_CFG_TARGET_OS", "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmigx.so");
        // A compilation that was abandoned may outlive `dlclose`, so the code has to stay.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
    if is("CARGO_CFG_TARGET_OS", "android") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmigx.so");
        // Devices with pages of 16 KiB load no library that is laid out for smaller ones.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,max-page-size=16384");
    }
    if is("CARGO_CFG_TARGET_VENDOR", "apple") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libmigx.dylib");
    }
    if is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        // With its own copy of the unwinder, the library needs no libgcc_s.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
