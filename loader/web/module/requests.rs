//! What JavaScript can ask for.

use crate::description::describe;
use migx_loader::{Bundle, ElementType, Options, Result, Session, State, Tensor, TensorView};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// JavaScript picks the number of each session and state, and names only those that are open.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// The bundle's memory stays until the session and its states are released.
    Open {
        session: u32,
        bundle: Region,
        entry: Option<String>,
        digest: Option<String>,
        /// By their names in migx.h.
        options: BTreeMap<String, String>,
    },
    Run {
        session: u32,
        state: Option<u32>,
        inputs: Vec<Input>,
    },
    NewState {
        session: u32,
        state: u32,
    },
    StateLength {
        state: u32,
    },
    ResetState {
        state: u32,
    },
    TruncateState {
        state: u32,
        length: usize,
    },
    Release {
        number: u32,
    },
}

#[derive(Clone, Copy, Deserialize)]
pub struct Region {
    address: usize,
    bytes: usize,
}

#[derive(Deserialize)]
pub struct Input {
    name: String,
    #[serde(deserialize_with = "element")]
    element: ElementType,
    shape: Vec<usize>,
    data: Region,
}

fn element<'a, D: Deserializer<'a>>(deserializer: D) -> Result<ElementType, D::Error> {
    let name = String::deserialize(deserializer)?;
    let found = ElementType::ALL.iter().find(|element| element.name() == name);
    found.copied().ok_or_else(|| de::Error::custom(format!("there is no element type {name:?}")))
}

impl Region {
    unsafe fn as_slice(self) -> &'static [u8] {
        // SAFETY: the caller's promise that the memory is filled, and stays while it is used.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.bytes) }
    }
}

#[derive(Default)]
pub struct Sessions {
    sessions: BTreeMap<u32, Session>,
    states: BTreeMap<u32, State>,
    /// Those of the last run, which JavaScript copies out before its next request.
    outputs: Vec<Tensor>,
}

impl Sessions {
    /// # Safety
    ///
    /// The request's regions are valid. WebAssembly confines a bundle's code to this memory.
    pub unsafe fn serve(&mut self, request: Request) -> Result<Value> {
        self.outputs.clear();
        match request {
            Request::Open { session: number, bundle, entry, digest, options: settings } => {
                // SAFETY: the caller's promise.
                let mut bundle = Bundle::from_static(unsafe { bundle.as_slice() })?;
                digest.iter().try_for_each(|digest| bundle.expect_digest(digest))?;
                if let Some(entry) = entry {
                    bundle = bundle.with_entry(&entry)?;
                }
                let mut options = Options::default();
                settings.iter().try_for_each(|(name, value)| options.set(name, value))?;
                // SAFETY: the package's manual asks for the trust.
                let session = unsafe { Session::without_gpus(&bundle, &options) }?;
                return Ok(describe(self.sessions.entry(number).or_insert(session)));
            }
            Request::Run { session, state, inputs } => {
                let views = Vec::from_iter(inputs.iter().map(|input| {
                    // SAFETY: the caller's promise.
                    let data = unsafe { input.data.as_slice() };
                    TensorView::from_bytes(input.element, &input.shape, data).named(&input.name)
                }));
                let session = &self.sessions[&session];
                self.outputs = match state.and_then(|state| self.states.get_mut(&state)) {
                    Some(state) => session.run_with_state(&views, state)?,
                    None => session.run(&views)?,
                };
                return self.outputs.iter().map(output).collect();
            }
            Request::NewState { session, state } => {
                self.states.insert(state, self.sessions[&session].new_state()?);
            }
            Request::StateLength { state } => return Ok(json!(self.state(state).length())),
            Request::ResetState { state } => self.state(state).reset(),
            Request::TruncateState { state, length } => self.state(state).truncate(length)?,
            Request::Release { number } => {
                self.states.remove(&number);
                self.sessions.remove(&number);
            }
        }
        Ok(Value::Null)
    }

    fn state(&mut self, number: u32) -> &mut State {
        self.states.get_mut(&number).expect("JavaScript names only open states")
    }
}

fn output(tensor: &Tensor) -> Result<Value> {
    let data = tensor.as_bytes()?;
    Ok(json!({
        "shape": tensor.shape(),
        "data": {"address": data.as_ptr().expose_provenance(), "bytes": data.len()},
    }))
}
