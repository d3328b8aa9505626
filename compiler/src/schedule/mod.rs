//! From a graph to a schedule: which values get buffers, and which dispatches fill them.
//!
//! A schedule is plain data, which knows no chip and holds no source. `--dump` prints it.

mod contraction;
mod definition;
mod dispatch;
mod follower;
mod group;
mod inline;
mod leader;
mod placement;
mod recurrence;
mod scheduler;
mod sensitivity;
mod storage;
mod text;
mod view;

pub use contraction::{Contraction, Operand, WindowAxis};
pub use definition::{Bindings, Definition};
pub use dispatch::{Body, Dispatch, Fill, Schedule, Statements, Step, Work};
pub use recurrence::Recurrence;
pub use scheduler::{input_requirement, schedule};
pub use storage::Format;
pub use view::{
    Buffer, Packing, Packings, Role, View, channels_last, dense_offset, has_runs, permuted,
    positions, row_major, unpermuted,
};
