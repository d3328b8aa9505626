//! Many products in one model, built by each C compiler for each level.

use migx_tests::prelude::*;
use std::ffi::OsString;

/// A model of independent cases, with the inputs of each of its runs.
pub struct Cases {
    pub model: Model,
    pub sets: [Vec<Tensor>; 3],
    pub flags: &'static [&'static str],
}

impl Cases {
    pub fn new() -> Self {
        Self { model: Model::new(21), sets: Default::default(), flags: &[] }
    }

    /// A size written `37|1|0` is dynamic, and takes each value in turn.
    pub fn input(&mut self, element: ElementType, shape: &str) -> Value {
        let position = self.sets[0].len();
        for (run, set) in self.sets.iter_mut().enumerate() {
            let size = |text: &str| text.split('|').cycle().nth(run).unwrap().parse().unwrap();
            let shape: Vec<usize> = shape.split(',').map(size).collect();
            set.push(random(element, &shape, (3 * position + run) as u64));
        }
        self.model.input(&format!("x{position}"), element, &shape.replace('|', "_"))
    }

    pub fn constant(&self, element: ElementType, shape: &[usize]) -> Value {
        self.model.constant(random(element, shape, 1000 + self.sets[0].len() as u64))
    }

    pub fn output(&self, operator: &str, inputs: [Value; 2]) {
        self.model.output(self.model.op(operator, inputs));
    }

    /// `window` gives the stride, the dilation, and the padding before and after, of every axis.
    pub fn convolve(
        &self,
        operator: &str,
        inputs: [Value; 2],
        rank: usize,
        groups: usize,
        window: [usize; 4],
    ) {
        let [strides, dilations, before, after] = window.map(|size| vec![size; rank]);
        let node = self.model.node(operator, inputs).with("group", groups);
        let node = node.with("strides", &strides[..]).with("dilations", &dilations[..]);
        self.model.output(node.with("pads", &[before, after].concat()[..]).output());
    }

    /// Each level must agree with the interpreter, and give the same bits with every compiler and
    /// however it is run.
    pub fn check(&self, levels: &[&str], tolerance: Tolerance) {
        let expected = self.model.interpret(&self.sets);
        let levels: Vec<&str> = levels.iter().copied().filter(|level| is_present(level)).collect();
        for level in &levels {
            let device = Device::Real(format!("cpu:{level}"));
            let built = self.model.build_for(&device, self.flags).within(tolerance);
            let ran = built.try_run(&self.sets, &["--threads", "1"]);
            assert_eq!(built.judge(&ran, &expected), None, "on {level}");
            let threaded = built.try_run(&self.sets, &["--threads", "5"]);
            assert!(threaded.outputs == ran.outputs, "on five threads of {level}");
            if let Some(clang) = chooses_compilers().then(tools::clang).flatten() {
                let other =
                    self.build_with(clang.into(), &device, self.flags).try_run(&self.sets, &[]);
                assert!(other.succeeds().outputs == ran.outputs, "with clang on {level}");
            }
            if Some(level) == levels.last() {
                let finished = built.try_run(&self.sets[..1], &["--finish", "eager"]).succeeds();
                assert!(finished.outputs[0] == ran.outputs[0], "finished on {level}");
            }
        }
        if cfg!(target_arch = "x86_64") && chooses_compilers() {
            self.check_that_gcc_masks_no_loads();
        }
    }

    /// `KEEP_BRANCH` in `common.h` says why. AVX-512 can mask the most, and need not be present.
    fn check_that_gcc_masks_no_loads(&self) {
        let Some(gcc) = tools::program("gcc") else { return };
        let folder = Folder::new();
        let script = folder.join("gcc.sh");
        let dumps = "-fdump-tree-optimized=$0.$$ -fdump-tree-vect-details=$0.$$.vect";
        std::fs::write(&script, format!("exec {gcc:?} \"$@\" {dumps}")).unwrap();
        let compiler = format!("sh {}", script.display()).into();
        self.build_with(compiler, &Device::Real("cpu:x86-64-v4".into()), &["--no-cache"]);
        let files = folder.read_dir().unwrap().map(|file| file.unwrap().path());
        let dumps = files.map(|file| (std::fs::read_to_string(&file).unwrap(), file));
        let dumps: Vec<_> = dumps.filter(|(dump, _)| dump.contains("with_parameters")).collect();
        assert!(!dumps.is_empty(), "gcc dumped no kernel");
        for (dump, file) in dumps {
            // Generated loops may mask whole vectors of adjacent elements, which gcc gets right.
            // It errs on groups of loads, which its vectoriser calls SLP nodes.
            let is_named = |kind| dump.contains(&format!(";; Function {kind}_"));
            let may_mask =
                is_named("map") || is_named("copy") || file.extension().unwrap() == "vect";
            let is_at_risk = |line: &str| {
                line.contains(".MASK_LOAD") && (!may_mask || line.contains("vectorizing SLP node"))
            };
            assert!(!dump.lines().any(is_at_risk), "a masked load in {}", file.display());
        }
    }

    pub fn build_with(&self, compiler: OsString, device: &Device, flags: &[&str]) -> Built {
        let mut command = device.command();
        command.env("MIGX_CC", compiler);
        let built = Built::by(command, &self.model, device, flags);
        built.outcome.clone().succeeds();
        built
    }
}

/// Under Wine, qemu or Node, there is one compiler.
pub fn chooses_compilers() -> bool {
    std::env::var_os("MIGX_TEST_COMMAND").is_none()
}

/// Bytes cover their whole range, where saturating instructions would go wrong.
pub fn random(element: ElementType, shape: &[usize], seed: u64) -> Tensor {
    match element {
        U8 => Tensor::uniform(U8, shape, 0.0..256.0, seed),
        I8 => Tensor::uniform(I8, shape, -128.0..128.0, seed),
        _ => Tensor::random(element, shape, seed),
    }
}

/// Whether this processor runs a level, or else `MIGX_TEST_DEVICE` names it.
pub fn is_present(level: &str) -> bool {
    if let Some(chosen) = Device::chosen().target().strip_prefix("cpu:") {
        return level == chosen;
    }
    migx_loader::cpu_targets().iter().any(|target| target.to_string() == format!("cpu:{level}"))
}
