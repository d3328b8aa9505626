//! A request in the bundle's terms.

use crate::configuration::Configuration;
use crate::error::{Error, Result};
use crate::memory::Region;
use crate::port::Port;
use crate::request::Request;
use migx_loader::Device;

pub struct Job {
    /// In the bundle's order.
    pub inputs: Vec<Input>,
    /// Positions among the configuration's outputs.
    pub wanted: Vec<usize>,
    pub request: Request,
}

pub struct Input {
    pub shape: Vec<usize>,
    /// Together they have just the bytes that the shape needs, while the request lives.
    pub pieces: Vec<Region>,
}

impl Job {
    /// Answers a request that cannot be read with the reason.
    pub fn read(request: Request, configuration: &Configuration, device: Device) -> Option<Self> {
        let read = || {
            let inputs =
                configuration.inputs.iter().map(|port| Input::read(&request, port, device));
            let names = request.wanted_outputs()?;
            let outputs = &configuration.outputs;
            let wanted = (0..outputs.len()).filter(|&it| names.contains(&outputs[it].info.name));
            Ok((inputs.collect::<Result<_>>()?, wanted.collect()))
        };
        match read() {
            Ok((inputs, wanted)) => Some(Self { inputs, wanted, request }),
            Err(error) => {
                request.answer(Err(error));
                None
            }
        }
    }

    /// Of a batched model, for which Triton has checked that all inputs have as many.
    pub fn rows(&self) -> usize {
        self.inputs[0].shape[0]
    }

    /// Whether their shapes differ at most in the number of rows.
    pub fn can_join(&self, other: &Self) -> bool {
        self.inputs.iter().zip(&other.inputs).all(|(own, other)| own.shape[1..] == other.shape[1..])
    }

    pub fn has_tensors_on(&self, device: Device) -> bool {
        self.inputs.iter().flat_map(|input| &input.pieces).any(|piece| piece.device == device)
    }

    /// Adds an output of the bundle to the response, and returns its room.
    pub fn add_output(&self, port: &Port, shape: &[usize], preferred: Device) -> Result<Region> {
        let bytes = port.info.element.bytes(shape);
        let bytes = bytes.ok_or_else(|| Error::argument("an output is too large"))?;
        let shape = [shape, if port.has_extra_axis { &[1] } else { &[] }].concat();
        self.request.add_output(&port.info.name, port.data_type, &shape, bytes, preferred)
    }
}

impl Input {
    fn read(request: &Request, port: &Port, device: Device) -> Result<Self> {
        let (mut shape, pieces) = request.input(&port.info.name, device)?;
        if port.has_extra_axis {
            shape.pop();
        }
        // In a batch, a wrong length would shift the rows of other requests.
        let bytes: usize = pieces.iter().map(|piece| piece.bytes).sum();
        if Some(bytes) != port.info.element.bytes(&shape) {
            let name = &port.info.name;
            let message = format!("input {name:?} has {bytes} bytes, which do not suit {shape:?}");
            return Err(Error::argument(message));
        }
        Ok(Self { shape, pieces })
    }
}
