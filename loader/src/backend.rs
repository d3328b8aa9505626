//! What the loader asks of a device.
//!
//! A backend offers memory, code loading and queues that run resolved commands. Everything that
//! is the same on all devices (sizes, placement, variants, finishing, staging) happens above it.

use crate::{Bundle, Device, Result, Stream};
use migx_format::{Attribute, ElementType, Program, Span, Target, TensorWindow};
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// An address in the device's memory.
pub(crate) type Address = u64;

/// Frees something when dropped, on any thread, and keeps alive what it needs for that.
pub(crate) type Owner = Box<dyn Send + Sync>;

/// One opened device, shared by all the threads of a session.
pub(crate) trait Backend: Send + Sync {
    fn device(&self) -> Device;

    /// The name to show, such as `NVIDIA H100 80GB HBM3`.
    fn name(&self) -> String;

    /// The device's own target, for which code is compiled when the bundle has none that fits.
    fn target(&self) -> Target;

    /// How the device could run a program of its own kind (CPU, CUDA or HIP), or why it cannot.
    fn fit(&self, program: &Program) -> Result<Fit, String>;

    /// Why the driver is too old for code that needs this version of it, if it is.
    fn check_driver(&self, _least_version: u32) -> Result<(), String> {
        Ok(())
    }

    /// Uninitialised memory, aligned to 256 bytes. `bytes` is not zero.
    fn allocate(&self, bytes: usize) -> Result<Memory>;

    /// Puts a program's weights where its kernels can read them.
    fn place_weights(&self, bundle: &Bundle, program: &Program) -> Result<Box<dyn Weights>>;

    /// Copies host bytes to each address, and waits. Weights arrive this way, from a file map,
    /// while another thread loads code.
    fn upload(&self, pieces: &[(Address, &[u8])]) -> Result<()>;

    /// Fills `to` from the device, and waits. No queue is still writing to the memory.
    fn download(&self, from: Address, to: &mut [u8]) -> Result<()>;

    /// Loads a code object, or PTX without a final NUL. Called on any thread.
    fn load(&self, name: &str, code: &[u8]) -> Result<Function>;

    fn queue(&self) -> Result<Box<dyn Queue>>;
}

/// One program's weights on a device.
pub(crate) trait Weights: Send + Sync {
    /// The address of one of them that is not empty.
    fn address(&self, span: Span) -> Address;
}

/// How a program's kernels reach a device. Earlier is better; of two programs that fit equally,
/// the one for the device's own target wins, and then the one for the later target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    /// The code objects run as they are.
    Code,
    /// The driver compiles each kernel's `portable_code`.
    PortableCode,
    /// The sources cover the device's family, and must be compiled for its target.
    Source,
}

pub(crate) fn has_sources(program: &Program) -> bool {
    program.kernels.iter().all(|kernel| !kernel.source.is_empty())
}

/// Device memory. It is dropped only when no queued command uses it.
pub(crate) struct Memory {
    pub address: Address,
    pub bytes: usize,
    pub _owner: Owner,
}

/// A loaded kernel. It is dropped only when no queued command and no graph uses it.
pub(crate) struct Function {
    /// The entry's address, or the driver's handle.
    pub handle: usize,
    pub _owner: Owner,
}

/// A step with every size and address resolved.
pub(crate) enum Command {
    Launch(Call),
    /// Within the device. `bytes` is not zero, and the two ranges are apart.
    Copy {
        from: Address,
        to: Address,
        bytes: usize,
    },
}

/// A launch. No part of the grid is zero.
pub(crate) struct Call {
    pub function: Arc<Function>,
    /// One slot for each parameter. A tensor map's slot holds its base address.
    pub arguments: Vec<u64>,
    /// In the order of their arguments.
    pub tensor_maps: Vec<TensorMapCall>,
    pub grid: [u64; 3],
    pub block: [u32; 3],
    pub scratch_bytes: usize,
    pub attributes: Vec<Attribute>,
}

/// A `TensorMap` with its sizes resolved and its ranks validated.
pub(crate) struct TensorMapCall {
    /// The position of the parameter that the encoded map is passed as.
    pub argument: usize,
    pub element: ElementType,
    pub shape: Vec<u64>,
    pub byte_strides: Vec<u64>,
    pub element_strides: Vec<u32>,
    pub swizzle_bytes: u32,
    pub window: TensorWindow,
}

/// A list of commands in the form that replays fastest; only its queue knows the type.
pub(crate) type Graph = Box<dyn Any + Send>;

/// Runs commands in order. Each context has one, used by one thread at a time.
///
/// All other calls come between a `begin` and an `end`. Graphs are dropped before their queue,
/// outside such a pair or inside it, and never while a replay is unfinished.
pub(crate) trait Queue: Send {
    /// Makes the device current on this thread, and directs work to the caller's stream, or else
    /// to the queue's own. That work must follow all earlier work of this queue, even if that
    /// went to another stream.
    fn begin(&mut self, stream: Option<Stream>) -> Result<()>;

    /// Restores the thread's current device. Follows every `begin` that succeeded.
    fn end(&mut self);

    /// The status word, zero at first, as the device addresses it and as the host sees it.
    fn status(&self) -> (Address, &AtomicU32);

    fn submit(&mut self, commands: &[Command]) -> Result<()>;

    /// Runs the commands once, waits, and appends the time that each took on the device.
    fn time(&mut self, commands: &[Command], durations: &mut Vec<Duration>) -> Result<()>;

    /// Makes a graph without running it, or `None` if `submit` is the way to run them.
    fn record(&mut self, _commands: &[Command]) -> Result<Option<Graph>> {
        Ok(None)
    }

    /// Runs the graph that was recorded from these commands. Those at the `changed` positions
    /// have other addresses or sizes than the graph has, and the same kernels.
    fn replay(
        &mut self,
        _graph: &mut Graph,
        commands: &[Command],
        _changed: &[usize],
    ) -> Result<()> {
        self.submit(commands)
    }

    /// Whether `update` can work while the graph is running.
    fn updates_running_graphs(&self) -> bool {
        false
    }

    /// The part of `replay` that brings a graph up to date.
    fn update(
        &mut self,
        _graph: &mut Graph,
        _commands: &[Command],
        _changed: &[usize],
    ) -> Result<()> {
        Ok(())
    }

    /// Queues a copy of host bytes, which may be overwritten as soon as this returns.
    fn upload(&mut self, from: &[u8], to: Address) -> Result<()>;

    /// Waits for the queued work, and fills `to`.
    fn download(&mut self, from: Address, to: &mut [u8]) -> Result<()>;

    /// Waits for all queued work, on whichever stream it went to.
    fn synchronize(&mut self) -> Result<()>;
}
