//! One instance of a model: it joins the requests that Triton hands it, runs them and answers.

use crate::error::Result;
use crate::job::Job;
use crate::memory::{Copier, Region};
use crate::model::Model;
use crate::request::{Request, Times, now};
use crate::sequences::Sequences;
use migx_loader::{Context, Device, OutputBuffer, Session, State, Tensor, TensorView};
use std::sync::Arc;

pub struct Instance<'model> {
    model: &'model Model,
    session: Arc<Session>,
    context: Context,
    copier: Copier,
    sequences: Sequences,
}

/// Where a run has left its outputs.
enum Outputs {
    InResponse,
    /// With the rows of all its jobs.
    Tensors(Vec<Tensor>),
}

impl<'model> Instance<'model> {
    /// With no device, the model's settings or the loader choose one.
    pub fn new(model: &'model Model, device: Option<Device>) -> Result<Self> {
        let session = model.session(device)?;
        let (context, copier) = (session.context()?, Copier::new(&model.options));
        Ok(Self { model, session, context, copier, sequences: Sequences::default() })
    }

    pub fn execute(&mut self, requests: Vec<Request>) {
        let configuration = &self.model.configuration;
        let device = self.session.device();
        let mut batches: Vec<Vec<Job>> = Vec::new();
        for job in requests.into_iter().filter_map(|it| Job::read(it, configuration, device)) {
            match batches.iter_mut().find(|it| configuration.is_batched && it[0].can_join(&job)) {
                Some(batch) => batch.push(job),
                None => batches.push(vec![job]),
            }
        }
        batches.into_iter().for_each(|batch| self.serve(batch));
        self.sequences.forget_abandoned(configuration.idle_limit);
    }

    fn serve(&mut self, mut batch: Vec<Job>) {
        let mut times = Times { start: now(), ..Times::default() };
        match self.run_in_sequence(&batch, &mut times) {
            Ok(outputs) => self.answer(batch, &outputs, times),
            // A run does not tell whose data was at fault, so halve it until that request is alone.
            Err(_) if batch.len() > 1 => {
                let second_half = batch.split_off(batch.len() / 2);
                self.serve(batch);
                self.serve(second_half);
            }
            Err(error) => batch.remove(0).request.answer(Err(error)),
        }
    }

    fn run_in_sequence(&mut self, batch: &[Job], times: &mut Times) -> Result<Outputs> {
        if !self.session.bundle().has_state() {
            return self.run(batch, None, times);
        }
        let Some(step) = batch[0].request.step()? else {
            return self.run(batch, Some(&mut self.session.new_state()?), times);
        };
        let mut state = self.sequences.take(&step, &self.session)?;
        let outputs = self.run(batch, Some(&mut state), times);
        self.sequences.put_back(step, state);
        outputs
    }

    fn run(
        &mut self,
        batch: &[Job],
        state: Option<&mut State>,
        times: &mut Times,
    ) -> Result<Outputs> {
        let device = self.session.device();
        let mut inputs = Vec::new();
        for port in &self.model.configuration.inputs {
            let parts = || batch.iter().map(|job| &job.inputs[port.position]);
            let mut shape = batch[0].inputs[port.position].shape.clone();
            if batch.len() > 1 {
                shape[0] = parts().map(|input| input.shape[0]).sum();
            }
            let pieces = Vec::from_iter(parts().flat_map(|input| &input.pieces).copied());
            // SAFETY: the jobs keep their pieces alive.
            inputs
                .push((port.info.element, shape, unsafe { self.copier.gather(&pieces, device) }?));
        }
        let views = Vec::from_iter(inputs.iter().map(|(element, shape, gathered)| {
            // SAFETY: the jobs and `inputs` outlive the views.
            unsafe { gathered.region.view(*element, shape) }
        }));

        times.run_start = now();
        let outputs = match (batch, state) {
            ([job], None) if let Some(shapes) = self.shapes_if_all_are_wanted(job)? => {
                self.run_into_response(job, &views, &shapes)?
            }
            // For clients on the host, one download of the whole batch is the quickest.
            (_, state) if batch.iter().any(|job| job.has_tensors_on(device)) => {
                Outputs::Tensors(self.context.with_state(state).run_on_device(&views)?)
            }
            (_, state) => Outputs::Tensors(self.context.with_state(state).run(&views)?),
        };
        times.run_end = now();
        Ok(outputs)
    }

    /// `None` too if one depends on data.
    fn shapes_if_all_are_wanted(&self, job: &Job) -> Result<Option<Vec<Vec<usize>>>> {
        if job.wanted.len() < self.session.bundle().outputs().len() {
            return Ok(None);
        }
        let inputs = Vec::from_iter(job.inputs.iter().map(|input| &input.shape[..]));
        Ok(self.session.output_shapes(&inputs)?.into_iter().map(Option::from_iter).collect())
    }

    fn run_into_response(
        &mut self,
        job: &Job,
        inputs: &[TensorView],
        shapes: &[Vec<usize>],
    ) -> Result<Outputs> {
        let mut ports = Vec::from_iter(&self.model.configuration.outputs);
        ports.sort_by_key(|port| port.position);
        let device = self.session.device();
        let mut rooms = Vec::new();
        for (port, shape) in ports.into_iter().zip(shapes) {
            let room = job.add_output(port, shape, device)?;
            let is_reached = [Device::Cpu, device].contains(&room.device);
            let detour = (!is_reached).then(|| vec![0; room.bytes]);
            rooms.push((room, detour));
        }
        let mut buffers = Vec::from_iter(rooms.iter_mut().map(|(room, detour)| match detour {
            Some(bytes) => OutputBuffer::from_bytes(bytes),
            // SAFETY: the room is the response's alone.
            None => unsafe { room.buffer() },
        }));
        self.context.run_into(inputs, &mut buffers)?;
        for (room, detour) in rooms {
            if let Some(mut bytes) = detour {
                // SAFETY: as above.
                unsafe { self.copier.copy(Region::of_host(&mut bytes), room) }?;
            }
        }
        Ok(Outputs::InResponse)
    }

    fn answer(&mut self, batch: Vec<Job>, outputs: &Outputs, times: Times) {
        let is_batched = self.model.configuration.is_batched;
        let rows_of = |job: &Job| if is_batched { job.rows() } else { 1 };
        batch[0].request.report_run(batch.iter().map(rows_of).sum(), times);
        let mut first_row = 0;
        for job in batch {
            let copied = match outputs {
                Outputs::InResponse => Ok(()),
                Outputs::Tensors(tensors) => self.copy_outputs(&job, tensors, first_row),
            };
            first_row += rows_of(&job);
            job.request.answer(copied.map(|()| times));
        }
    }

    fn copy_outputs(&mut self, job: &Job, tensors: &[Tensor], first_row: usize) -> Result {
        let configuration = &self.model.configuration;
        for port in job.wanted.iter().map(|&output| &configuration.outputs[output]) {
            let tensor = &tensors[port.position];
            let (mut shape, mut from) = (tensor.shape().to_vec(), Region::of_tensor(tensor));
            if configuration.is_batched {
                let row_bytes = from.bytes.checked_div(shape[0]).unwrap_or(0);
                shape[0] = job.rows();
                from.take(first_row * row_bytes);
                from = from.take(job.rows() * row_bytes);
            }
            let to = job.add_output(port, &shape, from.device)?;
            // SAFETY: the tensor is alive, and the room is the response's alone.
            unsafe { self.copier.copy(from, to) }?;
        }
        Ok(())
    }
}
