//! A context's stream, and its work on the caller's streams.

use super::api::Handle;
use super::device::{Gpu, Previous};
use super::driver::Vendor;
use super::graph::GpuGraph;
use super::launch::Launcher;
use super::resource::{Event, Resource};
use super::transfer::{self, Staging};
use crate::backend::{Address, Command, Graph, Queue};
use crate::{Error, Result, Stream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

pub struct GpuQueue {
    gpu: Arc<Gpu>,
    graphs: bool,
    own_stream: Resource,
    /// Where work goes between `begin` and `end`.
    stream: Handle,
    previous: Previous,
    unfinished: Unfinished,
    /// Stands in for a caller's stream, which may be gone by the time that its work matters.
    handover: Event,
    staging: Staging,
    status_address: Address,
    launcher: Launcher,
}

/// Where the work is that nobody has waited for.
#[derive(Clone, Copy, PartialEq)]
enum Unfinished {
    Nowhere,
    OnStream,
    BeforeHandover,
}

impl GpuQueue {
    pub fn new(gpu: &Arc<Gpu>, graphs: bool) -> Result<Self> {
        let _current = gpu.enter()?;
        let own_stream = Resource::stream(gpu)?;
        let staging = Staging::new(gpu)?;
        staging.word().store(0, Ordering::Relaxed);
        Ok(Self {
            gpu: Arc::clone(gpu),
            graphs,
            stream: own_stream.handle,
            own_stream,
            previous: Previous::default(),
            unfinished: Unfinished::Nowhere,
            handover: Event::new(gpu, false)?,
            status_address: staging.word_address()?,
            staging,
            launcher: Launcher::default(),
        })
    }

    fn is_cuda(&self) -> bool {
        matches!(self.gpu.driver.vendor, Vendor::Cuda { .. })
    }

    /// Directs work to a stream, after all earlier work.
    fn switch_to(&mut self, stream: Option<Stream>) -> Result<()> {
        if let Some(Stream(stream)) = stream {
            self.refuse_capture(stream)?;
            if self.unfinished == Unfinished::OnStream {
                self.hand_over()?;
            }
        }
        let stream = stream.map_or(self.own_stream.handle, |Stream(stream)| stream);
        if self.unfinished == Unfinished::BeforeHandover {
            self.handover.hold(stream)?;
            self.unfinished = Unfinished::OnStream;
        }
        self.stream = stream;
        Ok(())
    }

    fn hand_over(&mut self) -> Result<()> {
        self.handover.record(self.stream)?;
        self.unfinished = Unfinished::BeforeHandover;
        Ok(())
    }

    /// The caller's graph would go on using memory that the context frees as shapes change.
    fn refuse_capture(&self, stream: Handle) -> Result<()> {
        let mut capturing = 0;
        // SAFETY: whoever made the `Stream` vouched for it, and the pointer is valid.
        let status = unsafe { (self.gpu.api().is_capturing)(stream, &mut capturing) };
        self.gpu.check(status, "using the given stream")?;
        if capturing != 0 {
            return Err(Error::argument(
                "the given stream is being captured into a graph; run outside the capture, since \
                 a context replays graphs of its own",
            ));
        }
        Ok(())
    }

    fn run(&mut self, command: &Command) -> Result<()> {
        self.unfinished = Unfinished::OnStream;
        let gpu = &self.gpu;
        match *command {
            Command::Launch(ref call) => self.launcher.prepare(gpu, call)?.submit(gpu, self.stream),
            Command::Copy { from, to, bytes } => {
                let (from, to) = (from as Handle, to as Handle);
                // SAFETY: a command's memory stays allocated until the queue has finished it.
                let status = unsafe { (gpu.api().copy_on_device)(to, from, bytes, self.stream) };
                gpu.check(status, "copying on the GPU")
            }
        }
    }

    fn update_nodes(
        &mut self,
        graph: &mut GpuGraph,
        commands: &[Command],
        changed: &[usize],
    ) -> Result<()> {
        let was_stale = std::mem::replace(&mut graph.stale, true);
        if !self.updates_running_graphs() {
            self.synchronize()?;
        }
        let launcher = &mut self.launcher;
        // An update fails if it points a copy at another kind of memory, such as a pool's.
        if was_stale
            || graph.has_leaked_much()
            || changed.iter().any(|&at| graph.update(launcher, at, &commands[at]).is_err())
        {
            self.synchronize()?;
            *graph = GpuGraph::build(&self.gpu, &mut self.launcher, commands, &[])?;
        }
        graph.stale = false;
        Ok(())
    }

    /// Runs the commands with an event before each and after the last, and waits.
    fn run_marked(&mut self, commands: &[Command], marks: &[Event]) -> Result<()> {
        self.unfinished = Unfinished::OnStream;
        if self.graphs && self.is_cuda() {
            // In a graph, no time that the host takes to launch falls between two events.
            let graph = GpuGraph::build(&self.gpu, &mut self.launcher, commands, marks)?;
            return graph.launch(self.stream).and(self.synchronize());
        }
        marks[0].record(self.stream)?;
        for (command, mark) in commands.iter().zip(&marks[1..]) {
            self.run(command)?;
            mark.record(self.stream)?;
        }
        self.synchronize()
    }
}

impl Queue for GpuQueue {
    fn begin(&mut self, stream: Option<Stream>) -> Result<()> {
        self.previous = self.gpu.make_current()?;
        self.switch_to(stream).inspect_err(|_| self.gpu.restore(self.previous))
    }

    fn end(&mut self) {
        if self.stream != self.own_stream.handle {
            if self.unfinished == Unfinished::OnStream && self.hand_over().is_err() {
                // Waiting keeps the order too. If that fails as well, the next call will say so.
                let _ = self.synchronize();
            }
            self.stream = self.own_stream.handle;
        }
        self.gpu.restore(self.previous);
    }

    fn status(&self) -> (Address, &AtomicU32) {
        (self.status_address, self.staging.word())
    }

    fn submit(&mut self, commands: &[Command]) -> Result<()> {
        commands.iter().try_for_each(|command| self.run(command))
    }

    fn time(&mut self, commands: &[Command], durations: &mut Vec<Duration>) -> Result<()> {
        let marks = (0..=commands.len()).map(|_| Event::new(&self.gpu, true));
        let marks = marks.collect::<Result<Vec<_>>>()?;
        self.run_marked(commands, &marks)?;
        for pair in marks.windows(2) {
            let milliseconds = pair[1].milliseconds_since(&pair[0])?;
            durations.push(Duration::from_nanos((f64::from(milliseconds) * 1e6) as u64));
        }
        Ok(())
    }

    fn record(&mut self, commands: &[Command]) -> Result<Option<Graph>> {
        // A lone launch is no slower than a graph of it.
        if !self.graphs || commands.len() < 2 {
            return Ok(None);
        }
        Ok(Some(Box::new(GpuGraph::build(&self.gpu, &mut self.launcher, commands, &[])?)))
    }

    fn replay(&mut self, graph: &mut Graph, commands: &[Command], changed: &[usize]) -> Result<()> {
        let Some(graph) = graph.downcast_mut::<GpuGraph>() else { return self.submit(commands) };
        if graph.stale || !changed.is_empty() {
            self.update_nodes(graph, commands, changed)?;
        }
        self.unfinished = Unfinished::OnStream;
        graph.launch(self.stream)
    }

    fn updates_running_graphs(&self) -> bool {
        // Only CUDA promises that an update leaves the launches in progress alone.
        self.is_cuda()
    }

    fn update(&mut self, graph: &mut Graph, commands: &[Command], changed: &[usize]) -> Result<()> {
        let Some(graph) = graph.downcast_mut() else { return Ok(()) };
        self.update_nodes(graph, commands, changed)?;
        self.unfinished = Unfinished::OnStream;
        graph.upload(self.stream)
    }

    fn upload(&mut self, from: &[u8], to: Address) -> Result<()> {
        self.unfinished = Unfinished::OnStream;
        self.staging.upload(self.stream, from, to)
    }

    fn download(&mut self, from: Address, to: &mut [u8]) -> Result<()> {
        transfer::download(&self.gpu, self.stream, from, to)?;
        self.unfinished = Unfinished::Nowhere;
        Ok(())
    }

    fn synchronize(&mut self) -> Result<()> {
        if self.unfinished != Unfinished::Nowhere {
            self.gpu.synchronize(self.stream)?;
            self.unfinished = Unfinished::Nowhere;
        }
        Ok(())
    }
}

impl Drop for GpuQueue {
    /// Queued work may still use the staging memory and the status word.
    fn drop(&mut self) {
        if self.unfinished != Unfinished::Nowhere && self.begin(None).is_ok() {
            let _ = self.synchronize();
            self.end();
        }
    }
}
