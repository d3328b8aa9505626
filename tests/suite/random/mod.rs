//! Seeded random graphs, through saved bundles, against the reference interpreter.
//!
//! `MIGX_TEST_SEEDS=100..100` tries other seeds. A graph that fails is cut down and printed.

mod arithmetic;
mod generator;
mod layout;
mod products;

use generator::{Generator, Move, Size, fits};
use migx_tests::prelude::*;
use std::ops::Range;

/// What a graph is mostly made of.
#[derive(Clone, Copy, Debug)]
enum Focus {
    Fusion,
    Layout,
    Reduction,
    Matrices,
    Attention,
    Convolution,
}

impl Focus {
    const ALL: [Self; 6] = [
        Self::Fusion,
        Self::Layout,
        Self::Reduction,
        Self::Matrices,
        Self::Attention,
        Self::Convolution,
    ];

    /// The moves of every other step, and of the steps between them.
    fn moves(self) -> [Vec<Move>; 2] {
        use arithmetic::{ELEMENTWISE, REDUCTIONS, activation, binary, normalize};
        use layout::{concatenate, pad, regroup, slice, split, transpose};
        let neighbours: [Move; 8] =
            [activation, binary, transpose, regroup, slice, split, concatenate, pad];
        let neighbours = [&neighbours[..], ELEMENTWISE, &[normalize as Move]].concat();
        match self {
            Self::Fusion => {
                [ELEMENTWISE.to_vec(), [layout::MOVES, REDUCTIONS, products::MATRICES].concat()]
            }
            Self::Layout => [layout::MOVES.to_vec(), [layout::MOVES, ELEMENTWISE].concat()],
            Self::Reduction => [REDUCTIONS.to_vec(), neighbours],
            Self::Matrices => [products::MATRICES.to_vec(), neighbours],
            Self::Attention => {
                [vec![products::attend, products::attend, products::dense], neighbours]
            }
            Self::Convolution => [products::WINDOWS.to_vec(), neighbours],
        }
    }

    fn first_shape(self, graph: &mut Generator) -> Vec<Size> {
        let mut shape = match self {
            Self::Attention => vec![graph.size(3), graph.size(100), graph.fixed_size(48)],
            Self::Convolution => {
                let sizes =
                    graph.pick::<&[usize]>(&[&[20, 20], &[20, 20], &[12, 40], &[70], &[6, 6, 6]]);
                let start = [graph.size(3), graph.fixed_size(70)];
                start.into_iter().chain(sizes.iter().map(|&most| graph.size(most))).collect()
            }
            Self::Matrices => {
                let rows = graph.pick::<&[usize]>(&[&[300], &[4, 70], &[3, 4, 40]]);
                let rows: Vec<_> = rows.iter().map(|&most| graph.size(most)).collect();
                [rows, vec![graph.fixed_size(300)]].concat()
            }
            Self::Fusion | Self::Layout | Self::Reduction => {
                let sizes = graph.pick::<&[usize]>(&[
                    &[9000],
                    &[40, 600],
                    &[600, 40],
                    &[9, 40, 70],
                    &[6, 9, 9, 20],
                ]);
                sizes.iter().map(|&most| graph.size(most)).collect()
            }
        };
        if fits(&shape).is_none() {
            shape = self.first_shape(graph);
        }
        shape
    }
}

#[derive(Clone, Debug)]
struct Case {
    focus: Focus,
    seed: u64,
    /// Each step draws from a seed of its own, so that some can be left out.
    steps: Vec<u64>,
    has_extra_outputs: bool,
    is_dynamic: bool,
    flags: &'static [&'static str],
    finish: &'static str,
}

impl Case {
    /// Seeds in turn are static and dynamic, and go through the precisions.
    fn new(focus: Focus, seed: u64) -> Self {
        let is_heavy = matches!(focus, Focus::Matrices | Focus::Attention | Focus::Convolution);
        let steps = fastrand::Rng::with_seed(seed).u64(if is_heavy { 2..7 } else { 4..14 });
        Self {
            focus,
            seed,
            steps: (0..steps).collect(),
            has_extra_outputs: true,
            is_dynamic: seed % 2 == 1,
            flags: [&[][..], &["--fp16"], &[], &["--bf16"], &["--fp16"]][seed as usize % 5],
            finish: if seed % 6 == 1 { "eager" } else { "never" },
        }
    }

    fn generate(&self) -> Generator {
        let seed = self.seed << 16 | (self.focus as u64) << 8;
        let mut graph = Generator::new(seed | 255, self.is_dynamic);
        let shape = self.focus.first_shape(&mut graph);
        let first = graph.input(shape);
        graph.operands.push(first);
        let moves = self.focus.moves();
        for &step in &self.steps {
            graph.random.seed(seed | step);
            graph.step(&moves[step as usize % 2]);
        }
        // What nothing uses is an output, and so are a few values in the middle of the graph.
        let nodes = graph.model.proto().graph.unwrap().node;
        let is_used = |name: &str| nodes.iter().any(|node| node.input.iter().any(|it| it == name));
        let last = graph.operands.pop().unwrap();
        for operand in graph.operands.clone().iter().filter(|_| self.has_extra_outputs) {
            if !is_used(operand.value.0) || graph.chance(0.1) {
                graph.model.output(operand.value);
            }
        }
        graph.model.output(last.value);
        graph
    }

    fn problem(&self, device: &Device, keep_files: bool) -> Option<String> {
        let Generator { model, inputs, .. } = self.generate();
        let sets = &inputs[..if self.is_dynamic { inputs.len() } else { 1 }];
        let tolerance = match self.flags {
            ["--fp16"] => 1e-2,
            ["--bf16"] => 8e-2,
            _ => 1e-4,
        };
        let mut built = Built::new(&model, &device.one_level(self.seed as usize / 2), self.flags)
            .within(Tolerance::ScaledOrAbsolute(tolerance));
        if keep_files {
            built.folder.keep();
        }
        let problem = built.problem(sets, &["--finish", self.finish])?;
        let shapes: Vec<Vec<_>> =
            sets.iter().map(|set| set.iter().map(|it| &it.shape).collect()).collect();
        Some(format!("{self:?}\n{model}shapes: {shapes:?}\n{problem}"))
    }

    /// Takes away whatever the failure does not need.
    fn reduce(mut self, device: &Device) -> Self {
        let mut attempt = |change: &dyn Fn(&mut Self)| {
            let mut simpler = self.clone();
            change(&mut simpler);
            if format!("{simpler:?}") != format!("{self:?}")
                && simpler.problem(device, false).is_some()
            {
                self = simpler;
            }
        };
        attempt(&|case| case.finish = "never");
        for step in (0..14).rev() {
            attempt(&|case| case.steps.retain(|&kept| kept != step));
        }
        attempt(&|case| case.has_extra_outputs = false);
        attempt(&|case| case.flags = &[]);
        attempt(&|case| case.is_dynamic = false);
        self
    }
}

fn check(device: &Device, foci: &[Focus], usual_seeds: Range<u64>) {
    let seeds = std::env::var("MIGX_TEST_SEEDS").map_or(usual_seeds, |text| {
        let (start, end) = text.split_once("..").expect("MIGX_TEST_SEEDS=START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let cases =
        seeds.flat_map(|seed| foci.iter().map(move |&focus| Case::new(focus, seed + focus as u64)));
    let problems = cases.filter_map(|case| {
        let problem = case.problem(device, false)?;

        Some(case.reduce(device).problem(device, true).unwrap_or(problem))
    });
    let problems: Vec<_> = problems.take(3).collect();
    assert!(problems.is_empty(), "{}", problems.join("\n\n"));
}

macro_rules! on_the_chosen_device {
    ($($name:ident: $focus:ident,)*) => {$(
        #[test]
        fn $name() {
            check(&Device::chosen(), &[Focus::$focus], 0..10);
        }
    )*};
}

on_the_chosen_device! {
    fusion: Fusion,
    layouts: Layout,
    reductions: Reduction,
    matrices: Matrices,
    attention: Attention,
    convolutions: Convolution,
}

macro_rules! on_doubles {
    ($($name:ident: $chip:literal $seeds:expr,)*) => {$(
        #[test]
        fn $name() {
            let Some(device) = Device::double($chip) else { return };
            check(&device, &Focus::ALL, $seeds);
        }
    )*};
}

on_doubles! {
    double_of_ampere: "sm_80" 30..31,
    double_of_hopper: "sm_90" 33..34,
    double_of_cdna: "gfx942" 36..37,
    double_of_rdna3: "gfx1100" 39..40,
    double_of_rdna4: "gfx1201" 42..43,
}
