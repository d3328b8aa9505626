//! The loader's CUDA and HIP devices on the driver doubles: matching chips, faults, graphs and
//! streams.

use migx_loader::{Bundle, ErrorKind, Options, Session, Stream, TensorView};
use migx_tests::prelude::*;
use std::collections::BTreeMap;

fn doubles() -> impl Iterator<Item = Device> {
    ["sm_80", "gfx942"].into_iter().filter_map(Device::double)
}

/// Several kernels, of which some take the input and some an output.
fn model() -> Model {
    let model = Model::new(18);
    let x = model.input("x", F32, "batch,16");
    let hidden = model.op("Relu", [model.op("MatMul", [x, model.weight(&[16, 16])])]);
    model.output(model.op("MatMul", [hidden, model.weight(&[16, 8])]));
    model.output(model.op("Identity", [x]));
    model
}

fn inputs(runs: u64) -> Vec<[Tensor; 1]> {
    (0..runs).map(|seed| [Tensor::random(F32, &[3, 16], seed)]).collect()
}

fn run_with(built: &Built, runs: u64, variables: &[(&str, &str)]) -> Ran {
    let mut command = built.command("run");
    command.args(["--finish", "never"]).envs(variables.iter().copied());
    built.run_command(&mut command, &inputs(runs))
}

/// How often the runs call each function of the driver.
fn calls(built: &Built, runs: u64) -> BTreeMap<String, usize> {
    let log = built.folder.join(format!("calls-{runs}"));
    run_with(built, runs, &[("MIGX_DOUBLE_LOG", log.to_str().unwrap())]).succeeds();
    let mut counts = BTreeMap::new();
    for name in std::fs::read_to_string(log).unwrap().lines() {
        *counts.entry(name.to_owned()).or_default() += 1;
    }
    counts
}

#[test]
fn a_bundle_for_another_chip_is_refused_with_the_target_to_build() {
    for (built_for, chip) in
        [("hip:gfx1100", "gfx942"), ("hip:gfx1100", "gfx1201"), ("cuda:sm_90", "sm_120")]
    {
        let Some(device) = Device::double(chip) else { continue };
        let built = model().build_for(&device, &["--target", built_for]);
        let advice = format!("--target {}", device.target());
        run_with(&built, 1, &[]).outcome.fails_with(&[built_for, &advice]);
    }
}

#[test]
fn a_later_chip_runs_the_ptx_or_the_sources() {
    for (built_for, chip, finish) in [
        ("cuda:sm_80", "sm_89", "never"),
        ("cuda:sm_80", "sm_120", "never"),
        ("cuda:sm_89", "sm_120", "lazy"),
        ("cuda:sm_80", "sm_87", "never"),
        ("cuda:sm_87", "sm_89", "lazy"),
        ("hip:gfx90a", "gfx942", "lazy"),
        ("hip:gfx1100", "gfx1151", "lazy"),
    ] {
        let Some(device) = Device::double(chip) else { continue };
        let built = model().build_for(&device, &["--target", built_for, "--fp16"]);
        built.verify_with(&inputs(1), &["--finish", finish]);
    }
}

#[test]
fn ptx_that_the_driver_cannot_read_gives_way_to_sources_or_the_next_target() {
    let Some(device) = Device::double("sm_120") else { return };
    let built = model().build_for(&device, &["--target", "cuda:sm_80", "--target", "cpu"]);
    let expected = model().interpret(&inputs(1));
    let run = |flags: &[&str]| {
        let mut command = device.command();
        command.arg("run").arg(&built.bundle).args(flags).env("MIGX_DOUBLE_OLD_PTX", "true");
        built.run_command(&mut command, &inputs(1))
    };
    let from_sources = run(&["--device", "cuda"]).succeeds();
    assert_eq!(built.judge(&from_sources, &expected), None);
    let on_cpu = run(&["--finish", "never"]).succeeds();
    assert_eq!(built.judge(&on_cpu, &expected), None);
    assert!(on_cpu.outcome.stderr.contains("running on cpu"), "{}", on_cpu.outcome);
    run(&["--finish", "never", "--device", "cuda"]).outcome.fails_with(&["(222)", "sources"]);
}

#[test]
fn a_gpu_that_is_there_but_unusable_is_warned_of() {
    for device in doubles() {
        let built = model().build_for(&device, &["--target", &device.target(), "--target", "cpu"]);
        let warning = |variable: &str, value: &str| {
            let mut command = device.command();
            command.arg("run").arg(&built.bundle).args(["--finish", "never"]).env(variable, value);
            built.run_command(&mut command, &inputs(1)).succeeds().outcome.stderr
        };
        let (library, failure, other_chip) = match device.kind() {
            "cuda" => ("MIGX_CUDA_DRIVER", "cuInit:1:803", "sm_75"),
            _ => ("MIGX_HIP_RUNTIME", "hipInit:1:803", "gfx1100"),
        };
        for (variable, value, cause) in [
            ("MIGX_DOUBLE_FAIL", failure, "could not start"),
            ("MIGX_DOUBLE_CHIP", other_chip, "another chip"),
            (library, built.model.to_str().unwrap(), "invalid ELF header"),
        ] {
            let said = warning(variable, value);
            assert!(said.contains("running on cpu") && said.contains(cause), "{said}");
        }
        assert_eq!(warning("MIGX_DOUBLE_DEVICES", "0"), "");
        assert_eq!(warning(library, "/nowhere"), "");
    }
}

#[test]
fn a_missing_driver_device_or_memory_is_named() {
    for device in doubles() {
        let built = model().build_for(&device, &[]);
        let variable =
            if device.kind() == "cuda" { "MIGX_CUDA_DRIVER" } else { "MIGX_HIP_RUNTIME" };
        let not_a_library = built.model.to_str().unwrap();
        for (setting, phrases) in [
            ((variable, "/nowhere"), ["was not found", variable]),
            ((variable, not_a_library), ["passed over", "invalid ELF header"]),
            (("MIGX_DOUBLE_DEVICES", "0"), ["no device", "VISIBLE_DEVICES"]),
            (("MIGX_DOUBLE_MEMORY", "100"), ["out of memory", "allocating"]),
        ] {
            let outcome = run_with(&built, 1, &[setting]).outcome.fails_with(&phrases);
            assert!(!outcome.has_complaint(), "{outcome}");
        }
        if device.kind() == "cuda" {
            let old = run_with(&built, 1, &[("MIGX_DOUBLE_VERSION", "12040")]);
            old.outcome.fails_with(&["CUDA 13.0", "CUDA 12.4", "NVRTC 12"]);
            // The machine's own NVRTC is too new for the driver as well.
            let mut command = built.command("run");
            let old = built.run_command(command.env("MIGX_DOUBLE_VERSION", "12040"), &inputs(1));
            old.outcome.fails_with(&["compiled here, but it needs a driver for CUDA 13.0"]);
        }
    }
}

#[test]
fn any_driver_call_may_fail_without_a_crash_a_leak_or_a_wrong_answer() {
    for device in doubles() {
        let built = model().build_for(&device, &[]);
        let expected = model().interpret(&inputs(3));
        for (function, count) in calls(&built, 3) {
            // Nothing can be freed once the context cannot be made current.
            let last = if function.starts_with("cuCtx") { 1 } else { count };
            for number in std::collections::BTreeSet::from([1, last.div_ceil(2), last]) {
                let plan = format!("{function}:{number}:719");
                let ran = run_with(&built, 3, &[("MIGX_DOUBLE_FAIL", &plan)]);
                assert!(!ran.outcome.has_complaint(), "{plan}: {}", ran.outcome);
                if ran.outcome.is_success() {
                    assert_eq!(built.judge(&ran, &expected), None, "{plan}");
                } else {
                    ran.outcome.fails_with(&[]);
                }
            }
        }
    }
}

#[test]
fn a_warm_run_is_one_graph_launch_on_cuda_and_plain_launches_on_hip() {
    for device in doubles() {
        let built = model().build_for(&device, &[]);
        let (warm, warmer) = (calls(&built, 4), calls(&built, 5));
        let added = |name| warmer.get(name).unwrap_or(&0) - warm.get(name).unwrap_or(&0);
        if device.kind() == "cuda" {
            assert_eq!(
                [added("cuGraphLaunch"), added("cuLaunchKernel"), added("cuMemAlloc_v2")],
                [1, 0, 0]
            );
        } else {
            assert!(added("hipModuleLaunchKernel") > 1 && !warmer.contains_key("hipGraphLaunch"));
        }
    }
}

fn open(built: &Built, options: &Options) -> migx_loader::Result<Session> {
    // SAFETY: the test built the bundle.
    unsafe { Session::new(&Bundle::open(&built.bundle).unwrap(), options) }
}

/// Queues runs with graphs on, each with addresses of its own and on the next of three streams.
#[test]
fn graphs_follow_new_addresses_and_runs_keep_their_order_across_streams() {
    for device in doubles().filter(Device::enter) {
        let built = model().build_for(&device, &[]);
        let mut options = Options::default();
        (options.graphs, options.finish) = (Some(true), migx_loader::Finish::Never);
        let session = open(&built, &options).unwrap();
        let mut context = session.context().unwrap();
        let sets = inputs(7);
        let upload = |[x]: &[Tensor; 1]| {
            session.upload(TensorView::new(&[3, 16], &x.to_vec::<f32>())).unwrap()
        };
        let on_device: Vec<_> = sets.iter().map(upload).collect();
        let new_outputs = |_| context.run_on_device(&[on_device[0].view()]).unwrap();
        let mut outputs: Vec<_> = sets.iter().map(new_outputs).collect();

        for (run, (x, outputs)) in on_device.iter().zip(&mut outputs).enumerate() {
            let mut buffers: Vec<_> = outputs.iter_mut().map(|it| it.as_output()).collect();
            // SAFETY: the default stream always exists, and the tensors outlive the runs.
            unsafe {
                let default_stream = Stream::from_raw(std::ptr::null_mut());
                context.set_stream((run % 3 != 0).then_some(default_stream)).unwrap();
                context.enqueue(&[x.view()], &mut buffers).unwrap();
            }
        }
        context.synchronize().unwrap();
        for (found, expected) in outputs.iter().flatten().zip(model().interpret(&sets).concat()) {
            let found = Tensor::from_bytes(F32, found.shape(), found.to_bytes().unwrap());
            assert_close(&found, &expected, Tolerance::of(F32));
        }
        let timings = context.profile(&[on_device[0].view()]).unwrap();
        assert!(timings.len() >= 3);
    }
}

/// The double complains once a HIP graph holds the arguments of too many updates.
#[test]
fn a_hip_graph_is_built_anew_before_its_updates_pile_up() {
    let Some(device) = Device::double("gfx942").filter(Device::enter) else { return };
    let built = model().build_for(&device, &[]);
    let mut options = Options::default();
    options.graphs = Some(true);
    options.finish = migx_loader::Finish::Never;
    let session = open(&built, &options).unwrap();
    let values = [[1.0_f32; 16], [2.0; 16]];
    let tensors = values.map(|x| session.upload(TensorView::new(&[1, 16], &x)).unwrap());
    for turn in (0..2).cycle().take(250) {
        let outputs = session.run(&[tensors[turn].view()]).unwrap();
        assert_eq!(outputs[1].as_slice::<f32>().unwrap(), values[turn]);
    }
}

#[test]
fn a_tensor_is_copied_on_its_device_or_to_the_host() {
    for device in doubles().filter(Device::enter) {
        let built = model().build_for(&device, &[]);
        let session = open(&built, &Options::default()).unwrap();
        let tensor = session.upload(TensorView::new(&[3], &[1_u8, 2, 3])).unwrap();
        drop(session);
        let [beside, on_host] = [false, true].map(|to_host| tensor.duplicate(to_host).unwrap());
        assert!(beside.device() == tensor.device() && beside.as_ptr() != tensor.as_ptr());
        assert_eq!(beside.to_bytes().unwrap(), [1, 2, 3]);
        assert_eq!(on_host.as_bytes().unwrap(), [1, 2, 3]);
    }
}

#[test]
fn a_device_is_chosen_by_its_index() {
    for device in doubles() {
        let built = model().build_for(&device, &[]);
        let run_on = |index| {
            let mut command = device.command();
            command.arg("run").arg(&built.bundle).env("MIGX_DOUBLE_DEVICES", "2");
            command.args(["--finish", "never", "--device", &format!("{}:{index}", device.kind())]);
            built.run_command(&mut command, &inputs(3))
        };
        assert_eq!(built.judge(&run_on(1), &model().interpret(&inputs(3))), None);
        run_on(2).outcome.fails_with(&[&format!("no device {}:2", device.kind()), "has 2"]);
    }
}

#[test]
fn a_session_outlives_running_out_of_memory() {
    for device in doubles().filter(Device::enter) {
        let model = Model::new(18);
        let x = model.input("x", F32, "rows,1");
        model.output(model.op("Add", [x, model.op("Transpose", [x])]));
        let built = model.build_for(&device, &[]);
        let session = open(&built, &Options::default()).unwrap();
        // The output would take 4 TB.
        let x = vec![1.0_f32; 1 << 20];
        let error = session.run(&[TensorView::new(&[x.len(), 1], &x)]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        let outputs = session.run(&[TensorView::new(&[2, 1], &x[..2])]).unwrap();
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [2.0; 4]);
    }
}

/// The doubles copy as late as a driver may, so reusing staging memory too early shows.
#[test]
fn large_tensors_pass_through_staging_whole() {
    for device in doubles().filter(Device::enter) {
        let model = Model::new(18);
        model.output(model.op("Identity", [model.input("x", U64, "length")]));
        let built = model.build_for(&device, &[]);
        let session = open(&built, &Options::default()).unwrap();
        let words = Vec::from_iter(0..4_400_003_u64);
        let uploaded = session.upload(TensorView::new(&[words.len()], &words)).unwrap();
        let expected = Tensor::new(&[words.len()], &words);
        assert!(
            Tensor::from_bytes(U64, uploaded.shape(), uploaded.to_bytes().unwrap()) == expected
        );

        let words = &words[..400_003];
        let outputs = session.run(&[TensorView::new(&[words.len()], words)]).unwrap();
        assert!(outputs[0].as_slice::<u64>().unwrap() == words);
    }
}
