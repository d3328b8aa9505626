//! Runs with a state, each beside a run of the plain bundle whose outputs are fed back by hand.

use migx_loader::{Bundle, Dimension, Finish, Options, Session, State, TensorView};
use migx_tests::prelude::*;
use std::collections::BTreeMap;

pub struct Sessions {
    pub stateful: Session,
    plain: Session,
    tolerance: Tolerance,
}

pub fn open(built: &Built, finish: Finish) -> Session {
    let mut options = Options::default();
    options.device = Some(built.device.kind().parse().unwrap());
    options.finish = finish;
    options.allow_compiler_process = true;
    options.graphs = Some(true);
    options.threads = Some(1);
    // SAFETY: the test built the bundle.
    unsafe { Session::new(&Bundle::open(&built.bundle).unwrap(), &options) }.unwrap()
}

impl Sessions {
    pub fn new(model: &Model) -> Self {
        Self::on(&Device::chosen(), model, &[], Finish::Never)
    }

    pub fn on(device: &Device, model: &Model, flags: &[&str], finish: Finish) -> Self {
        let built = model.build_for(&device.one_level(0), &[&["--state", "auto"], flags].concat());
        let plain = open(&model.build_for(&Device::cpu().one_level(0), &[]), Finish::Never);
        let tolerance = built.tolerance.unwrap_or(Tolerance::of(F32));
        Self { stateful: open(&built, finish), plain, tolerance }
    }

    pub fn begin(&self, rows: usize, seed: u64) -> Conversation<'_> {
        let state = self.stateful.new_state().unwrap();
        Conversation {
            sessions: self,
            state,
            fed: BTreeMap::new(),
            mask: vec![Vec::new(); rows],
            seed,
        }
    }
}

pub struct Conversation<'a> {
    sessions: &'a Sessions,
    pub state: State,
    /// What the plain bundle gets in place of the state.
    fed: BTreeMap<String, Tensor>,
    pub mask: Vec<Vec<i64>>,
    seed: u64,
}

pub type Inputs = BTreeMap<String, Tensor>;

fn views(inputs: &Inputs) -> Vec<TensorView<'_>> {
    let views = inputs.iter().map(|(name, tensor)| {
        TensorView::from_bytes(tensor.element, &tensor.shape, &tensor.bytes).named(name)
    });
    views.collect()
}

fn on_host(output: &migx_loader::Tensor) -> Tensor {
    Tensor::from_bytes(output.element(), output.shape(), output.to_bytes().unwrap())
}

fn gathered(tensor: &Tensor, axis: usize, indices: &[usize]) -> Tensor {
    let inner = tensor.shape[axis + 1..].iter().product::<usize>() * 4;
    let blocks = tensor.bytes.chunks(inner * tensor.shape[axis]);
    let pieces =
        blocks.flat_map(|block| indices.iter().map(move |at| &block[at * inner..][..inner]));
    let mut shape = tensor.shape.clone();
    shape[axis] = indices.len();
    Tensor::from_bytes(F32, &shape, pieces.flatten().copied().collect())
}

impl Conversation<'_> {
    /// The inputs of a run that appends this many tokens.
    pub fn inputs(&mut self, steps: usize) -> Inputs {
        self.seed += 1000;
        let (rows, seen) = (self.mask.len(), self.mask[0].len());
        let mask = self.mask.iter().flat_map(|row| [row.clone(), vec![1; steps]].concat());
        let inputs = [
            ("x", Tensor::uniform(I64, &[rows, steps], 0.0..49.0, self.seed)),
            ("attention_mask", Tensor::i64(&[rows, seen + steps], &Vec::from_iter(mask))),
            ("use_cache_branch", Tensor::new(&[1], &[seen > 0])),
        ];
        let taken = self.sessions.stateful.bundle().inputs();
        let inputs = inputs.into_iter().filter(|input| taken.iter().any(|it| it.name == input.0));
        inputs.map(|(name, tensor)| (name.to_owned(), tensor)).collect()
    }

    pub fn try_run(&mut self, inputs: &Inputs) -> migx_loader::Result<Tensor> {
        let outputs = self.sessions.stateful.run_with_state(&views(inputs), &mut self.state)?;
        assert_eq!(outputs.len(), 1);
        Ok(on_host(&outputs[0]))
    }

    /// Appends each number of tokens in turn, and compares the outputs.
    #[track_caller]
    pub fn say(&mut self, turns: &[usize]) {
        for &steps in turns {
            let inputs = self.inputs(steps);
            self.check(inputs);
        }
    }

    #[track_caller]
    pub fn check(&mut self, mut inputs: Inputs) {
        let found = self.try_run(&inputs).unwrap();
        let steps = inputs["x"].shape[1];
        let plain = &self.sessions.plain;
        for info in plain.bundle().inputs() {
            let first = |size: &Dimension| match size {
                Dimension::Fixed(size) => *size,
                _ if size.to_string() == "head" => 16,
                _ if ["past", "sounds"].contains(&&*size.to_string()) => 0,
                _ => self.mask.len(),
            };
            let zeros = || Tensor::filled(F32, &Vec::from_iter(info.shape.iter().map(first)), 0.0);
            let fed = || self.fed.get(&info.name).cloned().unwrap_or_else(zeros);
            inputs.entry(info.name.clone()).or_insert_with(fed);
        }
        for (info, output) in
            plain.bundle().outputs().iter().zip(plain.run(&views(&inputs)).unwrap())
        {
            let input = info.name.replace("present", "past_key_values").replace("stateN", "state");
            if info.name == "y" {
                assert_close(&found, &on_host(&output), self.sessions.tolerance);
            } else if !output.shape().contains(&0) {
                self.fed.insert(input, on_host(&output));
            }
        }
        self.mask.iter_mut().for_each(|row| row.extend(vec![1; steps]));
    }

    pub fn copy(&self, seed: u64) -> Self {
        let state = self.state.copy().unwrap();
        Self { state, fed: self.fed.clone(), mask: self.mask.clone(), seed, ..*self }
    }

    pub fn truncate(&mut self, length: usize) {
        self.state.truncate(length).unwrap();
        for (_, tensor) in self.fed.iter_mut().filter(|(name, _)| !name.ends_with("encoder")) {
            *tensor = gathered(tensor, 2, &Vec::from_iter(0..length));
        }
        self.mask.iter_mut().for_each(|row| row.truncate(length));
    }

    pub fn reorder(&mut self, rows: &[usize]) {
        self.state.reorder(rows).unwrap();
        for (name, tensor) in &mut self.fed {
            *tensor = gathered(tensor, usize::from(name == "state"), rows);
        }
        self.mask = rows.iter().map(|&row| self.mask[row].clone()).collect();
    }

    pub fn reset(&mut self, rows: usize) {
        self.state.reset();
        self.fed.clear();
        self.mask = vec![Vec::new(); rows];
    }
}
