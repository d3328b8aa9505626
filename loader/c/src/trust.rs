//! Signatures. Without the feature `trust` the functions stay, and refuse every bundle.

use crate::bundle::{BundleHandle, describe};
use crate::pointer::{borrow, create, file_path, text};
use crate::status::{Status, guard};
use migx_loader::Bundle;
use std::ffi::c_char;

/// As migx_bundle_open, but fails with MIGX_ERROR_UNTRUSTED unless one of the `keys` has signed
/// every byte of the file. `keys` is the text of one or more OpenSSH `.pub` files. The signature is
/// in the file that `migx-aot sign` writes: the bundle's name with `.sig` added.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_open_signed(
    path: *const c_char,
    keys: *const c_char,
    bundle: *mut *mut BundleHandle,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(bundle, "bundle", || {
            describe(Ok(Bundle::open_signed(file_path(path, "path")?, text(keys, "keys")?)?))
        })
    })
}

/// The same check for a bundle from memory. `signature` is the text of its `.sig` file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_expect_signature(
    bundle: *const BundleHandle,
    signature: *const c_char,
    keys: *const c_char,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        let bundle = &borrow(bundle, "bundle")?.bundle;
        Ok(Bundle::expect_signature(bundle, text(signature, "signature")?, text(keys, "keys")?)?)
    })
}

#[cfg(not(feature = "trust"))]
use absent::Refusals;

#[cfg(not(feature = "trust"))]
mod absent {
    use crate::status::{Failure, Result};
    use migx_loader::Bundle;
    use std::path::PathBuf;

    /// Stands in for the loader's methods of these names.
    pub(super) trait Refusals {
        fn open_signed(_path: PathBuf, _keys: &str) -> Result<Bundle> {
            Err(refusal())
        }

        fn expect_signature(&self, _signature: &str, _keys: &str) -> Result {
            Err(refusal())
        }
    }

    impl Refusals for Bundle {}

    fn refusal() -> Failure {
        Failure::argument("this libmigx was built without its feature `trust`".into())
    }
}
