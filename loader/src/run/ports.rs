//! Brings inputs to the device and outputs to the caller, copying only where it must.

use super::kept_memory::KeptMemory;
use super::walk::Outcome;
use super::{Destination, Request};
use crate::backend::{Address, Command, Queue};
use crate::engine::Engine;
use crate::recycler::RecycledMemory;
use crate::view::Region;
use crate::{Device, ElementType, Error, OutputBuffer, Result, State, Tensor, TensorView};

const GPU_ALIGNMENT: u64 = 16;

/// The inputs and then the outputs of a run.
pub(super) struct Ports {
    /// Where kernels find each port. The last entry is the arena's.
    pub addresses: Vec<Address>,
    pub bytes: Vec<usize>,
    pub output_shapes: Vec<Vec<usize>>,
    /// Whether the last run came as far as its output shapes.
    pub knows_shapes: bool,
    inputs: usize,
    /// The address of every empty port.
    nothing: Address,
    staging: Vec<KeptMemory>,
    /// The memory of outputs that will be returned as tensors, or handed to a state.
    blocks: Vec<Option<RecycledMemory>>,
}

impl Ports {
    pub fn new(engine: &Engine, nothing: Address) -> Self {
        let inputs = engine.signature().inputs.len();
        let outputs = engine.signature().outputs.len();
        Self {
            addresses: vec![nothing; inputs + outputs + 1],
            bytes: vec![0; inputs + outputs],
            output_shapes: Vec::new(),
            knows_shapes: false,
            inputs,
            nothing,
            staging: (0..inputs + outputs).map(|_| KeptMemory::default()).collect(),
            blocks: (0..outputs).map(|_| None).collect(),
        }
    }

    pub fn open_input(
        &mut self,
        engine: &Engine,
        queue: &mut dyn Queue,
        input: usize,
        view: &TensorView,
    ) -> Result<()> {
        let Region { device, address, bytes } = view.region;
        self.addresses[input] = if bytes == 0 {
            self.nothing
        } else if serves_in_place(engine, view.region, view.element) {
            address
        } else {
            check_device(engine, device, "input", &engine.bundle.inputs()[input].name)?;
            let to = self.staging[input].at_least(bytes, &*engine.backend, queue)?;
            if device == Device::Cpu {
                // SAFETY: the view borrows host memory of this length.
                queue.upload(unsafe { view.region.as_slice() }, to)?;
            } else {
                queue.submit(&[Command::Copy { from: address, to, bytes }])?;
            }
            to
        };
        Ok(())
    }

    /// A state's tensors are on the device already.
    pub fn open_state(&mut self, engine: &Engine, state: &State) {
        for (input, (address, bytes)) in (engine.bundle.inputs().len()..).zip(state.regions()) {
            self.addresses[input] = if bytes == 0 { self.nothing } else { address };
            self.bytes[input] = bytes;
        }
    }

    /// Hands a state its outputs, after a run that has succeeded.
    pub fn close_state(&mut self, engine: &Engine, state: &mut State) {
        let first = engine.bundle.outputs().len();
        state.advance(&self.output_shapes[first..], &mut self.blocks[first..]);
    }

    pub fn open_output(
        &mut self,
        engine: &Engine,
        queue: &mut dyn Queue,
        destination: Destination,
        output: usize,
        bytes: usize,
    ) -> Result<()> {
        let port = self.inputs + output;
        let element = engine.signature().outputs[output].element;
        let held = output.checked_sub(engine.bundle.outputs().len());
        if let Some(tensor) = held.filter(|&tensor| engine.bundle.state().tensors[tensor].in_place)
        {
            let input = engine.bundle.inputs().len() + tensor;
            if bytes > self.bytes[input] {
                return Err(Error::malformed("an output exceeds its state"));
            }
            self.addresses[port] = self.addresses[input];
            self.bytes[port] = bytes;
            return Ok(());
        }
        let in_place = match destination {
            _ if held.is_some() => {
                Some(self.blocks[output].insert(engine.state_tensors.take(bytes)?).address())
            }
            Destination::Buffers(_) if bytes == 0 => Some(self.nothing),
            Destination::Buffers(buffers) => Some(buffers[output].region)
                .filter(|&region| region.bytes >= bytes && serves_in_place(engine, region, element))
                .map(|region| region.address),
            Destination::Host if engine.device != Device::Cpu => None,
            Destination::Host | Destination::Device => {
                Some(self.blocks[output].insert(engine.device_tensors.take(bytes)?).address())
            }
        };
        self.bytes[port] = bytes;
        self.addresses[port] = match in_place {
            Some(address) => address,
            None => self.staging[port].at_least(bytes, &*engine.backend, queue)?,
        };
        Ok(())
    }

    /// Takes note of the output shapes, and refuses buffers that are too short for them.
    pub fn set_shapes(
        &mut self,
        engine: &Engine,
        destination: Destination,
        outcome: &Outcome,
    ) -> Result<()> {
        self.output_shapes.clone_from(&outcome.output_shapes);
        self.knows_shapes = true;
        let Destination::Buffers(buffers) = destination else { return Ok(()) };
        let outputs = engine.bundle.outputs().iter().zip(&self.output_shapes);
        for ((info, shape), buffer) in outputs.zip(buffers) {
            let bytes = info.element.bytes(shape).ok_or_else(Error::too_large)?;
            if buffer.region.bytes < bytes {
                return Err(Error::argument(format!(
                    "the buffer for output {:?} has {} bytes, but {}{shape:?} takes {bytes}",
                    info.name, buffer.region.bytes, info.element
                )));
            }
        }
        Ok(())
    }

    /// Copies what was staged to its destination. The tensors are complete once the queue is idle.
    pub fn close_outputs(
        &mut self,
        engine: &Engine,
        queue: &mut dyn Queue,
        request: &Request,
        tensors: &mut Vec<Tensor>,
    ) -> Result<()> {
        for (output, shape) in self.output_shapes.iter().enumerate() {
            let bytes = engine.signature().outputs[output].element.bytes(shape);
            if bytes.is_none_or(|bytes| bytes > self.bytes[self.inputs + output]) {
                return Err(Error::malformed("an output exceeds its buffer"));
            }
        }
        for (output, info) in engine.bundle.outputs().iter().enumerate() {
            if request.wanted.is_some_and(|wanted| !wanted.contains(&output)) {
                continue;
            }
            let port = self.inputs + output;
            let shape = &self.output_shapes[output];
            let bytes = info.element.bytes(shape).ok_or_else(Error::too_large)?;
            let (device, to) = if let Destination::Buffers(buffers) = request.destination {
                (buffers[output].region.device, buffers[output].region.address)
            } else {
                let block = match self.blocks[output].take() {
                    Some(block) => block,
                    None => engine.host_tensors.take(bytes)?,
                };
                let to = (block.backend().device(), block.address());
                tensors.push(Tensor { element: info.element, shape: shape.clone(), bytes, block });
                to
            };
            let from = self.addresses[port];
            if bytes == 0 || (device, to) == (engine.device, from) {
                continue;
            }
            if device == Device::Cpu {
                // SAFETY: this is a new tensor's memory, or a borrowed buffer that has the room.
                let to = unsafe { Region { device, address: to, bytes }.as_mut_slice() };
                queue.download(from, to)?;
            } else {
                queue.submit(&[Command::Copy { from, to, bytes }])?;
            }
        }
        Ok(())
    }

    /// Makes each byte that a run may have written to a `&mut [bool]` 0 or 1, as Rust requires.
    /// A kernel can pass on any byte of an input, and after a fault it can write anything.
    pub fn mend_bools(&self, destination: Destination) {
        let Destination::Buffers(buffers) = destination else { return };
        for (buffer, &written) in buffers.iter().zip(&self.bytes[self.inputs..]) {
            if buffer.element == Some(ElementType::Bool) && buffer.region.device == Device::Cpu {
                // SAFETY: a typed buffer is borrowed exclusively, and writes to the host are done.
                let bytes = unsafe { buffer.region.as_mut_slice() };
                bytes.iter_mut().take(written).for_each(|byte| *byte = u8::from(*byte != 0));
            }
        }
    }

    /// Lets go of the outputs that nobody has taken. The queue must be idle.
    pub fn abandon_outputs(&mut self) {
        self.blocks.fill_with(|| None);
    }

    /// Frees staging memory that is far more than a port needs. The queue must be idle.
    pub fn trim(&mut self, needed: impl Fn(usize) -> usize) {
        self.staging.iter_mut().enumerate().for_each(|(port, memory)| memory.trim(needed(port)));
    }
}

/// Checks all that can be known of the caller's buffers before the shapes are.
pub(super) fn check_buffers(
    engine: &Engine,
    inputs: &[TensorView],
    buffers: &[OutputBuffer],
) -> Result<()> {
    let outputs = engine.bundle.outputs();
    if buffers.len() != outputs.len() {
        let outputs: Vec<_> = outputs.iter().map(ToString::to_string).collect();
        return Err(Error::argument(format!(
            "found {} output buffers, expected one for each of {}",
            buffers.len(),
            outputs.join(", ")
        )));
    }
    for (position, (info, buffer)) in outputs.iter().zip(buffers).enumerate() {
        let region = buffer.region;
        let earlier = buffers[..position].iter().map(|buffer| buffer.region);
        let mut others = inputs.iter().map(|input| input.region).chain(earlier);
        let fault = match buffer.element {
            Some(element) if element != info.element => {
                format!("has type {element}, expected {}", info.element)
            }
            _ if region.bytes == 0 => continue,
            _ if region.address == 0 => "has a null address".into(),
            _ if others.any(|other| other.overlaps(region)) => {
                "overlaps an input or another output; give it memory of its own".into()
            }
            _ => {
                check_device(engine, region.device, "the buffer for output", &info.name)?;
                continue;
            }
        };
        return Err(Error::argument(format!("the buffer for output {:?} {fault}", info.name)));
    }
    Ok(())
}

fn check_device(engine: &Engine, device: Device, what: &str, name: &str) -> Result<()> {
    if device == Device::Cpu || device == engine.device {
        return Ok(());
    }
    Err(Error::argument(format!(
        "{what} {name:?} is on {device}, but the session runs on {}; move it there or to the host",
        engine.device
    )))
}

fn serves_in_place(engine: &Engine, region: Region, element: ElementType) -> bool {
    let alignment = match engine.device {
        Device::Cpu => element.bits().div_ceil(8) as u64,
        _ => GPU_ALIGNMENT,
    };
    region.device == engine.device && region.address & (alignment - 1) == 0
}
