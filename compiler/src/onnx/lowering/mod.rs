//! What an operator works with: its node as a [`Call`], and the items that it takes and gives.

mod attributes;
mod call;
mod context;
mod float_sizes;
mod item;
mod item_layout;
mod known;
mod place;
mod ranges;
mod sequence;
mod sizes;
mod strings;

pub use attributes::{Attributes, Sparse};
pub use call::{Call, Surroundings};
pub use context::{Context, Fallback, LoopFindings, Question};
pub use item::Item;
pub use item_layout::ItemLayout;
pub use ranges::Ranges;
pub use sequence::{ItemShape, PackedSequence, Sequence, TABLE_WIDTH, table_row, zeros};
pub use strings::{Strings, with_one_table};
