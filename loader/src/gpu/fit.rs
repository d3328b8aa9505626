//! Whether a program runs on a GPU, and in which form.

use super::driver::{Properties, cuda_version};
use crate::backend::Fit;
use migx_format::{Expression, HipFamily, Program, Step, Target};

/// Its code is `sm_90a`, whose instructions no other chip has.
const HOPPER: u32 = 90;

pub fn fit(program: &Program, gpu: &Properties, driver_version: u32) -> Result<Fit, String> {
    let kernels = &program.kernels;
    let portable = kernels.iter().all(|kernel| kernel.portable_code.is_some());
    let own = &gpu.target;
    let fit = match (&program.target, own) {
        (Target::Cuda(built), Target::Cuda(device)) => cuda_fit(*built, *device, portable),
        (Target::Hip(built), Target::Hip(device)) => hip_fit(built, device),
        _ => None,
    };
    let sources = kernels.iter().all(|kernel| !kernel.source.is_empty());
    let Some(fit) = fit.filter(|fit| *fit != Fit::Source || sources) else {
        return Err(format!("it is for another chip, and {} is {own}", gpu.device));
    };

    if fit != Fit::Source && driver_version < program.least_driver {
        let Target::Cuda(_) = own else {
            let least = program.least_driver;
            return Err(format!("it needs HIP {least} and this is {driver_version}; update ROCm"));
        };
        return Err(format!(
            "it needs a driver for CUDA {}, and this one is for CUDA {}; update the driver, or \
             build with NVRTC {}",
            cuda_version(program.least_driver),
            cuda_version(driver_version),
            driver_version / 1000
        ));
    }
    let needed = fixed_shared_bytes(program, &program.steps);
    match gpu.most_shared_bytes {
        Some(most) if needed > i64::from(most) => {
            Err(format!("a kernel needs {needed} bytes of shared memory, and {own} has {most}"))
        }
        _ => Ok(fit),
    }
}

fn cuda_fit(built: u32, device: u32, portable: bool) -> Option<Fit> {
    if built > device || (built == HOPPER && device != HOPPER) {
        None
    } else if built / 10 == device / 10 {
        Some(Fit::Code)
    } else if portable {
        Some(Fit::PortableCode)
    } else {
        Some(Fit::Source)
    }
}

fn hip_fit(built: &str, device: &str) -> Option<Fit> {
    if built == device {
        return Some(Fit::Code);
    }
    HipFamily::of(built)?.covers(HipFamily::of(device)?).then_some(Fit::Source)
}

/// The most shared memory that a launch asks for whatever the shapes.
fn fixed_shared_bytes(program: &Program, steps: &[Step]) -> i64 {
    let constant = |id: u32| match program.expressions.get(id as usize) {
        Some(Expression::Constant(bytes)) => *bytes,
        _ => 0,
    };
    let of_step = |step: &Step| match step {
        Step::Launch { variants, .. } => {
            variants.iter().map(|launch| constant(launch.scratch_bytes)).max().unwrap_or(0)
        }
        Step::If { then, otherwise, .. } => {
            fixed_shared_bytes(program, then).max(fixed_shared_bytes(program, otherwise))
        }
        Step::Loop { body, .. } => fixed_shared_bytes(program, body),
        _ => 0,
    };
    steps.iter().map(of_step).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvidia_code_runs_within_a_generation_and_sources_run_on_later_ones() {
        for (built, device, expected) in [
            (80, 80, Some(Fit::Code)),
            (80, 89, Some(Fit::Code)),
            (80, 90, Some(Fit::PortableCode)),
            (80, 120, Some(Fit::PortableCode)),
            (80, 75, None),
            (89, 86, None),
            (89, 90, Some(Fit::Source)),
            (90, 90, Some(Fit::Code)),
            (90, 100, None),
            (120, 121, Some(Fit::Code)),
            (120, 100, None),
        ] {
            assert_eq!(cuda_fit(built, device, built == 80), expected, "{built} on {device}");
        }
    }

    #[test]
    fn amd_code_runs_on_one_chip_and_sources_run_on_its_family() {
        for (built, device, expected) in [
            ("gfx942", "gfx942", Some(Fit::Code)),
            ("gfx90a", "gfx942", Some(Fit::Source)),
            ("gfx950", "gfx942", None),
            ("gfx1100", "gfx1151", Some(Fit::Source)),
            ("gfx1201", "gfx1200", Some(Fit::Source)),
            ("gfx1100", "gfx1201", None),
            ("gfx942", "gfx1100", None),
            ("gfx1100", "gfx1300", None),
            ("gfx1100", "", None),
        ] {
            assert_eq!(hip_fit(built, device), expected, "{built} on {device}");
        }
    }
}
