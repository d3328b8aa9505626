//! Whether a program runs on a GPU, and in which form.

use super::driver::Properties;
use crate::backend::{Fit, has_sources};
use migx_format::{Expression, HipFamily, Program, Step, Target};

/// Its code is `sm_90a`, whose instructions no other chip has.
const HOPPER: u32 = 90;

/// Jetson Orin and Thor, which share machine code with no other chip of their generation.
const TEGRA: [u32; 2] = [87, 101];

pub fn fit(program: &Program, gpu: &Properties) -> Result<Fit, String> {
    let portable = program.kernels.iter().all(|kernel| kernel.portable_code.is_some());
    let own = &gpu.target;
    let fit = match (&program.target, own) {
        (Target::Cuda(built), Target::Cuda(device)) => cuda_fit(*built, *device, portable),
        (Target::Hip(built), Target::Hip(device)) => hip_fit(built, device),
        _ => None,
    };
    let Some(fit) = fit.filter(|fit| *fit != Fit::Source || has_sources(program)) else {
        return Err(format!("it is for another chip, and {} is {own}", gpu.device));
    };
    let needed = fixed_shared_bytes(program, &program.steps);
    match gpu.most_shared_bytes {
        Some(most) if needed > i64::from(most) => {
            Err(format!("a kernel needs {needed} bytes of shared memory, and {own} has {most}"))
        }
        _ => Ok(fit),
    }
}

fn cuda_fit(built: u32, device: u32, portable: bool) -> Option<Fit> {
    let is_tegra = TEGRA.contains(&built) || TEGRA.contains(&device);
    if built > device || (built == HOPPER && device != HOPPER) {
        None
    } else if built == device || (built / 10 == device / 10 && !is_tegra) {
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
            (75, 90, Some(Fit::PortableCode)),
            (89, 86, None),
            (80, 87, Some(Fit::PortableCode)),
            (86, 87, Some(Fit::Source)),
            (87, 87, Some(Fit::Code)),
            (87, 89, Some(Fit::Source)),
            (100, 101, Some(Fit::Source)),
            (101, 103, Some(Fit::Source)),
            (100, 103, Some(Fit::Code)),
            (89, 90, Some(Fit::Source)),
            (90, 90, Some(Fit::Code)),
            (90, 100, None),
            (120, 121, Some(Fit::Code)),
            (120, 100, None),
        ] {
            assert_eq!(cuda_fit(built, device, built <= 80), expected, "{built} on {device}");
        }
    }

    #[test]
    fn amd_code_runs_on_one_chip_and_sources_run_on_its_family() {
        for (built, device, expected) in [
            ("gfx942", "gfx942", Some(Fit::Code)),
            ("gfx90a", "gfx942", Some(Fit::Source)),
            ("gfx908", "gfx90a", Some(Fit::Source)),
            ("gfx1030", "gfx1036", Some(Fit::Source)),
            ("gfx1030", "gfx1100", None),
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
