//! Streams and events. Work stays queued until something waits for it.

use crate::driver::{Code, Driver, Error, Handle, Out, Result, complain, give, misuse};
use crate::launches::KernelLaunch;
use crate::memory::Source;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

const NON_BLOCKING: u32 = 1;
const WITHOUT_TIMING: u32 = 2;

#[derive(Clone)]
pub(crate) enum Work {
    Launch(KernelLaunch),
    Copy { to: usize, from: usize, bytes: usize },
    Write { to: usize, data: Arc<[u8]> },
    Reach(Marker),
    WaitFor(Marker),
}

/// A point in a stream, and the time at which the stream got there.
#[derive(Clone)]
pub(crate) struct Marker {
    stream: Handle,
    reached: Arc<OnceLock<Instant>>,
}

#[derive(Default)]
pub(crate) struct Stream {
    /// `None` for the default stream, which each device has.
    device: Option<usize>,
    /// Whether it takes turns with the default stream.
    is_blocking: bool,
    queue: VecDeque<Work>,
}

pub(crate) struct Event {
    has_timing: bool,
    marker: Option<Marker>,
}

/// Null, and the special handles of the legacy and per-thread streams.
fn is_default(stream: Handle) -> bool {
    stream <= 2
}

impl Driver {
    pub fn stream(&mut self, handle: Handle) -> Result<&mut Stream> {
        if is_default(handle) { Ok(&mut self.default_stream) } else { self.streams.get(handle) }
    }

    pub fn create_stream(&mut self, stream: Out<Handle>, flags: u32) -> Result {
        let (device, is_blocking) = (Some(self.current_device()?), flags & NON_BLOCKING == 0);
        give(stream, self.streams.add(Stream { device, is_blocking, ..Stream::default() }))
    }

    pub fn destroy_stream(&mut self, stream: Handle) -> Result {
        self.advance(stream, None);
        self.streams.remove(stream).map(drop)
    }

    pub fn enqueue(&mut self, handle: Handle, work: Work) -> Result {
        let device = self.current_device()?;
        self.health()?;
        let stream = self.stream(handle)?;
        if stream.device.is_some_and(|own| own != device) {
            return Err(misuse(Code::INVALID_HANDLE, "the stream is not the current device's"));
        }
        self.take_turns(handle);
        self.stream(handle)?.queue.push_back(work);
        Ok(())
    }

    /// The default stream waits for the blocking streams, and they wait for it.
    fn take_turns(&mut self, handle: Handle) {
        let blocking = self.streams.live.iter().filter(|(_, stream)| stream.is_blocking);
        let blocking: Vec<_> = blocking.map(|(&handle, _)| handle).collect();
        if is_default(handle) {
            blocking.into_iter().for_each(|stream| self.advance(stream, None));
        } else if blocking.contains(&handle) {
            self.advance(0, None);
        }
    }

    pub fn capture_status(&mut self, stream: Handle, status: Out<i32>) -> Result {
        self.stream(stream)?;
        give(status, 0)
    }

    fn health(&self) -> Result {
        self.sticky.map_or(Ok(()), |code| Err(code.into()))
    }

    pub fn synchronize_stream(&mut self, stream: Handle) -> Result {
        self.stream(stream)?;
        self.take_turns(stream);
        self.advance(stream, None);
        self.health()
    }

    pub fn finish_all(&mut self) {
        let streams: Vec<_> = self.streams.live.keys().copied().chain([0]).collect();
        streams.into_iter().for_each(|stream| self.advance(stream, None));
    }

    /// Performs a stream's work, up to a marker or to the end.
    fn advance(&mut self, stream: Handle, until: Option<&Marker>) {
        while until.is_none_or(|marker| marker.reached.get().is_none()) {
            let Some(work) = self.stream(stream).ok().and_then(|it| it.queue.pop_front()) else {
                return;
            };
            if let Err(Error(_, reason)) = self.perform(&work) {
                complain(&reason.unwrap_or_default());
                self.sticky = Some(Code::LAUNCH_FAILED);
            }
        }
    }

    fn perform(&mut self, work: &Work) -> Result {
        match work {
            Work::Reach(marker) => drop(marker.reached.set(Instant::now())),
            Work::WaitFor(marker) => self.advance(marker.stream, Some(marker)),
            _ if self.sticky.is_some() => {}
            Work::Launch(launch) => self.perform_launch(launch)?,
            Work::Write { to, data } => self.perform_copy(*to, Source::Bytes(data))?,
            &Work::Copy { to, from, bytes } => {
                self.perform_copy(to, Source::Allocation { start: from, bytes })?;
            }
        }
        Ok(())
    }

    pub fn create_event(&mut self, event: Out<Handle>, flags: u32) -> Result {
        let has_timing = flags & WITHOUT_TIMING == 0;
        give(event, self.events.add(Event { has_timing, marker: None }))
    }

    pub fn destroy_event(&mut self, event: Handle) -> Result {
        self.events.remove(event).map(drop)
    }

    pub fn record_event(&mut self, event: Handle, stream: Handle) -> Result {
        let marker = Marker { stream, reached: Arc::default() };
        self.events.get(event)?.marker = Some(marker.clone());
        self.enqueue(stream, Work::Reach(marker))
    }

    pub fn synchronize_event(&mut self, event: Handle) -> Result {
        if let Some(marker) = self.events.get(event)?.marker.clone() {
            self.advance(marker.stream, Some(&marker));
        }
        self.health()
    }

    pub fn wait_for_event(&mut self, stream: Handle, event: Handle, _flags: u32) -> Result {
        match self.events.get(event)?.marker.clone() {
            Some(marker) => self.enqueue(stream, Work::WaitFor(marker)),
            None => Ok(()),
        }
    }

    pub fn elapsed_time(&mut self, milliseconds: Out<f32>, start: Handle, end: Handle) -> Result {
        let mut time_of = |event| -> Result<Instant> {
            let event = self.events.get(event)?;
            let marker = event.marker.as_ref().filter(|_| event.has_timing);
            let marker = marker.ok_or(misuse(Code::INVALID_HANDLE, "the event has no time"))?;
            marker.reached.get().copied().ok_or(Code::NOT_READY.into())
        };
        give(milliseconds, (time_of(end)? - time_of(start)?).as_secs_f32() * 1e3)
    }
}
