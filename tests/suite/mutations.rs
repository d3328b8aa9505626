//! Breaks real kernels on their way into a double, to show that the tests would notice.

use migx_tests::prelude::*;

struct Subject {
    built: Built,
    inputs: [Tensor; 1],
    expected: Vec<Vec<Tensor>>,
    source: String,
}

impl Subject {
    /// A float16 product that is deep enough to reuse its shared memory.
    fn product(chip: &str) -> Option<Self> {
        let model = Model::new(18);
        let inputs = [Tensor::random(F16, &[64, 640], 1)];
        let weight = model.constant(Tensor::random(F16, &[640, 64], 2));
        model.output(model.op("MatMul", [model.input_like(&inputs[0]), weight]));
        let built = model.build_for(&Device::double(chip)?, &[]);
        let expected = model.interpret(&[&inputs]);
        built.expect(&inputs, &expected[0]);
        let source =
            built.kernels().into_iter().map(|kernel| kernel.source).max_by_key(String::len)?;
        Some(Self { built, inputs, expected, source })
    }

    /// What goes wrong once an occurrence of `from` has become `to`.
    fn problem_after(&self, occurrence: usize, from: &str, to: &str) -> Option<String> {
        assert!(self.source.matches(from).count() > occurrence, "the kernel has no {from:?}");
        let mut command = self.built.command("run");
        command.env("MIGX_DOUBLE_EDIT", format!("{occurrence}\n{from}\n{to}"));
        self.built.judge(&self.built.run_command(&mut command, &[&self.inputs]), &self.expected)
    }
}

#[test]
fn a_removed_barrier_is_a_race() {
    const BARRIER: &str = "  barrier();";
    for chip in ["sm_80", "gfx942", "gfx1100"] {
        let Some(subject) = Subject::product(chip) else { return };
        // Some barriers are in code that this shape does not reach.
        let occurrences = 0..subject.source.matches(BARRIER).count();
        let problems = occurrences.filter_map(|number| subject.problem_after(number, BARRIER, ""));
        let problems: Vec<_> = problems.take(2).collect();
        assert_eq!(problems.len(), 2, "on {chip}");
        assert!(problems.iter().all(|problem| problem.contains("race")), "{problems:#?}");
    }
}

#[test]
fn another_chips_lane_layout_gives_wrong_values() {
    for (chip, right, wrong) in [
        ("gfx942", "lane_index() / 16 * 4 + c", "lane_index() / 16 * 4 ^ 4 ^ c"),
        ("gfx1100", "own_row(0) % 2 * 8 + own_row(0) / 2", "own_row(0)"),
        (
            "gfx1201",
            "own_right_row() { return own_row(0); }",
            "own_right_row() { return own_row(0) % 2 * 8 + own_row(0) / 2; }",
        ),
    ] {
        let Some(subject) = Subject::product(chip) else { return };
        let problem = subject.problem_after(0, right, wrong).expect(chip);
        assert!(problem.contains("are off by"), "{problem}");
    }
}
