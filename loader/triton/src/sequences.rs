//! The state of each sequence that an instance serves. Triton keeps a sequence on one instance.

use crate::error::{Error, Result};
use crate::request::{SequenceId, Step};
use migx_loader::{Session, State};
use std::collections::HashMap;
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Sequences(HashMap<SequenceId, (State, Instant)>);

impl Sequences {
    /// Takes out the state that a step continues from.
    pub fn take(&mut self, step: &Step, session: &Session) -> Result<State> {
        match self.0.remove(&step.sequence) {
            _ if step.is_first => Ok(session.new_state()?),
            Some((state, _)) => Ok(state),
            None => Err(Error::argument("the sequence has lost its state; start it again")),
        }
    }

    pub fn put_back(&mut self, step: Step, state: State) {
        if !step.is_last {
            self.0.insert(step.sequence, (state, Instant::now()));
        }
    }

    /// Triton ends a silent sequence without telling the back end. The margin is for a request that
    /// came in time, and is still in its queue.
    pub fn forget_abandoned(&mut self, idle_limit: Duration) {
        let limit = idle_limit.saturating_mul(2).saturating_add(Duration::from_secs(10));
        self.0.retain(|_, (_, last_use)| last_use.elapsed() <= limit);
    }
}
