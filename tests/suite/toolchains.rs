//! The real NVRTC, hiprtc, clang and HIP runtime, none of which needs a GPU.

use migx_double::{CodeObject, MadeFor};
use migx_finish::{Code, Error, Job, Search, Toolchain, default_options};
use migx_format::{HipFamily, Target};
use migx_loader::{ErrorKind, Options};
use migx_tests::prelude::*;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

const SOURCE: &str =
    "extern \"C\" __attribute__((global)) void entry(float* p) { p[0] = p[1] * p[2] + p[3]; }";

/// A search that finds this library first, and no compiler that is a program.
fn only(library: PathBuf) -> Search {
    let mut search = Search::default();
    search.folders.push(library.parent().unwrap().to_owned());
    search.forbid_processes = true;
    search
}

fn compile(target: &str, search: &Search, source: &str) -> Result<Code, Error> {
    let target: Target = target.parse().unwrap();
    Toolchain::find(&target, search)?.compile(&Job::new("entry", source, &default_options(&target)))
}

/// Compiles twice, and asserts that the bytes repeat and are for the chip.
#[track_caller]
fn check(target: &str, search: &Search, made_for: MadeFor) -> Code {
    let code = compile(target, search, SOURCE).unwrap();
    assert!(code == compile(target, search, SOURCE).unwrap(), "{target} does not repeat");
    assert_eq!(CodeObject::parse(&code.object).unwrap().made_for, made_for);
    code
}

#[test]
fn nvrtc_makes_cubins_and_ptx_for_sm_80_alone() {
    let Some(search) = tools::nvrtc().map(only) else { return };
    for capability in [89, 90, 120] {
        let code = check(&format!("cuda:sm_{capability}"), &search, MadeFor::Cubin(capability));
        assert_eq!(code.portable, None);
    }
    let ptx = check("cuda:sm_80", &search, MadeFor::Cubin(80)).portable.unwrap();
    let ptx = String::from_utf8(ptx).unwrap();
    // With the rounding spelled out, a later driver cannot contract the two either.
    assert!(
        ptx.contains("mul.rn.f32") && ptx.contains("add.rn.f32") && !ptx.contains('\0'),
        "{ptx}"
    );

    let toolchain = Toolchain::find(&Target::Cuda(80), &search).unwrap();
    assert_eq!(toolchain.identity().split('.').count(), 3, "{toolchain:?} lacks its patch level");
    assert_eq!(toolchain.least_driver(), 13_000);
    let error = compile("cuda:sm_999", &search, SOURCE).unwrap_err().to_string();
    assert!(error.contains("has no sm_999") && error.contains("sm_90"), "{error}");
}

#[test]
fn hiprtc_compiles_the_chips_that_it_knows_and_never_sees_the_others() {
    let Some(search) = tools::hiprtc().map(only) else { return };
    for chip in ["gfx90a", "gfx942", "gfx1100", "gfx1151", "gfx1201"] {
        check(&format!("hip:{chip}"), &search, MadeFor::Amd(chip.into()));
    }
    let error = compile("hip:gfx9fff", &search, SOURCE).unwrap_err().to_string();
    assert!(error.contains("does not know gfx9fff"), "{error}");
    for chip in ["", "gfx942 -o x", "gfx942:bad+"] {
        let found = Toolchain::find(&Target::Hip(chip.into()), &search);
        assert!(matches!(found, Err(Error::Missing(_))), "{chip:?}");
    }
}

#[test]
fn hiprtc_from_before_rocm_6_3_compiles_kernels_beside_its_header() {
    let Some((old, current)) = tools::old_hiprtc().zip(tools::hiprtc()) else { return };
    // conda-forge's comgr 6.1 refuses hiprtc's own options, so the current one is put beside it.
    let folder = Folder::new();
    let libraries = current.parent().unwrap();
    for file in [old.clone(), old.with_file_name("libhiprtc-builtins.so.6")] {
        std::fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap();
    }
    std::fs::copy(libraries.join("libamd_comgr.so.2"), folder.join("libamd_comgr.so.2")).unwrap();
    networks::transformer().save(&folder.join("model.onnx"));
    let command = |name: &str| {
        let mut command = migx_aot();
        command.arg(name).arg(folder.join("model.onnx"));
        command.args(["--target", "hip:gfx90a", "--fp16", "--json"]);
        command.env("MIGX_HIPRTC", &*folder).env("LD_LIBRARY_PATH", libraries).outcome().json()
    };
    let tools = command("key")["tools"].to_string();
    assert!(tools.contains("hiprtc 6.1"), "{tools}");
    command("build");
}

#[test]
fn the_probe_of_hiprtc_declares_the_types_that_kernels_do() {
    let Some(device) = Device::double("gfx942") else { return };
    let model = Model::new(18);
    model.output(model.op("Relu", [model.input("x", F16, "4")]));
    let source = model.build_for(&device, &[]).kernels().remove(0).source;
    let names = |text: &str| -> Vec<String> {
        let types = text.lines().filter(|line| line.starts_with("typedef "));
        let declarations = types.map(|line| line.split(" __attribute__").next().unwrap());
        declarations.map(|it| it.trim_end_matches(';').rsplit(' ').next().unwrap().into()).collect()
    };
    let probed = names(include_str!("../../loader/finish/src/probe.hip"));
    assert!(names(&source).contains(&"half".to_owned()));
    assert_eq!(names(&source).into_iter().find(|name| !probed.contains(name)), None);
}

#[test]
fn the_runtimes_workgroup_mode_does_not_change_a_bundle() {
    let Some(hiprtc) = tools::hiprtc() else { return };
    let folder = Folder::new();
    let model = Model::new(18);
    model.output(model.op("Softmax", [model.input("x", F32, "4,300")]));
    model.save(&folder.join("model.onnx"));
    let digests = ["0", "1"].map(|mode| {
        let mut command = migx_aot();
        command.arg("build").arg(folder.join("model.onnx"));
        command.args(["--target", "hip:gfx1100,hip:gfx90a", "--no-cache", "--json"]);
        command.env("GPU_ENABLE_WGP_MODE", mode).env("GPU_ENABLE_WAVE32_MODE", mode);
        command.env("MIGX_HIPRTC", &hiprtc).outcome().json()["digest"].clone()
    });
    assert_eq!(digests[0], digests[1]);
}

#[test]
fn clang_for_amd_is_known_by_its_linker_too() {
    let Some(clang) = tools::clang() else { return };
    let mut command = migx_aot();
    command.args(["doctor", "--target", "hip:gfx942", "--json"]).env("MIGX_HIP_CLANG", clang);
    let version = command.outcome().json()["compilers"][0]["version"].to_string();
    assert!(version.contains("clang version 22") && version.contains("LLD 22"), "{version}");
}

#[test]
fn arm_code_leaves_the_platform_register_alone() {
    let Some(disassembler) = tools::program("llvm-mc-22") else { return };
    // More values are alive at once than there are registers.
    let each = |line: &str| String::from_iter((0..40).map(|it| line.replace('#', &it.to_string())));
    let (loads, stores) = (each("long v# = p[#];"), each("p[#] = v#;"));
    let source = format!("void entry(volatile long* p) {{ {loads} {stores} }}");
    let code = compile("cpu:aarch64", &Search::default(), &source).unwrap().object;
    let folder = Folder::new();
    let bytes = String::from_iter(code.iter().map(|byte| format!("{byte} ")));
    std::fs::write(folder.join("code"), bytes).unwrap();
    let mut command = Command::new(disassembler);
    command.args(["--disassemble", "--triple=aarch64"]).arg(folder.join("code"));
    let text = command.outcome().succeeds().stdout;
    assert!(text.contains("x17") && text.contains("x19") && !text.contains("x18"), "{text}");
}

#[test]
fn every_chip_of_a_family_has_a_compiler() {
    let Some(_) = tools::clang() else { return };
    for (chip, _) in HipFamily::CHIPS {
        let code = compile(&format!("hip:{chip}"), &Search::default(), SOURCE).unwrap();
        assert!(code.object.windows(chip.len()).any(|name| name == chip.as_bytes()), "{chip}");
    }
    check("hip:gfx950", &Search::default(), MadeFor::Amd("gfx950".into()));
}

fn libraries() -> impl Iterator<Item = (&'static str, Search)> {
    let found = [("cuda:sm_80", tools::nvrtc()), ("hip:gfx942", tools::hiprtc())];
    found.into_iter().filter_map(|(target, library)| Some((target, only(library?))))
}

#[test]
fn a_library_that_fails_or_is_abandoned_goes_on_serving() {
    for (name, search) in libraries() {
        let error = compile(name, &search, "no_such_type value;").unwrap_err().to_string();
        assert!(error.contains("no_such_type"), "{error}");

        let target = name.parse().unwrap();
        let (toolchain, options) =
            (Toolchain::find(&target, &search).unwrap(), default_options(&target));
        let job = Job::new("entry", include_str!("kernels/slow_to_compile.cu"), &options);
        let hurried = toolchain.compile(&job.timeout(Duration::from_millis(3)));
        assert!(matches!(hurried, Err(Error::TimedOut { .. })), "{name}");
        compile(name, &search, SOURCE).unwrap();
    }
}

#[test]
fn the_process_may_exit_while_a_library_loads_or_compiles() {
    const PLAN: &str = "MIGX_TEST_EXIT";
    if let Ok(plan) = std::env::var(PLAN) {
        let [target, milliseconds, thread] = plan.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{plan}")
        };
        let (target, search) = libraries().find(|(name, _)| *name == target).unwrap();
        let source = include_str!("kernels/slow_to_compile.cu");
        if thread == "other" {
            migx_finish::watch_this_thread();
        }
        std::thread::spawn(move || while compile(target, &search, source).is_ok() {});
        std::thread::sleep(Duration::from_millis(milliseconds.parse().unwrap()));
        if thread == "other" {
            std::process::exit(0);
        }
        // The harness then exits from the main thread, as a program that ends does.
        return;
    }
    for (target, _) in libraries() {
        let times = [2, 4, 6, 8, 12, 18, 25, 30, 35, 40, 60, 100, 200];
        for (milliseconds, thread) in times.into_iter().flat_map(|it| [(it, "main"), (it, "other")])
        {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args([std::thread::current().name().unwrap(), "--exact"]);
            command.env(PLAN, format!("{target} {milliseconds} {thread}")).outcome().succeeds();
        }
    }
}

#[test]
fn the_real_hip_runtime_loads_and_says_what_it_has() {
    let Some(search) = tools::hiprtc().map(only) else { return };
    // conda-forge's build needs its own libstdc++, and NVRTC would load the system's first.
    if !Device::cpu().enter() {
        return;
    }
    let mut options = Options::default();
    options.library_folders = search.folders;
    let report =
        migx_loader::gpu_drivers(&options).into_iter().find(|it| it.name == "hip").unwrap();
    assert!(
        report.files.first().is_some_and(|it| it.starts_with(&options.library_folders[0])),
        "{report:?}"
    );
    assert!(report.files.iter().any(|file| file.to_string_lossy().contains("amd_comgr")));
    assert!(report.version.is_some());
    match report.error {
        Some(error) => {
            assert_eq!(error.kind(), ErrorKind::NoDevice);
            assert!(error.to_string().contains("hipErrorNoDevice"), "{error}");
        }
        None => assert!(!report.gpus.is_empty()),
    }
}
