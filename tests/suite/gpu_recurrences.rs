//! Recurrent layers that Hopper runs in one launch.

use migx_tests::prelude::*;

struct Layer {
    operator: &'static str,
    gates: usize,
    units: usize,
    direction: &'static str,
    /// Whether a GRU needs only one product in a step.
    is_linear: bool,
    has_lengths: bool,
}

const LSTM: Layer = Layer {
    operator: "LSTM",
    gates: 4,
    units: 40,
    direction: "forward",
    is_linear: false,
    has_lengths: false,
};

impl Layer {
    /// Checks the layer at each number of steps and rows, and gives the launches for the first.
    fn launches(&self, flags: &[&str], sizes: &[[usize; 2]]) -> Option<u64> {
        let device = Device::gpu("sm_90").filter(|device| device.target() == "cuda:sm_90")?;
        let &Self { gates, units, .. } = self;
        let directions = if self.direction == "bidirectional" { 2 } else { 1 };
        let model = Model::new(20);
        let operands = [
            model.input("x", F32, "steps,rows,24"),
            model.weight_for_sums(&[directions, gates * units, 24], 24),
            model.weight_for_sums(&[directions, gates * units, units], units / 4),
            model.weight(&[directions, 2 * gates * units]),
            if self.has_lengths { model.input("lengths", I32, "rows") } else { Value::named("") },
            model.input("state", F32, &format!("{directions},rows,{units}")),
        ];
        let mut node = model.node(self.operator, operands).with("hidden_size", units);
        if self.is_linear {
            node = node.with("linear_before_reset", 1);
        }
        let outputs = node.with("direction", self.direction).output_list(2 + gates / 4);
        outputs.into_iter().for_each(|output| model.output(output));
        let inputs = |&[steps, rows]: &[usize; 2]| {
            let lengths = Tensor::from_fn(I32, &[rows], |row| (steps - row % (steps + 1)) as f64);
            let mut set = vec![Tensor::random(F32, &[steps, rows, 24], 1)];
            set.extend(self.has_lengths.then_some(lengths));
            set.push(Tensor::random(F32, &[directions, rows, units], 2));
            set
        };
        let tolerance = if flags.contains(&"--bf16") { 3e-2 } else { 4e-3 };
        let built = model.build_for(&device, flags).within(Tolerance::Scaled(tolerance));
        Some(built.verify(&Vec::from_iter(sizes.iter().map(inputs))).counter("launches")[0])
    }

    #[track_caller]
    fn is_one_launch(&self, flag: &str, sizes: &[[usize; 2]]) {
        let Some(launches) = self.launches(&[flag], sizes) else { return };
        assert!(launches < sizes[0][0] as u64, "{launches} launches");
    }
}

#[test]
fn an_lstm_takes_any_steps_and_rows() {
    LSTM.is_one_launch("--fp16", &[[30, 11], [1, 1], [0, 3], [4, 0]]);
}

#[test]
fn weights_that_outgrow_the_registers_stay_in_shared_memory() {
    Layer { units: 500, ..LSTM }.is_one_launch("--fp16", &[[12, 2]]);
}

#[test]
fn a_gru_runs_both_ways_over_sequences_of_different_lengths() {
    let gru = Layer { operator: "GRU", gates: 3, units: 21, is_linear: true, ..LSTM };
    Layer { direction: "bidirectional", has_lengths: true, ..gru }
        .is_one_launch("--bf16", &[[30, 9]]);
}

#[test]
fn a_step_with_two_products_stays_a_loop() {
    let launches = Layer { operator: "GRU", gates: 3, ..LSTM }.launches(&["--fp16"], &[[6, 3]]);
    assert!(launches.is_none_or(|launches| launches >= 12));
}
