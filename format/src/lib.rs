//! The bundle format. SPEC.md describes it byte by byte.
//!
//! The stored bytes are stable. These Rust types mirror them for the compiler and the loader, and
//! any release may change them, except [`ElementType`], [`Labels`], [`Metadata`] and [`Part`].
//! An application uses `migx-loader` instead.

mod added_programs;
mod digest;
mod element;
mod encoding;
mod error;
mod expression;
mod family;
mod follow;
mod forecast;
mod header;
pub mod linked;
mod metadata;
#[cfg(feature = "trust")]
pub mod openssh;
mod program;
mod provenance;
mod reader;
mod role;
mod signature;
mod sizes;
mod state;
mod target;
mod validate;
mod writer;

pub use digest::Digest;
pub use element::ElementType;
pub use error::{Error, ParseError};
pub use expression::{Expression, ExpressionId, Operator, SymbolId, describe};
pub use family::HipFamily;
pub use follow::Follower;
pub use forecast::{KernelKey, forecast};
pub use header::{FORMAT_VERSION, Section, SectionKind};
pub use metadata::Metadata;
pub use program::*;
pub use provenance::Provenance;
pub use reader::Contents;
pub use role::{Labels, MOST_ITEM_AXES, Part, Role, Roles};
pub use signature::*;
pub use sizes::{NoValue, Sizes};
pub use state::{StateLayout, StateTensor};
pub use target::{Architecture, CpuLevel, Target};
pub use writer::{WEIGHT_ALIGNMENT, Writer};
