//! Why bytes or text were refused.

use crate::SectionKind;

/// Why some bytes are not a usable bundle.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "not a bundle: found {found}, expected a file that `migx-aot build MODEL.onnx` has made"
    )]
    NotABundle { found: &'static str },
    #[error(
        "the bundle has format version {found}, and this release reads up to version {supported}; \
         upgrade the loader, or build the bundle again with this release"
    )]
    Version { found: u32, supported: u32 },
    #[error(
        "the bundle needs a newer loader: it has {0}; \
         upgrade the loader, or build the bundle again with this release"
    )]
    Newer(String),
    #[error(
        "the bundle is truncated: found {found} bytes, expected at least {expected}; \
         copy or build it again"
    )]
    Truncated { found: u64, expected: u64 },
    #[error(
        "the bundle is damaged: its {0} section does not match its hash; copy or build it again"
    )]
    SectionHash(SectionKind),
    #[error("the bundle is damaged: {0}; copy or build it again")]
    Damaged(String),
    #[error("the bundle is invalid: {0}")]
    Invalid(String),
}

/// Text that does not name a target or spell a digest.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) String);
